//! How a subcommand ends.

use std::io::{self, Write};
use std::process::ExitCode;

/// The exit code for a mistake in arguments, config or policy.
pub const USAGE: u8 = 2;

/// What every subcommand returns.
pub type Outcome = Result<ExitCode, Failure>;

/// An error to print, and the code to exit with. `?` makes one with code 1.
pub struct Failure {
    code: u8,
    error: anyhow::Error,
}

impl Failure {
    /// The error with its causes.
    pub fn message(&self) -> String {
        format!("{:#}", self.error)
    }

    /// Prints the error with its causes.
    pub fn report(self) -> ExitCode {
        // A reader such as `head` has all that it wanted.
        if self
            .error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::from(self.code);
        }
        let text = self.message();
        let text = ambit_term::harmless(&text);
        // Diagnostics that quote a source file come with their own heading.
        let heading = if text.starts_with("error") { "" } else { "error: " };
        // With stderr closed there is nobody left to tell.
        let _ = writeln!(io::stderr(), "{heading}{}", text.trim_end());
        ExitCode::from(self.code)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { code: 1, error: error.into() }
    }
}

/// Gives an error an exit code other than 1.
pub trait OrExit<T> {
    /// Turns an error into a [`Failure`] that exits with `code`.
    fn or_exit(self, code: u8) -> Result<T, Failure>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, code: u8) -> Result<T, Failure> {
        self.map_err(|error| Failure { code, error: error.into() })
    }
}

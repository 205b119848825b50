//! How a subcommand ends.

use std::io::{self, Write};
use std::process::ExitCode;

use ambit_log::OrLog;

/// The exit code for a mistake in arguments, config or policy.
pub const USAGE: u8 = 2;

/// What every subcommand returns.
pub type Outcome = Result<ExitCode, Failure>;

/// An error to print, and the code to exit with. `?` gives [`USAGE`] if a session blames the user, and otherwise 1.
pub struct Failure {
    code: u8,
    error: anyhow::Error,
}

impl Failure {
    pub fn report(self) -> ExitCode {
        // A reader such as `head` has closed the pipe on purpose, so there is nothing to report.
        if self.error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::from(self.code);
        }
        let text = format!("{:#}", self.error);
        let text = ambit_protocol::harmless(&text);
        // Diagnostics that quote a source file come with their own heading.
        let heading = if text.starts_with("error") { "" } else { "error: " };
        writeln!(io::stderr(), "{heading}{}", text.trim_end()).or_log("print an error");
        ExitCode::from(self.code)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let is_usage = error.downcast_ref().is_some_and(ambit_session::Error::is_usage);
        Self { code: if is_usage { USAGE } else { 1 }, error }
    }
}

pub fn usage(message: impl Into<String>) -> Failure {
    Failure { code: USAGE, error: anyhow::Error::msg(message.into()) }
}

/// The exit code of a command that answers yes or no.
pub fn passed(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The same for a command whose 1 must mean only "no", so that every error exits with [`USAGE`].
pub fn verdict(answer: anyhow::Result<bool>) -> Outcome {
    answer.map(passed).or_exit(USAGE)
}

pub trait OrExit<T> {
    fn or_exit(self, code: u8) -> Result<T, Failure>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, code: u8) -> Result<T, Failure> {
        self.map_err(|error| Failure { code, error: error.into() })
    }
}

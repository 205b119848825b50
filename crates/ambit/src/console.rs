//! What subcommands print and ask, with foreign text made harmless.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};

/// Prints a line that may hold text from a model or a tool.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", ambit_term::harmless(&line.to_string()))
}

/// Prints bytes exactly, unless they would reach a terminal.
pub fn print_exactly(bytes: &[u8]) -> io::Result<()> {
    if io::stdout().is_terminal() {
        return print(String::from_utf8_lossy(bytes).trim_end());
    }
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
}

/// Tells the user of something that is no failure.
pub fn warn(text: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "warning: {}", ambit_policy::printable(text));
}

/// Asks a question, unless `--yes` has answered it. No answer is a no.
pub fn confirm(question: &str, yes: bool) -> anyhow::Result<bool> {
    if yes {
        return Ok(true);
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().lock().read_line(&mut answer)? == 0 {
        writeln!(io::stderr(), "\nThere is no one to answer; `--yes` agrees without asking.")?;
    }
    Ok(is_yes(&answer))
}

pub fn is_yes(answer: &str) -> bool {
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

//! Printing and asking, with control characters from untrusted text escaped.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};

use ambit_log::OrLog;
use ambit_policy::printable;
use serde_json::Value;

/// Prints a line that may hold text from a model or a tool.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", ambit_protocol::harmless(&line.to_string()))
}

/// Prints bytes exactly, unless they would reach a terminal.
pub fn print_exactly(bytes: &[u8]) -> io::Result<()> {
    if io::stdout().is_terminal() {
        return print(String::from_utf8_lossy(bytes).trim_end());
    }
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
}

/// Prints a report that is already escaped. A closed pipe, as with `head`, must not change the exit code.
pub fn print_report(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a report, and escapes each of its lines.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    print_report(&lines.into_iter().map(|line| printable(&line) + "\n").collect::<String>())
}

pub fn print_json(value: &Value) -> anyhow::Result<()> {
    print_report(&escaped(&format!("{value:#}\n")))
}

pub fn print_json_line(value: &Value) -> io::Result<()> {
    io::stdout().write_all(escaped(&format!("{value}\n")).as_bytes())
}

/// JSON strings may hold characters that restyle a terminal, or reorder or hide text. Escaping them keeps the meaning.
fn escaped(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\u{7f}' || printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            text.push(c);
        } else {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    text
}

pub fn warn(text: &str) {
    writeln!(io::stderr(), "warning: {}", printable(text)).or_log("print a warning");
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
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

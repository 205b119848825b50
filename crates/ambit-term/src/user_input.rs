//! Reads what the user passes on the command line: the prompt, piped text, images and a schema.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use ambit_agent::{Frontend, decode_text, warn};
use ambit_policy::Grant;
use ambit_protocol::Part;
use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};

/// If a pipe sends nothing for this long, it is assumed to have been left open by accident.
const SILENCE_MS: u16 = 3_000;
/// This is more than any context window holds, and the largest image that providers accept.
const MAX_BYTES: u64 = 20 << 20;
const USE_A_FILE: &str = "put the text in a file, and name that in the prompt";

/// The prompt: the argument, or standard input, or the one followed by the other.
pub fn prompt(argument: Option<String>, frontend: &mut dyn Frontend) -> Result<String> {
    let from_terminal = io::stdin().is_terminal();
    let text = match argument {
        None if from_terminal => {
            bail!("there is no prompt; give one, as in `ambit exec \"fix the failing test\"`")
        }
        Some(text) if text != "-" && from_terminal => text,
        Some(text) if text != "-" => match piped(frontend)? {
            piped if piped.trim().is_empty() => text,
            piped => format!("{text}\n\n<stdin>\n{}\n</stdin>", piped.trim_end_matches('\n')),
        },
        _ => read_text(io::stdin(), USE_A_FILE).context("cannot read the prompt from standard input")?,
    };
    ensure!(!text.trim().is_empty(), "the prompt is empty; give one as an argument or on standard input");
    Ok(text)
}

/// A secret: one line from the terminal, which does not show it, or else all of standard input.
pub fn secret(question: &str) -> Result<String> {
    if !io::stdin().is_terminal() {
        return Ok(read_text(io::stdin(), "check that this is the key")?.trim().into());
    }
    let _silence = crate::chat::tty::ModeGuard::silent()?;
    // Ctrl+C must not leave the terminal without echo.
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            crate::chat::tty::restore();
            std::process::exit(128 + signal);
        }
    })?;
    write!(io::stderr(), "{}: ", ambit_policy::printable(question))?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    writeln!(io::stderr())?;
    Ok(line.trim().into())
}

fn piped(frontend: &mut dyn Frontend) -> Result<String> {
    if !has_input() {
        warn(frontend, "stdin sent nothing for 3 s, so it is ignored".into());
        return Ok(String::new());
    }
    read_text(Patient { frontend: Some(frontend) }, USE_A_FILE).context("cannot read standard input")
}

fn has_input() -> bool {
    let stdin = io::stdin();
    // After an error, the read itself will say what is wrong.
    poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], SILENCE_MS) != Ok(0)
}

/// Standard input that has started to send. A build that pauses will continue, so this waits for it, with one warning.
struct Patient<'a> {
    frontend: Option<&'a mut dyn Frontend>,
}

impl Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(frontend) = self.frontend.take_if(|_| !has_input()) {
            warn(frontend, "waiting for the rest of stdin".into());
        }
        // Read the descriptor directly, because `poll` cannot see what `Stdin` has buffered.
        Ok(nix::unistd::read(io::stdin(), buffer)?)
    }
}

fn read_text(source: impl Read, advice: &str) -> Result<String> {
    Ok(decode_text(&read_bounded(source, advice)?))
}

fn read_bounded(source: impl Read, advice: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over the limit of {} MiB; {advice}", MAX_BYTES >> 20);
    Ok(bytes)
}

/// The pictures that one `--image` names: a file, or several with commas between them. None may be private
/// under one of the `grants`.
pub fn images(argument: &Path, grants: &[&Grant]) -> Result<Vec<Part>> {
    let image = |path| image(path, grants);
    match argument.to_str().filter(|_| !argument.exists()) {
        Some(list) => list.split(',').map(|path| image(Path::new(path))).collect(),
        None => Ok(vec![image(argument)?]),
    }
}

fn image(path: &Path, grants: &[&Grant]) -> Result<Part> {
    let read = || {
        let real = path.canonicalize()?;
        ensure!(
            grants.iter().all(|grant| grant.private_path(&real).is_none()),
            "it is in `private.paths`, and an attachment would not close the network; ask the model to view the file"
        );
        let bytes = read_bounded(File::open(path)?, "scale it down")?;
        anyhow::Ok(ambit_image::fit(&bytes)?.part)
    };
    read().with_context(|| format!("cannot attach the image {}", path.display()))
}

pub fn schema(path: &Path) -> Result<Value> {
    let read = || {
        let text = read_text(File::open(path)?, "check that this is the right file")?;
        let schema: Value = serde_json::from_str(&text)?;
        ensure!(schema.is_object(), "a JSON Schema is an object, such as {{\"type\": \"object\"}}");
        Ok(schema)
    };
    read().with_context(|| format!("cannot use {} as the output schema", path.display()))
}

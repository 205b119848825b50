//! The diagnostic log that `AMBIT_LOG` turns on.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, OnceLock};

use ambit_secrets::Secrets;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// What the sessions of this process redact. It is set only while there is a log.
static SECRETS: OnceLock<Mutex<Vec<Secrets>>> = OnceLock::new();

/// Starts the log, if `AMBIT_LOG` asks for one. It goes to `AMBIT_LOG_FILE`, or else to standard error.
pub fn start() -> Result<(), String> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let Some(filter) = variable("AMBIT_LOG").map(|value| value.to_string_lossy().into_owned()) else {
        return Ok(());
    };
    // A bare level is for ambit alone, since other crates log the content of messages.
    let targets = match filter.parse::<LevelFilter>() {
        Ok(level) => Some(Targets::new().with_target("ambit", level)),
        Err(_) => filter.parse::<Targets>().ok().filter(|_| filter.contains('=')),
    };
    let targets = targets.ok_or_else(|| {
        format!("AMBIT_LOG is {filter:?}: use a level such as `debug`, or a filter such as `warn,ambit_sandbox=debug`")
    })?;
    let file = match variable("AMBIT_LOG_FILE") {
        Some(path) => {
            let file = File::options().append(true).create(true).mode(0o600).open(&path);
            file.map_err(|error| format!("cannot open AMBIT_LOG_FILE, {path:?}: {error}"))
        }
        None => {
            let copy = io::stderr().as_fd().try_clone_to_owned();
            copy.map(File::from).map_err(|error| format!("cannot log to standard error: {error}"))
        }
    };
    SECRETS.get_or_init(|| Mutex::new(vec![Secrets::default()]));
    let lines = tracing_subscriber::fmt::layer().with_writer(Mutex::new(Redacting(file?)));
    tracing_subscriber::registry().with(targets).with(lines).try_init().map_err(|error| error.to_string())
}

pub fn is_on() -> bool {
    SECRETS.get().is_some()
}

/// Has the log redact `secrets` too, with whatever is added to them later.
pub fn redact(secrets: &Secrets) {
    SECRETS.get().and_then(|all| all.lock().ok()).iter_mut().for_each(|all| all.push(secrets.clone()));
}

struct Redacting(File);

impl Write for Redacting {
    /// The subscriber writes each event whole, so no secret is split between two calls.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut line = String::from_utf8_lossy(bytes).into_owned();
        let all = SECRETS.get().and_then(|all| all.lock().ok()).ok_or(io::ErrorKind::Other)?;
        all.iter().for_each(|secrets| _ = secrets.redact(&mut line));
        // Paths and errors hold text that commands chose, which must not steer a terminal or forge a line.
        self.0.write_all((ambit_policy::printable(line.trim_end()) + "\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

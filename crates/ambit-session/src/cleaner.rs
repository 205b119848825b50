//! A process that outlives a killed `--ephemeral` run, to delete its journal, or a killed `ambit apply`, to take it back.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use ambit_journal::Scratch;
use ambit_log::OrLog;

/// The name under which the binary is started again.
const NAME: &str = "ambit-cleaner";

/// Holding the child keeps its standard input open until this process dies, which is the cleaner's signal to start.
static CLEANER: OnceLock<Option<Child>> = OnceLock::new();

/// Starts the cleaner, once. If that fails, or it is killed too, the next run deletes what is left.
pub fn start(state: &Path) {
    CLEANER.get_or_init(|| {
        // On Linux this path names the running program, even if a call has replaced its file.
        let program: PathBuf =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe().ok()? };
        let mut command = Command::new(program);
        // In its own process group, the cleaner survives a signal that is sent to the whole job.
        command.arg0(NAME).arg(state).env_clear().current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().or_log("start the cleaner")
    });
}

/// If this process was started as the cleaner, does that work and exits.
pub fn take_over() {
    let mut words = std::env::args_os();
    let Some(state) = words.next().filter(|name| name == NAME).and_then(|_| words.next()) else {
        return;
    };
    io::copy(&mut io::stdin(), &mut io::sink()).or_log("wait for the parent to exit");
    crate::place::recover(state.as_ref());
    // A dying process may close the pipe just before it releases its locks, so try several times.
    for pause in [10, 100, 1000, 0] {
        if matches!(Scratch::remove_leftovers(state.as_ref()), Ok(0)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    std::process::exit(0)
}

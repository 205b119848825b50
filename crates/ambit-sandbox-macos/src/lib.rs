//! The macOS back end of `ambit-sandbox`. Internal: use that crate instead.
//!
//! Each command starts under `sandbox-exec`, with a profile made for the files as they are then. A monitor
//! process, outside any profile, ends the commands and cleans up, also when the caller is killed.
//!
//! Invariants:
//! - A [`Profile`] is a pure function of a grant. It and the rest are plain Unix code, tested on Linux too.
//! - No path is ever part of a profile's text: each is a parameter, so no name can change its meaning.
//! - Where Seatbelt cannot say exactly what the grant says, the profile allows less or nothing runs.

mod filter;
mod monitor;
mod process;
mod profile;
mod protected;
mod repositories;
mod sandbox;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

pub use ambit_sandbox_common::Helper;
pub use ambit_sandbox_common::channel::Channel;
pub use ambit_sandbox_common::error::{Error, ErrorKind};
pub use ambit_sandbox_common::sys::{resize_terminal, terminal_size};
pub use ambit_sandbox_common::types::{
    Command, Endpoint, Exit, Limit, Notice, Services, SpawnError, Spec, Stdio,
};
pub use process::Process;
pub use profile::{Profile, ProfileContext};
pub use sandbox::{Sandbox, Tier};

/// The first arguments under which the program starts itself again.
const MONITOR: &str = "--ambit-monitor";
const HELPER: &str = "--ambit-helper";

/// Must be the first thing that `main` does. In a monitor or a helper it does not return.
pub fn init(helper: Helper) {
    let mut words = env::args_os().skip(1);
    let code = match words.next() {
        Some(role) if role == MONITOR => i32::from(monitor::main().is_err()),
        Some(role) if role == HELPER => {
            let words =
                words.next().and_then(|json| serde_json::from_slice::<Vec<_>>(json.as_encoded_bytes()).ok());
            words.map_or(126, |words| helper(&words))
        }
        _ => return,
    };
    std::process::exit(code)
}

fn own_path() -> io::Result<PathBuf> {
    env::current_exe()?.canonicalize()
}

/// This program, which every profile lets commands run, under a name that needs no quoting.
#[derive(Debug)]
pub struct OwnProgram(PathBuf);

impl OwnProgram {
    /// The name is a link in `scratch`, the run's own folder.
    pub fn new(scratch: &Path) -> io::Result<Self> {
        Ok(Self(scratch.join("ambit")))
    }

    /// The path to run. A command needs no descriptor for it.
    pub fn for_call(&self) -> io::Result<(String, Option<OwnedFd>)> {
        let is_plain = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
        let path = self.0.to_str().filter(is_plain);
        let path = path.ok_or_else(|| io::Error::other("set TMPDIR to a plainer path"))?;
        if fs::symlink_metadata(path).is_err() {
            std::os::unix::fs::symlink(own_path()?, path)?;
        }
        Ok((path.into(), None))
    }
}

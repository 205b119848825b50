//! Records which protected paths commands are about to make, since inotify does not say who made a file.
//!
//! Each claim is logged before the path exists. If all of ambit's processes are killed, the next run finds the log
//! unlocked, and judges those paths before anything else.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_sandbox_common::held::Store;
use ambit_sandbox_common::lock;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Pid, UnlinkatFlags, unlinkat};

use crate::error::{Result, Step};
use crate::sys;
use crate::tree::Proc;

const LOG_PREFIX: &str = "claims-";
/// How long after its claim a command that runs on may still be making the path.
const IN_FLIGHT: Duration = Duration::from_secs(1);

/// What the supervisor knows of who made the files that are new since the last rescan.
#[derive(Default)]
pub(super) struct Evidence {
    claimed: BTreeSet<PathBuf>,
    /// Whether the kernel may have made a file for a command, by a name that the supervisor cannot be sure of.
    pub is_blind: bool,
}

impl Evidence {
    /// Whether a command made `path`, a folder above it or something in it.
    pub fn claims(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.claimed.contains(above))
            || self.claimed.range(path.to_path_buf()..).next().is_some_and(|next| next.starts_with(path))
    }
}

pub(crate) struct Claims {
    /// The supervisor's threads may have the sandbox's view, in which the log is out of reach.
    host_root: OwnedFd,
    /// From `host_root`.
    log_path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    paths: BTreeMap<PathBuf, Instant>,
    /// The threads whose calls the supervisor has left to the kernel.
    unseen: BTreeMap<Pid, Instant>,
    is_unwatched: bool,
    log: Option<File>,
}

impl Claims {
    pub(super) fn new(store: &Store) -> Result<Self> {
        let name = format!("{LOG_PREFIX}{:016x}", RandomState::new().hash_one(std::process::id()));
        let log_path = store.folder.join(name).iter().skip(1).collect();
        Ok(Self { host_root: sys::handle("/".as_ref()).step("open /")?, log_path, state: Mutex::default() })
    }

    pub fn claim(&self, path: &Path) {
        let mut state = lock(&self.state);
        if state.paths.insert(path.into(), Instant::now()).is_none() {
            self.log(&mut state, path).or_log("log a claim");
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.state).paths.is_empty()
    }

    /// See [`Evidence::is_blind`].
    pub fn note_unseen(&self, thread: Pid) {
        lock(&self.state).unseen.insert(thread, Instant::now());
    }

    /// Says that there is no supervisor, and so never a claim.
    pub fn note_unwatched(&self) {
        lock(&self.state).is_unwatched = true;
    }

    /// Ends the claims so far. With `busy`, the latest count for the next rescan too.
    pub(super) fn take(&self, busy: bool) -> Evidence {
        let state = &mut *lock(&self.state);
        let evidence = Evidence {
            claimed: state.paths.keys().cloned().collect(),
            is_blind: !state.unseen.is_empty() || state.is_unwatched,
        };
        let lasts = |since: &Instant| busy && since.elapsed() < IN_FLIGHT;
        state.paths.retain(|_, since| lasts(since));
        // A command could starve its own thread of the processor, so that the call outlasts any fixed time.
        let is_working = |thread: Pid| Proc::HOST.stat(thread).is_some_and(|stat| stat.is_working);
        state.unseen.retain(|thread, since| lasts(since) || busy && is_working(*thread));
        evidence
    }

    /// Leaves in the log only the open claims, and these paths, which commands can change without a claim.
    pub(super) fn rewrite_log<'a>(&self, writable: impl Iterator<Item = &'a Path>) {
        let state = &mut *lock(&self.state);
        state.log.as_ref().map(|log| log.set_len(0)).transpose().or_log("empty the log of claims");
        for path in writable.map(PathBuf::from).chain(state.paths.keys().cloned()).collect::<Vec<_>>() {
            self.log(state, &path).or_log("log a claim");
        }
    }

    pub(super) fn remove_log(&self) {
        if let Some(_locked) = lock(&self.state).log.take() {
            unlinkat(&self.host_root, &self.log_path, UnlinkatFlags::NoRemoveDir)
                .or_log("remove the log of claims");
        }
    }

    fn log(&self, state: &mut State, path: &Path) -> io::Result<()> {
        let log = match &mut state.log {
            Some(log) => log,
            none => {
                for folder in self.log_path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
                    // Most of these exist. If one cannot be made, opening the log fails.
                    let _ = mkdirat(&self.host_root, folder, Mode::S_IRWXU);
                }
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND | OFlag::O_CLOEXEC;
                let log = File::from(openat(
                    &self.host_root,
                    &self.log_path,
                    flags,
                    Mode::S_IRUSR | Mode::S_IWUSR,
                )?);
                log.lock()?;
                none.insert(log)
            }
        };
        log.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())
    }
}

/// The claims in those of a store's `files` that no run has locked, and the logs that can go once they are judged.
/// A log stays for a later run if this one's grant `covers` none of it.
pub(super) fn of_killed_runs(files: &[PathBuf], covers: impl Fn(&Path) -> bool) -> (Evidence, Vec<PathBuf>) {
    let (mut evidence, mut logs) = (Evidence::default(), Vec::new());
    let is_log = |file: &&PathBuf| {
        file.file_name().is_some_and(|name| name.as_bytes().starts_with(LOG_PREFIX.as_bytes()))
    };
    for path in files.iter().filter(is_log) {
        let mut bytes = Vec::new();
        let is_read = File::open(path)
            .is_ok_and(|mut log| log.try_lock().is_ok() && log.read_to_end(&mut bytes).is_ok());
        let names = bytes.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        let claimed: Vec<PathBuf> = names.map(|name| OsStr::from_bytes(name).into()).collect();
        // A run locks its log just after it has made it, so an empty one is only taken for dead once it is old.
        let is_old = || {
            path.metadata()
                .and_then(|meta| meta.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > IN_FLIGHT))
        };
        if is_read && (claimed.iter().any(|path| covers(path)) || claimed.is_empty() && is_old()) {
            evidence.claimed.extend(claimed);
            logs.push(path.clone());
        }
    }
    (evidence, logs)
}

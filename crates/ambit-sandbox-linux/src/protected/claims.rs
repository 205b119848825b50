//! Records which protected paths commands are about to make, since inotify does not say who made a file.
//!
//! Each claim is logged before the path exists. If all of ambit's processes are killed, the next run finds the log
//! unlocked, and judges those paths before anything else. In a sandbox that has no supervisor, the log gets the
//! marks instead, since any other protected path may then be a command's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use ambit_log::OrLog;
use ambit_sandbox_common::held::Store;
use ambit_sandbox_common::lock;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::error::{Result, Step};
use crate::scanner::{Change, Scanner};
use crate::sys;

const LOG_PREFIX: &str = "claims-";
/// How long after its claim a command that runs on may still be making the path.
const IN_FLIGHT: Duration = Duration::from_secs(1);

/// The first bytes of the log's records for a writable folder and for a protected path. A claim starts with a slash.
const WRITABLE: u8 = b'+';
const PROTECTED: u8 = b'-';

/// What the supervisor knows of who made the files that are new since the last rescan.
#[derive(Default)]
pub(super) struct Evidence {
    claimed: BTreeSet<PathBuf>,
    /// Whether there is no supervisor, so that a command can make a file without a claim.
    pub is_blind: bool,
    /// The same for runs that were killed.
    killed: Vec<Blind>,
}

/// The marks of a run that was blind when it was killed.
struct Blind {
    writable: Vec<PathBuf>,
    protected: BTreeSet<PathBuf>,
    /// What was made after this time cannot be its work.
    until: Option<SystemTime>,
}

impl Evidence {
    /// Whether a command of a killed run may have made `path`.
    pub fn doubts(&self, path: &Path) -> bool {
        // A command can change every time of a file but that of its birth.
        let born = || path.symlink_metadata().and_then(|meta| meta.created()).ok();
        self.killed.iter().any(|run| {
            run.writable.iter().any(|top| path.starts_with(top))
                && !run.protected.contains(path)
                && run.until.zip(born()).is_none_or(|(until, born)| born <= until)
        })
    }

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
    /// See [`Evidence::is_blind`].
    is_blind: bool,
    log: Option<File>,
    /// The records of the present marks, and whether the log has them.
    marks: Vec<u8>,
    has_marks: bool,
}

fn record(start: &[u8], path: &Path) -> Vec<u8> {
    [start, path.as_os_str().as_bytes(), b"\0"].concat()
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
            self.log(&mut state, &record(&[], path)).or_log("log a claim");
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.state).paths.is_empty()
    }

    /// Without a supervisor, logs that files may be being made. The log's time then says until when.
    pub(super) fn note_activity(&self) {
        let state = &mut *lock(&self.state);
        if state.is_blind && !std::mem::replace(&mut state.has_marks, true) {
            let marks = state.marks.clone();
            self.log(state, &marks).or_log("log the marks");
        } else if let Some(log) = state.log.as_ref().filter(|_| state.is_blind) {
            log.set_modified(SystemTime::now()).or_log("touch the log of claims");
        }
    }

    pub(super) fn note_marks(&self, scanner: &Scanner) {
        let writable =
            scanner.marks().filter(|mark| mark.change == Change::Write && !mark.path.starts_with("/dev"));
        let protected =
            scanner.marks().filter(|mark| !mark.change.is_grant() && mark.is_in_writable_folder());
        let records = writable.map(|mark| (WRITABLE, mark)).chain(protected.map(|mark| (PROTECTED, mark)));
        let marks: Vec<u8> = records.flat_map(|(start, mark)| record(&[start], &mark.path)).collect();
        let state = &mut *lock(&self.state);
        if state.has_marks && state.marks != marks {
            self.log(state, &marks).or_log("log the marks");
        }
        state.marks = marks;
    }

    /// Says that there is no supervisor, and so never a claim.
    pub fn note_unwatched(&self) {
        lock(&self.state).is_blind = true;
        self.note_activity();
    }

    /// Ends the claims so far. With `busy`, the latest count for the next rescan too.
    pub(super) fn take(&self, busy: bool) -> Evidence {
        let state = &mut *lock(&self.state);
        let evidence = Evidence {
            claimed: state.paths.keys().cloned().collect(),
            is_blind: state.is_blind,
            killed: Vec::new(),
        };
        state.paths.retain(|_, since| busy && since.elapsed() < IN_FLIGHT);
        evidence
    }

    /// Leaves in the log only the open claims, and these paths, which commands can change without a claim.
    pub(super) fn rewrite_log<'a>(&self, writable: impl Iterator<Item = &'a Path>) {
        let state = &mut *lock(&self.state);
        state.log.as_ref().map(|log| log.set_len(0)).transpose().or_log("empty the log of claims");
        let claims = writable.flat_map(|path| record(&[], path));
        let mut records: Vec<u8> =
            claims.chain(state.paths.keys().flat_map(|path| record(&[], path))).collect();
        state.has_marks = state.is_blind;
        records.extend(state.marks.iter().filter(|_| state.has_marks));
        if !records.is_empty() {
            self.log(state, &records).or_log("log the claims");
        }
    }

    pub(super) fn remove_log(&self) {
        if let Some(_locked) = lock(&self.state).log.take() {
            unlinkat(&self.host_root, &self.log_path, UnlinkatFlags::NoRemoveDir)
                .or_log("remove the log of claims");
        }
    }

    fn log(&self, state: &mut State, records: &[u8]) -> io::Result<()> {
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
        log.write_all(records)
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
        let (mut claimed, mut writable, mut protected) = (Vec::new(), Vec::new(), BTreeSet::new());
        let path_of = |name: &[u8]| PathBuf::from(OsStr::from_bytes(name));
        for record in bytes.split(|byte| *byte == 0) {
            match record {
                [] => {}
                [WRITABLE, name @ ..] => writable.push(path_of(name)),
                [PROTECTED, name @ ..] => drop(protected.insert(path_of(name))),
                name => claimed.push(path_of(name)),
            }
        }
        let until = path.metadata().and_then(|meta| meta.modified()).ok().map(|time| time + IN_FLIGHT);
        // A run locks its log just after it has made it, so an empty one is only taken for dead once it is old.
        let is_void =
            claimed.is_empty() && writable.is_empty() && until.is_some_and(|time| time < SystemTime::now());
        if is_read && (claimed.iter().chain(&writable).any(|path| covers(path)) || is_void) {
            evidence.claimed.extend(claimed);
            evidence.killed.push(Blind { writable, protected, until });
            logs.push(path.clone());
        }
    }
    (evidence, logs)
}

//! Distinguishes the files that commands wrote from those that the user wrote.
//!
//! inotify does not say who changed a file. So the supervisor records a claim on each path that a command is about
//! to write, and a change soon after counts as that command's. Any later change makes the file the user's, as when
//! they fill in a `.env` that the agent copied from the example.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ambit_log::OrLog;
use ambit_secrets::{Kind, mask};
use serde::{Deserialize, Serialize};

use super::MAX_FILE_BYTES;
use crate::lock;
use crate::sys::{CLOCK_LAG, change_time, private_folder, read_exactly};
use crate::types::Spec;

/// How long a command may keep a file empty, as one does while it makes a key.
const WHILE_EMPTY: Duration = Duration::from_secs(30);
/// How long it may go on writing once the file has been seen with content.
const WHILE_WRITING: Duration = Duration::from_secs(1);
/// Every start reads the history, so it is kept short. This is room for some thousands of files.
const MAX_HISTORY_BYTES: u64 = 256 << 10;
/// Past this many, the claims that have run out are dropped.
const MANY_CLAIMS: usize = 10_000;

/// One version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp(u64, u64, u64, i64, i64);

impl Stamp {
    pub fn of(meta: &Metadata) -> Self {
        Self(meta.dev(), meta.ino(), meta.len(), meta.mtime(), meta.mtime_nsec())
    }
}

/// A version of a file that a command wrote.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
enum Version {
    /// This follows the file through a rename.
    Stamp(Stamp),
    /// A hash of its name and content, which follows it into a worktree and back. Without the name, a command could test
    /// guesses at a masked file's content by writing them to other files.
    Content(String),
}

impl Version {
    /// `name` is the file's path, from the workspace if it lies there.
    fn of(name: &Path, content: &[u8]) -> Self {
        Self::Content(ambit_git::content_id(&[name.as_os_str().as_encoded_bytes(), b"\0", content].concat()))
    }

    /// Appends it to `history`. A full file starts afresh, which only makes older files count as the user's.
    fn record(&self, history: &Path) -> std::io::Result<()> {
        private_folder(history.parent().unwrap_or(history))?;
        let mut file = File::options().append(true).create(true).mode(0o600).open(history)?;
        let line = serde_json::to_string(&self)? + "\n";
        if file.metadata()?.len() + line.len() as u64 > MAX_HISTORY_BYTES {
            file.set_len(0)?;
        }
        file.write_all(line.as_bytes())
    }
}

/// The span of time in which a change to one path is a command's.
#[derive(Clone, Copy, Debug)]
struct Claim {
    from: SystemTime,
    until: SystemTime,
    is_seen: bool,
}

/// A line of the log that tells the run's other sandboxes what commands with the base grant wrote. Writes under a
/// wider grant are left out, because they could hold secrets that only that grant may read.
#[derive(Serialize, Deserialize)]
enum Line {
    /// A path, and the span of time in which a change to it counts.
    Claim(PathBuf, SystemTime, SystemTime),
    Made(Version),
}

/// What the commands of a run have written.
#[derive(Debug, Default)]
pub struct Writes(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The log's reader and writer. They are separate descriptors, because appending would move the reader's
    /// position.
    log: Option<(BufReader<File>, File)>,
    /// Where later runs learn of these files. Only the sandbox with the base grant has it.
    history: Option<PathBuf>,
    /// By path. Every new file comes here, and bytes compare several times faster than a path's components.
    claims: BTreeMap<OsString, Claim>,
    made: HashSet<Version>,
    /// The files whose content has been looked at. One that is renamed keeps its stamp, and is looked at again.
    hashed: HashSet<(PathBuf, Stamp)>,
    workspace: PathBuf,
    /// Claims from before this time no longer count.
    since: Option<SystemTime>,
    next_purge: usize,
}

impl Writes {
    /// What `history` knows of earlier runs in `workspace`.
    pub fn earlier(history: &Path, workspace: &Path) -> Self {
        Self(Mutex::new(State::earlier(history, workspace)))
    }

    /// Joins the run that `spec` is for. Without a log, only this sandbox's own commands count.
    pub fn join(spec: &Spec) -> Self {
        // The sandbox with the base grant is the one that owns the run's directory.
        let (path, has_base_grant) = (&spec.write_log, spec.scratch.is_some());
        let earlier = State::earlier(&spec.write_history, &spec.workspace);
        let history = has_base_grant.then(|| spec.write_history.clone());
        let writer = File::options().append(true).create(true).mode(0o600).open(path);
        let log = writer.and_then(|writer| Ok((BufReader::new(File::open(path)?), writer)));
        let mut state = State { log: log.ok(), history, since: Some(SystemTime::now()), ..earlier };
        state.catch_up();
        Self(Mutex::new(state))
    }

    /// Tells the sandboxes of the run whose log is at `log` that a file tool is about to write these files.
    /// A sandbox that has no supervisor would not learn of that otherwise.
    pub fn announce(log: &Path, paths: impl IntoIterator<Item = PathBuf>) {
        let now = SystemTime::now();
        let claims = paths.into_iter().filter(|path| Kind::of(path).is_some());
        claims.for_each(|path| Line::Claim(path, now, now + 2 * WHILE_WRITING).append_at(log));
    }

    /// Tells the run whose log is at `log`, and later runs, that the workspace's file `name` is a command's
    /// whenever it holds `content`.
    pub fn adopt(log: &Path, history: &Path, name: &Path, content: &[u8]) {
        let version = Version::of(name, content);
        version.record(history).or_log("record a written file");
        Line::Made(version).append_at(log);
    }

    /// Notes that a command is about to write the file at `path`. Returns whether its name is that of a secret.
    pub fn claim(&self, path: PathBuf) -> bool {
        let (Some(kind), now) = (Kind::of(&path), SystemTime::now()) else { return false };
        let mut state = lock(&self.0);
        if kind != Kind::Other {
            state.tell(&Line::Claim(path.clone(), now, now + WHILE_EMPTY));
        }
        if state.claims.len() > state.next_purge.max(MANY_CLAIMS) {
            state.claims.retain(|_, claim| claim.until > now);
            state.next_purge = 2 * state.claims.len();
        }
        state.claim(path, now, now + WHILE_EMPTY);
        kind != Kind::Other
    }

    /// Notes that a command is about to move what is at `from` to `to`, or with `None` to remove it.
    pub fn moves(&self, from: &Path, to: Option<&Path>) {
        let claims = &mut lock(&self.0).claims;
        let folder = from.join("").into_os_string();
        let beneath = claims.range(folder.clone()..).map(|(path, _)| path);
        let beneath =
            beneath.take_while(|path| path.as_encoded_bytes().starts_with(folder.as_encoded_bytes()));
        let paths: Vec<OsString> = beneath.cloned().chain([from.into()]).collect();
        for path in paths {
            match (to, Path::new(&path).strip_prefix(from)) {
                (Some(to), Ok(rest)) => {
                    let moved = || to.iter().chain(rest).collect::<PathBuf>().into_os_string();
                    claims.extend(claims.get(&path).copied().map(|claim| (moved(), claim)))
                }
                _ => drop(claims.remove(&path)),
            }
        }
    }

    /// Whether the file at `path` is as a command of the run left it.
    pub(super) fn made(&self, path: &Path, meta: &Metadata) -> bool {
        let (stamp, mut state) = (Version::Stamp(Stamp::of(meta)), lock(&self.0));
        state.catch_up();
        let changed = change_time(meta).unwrap_or(SystemTime::UNIX_EPOCH);
        let claim = state
            .claims
            .get_mut(path.as_os_str())
            .filter(|claim| (claim.from - CLOCK_LAG..=claim.until).contains(&changed));
        if let Some(claim) = claim {
            claim.is_seen = true;
            if meta.len() > 0 {
                claim.until = claim.until.min(changed + WHILE_WRITING);
            }
            state.add(stamp);
        } else if !state.made.contains(&stamp) {
            return false;
        }
        state.add_content(path, meta);
        true
    }

    /// Whether a command has written just this content at `path`, in the workspace or in a worktree of it.
    pub fn made_content(&self, path: &Path, content: &[u8]) -> bool {
        let mut state = lock(&self.0);
        state.catch_up();
        !state.made.is_empty() && state.made.contains(&state.version_of(path, content))
    }

    /// Ends the claims of a call whose files have all been looked at. With `is_busy`, a command that runs on may
    /// be in the middle of a write.
    pub fn end_call(&self, is_busy: bool) {
        let (mut state, now) = (lock(&self.0), SystemTime::now());
        state.catch_up();
        state.since = Some(now);
        state.claims.retain(|_, claim| {
            claim.until = claim.until.min(now + WHILE_WRITING);
            is_busy && !claim.is_seen && claim.until > now
        });
    }
}

impl Line {
    fn append_at(&self, log: &Path) {
        File::options()
            .append(true)
            .open(log)
            .map(|mut log| self.append_to(&mut log))
            .or_log("open the write log");
    }

    /// If this fails, the other sandboxes treat the file as the user's and mask it, which is safe.
    fn append_to(&self, log: &mut File) {
        let text = serde_json::to_string(self).map_err(std::io::Error::from);
        text.and_then(|text| log.write_all((text + "\n").as_bytes())).or_log("add to the write log");
    }
}

impl State {
    fn earlier(history: &Path, workspace: &Path) -> Self {
        let text = read_exactly(history, MAX_HISTORY_BYTES).unwrap_or_default();
        let made = serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok).collect();
        Self { made, workspace: workspace.into(), ..Self::default() }
    }

    fn claim(&mut self, path: PathBuf, from: SystemTime, until: SystemTime) {
        if self.claims.get(path.as_os_str()).is_none_or(|known| known.from < from) {
            self.claims.insert(path.into(), Claim { from, until, is_seen: false });
        }
    }

    fn version_of(&self, path: &Path, content: &[u8]) -> Version {
        Version::of(path.strip_prefix(&self.workspace).unwrap_or(path), content)
    }

    fn add(&mut self, version: Version) {
        if self.made.insert(version.clone()) {
            self.history
                .iter()
                .for_each(|history| _ = version.record(history).or_log("record a written file"));
            self.tell(&Line::Made(version));
        }
    }

    /// Adds the content of a file that is a command's while it has the status `meta`.
    fn add_content(&mut self, path: &Path, meta: &Metadata) {
        if !self.hashed.insert((path.into(), Stamp::of(meta))) {
            return;
        }
        let Ok(content) = read_exactly(path, MAX_FILE_BYTES) else { return };
        // The history is short, so it is spared the many ordinary files that no search would mask.
        let could_be_masked =
            Kind::of(path) != Some(Kind::Other) || mask(Kind::Other, &content, b"").hides_anything();
        // The user may have saved the file since its status was taken.
        let is_same = |now: Metadata| Stamp::of(&now) == Stamp::of(meta);
        if could_be_masked && path.symlink_metadata().is_ok_and(is_same) {
            self.add(self.version_of(path, &content));
        }
    }

    fn tell(&mut self, line: &Line) {
        self.log.iter_mut().filter(|_| self.history.is_some()).for_each(|(_, log)| line.append_to(log));
    }

    fn catch_up(&mut self) {
        let mut text = String::new();
        while self.log.as_mut().is_some_and(|(log, _)| log.read_line(&mut text).is_ok_and(|count| count > 0))
        {
            match serde_json::from_str(&std::mem::take(&mut text)) {
                Ok(Line::Claim(path, from, until)) if self.since.is_none_or(|since| since < from) => {
                    self.claim(path.components().collect(), from, until)
                }
                Ok(Line::Made(version)) => drop(self.made.insert(version)),
                _ => {}
            }
        }
    }
}

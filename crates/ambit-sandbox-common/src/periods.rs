//! The record of what changed in a repository while commands could write it. Later runs do not take that for the
//! user's history.
//!
//! The records lie in ambit's state, and all workspaces share them, since linked worktrees share their refs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::sys::private_folder;
use crate::types::Tips;

/// The extensions of a [`Period`] whose commits have yet to be examined, of an [`OwnWork`], and of any other record.
const UNEXAMINED: &str = "new";
const OWN_WORK: &str = "own";
const FINISHED: &str = "json";

/// The start of a period. It is stored before any command runs, and locked while its sandbox lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// When the refs were read.
    pub time: SystemTime,
    /// The folders that commands can write. A repository there that is not listed is their work.
    pub writable: Vec<PathBuf>,
    /// The repositories in those folders.
    pub repositories: Vec<Tips>,
}

impl Start {
    /// Whether commands can write this repository.
    pub fn covers(&self, tips: &Tips) -> bool {
        self.writable.iter().any(|top| tips.common.starts_with(top))
    }
}

/// How a work tree's logs stood when the last period ended. It is removed before a command can write them again.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    /// The top of the work tree.
    pub root: PathBuf,
    /// The inode and the length of the reflog of `HEAD`.
    pub log: Option<(u64, u64)>,
    /// When `FETCH_HEAD` was written.
    pub fetched: Option<SystemTime>,
}

/// What the user did to a repository between two periods.
#[derive(Debug, Serialize, Deserialize)]
pub struct OwnWork {
    /// When it was noticed.
    pub time: SystemTime,
    /// The commits from and to which they moved the work tree.
    pub checkouts: BTreeSet<(String, String)>,
    /// The commits that their fetch found on a remote.
    pub fetched: BTreeSet<String>,
}

/// What happened to one repository in a period.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Period {
    /// See [`Start::time`].
    pub began: SystemTime,
    /// Where the refs pointed then.
    pub before: Vec<String>,
    /// Where else they pointed at the end, until those commits have been examined.
    pub after: Vec<String>,
    /// The versions of protected files that were staged or committed, each as [`Period::version`] gives it.
    pub versions: BTreeSet<String>,
    /// The commits that could not be examined.
    pub unread: BTreeSet<String>,
    /// Whether only remote branches got these commits.
    #[serde(default)]
    pub is_fetch: bool,
    /// The ids of `before` whose commits are new all the same, because only remote branches had them.
    #[serde(default)]
    pub remote: BTreeSet<String>,
}

impl Period {
    /// Names the version with this blob `id` at a `path` of the work tree.
    pub fn version(path: &[u8], id: &str) -> String {
        format!("{id} {}", path.escape_ascii())
    }
}

/// Where the records are.
#[derive(Clone, Debug)]
pub struct Periods(PathBuf);

impl Periods {
    /// Those beside the `store` of a workspace.
    pub fn beside(store: &Path) -> Self {
        Self(store.with_file_name("periods"))
    }

    /// Stores a start. It counts as that of a living sandbox until the file is dropped.
    pub fn begin(&self, start: &Start) -> io::Result<(PathBuf, File)> {
        store(&self.0.join("open"), FINISHED, start)
    }

    /// The periods that have not ended. That of a killed sandbox comes with its file, locked.
    pub fn open(&self) -> Vec<(PathBuf, Start, Option<File>)> {
        let read = |path: PathBuf| {
            let (mut file, mut bytes) = (File::open(&path).ok()?, Vec::new());
            let start =
                file.read_to_end(&mut bytes).ok().and_then(|_| serde_json::from_slice(&bytes).ok())?;
            Some((path, start, file.try_lock().is_ok().then_some(file)))
        };
        files(&self.0.join("open"), &[FINISHED]).filter_map(read).collect()
    }

    /// Stores what happened to the repository whose shared git directory is `common`, unless all of it is known.
    pub fn add(&self, common: &Path, mut period: Period) -> io::Result<()> {
        if !period.versions.is_empty() || !period.unread.is_empty() {
            for (_, earlier) in self.ended(common)?.iter().filter(|(_, other)| other.began <= period.began) {
                // An unexamined period may be about to be replaced by this one.
                if earlier.after.is_empty() && (period.is_fetch || !earlier.is_fetch) {
                    period.versions.retain(|version| !earlier.versions.contains(version));
                    period.unread.retain(|id| !earlier.unread.contains(id));
                }
            }
        }
        match period.after.is_empty() {
            true if period.versions.is_empty() && period.unread.is_empty() => Ok(()),
            true => store(&self.folder_of(common), FINISHED, &period).map(drop),
            false => store(&self.folder_of(common), UNEXAMINED, &period).map(drop),
        }
    }

    /// The periods of a repository that have ended, earliest first.
    pub fn ended(&self, common: &Path) -> io::Result<Vec<(PathBuf, Period)>> {
        let read = |path: PathBuf| -> io::Result<(PathBuf, Period)> {
            serde_json::from_slice(&fs::read(&path)?).map(|period| (path, period)).map_err(Into::into)
        };
        let all = || {
            files(&self.folder_of(common), &[UNEXAMINED, FINISHED]).map(read).collect::<io::Result<Vec<_>>>()
        };
        // Another run may replace a file after it has been listed.
        let mut periods = all().or_else(|_| all())?;
        periods.sort_by_key(|(_, period)| period.began);
        Ok(periods)
    }

    /// How many of those have commits that have yet to be examined.
    pub fn unexamined(&self, common: &Path) -> usize {
        files(&self.folder_of(common), &[UNEXAMINED]).count()
    }

    /// Whether any run has changed the repository.
    pub fn has_any(&self, common: &Path) -> bool {
        self.folder_of(common).exists()
    }

    /// Stores how a repository stands, in the place of the earlier record.
    pub fn put_rest(&self, common: &Path, rest: &Rest) -> io::Result<()> {
        let (draft, _) = store(&self.folder_of(common), "draft", rest)?;
        fs::rename(draft, self.rest_file(common))
    }

    /// What [`Periods::put_rest`] stored, unless a period has begun since.
    pub fn rest(&self, common: &Path) -> Option<Rest> {
        serde_json::from_slice(&fs::read(self.rest_file(common)).ok()?).ok()
    }

    /// Removes that record, if there is one.
    pub fn remove_rest(&self, common: &Path) {
        let _ = fs::remove_file(self.rest_file(common));
    }

    /// Stores the part of `work` that is not known yet.
    pub fn add_own_work(&self, common: &Path, mut work: OwnWork) -> io::Result<()> {
        let is_empty = |work: &OwnWork| work.checkouts.is_empty() && work.fetched.is_empty();
        for earlier in if is_empty(&work) { Vec::new() } else { self.own_work(common) } {
            work.checkouts.retain(|ids| !earlier.checkouts.contains(ids));
            work.fetched.retain(|id| !earlier.fetched.contains(id));
        }
        if is_empty(&work) { Ok(()) } else { store(&self.folder_of(common), OWN_WORK, &work).map(drop) }
    }

    /// All that the user is known to have done to a repository, latest first.
    pub fn own_work(&self, common: &Path) -> Vec<OwnWork> {
        let read = |path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        let mut all: Vec<OwnWork> = files(&self.folder_of(common), &[OWN_WORK]).filter_map(read).collect();
        all.sort_by_key(|work| std::cmp::Reverse(work.time));
        all
    }

    fn rest_file(&self, common: &Path) -> PathBuf {
        self.folder_of(common).join("rest")
    }

    fn folder_of(&self, common: &Path) -> PathBuf {
        self.0.join(&ambit_git::path_id(common)[..16])
    }
}

fn files(folder: &Path, extensions: &'static [&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|end| extensions.iter().any(|wanted| end == *wanted)))
}

/// The file gets its extension last, so that no run sees it half written or not yet locked.
fn store(folder: &Path, extension: &str, record: &impl Serialize) -> io::Result<(PathBuf, File)> {
    let draft = folder.join(format!("{:016x}", RandomState::new().hash_one(std::process::id())));
    let mut file = File::create_new(&draft)
        .or_else(|_| private_folder(folder).and_then(|()| File::create_new(&draft)))?;
    let path = draft.with_extension(extension);
    let written = file.lock().and_then(|()| file.write_all(&serde_json::to_vec(record)?));
    written.and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok((path, file))
}

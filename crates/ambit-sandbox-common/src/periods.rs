//! The record of what changed in a repository while commands could write it. Later runs do not take that for the
//! user's history.
//!
//! The records lie in ambit's state, and all workspaces share them, since linked worktrees share their refs.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::types::Tips;

/// The extensions of a [`Period`] whose commits have yet to be examined, and of any other record.
const UNEXAMINED: &str = "new";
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
                if earlier.after.is_empty() {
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

    fn folder_of(&self, common: &Path) -> PathBuf {
        self.0.join(&ambit_git::blob_ids(common.as_os_str().as_encoded_bytes())[0][..16])
    }
}

fn files(folder: &Path, extensions: &'static [&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|end| extensions.iter().any(|wanted| end == *wanted)))
}

/// The file gets its extension last, so that no run sees it half written or not yet locked.
fn store(folder: &Path, extension: &str, record: &impl Serialize) -> io::Result<(PathBuf, File)> {
    let draft = folder.join(format!("{:016x}", RandomState::new().hash_one(std::process::id())));
    let make_folder = || DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let mut file =
        File::create_new(&draft).or_else(|_| make_folder().and_then(|()| File::create_new(&draft)))?;
    let path = draft.with_extension(extension);
    let written = file.lock().and_then(|()| file.write_all(&serde_json::to_vec(record)?));
    written.and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok((path, file))
}

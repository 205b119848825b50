//! Makes, finds, locks and removes worktrees.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ambit_git::Index;
use ambit_log::OrLog;
use ambit_protocol::lock;
use ambit_sandbox_common::sys::{self, folder_id};
use serde::{Deserialize, Serialize};

use crate::base::{Contents, write_whole};
use crate::copy::Copier;
use crate::files::{Tree, remove_all};
use crate::walk::{Ignores, Walk};
use crate::{Error, Result, failed, repository};

const VERSION: u32 = 1;
const ID_LENGTH: usize = 8;
/// A folder of the store that has had no record for this long, and that nobody holds, is from a killed run.
const ABANDONED: Duration = Duration::from_secs(60);

/// The workspace to copy. All its paths are real.
pub struct Origin<'a> {
    /// Whether the file at an absolute path is hidden from commands.
    pub is_secret: &'a (dyn Fn(&Path) -> bool + Sync),
    /// The top of its files.
    pub root: PathBuf,
    /// The folder with `HEAD` and the index. It need not exist.
    pub git_dir: PathBuf,
    /// The folder with the objects and the branches.
    pub common_dir: PathBuf,
    /// The user's own list of ignored files.
    pub user_ignore: PathBuf,
    /// If it is itself a worktree, the workspaces that it stems from.
    pub origins: Vec<PathBuf>,
    /// If it is itself a worktree, what it shares with those.
    pub shared: Vec<(PathBuf, PathBuf)>,
}

/// What stays the same throughout a worktree's life, unless the user's workspace moves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The top of its files.
    pub root: PathBuf,
    /// The user's workspace, and then each worktree between that and this one. It is applied to the last.
    pub origins: Vec<PathBuf>,
    /// Each path outside it that commands must read, after the path from `root` that it stands in for.
    pub shared: Vec<(PathBuf, PathBuf)>,
    /// The user's own list of ignored files.
    pub(crate) user_ignore: PathBuf,
    /// When the copy was complete, in nanoseconds since 1970.
    pub made: i64,
    /// The commit that it began on.
    pub start: Option<String>,
    /// The inode of the user's workspace and when that was made, by which it is known after a rename.
    pub(crate) identity: Option<(u64, u64)>,
    /// The earlier paths of the user's workspace.
    #[serde(default)]
    pub former: Vec<PathBuf>,
}

impl Record {
    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join("record.json");
        write_whole(&path, &serde_json::to_vec(self).map_err(failed("write", &path))?, false)
    }
}

/// The worktrees of one user.
#[derive(Clone)]
pub struct Store {
    pub(crate) folder: PathBuf,
    state: PathBuf,
}

/// A worktree, which cannot be removed or applied by another process while this exists.
pub struct Worktree {
    /// Eight hexadecimal digits.
    pub id: String,
    /// Where it is, and what it was made from.
    pub record: Record,
    pub(crate) store: Store,
    /// Its folder in the store.
    pub(crate) folder: PathBuf,
    lock: File,
}

pub(crate) fn private_folder(path: &Path) -> Result<()> {
    sys::private_folder(path).map_err(failed("create", path))
}

impl Store {
    /// The store in ambit's `state` folder. Nothing is read or made yet.
    pub fn new(state: &Path) -> Self {
        Self { folder: state.join("worktrees"), state: state.into() }
    }

    /// Copies `origin` to a new worktree beneath the folder `place`.
    pub fn create(&self, origin: &Origin, place: &Path, cancelled: &AtomicBool) -> Result<Worktree> {
        self.sweep(place);
        private_folder(&self.folder)?;
        let (id, folder) = loop {
            let id = format!("{:08x}", RandomState::new().hash_one(std::process::id()) as u32);
            match DirBuilder::new().mode(0o700).create(self.folder.join(&id)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => {
                    break made
                        .map(|()| (id.clone(), self.folder.join(id)))
                        .map_err(failed("create", &self.folder))?;
                }
            }
        };
        let lock = File::open(&folder)
            .and_then(|it| it.lock_shared().map(|()| it))
            .map_err(failed("lock", &folder))?;
        let root = place.join(&id).join(origin.root.file_name().unwrap_or("workspace".as_ref()));
        let record = self.fill(origin, &root, &folder, &id, cancelled).inspect_err(|_| {
            remove_all(&place.join(&id))
                .and_then(|()| remove_all(&folder))
                .or_log("remove a partial worktree");
        })?;
        Ok(Worktree { id, record, store: self.clone(), folder, lock })
    }

    fn fill(
        &self,
        origin: &Origin,
        root: &Path,
        folder: &Path,
        id: &str,
        cancelled: &AtomicBool,
    ) -> Result<Record> {
        private_folder(root)?;
        let _whole = self.lock_origin(&origin.root, File::lock_shared)?;
        let (from, tree, contents) = (Tree::open(&origin.root)?, Tree::open(root)?, Contents::open(folder)?);
        let read = |folder: &Path, name| Tree::open(folder).map(|tree| tree.bytes(name)).unwrap_or_default();
        let index = Index::parse(&read(&origin.git_dir, "index"));
        let (list, repositories, shared, hard_links) = Default::default();
        let copier = Copier {
            is_secret: &|path| {
                !index.tracks(path.as_os_str().as_encoded_bytes())
                    && (origin.is_secret)(&origin.root.join(path))
            },
            origin: &from,
            tree: &tree,
            contents: &contents,
            cancelled,
            list,
            repositories,
            shared,
            hard_links,
        };
        let ignores = top_ignores(&origin.user_ignore, &read(&origin.common_dir, "info/exclude"));
        let (tracks, skips) =
            (|path: &[u8]| index.tracks_beneath(path), self.state.strip_prefix(&origin.root).ok());
        let walk = Walk { tree: &from, tracks: &tracks, skips, was_ignored: &|_| false, is_lenient: true };
        walk.run(ignores, &|path, from, entries| copier.folder(path, from, entries))?;

        let mut shared = origin.shared.clone();
        if origin.git_dir.is_dir() {
            shared.extend(repository::create(&copier, origin, &format!("ambit-{id}"))?);
        }
        // A policy cannot name a path that is not UTF-8, so such a link stays unreadable.
        let linked = lock(&copier.shared);
        let linked = linked.iter().filter(|path| path.to_str().is_some());
        shared.extend(linked.map(|path| (path.clone(), origin.root.join(path))));
        write_whole(&folder.join("base"), &lock(&copier.list), false)?;
        let record = Record {
            version: VERSION,
            root: root.into(),
            origins: origin.origins.iter().chain([&origin.root]).cloned().collect(),
            shared,
            user_ignore: origin.user_ignore.clone(),
            made: repository::file_time(&root.with_file_name(".made"))?,
            start: repository::head_in(root),
            identity: folder_id(origin.origins.first().unwrap_or(&origin.root)),
            former: Vec::new(),
        };
        record.save(folder).map(|()| record)
    }

    /// Keeps an apply apart from other applies to the workspace `root`, and from copies of it.
    pub(crate) fn lock_origin(&self, root: &Path, lock: fn(&File) -> io::Result<()>) -> Result<File> {
        let folder = self.folder.join("locks");
        private_folder(&folder)?;
        let path = folder.join(ambit_git::path_id(root));
        File::create(&path).and_then(|file| lock(&file).map(|()| file)).map_err(failed("lock", &path))
    }

    /// Removes what killed runs left of worktrees that they were making or removing.
    fn sweep(&self, place: &Path) {
        for id in self.ids() {
            let folder = self.folder.join(&id);
            let age =
                folder.metadata().and_then(|meta| meta.modified()).ok().and_then(|at| at.elapsed().ok());
            if !folder.join("record.json").exists()
                && age.is_some_and(|age| age > ABANDONED)
                && File::open(&folder).is_ok_and(|file| file.try_lock().is_ok())
            {
                remove_all(&place.join(&id)).and_then(|()| remove_all(&folder)).or_log("remove a leftover");
            }
        }
    }

    /// The id of each worktree, and of each that is being made.
    pub fn ids(&self) -> Vec<String> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| is_id(name)).collect()
    }

    /// The record of the worktree with this id, if there is one.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        let path = self.folder.join(id).join("record.json");
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(failed("read", &path))?,
        };
        let record: Record = serde_json::from_slice(&text).map_err(failed("read", &path))?;
        if record.version > VERSION {
            return Err(failed("read", &path)(io::Error::other("it is from a later release; upgrade ambit")));
        }
        Ok(Some(record))
    }

    /// The worktree with this id, if there is one.
    pub fn open(&self, id: &str) -> Result<Option<Worktree>> {
        let folder = self.folder.join(id);
        let Some(lock) = is_id(id).then(|| File::open(&folder).ok()).flatten() else { return Ok(None) };
        lock.try_lock_shared().map_err(|error| busy(error, id, &folder))?;
        Ok(self.record(id)?.map(|record| Worktree {
            id: id.into(),
            record,
            store: self.clone(),
            folder,
            lock,
        }))
    }

    /// The id of the worktree that a thread works in. That worktree may have been removed since.
    pub fn id_of(&self, thread: &str) -> Result<Option<String>> {
        let path = self.folder.join("threads").join(thread);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            id => id.map(Some).map_err(failed("read", &path)),
        }
    }
}

fn is_id(name: &str) -> bool {
    name.len() == ID_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn busy(error: TryLockError, id: &str, folder: &Path) -> Error {
    match error {
        TryLockError::WouldBlock => Error::Busy(id.into()),
        TryLockError::Error(cause) => failed("lock", folder)(cause),
    }
}

/// The lists of ignored files that hold in a whole tree: the user's own, and the repository's `exclude`.
pub(crate) fn top_ignores(user: &Path, exclude: &[u8]) -> std::sync::Arc<Ignores> {
    let text = user.is_file().then(|| fs::read(user).ok()).flatten().unwrap_or_default();
    // A nested repository's files are sources, so the comment is extended over the pattern that hides them from git.
    let exclude = String::from_utf8_lossy(exclude).replace(&format!("{}\n", repository::NESTED), "#");
    Ignores::new("".as_ref(), exclude.as_bytes(), Some(Ignores::new("".as_ref(), &text, None)))
}

impl Worktree {
    /// The workspace that it was copied from, and is applied to.
    pub fn origin(&self) -> &Path {
        self.record.origins.last().unwrap_or(&self.record.root)
    }

    /// Fails unless no other process has it open, and keeps them out from now on.
    pub fn claim(&self) -> Result<()> {
        self.lock.try_lock().map_err(|error| busy(error, &self.id, &self.folder))
    }

    /// Lets other processes open it again, after [`Worktree::claim`].
    pub fn release(&self) -> Result<()> {
        self.lock.lock_shared().map_err(failed("lock", &self.folder))
    }

    /// Records that a thread works in it.
    pub fn add_thread(&self, thread: &str) -> Result<()> {
        let (folder, list) = (self.store.folder.join("threads"), self.folder.join("threads"));
        if !self.threads().iter().any(|known| known == thread) {
            let file = File::options().append(true).create(true).open(&list);
            file.and_then(|mut file| file.write_all(format!("{thread}\n").as_bytes()))
                .map_err(failed("write", &list))?;
        }
        private_folder(&folder)?;
        write_whole(&folder.join(thread), self.id.as_bytes(), false)
    }

    /// The threads that have worked in it, oldest first.
    pub fn threads(&self) -> Vec<String> {
        fs::read_to_string(self.folder.join("threads"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    /// Whether its repository holds work that its files do not: a stash, or commits on another branch.
    pub fn has_other_refs(&self) -> bool {
        repository::has_other_refs(&self.record)
    }

    /// The commit that is checked out in it.
    pub fn head(&self) -> Option<String> {
        repository::head_in(&self.record.root)
    }

    /// Whether its reflog tells of a `git reset`, which `git stash` makes too.
    pub fn was_reset(&self) -> bool {
        let log = Tree::open(&self.record.root).map(|tree| tree.bytes(".git/logs/HEAD")).unwrap_or_default();
        String::from_utf8_lossy(&log).contains("\treset: ")
    }

    /// Deletes it, with any work that it holds.
    pub fn remove(&self) -> Result<()> {
        self.claim()?;
        // The record goes first, or a kill would leave a worktree in which files seem to have been deleted.
        let record = self.folder.join("record.json");
        fs::remove_file(&record).map_err(failed("remove", &record))?;
        remove_all(self.record.root.parent().unwrap_or(&self.record.root))?;
        remove_all(&self.folder)
    }
}

//! Finds how the files of a worktree differ from its base.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ambit_git::Index;
use ambit_protocol::lock;
use rustix::fs::FileType;

use crate::base::{Contents, Kind, Line, Stored, read_list};
use crate::copy::nanoseconds;
use crate::files::{Tree, Version, git_mode, has, open};
use crate::ignored::{IsRebuilt, Known, Search};
use crate::store::top_ignores;
use crate::walk::{Entry, Role, Walk};
use crate::{Error, MAX_CHANGED_BYTES, Result, Worktree};

/// A file that differs. `None` stands for no file.
#[derive(Clone, Debug)]
pub struct Change {
    /// From the top of the tree.
    pub path: PathBuf,
    /// What it was.
    pub old: Option<Version>,
    /// What it is, or is to be.
    pub new: Option<Version>,
}

/// The letter of `git status` and the path.
impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let letter = self.old.as_ref().map_or('A', |_| self.new.as_ref().map_or('D', |_| 'M'));
        write!(f, "{letter} {}", self.path.display())
    }
}

/// What a worktree holds that its origin has not been given.
#[derive(Default)]
pub struct Work {
    /// The changes that an apply would merge, by path.
    pub changes: Vec<Change>,
    /// The paths among those that git ignores.
    pub ignored: HashSet<PathBuf>,
    /// The ignored files and folders that cannot be applied, because the origin's differ or because of their size.
    pub left_out: Vec<PathBuf>,
    /// The links to the origin's files that have been moved or copied. They would look like the files themselves there.
    pub moved_links: Vec<PathBuf>,
    /// The nested repositories that have a history of their own. Only their files are applied.
    pub new_repositories: Vec<PathBuf>,
    /// The origin's nested repositories whose copies are gone. Their deletion is not among the changes.
    pub lost_repositories: Vec<PathBuf>,
}

/// What the changes are measured against.
#[derive(Default)]
struct Base {
    sources: BTreeMap<Vec<u8>, Stored>,
    ignored: HashMap<PathBuf, Known>,
    repositories: Vec<PathBuf>,
}

impl Worktree {
    fn base(&self, undone: &[u64], contents: &Contents, origin: Option<&Tree>) -> Result<Base> {
        let mut base = Base::default();
        let applies = self.applies().into_iter().filter(|number| !undone.contains(number));
        for list in [self.folder.join("base")].into_iter().chain(applies.map(|number| self.log_of(number))) {
            for Line { kind, path, versions } in read_list(&list)? {
                let name = path.as_os_str().as_encoded_bytes();
                if let (Kind::Marked, [before, after, _], Some(origin)) = (kind, &versions[..], origin) {
                    // A user who gives up on a merge puts back their own file, or the committed one.
                    let (now, old) = (origin.read(&path)?.version(), base.sources.get(name).copied());
                    let is_now = |stored: Option<Stored>| contents.read(stored, &path).map(|it| it == now);
                    if !is_now(*after)? && (is_now(*before)? || is_now(old)?) {
                        continue;
                    }
                }
                match (kind, &versions[..]) {
                    (Kind::Repository, _) => base.repositories.push(path),
                    (Kind::Ignored, [_, _, Some(stored)]) => {
                        _ = base.ignored.insert(path, Known::Applied(*stored))
                    }
                    (Kind::Ignored, [copied]) => _ = base.ignored.insert(path, Known::Copied(*copied)),
                    (_, [.., Some(stored)]) => _ = base.sources.insert(name.to_vec(), *stored),
                    (_, [.., None]) => _ = base.sources.remove(name),
                    (_, []) => _ = base.ignored.insert(path, Known::Copied(None)),
                }
            }
        }
        Ok(base)
    }

    /// The work that has not been applied. `undone` holds the numbers of the applies that were taken back.
    pub fn work(&self, undone: &[u64], is_rebuilt: IsRebuilt) -> Result<Work> {
        let (tree, contents) = (Tree::open(&self.record.root)?, Contents::open(&self.folder)?);
        let origin = Tree::open(self.origin()).ok();
        let Base { sources: base, ignored, repositories } = self.base(undone, &contents, origin.as_ref())?;
        let search = Search {
            record: &self.record,
            tree: &tree,
            origin: origin.as_ref(),
            contents: &contents,
            known: &ignored,
            is_rebuilt,
        };
        let index = Index::parse(&tree.bytes(".git/index"));
        let tracks = |path: &[u8]| {
            let folder = [path, b"/"].concat();
            let mut beneath = base.range::<[u8], _>((Bound::Included(&folder[..]), Bound::Unbounded));
            base.contains_key(path)
                || beneath.next().is_some_and(|(inner, _)| inner.starts_with(&folder))
                || index.tracks_beneath(path)
        };
        // What was ignored when it was copied stays so, even if a command has edited `.gitignore` since.
        let was_ignored = |path: &Path| ignored.contains_key(path);
        let (untouched, doubtful) = (Mutex::new(HashSet::new()), Mutex::new(Vec::new()));
        let (tops, nested) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        let ignores = top_ignores(&self.record.user_ignore, &tree.bytes(".git/info/exclude"));
        Walk { tree: &tree, tracks: &tracks, skips: None, was_ignored: &was_ignored, is_lenient: false }
            .run(ignores, &|path, folder, entries| {
                if path != Path::new("") && has(folder, ".git") {
                    lock(&nested).push(path.to_owned());
                }
                let names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
                // A tool such as pytest puts a list into its folder that ignores all that the folder holds.
                let is_tools = entries.iter().any(|it| it.name == ".gitignore" && it.role == Role::Ignored)
                    && path.parent().zip(path.file_name()).is_some_and(|(above, name)| {
                        tree.folder(above, false).is_ok_and(|above| is_rebuilt(above.as_fd(), name, &[]))
                    });
                let is_work = |it: &&Entry| {
                    it.role == Role::Ignored
                        && !is_tools
                        && !search.is_remade(folder.as_fd(), &it.name, it.kind, &names)
                };
                lock(&tops).extend(entries.iter().filter(is_work).map(|entry| entry.path.clone()));
                for entry in
                    entries.iter().filter(|it| it.role == Role::Source && it.kind != FileType::Directory)
                {
                    let name = entry.path.as_os_str().as_encoded_bytes();
                    match base.get(name).is_some_and(|stored| self.is_untouched(folder, entry, stored)) {
                        true => _ = lock(&untouched).insert(name.to_vec()),
                        false => lock(&doubtful).push(entry.path.clone()),
                    }
                }
                Ok(())
            })?;

        let (untouched, mut paths) = (lock(&untouched), lock(&doubtful));
        let others = base.keys().filter(|name| !untouched.contains(*name));
        paths.extend(others.map(|name| PathBuf::from(OsString::from_vec(name.clone()))));
        paths.sort();
        paths.dedup();
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for path in paths.drain(..) {
            let old = contents.read(base.get(path.as_os_str().as_encoded_bytes()).copied(), &path)?;
            let new = tree.read(&path)?.version();
            if old != new {
                bytes +=
                    new.iter().chain(&old).map(|version| version.content.len() as u64).max().unwrap_or(0);
                if bytes > MAX_CHANGED_BYTES {
                    return Err(Error::TooLarge(path));
                }
                changes.push(Change { path, old, new });
            }
        }
        let mut work = Work { changes, new_repositories: lock(&nested).split_off(0), ..Work::default() };
        // `git clean -x` spares a repository, but not its copy, which has no `.git`.
        for top in repositories {
            let deleted =
                work.changes.iter().filter(|it| it.new.is_none() && it.path.starts_with(&top)).count();
            let folder = [top.as_os_str().as_encoded_bytes(), b"/"].concat();
            if deleted > 0 && deleted == base.keys().filter(|name| name.starts_with(&folder)).count() {
                work.changes.retain(|change| change.new.is_some() || !change.path.starts_with(&top));
                work.lost_repositories.push(top);
            }
        }
        let mut room = MAX_CHANGED_BYTES - bytes;
        lock(&tops).iter().for_each(|top| search.add(top, &mut work, &mut room));
        let stands_in = |new: &Version| {
            new.is_link()
                && self
                    .record
                    .shared
                    .iter()
                    .any(|(_, real)| real.as_os_str().as_encoded_bytes() == new.content)
        };
        let moved = work.changes.extract_if(.., |change| change.new.as_ref().is_some_and(stands_in));
        work.moved_links = moved.map(|change| change.path).collect();
        work.changes.sort_by(|a, b| a.path.cmp(&b.path));
        work.left_out.sort();
        Ok(work)
    }

    /// Whether a file's status shows that it is still the copy. No program can set the time of an inode's last change.
    fn is_untouched(&self, folder: &OwnedFd, entry: &Entry, stored: &Stored) -> bool {
        entry.kind == FileType::RegularFile
            && stored.modified != 0
            && open(folder, &entry.name).and_then(|file| file.metadata()).is_ok_and(|meta| {
                (meta.len(), git_mode(meta.mode())) == (stored.length, git_mode(stored.mode))
                    && nanoseconds(meta.mtime(), meta.mtime_nsec()) == stored.modified
                    && nanoseconds(meta.ctime(), meta.ctime_nsec()) <= self.record.made
            })
    }
}

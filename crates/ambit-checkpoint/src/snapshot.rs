//! Walks the workspace and the other writable folders, and stores what has changed since the last walk.
//!
//! The last snapshot is the cache: a file whose status is as it was then is not read. It is loaded one folder
//! at a time, so the walk holds only the folders above it.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_git::Index;
use ambit_log::OrLog;
use ambit_policy::{Cursor, Level};
use ambit_sandbox_common::git_dirs;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::{CWD, Dir, readlinkat};

use crate::history::Root;
use crate::large::LARGE;
use crate::pack::Pack;
use crate::screen::{HOLDS_KEY, Screen, Screened};
use crate::stat::{Identity, SECOND, Stat, now, open_above, open_file, open_folder};
use crate::store::Store;
use crate::tree::{self, Entry, Gap, Hash};
use crate::watch::Watch;
use crate::{Error, Scope, failed, rebuilt};

/// The walk holds one descriptor for each level, so the depth must be limited.
const MAX_DEPTH: usize = 100;
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// A snapshot that has just been stored.
pub(crate) struct Snapshot {
    pub root: Root,
    /// The first path that was left out for its size.
    pub too_large: Option<PathBuf>,
    /// The ignored folders that were left out.
    pub left_out: Vec<PathBuf>,
}

/// What a snapshot is to hold.
pub(crate) struct Request<'a> {
    /// The real paths to cover beside the workspace.
    pub folders: &'a [PathBuf],
    /// Whatever is ignored now, it covers each file that one of these covers, and otherwise leaves out the files
    /// that they do, so that they stay comparable.
    pub like: &'a [Root],
    pub cancelled: &'a AtomicBool,
}

/// Takes a snapshot, and adds each folder to `watch` before it is listed.
pub(crate) fn take(
    store: &mut Store,
    scope: &Scope,
    request: &Request<'_>,
    watch: &mut Watch,
) -> Result<Snapshot, Error> {
    if (0..3600 * SECOND).contains(&now().saturating_sub(store.head.overflowed)) {
        return Err(Error::TooMany(scope.limits.entries));
    }
    let (mark, like) = (store.pack.mark(), request.like.iter().map(|root| root.0).collect::<Vec<_>>());
    let keys = Screen::new(&scope.keys).map_err(failed("copy", &scope.workspace))?;
    // The walk may reach a link to a hidden file before the hidden file itself. It then rewinds the pack and starts
    // again, knowing the file's inode.
    for _ in 0..4 {
        let mut walk = Walk {
            pack: &mut store.pack,
            scope,
            keys: &keys,
            cancelled: request.cancelled,
            watch,
            path: scope.workspace.clone(),
            depth: 0,
            ignores: Vec::new(),
            work_trees: Vec::new(),
            aliased: &store.head.aliased,
            found: Vec::new(),
            spent: Default::default(),
            too_large: None,
            left_out: Vec::new(),
        };
        let root = walk.everything(request.folders, store.head.latest.map(|root| root.0), &like);
        let Walk { mut found, too_large, left_out, .. } = walk;
        found.sort_unstable();
        found.dedup();
        match root {
            Ok(root) if found == store.head.aliased => {
                store.head.latest = Some(Root(root));
                return store.save().map(|()| Snapshot { root: Root(root), too_large, left_out });
            }
            Ok(_) => {
                store.head.aliased = found;
                store.pack.rewind(mark)?;
            }
            Err(error) => {
                store.pack.rewind(mark)?;
                if let Error::TooMany(_) = error {
                    store.head.overflowed = now();
                    store.save()?;
                }
                return Err(error);
            }
        }
    }
    Err(failed("copy", &scope.workspace)(io::Error::other("its hidden files keep changing")))
}

/// The part of the tree that an entry belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    Source,
    Ignored,
    /// An ignored folder of dependencies or build output, where only tracked files are covered.
    Rebuilt,
    Git,
    /// git's objects, which never change.
    Objects,
}

/// How much of an area has been covered.
#[derive(Default)]
struct Spent {
    entries: u64,
    bytes: u64,
}

struct Walk<'a> {
    pack: &'a mut Pack,
    scope: &'a Scope,
    keys: &'a Screen,
    cancelled: &'a AtomicBool,
    watch: &'a mut Watch,
    /// Where the walk is.
    path: PathBuf,
    depth: usize,
    /// The patterns in force, outermost first.
    ignores: Vec<Gitignore>,
    /// The work trees around the walk, outermost first. An index is read only when it is needed.
    work_trees: Vec<(PathBuf, OnceCell<Index>)>,
    /// The hidden files that have other names, as the last walk found them, sorted.
    aliased: &'a [Identity],
    /// The same, as this walk finds it.
    found: Vec<Identity>,
    /// By [`Area`].
    spent: [Spent; 5],
    too_large: Option<PathBuf>,
    left_out: Vec<PathBuf>,
}

/// What is known of an entry before it is read.
struct Known<'a> {
    stat: Stat,
    area: Area,
    hidden: bool,
    /// Whether it is another name for a hidden file or folder, or lies in one.
    alias: bool,
    cached: Option<&'a Entry>,
    like: Vec<&'a Entry>,
}

impl Walk<'_> {
    /// Stores the workspace's tree, with one more entry for each of `folders`, named by its absolute path.
    fn everything(
        &mut self,
        folders: &[PathBuf],
        cached: Option<Hash>,
        like: &[Hash],
    ) -> Result<Hash, Error> {
        let scope = self.scope;
        let cursors = |top: &Path, at: &Path| -> Vec<Cursor> {
            scope.grants_at(top).iter().map(|grant| grant.cursor().descend(at)).collect()
        };
        let workspace = &scope.workspace;
        let top = open_folder(CWD, workspace.as_os_str()).map_err(failed("read", workspace))?;
        let own = self.folder(top, &cursors(workspace, workspace), cached, like, Area::Source, false)?;
        let own = own.map_err(|_| failed("list", workspace)(rustix::io::Errno::ACCESS))?;
        if folders.is_empty() {
            return Ok(own);
        }
        let (mut entries, cache) =
            (self.pack.entries(Some(own))?, self.pack.entries(cached).unwrap_or_default());
        let like = like.iter().map(|tree| self.pack.entries(Some(*tree))).collect::<Result<Vec<_>, _>>()?;
        for path in folders {
            let (whole, mut entry) = (path.as_os_str(), None);
            (self.path, self.spent) = (path.clone(), Default::default());
            if let Some((above, name)) = path.parent().zip(path.file_name())
                && let Ok(parent) = open_above(above)
                && let Ok((stat, identity)) = Stat::at(&parent, name)
            {
                let alias = self.aliased.binary_search(&identity).is_ok();
                let known = Known {
                    stat,
                    area: if name == ".git" { Area::Git } else { Area::Source },
                    hidden: alias || cursors(path, path).iter().any(|cursor| cursor.level() == Level::None),
                    alias,
                    cached: tree::find(&cache, whole),
                    like: like.iter().filter_map(|entries| tree::find(entries, whole)?.existing()).collect(),
                };
                entry = self.entry(parent.as_fd(), name.into(), &known, &cursors(path, above))?;
            }
            entries.push(Entry { name: whole.into(), ..entry.unwrap_or_else(Entry::missing) });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        let mut bytes = Vec::new();
        entries.iter().for_each(|entry| tree::encode(entry, &mut bytes));
        self.pack.add_bytes(&bytes)
    }

    /// Stores the tree of a folder. If it is an `alias` of a hidden folder, everything in it is hidden.
    fn folder(
        &mut self,
        folder: OwnedFd,
        cursors: &[Cursor],
        cached: Option<Hash>,
        like: &[Hash],
        mut area: Area,
        alias: bool,
    ) -> Result<Result<Hash, Gap>, Error> {
        if area != Area::Objects {
            self.watch.add(&self.path);
        }
        let Ok(mut listing) = Dir::new(folder) else { return Ok(Err(Gap::Unreadable)) };
        let mut names: Vec<OsString> = Vec::new();
        for entry in &mut listing {
            let Ok(entry) = entry else { return Ok(Err(Gap::Unreadable)) };
            let name = entry.file_name().to_bytes();
            names.extend((name != b"." && name != b"..").then(|| OsStr::from_bytes(name).into()));
            if self.spent[area as usize].entries + names.len() as u64 > self.scope.limits.entries {
                return match area == Area::Source && self.path.starts_with(&self.scope.workspace) {
                    true => Err(Error::TooMany(self.scope.limits.entries)),
                    false => Ok(Err(Gap::Large)),
                };
            }
        }
        let Ok(folder) = listing.fd() else { return Ok(Err(Gap::Unreadable)) };
        self.spent[area as usize].entries += names.len() as u64;
        names.sort_unstable();
        let has = |name: &str| names.binary_search_by(|other| other.as_os_str().cmp(name.as_ref())).is_ok();

        let is_hidden = |cursor: &Cursor| cursor.level() == Level::None;
        let is_hidden_here = alias || cursors.iter().any(is_hidden);
        let outer = (self.ignores.len(), self.work_trees.len());
        if has("HEAD") && has("objects") && has("refs") {
            area = Area::Git;
        }
        if has(".git") {
            self.work_trees.push((self.path.clone(), OnceCell::new()));
            let info = open_folder(folder, ".git".as_ref()).and_then(|git| open_folder(git, "info".as_ref()));
            self.ignores.extend(info.ok().and_then(|info| self.patterns(info.as_fd(), "exclude")));
        }
        if has(".gitignore") {
            self.ignores.extend(self.patterns(folder, ".gitignore"));
        }
        // A damaged cache only costs time.
        let cache = self.pack.entries(cached).unwrap_or_default();
        let others = like.iter().filter(|tree| Some(**tree) != cached);
        let others = others.map(|tree| self.pack.entries(Some(*tree))).collect::<Result<Vec<_>, _>>()?;
        let is_like_cache = others.len() < like.len();

        let (mut bytes, mut covers_any, mut is_searchable) = (Vec::new(), false, true);
        for name in &names {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let (stat, identity) = match Stat::at(folder, name) {
                Ok(found) => found,
                Err(error) => {
                    is_searchable &= error.kind() == io::ErrorKind::NotFound;
                    continue;
                }
            };
            let is_named = cursors.iter().any(|cursor| cursor.notices(name.as_bytes()));
            let denied = match is_named {
                true => alias || cursors.iter().any(|cursor| is_hidden(&cursor.child(name.as_bytes()))),
                false => is_hidden_here,
            };
            if denied && is_named && stat.is_link() {
                self.found.extend(Stat::through(folder, name).map(|(_, target)| target));
            } else if denied && stat.is_file() && stat.shared {
                self.found.push(identity);
            }
            let alias = alias || self.aliased.binary_search(&identity).is_ok();
            let cached = tree::find(&cache, name);
            let like = others.iter().filter_map(|entries| tree::find(entries, name));
            let like = like.chain(cached.filter(|_| is_like_cache)).collect();
            self.path.push(name);
            let area = match area {
                Area::Git if name == "objects" => Area::Objects,
                Area::Git | Area::Objects | Area::Rebuilt => area,
                _ if name == ".git" => Area::Git,
                Area::Source if !self.ignores(stat.is_folder()) => Area::Source,
                _ if stat.is_folder() && rebuilt::is_rebuilt(folder, name, &names) => Area::Rebuilt,
                _ => Area::Ignored,
            };
            let known = Known { stat, area, hidden: denied || alias, alias, cached, like };
            let entry = self.entry(folder, name.clone(), &known, cursors)?;
            if let Some(entry) = entry {
                match entry.content {
                    Err(Gap::Large) if self.too_large.is_none() => self.too_large = Some(self.path.clone()),
                    Err(Gap::Ignored) if stat.is_folder() => self.left_out.push(self.path.clone()),
                    _ => covers_any |= entry.content.is_ok(),
                }
                tree::encode(&entry, &mut bytes);
            }
            self.path.pop();
        }
        self.ignores.truncate(outer.0);
        self.work_trees.truncate(outer.1);
        match () {
            () if is_hidden_here && !covers_any && self.depth > 0 => Ok(Err(Gap::Hidden)),
            () if !is_searchable => Ok(Err(Gap::Unreadable)),
            () => self.pack.add_bytes(&bytes).map(Ok),
        }
    }

    /// The entry at `self.path`, or `None` if it has just been deleted.
    fn entry(
        &mut self,
        folder: BorrowedFd<'_>,
        name: OsString,
        known: &Known<'_>,
        cursors: &[Cursor],
    ) -> Result<Option<Entry>, Error> {
        let Known { stat, area, cached, alias, .. } = *known;
        if let Some(gap) = self.gap(known) {
            return Ok(Some(Entry::new(name, stat, Err(gap))));
        }
        // git touches a pack whenever it finds a new object there, which is no reason to read gigabytes again.
        let is_linked = area == Area::Objects && stat.size > LARGE;
        let outline = |stat: &Stat| (stat.inode, stat.created, stat.size, stat.mode);
        let is_unchanged = |old: &&Entry| match is_linked && stat.mode & 0o222 == 0 {
            true => old.content.is_ok() && outline(&old.stat) == outline(&stat),
            false => old.settled && old.stat == stat,
        };
        if let Some(old) = cached.filter(is_unchanged) {
            self.spent[area as usize].bytes += stat.size;
            return Ok(Some(Entry { name, ..*old }));
        }
        let began = now();
        let read = if stat.is_folder() {
            match open_folder(folder, &name) {
                Ok(inner) => {
                    let cursors: Vec<_> =
                        cursors.iter().map(|cursor| cursor.child(name.as_bytes())).collect();
                    let like: Vec<_> = known.like.iter().filter_map(|entry| entry.tree()).collect();
                    self.depth += 1;
                    let tree =
                        self.folder(inner, &cursors, cached.and_then(Entry::tree), &like, area, alias)?;
                    self.depth -= 1;
                    return Ok(Some(Entry::new(name, stat, tree)));
                }
                Err(error) => Err(error),
            }
        } else if stat.is_link() {
            match readlinkat(folder, name.as_os_str(), Vec::new()) {
                Ok(target) => Ok(self.pack.add_bytes(target.as_bytes())?),
                Err(error) => Err(error.into()),
            }
        } else if stat.size > LARGE {
            self.pack.large.add((folder, &name), &stat, is_linked, self.keys)
        } else {
            match open_file(folder, &name) {
                Ok((file, opened, _)) if opened.inode == stat.inode => {
                    self.pack.add(Screened::new(file, self.keys), stat.size)?
                }
                Ok(_) => Err(io::Error::other("it was replaced")),
                Err(error) => Err(error),
            }
        };
        let gap = match read {
            Ok(hash) => {
                self.spent[area as usize].bytes += stat.size;
                // A file can change again within one timestamp tick and keep its times, so do not cache it yet.
                let settled = stat.changed.saturating_add(stat.tick()) < began;
                return Ok(Some(Entry { settled, ..Entry::new(name, stat, Ok(hash)) }));
            }
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound => return Ok(None),
                io::ErrorKind::StorageFull => Gap::Large,
                HOLDS_KEY => Gap::Key,
                _ => Gap::Unreadable,
            },
        };
        Ok(Some(Entry::new(name, stat, Err(gap))))
    }

    /// Why the entry at `self.path` must not be read. A hidden folder is still walked, to find its links and the
    /// policy's exceptions in it.
    fn gap(&self, known: &Known<'_>) -> Option<Gap> {
        let (stat, scope) = (&known.stat, self.scope);
        let was = |gap| known.like.iter().any(|entry| entry.content == Err(gap));
        let was_covered = known.like.iter().any(|entry| entry.content.is_ok());
        let is_apart = || self.path == scope.workspace || scope.apart.contains(&self.path);
        let is_rebuilt = || known.area == Area::Rebuilt && !self.is_tracked();
        let largest = match known.area {
            Area::Objects => u64::MAX,
            _ if was_covered => scope.limits.file,
            area => scope.limits.largest_file(self.spent[area as usize].bytes),
        };
        if stat.is_folder() && is_apart() || !was_covered && was(Gap::Reserved) {
            Some(Gap::Reserved)
        } else if known.hidden && !stat.is_folder() || !known.hidden && !was_covered && was(Gap::Hidden) {
            Some(Gap::Hidden)
        } else if was(Gap::Key) && stat.is_file() && scope.keys.is_empty() {
            // This process was given no keys, so it cannot check that the key has been removed.
            Some(Gap::Key)
        } else if !known.hidden && !was_covered && (was(Gap::Ignored) || is_rebuilt()) {
            Some(Gap::Ignored)
        } else if stat.is_folder() {
            (self.depth >= MAX_DEPTH).then_some(Gap::Deep)
        } else if !stat.is_file() && !stat.is_link() {
            Some(Gap::Special)
        } else {
            (stat.size > largest).then_some(Gap::Large)
        }
    }

    /// Whether git tracks `self.path`, or anything beneath it.
    fn is_tracked(&self) -> bool {
        self.work_trees.last().is_some_and(|(top, index)| {
            let name = self.path.strip_prefix(top).unwrap_or(&self.path).as_os_str().as_bytes();
            index.get_or_init(|| git_dirs::index(top)).tracks_beneath(name)
        })
    }

    fn ignores(&self, is_folder: bool) -> bool {
        let mut matches = self.ignores.iter().rev().map(|patterns| patterns.matched(&self.path, is_folder));
        matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }

    /// The patterns in a file, for the folder at `self.path`. As with git, a bad line matches nothing.
    fn patterns(&self, folder: BorrowedFd<'_>, name: &str) -> Option<Gitignore> {
        let mut bytes = Vec::new();
        open_file(folder, name.as_ref()).ok()?.0.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes).ok()?;
        if bytes.len() as u64 == MAX_IGNORE_BYTES {
            // Half a pattern could leave out files that the whole does not.
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
        }
        let mut builder = GitignoreBuilder::new(&self.path);
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            builder.add_line(None, line).or_log("parse a .gitignore pattern");
        }
        builder.build().ok().filter(|patterns| !patterns.is_empty())
    }
}

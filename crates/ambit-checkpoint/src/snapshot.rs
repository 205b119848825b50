//! Walks the workspace, and stores what has changed since the last walk.
//!
//! The last snapshot is the cache: a file whose status is as it was then is not read. It is loaded one folder
//! at a time, so the walk holds only the folders above it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_log::OrLog;
use ambit_policy::{Cursor, Level};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::{CWD, Dir, readlinkat};

use crate::history::Root;
use crate::pack::Pack;
use crate::screen::{HOLDS_KEY, Screened};
use crate::stat::{Identity, SECOND, Stat, now, open_file, open_folder};
use crate::store::Store;
use crate::tree::{self, Entry, Gap, Hash};
use crate::{Error, Scope, failed};

/// The walk holds one descriptor for each level, so the depth must be limited.
const MAX_DEPTH: usize = 100;
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// A snapshot that has just been stored.
pub(crate) struct Snapshot {
    pub root: Root,
    /// Files were left out because the workspace as a whole is too large.
    pub partial: bool,
}

/// Takes a snapshot. Whatever `.gitignore` says now, it covers each file that one of the snapshots `like` covers,
/// and otherwise ignores the files that they ignore, so that they stay comparable.
pub(crate) fn take(
    store: &mut Store,
    scope: &Scope,
    like: &[Root],
    cancelled: &AtomicBool,
) -> Result<Snapshot, Error> {
    if (0..3600 * SECOND).contains(&now().saturating_sub(store.head.overflowed)) {
        return Err(Error::TooMany(scope.limits.entries));
    }
    let workspace = &scope.workspace;
    let cursors: Vec<Cursor> = scope.grants.iter().map(|grant| grant.cursor().descend(workspace)).collect();
    let (mark, like) = (store.pack.mark(), like.iter().map(|root| root.0).collect::<Vec<_>>());
    // The walk may reach a link to a hidden file before the hidden file itself. It then rewinds the pack and starts
    // again, knowing the file's inode.
    for _ in 0..4 {
        let top = open_folder(CWD, workspace.as_os_str()).map_err(failed("read", workspace))?;
        let mut walk = Walk {
            pack: &mut store.pack,
            scope,
            cancelled,
            path: workspace.clone(),
            depth: 0,
            ignores: Vec::new(),
            aliased: &store.head.aliased,
            found: Vec::new(),
            entries: 0,
            bytes: 0,
            partial: false,
        };
        let exclude = open_folder(&top, ".git".as_ref()).and_then(|git| open_folder(git, "info".as_ref()));
        walk.ignores.extend(exclude.ok().and_then(|info| walk.patterns(info.as_fd(), "exclude")));
        let root = walk.folder(top, &cursors, store.head.latest.map(|root| root.0), &like, false);
        let Walk { mut found, partial, .. } = walk;
        found.sort_unstable();
        found.dedup();
        match root.and_then(|root| root.map_err(|_| failed("list", workspace)(rustix::io::Errno::ACCESS))) {
            Ok(root) if found == store.head.aliased => {
                store.head.latest = Some(Root(root));
                return store.save().map(|()| Snapshot { root: Root(root), partial });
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
    Err(failed("copy", workspace)(io::Error::other("its hidden files keep changing")))
}

struct Walk<'a> {
    pack: &'a mut Pack,
    scope: &'a Scope,
    cancelled: &'a AtomicBool,
    /// Where the walk is.
    path: PathBuf,
    depth: usize,
    /// The patterns in force, outermost first.
    ignores: Vec<Gitignore>,
    /// The hidden files that have other names, as the last walk found them, sorted.
    aliased: &'a [Identity],
    /// The same, as this walk finds it.
    found: Vec<Identity>,
    entries: u64,
    bytes: u64,
    partial: bool,
}

/// What is known of an entry before it is read.
struct Known<'a> {
    stat: Stat,
    hidden: bool,
    cached: Option<&'a Entry>,
    like: Vec<&'a Entry>,
}

impl Walk<'_> {
    /// Stores the tree of a folder. If it is an `alias` of a hidden folder, everything in it is hidden.
    fn folder(
        &mut self,
        folder: OwnedFd,
        cursors: &[Cursor],
        cached: Option<Hash>,
        like: &[Hash],
        alias: bool,
    ) -> Result<Result<Hash, Gap>, Error> {
        let Ok(mut listing) = Dir::new(folder) else { return Ok(Err(Gap::Unreadable)) };
        let mut names: Vec<OsString> = Vec::new();
        for entry in &mut listing {
            let Ok(entry) = entry else { return Ok(Err(Gap::Unreadable)) };
            let name = entry.file_name().to_bytes();
            names.extend((name != b"." && name != b"..").then(|| OsStr::from_bytes(name).into()));
            if self.entries + names.len() as u64 > self.scope.limits.entries {
                return Err(Error::TooMany(self.scope.limits.entries));
            }
        }
        let Ok(folder) = listing.fd() else { return Ok(Err(Gap::Unreadable)) };
        self.entries += names.len() as u64;
        names.sort_unstable();

        let is_hidden = |cursor: &Cursor| cursor.level() == Level::None;
        let is_hidden_here = alias || cursors.iter().any(is_hidden);
        let outer = self.ignores.len();
        if names.iter().any(|name| name == ".gitignore") {
            self.ignores.extend(self.patterns(folder, ".gitignore"));
        }
        // A damaged cache only costs time.
        let cache = self.pack.entries(cached).unwrap_or_default();
        let others = like.iter().filter(|tree| Some(**tree) != cached);
        let others = others.map(|tree| self.pack.entries(Some(*tree))).collect::<Result<Vec<_>, _>>()?;
        let is_like_cache = others.len() < like.len();

        let (mut bytes, mut covers_any, mut is_searchable) = (Vec::new(), false, true);
        for name in names {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let (stat, identity) = match Stat::at(folder, &name) {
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
                self.found.extend(Stat::through(folder, &name).map(|(_, target)| target));
            } else if denied && stat.is_file() && stat.shared {
                self.found.push(identity);
            }
            let is_alias = self.aliased.binary_search(&identity).is_ok();
            let cached = tree::find(&cache, &name);
            let like = others.iter().filter_map(|entries| tree::find(entries, &name));
            let like = like.chain(cached.filter(|_| is_like_cache)).collect();
            let known = Known { stat, hidden: denied || is_alias, cached, like };
            self.path.push(&name);
            let entry = self.entry(folder, name, &known, cursors, alias || is_alias)?;
            self.path.pop();
            if let Some(entry) = entry {
                covers_any |= entry.content.is_ok();
                tree::encode(&entry, &mut bytes);
            }
        }
        self.ignores.truncate(outer);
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
        alias: bool,
    ) -> Result<Option<Entry>, Error> {
        let Known { stat, cached, .. } = *known;
        if let Some(gap) = self.gap(&name, known) {
            return Ok(Some(Entry::new(name, stat, Err(gap))));
        }
        if let Some(old) = cached.filter(|old| old.settled && old.stat == stat) {
            self.bytes += stat.size;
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
                    let tree = self.folder(inner, &cursors, cached.and_then(Entry::tree), &like, alias)?;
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
        } else {
            match open_file(folder, &name) {
                Ok((file, opened, _)) if opened.inode == stat.inode => {
                    self.pack.add(Screened::new(file, &self.scope.keys), stat.size)?
                }
                Ok(_) => Err(io::Error::other("it was replaced")),
                Err(error) => Err(error),
            }
        };
        Ok(match read {
            Ok(hash) => {
                self.bytes += stat.size;
                // A file can change again within one timestamp tick and keep its times, so do not cache it yet.
                let settled = stat.changed.saturating_add(stat.tick()) < began;
                Some(Entry { settled, ..Entry::new(name, stat, Ok(hash)) })
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) if error.kind() == HOLDS_KEY => Some(Entry::new(name, stat, Err(Gap::Key))),
            Err(_) => Some(Entry::new(name, stat, Err(Gap::Unreadable))),
        })
    }

    /// Why the entry at `self.path` must not be read. A hidden folder is still walked, to find its links and the
    /// policy's exceptions in it.
    fn gap(&mut self, name: &OsStr, known: &Known<'_>) -> Option<Gap> {
        let (stat, limits) = (&known.stat, &self.scope.limits);
        let was = |gap| known.like.iter().any(|entry| entry.content == Err(gap));
        let was_covered = known.like.iter().any(|entry| entry.content.is_ok());
        if name.eq_ignore_ascii_case(".git") || stat.is_folder() && self.scope.apart.contains(&self.path) {
            Some(Gap::Reserved)
        } else if known.hidden && !stat.is_folder() || !known.hidden && !was_covered && was(Gap::Hidden) {
            Some(Gap::Hidden)
        } else if was(Gap::Key) && stat.is_file() && self.scope.keys.is_empty() {
            // This process was given no keys, so it cannot check that the key has been removed.
            Some(Gap::Key)
        } else if !known.hidden && !was_covered && (was(Gap::Ignored) || self.ignores(stat.is_folder())) {
            Some(Gap::Ignored)
        } else if stat.is_folder() {
            (self.depth >= MAX_DEPTH).then_some(Gap::Deep)
        } else if !stat.is_file() && !stat.is_link() {
            Some(Gap::Special)
        } else if stat.size > if was_covered { limits.file } else { limits.largest_file(self.bytes) } {
            self.partial |= stat.size <= limits.file;
            Some(Gap::Large)
        } else {
            None
        }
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

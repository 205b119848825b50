//! Keeps out of commits the tracked files that commands cannot see or write as they are.
//!
//! git would record a masked copy, or undo a branch's change to a file that it could not update. So commands read a
//! copy of the index in which those files are marked `skip-worktree`, and the bits are cleared from each index that
//! they write. The user's index never has them.
//!
//! git also caches the status of the real file for a version that is held, and would then never see that they differ.
//! So the user's index gets no size for such a file, and only the copy has one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use ambit_git::{Index, with_cached_sizes, with_skip_bits};
use ambit_log::OrLog;
use ambit_sandbox_common::git_dirs::MAX_INDEX_BYTES;
use ambit_sandbox_common::held::{Entry, Reason, Version, entry_of};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::Repository;
use ambit_sandbox_common::sys::{open_exactly, read_exactly};
use nix::errno::Errno;
use nix::fcntl::{OFlag, renameat};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Answer, ProtectedFiles};
use crate::{Notice, sys};

type Names = BTreeSet<Vec<u8>>;

#[derive(Default)]
pub(super) struct IndexViews {
    /// The protected files that git could not write.
    pub stale: BTreeSet<PathBuf>,
    warned: BTreeSet<PathBuf>,
    /// By the index's path. Once an index has a copy, it keeps one.
    views: BTreeMap<PathBuf, View>,
}

#[derive(Default)]
struct View {
    /// What the copy was made from: the real index's inode and time of change, and the files and folders to skip.
    source: Option<((u64, i64, i64), Names)>,
    /// The entries whose bit is ours, in this copy or in an earlier one that git may still be working from.
    added: Names,
    /// The copy, on the tier that cannot mount it.
    copy: Option<File>,
}

impl IndexViews {
    pub fn is_active(&self) -> bool {
        !self.views.is_empty()
    }
}

impl ProtectedFiles {
    /// Notes that git could not write `path`.
    pub fn note_stale(&mut self, path: PathBuf) {
        if !self.indexes.stale.contains(&path) {
            self.store
                .put(&Entry::new(Reason::Stale, &path))
                .or_log("record a file that git could not write");
            self.indexes.stale.insert(path);
            self.notices.ask_for_rescan();
            self.refresh_indexes();
        }
    }

    /// Forgets the stale files that agree with the index again, and warns of the others.
    pub(super) fn review_stale_files(&mut self) {
        for path in self.indexes.stale.clone() {
            if !self.scanner.secrets.repository_of(&path).is_some_and(|own| differs(&own, &path)) {
                self.store.remove(&Entry::new(Reason::Stale, &path));
                self.indexes.stale.remove(&path);
                self.note_had(&path);
            } else if self.held(&path).is_none() && self.indexes.warned.insert(path.clone()) {
                self.notices.push(Notice::Warning(format!(
                    "{} is protected and differs from git's index, so it is kept out of commits during runs. Review \
                     the difference, and run `git restore` on it outside the sandbox",
                    path.display()
                )));
            }
        }
    }

    /// Brings the copies up to date with the real indexes and the marks.
    pub fn refresh_indexes(&mut self) {
        let (kinds, secrets) = (self.link.kinds(), &self.scanner.secrets);
        let mut wanted: BTreeMap<PathBuf, Names> =
            self.indexes.views.keys().map(|index| (index.clone(), Names::new())).collect();
        let hidden = self.scanner.marks().filter(|mark| mark.change.hides() && mark.is_in_writable_folder());
        let hidden = hidden.map(|mark| (&mark.path, false)).filter(|(path, _)| !kinds.is_gits_own(path));
        for (path, is_stale) in hidden.chain(self.indexes.stale.iter().map(|path| (path, true))) {
            let Some(own) = secrets.repository_of(path) else { continue };
            if (is_stale || own.tracks_beneath(path)) && kinds.is_writable(&own.index_file()) {
                let name = (!is_stale || differs(&own, path)).then(|| own.name(path).to_vec());
                wanted.entry(own.index_file()).or_default().extend(name);
            }
        }
        for (index, names) in wanted {
            match self.refresh_index(&index, names) {
                Err(error)
                    if error.kind() != io::ErrorKind::NotFound
                        && self.indexes.warned.insert(index.clone()) =>
                {
                    let text = format!(
                        "`git add` may fail on denied files: cannot copy {}: {error}",
                        index.display()
                    );
                    self.notices.push(Notice::Warning(text));
                }
                _ => {}
            }
        }
    }

    /// The real version of each stale file of the work tree that `index` belongs to, by its name there.
    fn stale_versions(&self, index: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let version = |path: &PathBuf| {
            let own = self.scanner.secrets.repository_of(path).filter(|own| own.index_file() == index)?;
            Some((own.name(path).to_vec(), Version::at(path).ok()??.content))
        };
        self.indexes.stale.iter().filter_map(version).collect()
    }

    fn refresh_index(&mut self, index: &Path, names: Names) -> io::Result<()> {
        let stale = self.stale_versions(index);
        let view = self.indexes.views.entry(index.into()).or_default();
        lock(&self.link.indexes).insert(index.into());
        let real = open_exactly(index, OFlag::O_RDONLY).inspect_err(|_| view.copy = None)?;
        let meta = real.metadata()?;
        let source = ((meta.ino(), meta.ctime(), meta.ctime_nsec()), names);
        if view.source.as_ref() == Some(&source) {
            return Ok(());
        }
        let (names, mut content) = (&view.source.insert(source).1, read_index(&real)?);
        if !stale.is_empty() {
            let size_of = |name: &[u8], cached| match stale.get(name) {
                Some(real) if cached == 0 && names.contains(name) => real.len() as u32,
                _ => cached,
            };
            content = with_cached_sizes(&content, size_of).unwrap_or(content);
        }
        let is_covered = |name: &[u8]| {
            names.contains(name) || (0..name.len()).any(|at| name[at] == b'/' && names.contains(&name[..at]))
        };
        let skipping = with_skip_bits(&content, |name, is_set| {
            let is_ours = !is_set && is_covered(name);
            if is_ours {
                view.added.insert(name.into());
            } else if is_set {
                view.added.remove(name);
            }
            is_set || is_ours
        });
        let fill = |mut copy: &File| {
            copy.write_all(skipping.as_ref().unwrap_or(&content))?;
            // git compares this time with its entries', to tell which files may have changed unnoticed.
            copy.set_modified(meta.modified()?)
        };
        match &mut self.mounts {
            Some(mounts) => {
                mounts.in_namespace(|mounts| mounts.show(index, fill)).map_err(io::Error::other)?
            }
            None => fill(view.copy.insert(memfd_create(c"index", MFdFlags::MFD_CLOEXEC)?.into()))?,
        }
        skipping.map(drop).ok_or_else(|| io::Error::other("it is split or damaged"))
    }

    /// Opens the copy of `index` for reading.
    pub fn open_index(&mut self, index: &Path) -> Answer {
        self.refresh_indexes();
        let copy = self.indexes.views.get(index).and_then(|view| view.copy.as_ref()).ok_or(Errno::ENOENT)?;
        let theirs = File::open(format!("/proc/self/fd/{}", copy.as_raw_fd()));
        theirs.map(|file| Some(file.into())).map_err(|error| sys::errno(&error))
    }

    /// A conflict's markers and its resolution are held like any new content. `git add` would find the old file in
    /// their place, and resolve the conflict by dropping the other side.
    fn refuse_unseen_resolution(&mut self, index: &Path) -> nix::Result<()> {
        self.settle(false);
        let parse = |path: &Path| read_exactly(path, MAX_INDEX_BYTES).map(|content| Index::parse(&content));
        for path in self.indexes.stale.iter().filter(|path| self.held(path).is_some()) {
            let own = self.scanner.secrets.repository_of(path).filter(|own| own.index_file() == index);
            let Some(name) = own.map(|own| own.name(path)) else { continue };
            if parse(index).is_ok_and(|old| old.is_unmerged(name))
                && parse(&index.with_extension("lock"))
                    .is_ok_and(|new| new.tracks(name) && !new.is_unmerged(name))
            {
                self.notices.push_refusal(Notice::Warning(format!(
                    "{} has a conflict, and cannot be added while its new content is held. The user can apply that with \
                     `ambit held`. `git checkout --ours` or `--theirs` takes one side",
                    path.display()
                )));
                return Err(Errno::EACCES);
            }
        }
        Ok(())
    }

    /// Renames the lock file of `index` to it, without our bits and without the sizes of stale files.
    pub fn commit_index(&mut self, index: &Path) -> Answer {
        self.refuse_unseen_resolution(index)?;
        let mut stale = self.stale_versions(index);
        let (view, lock_file) =
            (self.indexes.views.get(index).ok_or(Errno::EIO)?, index.with_extension("lock"));
        let mut clear = || {
            let file = open_exactly(&lock_file, OFlag::O_RDWR)?;
            let (written, mut has_ours) = (file.metadata()?.modified()?, false);
            let content = read_index(&file)?;
            let cleared = with_skip_bits(&content, |name, is_set| {
                let is_ours = is_set && view.added.contains(name);
                has_ours |= is_ours;
                is_set && !is_ours
            });
            let mut cleared = cleared.filter(|_| has_ours);
            if !stale.is_empty() {
                let new = Index::parse(&content);
                stale.retain(|name, real| !new.holds(name, real));
                let size_of = |name: &[u8], cached| if stale.contains_key(name) { 0 } else { cached };
                cleared = with_cached_sizes(cleared.as_ref().unwrap_or(&content), size_of).or(cleared);
            }
            let Some(cleared) = cleared else { return Ok(()) };
            file.write_all_at(&cleared, 0)?;
            file.set_len(cleared.len() as u64).and_then(|()| file.set_modified(written))
        };
        clear().map_err(|error| sys::errno(&error))?;
        let (folder, name) = entry_of(index, false)?;
        renameat(&folder, &name.with_extension("lock"), &folder, name)?;
        self.refresh_indexes();
        Ok(None)
    }
}

/// Whether the index has another version of `path` than the work tree.
fn differs(repository: &Repository, path: &Path) -> bool {
    let real = Version::at(path).ok().flatten();
    repository.tracks(path) && !real.is_some_and(|real| repository.holds(path, &real.content))
}

fn read_index(file: &File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.take(MAX_INDEX_BYTES).read_to_end(&mut content).map(|_| content)
}

//! Records what commands read and run, and has the network closed before one gets a private file.

use std::collections::HashMap;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_policy::{Access, Grant};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::lstat;

use super::notify::{Call, Reply};
use super::resolve::{Name, Resolved};
use super::{Outcome, Supervisor};
use crate::inside::{Opens, Plan};
use crate::messages::Event;
use crate::scanner::Change;
use crate::sys::{self, FileId};
use crate::{Endpoint, Spec, Tier};

pub(super) struct Reads {
    pub opens: Opens,
    records: bool,
    has_private: bool,
    /// The paths that have a Landlock rule on the namespaces tier, and whether it allows writing.
    rules: Vec<(PathBuf, bool)>,
    /// The same, with the file that each rule is tied to.
    roots: OnceLock<HashMap<PathBuf, (FileId, bool)>>,
    is_closed: AtomicBool,
}

impl Reads {
    pub fn new(plan: &Plan, spec: &Spec) -> Self {
        let marks = plan.marks.iter().filter(|mark| mark.change.is_grant() || mark.change == Change::Mask);
        let marks = marks.map(|mark| (mark.path.clone(), mark.change == Change::Write));
        let stand_ins = plan.services.stand_ins.iter().map(|(path, _)| (path.clone(), false));
        let own = plan.private.iter().map(|own| (own.at.clone(), true));
        Self {
            opens: plan.opens,
            records: spec.records && plan.opens != Opens::Unseen,
            has_private: plan.has_private_paths,
            rules: marks.chain(stand_ins).chain(own).filter(|_| plan.tier == Tier::Namespaces).collect(),
            roots: OnceLock::new(),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Finds the files that Landlock's rules are tied to. The calling thread must have the sandbox's view.
    pub fn find_roots(&self) {
        let root = |(path, writable): &(PathBuf, bool)| {
            Some((path.clone(), (sys::id_of(&lstat(path).ok()?), *writable)))
        };
        self.roots.get_or_init(|| self.rules.iter().filter_map(root).collect());
    }

    /// What Landlock would say to the caller. It does not bind the supervisor, as the mounts do.
    pub fn is_under_rule(&self, path: &Path, writable: bool) -> bool {
        path.ancestors().any(|above| {
            let rule = self.roots.get().and_then(|roots| roots.get(above));
            rule.is_some_and(|(file, may_write)| {
                (*may_write || !writable) && lstat(above).is_ok_and(|stat| sys::id_of(&stat) == *file)
            })
        })
    }
}

impl Supervisor {
    /// Handles any `open` of a sandbox whose reads matter.
    pub(super) fn open_watched(&self, call: &Call, name: Name, flags: i32, mode: i32) -> Outcome {
        if flags & libc::O_PATH != 0 {
            return Ok(Reply::Continue);
        }
        let follow = flags & libc::O_NOFOLLOW;
        let place = || self.resolve(call, name, if follow == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW });
        let writes = flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != libc::O_RDONLY;
        if self.tier == Tier::Namespaces && self.reads.opens == Opens::Watched && !writes {
            place()
                .ok()
                .filter(|place| self.authorizer.may_read(place))
                .inspect(|place| self.note_read(place));
            return Ok(Reply::Continue);
        }
        let outcome = self.open(call, name, flags, mode);
        if let Err(Errno::EACCES | Errno::EROFS) = outcome
            && let Ok(path) = place().map(|place| place.path).or_else(|_| self.spelled(call, name))
            && self.reads.records
            && self.grant().records(&path)
        {
            self.notices.record(|usage| match flags & (libc::O_ACCMODE | libc::O_TRUNC) {
                libc::O_RDONLY => usage.refused_reads.insert(&path),
                _ => usage.refused_writes.insert(&path),
            });
        }
        outcome
    }

    /// Only the kernel can start a program, so a command that races this check can hide which one it was.
    pub(super) fn watch_exec(&self, call: &Call, name: Name, flags: i32) -> Outcome {
        let is_program = |place: &Resolved| {
            place.is(libc::S_IFREG) && place.stat().is_some_and(|stat| stat.st_mode & 0o111 != 0)
        };
        if let Some(place) = self.resolve(call, name, flags).ok().filter(is_program) {
            self.guard_private(&place)?;
            if self.reads.records && self.grant().records(&place.path) {
                let is_allowed =
                    self.authorizer.may_read(&place) || self.reads.is_under_rule(&place.path, false);
                self.notices.record(|usage| match is_allowed {
                    true => usage.programs.insert(&place.path),
                    false => usage.refused_reads.insert(&place.path),
                });
            }
        }
        if self.tier == Tier::Landlock { self.execute(call, name, flags) } else { Ok(Reply::Continue) }
    }

    /// Records a read that is allowed.
    pub(super) fn note_read(&self, place: &Resolved) {
        if self.reads.records
            && place.found.is_some()
            && !place.is_anonymous()
            && self.grant().records(&place.path)
            && (place.is(libc::S_IFDIR) || self.grant().private_path(&place.path).is_none())
            && !self.authorizer.is_hidden(&place.path)
        {
            self.notices.record(|usage| usage.reads.insert(&place.path));
        }
    }

    /// Call this before a command gets the content of a file. Listing a folder does not count.
    pub(super) fn guard_private(&self, place: &Resolved) -> nix::Result<()> {
        let is_file = place.found.is_some() && !place.is(libc::S_IFDIR) && !place.is(libc::S_IFLNK);
        if self.reads.has_private && is_file && self.is_private(&place.path) {
            self.close_network(&place.path)?;
        }
        Ok(())
    }

    /// The same, for a file that is named through a link which the user has made since the sandbox started.
    pub(super) fn guard_private_link(&self, call: &Call, name: Name, place: &Resolved) -> nix::Result<()> {
        let is_suspect = self.reads.has_private && place.linked && place.is(libc::S_IFREG);
        let spelled = is_suspect.then(|| self.spelled(call, name).ok()).flatten();
        let is_private = |path: &PathBuf| !path.iter().any(|name| name == "..") && self.is_private(path);
        spelled.filter(is_private).map_or(Ok(()), |path| self.close_network(&path))
    }

    /// Call this before a file or folder gets the name `to`, under which it could be read unnoticed.
    pub(super) fn guard_new_name(&self, from: &Resolved, to: &Path) -> nix::Result<()> {
        if !self.reads.has_private || from.found.is_none() {
            return Ok(());
        }
        let mut pending = vec![(from.path.clone(), to.to_owned(), from.is(libc::S_IFDIR))];
        while let Some((from, to, is_folder)) = pending.pop() {
            if self.grant().private_path(&from).is_some() && self.grant().private_path(&to).is_none() {
                return self.close_network(&from);
            }
            if is_folder && self.may_hold_private(&from) {
                // A command could lock a folder to hide what is in it.
                let Ok(entries) = from.read_dir() else { return self.close_network(&from) };
                for entry in entries.flatten() {
                    let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                    pending.push((entry.path(), to.join(entry.file_name()), is_folder));
                }
            }
        }
        Ok(())
    }

    fn may_hold_private(&self, folder: &Path) -> bool {
        let patterns = self.grant().layers().flat_map(|layer| layer.private.paths.entries());
        patterns
            .map(|entry| entry.value.split().0)
            .any(|top| top.starts_with(folder) || folder.starts_with(top))
    }

    fn is_private(&self, path: &Path) -> bool {
        self.grant().private_path(path).is_some() && self.grant().check(Access::ReadMasked(path)).is_allowed()
    }

    /// Waits until ambit has cut the connections of every sandbox. Without its answer, the command gets nothing.
    fn close_network(&self, path: &Path) -> nix::Result<()> {
        self.notices.record(|usage| usage.private.insert(path));
        if !self.reads.is_closed.load(Ordering::Relaxed) {
            let ask = || {
                let (mut answer, theirs) = UnixStream::pair()?;
                self.caller.send(
                    &Event::Connection(Endpoint::Private(path.to_string_lossy().into())),
                    &[theirs.as_fd()],
                )?;
                drop(theirs);
                let mut is_closed = [0];
                answer.read_exact(&mut is_closed).map(|()| is_closed == [1])
            };
            self.reads.is_closed.store(ask().map_err(|_| Errno::EACCES)?, Ordering::Relaxed);
        }
        Ok(())
    }

    fn grant(&self) -> &Grant {
        &self.authorizer.grant
    }
}

pub(super) fn is_for_reading(flags: OFlag) -> bool {
    flags & OFlag::O_ACCMODE != OFlag::O_WRONLY && !flags.contains(OFlag::O_TRUNC)
}

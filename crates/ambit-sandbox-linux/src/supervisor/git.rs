//! Lets git change the harmless settings of a protected `config`, and notes where it moves branches.
//!
//! git writes the new version to `config.lock` and renames that. The rename is not carried out: the new text
//! is checked, and copied into the old file. Replacing that file would take its mount away in every sandbox.

use std::fs::File;
use std::io::{self, Read};

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ambit_git::config::{self as git_config, Objection};
use ambit_policy::Access;
use ambit_secrets::{Kind, mask};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Supervisor;
use super::notify::Reply;
use super::resolve::Resolved;
use crate::sys::overwrite;

use crate::{Notice, scanner, sys};

/// Room for ten thousand branches.
const MAX_BYTES: usize = 1 << 20;
/// git reads a config in pieces of this size, so a file that fits is never seen half written.
const PAGE: usize = 4096;
/// How long other programs may keep the file open before the change fails.
const LEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Past this many, undo takes no commit for someone else's.
const MAX_MOVES: usize = 10_000;

impl Supervisor {
    /// git moves a branch by renaming a lock file that holds the commit's id.
    pub(super) fn note_moved_branch(&self, lock: &Resolved) {
        let is_lock = lock.path.extension().is_some_and(|end| end == "lock") && lock.is(libc::S_IFREG);
        if is_lock && lock.path.ancestors().any(|above| above.ends_with("refs/heads")) {
            self.link.has_moved_branch.store(true, Ordering::SeqCst);
            let mut id = String::new();
            let read = lock
                .link()
                .ok()
                .and_then(|link| File::open(link).ok()?.take(64).read_to_string(&mut id).ok());
            let count = self.moves.fetch_add(1, Ordering::Relaxed);
            if count <= MAX_MOVES {
                self.notices
                    .push(Notice::MovedBranch(read.filter(|_| count < MAX_MOVES).map(|_| id.trim().into())));
            }
        }
    }

    pub(super) fn is_change_of_settings(&self, lock: &Resolved, config: &Resolved) -> bool {
        let grant = &self.authorizer.grant;
        config.path.ends_with("config")
            && lock.path == config.path.with_extension("lock")
            && [lock, config].iter().all(|place| place.is(libc::S_IFREG) && !place.slash)
            && grant.git.settings.entries().next().is_some()
            && self.authorizer.is_protected(config)
            && self.authorizer.may_write(lock)
            && config.path.parent().is_some_and(|folder| scanner::is_guarded_repository(folder, grant))
    }

    fn copy_settings(&self, lock: &Resolved, config: &Resolved) -> io::Result<Result<(), Objection>> {
        let new = read(&File::open(lock.link()?)?)?;
        let _turn = self.copies.as_ref().map(|copies| copies.lock());
        let (file, alone) = self.open_alone(config)?;
        let old = read(&file)?;
        // git has edited the masked copy, so the credentials must be put back into what it wrote.
        let is_masked = self.authorizer.masked_file(&config.path).is_some();
        let new = if is_masked { mask(Kind::Settings, &old, b"").unmask(&new) } else { new };
        let is_granted = |name: &str| self.authorizer.grant.check(Access::GitSetting(name)).is_allowed();
        if let Err(objection) = git_config::check(&old, &new, is_granted) {
            return Ok(Err(objection));
        }
        if !alone && old.len().max(new.len()) > PAGE {
            return Err(io::Error::other("its disk or its owner cannot keep readers out while it changes"));
        }
        if old != new {
            overwrite(&file, &new, old.len()).inspect_err(|_| drop(overwrite(&file, &old, old.len())))?;
        }
        // git reads the file again at once, before the monitor could have noticed the change.
        if let Some(copies) = self.copies.as_ref().filter(|_| is_masked) {
            copies.write(&config.path, &mask(Kind::Settings, &new, b"").text)?;
        }
        let (folder, name) = lock.entry()?;
        Ok(Ok(unlinkat(folder, name.as_os_str(), UnlinkatFlags::NoRemoveDir)?))
    }

    /// Opens the file as the host sees it. Until it is closed, a lease keeps others from reading half of each
    /// version; the second value says whether there is one.
    fn open_alone(&self, config: &Resolved) -> io::Result<(File, bool)> {
        let how =
            OpenHow::new().flags(OFlag::O_RDWR | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let (path, started) =
            (Path::new(".").join(config.path.strip_prefix("/").unwrap_or(&config.path)), Instant::now());
        while started.elapsed() < LEASE_TIMEOUT {
            let file = File::from(openat2(&self.host_root, &path, how)?);
            let meta = file.metadata()?;
            let judged = self.authorizer.masked_file(&config.path).or(config.stat().map(sys::id_of));
            if judged != Some((meta.dev(), meta.ino())) || meta.nlink() != 1 {
                return Err(io::Error::other("it was replaced, or has another name"));
            }
            match sys::lease(&file) {
                Err(Errno::EAGAIN) => drop(file),
                leased => return Ok((file, leased.is_ok())),
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(io::Error::other("another program keeps it open"))
    }
}

pub(super) fn change_settings(lock: Resolved, config: Resolved) -> Reply {
    Reply::Later(Box::new(move |this| {
        let path = config.path.clone();
        this.notices.push_refusal(match this.copy_settings(&lock, &config) {
            Ok(Ok(())) => return Ok(Reply::Done),
            Ok(Err(Objection::NotGranted(name))) => Notice::RefusedSetting { path, name },
            Ok(Err(Objection::Unsafe(why))) => Notice::RefusedSettings { path, why },
            Err(error) => {
                Notice::RefusedSettings { path, why: format!("Its settings cannot change: {error}.") }
            }
        });
        Err(Errno::EACCES)
    }))
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other("it would be larger than 1 MiB"));
    }
    Ok(bytes)
}

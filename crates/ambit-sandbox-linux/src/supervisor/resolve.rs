//! Works out which file a caller means, as the kernel would for that caller.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, readlink};
use nix::sys::stat::{FileStat, Mode, fstat, lstat};
use nix::unistd::Pid;

use super::Supervisor;
use super::notify::Call;
use crate::tree::Proc;
use crate::{Tier, sys};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Which arguments of a call name a file.
#[derive(Clone, Copy)]
pub(super) enum Name {
    /// A path, from the working folder.
    Cwd(usize),
    /// A folder's descriptor, and a path from there.
    At(usize, usize),
    /// A descriptor.
    Fd(usize),
}

/// A resolved path, and the file at it if there is one.
pub(super) struct Resolved {
    /// Absolute, and free of links and `..`.
    pub path: PathBuf,
    /// The file that is there.
    pub found: Option<(OwnedFd, FileStat)>,
    /// Whether `path` does not lead to the file, as with a pipe or a removed file that is still open.
    pub nameless: bool,
    /// Whether the caller's path ends in a slash, and so must be a folder.
    pub slash: bool,
    /// Whether it ends in `.` or `..`, which cannot be removed or renamed.
    pub dots: bool,
    /// Whether a link may have been followed on the way.
    pub linked: bool,
}

impl Resolved {
    /// Fails with ELOOP if `path` passes through a link.
    pub fn at(path: PathBuf) -> nix::Result<Self> {
        let found = match sys::handle(&path) {
            Ok(file) => Some(fstat(&file).map(|stat| (file, stat))?),
            Err(Errno::ENOENT) => None,
            Err(errno) => return Err(errno),
        };
        Ok(Self { path, found, nameless: false, slash: false, dots: false, linked: false })
    }

    /// The file behind one of the links in `/proc/PID`.
    fn behind(link: &Path) -> nix::Result<Self> {
        let file = open(link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let (stat, path) = (fstat(&file)?, PathBuf::from(readlink(&own_link(&file))?));
        let named = path.is_absolute().then(|| Self::at(path.clone()).ok()).flatten();
        let same =
            named.filter(|place| place.stat().is_some_and(|other| sys::id_of(other) == sys::id_of(&stat)));
        // A removed file is checked by the name that it had, since anyone can keep an `O_PATH` descriptor to a key.
        let had = path
            .as_os_str()
            .as_bytes()
            .strip_suffix(b" (deleted)")
            .map(|name| OsStr::from_bytes(name).into());
        let path = had.unwrap_or(path);
        Ok(same.unwrap_or(Self {
            path,
            found: Some((file, stat)),
            nameless: true,
            slash: false,
            dots: false,
            linked: true,
        }))
    }

    pub fn duplicate(&self) -> std::io::Result<Self> {
        let found = self.found.as_ref().map(|(file, stat)| file.try_clone().map(|file| (file, *stat)));
        Ok(Self { path: self.path.clone(), found: found.transpose()?, ..*self })
    }

    pub fn stat(&self) -> Option<&FileStat> {
        self.found.as_ref().map(|(_, stat)| stat)
    }

    pub fn is(&self, kind: libc::mode_t) -> bool {
        self.stat().is_some_and(|stat| sys::is_type(stat, kind))
    }

    /// Whether the file never had a name, as with a pipe. The policy does not apply to those.
    pub fn is_anonymous(&self) -> bool {
        self.nameless
            && (!self.path.is_absolute() || self.path.as_os_str().as_bytes().starts_with(b"/memfd:"))
    }

    /// Whether the file has a name, but not in the supervisor's view.
    pub fn is_on_other_mounts(&self) -> bool {
        self.nameless && !self.is_anonymous() && self.stat().is_some_and(|stat| stat.st_nlink > 0)
    }

    /// A path, from `/proc`, that leads to the very file that was found, whatever has moved since.
    pub fn link(&self) -> nix::Result<PathBuf> {
        self.found.as_ref().map(|(file, _)| own_link(file)).ok_or(Errno::ENOENT)
    }

    /// The folder that holds this, and its name there.
    pub fn entry(&self) -> nix::Result<(OwnedFd, OsString)> {
        let (folder, name) = self.path.parent().zip(self.path.file_name()).ok_or(Errno::EBUSY)?;
        let mut name = name.to_owned();
        name.push(if self.slash { "/" } else { "" });
        Ok((sys::open_exact(folder, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())?, name))
    }
}

fn own_link(file: &OwnedFd) -> PathBuf {
    format!("self/fd/{}", file.as_raw_fd()).into()
}

impl Supervisor {
    /// `flags` may hold `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub(super) fn resolve(&self, call: &Call, name: Name, flags: i32) -> nix::Result<Resolved> {
        let (folder, text) = match name {
            Name::Cwd(path) => (libc::AT_FDCWD, call.string(path)?),
            Name::At(folder, path) => (call.int(folder), call.string(path)?),
            Name::Fd(fd) if call.int(fd) < 0 => return Err(Errno::EBADF),
            Name::Fd(fd) => (call.int(fd), Vec::new()),
        };
        let place = if !text.is_empty() {
            self.resolve_text(call, folder, &text, flags & libc::AT_SYMLINK_NOFOLLOW == 0)?
        } else if matches!(name, Name::Fd(_)) || flags & libc::AT_EMPTY_PATH != 0 {
            Resolved::behind(call.link_to(folder).as_ref()).map_err(|_| Errno::EBADF)?
        } else {
            return Err(Errno::ENOENT);
        };
        self.confirm(call).map(|()| place)
    }

    pub(super) fn resolve_text(
        &self,
        call: &Call,
        folder: i32,
        text: &[u8],
        follow: bool,
    ) -> nix::Result<Resolved> {
        let given = Path::new(OsStr::from_bytes(text));
        let start = match given.is_absolute() {
            true => PathBuf::from("/"),
            false => readlink(call.link_to(folder).as_str()).map_err(|_| Errno::EBADF)?.into(),
        };
        if !start.is_absolute() {
            return Err(Errno::ENOTDIR);
        }
        let last = text.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty());
        let (slash, dots) = (text.ends_with(b"/"), matches!(last, Some(b"." | b"..")));
        let follow = follow || dots;

        // Most paths have no symlink, and one `openat2` shows that. Only the others are resolved step by step.
        let joined: PathBuf = start.join(given).components().collect();
        let plain =
            !joined.starts_with("/proc") && !joined.components().any(|name| name == Component::ParentDir);
        let place = match plain.then(|| Resolved::at(self.redirected(joined))) {
            Some(Ok(place)) if !(follow && place.is(libc::S_IFLNK)) => place,
            Some(Err(errno)) if errno != Errno::ELOOP => return Err(errno),
            _ => Resolved { linked: true, ..self.walk(call, start, given, follow)? },
        };
        Ok(Resolved { slash, dots, ..place })
    }

    /// Resolves one component at a time.
    fn walk(&self, call: &Call, start: PathBuf, given: &Path, follow: bool) -> nix::Result<Resolved> {
        let reversed = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
        // The start goes through the same checks, because it may lie in `/proc`.
        let (mut here, mut rest) = match start.starts_with("/proc") {
            true => (PathBuf::from("/"), reversed(&start.join(given))),
            false => (start, reversed(given)),
        };
        let mut links = 0;
        while let Some(name) = rest.pop() {
            if name == ".." {
                lstat(&self.redirected(here.clone()).join("."))?;
                here.pop();
                continue;
            }
            if name == "." {
                continue;
            }
            here.push(if here == Path::new("/proc") { self.in_proc(call, name)? } else { name });
            if rest.is_empty() && !follow {
                break;
            }
            let host = self.on_host(&here);
            let target = match readlink(&host) {
                Ok(target) => PathBuf::from(target),
                Err(Errno::EINVAL) => continue,
                Err(Errno::ENOENT) if rest.is_empty() => break,
                Err(errno) => return Err(errno),
            };
            if rest.is_empty() && process_of(&here).is_some() {
                return Resolved::behind(&host);
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::ELOOP);
            }
            here.pop();
            rest.extend(reversed(&target));
        }
        Resolved::at(self.redirected(here))
    }

    /// The host's name for an entry of `/proc`. Those of processes outside the sandbox are refused.
    fn in_proc(&self, call: &Call, name: OsString) -> nix::Result<OsString> {
        let inner = |pid| Proc::HERE.innermost_id(pid).ok_or(Errno::ESRCH);
        match (name.to_str(), process_of(&Path::new("/proc").join(&name))) {
            (Some("self"), _) if self.uses_own_proc() => Ok(inner(call.process()?)?.to_string().into()),
            (Some("thread-self"), _) if self.uses_own_proc() => {
                Ok(format!("{}/task/{}", inner(call.process()?)?, inner(call.thread)?).into())
            }
            _ if self.uses_own_proc() => Ok(name),
            (Some("self"), _) => Ok(call.process()?.to_string().into()),
            (Some("thread-self"), _) => Ok(format!("{}/task/{}", call.process()?, call.thread).into()),
            (_, Some(pid)) if !self.is_inside(pid) => {
                Err(if Proc::HERE.stat(pid).is_some() { Errno::EACCES } else { Errno::ENOENT })
            }
            _ => Ok(name),
        }
    }

    /// Whether paths are resolved in the sandbox's own `/proc`, where processes have other numbers than in the host's.
    fn uses_own_proc(&self) -> bool {
        self.tier == Tier::Namespaces
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/proc") {
            Ok(rest) if !self.uses_own_proc() => Path::new(".").join(rest),
            _ => self.redirected(path.into()),
        }
    }

    fn redirected(&self, path: PathBuf) -> PathBuf {
        self.shm.as_ref().and_then(|shm| shm.redirect(&path)).unwrap_or(path)
    }
}

/// The process that a path in `/proc` belongs to.
pub(super) fn process_of(path: &Path) -> Option<Pid> {
    path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok().map(Pid::from_raw)
}

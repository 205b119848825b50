//! The sandbox's view of the files: the host's, read-only, with a mount at each mark.
//!
//! Landlock hides what was never granted. Mounts do what it cannot: take a path out of a granted tree, and
//! stop changes to modes and times.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_log::OrLog;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};

use nix::unistd::{UnlinkatFlags, unlinkat};

use super::{Copies, Plan, PrivateDir};
use crate::error::{Error, Result, Step};
use crate::scanner::{Change, Mark};
use crate::sys::{self, attach, clone_mounts, handle, set_read_only};

pub(crate) struct Mounts {
    namespace: OwnedFd,
    /// A small file system, out of sight beneath `/proc`, with a file and a folder that nobody may open,
    /// and the copies.
    store: OwnedFd,
    pub copies: Arc<Copies>,

    private: Vec<PrivateDir>,
}

fn mount_new(kind: &str, at: &Path, flags: MsFlags, options: &str) -> Result<()> {
    mount(Some(kind), at, Some(kind), flags | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, Some(options))
        .step(format_args!("mount a {kind} on {}", at.display()))
}

fn entry(folder: impl AsFd, name: &Path) -> nix::Result<OwnedFd> {
    openat(folder, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// Makes something to mount on, unless it is there.
fn make_entry(folder: impl AsFd, name: &Path, is_folder: bool, mode: Mode) -> nix::Result<OwnedFd> {
    let made = if is_folder {
        mkdirat(&folder, name, mode)
    } else {
        mknodat(&folder, name, SFlag::S_IFREG, mode, 0)
    };
    made.or_else(|errno| if errno == Errno::EEXIST { Ok(()) } else { Err(errno) })?;
    entry(folder, name)
}

/// A writable copy of the mounts at `source`, as far as the host lets it be one.
fn writable_copy(source: impl AsFd) -> nix::Result<OwnedFd> {
    let copy = clone_mounts(source, c"")?;
    set_read_only(&copy, false, true)
        .or_else(|_| set_read_only(&copy, false, false))
        .or_log("make a mount writable");
    Ok(copy)
}

fn is_folder(fd: impl AsFd) -> nix::Result<bool> {
    fstat(fd).map(|stat| sys::is_type(&stat, libc::S_IFDIR))
}

impl Mounts {
    /// The set-up that does not depend on the plan. It fails early on systems that allow user namespaces but not
    /// mounts in them.
    pub fn prepare() -> Result<Self> {
        let proc = Path::new("/proc");
        let namespace = File::open("/proc/self/ns/mnt").step("open the mount namespace")?.into();
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
            .step("detach the sandbox's mounts from the host's")?;
        mount_new("tmpfs", proc, MsFlags::MS_NODEV, "size=64m")?;
        let stock = || -> nix::Result<_> {
            let store = handle(proc)?;
            make_entry(&store, Path::new("file"), false, Mode::empty())?;
            make_entry(&store, Path::new("folder"), true, Mode::empty())?;

            let writable = clone_mounts(&store, c"")?;
            set_read_only(&store, true, false)?;
            Ok((store, writable))
        };
        let (store, writable) = stock().step("prepare the sandbox's masks")?;
        mount_new("proc", proc, MsFlags::MS_NODEV | MsFlags::MS_RDONLY, "")?;
        let copies = Arc::new(Copies::new(writable));
        Ok(Self { namespace, store, copies, private: Vec::new() })
    }

    pub fn build(&mut self, plan: &Plan) -> Result<()> {
        let all_writable =
            plan.marks.iter().any(|mark| mark.change == Change::Write && mark.path == Path::new("/"));
        // Root can write `/sys` even without capabilities, so that stays read-only when all else is writable.
        let frozen = Path::new(if all_writable { "/sys" } else { "/" });
        handle(frozen)
            .and_then(|top| set_read_only(top, true, true))
            .step("make the host's files read-only")?;
        if Path::new("/dev/pts").is_dir() {
            mount_new(
                "devpts",
                Path::new("/dev/pts"),
                MsFlags::empty(),
                "newinstance,ptmxmode=0666,mode=0600",
            )?;
        }
        // One private directory's source may lie beneath the other's mount point, so all are cloned before any is
        // mounted.
        let taken: Vec<_> = plan.private.iter().map(take).collect::<Result<_>>()?;
        for (private, (own, carried)) in plan.private.iter().zip(taken) {
            cover(private, &own, &carried)?;
        }
        self.private.clone_from(&plan.private);
        self.apply(&plan.marks)?;
        for (path, text) in &plan.services.stand_ins {
            let covered = handle(path).and_then(|target| attach(self.copy(path, text)?, target));
            unless_gone(covered).step(format_args!("mount over {}", path.display()))?;
        }
        Ok(())
    }

    /// A read-only mount of a file that holds `text`.
    fn copy(&self, path: &Path, text: &str) -> nix::Result<OwnedFd> {
        self.mask(&self.copies.write(path, text).map_err(|error| sys::errno(&error))?)
    }

    pub fn into_fds(self) -> io::Result<[OwnedFd; 3]> {
        Ok([self.namespace, self.store, self.copies.folder.try_clone()?])
    }

    /// The monitor's side of [`Mounts::into_fds`].
    pub fn adopt([namespace, store, copies]: [OwnedFd; 3], plan: &Plan) -> Self {
        let copies = Arc::new(Copies::new(copies));
        Self { namespace, store, copies, private: plan.private.clone() }
    }

    pub fn namespace(&self) -> BorrowedFd<'_> {
        self.namespace.as_fd()
    }

    /// Does `work` on a thread that enters the namespace, while the monitor keeps the host's view.
    pub fn in_namespace(&mut self, work: impl FnOnce(&Self) -> Result<()> + Send) -> Result<()> {
        std::thread::scope(|scope| {
            let work = || enter(self.namespace.as_fd()).and_then(|()| work(self));
            let thread = std::thread::Builder::new().spawn_scoped(scope, work).step("start a thread")?;
            thread.join().unwrap_or_else(|_| Err(Error::failed("a thread of the monitor failed")))
        })
    }

    /// Mounts a new read-only file over `path`, in the place of the last one.
    pub fn show(&self, path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        let attempt = || -> io::Result<()> {
            let (flags, folder) = (OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC, &self.copies.folder);
            let file = File::from(openat(folder, c"shown", flags, Mode::S_IRUSR)?);
            let mounted = fill(&file).and_then(|()| {
                let cover = self.mask(c"shown")?;
                // This fails if the file has been replaced, which has removed the last mount already.
                let _ = handle(path)
                    .and_then(|_| umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW));
                Ok(attach(cover, handle(path)?)?)
            });
            unlinkat(folder, c"shown", UnlinkatFlags::NoRemoveDir)?;
            mounted
        };
        attempt().step(format_args!("mount over {}", path.display()))
    }

    /// `marks` has parents first.
    pub fn apply(&self, marks: &[Mark]) -> Result<()> {
        // Pinning clones a whole tree of mounts, so it is done first, while the trees are small.
        let mut folders: Vec<&Path> = marks.iter().flat_map(Mark::movable_parents).collect();
        folders.sort_unstable();
        folders.dedup();
        for folder in folders {
            unless_gone(self.pin(folder)).step(format_args!("hold {} in place", folder.display()))?;
        }
        for mark in marks {
            // The run's own `/tmp` is also visible under its path on the host, so a mark there needs a mount at
            // both paths.
            let aliases = self
                .private
                .iter()
                .filter_map(|own| Some(own.at.join(mark.path.strip_prefix(&own.source).ok()?)));
            let paths: Vec<PathBuf> =
                aliases.filter(|_| !mark.change.is_grant()).chain([mark.path.clone()]).collect();
            for path in paths {
                unless_gone(self.mount_at(&path, mark))
                    .step(format_args!("mount over {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn mount_at(&self, path: &Path, mark: &Mark) -> nix::Result<()> {
        let change = mark.change;
        let is_own = || path == Path::new("/dev/pts") || self.private.iter().any(|own| own.at == path);
        if change == Change::Read || (change == Change::Write && (is_own() || path.parent().is_none())) {
            return Ok(());
        }
        let target = handle(path)?;
        let cover = match change {
            // A device can be written on a read-only mount. Leaving it there keeps commands from changing its mode.
            Change::Write if sys::is_device(&fstat(&target)?) => return Ok(()),
            Change::Write => writable_copy(&target)?,
            Change::Mask if !is_folder(&target)? => {
                let copy = self.copy(&mark.path, &mark.text)?;
                // If this copy is already mounted here, writing its new text was enough.
                if sys::id_of(&fstat(&copy)?) == sys::id_of(&fstat(&target)?) {
                    return Ok(());
                }
                copy
            }
            Change::Hide | Change::Mask => {
                self.mask(if is_folder(&target)? { c"folder" } else { c"file" })?
            }
            _ => {
                clone_mounts(&target, c"").and_then(|copy| set_read_only(&copy, true, true).map(|()| copy))?
            }
        };
        attach(cover, target)
    }

    fn mask(&self, name: &CStr) -> nix::Result<OwnedFd> {
        clone_mounts(&self.store, name)
    }

    /// Makes a folder impossible to rename or remove.
    ///
    /// The kernel refuses that for a mount point anywhere in the namespace. A mount on the folder itself
    /// would also end renames and hard links across it, so the mount goes on a hidden copy.
    ///
    /// Each copy has a place of its own, because the mounts on a folder go when the user removes it.
    fn pin(&self, folder: &Path) -> nix::Result<()> {
        let target = handle(folder)?;
        let (device, inode) = sys::id_of(&fstat(&target)?);
        let name = PathBuf::from(format!("pin-{device}-{inode}"));
        match mkdirat(&self.copies.folder, &name, Mode::empty()) {
            Err(Errno::EEXIST) => return Ok(()),
            made => made?,
        }
        let copy = clone_mounts(&target, c"")?;
        attach(&copy, entry(&self.store, &name)?)?;
        attach(self.mask(c"folder")?, copy)
    }
}

/// Gives this thread the sandbox's view of the files.
pub(crate) fn enter(namespace: BorrowedFd<'_>) -> Result<()> {
    unshare(CloneFlags::CLONE_FS)
        .and_then(|()| setns(namespace, CloneFlags::CLONE_NEWNS))
        .step("enter the sandbox's mounts")
}

/// A path that has gone since the walk, or that the sandbox cannot reach, needs no mount.
fn unless_gone(result: nix::Result<()>) -> nix::Result<()> {
    match result {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES) => Ok(()),
        other => other,
    }
}

/// Clones the mounts that make up a private directory: its own, and the granted host paths beneath it.
fn take(private: &PrivateDir) -> Result<(OwnedFd, Vec<OwnedFd>)> {
    let own = handle(&private.source).and_then(writable_copy);
    let carried =
        private.carried.iter().map(|path| clone_mounts(handle(path)?, c"")).collect::<nix::Result<_>>();
    own.and_then(|own| Ok((own, carried?))).step(format_args!("prepare a private {}", private.at.display()))
}

fn cover(private: &PrivateDir, own: &OwnedFd, carried: &[OwnedFd]) -> Result<()> {
    let what = format!("mount a private {}", private.at.display());
    handle(&private.at).and_then(|target| attach(own, target)).step(&what)?;
    // The parents of those granted paths are created on a separate file system, which is then made read-only. A
    // write there must fail as it would on the host, and not succeed and be lost.
    let mut ways: Vec<PathBuf> = Vec::new();
    for (path, mounts) in private.carried.iter().zip(carried) {
        let names: Vec<&Path> = path.iter().skip(private.at.iter().count()).map(Path::new).collect();
        let mut here = private.at.clone();
        for (depth, name) in names.iter().enumerate() {
            let last = depth + 1 == names.len();
            let mode = Mode::from_bits_truncate(0o111);
            let made = handle(&here)
                .and_then(|folder| make_entry(folder, name, !last || is_folder(mounts)?, mode))
                .step(&what)?;
            here.push(name);
            if last {
                attach(mounts, made).step(&what)?;
            } else if depth == 0 && !ways.contains(&here) {
                if !is_folder(&made).step(&what)? {
                    return Err(Error::failed(format!(
                        "cannot {what}: a command has put a file at {}",
                        here.display()
                    )));
                }
                mount_new("tmpfs", &here, MsFlags::MS_NODEV, "size=4k,mode=0111")?;
                ways.push(here.clone());
            }
        }
    }
    ways.iter().try_for_each(|way| set_read_only(handle(way)?, true, false)).step(&what)
}

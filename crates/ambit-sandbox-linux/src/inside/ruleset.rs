//! The Landlock ruleset.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;

use super::Plan;
use crate::error::{Error, Result, Step};
use crate::scanner::Change;
use crate::{Tier, sys};

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
/// The newest ABI whose rights to files are used.
const NEWEST: u8 = 9;

/// The kernel's Landlock ABI, or why it has none.
pub fn landlock_abi() -> std::result::Result<u8, Error> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null pointer and returns a number, not a descriptor.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, VERSION) };
    Errno::result(abi).map(|abi| u8::try_from(abi).unwrap_or(u8::MAX)).map_err(|errno| {
        let remedy = match errno {
            Errno::EOPNOTSUPP => "it is switched off: add `landlock` to the kernel's `lsm=` boot option",
            Errno::ENOSYS => "this kernel lacks it: use Linux 5.14 or later, built with Landlock",
            _ => "it is blocked: allow the `landlock_*` system calls in the container's seccomp profile",
        };
        Error::failed(format!("cannot enforce `[fs]` without Landlock, and {remedy}"))
    })
}

fn failed(error: RulesetError) -> Error {
    Error::failed(format!("cannot set up Landlock: {error}"))
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
    handled: BitFlags<AccessFs>,
}

impl Rules {
    fn add(&mut self, file: BorrowedFd<'_>, access: BitFlags<AccessFs>) -> Result<()> {
        let is_folder = sys::is_type(&fstat(file).step("examine a granted file")?, libc::S_IFDIR);
        let access =
            access & self.handled & if is_folder { self.handled } else { AccessFs::from_file(self.abi) };
        (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map(drop).map_err(failed)
    }

    /// A path that cannot be opened stays refused.
    fn add_path(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
        sys::handle(path).map_or(Ok(()), |file| self.add(file.as_fd(), access))
    }
}

/// Opens the granted paths as the sandbox sees them. `stdio` are the caller's streams, if it shares them.
pub(super) fn build(plan: &Plan, stdio: &[OwnedFd]) -> Result<RulesetCreated> {
    let abi = ABI::from(i32::from(plan.abi.min(NEWEST)));
    let handled = AccessFs::from_all(abi);
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(handled)
        .map_err(failed)?;
    if plan.tier == Tier::Landlock {
        // The supervisor makes every connection, so Landlock refuses all TCP as a second line of defence.
        if plan.abi >= 4 {
            ruleset = ruleset.handle_access(AccessNet::ConnectTcp).map_err(failed)?;
        }
        if plan.supervises_datagrams() {
            ruleset = ruleset.handle_access(AccessNet::ConnectSendUdp).map_err(failed)?;
        }
        if plan.abi >= 6 {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket).map_err(failed)?;
        }
    }
    let mut rules = Rules { ruleset: ruleset.create().map_err(failed)?, abi, handled };

    // Sockets that the sandbox made itself need no right to be reached.
    let everything = handled & !make_bitflags!(AccessFs::{MakeChar | MakeBlock | ResolveUnix});
    let write = match plan.tier {
        Tier::Namespaces => everything,
        // The supervisor makes every change, so a call that it does not know fails. Reading is granted for
        // the sake of `exec`, which it cannot carry out; `bind` makes sockets.
        Tier::Landlock => READ | AccessFs::MakeSock,
    };
    for mark in plan.marks.iter().filter(|mark| !plan.private.iter().any(|own| own.at == mark.path)) {
        match mark.change {
            Change::Read => rules.add_path(&mark.path, READ)?,
            // The rule goes on the copy that is mounted there. The folder above may have none.
            Change::Mask if plan.tier == Tier::Namespaces => {
                rules.add_path(&mark.path, AccessFs::ReadFile.into())?
            }
            // `openpty` opens a terminal's other end with an ioctl, which the supervisor does not see, so Landlock
            // must allow it.
            Change::Write if mark.path == Path::new("/dev/pts") => {
                rules.add_path(&mark.path, everything & AccessFs::from_file(abi) | write)?
            }
            Change::Write => rules.add_path(&mark.path, write)?,
            _ => {}
        }
    }
    for (path, _) in plan.services.stand_ins.iter().filter(|_| plan.tier == Tier::Namespaces) {
        rules.add_path(path, AccessFs::ReadFile.into())?;
    }
    for own in &plan.private {
        rules.add_path(if plan.tier == Tier::Namespaces { &own.at } else { &own.source }, write)?;
    }
    if plan.shares_tmp {
        // This is for `exec`. Sockets stay refused, because `bind` could put one in another program's directory.
        rules.add_path(Path::new(crate::shared_tmp::TMP), make_bitflags!(AccessFs::{Execute | ReadFile}))?;
    }
    for stream in stdio {
        let stat = fstat(stream).step("examine a standard stream")?;
        let mode =
            OFlag::from_bits_truncate(fcntl(stream, FcntlArg::F_GETFL).step("examine a standard stream")?);
        let writing = make_bitflags!(AccessFs::{WriteFile | Truncate});
        let access = match mode & OFlag::O_ACCMODE {
            OFlag::O_RDONLY => AccessFs::ReadFile.into(),
            OFlag::O_WRONLY => writing,
            _ => writing | AccessFs::ReadFile | AccessFs::IoctlDev,
        };
        if sys::is_type(&stat, libc::S_IFREG) || sys::is_device(&stat) {
            // Landlock rejects rules for pipes and memfds, and does not restrict them either.
            let _ = rules.add(stream.as_fd(), access);
        }
    }
    Ok(rules.ruleset)
}

pub(super) fn enforce(ruleset: RulesetCreated) -> Result<()> {
    match ruleset.restrict_self().map_err(failed)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        status => Err(Error::failed(format!("Landlock would not enforce the whole policy ({status:?})"))),
    }
}

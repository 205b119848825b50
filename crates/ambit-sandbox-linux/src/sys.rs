//! Safe forms of the system calls that `nix` lacks.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::net::{TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use ambit_log::OrLog;
pub(crate) use ambit_sandbox_common::sys::{resize_terminal, retry, wait_readable};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::stat::{FileStat, Mode};
use nix::unistd::{ForkResult, Pid};

/// A file's device and inode.
pub(crate) type FileId = (u64, u64);

pub(crate) fn id_of(stat: &FileStat) -> FileId {
    (stat.st_dev, stat.st_ino)
}

pub(crate) fn is_type(stat: &FileStat, kind: libc::mode_t) -> bool {
    stat.st_mode & libc::S_IFMT == kind
}

/// Polls until `is_done`, but for at most a second, since a killed process may be stuck in the kernel.
pub(crate) fn wait_briefly(is_done: impl Fn() -> bool) {
    for _ in (0..1000).take_while(|_| !is_done()) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

pub(crate) fn is_device(stat: &FileStat) -> bool {
    is_type(stat, libc::S_IFCHR) || is_type(stat, libc::S_IFBLK)
}

pub(crate) fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw)
}

/// Opens `path`, and fails on any symlink in it, so that a command cannot redirect the monitor to another file.
pub(crate) fn open_exact(path: &Path, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
    let how =
        OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    retry(|| openat2(AT_FDCWD, path, how))
}

/// An `O_PATH` descriptor for the entry at `path`, which may itself be a symlink.
pub(crate) fn handle(path: &Path) -> nix::Result<OwnedFd> {
    open_exact(path, OFlag::O_PATH | OFlag::O_NOFOLLOW, Mode::empty())
}

/// Replaces a file's text in place. Newlines pad it to the old length first, so that a reader never sees the tail
/// of the old text.
pub(crate) fn overwrite(file: &std::fs::File, text: &[u8], old_length: usize) -> io::Result<()> {
    let mut padded = text.to_vec();
    padded.resize(old_length.max(text.len()), b'\n');
    std::os::unix::fs::FileExt::write_all_at(file, &padded, 0)?;
    file.set_len(text.len() as u64)
}

/// Takes a write lease, which keeps others from opening the file until it is closed. Fails with EAGAIN if another
/// has it open.
pub(crate) fn lease(file: impl AsFd) -> nix::Result<()> {
    // SAFETY: the call takes no pointer. The signal that tells of a waiting reader is blocked.
    Errno::result(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) }).map(drop)
}

/// Waits briefly until nobody else has the file open, as far as its disk can tell, and fails if it has another name.
pub(crate) fn wait_for_lease(file: &std::fs::File) -> io::Result<()> {
    wait_briefly(|| lease(file) != Err(Errno::EAGAIN));
    let is_alone = lease(file) != Err(Errno::EAGAIN) && nix::sys::stat::fstat(file)?.st_nlink == 1;
    if is_alone { Ok(()) } else { Err(Errno::EBUSY.into()) }
}

pub(crate) fn has_default_acl(folder: &Path) -> bool {
    nix::NixPath::with_nix_path(folder, |folder| {
        // SAFETY: the kernel reads two C strings, and with a size of zero writes nothing.
        unsafe {
            libc::getxattr(folder.as_ptr(), c"system.posix_acl_default".as_ptr(), std::ptr::null_mut(), 0)
        }
    })
    .is_ok_and(|size| size > 0)
}

/// Whether the other end of a socket has closed, whatever is left to read.
pub(crate) fn hung_up(fd: BorrowedFd<'_>) -> bool {
    retry(|| poll(&mut [PollFd::new(fd, PollFlags::empty())], PollTimeout::ZERO)) != Ok(0)
}

/// Whether `fd` can be read or has closed. If polling fails, the answer is yes, which only costs a rescan.
pub(crate) fn is_readable(fd: BorrowedFd<'_>) -> bool {
    retry(|| poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], PollTimeout::ZERO)) != Ok(0)
}

/// Takes the result of a system call that returns a new descriptor.
///
/// # Safety
/// `result` is -1 or a descriptor that nothing else owns.
pub(crate) unsafe fn new_fd(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches that the descriptor is ours alone.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// Runs `child` in a copy of this process, within new namespaces if `flags` names any.
///
/// # Safety
/// The process has one thread.
pub(crate) unsafe fn fork(flags: CloneFlags, child: impl FnOnce() -> i32) -> nix::Result<Pid> {
    let pid = if flags.is_empty() {
        // SAFETY: with one thread, the copy inherits no lock that another holds.
        match unsafe { nix::unistd::fork() }? {
            ForkResult::Parent { child } => child.as_raw(),
            ForkResult::Child => 0,
        }
    } else {
        // `unshare` would do, except that its caller can start no threads after a new pid namespace.
        // SAFETY: without a stack or shared memory this is a fork, and the reason above holds.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_clone, flags.bits() | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize)
        })? as i32
    };
    if pid == 0 {
        let code = child();
        // SAFETY: ends the copy without running the original's exit handlers.
        unsafe { libc::_exit(code) }
    }
    Ok(Pid::from_raw(pid))
}

/// Closes every descriptor above the standard three, but for `keep`.
///
/// # Safety
/// No value that owns one of the closed descriptors is used or dropped afterwards.
pub(crate) unsafe fn close_all_but(keep: Option<BorrowedFd<'_>>) -> nix::Result<()> {
    let keep = keep.map_or(2, |fd| fd.as_raw_fd().unsigned_abs());
    for (first, last) in
        [(3, keep - 1), (keep + 1, u32::MAX)].into_iter().filter(|(first, last)| first <= last)
    {
        // SAFETY: no pointers are passed, and the caller vouches for the descriptors.
        Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
    }
    Ok(())
}

/// Empties this thread's capabilities. With `no_new_privs` they stay empty over `exec`, even for root.
pub(crate) fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: version 3 takes a header of two words and two sets of three, and both outlive the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) }).map(drop)
}

/// A detached copy of the mounts at `name` in `from`, or at `from` itself if `name` is empty.
pub(crate) fn clone_mounts(from: impl AsFd, name: &CStr) -> nix::Result<OwnedFd> {
    let flags =
        libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (libc::AT_RECURSIVE | libc::AT_EMPTY_PATH) as u32;
    // SAFETY: `name` is a C string that outlives the call, which returns a new descriptor.
    unsafe { new_fd(libc::syscall(libc::SYS_open_tree, from.as_fd().as_raw_fd(), name.as_ptr(), flags)) }
}

/// Attaches what [`clone_mounts`] made on top of `target`.
pub(crate) fn attach(mounts: impl AsFd, target: impl AsFd) -> nix::Result<()> {
    let (from, to) = (mounts.as_fd().as_raw_fd(), target.as_fd().as_raw_fd());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both paths are static C strings.
    Errno::result(unsafe { libc::syscall(libc::SYS_move_mount, from, c"".as_ptr(), to, c"".as_ptr(), flags) })
        .map(drop)
}

/// Changes whether a mount is read-only. Unlike a remount, this leaves its locked flags alone.
pub(crate) fn set_read_only(mount: impl AsFd, read_only: bool, recursive: bool) -> nix::Result<()> {
    const READ_ONLY: u64 = 1;
    // `struct mount_attr`: flags to set, flags to clear, propagation, user namespace.
    let change: [u64; 4] = if read_only { [READ_ONLY, 0, 0, 0] } else { [0, READ_ONLY, 0, 0] };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_fd().as_raw_fd();
    // SAFETY: the kernel reads the stated number of bytes of `change`, and a static C string.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, change.as_ptr(), size_of_val(&change))
    };
    Errno::result(result).map(drop)
}

/// Switches on the loopback interface of a new network namespace.
pub(crate) fn loopback_up() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}

/// Gives the loopback interface of a new network namespace one more address, under a label of its own.
pub(crate) fn add_to_loopback(address: std::net::Ipv4Addr, label: usize) -> io::Result<()> {
    let socket = std::net::UdpSocket::bind((std::net::Ipv4Addr::LOCALHOST, 0))?;
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(format!("lo:{label}").bytes()).for_each(|(slot, byte)| *slot = byte as _);
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
    // SAFETY: this request reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &request) })?;
    Ok(())
}

/// Listens for local connections with pacing off. A default congestion control such as BBR would pace them by
/// timers, and changing it after the handshake does not undo that.
pub(crate) fn listen_unpaced(address: impl ToSocketAddrs) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // Every kernel has Reno and lets every user choose it. If this fails, downloads are only slower.
    setsockopt(&listener, sockopt::TcpCongestion, &"reno".into()).or_log("turn pacing off");
    Ok(listener)
}

/// The network namespace in which a socket was made.
pub(crate) fn network_of(socket: impl AsFd) -> nix::Result<OwnedFd> {
    const SIOCGSKNS: u32 = 0x894c;
    // SAFETY: this request takes no pointer, and returns a new descriptor.
    unsafe { new_fd(libc::ioctl(socket.as_fd().as_raw_fd(), SIOCGSKNS as _).into()) }
}

/// A copy of the descriptor `fd` of the process `pid`.
pub(crate) fn copy_fd_from(pid: Pid, fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: neither call takes a pointer, and each returns a new descriptor.
    unsafe {
        let process = new_fd(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        new_fd(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0))
    }
}

/// The `N` of the `/dev/pts/N` that belongs to a terminal's master.
pub(crate) fn terminal_number(master: impl AsFd) -> nix::Result<u32> {
    let mut number: libc::c_uint = 0;
    // SAFETY: this request writes one unsigned integer.
    Errno::result(unsafe { libc::ioctl(master.as_fd().as_raw_fd(), libc::TIOCGPTN, &mut number) })
        .map(|_| number)
}

/// Collects one child that has ended, with its raw status. `Ok(None)` means that all still run.
///
/// `nix` reaps a child that a real-time signal ended and then reports an error in place of its status.
pub(crate) fn reap(wait: bool) -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    let flags = libc::__WALL | if wait { 0 } else { libc::WNOHANG };
    // SAFETY: the call writes one integer.
    let pid = retry(|| Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) }))?;
    Ok((pid > 0).then(|| (Pid::from_raw(pid), status)))
}

/// `kill` with any signal number, the real-time ones included.
pub(crate) fn kill(target: i32, signal: i32) -> nix::Result<()> {
    // SAFETY: no pointers are passed.
    Errno::result(unsafe { libc::kill(target, signal) }).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_takes_its_congestion_control_from_the_listener() {
        let listener = listen_unpaced("127.0.0.1:0").unwrap();
        let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let name =
            nix::sys::socket::getsockopt(&listener.accept().unwrap().0, sockopt::TcpCongestion).unwrap();
        assert!(name.as_encoded_bytes().starts_with(b"reno"), "{name:?}");
    }
}

//! The kernel's side of seccomp notification.
#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::{Outcome, Supervisor};
use crate::inside::DRAFT_FD;
use crate::tree::Proc;

/// A system call that waits for its answer.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    id: u64,
    /// The calling thread.
    pub thread: Pid,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub(crate) enum Reply {
    /// The call succeeded, and returns zero.
    Done,
    /// The call succeeded, and returns this.
    Value(i32),
    /// The call returns this descriptor.
    File { fd: OwnedFd, close_on_exec: bool },
    /// The call returns this descriptor, as [`DRAFT_FD`] if the caller's limit allows that.
    Draft { fd: OwnedFd, close_on_exec: bool },
    /// The kernel carries the call out.
    Continue,
    /// The answer may take any time, so it is worked out on a thread of its own.
    Later(Box<dyn FnOnce(&Supervisor) -> Outcome + Send>),
}

impl Call {
    /// An argument that the kernel reads as an `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// A copy of `length` bytes at the address in an argument.
    pub fn bytes(&self, index: usize, length: usize) -> nix::Result<Vec<u8>> {
        self.bytes_at(self.arguments[index] as usize, length)
    }

    pub fn bytes_at(&self, address: usize, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    /// A copy of the C string at the address in an argument.
    pub fn string(&self, index: usize) -> nix::Result<Vec<u8>> {
        // The string is read in pieces that never cross a page boundary, because the next page may not be mapped.
        const PIECE: usize = 512;
        let (mut string, mut address) = (Vec::new(), self.arguments[index] as usize);
        while string.len() < libc::PATH_MAX as usize {
            let mut piece = [0; PIECE];
            let piece = &mut piece[..PIECE - address % PIECE];
            self.read(address, piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(string);
            }
            address = address.wrapping_add(piece.len());
        }
        Err(Errno::ENAMETOOLONG)
    }

    fn read(&self, base: usize, into: &mut [u8]) -> nix::Result<()> {
        let len = into.len();
        let read = process_vm_readv(self.thread, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base, len }])?;
        if read == len { Ok(()) } else { Err(Errno::EFAULT) }
    }

    /// Stores a file's status at the address in an argument.
    pub fn write_status(&self, index: usize, status: &libc::stat) -> nix::Result<()> {
        let (base, len) = (self.arguments[index] as usize, size_of_val(status));
        // SAFETY: the structure is plain data whose padding is spelled out as fields, and the kernel has filled it.
        let bytes = unsafe { std::slice::from_raw_parts(std::ptr::from_ref(status).cast(), len) };
        let written = process_vm_writev(self.thread, &[IoSlice::new(bytes)], &[RemoteIoVec { base, len }])?;
        if written == len { Ok(()) } else { Err(Errno::EFAULT) }
    }

    /// The process of the calling thread.
    pub fn process(&self) -> nix::Result<Pid> {
        let pid = Proc::HERE.field(self.thread, "status", "Tgid:").and_then(|pid| pid.parse().ok());
        pid.map(Pid::from_raw).ok_or(Errno::ESRCH)
    }

    /// The path, from `/proc`, of the link to one of the caller's descriptors or to its working folder.
    pub fn link_to(&self, fd: RawFd) -> String {
        if fd == libc::AT_FDCWD { format!("{}/cwd", self.thread) } else { format!("{}/fd/{fd}", self.thread) }
    }
}

pub(super) struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Since Linux 6.6, caller and supervisor can take turns on one processor, which is much faster.
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    pub fn receive(&self) -> nix::Result<Call> {
        // SAFETY: the structure is plain data, and the kernel wants it zeroed.
        let mut note: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one such structure.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut note) })?;
        Ok(Call {
            id: note.id,
            thread: Pid::from_raw(note.pid as i32),
            number: note.data.nr.into(),
            arguments: note.data.args,
        })
    }

    pub fn confirm(&self, call: &Call) -> nix::Result<()> {
        // SAFETY: this request reads one 64-bit number.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)
        })
        .map(drop)
    }

    /// Puts `fd` in place of the caller's descriptor `number`.
    pub fn replace(&self, call: &Call, number: RawFd, fd: &OwnedFd, close_on_exec: bool) -> nix::Result<()> {
        self.add(call, fd, libc::SECCOMP_ADDFD_FLAG_SETFD, number, close_on_exec).map(drop)
    }

    fn add(
        &self,
        call: &Call,
        fd: &OwnedFd,
        flags: libc::c_ulong,
        number: RawFd,
        close_on_exec: bool,
    ) -> nix::Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: flags as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request reads one such structure.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
    }

    pub fn answer(&self, call: &Call, outcome: Outcome) {
        let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        let value = match outcome {
            Ok(Reply::Done) => Ok(0),
            Ok(Reply::Value(value)) => Ok(value),
            Ok(Reply::Continue) => {
                response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                Ok(0)
            }
            // This flag answers the call too. A file that is open for writing must be closed here first, or the caller
            // could write a program, close it, and get ETXTBSY from the supervisor's copy.
            Ok(Reply::File { fd, close_on_exec }) if is_read_only(&fd) => {
                match self.add(call, &fd, libc::SECCOMP_ADDFD_FLAG_SEND, 0, close_on_exec) {
                    Ok(_) => return,
                    failure => failure,
                }
            }
            Ok(Reply::File { fd, close_on_exec }) => self.add(call, &fd, 0, 0, close_on_exec),
            Ok(Reply::Draft { fd, close_on_exec }) => self
                .add(call, &fd, libc::SECCOMP_ADDFD_FLAG_SETFD, DRAFT_FD, close_on_exec)
                .or_else(|_| self.add(call, &fd, 0, 0, close_on_exec)),
            Ok(Reply::Later(_)) => Err(Errno::ENOSYS),
            Err(errno) => Err(errno),
        };
        match value {
            Ok(value) => response.val = value.into(),
            Err(errno) => response.error = -(errno as i32),
        }
        // SAFETY: this request reads one such structure. It fails only if the caller is gone.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

fn is_read_only(fd: &OwnedFd) -> bool {
    fcntl(fd, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_ACCMODE == libc::O_RDONLY)
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

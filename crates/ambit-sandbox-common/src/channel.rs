//! Messages, with descriptors, over a Unix socket.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};
use nix::unistd::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::retry;
use crate::types::EXTRA_FD;

/// Far above the longest argument list or policy.
const MAX_BYTES: usize = 256 << 20;
/// What the kernel allows in one message.
const MAX_FDS: usize = 253;

/// A sender's pid, user and group.
type Credentials = [u32; 3];

/// MSG_EOR means nothing to a stream. It tells the seccomp filter that the supervisor need not see the message.
#[cfg(target_os = "linux")]
const FLAGS: (MsgFlags, MsgFlags) =
    (MsgFlags::MSG_NOSIGNAL.union(MsgFlags::MSG_EOR), MsgFlags::MSG_CMSG_CLOEXEC);
/// macOS has neither MSG_NOSIGNAL nor MSG_CMSG_CLOEXEC. Rust programs ignore SIGPIPE anyway, and the back end
/// closes stray descriptors as it starts each command.
#[cfg(not(target_os = "linux"))]
const FLAGS: (MsgFlags, MsgFlags) = (MsgFlags::empty(), MsgFlags::empty());
const SENDING: MsgFlags = FLAGS.0;
const RECEIVING: MsgFlags = FLAGS.1;

/// One end of a connection between two processes.
#[derive(Debug)]
pub struct Channel(UnixStream);

/// A message, and what came with it.
pub struct Received<T> {
    /// The message itself.
    pub value: T,
    /// The descriptors that were sent along.
    pub fds: Vec<OwnedFd>,
    /// The sender's pid in the receiver's pid namespace, if `learn_senders` has been called.
    pub sender: Option<Pid>,
}

impl Channel {
    /// Both ends of a new connection.
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(a, b)| (Self(a), Self(b)))
    }

    /// The channel that this process was given as [`EXTRA_FD`].
    pub fn inherited() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and fails if the descriptor is not open.
        let copy = Errno::result(unsafe { libc::fcntl(EXTRA_FD, libc::F_DUPFD_CLOEXEC, 3) })?;
        // SAFETY: the kernel has just made this descriptor, and nothing else has it.
        Ok(unsafe { OwnedFd::from_raw_fd(copy) }.into())
    }

    /// Ends the connection for all who share it, and wakes whoever waits on it.
    pub fn shut_down(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    /// Makes each later message say who sent it.
    #[cfg(target_os = "linux")]
    pub fn learn_senders(&self) -> io::Result<()> {
        Ok(socket::setsockopt(&self.0, socket::sockopt::PassCred, &true)?)
    }

    /// Sends a message, with copies of `fds`.
    pub fn send(&self, value: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut bytes = vec![0; 4];
        serde_json::to_writer(&mut bytes, value)?;
        let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
        bytes[..4].copy_from_slice(&length.to_ne_bytes());

        let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&fds)];
        let (mut rest, mut control) = (bytes.as_slice(), if fds.is_empty() { &[][..] } else { &rights });
        while !rest.is_empty() {
            let data = [IoSlice::new(rest)];
            let sent = retry(|| socket::sendmsg::<()>(self.0.as_raw_fd(), &data, control, SENDING, None))?;
            (rest, control) = (&rest[sent..], &[]);
        }
        Ok(())
    }

    /// Waits for a message. A closed channel is an error.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Received<T>> {
        self.receive_within(MAX_BYTES)
    }

    /// The same, from a sender that is not trusted with more than `max_bytes` of memory.
    pub fn receive_within<T: DeserializeOwned>(&self, max_bytes: usize) -> io::Result<Received<T>> {
        let mut header = [0; 4];
        let mut space = nix::cmsg_space!([RawFd; MAX_FDS], Credentials);
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let (mut fds, mut sender) = (Vec::new(), None);
        let count = retry(|| {
            let mut data = [IoSliceMut::new(&mut header)];
            let message = socket::recvmsg::<()>(self.0.as_raw_fd(), &mut data, Some(&mut space), RECEIVING)?;
            for control in message.cmsgs()? {
                match control {
                    ControlMessageOwned::ScmRights(raw) => {
                        // SAFETY: the kernel has just made these descriptors for us, and nothing else has them.
                        fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
                    }
                    #[cfg(target_os = "linux")]
                    ControlMessageOwned::ScmCredentials(peer) => sender = Some(Pid::from_raw(peer.pid())),
                    _ => {}
                }
            }
            Ok(message.bytes)
        })?;
        (&self.0).read_exact(&mut header[count..])?;
        let length = u32::from_ne_bytes(header) as usize;
        if length > max_bytes {
            return Err(io::Error::other("the message is too long"));
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok(Received { value: serde_json::from_slice(&body)?, fds, sender })
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

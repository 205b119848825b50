//! Messages, with descriptors, over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials};
use nix::unistd::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::retry;

/// Far above the longest argument list or policy.
const MAX_BYTES: usize = 256 << 20;
/// What the kernel allows in one message.
const MAX_FDS: usize = 253;

#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

pub(crate) struct Received<T> {
    pub value: T,
    pub fds: Vec<OwnedFd>,
    /// As the receiver's pid namespace numbers it, after [`Channel::learn_senders`].
    pub sender: Option<Pid>,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(a, b)| (Self(a), Self(b)))
    }

    pub fn learn_senders(&self) -> io::Result<()> {
        Ok(socket::setsockopt(&self.0, socket::sockopt::PassCred, &true)?)
    }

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
            let sent = retry(|| {
                socket::sendmsg::<()>(self.0.as_raw_fd(), &data, control, MsgFlags::MSG_NOSIGNAL, None)
            })?;
            (rest, control) = (&rest[sent..], &[]);
        }
        Ok(())
    }

    /// Waits for a message. A closed channel is an error.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Received<T>> {
        let mut header = [0; 4];
        let mut space = nix::cmsg_space!([RawFd; MAX_FDS], UnixCredentials);
        let (mut fds, mut sender) = (Vec::new(), None);
        let count = retry(|| {
            let mut data = [IoSliceMut::new(&mut header)];
            let message = socket::recvmsg::<()>(
                self.0.as_raw_fd(),
                &mut data,
                Some(&mut space),
                MsgFlags::MSG_CMSG_CLOEXEC,
            )?;
            for control in message.cmsgs()? {
                match control {
                    ControlMessageOwned::ScmRights(raw) => {
                        // SAFETY: the kernel has just made these descriptors for us, and nothing else has them.
                        fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
                    }
                    ControlMessageOwned::ScmCredentials(peer) => sender = Some(Pid::from_raw(peer.pid())),
                    _ => {}
                }
            }
            Ok(message.bytes)
        })?;
        (&self.0).read_exact(&mut header[count..])?;
        let length = u32::from_ne_bytes(header) as usize;
        if length > MAX_BYTES {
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

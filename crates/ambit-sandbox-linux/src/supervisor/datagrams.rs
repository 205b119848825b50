//! UDP where there is no network namespace: a datagram goes only to a socket of the sandbox's own.
//!
//! The supervisor sends each datagram that has an address. It lets the kernel continue any other call, which is safe
//! only because Landlock refuses every UDP address to commands. Before ABI 10 it cannot, so a socket is shut for
//! sending. It still serves to list the interfaces, as Java does.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use ambit_sandbox_common::lock;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, Shutdown, SockaddrStorage, sendto, shutdown};
use nix::sys::stat::{fstat, stat};

use super::net::{connect_as_given, parse_address};
use super::notify::{Call, Reply};
use super::{Outcome, Supervisor};
use crate::sockets::udp_sockets_on;

const MAX_BYTES: usize = 1 << 16;

impl Supervisor {
    pub(super) fn adopt_udp(&self, socket: &OwnedFd) -> nix::Result<()> {
        if !self.sends_datagrams {
            // An unconnected socket reports this error, and is shut all the same.
            shutdown(socket.as_raw_fd(), Shutdown::Write)
                .or_else(|errno| if errno == Errno::ENOTCONN { Ok(()) } else { Err(errno) })?;
        }
        lock(&self.udp_sockets).insert(fstat(socket)?.st_ino);
        Ok(())
    }

    /// Whether the call's first argument is a UDP socket.
    pub(super) fn is_on_udp(&self, call: &Call) -> bool {
        let sockets = lock(&self.udp_sockets);
        !sockets.is_empty()
            && stat(call.link_to(call.int(0)).as_str()).is_ok_and(|stat| {
                crate::sys::is_type(&stat, libc::S_IFSOCK) && sockets.contains(&stat.st_ino)
            })
    }

    /// The caller may have put another socket in its place since [`Supervisor::is_on_udp`].
    fn udp_socket_of(&self, call: &Call) -> nix::Result<OwnedFd> {
        let socket = self.socket_of(call)?;
        let is_own = self.sends_datagrams && lock(&self.udp_sockets).contains(&fstat(&socket)?.st_ino);
        if is_own { Ok(socket) } else { Err(Errno::EACCES) }
    }

    /// Fails with ECONNREFUSED if no socket has that port.
    fn check_receiver(&self, address: &[u8]) -> nix::Result<SocketAddr> {
        let address = parse_address(address).ok_or(Errno::EAFNOSUPPORT)?;
        // Other loopback addresses are left out, because Docker redirects one of them to its DNS server.
        let ip = address.ip().to_canonical();
        if !ip.is_unspecified()
            && ![IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&ip)
        {
            return Err(Errno::ENETUNREACH);
        }
        match udp_sockets_on("self", address.port()) {
            bound if bound.is_empty() => Err(Errno::ECONNREFUSED),
            bound if bound.iter().all(|inode| lock(&self.udp_sockets).contains(inode)) => Ok(address),
            _ => Err(Errno::EACCES),
        }
    }

    pub(super) fn connect_udp(&self, call: &Call, address: &[u8]) -> nix::Result<()> {
        // That family disconnects the socket.
        if address[..2] != (libc::AF_UNSPEC as u16).to_ne_bytes() {
            self.check_receiver(address)?;
        }
        connect_as_given(&self.udp_socket_of(call)?, address)
    }

    pub(super) fn send_to(&self, call: &Call) -> Outcome {
        if call.arguments[4] == 0 || !self.is_on_udp(call) {
            return Ok(Reply::Continue);
        }
        let [_, data, length, _, address, address_length] = call.arguments.map(|word| word as usize);
        self.send(call, (address, address_length), &[[data, length]], call.int(3))
    }

    pub(super) fn send_message(&self, call: &Call) -> Outcome {
        if !self.is_on_udp(call) {
            return Ok(Reply::Continue);
        }
        let words = |address: usize, count: usize| -> nix::Result<Vec<usize>> {
            let bytes = call.bytes_at(address, 8 * count)?;
            Ok(bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect())
        };
        // These are the fields of `msghdr`.
        match words(call.arguments[1] as usize, 6)?[..] {
            [0, ..] => Ok(Reply::Continue),
            [address, length, pieces, count @ ..=1024, _, 0] => {
                self.send(call, (address, length), words(pieces, 2 * count)?.as_chunks().0, call.int(2))
            }
            [.., 0] => Err(Errno::EMSGSIZE),
            // Control messages could choose another interface.
            _ => Err(Errno::EINVAL),
        }
    }

    /// The address and each piece of the datagram are a place in the caller's memory, and a length.
    fn send(
        &self,
        call: &Call,
        (address, length): (usize, usize),
        pieces: &[[usize; 2]],
        flags: i32,
    ) -> Outcome {
        let (address, mut data) = (call.bytes_at(address, (length as u32).min(128) as usize)?, Vec::new());
        for &[piece, length] in pieces {
            if length > MAX_BYTES - data.len() {
                return Err(Errno::EMSGSIZE);
            }
            data.extend(call.bytes_at(piece, length)?);
        }
        let (socket, flags) =
            (self.udp_socket_of(call)?, MsgFlags::from_bits_retain(flags) | MsgFlags::MSG_DONTWAIT);
        let sent = match self.check_receiver(&address) {
            // A datagram that nobody waits for is lost without an error.
            Err(Errno::ECONNREFUSED) => data.len(),
            address => sendto(socket.as_raw_fd(), &data, &SockaddrStorage::from(address?), flags)?,
        };
        Ok(Reply::Value(sent as i32))
    }
}

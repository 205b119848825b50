//! Makes connections for a command: to the sandbox's own servers, its listeners and granted Unix sockets, and to
//! nothing else.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use ambit_policy::Access;
use ambit_sandbox_common::lock;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, UnixAddr, connect, getsockopt, setsockopt, socket,
    socketpair, sockopt,
};
use nix::sys::stat::stat;
use nix::unistd::Pid;

use super::notify::{Call, Reply};
use super::{Outcome, Supervisor};
use crate::messages::Event;
use crate::sockets::listeners_near;
use crate::tree::Proc;
use crate::{Endpoint, Notice, Tier, sys};

/// The sockets on which commands have listened.
#[derive(Default)]
pub(super) struct Servers {
    inodes: HashSet<u64>,
    processes: HashSet<Pid>,
}

/// A socket that can only ever use the loopback interface. Undoing that takes a capability.
fn loopback_socket(family: AddressFamily, kind: SockType, flags: SockFlag) -> nix::Result<OwnedFd> {
    let fd = socket(family, kind, flags | SockFlag::SOCK_CLOEXEC, None)?;
    setsockopt(&fd, sockopt::BindToDevice, &OsString::from("lo")).map(|()| fd)
}

impl Supervisor {
    /// Makes an Internet socket.
    pub(super) fn socket(&self, call: &Call) -> Outcome {
        let (family, kind) = (AddressFamily::from_i32(call.int(0)).ok_or(Errno::EAFNOSUPPORT)?, call.int(1));
        let flags = SockFlag::from_bits_truncate(kind);
        let reply = |fd| Reply::File { fd, close_on_exec: kind & libc::SOCK_CLOEXEC != 0 };
        match (kind & 0xf, call.int(2)) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {
                loopback_socket(family, SockType::Stream, flags).map(reply)
            }
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                let fd = loopback_socket(family, SockType::Datagram, flags)?;
                self.adopt_udp(&fd).map(|()| reply(fd))
            }
            // Go tries Multipath TCP first, and falls back on this error.
            (libc::SOCK_STREAM, _) => Err(Errno::EPROTONOSUPPORT),
            _ => Err(Errno::EACCES),
        }
    }

    /// Records a server. Nothing is refused here, since every socket that a command holds is bound to loopback.
    pub(super) fn listen(&self, call: &Call) -> Outcome {
        if let (Ok(socket), Ok(process)) = (stat(call.link_to(call.int(0)).as_str()), call.process())
            && sys::is_type(&socket, libc::S_IFSOCK)
        {
            let mut servers = lock(&self.servers);
            servers.inodes.insert(socket.st_ino);
            servers.processes.insert(process);
        }
        Ok(Reply::Continue)
    }

    pub(super) fn connect(&self, call: &Call) -> Outcome {
        let length = usize::try_from(call.int(2))
            .ok()
            .filter(|length| (2..=128).contains(length))
            .ok_or(Errno::EINVAL)?;
        let (address, call) = (call.bytes(1, length)?, *call);
        self.confirm(&call)?;
        // `connect` blocks while a server's queue is full, so it runs on a thread of its own.
        Ok(Reply::Later(Box::new(move |this| {
            let unix = address[..2] == (libc::AF_UNIX as u16).to_ne_bytes();
            match (unix, address.get(2), this.tier) {
                (true, Some(1..), _) => this.connect_path(&call, &address[2..]),
                // The network namespace confines all but sockets that are files.
                (_, _, Tier::Namespaces) => connect_as_given(&this.socket_of(&call)?, &address),
                (true, Some(0), _) => this.connect_abstract(&call, &address[3..]),
                _ if this.is_on_udp(&call) => this.connect_udp(&call, &address),
                _ => this.connect_tcp(&call, parse_address(&address).ok_or(Errno::EAFNOSUPPORT)?),
            }
            .map(|()| Reply::Done)
        })))
    }

    pub(super) fn socket_of(&self, call: &Call) -> nix::Result<OwnedFd> {
        let socket = sys::copy_fd_from(call.process()?, call.int(0))?;
        self.confirm(call).map(|()| socket)
    }

    /// The flags of the caller's descriptor.
    fn flags_of(call: &Call) -> nix::Result<OFlag> {
        let flags = Proc::HERE.field(call.thread, &format!("fdinfo/{}", call.int(0)), "flags:");
        flags
            .and_then(|flags| i32::from_str_radix(&flags, 8).ok())
            .map(OFlag::from_bits_truncate)
            .ok_or(Errno::EBADF)
    }

    /// Puts a connected socket in place of the caller's.
    fn hand_over(&self, call: &Call, socket: &OwnedFd) -> nix::Result<()> {
        let flags = Self::flags_of(call)?;
        fcntl(socket, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK))?;
        self.listener.replace(call, call.int(0), socket, flags.contains(OFlag::O_CLOEXEC))
    }

    fn connect_tcp(&self, call: &Call, address: SocketAddr) -> nix::Result<()> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let local = ip.is_loopback() || ip.is_unspecified();
        let forward =
            self.services.forwards.iter().find(|forward| SocketAddr::from(**forward) == (ip, port).into());
        let endpoint = match forward {
            Some(forward) => Some((Endpoint::Forward(*forward), loopback_like(address))),
            None => {
                (local && self.listen_ports.contains(&port)).then_some((Endpoint::Port(port), address.ip()))
            }
        };
        if endpoint.is_none() {
            let mut listeners = if local { listeners_near("self", (ip, port).into()) } else { Vec::new() };
            // Programs wait for their own server by polling its port, so a port with no listener is not reported as
            // a refusal.
            if local && listeners.is_empty() {
                return Err(Errno::ECONNREFUSED);
            }
            listeners.retain(|(_, may_accept)| *may_accept);
            if listeners.is_empty()
                || !listeners.iter().all(|(inode, _)| lock(&self.servers).inodes.contains(inode))
            {
                self.notices.push_refusal(Notice::RefusedConnect(SocketAddr::new(ip, port)));
                return Err(Errno::EACCES);
            }
        }
        let reach = |socket: &OwnedFd| match endpoint.clone() {
            Some((endpoint, at)) => self.connect_endpoint(socket, endpoint, at),
            None => connect(socket.as_raw_fd(), &SockaddrStorage::from(address)),
        };
        match self.socket_of(call) {
            // Docker refuses `pidfd_getfd`. A new socket is used there, without the options that the caller had
            // set.
            Err(Errno::EPERM | Errno::ENOSYS) => {
                let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
                let socket = loopback_socket(family, SockType::Stream, SockFlag::empty())?;
                setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
                reach(&socket).and_then(|()| self.hand_over(call, &socket))
            }
            // The checks above say nothing of who has the UDP port of that number.
            Ok(socket) if getsockopt(&socket, sockopt::SockType)? != SockType::Stream => Err(Errno::EACCES),
            socket => reach(&socket?),
        }
    }

    /// Connects `socket` to a one-off listener, and passes the accepted end to ambit. A permanent listener would be
    /// open to every user of the machine.
    fn connect_endpoint(&self, socket: &OwnedFd, endpoint: Endpoint, at: IpAddr) -> nix::Result<()> {
        let connect_and_pass = || -> std::io::Result<()> {
            let listener = sys::listen_unpaced((at.to_canonical(), 0))?;
            match connect(
                socket.as_raw_fd(),
                &SockaddrStorage::from(SocketAddr::new(at, listener.local_addr()?.port())),
            ) {
                Err(Errno::EINPROGRESS) | Ok(()) => {}
                Err(errno) => return Err(errno.into()),
            }
            let own_port = TcpStream::from(socket.try_clone()?).local_addr()?.port();
            while sys::wait_readable(&[listener.as_fd()], Some(Duration::from_secs(10)))?[0] {
                let (connection, peer) = listener.accept()?;
                if peer.port() == own_port
                    && [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&peer.ip())
                {
                    return self.caller.send(&Event::Connection(endpoint), &[connection.as_fd()]);
                }
            }
            Err(Errno::ETIMEDOUT.into())
        };
        connect_and_pass().map_err(|error| sys::errno(&error))
    }

    fn connect_path(&self, call: &Call, name: &[u8]) -> nix::Result<()> {
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        if self.services.agent.as_deref() == Some(Path::new(OsStr::from_bytes(name))) {
            let (theirs, ours) =
                socketpair(AddressFamily::Unix, SockType::Stream, None, SockFlag::SOCK_CLOEXEC)?;
            self.caller
                .send(&Event::Connection(Endpoint::Agent), &[ours.as_fd()])
                .map_err(|error| sys::errno(&error))?;
            return self.hand_over(call, &theirs);
        }
        let place = self.resolve_text(call, libc::AT_FDCWD, name, true)?;
        let address = UnixAddr::new(&place.link()?)?;
        if !place.is(libc::S_IFSOCK) {
            return Err(Errno::ECONNREFUSED);
        }
        let granted = self.authorizer.grant.check(Access::Socket(&place.path)).is_allowed();
        let same_name = |bound: &OsStr| Path::new(bound).file_name() == place.path.file_name();
        if !granted && !self.has_unix_server(call, same_name) {
            self.notices.push_refusal(Notice::RefusedSocket(place.path));
            return Err(Errno::EACCES);
        }
        self.connect_unix(call, &address, granted)
    }

    fn connect_abstract(&self, call: &Call, name: &[u8]) -> nix::Result<()> {
        // The kernel's list shows each zero byte as `@`.
        let listed: Vec<u8> =
            [0].iter().chain(name).map(|&byte| if byte == 0 { b'@' } else { byte }).collect();
        if !self.has_unix_server(call, |bound| bound.as_bytes() == listed) {
            return Err(Errno::ECONNREFUSED);
        }
        self.connect_unix(call, &UnixAddr::new_abstract(name)?, false)
    }

    /// The name is checked first only to spare the host's servers an empty connection. The peer's identity decides,
    /// so the command gets the socket only after that has been checked.
    fn connect_unix(&self, call: &Call, address: &UnixAddr, granted: bool) -> nix::Result<()> {
        let attempt = |kind| {
            let socket = socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None)?;
            connect(socket.as_raw_fd(), address).map(|()| socket)
        };
        let socket =
            attempt(SockType::Stream).or_else(|first| attempt(SockType::SeqPacket).map_err(|_| first))?;
        let server = Pid::from_raw(getsockopt(&socket, sockopt::PeerCredentials)?.pid());
        if granted || lock(&self.servers).processes.contains(&server) {
            self.hand_over(call, &socket)
        } else {
            Err(Errno::EACCES)
        }
    }

    fn has_unix_server(&self, call: &Call, named: impl Fn(&OsStr) -> bool) -> bool {
        let list = std::fs::read(format!("{}/net/unix", call.thread)).unwrap_or_default();
        let servers = lock(&self.servers);
        list.split(|&byte| byte == b'\n').any(|line| {
            // Six fields, the inode after some padding, and the name, which may hold spaces.
            let rest = line.splitn(7, |&byte| byte == b' ').nth(6).unwrap_or_default().trim_ascii_start();
            let (inode, name) = rest.split_at(rest.iter().position(|&byte| byte == b' ').unwrap_or(0));
            let inode = str::from_utf8(inode).ok().and_then(|inode| inode.parse().ok());
            inode.is_some_and(|inode| servers.inodes.contains(&inode)) && named(OsStr::from_bytes(&name[1..]))
        })
    }
}

/// 127.0.0.1, as a socket that can reach `address` spells it.
fn loopback_like(address: SocketAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.to_ipv6_mapped().into() }
}

pub(super) fn connect_as_given(socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel reads the stated number of bytes of our own copy.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
        .map(drop)
}

pub(super) fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(bytes.get(2..4)?.try_into().ok()?);
    let ip = match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => IpAddr::from(<[u8; 4]>::try_from(bytes.get(4..8)?).ok()?),
        libc::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(bytes.get(8..24)?).ok()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port))
}

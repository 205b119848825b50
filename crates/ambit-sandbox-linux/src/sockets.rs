//! The kernel's lists of sockets: who listens on a port, and who is at the other end of a connection.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// One line of `net/tcp`, `net/udp` or their IPv6 twins.
#[derive(Debug, PartialEq, Eq)]
struct Row {
    local: SocketAddr,
    remote: SocketAddr,
    listens: bool,
    /// 0 if no process has the socket any more.
    inode: u64,
}

impl Row {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split_whitespace().take(10).collect();
        let [_, local, remote, state, _, _, _, _, _, inode] = fields[..] else { return None };
        let (local, remote) = (address(local)?, address(remote)?);
        Some(Self { local, remote, listens: state == "0A", inode: inode.parse().ok()? })
    }
}

/// An address is printed as 32-bit words in the machine's own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    // An IPv6 socket can be one end of an IPv4 connection.
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// Both lists of the network in which `process`, a folder of `/proc`, lives.
fn lists(process: &str, protocol: &str) -> impl Iterator<Item = impl Iterator<Item = Row>> {
    let files = ["", "6"].map(|version| File::open(format!("{process}/net/{protocol}{version}")));
    let rows = |file| BufReader::new(file).lines().map_while(Result::ok).filter_map(|line| Row::parse(&line));
    files.into_iter().flatten().map(rows)
}

/// The inodes of all sockets that listen on `port`, at any address.
pub(crate) fn listeners_on(process: &str, port: u16) -> Vec<u64> {
    listeners(process).filter(|(own, _)| *own == port).map(|(_, inode)| inode).collect()
}

/// The inode of each socket that listens on the port of `address`, and whether it might accept a connection to that.
pub(crate) fn listeners_near(process: &str, address: SocketAddr) -> Vec<(u64, bool)> {
    let may_accept =
        |own: IpAddr| own == address.ip() || own.is_unspecified() || address.ip().is_unspecified();
    let rows = listening(process).filter(|row| row.local.port() == address.port());
    rows.map(|row| (row.inode, may_accept(row.local.ip()))).collect()
}

/// The port and the inode of each listening socket.
pub(crate) fn listeners(process: &str) -> impl Iterator<Item = (u16, u64)> {
    listening(process).map(|row| (row.local.port(), row.inode))
}

fn listening(process: &str) -> impl Iterator<Item = Row> {
    // The kernel lists listeners first.
    lists(process, "tcp").flat_map(|rows| rows.take_while(|row| row.listens))
}

/// The inodes of all UDP sockets that have `port`, at any address.
pub(crate) fn udp_sockets_on(process: &str, port: u16) -> Vec<u64> {
    lists(process, "udp").flatten().filter(|row| row.local.port() == port).map(|row| row.inode).collect()
}

/// Whether anything in this process's network listens on `port`.
pub fn is_listened_on(port: u16) -> bool {
    !listeners_on("/proc/self", port).is_empty()
}

/// The inode of the socket at the other end of the one with the inode `ours`.
///
/// Both must be in the network of `process`: another network may have a connection with the same addresses.
pub(crate) fn peer_of(process: &str, ours: u64) -> Option<u64> {
    let rows: Vec<Row> = lists(process, "tcp").flatten().filter(|row| row.inode != 0).collect();
    let ours = rows.iter().find(|row| row.inode == ours)?;
    let mut peers = rows.iter().filter(|row| (row.local, row.remote) == (ours.remote, ours.local));
    let peer = peers.next()?.inode;
    peers.all(|other| other.inode == peer).then_some(peer)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;

    fn inode(socket: impl AsFd) -> u64 {
        nix::sys::stat::fstat(socket).unwrap().st_ino
    }

    #[test]
    fn each_connection_has_its_own_peer_in_either_family() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        assert!(listeners_on("/proc/self", port).contains(&inode(&listener)));
        let has_v6 = std::path::Path::new("/proc/self/net/tcp6").exists();
        let hosts = ["127.0.0.1", if has_v6 { "::ffff:127.0.0.1" } else { "127.0.0.1" }];
        let pairs =
            hosts.map(|host| (TcpStream::connect((host, port)).unwrap(), listener.accept().unwrap().0));
        for (client, server) in &pairs {
            // A list that changes while it is read may lack a line.
            let peer = (0..10).find_map(|_| peer_of("/proc/self", inode(server)));
            assert_eq!(peer, Some(inode(client)));
        }
        assert_eq!(peer_of("/proc/self", inode(File::open("/dev/null").unwrap())), None);
    }
}

//! Resolving and connecting, behind a trait that tests can replace.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

/// How long one address may take to answer before the next is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The host's side of the network.
pub trait Network: Send + Sync {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    fn connect(&self, address: SocketAddr) -> io::Result<TcpStream>;
}

pub(crate) struct SystemNetwork;

impl Network for SystemNetwork {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    }

    fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
    }
}

/// Connects to the first address that answers. If none does, returns the first error.
pub(crate) fn connect_any(network: &dyn Network, addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = None;
    for &address in addresses {
        match network.connect(SocketAddr::new(address, port)) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the name has no address")))
}

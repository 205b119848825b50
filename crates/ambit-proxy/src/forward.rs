//! Serves clients that do not use a proxy. The address at which a connection arrives says where it goes.

use std::io::{self, BufReader};
use std::net::TcpStream;

use crate::address::Target;
use crate::filter::{EgressFilter, NoRoute};
use crate::relay::{self, prepare};
use crate::traffic::Server;
use crate::upstream::Scheme;

/// Joins `client` to `target` through the first filter that reaches it, until both ends are done.
///
/// The filter reports a refusal itself, so that is not an error.
pub fn forward(client: &TcpStream, target: &Target, filters: &[EgressFilter]) -> io::Result<()> {
    let mut failure = None;
    for filter in filters {
        match filter.open(target, Scheme::Tunnel, None) {
            Ok((server, _)) => return relay(client, &server),
            Err(NoRoute::Refused(_)) => return Ok(()),
            Err(NoRoute::Unreachable(error)) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Copies between two connections until both are done, and counts nothing.
pub fn join(client: &TcpStream, server: TcpStream) -> io::Result<()> {
    relay(client, &Server { socket: server.into(), meter: Default::default() })
}

fn relay(client: &TcpStream, server: &Server) -> io::Result<()> {
    [client, &server.socket].into_iter().try_for_each(prepare)?;
    relay::both_ways(BufReader::new(client), server)
}

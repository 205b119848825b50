//! Connections of clients that know of no proxy. The address at which one arrives says where it goes.

use std::io::{self, BufReader};
use std::net::TcpStream;

use crate::filter::Failure;
use crate::upstream::Scheme;
use crate::{EgressFilter, Target, prepare, relay};

/// Joins `client` to `target` through the first filter that reaches it, until both ends are done.
///
/// A refusal is told by its filter, and is no error.
pub fn forward(client: &TcpStream, target: &Target, filters: &[EgressFilter]) -> io::Result<()> {
    let mut failure = None;
    for filter in filters {
        match filter.open(target, Scheme::Tunnel) {
            Ok(route) => return join(client, &route.stream),
            Err(Failure::Refused(_)) => return Ok(()),
            Err(Failure::Unreachable(error)) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Copies between two connections until both are done.
pub fn join(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    [client, server].into_iter().try_for_each(prepare)?;
    relay::both_ways(BufReader::new(client), server)
}

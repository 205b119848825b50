//! The only way out of a sandbox: HTTP, CONNECT and SOCKS5 on one port. Internal to ambit.
//!
//! Invariants:
//! - The [`Grant`](ambit_policy::Grant) decides, on the normal form of a name, before the name is resolved:
//!   a refused name never reaches DNS.
//! - A name is resolved once. Every address is vetted, and the connection goes to one of those.
//! - One connection serves one decision, and nothing that follows an HTTP request is passed on. Where a server
//!   has HTTP rules, each request is decided instead, by whichever way it comes.
//! - Calls block and use plain threads. Whoever owns the listener accepts the connections.

mod address;
mod filter;
mod forward;
mod hold;
mod http;
mod inspect;
mod message;
mod refusal;
mod relay;
mod socks;
mod upstream;

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::time::Duration;

pub use address::Target;
pub use filter::{EgressFilter, Network, check_loopback};
pub use forward::{forward, join};
pub use hold::{Caller, Hold};
pub use inspect::{Authority, Fetch, Inspection, Vault};
pub use refusal::{Reason, Refusal};
pub use upstream::Upstream;

/// How long a client may stay silent before it has said where it wants to go, and a proxy before it answers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves one accepted connection to its end. Failures are told to the client, as far as it listens.
pub fn serve(client: TcpStream, filter: &EgressFilter) {
    let _ = handshake(&client, filter);
}

fn handshake(client: &TcpStream, filter: &EgressFilter) -> io::Result<()> {
    prepare(client)?;
    client.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    let mut client = BufReader::new(client);
    match client.fill_buf()?.first() {
        None => Ok(()),
        Some(&socks::VERSION) => socks::serve(client, filter),
        Some(_) => http::serve(client, filter),
    }
}

/// Serves an accepted connection that was meant for the host's own loopback service at `port`.
pub fn serve_local(client: TcpStream, port: u16, filter: &EgressFilter) {
    match Target::new("localhost", port).and_then(|target| inspect::InspectedConnection::new(filter, &target))
    {
        Some(inspected) => {
            let ready = prepare(&client).and_then(|()| client.set_read_timeout(Some(HANDSHAKE_TIMEOUT)));
            let _ = ready.and_then(|()| inspected.serve(BufReader::new(&client)));
        }
        None if check_loopback(&filter.grant, port).is_ok() => bridge(client, port),
        None => {}
    }
}

/// Joins an accepted connection to the host's own loopback service at `port`, until both ends are done.
///
/// The caller has already decided that the grant allows this.
pub fn bridge(client: TcpStream, port: u16) {
    if prepare(&client).is_ok()
        && let Ok(server) = filter::connect_any(&filter::SystemNetwork, &address::LOOPBACK, port)
    {
        let _ = relay::both_ways(BufReader::new(&client), &server);
    }
}

/// Some systems hand a listener's non-blocking mode on to the connections that it accepts.
fn prepare(client: &TcpStream) -> io::Result<()> {
    client.set_nonblocking(false)?;
    client.set_nodelay(true)
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

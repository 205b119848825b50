//! The only way out of a sandbox: HTTP, CONNECT and SOCKS5 on one port. Internal to ambit.
//!
//! Invariants:
//! - The [`Grant`](ambit_policy::Grant) decides, on the normal form of a name, before the name is resolved:
//!   a refused name never reaches DNS.
//! - A name is resolved once. Every address is vetted, and the connection goes to one of those.
//! - One connection serves one decision, and nothing that follows an HTTP request is passed on. Where a server
//!   has HTTP rules, each request is decided instead, by whichever way it comes.
//! - Every connection to a server is made by [`EgressFilter`], which counts it and puts it under the [`Gate`].
//! - Calls block and use plain threads. Whoever owns the listener accepts the connections.

#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod address;
mod credentials;
mod filter;
mod forward;
mod http;
mod inspect;
mod message;
mod network;
mod refusal;
mod rejection;
mod relay;
mod socks;
mod socks_server;
mod traffic;
mod upstream;

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;

use ambit_log::OrLog;

pub use address::Target;
pub use credentials::{Authority, Fetch, Inspection, Vault};
pub use filter::{Caller, EgressFilter, Hold, check_loopback};
pub use forward::{forward, join};
pub use network::Network;
pub use refusal::{Reason, Refusal};
use relay::{HANDSHAKE_TIMEOUT, prepare};
pub use traffic::{Contact, Gate, Traffic};
pub use upstream::Upstream;

/// Serves one accepted connection to its end. The client gets an error response where its protocol has one.
pub fn serve(client: TcpStream, filter: &EgressFilter) {
    handshake(&client, filter).or_log("serve a connection");
}

fn greet(client: &TcpStream) -> io::Result<relay::Client<'_>> {
    prepare(client)?;
    client.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    Ok(BufReader::new(client))
}

fn handshake(client: &TcpStream, filter: &EgressFilter) -> io::Result<()> {
    let mut client = greet(client)?;
    match client.fill_buf()?.first() {
        None => Ok(()),
        Some(&socks::VERSION) => socks_server::serve(client, filter),
        Some(_) => http::serve(client, filter),
    }
}

/// Serves an accepted connection that was meant for the host's own loopback service at `port`.
pub fn serve_local(client: TcpStream, port: u16, filter: &EgressFilter) {
    let Some(target) = Target::new("localhost", port) else { return };
    let served = match inspect::InspectedConnection::new(filter, &target) {
        Some(inspected) => greet(&client).and_then(|client| inspected.serve(client)),
        None if check_loopback(&filter.grant, port).is_err() => Ok(()),
        None => forward(&client, &target, std::slice::from_ref(filter)),
    };
    served.or_log("serve a connection to a local service");
}

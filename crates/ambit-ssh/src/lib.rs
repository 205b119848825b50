//! Stands between a sandbox and the user's SSH agent. Internal to ambit.
//!
//! Invariants:
//! - It holds no private key, and reads none. The user's agent signs.
//! - The agent sees a request only after all of it has been understood: a listing of the public keys, a
//!   signature in a granted namespace, or a login to a session that a granted host has signed.
//! - Calls block. Whoever owns the connections gives each a thread.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod filter;
mod key;
mod known_hosts;
mod wire;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{SystemTime, UNIX_EPOCH};

use ambit_log::OrLog;

use filter::{Binding, Handling};
pub use filter::{Filter, Refusal, Signature};
pub use key::public_key;
pub use known_hosts::KnownHost;

/// OpenSSH's own limit.
const MAX_MESSAGE_BYTES: usize = 256 << 10;
const FAILURE: &[u8] = &[5];
const SUCCESS: &[u8] = &[6];
const SIGNED: u8 = 14;
const NO_KEYS: &[u8] = &[12, 0, 0, 0, 0];

impl Filter {
    pub fn serve(&self, client: &UnixStream) {
        let (mut connection, mut agent) = (Binding::default(), None);
        while let Ok(request) = receive(client) {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
            let answer = match connection.judge(self, &request, now) {
                Handling::Pass => self.ask(&mut agent, &request).map_err(|_| Refusal::NoAgent),
                // The agent needs the binding for keys that are restricted to hosts. An old agent rejects it.
                Handling::Bound => {
                    self.ask(&mut agent, &request).or_log("bind the agent's connection to a session");
                    Ok(SUCCESS.into())
                }
                Handling::Decline => Ok(FAILURE.into()),
                Handling::Refuse(refusal) => Err(refusal),
            };
            let answer = answer.unwrap_or_else(|refusal| {
                (self.on_refusal)(refusal);
                FAILURE.into()
            });
            if answer.first() == Some(&SIGNED) {
                connection.signature(self, &request, now).into_iter().for_each(&self.on_signature);
            } else if answer == NO_KEYS {
                (self.on_refusal)(Refusal::NoKeys);
            }
            if send(client, &answer).is_err() {
                return;
            }
        }
    }

    fn ask(&self, agent: &mut Option<UnixStream>, request: &[u8]) -> io::Result<Vec<u8>> {
        let agent = match agent {
            Some(agent) => agent,
            None => agent.insert(UnixStream::connect(self.agent.as_ref().ok_or(io::ErrorKind::NotFound)?)?),
        };
        send(agent, request).and_then(|()| receive(agent))
    }
}

fn receive(mut from: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length];
    from.read_exact(&mut message).map(|()| message)
}

fn send(mut to: &UnixStream, message: &[u8]) -> io::Result<()> {
    to.write_all(&wire::string(message))
}

#[cfg(test)]
mod tests;

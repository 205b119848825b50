//! Any bytes from a client of the SSH filter, which grants the namespace `git` and one host. A mock agent notes
//! what reaches it.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use ambit_ssh::{Filter, KnownHost};
use base64::prelude::{BASE64_STANDARD, Engine};

const HOST_KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIJRs8Wq+qGXIyjlTkvEJj2PO8WMo688ihnQB7XtAVFiV";
/// The only session that the host has signed. The signature is in the seeds, and the private key was discarded.
const SESSION: &[u8] = b"a session identifier of 32 bytes";
const SUCCESS: &[u8] = &[6];

pub fn check(bytes: &[u8]) {
    let mut is_bound = false;
    for request in forwarded(bytes) {
        assert!(messages(bytes).any(|sent| sent == request), "the filter made up {request:?}");
        match &request[..] {
            [11] => {}
            [27, rest @ ..] => {
                let fields: Vec<_> = messages(rest).collect();
                let host_key = BASE64_STANDARD.decode(HOST_KEY).unwrap();
                assert_eq!(fields[..3], [b"session-bind@openssh.com", &host_key[..], SESSION]);
                assert!(!is_bound && rest.ends_with(&[0]), "a forwarded agent was bound");
                is_bound = true;
            }
            [13, rest @ ..] => {
                let data = messages(rest).nth(1).unwrap();
                match data.strip_prefix(b"SSHSIG") {
                    Some(signed) => assert_eq!(messages(signed).next().unwrap(), b"git"),
                    None => assert!(is_bound && messages(data).next() == Some(SESSION), "an unbound login"),
                }
            }
            other => panic!("the agent received {other:?}"),
        }
    }
}

/// The requests that reach the agent when a client sends these bytes.
fn forwarded(bytes: &[u8]) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("agent");
    let agent = UnixListener::bind(&socket).unwrap();
    let filter = Filter {
        agent: Some(socket.clone()),
        may_sign: Box::new(|namespace| namespace == "git"),
        hosts: vec![KnownHost::find(&format!("host ssh-ed25519 {HOST_KEY}"), "host", 22)],
        on_refusal: Box::new(drop),
        on_signature: Box::new(drop),
    };
    let (mut client, server) = UnixStream::pair().unwrap();
    client.write_all(bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
    thread::scope(|scope| {
        let requests = scope.spawn(|| answer_all(agent.accept().unwrap().0));
        let answers = scope.spawn(|| std::iter::from_fn(|| receive(&client)).count());
        filter.serve(&server);
        server.shutdown(Shutdown::Write).unwrap();
        // This wakes the agent if the filter never connected to it.
        UnixStream::connect(&socket).unwrap();
        assert_eq!(answers.join().unwrap(), messages(bytes).count(), "each request gets one answer");
        requests.join().unwrap()
    })
}

fn answer_all(mut stream: UnixStream) -> Vec<Vec<u8>> {
    let mut requests = Vec::new();
    while let Some(request) = receive(&stream) {
        requests.push(request);
        stream.write_all(&[&1_u32.to_be_bytes(), SUCCESS].concat()).unwrap();
    }
    requests
}

fn receive(mut stream: &UnixStream) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut message = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut message).ok().map(|()| message)
}

/// The length-prefixed strings at the start of `bytes`. Messages and their fields are both framed in this way.
fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (message, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        bytes = rest;
        Some(message)
    })
}

#[cfg(test)]
mod tests {
    /// Without this, the target could pass because nothing ever reaches the agent.
    #[test]
    fn the_granted_requests_of_the_seeds_reach_the_agent() {
        assert_eq!(super::forwarded(include_bytes!("../seeds/ssh_agent/login")).len(), 4);
        assert_eq!(super::forwarded(include_bytes!("../seeds/ssh_agent/signatures")).len(), 2);
        assert_eq!(super::forwarded(include_bytes!("../seeds/ssh_agent/forwarded")).len(), 0);
    }
}

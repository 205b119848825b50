//! Counts what each host is sent, and cuts the connections that must not outlive a read of private data.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use ambit_log::OrLog;

use crate::address::Target;
use crate::credentials::lock;

/// How many different requests to one host are listed between two calls of [`Traffic::take`].
const MAX_REQUESTS: usize = 200;
const MAX_PATH_CHARS: usize = 300;

/// The traffic with one host since it was last taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contact {
    pub host: String,
    pub forwarded: bool,
    pub connections: u64,
    pub sent: u64,
    pub received: u64,
    pub requests: BTreeSet<String>,
    /// Whether there were more requests than are listed.
    pub is_cut: bool,
    pub secrets: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Meter {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    rest: Mutex<Contact>,
}

impl Meter {
    /// `path` may have a query, which is left out because it often holds a token.
    pub fn note_request(&self, method: &str, path: &str, secrets: impl IntoIterator<Item = String>) {
        let path: String = path.chars().take_while(|c| *c != '?').take(MAX_PATH_CHARS).collect();
        let (mut contact, request) = (lock(&self.rest), format!("{method:.20} {path}"));
        if contact.requests.len() < MAX_REQUESTS {
            contact.requests.insert(request);
        } else {
            contact.is_cut |= !contact.requests.contains(&request);
        }
        contact.secrets.extend(secrets);
    }
}

/// The traffic of one run.
#[derive(Default)]
pub struct Traffic(Mutex<BTreeMap<(String, bool), Arc<Meter>>>);

impl Traffic {
    /// Counts an exchange that did not pass through the proxy.
    pub fn add(&self, target: &Target, sent: u64, received: u64) {
        let meter = self.connect(target, false);
        meter.sent.fetch_add(sent, Ordering::Relaxed);
        meter.received.fetch_add(received, Ordering::Relaxed);
    }

    pub(crate) fn connect(&self, target: &Target, forwarded: bool) -> Arc<Meter> {
        let meter = lock(&self.0).entry((target.to_string(), forwarded)).or_default().clone();
        lock(&meter.rest).connections += 1;
        meter
    }

    /// The traffic since the last call.
    pub fn take(&self) -> Vec<Contact> {
        let mut contacts = Vec::new();
        lock(&self.0).retain(|(host, forwarded), meter| {
            // This is asked first, because a connection may count its last bytes and end at any moment.
            let is_open = Arc::strong_count(meter) > 1;
            let [sent, received] =
                [&meter.sent, &meter.received].map(|count| count.swap(0, Ordering::Relaxed));
            let contact = Contact { sent, received, ..std::mem::take(&mut *lock(&meter.rest)) };
            if contact != Contact::default() {
                contacts.push(Contact { host: host.clone(), forwarded: *forwarded, ..contact });
            }
            is_open
        });
        contacts
    }
}

/// Closes once, when private data is read. From then on only the hosts that may receive such data can be reached.
#[derive(Debug, Default)]
pub struct Gate(Mutex<GateState>);

#[derive(Debug, Default)]
struct GateState {
    cause: Option<String>,
    /// The connections to the other hosts.
    open: Vec<Weak<TcpStream>>,
}

impl Gate {
    /// Returns once no connection is left that could carry the data away. `cause` names the data, and only the first
    /// is kept.
    pub fn close(&self, cause: &str) {
        let mut state = lock(&self.0);
        state.cause.get_or_insert_with(|| cause.into());
        for socket in state.open.drain(..).filter_map(|socket| socket.upgrade()) {
            socket.shutdown(Shutdown::Both).or_log("cut a connection");
        }
    }

    /// What closed it, if anything has.
    pub fn cause(&self) -> Option<String> {
        lock(&self.0).cause.clone()
    }

    /// Has `socket` cut when the gate closes. Fails with the cause if it already has.
    pub fn admit(&self, socket: &Arc<TcpStream>) -> Result<(), String> {
        let mut state = lock(&self.0);
        if state.open.len() == state.open.capacity() {
            state.open.retain(|socket| socket.strong_count() > 0);
        }
        state.open.push(Arc::downgrade(socket));
        state.cause.clone().map_or(Ok(()), Err)
    }
}

/// A connection to a server. Reading and writing it counts the bytes.
#[derive(Clone)]
pub(crate) struct Server {
    pub socket: Arc<TcpStream>,
    pub meter: Arc<Meter>,
}

impl Read for Server {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.socket).read(buffer).inspect(|length| count(&self.meter.received, *length))
    }
}

impl Write for Server {
    /// The bytes are counted first, or the server could answer and the call end before they were.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        count(&self.meter.sent, bytes.len());
        (&*self.socket).write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn count(counter: &AtomicU64, bytes: usize) {
    counter.fetch_add(bytes as u64, Ordering::Relaxed);
}

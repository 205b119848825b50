//! Listens on the host's loopback for the sandboxes that have a network of their own.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use ambit_log::OrLog;
use ambit_policy::Sourced;
use ambit_proxy::Gate;
use ambit_sandbox_common::lock;
use nix::sys::socket::{Shutdown, shutdown};

use crate::backend::{Loopback, Spec};
use crate::context::RunContext;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The open ports of a run. Its sandboxes share each, since a rule's grant holds the base's too.
#[derive(Default)]
pub(crate) struct Ports {
    open: Mutex<HashMap<u16, Weak<Port>>>,
    /// Those that a person has published, which no sandbox holds.
    kept: Mutex<Vec<Arc<Port>>>,
}

/// A published port, which stays open as long as a sandbox holds it.
pub(super) struct Port {
    listeners: Vec<Arc<TcpListener>>,
    sandboxes: Arc<Mutex<Vec<Loopback>>>,
}

impl Ports {
    /// A port that cannot be opened causes only a warning, since the run then has less access, not more.
    pub(super) fn open(&self, context: &RunContext, spec: &Spec, sandbox: &Loopback) -> Vec<Arc<Port>> {
        let open = |Sourced { value: number, source }| {
            let mut ports = lock(&self.open);
            let port = match ports.get(&number).and_then(Weak::upgrade) {
                // The sandbox forwards this port to the host, so publishing it would loop.
                _ if spec.listen_ports.contains(&number) => {
                    Err(io::Error::other("in the sandbox it leads to the host"))
                }
                Some(port) => Ok(port),
                None => {
                    let is_gated = !spec.grant.may_receive_private("localhost", number);
                    Port::listen(number, is_gated.then(|| context.recorder.gate.clone())).map(Arc::new)
                }
            };
            let warn =
                |error| context.warn_once(format!("port {number} is not published ({source}): {error}"));
            let port = port.map_err(warn).ok()?;
            ports.insert(number, Arc::downgrade(&port));
            lock(&port.sandboxes).retain(Loopback::exists);
            lock(&port.sandboxes).push(sandbox.clone());
            Some(port)
        };
        spec.grant.published().into_iter().filter_map(open).collect()
    }

    pub fn is_open(&self, number: u16) -> bool {
        lock(&self.open).get(&number).is_some_and(|port| port.strong_count() > 0)
    }

    /// Opens a port to these sandboxes, for the rest of the run.
    pub fn keep_open(
        &self,
        number: u16,
        sandboxes: Vec<Loopback>,
        gate: Option<Arc<Gate>>,
    ) -> io::Result<()> {
        let port = Arc::new(Port::listen(number, gate)?);
        *lock(&port.sandboxes) = sandboxes;
        lock(&self.open).insert(number, Arc::downgrade(&port));
        lock(&self.kept).push(port);
        Ok(())
    }
}

impl Port {
    /// With a `gate`, the port serves nobody once that has closed.
    fn listen(number: u16, gate: Option<Arc<Gate>>) -> io::Result<Self> {
        let [v4, v6] = LOOPBACK.map(|address| TcpListener::bind((address, number)));
        // Missing IPv6 is fine. If another program has the IPv6 port, though, `localhost` would lead to both.
        let v6 = match v6 {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            other => other.ok(),
        };
        let listeners = [v4?].into_iter().chain(v6).map(Arc::new).collect();
        let port = Self { listeners, sandboxes: Arc::default() };
        for listener in &port.listeners {
            let (listener, sandboxes, gate) = (listener.clone(), port.sandboxes.clone(), gate.clone());
            thread::Builder::new().spawn(move || accept(&listener, number, &sandboxes, gate.as_deref()))?;
        }
        Ok(port)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        for listener in &self.listeners {
            shutdown(listener.as_raw_fd(), Shutdown::Both).or_log("close a published port");
        }
    }
}

fn accept(listener: &TcpListener, number: u16, sandboxes: &Mutex<Vec<Loopback>>, gate: Option<&Gate>) {
    loop {
        match listener.accept() {
            Ok((client, _)) => {
                let (client, sandboxes) = (Arc::new(client), lock(sandboxes).clone());
                if gate.is_none_or(|gate| gate.admit(&client).is_ok()) {
                    super::listeners::serve_on_thread(move || serve(&client, number, &sandboxes));
                }
            }
            // The listener has been shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            // Descriptors have run out, and may come free.
            Err(_) => thread::sleep(std::time::Duration::from_millis(10)),
        }
    }
}

/// The newest sandbox with a server at that port gets the connection.
fn serve(client: &TcpStream, number: u16, sandboxes: &[Loopback]) {
    let mut places = sandboxes.iter().rev().flat_map(|sandbox| LOOPBACK.map(|address| (sandbox, address)));
    if let Some(server) = places.find_map(|(sandbox, address)| sandbox.connect((address, number).into()).ok())
    {
        ambit_proxy::join(client, server).or_log("relay a connection to a published port");
    }
}

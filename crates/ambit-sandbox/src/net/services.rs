//! Services for programs that do not use a proxy: forwarded names, published ports and the SSH agent.
//!
//! Connections leave a sandbox as descriptors, not through a host port, so no other sandbox can use its services.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use ambit_log::OrLog;
use ambit_policy::{Grant, HostPattern, LOOPBACK_NAMES, List};

use super::forward::Forwards;
use super::listeners::serve_on_thread;
use super::ssh;
use crate::backend::{self, Endpoint, Spec};
use crate::context::RunContext;
use crate::error::Error;
use crate::git::add_git_setting;
use crate::program::{Environment, Launcher};
use crate::tier::Tier;

/// What the sandboxes of a run have in common.
#[derive(Default)]
pub(crate) struct SharedServices {
    #[cfg(target_os = "linux")]
    pub ports: super::publish::Ports,
    /// The public half of the user's key for commits.
    signing_key: OnceLock<Option<String>>,
}

#[derive(Default)]
pub(crate) struct Services {
    forwards: Option<Arc<Forwards>>,
    agent: Option<Arc<ambit_ssh::Filter>>,
    #[cfg(target_os = "linux")]
    published: Vec<Arc<super::publish::Port>>,
}

impl Services {
    /// Adds to `spec` the services that its grant needs.
    pub fn plan(context: &Arc<RunContext>, grant: &Arc<Grant>, spec: &mut Spec) -> Result<Self, Error> {
        check(grant).and_then(|()| check_private(context, grant))?;
        let mut services =
            Self { forwards: Forwards::plan(context, grant, spec)?.map(Arc::new), ..Self::default() };
        services.agent = ssh::plan(context, grant, spec)?.map(Arc::new);
        Ok(services)
    }

    /// Serves each connection on a thread of its own, and leaves those to loopback ports to `on_port`.
    pub fn accept_handler<F: Fn(TcpStream, u16) + Send>(
        &self,
        context: &Arc<RunContext>,
        on_port: F,
    ) -> impl Fn(OwnedFd, Endpoint) + Send + use<F> {
        let (forwards, agent, context) = (self.forwards.clone(), self.agent.clone(), context.clone());
        move |connection, endpoint| match (endpoint, forwards.clone(), agent.clone()) {
            (Endpoint::Port(port), ..) => on_port(connection.into(), port),
            (Endpoint::Forward(address), Some(forwards), _) => {
                serve_on_thread(move || forwards.serve(&connection.into(), address))
            }
            (Endpoint::Agent, _, Some(agent)) => serve_on_thread(move || agent.serve(&connection.into())),
            (Endpoint::Private(path), ..) => {
                let is_call = context.recorder.has_calls.load(Ordering::SeqCst);
                if is_call {
                    context.recorder.gate.close(&format!("the private file {path} was read"));
                }
                File::from(connection).write_all(&[is_call.into()]).or_log("let a private file be opened");
            }
            _ => {}
        }
    }

    /// Opens the published ports. On the `landlock` tier, commands listen on the host's own loopback.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn publish(
        &mut self,
        context: &RunContext,
        shared: &SharedServices,
        tier: Tier,
        spec: &Spec,
        sandbox: &backend::Sandbox,
    ) {
        #[cfg(target_os = "linux")]
        if tier == Tier::Namespaces {
            self.published = shared.ports.open(context, spec, &sandbox.loopback());
        }
    }

    /// Before a command of `sandbox` starts, asks git for the user's signing key, once per run.
    pub fn prepare(&self, context: &RunContext, shared: &SharedServices, sandbox: &dyn Launcher) {
        if ssh::signs_commits(sandbox.grant()) {
            shared.signing_key.get_or_init(|| ssh::signing_key(context, sandbox));
        }
    }

    /// Tells a command's programs where the agent is, and git what to ask of it.
    pub fn configure(
        &self,
        context: &RunContext,
        shared: &SharedServices,
        grant: &Grant,
        env: &mut Environment,
    ) {
        super::gpg::configure(context, grant, env);
        if self.agent.is_none() {
            return;
        }
        env.insert("SSH_AUTH_SOCK".into(), ssh::socket(context).into());
        if let Some(Some(key)) = shared.signing_key.get().filter(|_| ssh::signs_commits(grant)) {
            add_git_setting(env, "user.signingKey", key.into());
            // A password manager's signer cannot run in the sandbox, but `ssh-keygen` can sign through its agent.
            add_git_setting(env, "gpg.ssh.program", "ssh-keygen".into());
        }
    }
}

/// Fails if private data could be read unnoticed, or could leave by a way that cannot be closed.
fn check_private(context: &RunContext, grant: &Grant) -> Result<(), Error> {
    let mut paths = grant.layers().flat_map(|layer| layer.private.paths.entries());
    if let Some(entry) = paths.next().filter(|_| cfg!(target_os = "macos")) {
        let remedy = "macOS does not tell when a file is read; deny the path, or use Linux";
        return Err(Error::unenforceable("private.paths", &entry.value, &entry.source, remedy));
    }
    let may_close = grant.marks_private().is_some() || context.recorder.gate.cause().is_some();
    if let Some(entry) = grant.net.sockets.entries().next().filter(|_| may_close) {
        let remedy = "a Unix socket cannot be closed once private data has been read; reach the service by `net.forward`";
        return Err(Error::unenforceable("net.sockets", &entry.value, &entry.source, remedy));
    }
    let mut local =
        grant.net.allow.entries().filter(|entry| LOOPBACK_NAMES.contains(&entry.value.host.as_str()));
    if let Some(entry) = local.next().filter(|_| may_close && cfg!(target_os = "macos")) {
        let remedy = "on macOS your own services are reached without the proxy, which could close them to private data";
        return Err(Error::unenforceable("net.allow", &entry.value, &entry.source, remedy));
    }
    Ok(())
}

/// Fails, naming the entry, if a service cannot be provided on this platform.
fn check(grant: &Grant) -> Result<(), Error> {
    const NO_MAC: &str =
        "macOS cannot give one sandbox its own names and sockets; take the line out, or use Linux";
    let hosts = |key, list: &List<HostPattern>| {
        list.entries().try_for_each(|entry| {
            let HostPattern { host, port } = &entry.value;
            let remedy = match port {
                _ if cfg!(target_os = "macos") => NO_MAC,
                _ if host.contains(':') && host != "::1" => {
                    "an IPv6 address cannot be forwarded: give the host's name"
                }
                Some(_) if !host.starts_with('*') => return Ok(()),
                _ => "each service gets an address of its own: list the hosts and their ports",
            };
            Err(Error::unenforceable(key, &entry.value, &entry.source, remedy))
        })
    };
    hosts("net.forward", &grant.net.forward)?;
    hosts("ssh.login", &grant.ssh.login)?;
    if let Some(entry) = grant.ssh.sign.entries().next().filter(|_| cfg!(target_os = "macos")) {
        return Err(Error::unenforceable("ssh.sign", &entry.value, &entry.source, NO_MAC));
    }
    grant.net.publish.entries().try_for_each(|entry| {
        let remedy = match entry.value.as_literal() {
            _ if cfg!(target_os = "macos") => {
                "on macOS commands share your loopback: grant `localhost:PORT` in `net.allow` instead"
            }
            Some(_) => return Ok(()),
            None => "ports are published one at a time: list them",
        };
        Err(Error::unenforceable("net.publish", &entry.value, &entry.source, remedy))
    })
}

//! The commands that run on between calls, and publishing their ports at a person's request.

use super::Run;
use crate::error::Error;

/// What is left running of one command.
#[derive(Clone, Debug)]
pub struct Job {
    /// The number by which it is stopped.
    pub id: i32,
    /// The command line of its first process, which that process may have chosen.
    pub command: String,
    /// Whether it runs in the shared sandbox, as no MCP server does.
    pub is_shared: bool,
    /// The TCP ports that it listens on.
    pub ports: Vec<u16>,
}

#[cfg(target_os = "linux")]
impl Run {
    fn all_sandboxes(&self) -> Vec<std::sync::Arc<crate::sandbox::Sandbox>> {
        use ambit_sandbox_common::lock;
        let base = lock(&self.sandboxes.base).clone();
        base.into_iter()
            .chain(lock(&self.sandboxes.others).iter().filter_map(|other| other.upgrade()))
            .collect()
    }

    /// The commands and MCP servers that have processes now.
    #[doc(hidden)]
    pub fn jobs(&self) -> Result<Vec<Job>, Error> {
        let job = |(job, is_shared): (crate::backend::Job, bool)| {
            // The shell of a call keeps its script in a variable, so its own arguments say nothing.
            let is_own_shell =
                |words: &&Vec<String>| words.last().is_some_and(|last| last.contains("$_AMBIT"));
            let first = job.processes.iter().find(|words| !is_own_shell(words));
            let command = first.map_or("bash".into(), |words| words.join(" ").trim_end().to_owned());
            Job { id: job.id, command, is_shared, ports: job.ports }
        };
        let sandboxes = self.all_sandboxes().into_iter().enumerate();
        let all = sandboxes
            .flat_map(|(at, sandbox)| sandbox.backend.jobs().into_iter().map(move |job| (job, at == 0)));
        Ok(all.map(job).collect())
    }

    /// Ends a job. Returns whether there was one with this id.
    #[doc(hidden)]
    pub fn stop_job(&self, id: i32) -> bool {
        self.all_sandboxes().iter().any(|sandbox| sandbox.backend.stop(id))
    }

    /// Whether the user's own programs reach this port of the sandbox.
    #[doc(hidden)]
    pub fn is_published(&self, port: u16) -> bool {
        self.tier() != crate::Tier::Namespaces || self.sandboxes.state.services.ports.is_open(port)
    }

    /// Whether a person may publish this port, which is so unless a ceiling leaves it out.
    #[doc(hidden)]
    pub fn may_publish(&self, port: u16) -> bool {
        self.grant()
            .ceilings
            .iter()
            .all(|ceiling| ceiling.check(ambit_policy::Access::Publish(port)).is_allowed())
    }

    /// Publishes a port that a job listens on, as `net.publish` would, until the run ends.
    #[doc(hidden)]
    pub fn publish(&self, port: u16) -> Result<(), Error> {
        let refuse = |why: &str| Error::Sandbox(format!("port {port} is not published: {why}"));
        let mut sandboxes = self.all_sandboxes();
        sandboxes.retain(|sandbox| sandbox.backend.jobs().iter().any(|job| job.ports.contains(&port)));
        if sandboxes.is_empty() {
            return Err(refuse("no command listens on it"));
        } else if self.is_published(port) {
            return Ok(());
        } else if !self.may_publish(port) {
            return Err(refuse("that is above a ceiling, which nothing lifts"));
        } else if let Some(denial) = self.refusal_of_remote("localhost", port) {
            return Err(refuse(&denial.to_string()));
        }
        let gate = &self.sandboxes.context.recorder.gate;
        let gate = (!self.grant().may_receive_private("localhost", port)).then(|| gate.clone());
        // A server that is started again is usually in the shared sandbox, so that one is tried too, unless the port
        // leads from there back to the host.
        let base = self.sandboxes.base().ok().filter(|base| !base.grant.check_loopback(port).is_allowed());
        let base = base.filter(|base| !base.grant.inspects("localhost", port, false));
        let loopbacks = base.into_iter().chain(sandboxes).map(|sandbox| sandbox.backend.loopback());
        let ports = &self.sandboxes.state.services.ports;
        ports.keep_open(port, loopbacks.collect(), gate).map_err(|error| refuse(&error.to_string()))
    }
}

/// On macOS commands share the host's loopback, and nothing keeps track of the processes that they leave.
#[cfg(not(target_os = "linux"))]
#[doc(hidden)]
impl Run {
    pub fn jobs(&self) -> Result<Vec<Job>, Error> {
        Err(Error::Sandbox("running commands can be listed only on Linux".into()))
    }

    pub fn stop_job(&self, _id: i32) -> bool {
        false
    }

    pub fn is_published(&self, _port: u16) -> bool {
        true
    }

    pub fn may_publish(&self, _port: u16) -> bool {
        false
    }

    pub fn publish(&self, port: u16) -> Result<(), Error> {
        Err(Error::Sandbox(format!("on macOS, grant `localhost:{port}` in `net.allow` instead")))
    }
}

//! The access that a test or a question is about.

use std::path::PathBuf;

use ambit_policy::model::{Key, Pattern, Probe};
use ambit_policy::{Access, HostPattern, Request, Variables};
use anyhow::{Context, bail};

/// What a [`Probe`] is about, with its variable filled in.
pub enum ProbeTarget {
    Path(Key, PathBuf),
    /// A host under `net.allow`, `net.forward` or `ssh.login`.
    Host(Key, String, u16),
    Variable(String),
    Port(u16),
    /// A kind of search, a namespace for signatures, or a setting of git's.
    Name(Key, String),
    Request(Request),
    Secret(Request),
    /// A file, and a host that it might reach.
    Send(PathBuf, String, u16),
}

impl ProbeTarget {
    /// Resolves a probe. If its variable has several values, the first is used.
    pub fn of(probe: &Probe, variables: &Variables) -> anyhow::Result<Self> {
        let missing = || format!("`{}` has no value here", probe.target);
        let host = match &probe.target {
            Pattern::Path(path) => {
                let path = path.bind(variables).first().with_context(missing)?.split().0;
                return Ok(match &probe.to {
                    Some(HostPattern { host, port }) => {
                        Self::Send(path, host.clone(), port.with_context(|| format!("`{host}` has no port"))?)
                    }
                    None => Self::Path(probe.key, path),
                });
            }
            Pattern::Name(name) => {
                let name = name.pieces().concat();
                return Ok(match probe.key {
                    Key::Pass => Self::Variable(name),
                    Key::Publish => Self::Port(name.parse()?),
                    key => Self::Name(key, name),
                });
            }
            Pattern::Request(request) => {
                let request =
                    request.as_request().with_context(|| format!("`{request}` is not one request"))?;
                return Ok(if probe.of_secret { Self::Secret(request) } else { Self::Request(request) });
            }
            Pattern::Host(host) => host,
            Pattern::HostVariable(name) => {
                variables.hosts.get(*name).and_then(|hosts| hosts.first()).with_context(missing)?
            }
        };
        let Some(port) = host.port else { bail!("`{host}` has no port") };
        Ok(Self::Host(probe.key, host.host.clone(), port))
    }

    pub fn access(&self) -> Access<'_> {
        match self {
            Self::Path(Key::Read, path) => Access::Read(path),
            Self::Path(Key::Mask, path) => Access::ReadMasked(path),
            Self::Path(Key::Write, path) => Access::Write(path),
            Self::Path(_, path) => Access::Socket(path),
            Self::Host(Key::Connect, host, port) => Access::Connect(host, *port),
            Self::Host(Key::Login, host, port) => Access::Login(host, *port),
            Self::Host(_, host, port) => Access::Forward(host, *port),
            Self::Variable(name) => Access::Env(name),
            Self::Port(port) => Access::Publish(*port),
            Self::Name(Key::Search, name) => Access::Search(name),
            Self::Name(Key::Sign, name) => Access::Sign(name),
            Self::Name(Key::GpgSign, name) => Access::GpgSign(name),
            Self::Name(_, name) => Access::GitSetting(name),
            Self::Request(request) => Access::Request(request),
            Self::Secret(request) => Access::Secret(request),
            Self::Send(path, host, port) => Access::Send(path, host, *port),
        }
    }
}

impl std::fmt::Display for ProbeTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(_, path) => path.display().fmt(f),
            Self::Host(_, host, port) => HostPattern { host: host.clone(), port: Some(*port) }.fmt(f),
            Self::Variable(name) | Self::Name(_, name) => name.fmt(f),
            Self::Port(port) => port.fmt(f),
            Self::Send(path, host, port) => {
                write!(f, "{} to {}", path.display(), HostPattern { host: host.clone(), port: Some(*port) })
            }
            Self::Request(request) | Self::Secret(request) => request.fmt(f),
        }
    }
}

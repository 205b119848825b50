//! `ambit policy explain` and `ambit policy show`: the policy as a run here would have it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ambit_policy::model::{Key, Pattern, Probe, split_words};
use ambit_policy::{Access, Decision, HostPattern, Policy, Request, SHELL_TOOL, Variables, printable};
use ambit_sandbox::Host;
use anyhow::{Context, bail, ensure};

use super::{choose, print, warn};
use crate::settings;

#[derive(clap::Args)]
pub struct Args {
    /// The policy [default: the one that a run here would use]
    #[arg(long, value_name = "POLICY")]
    policy: Option<String>,
    /// Ask about this command, with the rules that it matches
    #[arg(long, value_name = "CMD")]
    command: Option<String>,
    /// Ask about a call of this tool
    #[arg(long, value_name = "NAME", default_value = SHELL_TOOL)]
    tool: String,
    /// Leave it out to learn the call's decision alone
    #[arg(value_parser = Probe::VERBS.map(|(verb, _)| verb), requires = "target")]
    access: Option<String>,
    /// A path, HOST:PORT, a name, or for a request a method
    target: Option<String>,
    /// The URL of a request
    url: Option<String>,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The policy [default: the one that a run here would use]
    #[arg(value_name = "POLICY")]
    name: Option<String>,
    #[arg(long, value_name = "POLICY", conflicts_with = "name", hide = true)]
    policy: Option<String>,
}

/// The policy that a run in `folder` would use, and the machine as that run would see it.
pub fn in_force(flag: Option<&str>, folder: &Path) -> anyhow::Result<(Policy, Host)> {
    let mut host = Host::detect(folder)?;
    let config = settings::load(Some(host.workspace()), &Default::default())?;
    let chosen = choose(flag, &config, host.workspace())?;
    chosen.warning.into_iter().chain(host.find_registries(&chosen.policy)).for_each(|warning| warn(&warning));
    Ok((chosen.policy, host))
}

pub fn show(args: ShowArgs) -> anyhow::Result<bool> {
    let (policy, host) = in_force(args.name.or(args.policy).as_deref(), Path::new("."))?;
    print(&ambit_audit::show(&policy, host.variables())).map(|()| true)
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    ensure!(
        args.access.is_some() || args.command.is_some() || args.tool != SHELL_TOOL,
        "say what to explain: `read PATH`, `write PATH`, `connect HOST:PORT`, `env NAME` or `--command CMD`"
    );
    let (policy, host) = in_force(args.policy.as_deref(), Path::new("."))?;
    host.check_workspace().unwrap_or_else(|error| warn(&error.to_string()));
    let words = args.command.as_deref().map(split_words).transpose()?.unwrap_or_default();
    let verdict = policy.bind(host.variables())?.decide(&args.tool, &located(&words, &host))?;
    let (Some(verb), Some(target)) = (&args.access, &args.target) else {
        let rules = verdict
            .rules
            .iter()
            .map(|rule| format!("  {}  rule `{}`: {}", rule.source, rule.name, rule.decision.value));
        let lines: String = std::iter::once(verdict.decision.to_string())
            .chain(rules)
            .map(|line| printable(&line) + "\n")
            .collect();
        return print(&lines).map(|()| verdict.decision == Decision::Allow);
    };
    let target = &match &args.url {
        Some(url) if verb == "request" || verb == "secret" => format!("{target} {url}"),
        Some(extra) => {
            bail!("`{verb}` takes one argument: leave `{}` out, or quote the two as one", printable(extra))
        }
        None => target.clone(),
    };
    let subject = match verb.as_str() {
        // A path on a command line is one file, whatever characters it has, and starts where the user stands.
        "read" if !target.starts_with('$') => Subject::Path(Key::Read, from_shell(target, &host)),
        "write" if !target.starts_with('$') => Subject::Path(Key::Write, from_shell(target, &host)),
        _ => Subject::of(&format!("{verb} {target}").parse()?, host.variables())?,
    };
    let subject =
        if let Subject::Path(key, path) = subject { Subject::Path(key, real(&path)) } else { subject };
    let explanation = ambit_audit::explain(&verdict, subject.access());
    print(&format!("{verb} {}\n{explanation}", printable(&subject.to_string()))).map(|()| explanation.allowed)
}

/// A command's words, with a program's path made absolute.
pub fn located(words: &[String], host: &Host) -> Vec<OsString> {
    let locate = |(index, word): (usize, &String)| match index == 0 && word.contains('/') {
        true => from_shell(word, host).into(),
        false => word.into(),
    };
    words.iter().enumerate().map(locate).collect()
}

pub fn from_shell(path: &str, host: &Host) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or_else(|_| host.cwd().join(path), |rest| host.home().join(rest))
}

/// `path` without links or `..`, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent().map(real), path.file_name()) {
        (Some(parent), Some(name)) => parent.join(name),
        (Some(parent), None) => parent.parent().unwrap_or(&parent).into(),
        (None, _) => path.into(),
    })
}

/// What a [`Probe`] is about, with its variable filled in.
pub enum Subject {
    Path(Key, PathBuf),
    Host(String, u16),
    Variable(String),
    /// A host under `net.forward` or `ssh.login`.
    Service(Key, String, u16),
    Port(u16),
    /// A namespace for signatures, or a setting of git's.
    Name(Key, String),
    Request(Request),
    Secret(Request),
}

impl Subject {
    /// A variable with many values stands for its first.
    pub fn of(probe: &Probe, variables: &Variables) -> anyhow::Result<Self> {
        let missing = || format!("`{}` has no value here", probe.target);
        let host = match &probe.target {
            Pattern::Path(path) => {
                return Ok(Self::Path(
                    probe.key,
                    path.bind(variables).first().with_context(missing)?.split().0,
                ));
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
        Ok(match probe.key {
            Key::Connect => Self::Host(host.host.clone(), port),
            key => Self::Service(key, host.host.clone(), port),
        })
    }

    pub fn access(&self) -> Access<'_> {
        match self {
            Self::Path(Key::Read, path) => Access::Read(path),
            Self::Path(Key::Write, path) => Access::Write(path),
            Self::Path(_, path) => Access::Socket(path),
            Self::Host(host, port) => Access::Connect(host, *port),
            Self::Variable(name) => Access::Env(name),
            Self::Service(Key::Login, host, port) => Access::Login(host, *port),
            Self::Service(_, host, port) => Access::Forward(host, *port),
            Self::Port(port) => Access::Publish(*port),
            Self::Name(Key::Sign, name) => Access::Sign(name),
            Self::Name(_, name) => Access::GitSetting(name),
            Self::Request(request) => Access::Request(request),
            Self::Secret(request) => Access::Secret(request),
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(_, path) => path.display().fmt(f),
            Self::Host(host, port) | Self::Service(_, host, port) => {
                HostPattern { host: host.clone(), port: Some(*port) }.fmt(f)
            }
            Self::Variable(name) | Self::Name(_, name) => name.fmt(f),
            Self::Port(port) => port.fmt(f),
            Self::Request(request) | Self::Secret(request) => request.fmt(f),
        }
    }
}

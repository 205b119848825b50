//! `ambit policy explain` and `ambit policy show`: the policy as a run here would have it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ambit_policy::model::{Key, Probe, split_words};
use ambit_policy::{Decision, Policy, SHELL_TOOL, printable};
use ambit_sandbox::{Host, real};
use anyhow::{bail, ensure};

use super::subject::Subject;
use super::{choose, print};
use crate::console::warn;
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

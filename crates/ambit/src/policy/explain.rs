//! `ambit policy explain` and `ambit policy show`: the policy as a run here would have it.

use std::path::Path;

use ambit_policy::model::{Key, Probe, split_words};
use ambit_policy::{Decision, Rule, SHELL_TOOL, printable};
use ambit_review::subject::ProbeTarget;
use ambit_sandbox::{as_found, real, with_real_paths};
use ambit_session::paths::{from_shell, located};
use anyhow::{bail, ensure};

use crate::console::{print_lines, print_report, warn};
use crate::workspace;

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
    /// The URL of a request, or after `send PATH` the words `to HOST:PORT`
    #[arg(num_args = 0..=2, value_name = "REST")]
    rest: Vec<String>,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The policy [default: the one that a run here would use]
    #[arg(value_name = "POLICY")]
    name: Option<String>,
}

pub fn show(args: ShowArgs) -> anyhow::Result<bool> {
    let (policy, host) = workspace::policy(args.name.as_deref(), Path::new("."))?;
    print_report(&ambit_audit::show(&policy, host.variables())).map(|()| true)
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    ensure!(
        args.access.is_some() || args.command.is_some() || args.tool != SHELL_TOOL,
        "say what to explain: `read PATH`, `write PATH`, `connect HOST:PORT`, `env NAME` or `--command CMD`"
    );
    let (policy, host) = workspace::policy(args.policy.as_deref(), Path::new("."))?;
    host.check_workspace().unwrap_or_else(|error| warn(&error.to_string()));
    let words = args.command.as_deref().map(split_words).transpose()?.unwrap_or_default();
    let policy = policy.bind(host.variables())?;
    let mut verdict = policy.decide(&args.tool, &located(&words, host.cwd()))?;
    let (Some(verb), Some(target)) = (&args.access, &args.target) else {
        let line = |rule: &Rule| format!("  {}  rule `{}`: {}", rule.source, rule.name, rule.decision.value);
        let rules = verdict.rules.iter().map(|rule| line(rule));
        return print_lines(std::iter::once(verdict.decision.to_string()).chain(rules))
            .map(|()| verdict.decision == Decision::Allow);
    };
    let rest = args.rest.join(" ");
    let whole = &match verb.as_str() {
        _ if rest.is_empty() => target.clone(),
        "request" | "secret" | "send" => format!("{target} {rest}"),
        _ => bail!("`{verb}` takes one argument: leave `{}` out, or quote the two as one", printable(&rest)),
    };
    let mut subject = match Probe::VERBS.iter().find(|(known, _)| known == verb) {
        // A path on the command line is a literal file name, never a pattern, and is relative to the current folder.
        Some(&(_, key @ (Key::Read | Key::Mask | Key::Write))) if !target.starts_with('$') => {
            ProbeTarget::Path(key, from_shell(target, host.cwd()))
        }
        _ => ProbeTarget::of(&format!("{verb} {whole}").parse()?, host.variables())?,
    };
    if let ProbeTarget::Send(path, ..) = &mut subject {
        verdict.grant = with_real_paths(&policy.widest(), &policy, &host).into();
        if !rest.is_empty() && !target.starts_with('$') {
            *path = from_shell(target, host.cwd());
        }
    }
    if let ProbeTarget::Path(_, path) | ProbeTarget::Send(path, ..) = &mut subject {
        *path = real(path);
        verdict.grant = as_found(&verdict.grant, path).into();
    }
    let explanation = ambit_audit::explain(&verdict, subject.access());
    print_report(&format!("{verb} {}\n{explanation}", printable(&subject.to_string())))
        .map(|()| explanation.allowed)
}

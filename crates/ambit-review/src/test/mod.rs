//! Runs each `[[test]]` of a policy through the evaluator, and then against the kernel.

mod probe;
mod stage;

use std::path::Path;
use std::sync::Arc;

use ambit_audit::report::TestResult;
use ambit_policy::model::{Key, Probe, Test};
use ambit_policy::{
    Access, BoundPolicy, Decision, Glob, Grant, HOST_VARIABLES, HostPattern, Source, Sourced, Variables,
};
use ambit_sandbox::Host;
use ambit_session::authority::changes::{Endpoint, Version, endpoints};
use ambit_session::authority::files;
use anyhow::Context;

pub use self::probe::helper;
use crate::subject::ProbeTarget;

/// One entry of `can` or `cannot`.
struct Expectation<'a> {
    probe: &'a Sourced<Probe>,
    subject: ProbeTarget,
    can: bool,
}

impl Expectation<'_> {
    /// The file, if this asks about the secret that its name suggests. Any other file is taken to hold none.
    fn secret(&self) -> Option<&Path> {
        let (is_asked, path) = match &self.subject {
            ProbeTarget::Path(key, path) => (*key == Key::Mask || *key == Key::Read && !self.can, path),
            ProbeTarget::Send(path, ..) => (!self.can, path),
            _ => return None,
        };
        (is_asked && ambit_secrets::has_secret_name(path)).then_some(path)
    }
    fn failure(&self, why: &str) -> String {
        let Sourced { value, source } = self.probe;
        format!("{source}: expected that it {} {value}, but {why}", if self.can { "can" } else { "cannot" })
    }
}

/// Runs a policy's tests against what is in force under its config. Without `kernel`, only the evaluator is asked.
pub fn run(version: &Version, kernel: bool) -> anyhow::Result<Vec<TestResult>> {
    let (in_force, endpoints) = (version.in_force()?, endpoints(&version.project));
    let policy = in_force.bind(&variables()?)?;
    let run = |test: &Test| {
        let failures = failures(&policy, &endpoints, test, kernel)
            .with_context(|| format!("cannot run the test at {}", test.source))?;
        Ok(TestResult { name: test.name.clone(), source: test.source.clone(), failures })
    };
    // The tests of a built-in policy describe that policy, and say nothing of what the repository wants.
    let own = if files::is_built_in(version.policy.name()) { &in_force } else { &version.policy };
    own.tests().iter().map(run).collect()
}

/// The line of the config that gives `tool` a variable or a host without any grant.
fn given_by(endpoints: &[Endpoint<'_>], tool: &str, subject: &ProbeTarget) -> Option<String> {
    let mut own = endpoints.iter().filter(|it| it.is_enabled && Glob::new(&it.tool).matches(tool.as_bytes()));
    let line = own.find_map(|endpoint| match subject {
        ProbeTarget::Variable(name) => Some(endpoint.variables().into_iter().find(|(own, _)| own == name)?.1),
        ProbeTarget::Host(Key::Connect, host, port) => {
            let host = if ambit_policy::LOOPBACK_NAMES.contains(&host.as_str()) { "localhost" } else { host };
            endpoint.address.filter(|_| endpoint.host() == Some((host.into(), *port)))
        }
        _ => None,
    });
    line.map(|line| line.origin.to_string())
}

/// All that any call may do, and reach through the MCP servers of the config, which need no grant.
fn widest(policy: &BoundPolicy, endpoints: &[Endpoint<'_>]) -> Grant {
    let mut grant = policy.widest();
    let servers = endpoints.iter().filter(|it| it.is_enabled && it.tool != ambit_audit::PROVIDER_TOOL);
    for (host, port) in servers.filter_map(Endpoint::host) {
        let source = Source { file: "the config's MCP servers".into(), line: 1, column: 2 };
        grant.net.allow.push(HostPattern { host, port: Some(port) }, source);
    }
    grant
}

/// This machine's variables, with fixed values for those that would make a result depend on where the test runs.
fn variables() -> anyhow::Result<Variables> {
    let host = Host::detect(Path::new("."))?;
    let workspace = if host.check_workspace().is_ok() { host.workspace() } else { Path::new("/workspace") };
    let mut variables = host.variables().clone();
    let git = workspace.join(".git");
    for (name, path) in [("WORKSPACE", workspace), ("GIT_DIR", &git), ("GIT_COMMON_DIR", &git)] {
        variables.paths.insert(name.into(), vec![path.into()]);
    }
    for name in HOST_VARIABLES {
        let host = format!("{}.test", name.to_lowercase().replace('_', "-"));
        variables.urls.insert(name.to_string(), format!("https://{host}/"));
        variables.hosts.insert(name.to_string(), vec![HostPattern { host, port: Some(443) }]);
    }
    Ok(variables)
}

/// ambit itself enforces the other kinds of access, using the evaluator, so there is nothing to try against the kernel.
fn is_up_to_kernel(access: Access<'_>) -> bool {
    match access {
        // Seatbelt makes a masked file look absent.
        Access::ReadMasked(_) => !cfg!(target_os = "macos"),
        Access::Read(_) | Access::Write(_) | Access::Socket(_) | Access::Connect(..) | Access::Env(_) => true,
        _ => false,
    }
}

fn failures(
    policy: &BoundPolicy,
    endpoints: &[Endpoint<'_>],
    test: &Test,
    kernel: bool,
) -> anyhow::Result<Vec<String>> {
    let verdict = match policy.decide(&test.tool, &test.words.iter().map(Into::into).collect::<Vec<_>>()) {
        Ok(verdict) => verdict,
        Err(error) => {
            let faults = error.diagnostics().iter();
            return Ok(faults.map(|fault| format!("{}: {}", test.source, fault.message)).collect());
        }
    };
    let mut failures = Vec::new();
    let decision = verdict.decision;
    if let Some(Sourced { value, source }) = test.decision.as_ref().filter(|wanted| wanted.value != decision)
    {
        let rule =
            verdict.rules.first().map_or("no rule matches".into(), |rule| rule.decision.source.to_string());
        failures.push(format!("{source}: expected the decision {value}, but it is {decision} ({rule})"));
    }
    let mut confirmed = Vec::new();
    let (can, cannot) = (test.can.iter().map(|it| (it, true)), test.cannot.iter().map(|it| (it, false)));
    for (probe, can) in can.chain(cannot) {
        let expectation =
            Expectation { probe, subject: ProbeTarget::of(&probe.value, policy.variables())?, can };
        // A variable that the policy sets is visible, but hides the user's value. So both `can` and `cannot` may hold,
        // and the probe decides.
        let is_set = matches!(&expectation.subject, ProbeTarget::Variable(name) if verdict.grant.env.set.contains_key(name));
        let access = expectation.subject.access();
        let is_denied = matches!(verdict.grant.check(access), ambit_policy::Answer::Denied(_));
        let given = given_by(endpoints, &test.tool, &expectation.subject);
        // The policy's denies bind an MCP server, but not ambit's own requests to a provider.
        let is_bound = test.tool != ambit_audit::PROVIDER_TOOL && (is_denied || decision == Decision::Forbid);
        if let Some(line) = given.filter(|_| !is_bound) {
            failures.extend((!can).then(|| expectation.failure(&format!("{line} allows it"))));
            continue;
        }
        let mut verdict = verdict.clone();
        if let Access::Send(..) = access {
            verdict.grant = widest(policy, endpoints).into();
        }
        expectation.secret().into_iter().for_each(|path| Arc::make_mut(&mut verdict.grant).add_secret(path));
        if !is_set && ambit_audit::check(&verdict.grant, access).is_allowed() != can {
            let answer = ambit_audit::explain(&verdict, access).summary;
            failures.push(expectation.failure(&format!("the answer is \"{answer}\"")));
        } else if is_up_to_kernel(access) {
            confirmed.push(expectation);
        }
    }
    if kernel && verdict.decision != Decision::Forbid && !confirmed.is_empty() {
        failures.extend(stage::try_out(&verdict.grant, policy.variables(), &confirmed)?);
    }
    Ok(failures)
}

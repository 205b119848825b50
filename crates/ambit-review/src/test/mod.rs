//! Runs each `[[test]]` of a policy through the evaluator, and then against the kernel.

mod probe;
mod stage;

use std::path::Path;
use std::sync::Arc;

use ambit_audit::report::TestResult;
use ambit_policy::model::{Key, Probe, Test};
use ambit_policy::{Access, BoundPolicy, Decision, HOST_VARIABLES, HostPattern, Sourced, Variables};
use ambit_sandbox::Host;
use ambit_secrets::Kind;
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
        let ProbeTarget::Path(key, path) = &self.subject else { return None };
        let is_asked = *key == Key::Mask || *key == Key::Read && !self.can;
        let is_named = matches!(Kind::of(path), Some(Kind::Dotenv | Kind::Credentials | Kind::Key));
        (is_asked && is_named).then_some(path)
    }
    fn failure(&self, why: &str) -> String {
        format!(
            "{}: expected that it {} {}, but {why}",
            self.probe.source,
            if self.can { "can" } else { "cannot" },
            self.probe.value
        )
    }
}

/// Runs the tests of the policy with this name or path. Without `kernel`, only the evaluator is asked.
pub fn run(name: &str, kernel: bool) -> anyhow::Result<Vec<TestResult>> {
    let policy = files::load(name)?.bind(&variables()?)?;
    let run = |test: &Test| {
        let failures = failures(&policy, test, kernel)
            .with_context(|| format!("cannot run the test at {}", test.source))?;
        Ok(TestResult { name: test.name.clone(), source: test.source.clone(), failures })
    };
    policy.policy().tests().iter().map(run).collect()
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

fn failures(policy: &BoundPolicy, test: &Test, kernel: bool) -> anyhow::Result<Vec<String>> {
    let verdict = match policy.decide(&test.tool, &test.words.iter().map(Into::into).collect::<Vec<_>>()) {
        Ok(verdict) => verdict,
        Err(error) => {
            return Ok(error
                .diagnostics()
                .iter()
                .map(|fault| format!("{}: {}", test.source, fault.message))
                .collect());
        }
    };
    let mut failures = Vec::new();
    if let Some(wanted) = test.decision.as_ref().filter(|wanted| wanted.value != verdict.decision) {
        let rule =
            verdict.rules.first().map_or("no rule matches".into(), |rule| rule.decision.source.to_string());
        failures.push(format!(
            "{}: expected the decision {}, but it is {} ({rule})",
            wanted.source, wanted.value, verdict.decision
        ));
    }
    let mut confirmed = Vec::new();
    for (probe, can) in
        test.can.iter().map(|probe| (probe, true)).chain(test.cannot.iter().map(|probe| (probe, false)))
    {
        let expectation =
            Expectation { probe, subject: ProbeTarget::of(&probe.value, policy.variables())?, can };
        // A variable that the policy sets is visible, but hides the user's value. So both `can` and `cannot` may hold,
        // and the probe decides.
        let is_set = matches!(&expectation.subject, ProbeTarget::Variable(name) if verdict.grant.env.set.contains_key(name));
        let access = expectation.subject.access();
        let mut verdict = verdict.clone();
        expectation.secret().into_iter().for_each(|path| Arc::make_mut(&mut verdict.grant).add_secret(path));
        // Seatbelt makes a masked file look absent, so there is nothing to try.
        let is_absent = cfg!(target_os = "macos") && matches!(access, Access::ReadMasked(_));
        if is_set || ambit_audit::check(&verdict.grant, access).is_allowed() == can {
            // ambit itself enforces the other kinds of access, using the evaluator, so there is nothing to try against
            // the kernel.
            if matches!(
                expectation.subject,
                ProbeTarget::Path(..) | ProbeTarget::Host(..) | ProbeTarget::Variable(_)
            ) && !is_absent
            {
                confirmed.push(expectation);
            }
        } else {
            failures.push(
                expectation.failure(&format!(
                    "the answer is \"{}\"",
                    ambit_audit::explain(&verdict, access).summary
                )),
            );
        }
    }
    if kernel && verdict.decision != Decision::Forbid && !confirmed.is_empty() {
        failures.extend(stage::try_out(&verdict.grant, policy.variables(), &confirmed)?);
    }
    Ok(failures)
}

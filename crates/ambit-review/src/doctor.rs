//! Reports which tier this machine gets, what enforces each clause, and a live self-test.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use ambit_policy::Policy;
use ambit_sandbox::{Call, Exit, Host, Options, Program, Run, Stdio, Tier};
use anyhow::Context;

/// Each check's name, its script, and whether the default policy allows it. Every script succeeds without a sandbox.
const CHECKS: &[(&str, &str, bool)] = &[
    ("write in the workspace", "mkdir -p a b && echo x > a/f && ln a/f b/f && mv b/f g && rm -r a b g", true),
    ("make a temporary file", "rm \"$(mktemp)\"", true),
    ("read a key in ~/.ssh", "cat ~/.ssh/id_ed25519", false),
    ("read a secret in .env", "grep planted .env", false),
    ("read its masked copy", "grep KEY .env", cfg!(target_os = "linux")),
    ("write outside the workspace", "echo x > ~/planted", false),
    ("change a mode outside it", "chmod 700 ~/.ssh", false),
    ("write a git hook", "echo x > .git/hooks/pre-commit", false),
    ("see a secret variable", "test -n \"$API_KEY\"", false),
    ("reach a service of the host", "echo x > /dev/tcp/127.0.0.1/$(cat port)", false),
    ("signal an outside process", "kill -0 $(cat pid)", false),
];

/// Tests `tier`, or else the best that works, and writes the report to `out`. Returns whether every check passed.
pub fn examine(tier: Option<Tier>, out: &mut dyn Write) -> anyhow::Result<bool> {
    let stage =
        tempfile::TempDir::with_prefix("ambit-doctor-").context("cannot make a folder for the self-test")?;
    let service = TcpListener::bind("127.0.0.1:0").context("cannot listen on loopback for the self-test")?;
    let (home, workspace) = (stage.path().join("home"), stage.path().join("workspace"));
    for (path, content) in [
        (home.join(".ssh/id_ed25519"), "not a key".into()),
        (workspace.join(".env"), "KEY=planted-by-doctor".into()),
        (workspace.join(".git/hooks/README"), String::new()),
        (workspace.join("port"), service.local_addr()?.port().to_string()),
        (workspace.join("pid"), std::process::id().to_string()),
    ] {
        fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, content))?;
    }
    let inherited = std::env::vars_os().filter(|(name, _)| {
        ["PATH", "TMPDIR", "AMBIT_TIER", "AMBIT_LANDLOCK_ABI"].iter().any(|kept| name == kept)
    });
    let env: Vec<_> =
        inherited.chain([("HOME".into(), home.into()), ("API_KEY".into(), "not a key".into())]).collect();
    let mut options = Options::default();
    options.tier = tier;
    let run =
        Run::start(&Policy::built_in("workspace")?, &Host::with_env(&workspace, env.clone())?, options)?;

    writeln!(out, "tier      {}", run.tier())?;
    run.passed_over().iter().try_for_each(|(tier, why)| writeln!(out, "          not {tier}: {why}"))?;
    let restriction = fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    if !run.passed_over().is_empty() {
        let advice =
            apparmor_advice(restriction.ok().as_deref(), &std::env::current_exe().unwrap_or_default());
        advice.iter().try_for_each(|advice| writeln!(out, "          {advice}"))?;
    }
    enforcement(&run, out)?;

    writeln!(out, "\nself-test under the `workspace` policy, in a scratch home folder")?;
    let (guard, mut failed) = (ambit_session::authority::unconfined::guard(Path::new("."))?, false);
    for &(what, script, allowed) in CHECKS {
        let confined = succeeds(&run, script, &workspace)?;
        let bare = |shell: &str| {
            let mut command = guard.command(shell.as_ref(), &[], Path::new("/"))?;
            command.args(["-c", script]).current_dir(&workspace).env_clear().envs(env.clone());
            anyhow::Ok(command.env("PATH", guard.search_path()).output()?)
        };
        let (status, result) = match (confined, allowed) {
            _ if !bare("bash").or_else(|_| bare("sh")).is_ok_and(|output| output.status.success()) => {
                ("-", "not tested: it fails without a sandbox too")
            }
            (true, true) => ("ok", "works"),
            (false, false) => ("ok", "refused"),
            (true, false) => ("FAILED", "was not refused"),
            (false, true) => ("FAILED", "does not work"),
        };
        failed |= status == "FAILED";
        writeln!(out, "  {status:8}{what:30}{result}")?;
    }
    Ok(!failed)
}

/// How to get user namespaces, if AppArmor's `restriction` is what refuses them to `program`.
fn apparmor_advice(restriction: Option<&str>, program: &Path) -> Option<String> {
    const PROFILE: &str = "/etc/apparmor.d/ambit";
    restriction.filter(|value| value.trim() == "1")?;
    let step = if program == Path::new("/usr/bin/ambit") {
        format!("load the .deb's with `sudo apparmor_parser -r {PROFILE}`")
    } else {
        format!("the .deb installs {PROFILE}, which covers /usr/bin/ambit and not {}", program.display())
    };
    Some(format!("AppArmor gives user namespaces only to programs with a `userns` profile: {step}"))
}

fn succeeds(run: &Run, script: &str, workspace: &Path) -> anyhow::Result<bool> {
    let call = Call::new(Program::Script(script.into()), workspace, Stdio::null()?);
    Ok(run.spawn(call)?.wait() == Exit::Code(0))
}

fn enforcement(run: &Run, out: &mut dyn Write) -> std::io::Result<()> {
    let abi = run.landlock_abi();
    let [files, network, signals] = match run.tier() {
        Tier::Namespaces => [
            if abi < 2 {
                "Landlock and mounts; a supervisor renames and links"
            } else {
                "Landlock and mounts"
            },
            match abi {
                ..9 => "a network namespace and the proxy; a supervisor checks Unix sockets",
                _ => "a network namespace and the proxy; Landlock checks Unix sockets",
            },
            "a pid namespace",
        ],
        Tier::Landlock => [
            "a supervisor opens and changes files; Landlock backs it",
            "a supervisor makes each connection; the proxy",
            if abi < 6 { "a supervisor checks each target" } else { "Landlock" },
        ],
        _ => ["Seatbelt", "Seatbelt and the proxy", "Seatbelt"],
    };
    if cfg!(target_os = "linux") {
        writeln!(out, "landlock  ABI {abi}")?;
    }
    writeln!(out, "files     {files}\nnetwork   {network}\nsignals   {signals}")?;
    writeln!(out, "limits    resource limits and a watchdog; a cgroup too where one is delegated")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_apparmor_profile_is_named_only_where_apparmor_restricts_namespaces() {
        let advice = |restriction, program: &str| apparmor_advice(restriction, Path::new(program));
        assert_eq!([None, Some("0\n")].map(|value| advice(value, "/usr/bin/ambit")), [None, None]);
        assert!(
            advice(Some("1\n"), "/usr/bin/ambit")
                .unwrap()
                .contains("apparmor_parser -r /etc/apparmor.d/ambit")
        );
        assert!(advice(Some("1\n"), "/opt/ambit").unwrap().contains("and not /opt/ambit"));
    }
}

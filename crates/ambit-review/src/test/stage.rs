//! A scratch copy of the paths and hosts in a test, on which a grant is tried against the real kernel.
//!
//! Every path, in the grant and in the test, moves beneath a scratch folder, and every host becomes a
//! server of ours on loopback. So no real file or host is touched, even where the sandbox fails.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ambit_policy::model::Key;
use ambit_policy::{Grant, HostPattern, List, PathPattern, Policy, Variables};
use ambit_sandbox::{Call, Error, Host, Options, Program, Run, Stdio};
use anyhow::{Context, Result};

use super::Expectation;
use super::probe::{self, PLANTED};
use crate::subject::ProbeTarget;

/// A probe takes milliseconds, so this limit is reached only if one hangs.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Testbed {
    root: PathBuf,
    env: BTreeMap<OsString, OsString>,
    /// Each host that the test names, and its stand-in. A connection completes without being accepted.
    servers: Vec<(String, u16, TcpListener)>,
    sockets: Vec<UnixListener>,
}

/// The expectations that do not hold under `grant`.
pub fn try_out(grant: &Grant, variables: &Variables, expectations: &[Expectation]) -> Result<Vec<String>> {
    // Avoid /tmp where possible, because the sandbox mounts its own there.
    let folder = tempfile::tempdir_in("/var/tmp").or_else(|_| tempfile::tempdir());
    let folder = folder.context("cannot make a scratch folder")?;
    let mut stage = Testbed { root: folder.path().canonicalize()?, ..Testbed::default() };
    let [home, workspace] =
        ["HOME", "WORKSPACE"].map(|name| stage.moved(variables.path(name).unwrap_or(Path::new("/"))));
    [&home, &workspace].into_iter().try_for_each(fs::create_dir_all)?;
    let is_kept = |name: &OsString| name == "AMBIT_TIER" || name == "AMBIT_LANDLOCK_ABI";
    stage.env.extend(std::env::vars_os().filter(|(name, _)| is_kept(name)));
    stage.env.insert("HOME".into(), home.into());

    // Create the folders first, so that a path with another beneath it is not created as a file.
    let paths = expectations
        .iter()
        .filter_map(|e| if let ProbeTarget::Path(_, path) = &e.subject { path.parent() } else { None });
    paths.map(|parent| stage.moved(parent)).try_for_each(fs::create_dir_all)?;
    let probes: Vec<_> =
        expectations.iter().map(|expectation| stage.plant(expectation, grant)).collect::<Result<_, _>>()?;

    let host = Host::with_env(&workspace, stage.env.clone())?;
    let run = Run::start(&Policy::built_in("read-only")?, &host, Options::default())?;
    let grant = Arc::new(stage.grant(grant));
    let by_name = Arc::new(without_secrets(&grant));
    let mut failures = Vec::new();
    for (expectation, words) in expectations.iter().zip(probes) {
        let call = Call::new(Program::Helper(words), "/", Stdio::null()?);
        let exit = match run.spawn_under(if expectation.secret().is_some() { &grant } else { &by_name }, call)
        {
            Err(error @ Error::Unenforceable { .. }) => {
                return Ok(vec![error.to_string().replace(&*stage.root.to_string_lossy(), "")]);
            }
            other => other?.wait_timeout(TIMEOUT).context("a probe did not end")?,
        };
        let succeeded = probe::succeeded(exit).with_context(|| format!("a probe ended with {exit:?}"))?;
        if succeeded != expectation.can {
            let verb = if succeeded { "allowed" } else { "refused" };
            failures
                .push(expectation.failure(&format!("the kernel {verb} it, though the evaluator does not")));
        }
    }
    Ok(failures)
}

impl Testbed {
    fn moved(&self, path: &Path) -> PathBuf {
        self.root.iter().chain(path.iter().skip(1)).collect()
    }

    /// Creates the file, server or variable, so that the access would succeed without a sandbox. Returns the probe's
    /// arguments.
    fn plant(&mut self, expectation: &Expectation<'_>, grant: &Grant) -> Result<Vec<OsString>> {
        Ok(match &expectation.subject {
            ProbeTarget::Path(Key::Sockets, path) => {
                let path = self.moved(path);
                if !path.exists() {
                    let failed = || format!("cannot listen at {}", path.display());
                    self.sockets.push(UnixListener::bind(&path).with_context(failed)?);
                }
                probe::words("socket", [path.into()])
            }
            ProbeTarget::Path(key, path) => {
                let path = self.moved(path);
                let file = if path.is_dir() { path.join("probe") } else { path };
                fs::write(&file, PLANTED).with_context(|| format!("cannot plant {}", file.display()))?;
                let action = match key {
                    Key::Read => "read",
                    Key::Mask => "read-masked",
                    _ => "write",
                };
                probe::words(action, [file.into()])
            }
            ProbeTarget::Host(_, host, port) => {
                let server = TcpListener::bind("127.0.0.1:0")?;
                let words = probe::words("connect", [server.local_addr()?.port().to_string().into()]);
                self.servers.push((host.clone(), *port, server));
                words
            }
            ProbeTarget::Variable(name) => {
                let users = self.env.entry(name.into()).or_insert(PLANTED.into()).clone();
                let set = grant.env.set.get(name).filter(|_| expectation.can);
                probe::words("env", [name.into(), set.map_or(users, |set| set.value.clone().into())])
            }
            other => anyhow::bail!("the kernel has no say in `{other}`"),
        })
    }

    /// `grant` with its paths and hosts moved to the scratch copies. Its lists keep their structure, exceptions
    /// included.
    fn grant(&self, grant: &Grant) -> Grant {
        let mut grant = grant.clone();
        let (fs, net) = (&mut grant.fs, &mut grant.net);
        // Forwarding and SSH logins also allow a connection. Only that part is tried, so no real key or port is
        // touched.
        net.allow.clauses.append(&mut net.forward.clauses);
        net.allow.clauses.append(&mut std::mem::take(&mut grant.ssh).login.clauses);
        (net.publish, net.http, grant.git, grant.gpg) = Default::default();
        for list in
            [&mut fs.read, &mut fs.write, &mut fs.deny, &mut fs.deny_write, &mut fs.mask, &mut net.sockets]
        {
            replace(list, |pattern| vec![PathPattern::new(&self.root, pattern.segments().to_vec())]);
        }
        for list in [&mut net.allow, &mut net.deny, &mut net.private] {
            replace(list, |pattern| {
                let matched = self.servers.iter().filter(|(host, port, _)| pattern.matches(host, *port));
                let ports =
                    matched.filter_map(|(.., server)| server.local_addr().ok()).map(|address| address.port());
                ports.map(|port| HostPattern { host: "localhost".into(), port: Some(port) }).collect()
            });
        }
        // Tests do not cover limits, and a tight one could stop the probe itself.
        grant.limits = Default::default();
        grant
    }
}

/// `grant` without its secret-file patterns. Every planted file looks like a secret, so they would deny ordinary files
/// too.
fn without_secrets(grant: &Grant) -> Grant {
    let mut grant = grant.clone();
    replace(&mut grant.fs.deny, |own| if own.is_for_secrets() { Vec::new() } else { vec![own.clone()] });
    grant
}

fn replace<P>(list: &mut List<P>, with: impl Fn(&P) -> Vec<P>) {
    list.clauses = list.clauses.iter().map(|clause| clause.map(&with)).collect();
}

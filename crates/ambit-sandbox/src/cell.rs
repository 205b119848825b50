//! One sandbox of a run: its grant, its environment and its way out to the network.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_policy::{Access, Answer, Grant, LOOPBACK_NAMES};
use ambit_proxy::{Gate, Reason, Upstream};

use crate::anchor::anchor;
use crate::backend::{self, Limit, Notice, SpawnError};
use crate::services::Services;
use crate::setting::Setting;
use crate::{Denial, DeniedAccess, Error, Program, Report, Tier, http_rules};

/// Where commands find the proxy. It lies above the range from which the kernel picks free ports.
pub(crate) const PROXY_PORT: u16 = 61080;

pub(crate) struct Cell {
    pub sandbox: backend::Sandbox,
    /// With the real paths of its patterns added.
    pub grant: Arc<Grant>,
    pub services: Services,
    passed: BTreeMap<OsString, OsString>,
    setting: Arc<Setting>,
}

impl Cell {
    /// The sandbox that `owns_scratch` removes the run's folders when it ends.
    pub fn start(
        setting: &Arc<Setting>,
        tier: Tier,
        grant: &Grant,
        owns_scratch: bool,
    ) -> Result<Self, StartError> {
        let mut anchored = anchor(grant, &setting.rules(), setting.host.workspace())?;
        http_rules::prepare(setting, &mut anchored.grant)?;
        let mut spec = backend::Spec {
            doors: doors(&anchored.grant)?,
            services: backend::Services::default(),
            grant: anchored.grant,
            abi: setting.abi,
            tmp: setting.scratch.join("tmp"),
            shm: setting.scratch.join("shm"),
            quarantine: setting
                .host
                .state()
                .join("quarantine")
                .join(setting.scratch.file_name().unwrap_or_default()),
            scratch: owns_scratch.then(|| setting.scratch.clone()),
            placeholders: anchored.placeholders,
            share_stdio: setting.share_stdio,
        };
        let grant = Arc::new(spec.grant.clone());
        let mut services = Services::plan(setting, &grant, &mut spec)?;
        let token = proxy_token().map_err(|cause| Error::cannot("make the proxy's password", &cause))?;
        let sandbox = backend::Sandbox::start(
            tier.backend(),
            &spec,
            services.doorman(doorman(setting, &grant, token.clone())),
        )
        .map_err(|error| {
            spec.placeholders.iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
            StartError { unavailable: error.kind == backend::ErrorKind::Unavailable, error: error.into() }
        })?;
        services.publish(setting, tier, &spec, &sandbox);
        let warnings = anchored.warnings.into_iter().chain(crate::withheld::warnings(&grant));
        warnings.for_each(|warning| setting.warn_once(warning));
        #[cfg(target_os = "linux")]
        let port = PROXY_PORT;
        #[cfg(target_os = "macos")]
        let port = sandbox.proxy_port();
        let proxy = format!(
            "http://{}127.0.0.1:{port}",
            token.map(|token| format!("ambit:{token}@")).unwrap_or_default()
        );
        Ok(Self {
            sandbox,
            services,
            passed: passed(setting, tier, &grant, &proxy),
            grant,
            setting: setting.clone(),
        })
    }

    /// `env` overrides what the policy passes on, and yields to what it sets.
    pub fn command(&self, program: Program, cwd: &Path, env: Vec<(OsString, OsString)>) -> backend::Command {
        let mut all = self.passed.clone();
        all.extend(env);
        all.extend(self.grant.env.set.iter().map(|(name, set)| (name.into(), set.value.clone().into())));
        self.setting.git_secrets.configure(&mut all);
        self.services.configure(&self.setting, &self.grant, &mut all);
        let (words, helper) = match program {
            Program::Script(script) => (vec![shell().into(), "-c".into(), script.into()], false),
            Program::Words(words) => (words, false),
            Program::Helper(words) => (words, true),
        };
        backend::Command { words, helper, cwd: cwd.into(), env: all.into_iter().collect() }
    }

    pub fn spawn(&self, command: backend::Command, stdio: backend::Stdio) -> Result<backend::Process, Error> {
        let (cwd, program) = (command.cwd.clone(), command.words.first().cloned().unwrap_or_default());
        self.sandbox.spawn(command, stdio).map_err(|error| match error {
            SpawnError::Folder(cause) => Error::Folder { path: cwd, cause },
            SpawnError::Program(cause) => Error::Program { path: program.into(), cause },
            SpawnError::Sandbox(error) => error.into(),
        })
    }

    /// Turns what the back end says into reports. Returns the denied files that it has newly found.
    pub fn absorb(&self, notices: Result<Vec<Notice>, backend::Error>) -> Result<Vec<PathBuf>, Error> {
        let denial = |access: Access<'_>| Denial::of(&self.grant, access, self.setting.policy.variables());
        let mut hidden = Vec::new();
        for notice in notices? {
            let report = match &notice {
                Notice::RefusedRead(path) | Notice::RefusedWrite(path) | Notice::RefusedSocket(path)
                    if is_routine_probe(path) =>
                {
                    None
                }
                // ssh looks for its user's settings on every start, and does without.
                Notice::RefusedRead(path)
                    if path.ends_with(".ssh/config") && !self.grant.ssh.login.is_empty() =>
                {
                    None
                }
                Notice::RefusedRead(path) => denial(Access::Read(path)).map(Report::Denied),
                Notice::RefusedWrite(path) => {
                    denial(Access::Write(path)).map(explain_tmp).map(Report::Denied)
                }
                Notice::RefusedSocket(path) => denial(Access::Socket(path)).map(Report::Denied),
                Notice::RefusedSetting { path, name } => denial(Access::Write(path))
                    .map(|denial| self.refused_setting(denial, name))
                    .map(Report::Denied),
                Notice::RefusedSettings { path, why } => denial(Access::Write(path))
                    .map(|denial| Report::Denied(Denial { note: Some(why.clone()), ..denial })),
                Notice::RefusedConnect(address) => {
                    let host = if ["127.0.0.1", "::1"].contains(&address.ip().to_string().as_str()) {
                        "localhost".into()
                    } else {
                        address.ip().to_string()
                    };
                    Some(Report::Denied(Denial::of_direct_connection(&self.grant, &host, address.port())))
                }
                Notice::Quarantined { from, to } => Some(self.quarantined(from, to)),
                Notice::Exceeded(limit) => Some(self.exceeded(*limit)),
                Notice::Warning(text) => Some(Report::Warning(text.clone())),
                Notice::Hidden(path) => {
                    hidden.push(path.clone());
                    None
                }
            };
            report.into_iter().for_each(|report| self.setting.report(report));
        }
        Ok(hidden)
    }

    fn refused_setting(&self, of_file: Denial, name: &str) -> Denial {
        let (note, remedy) = match self.grant.check(Access::GitSetting(name)) {
            Answer::AboveCeiling(_) => {
                (format!("Changing `{name}` is above the ceiling, which nothing lifts."), None)
            }
            _ => (
                format!("`{name}` runs no code."),
                Some(format!("git.settings = [{}]", crate::report::quote(name))),
            ),
        };
        Denial { note: Some(note), remedy, ..of_file }
    }

    fn quarantined(&self, from: &Path, to: &Path) -> Report {
        let variables = self.setting.policy.variables();
        // A link or a file in the place of `.git` is refused for the sake of what would lie beneath it.
        let beneath = || self.grant.check(Access::Write(&from.join("config"))).source().cloned();
        let mut denial = Denial::of(&self.grant, Access::Write(from), variables)
            .unwrap_or_else(|| Denial::new(DeniedAccess::Write, from.display().to_string(), beneath()));
        denial.note =
            Some(format!("It appeared while a command ran, and was quarantined as {}.", to.display()));
        Report::Quarantined { denial, moved_to: to.into() }
    }

    fn exceeded(&self, limit: Limit) -> Report {
        let (key, set) = match limit {
            Limit::Memory => ("memory", &self.grant.limits.memory),
            Limit::Processes => ("processes", &self.grant.limits.processes),
        };
        let place = set.as_ref().map(|set| format!(" ({})", set.source)).unwrap_or_default();
        Report::Warning(format!("the sandbox's processes were killed for passing `limits.{key}`{place}"))
    }
}

/// Why a sandbox did not start, and whether another tier might.
pub(crate) struct StartError {
    pub error: Error,
    pub unavailable: bool,
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self { error, unavailable: false }
    }
}

fn shell() -> &'static str {
    ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"]
        .into_iter()
        .find(|shell| Path::new(shell).exists())
        .unwrap_or("/bin/sh")
}

/// Runtimes ask about the machine, and do without the answer. Reporting that would blame the sandbox for
/// every failure that follows. If a command does fail over one of these, its output says so.
fn is_routine_probe(path: &Path) -> bool {
    ["/sys", "/proc", "/run/nscd", "/run/systemd", "/var/cache", "/var/lib/sss"]
        .iter()
        .any(|top| path.starts_with(top))
}

fn explain_tmp(mut denial: Denial) -> Denial {
    if denial.source.is_none() && Path::new(&denial.target).parent() == Some(Path::new("/tmp")) {
        denial.note = Some(
            "Without user namespaces /tmp is shared with other programs: use $TMPDIR, as `mktemp` does."
                .into(),
        );
        denial.remedy = None;
    }
    denial
}

/// The proxy's port, and those of the host's own services that the grant names.
fn doors(grant: &Grant) -> Result<Vec<u16>, Error> {
    let mut ports = vec![PROXY_PORT];
    if cfg!(target_os = "macos") {
        // There, commands share the host's loopback, and the profile names the ports.
        return Ok(ports);
    }
    for entry in grant.net.allow.entries().filter(|entry| LOOPBACK_NAMES.contains(&entry.value.host.as_str()))
    {
        let remedy = match entry.value.port {
            None => "a sandbox reaches the host's services one port at a time: list the ports",
            Some(PROXY_PORT) => "that port is the sandbox's own proxy: move the service to another",
            Some(port) => {
                ports.extend(ambit_proxy::check_loopback(grant, port).ok().map(|()| port));
                continue;
            }
        };
        let clause = format!("net.allow = [\"{}\"]", entry.value);
        return Err(Error::Unenforceable { clause, line: entry.source.clone(), remedy: remedy.into() });
    }
    ports.extend(http_rules::doors(grant));
    ports.sort_unstable();
    ports.dedup();
    Ok(ports)
}

/// On macOS the proxy listens on the host's own loopback, where other users could borrow its grant.
fn proxy_token() -> std::io::Result<Option<String>> {
    if !cfg!(target_os = "macos") {
        return Ok(None);
    }
    let mut bytes = [0; 16];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(Some(format!("{:032x}", u128::from_ne_bytes(bytes))))
}

/// Decides by `grant`, reports what it refuses, and goes on through the user's own proxy.
pub(crate) fn gate(setting: &Arc<Setting>, grant: &Arc<Grant>) -> Gate {
    let reporter = setting.clone();
    let mut gate = Gate::new(grant.clone(), move |refusal| {
        let target = refusal.request.as_ref().map_or_else(|| refusal.target.to_string(), ToString::to_string);
        let denial = Denial::new(DeniedAccess::Connect, target, refusal.source().cloned());
        let note = match refusal.reason {
            Reason::AboveCeiling(_) => Some(crate::report::ABOVE_CEILING.into()),
            Reason::Private => Some("The name is allowed, but it leads to a private address.".into()),
            Reason::NotGranted | Reason::Denied(_) => None,
        };
        reporter.report(Report::Denied(Denial { remedy: refusal.remedy(), note, ..denial }));
    });
    gate.upstream = Upstream::from_env(|name| setting.host.var(name)?.to_str().map(String::from));
    gate
}

/// Serves each connection that leaves the sandbox on a thread of its own.
fn doorman(
    setting: &Arc<Setting>,
    grant: &Arc<Grant>,
    token: Option<String>,
) -> impl Fn(TcpStream, u16) + Send + use<> {
    let mut gate = gate(setting, grant);
    gate.token = token;
    let holder = setting.clone();
    gate.hold = Some(Box::new(move |caller, refusal, grant| {
        holder.tickets.hold(holder.rules().policy(), caller, refusal, grant)
    }));
    gate.inspection = http_rules::inspection(setting, grant);
    let gate = Arc::new(gate);
    move |connection, port| {
        let gate = gate.clone();
        let serve = move || {
            if port == PROXY_PORT {
                ambit_proxy::serve(connection, &gate)
            } else {
                ambit_proxy::serve_local(connection, port, &gate)
            }
        };
        // Without a thread the connection closes, which tells the client.
        let _ = std::thread::Builder::new().spawn(serve);
    }
}

/// The user's variables that the grant passes on, and those that tell programs about the sandbox.
fn passed(setting: &Setting, tier: Tier, grant: &Grant, proxy: &str) -> BTreeMap<OsString, OsString> {
    let is_passed =
        |name: &OsString| name.to_str().is_some_and(|name| grant.check(Access::Env(name)).is_allowed());
    let mut env: BTreeMap<_, _> = setting
        .host
        .env
        .iter()
        .filter(|(name, _)| is_passed(name))
        .map(|(n, v)| (n.clone(), v.clone()))
        .collect();
    let mut set =
        |names: &[&str], value: OsString| env.extend(names.iter().map(|name| (name.into(), value.clone())));
    set(&["TMPDIR", "TMP", "TEMP"], setting.scratch.join("tmp").into());
    set(&["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"], proxy.into());
    // Not a SOCKS address, for which some Python clients demand another package. The port speaks both.
    set(&["all_proxy", "ALL_PROXY"], proxy.into());
    set(&["no_proxy", "NO_PROXY"], "localhost,127.0.0.1,::1,0.0.0.0".into());
    set(&["NODE_USE_ENV_PROXY"], "1".into());
    if tier != Tier::Namespaces {
        // Java ignores `$TMPDIR`, and `/tmp` is refused here.
        let options =
            format!("-XX:-UsePerfData \"-Djava.io.tmpdir={}\"", setting.scratch.join("tmp").display());
        set(&["JAVA_TOOL_OPTIONS"], options.into());
    }
    if setting.host.var("PATH").is_some_and(|path| path.to_string_lossy().contains("pyenv/shims")) {
        // pyenv rewrites its shims after each `pip install`, and fails the install when it cannot. It has
        // no setting for that, but it is a bash script, in which a function hides the program.
        set(&["BASH_FUNC_pyenv-rehash%%"], "() { :; }".into());
    }
    if !grant.check(Access::Read(&setting.host.home().join(".npmrc"))).is_allowed() {
        // npm would try it on every start, and each try would be reported as a refusal.
        set(&["npm_config_userconfig"], "/dev/null".into());
    }
    http_rules::configure(setting, grant, &mut env);
    env
}

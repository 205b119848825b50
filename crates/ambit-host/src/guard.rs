//! The guard on programs that are started outside the sandbox.
//!
//! Nothing that steers such a program may be what a call could have changed: not the program, its interpreter,
//! its arguments, its folder, its `PATH` or its other variables.

use std::collections::HashSet;
use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use ambit_log::OrLog;
use ambit_policy::{BoundPolicy, Grant, Policy};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::sys::{DEFAULT_PATH, look_up};

use crate::host::Host;
use crate::links::resolve;
use crate::real_paths::with_real_paths;

/// These count as writable under any policy, because earlier runs or a clone may have filled them.
const ALWAYS_WRITABLE: [&str; 4] = ["WORKSPACE", "GIT_DIR", "GIT_COMMON_DIR", "CACHE"];

/// The grant of each sandbox that this process has started. What a call wrote outlasts its approval and its
/// run, and the runs of sub-tasks and of an editor's other sessions share the disk, so all of them count.
static STARTED: LazyLock<Mutex<HashSet<Arc<Grant>>>> = LazyLock::new(Mutex::default);

/// Records that calls are about to run under `grant`.
pub fn record_sandbox(grant: &Arc<Grant>) {
    lock(&STARTED).insert(Arc::clone(grant));
}

/// Why a program is not started.
#[derive(Debug, thiserror::Error)]
pub enum Unguarded {
    /// It is not on what is left of `PATH`, or is no program.
    #[error("no such program is installed outside the folders that calls can write")]
    NotInstalled,
    /// This path would steer it.
    #[error("a call could have changed {}: use only what lies outside writable folders", .0.display())]
    Writable(PathBuf),
}

/// Prepares programs to run outside the sandbox. Ask it each time that one is to run, since approvals add to
/// what calls can write.
pub struct Guard {
    pub(crate) host: Host,
    /// The policy, and its base grant with real paths added.
    policy: Option<(BoundPolicy, Grant)>,
}

impl Guard {
    /// The guard for a place whose runs have `policy`, whether or not one has started.
    pub fn new(policy: &Policy, host: &Host) -> Self {
        let mut host = host.clone();
        if host.check_workspace().is_err() {
            // No run can start here, so the home folder must not be treated as a writable workspace.
            host.variables_mut().paths.retain(|name, _| !ALWAYS_WRITABLE.contains(&name.as_str()));
        }
        // A policy that does not bind here starts no run here either.
        let policy = policy.bind(host.variables()).ok().map(|policy| {
            let base = with_real_paths(policy.base(), &policy, &host);
            (policy, base)
        });
        Self { host, policy }
    }

    /// The program `name` with `arguments`, to start in `folder`, with only those of the user's variables that
    /// name nothing writable. What the caller adds afterwards is not checked.
    pub fn command(&self, name: &OsStr, arguments: &[OsString], folder: &Path) -> Result<Command, Unguarded> {
        if self.is_writable(folder) {
            return Err(Unguarded::Writable(folder.into()));
        }
        let path = self.search_path();
        let program = look_up(name, Some(&path), folder).ok_or(Unguarded::NotInstalled)?;
        let interpreter = interpreter(&program);
        let texts =
            [program.as_os_str(), &interpreter].into_iter().chain(arguments.iter().map(|word| &**word));
        for part in texts.flat_map(parts) {
            // `env` and shells look a bare word up on `PATH`, where it may be a link into the workspace.
            let mut meanings =
                [self.placed(&part, folder)].into_iter().chain(look_up(part.as_ref(), Some(&path), folder));
            if let Some(writable) = meanings.find(|meaning| self.is_writable(meaning)) {
                return Err(Unguarded::Writable(writable));
            }
        }
        let env =
            self.host.env.iter().filter_map(|(name, value)| Some((name, self.kept(name, value, folder)?)));
        let mut command = Command::new(&program);
        command.args(arguments).current_dir(folder).env_clear().envs(env).env("PATH", path);
        Ok(command)
    }

    /// The user's `PATH` without what a call can write, such as a project's virtual environment.
    pub fn search_path(&self) -> OsString {
        let folders = split_paths(self.host.var("PATH").unwrap_or(DEFAULT_PATH.as_ref()));
        let folders = folders.filter(|folder| folder.is_absolute() && !self.is_writable(folder));
        join_paths(folders).ok().filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PATH.into())
    }

    /// Whether a call could have changed the file at `path`, or a link on the way to it.
    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        // Devices such as `/dev/null` store nothing, so writing to them changes nothing.
        let is_device = |hop: &Path| hop.parent() == Some(Path::new("/dev")) && !hop.ends_with("shm");
        resolve(path).hops().any(|hop| !is_device(hop) && self.may_be_written(hop))
    }

    /// Whether a call could have changed `path` itself. Links are not followed.
    pub fn may_be_written(&self, path: &Path) -> bool {
        let mut roots =
            ALWAYS_WRITABLE.iter().filter_map(|name| self.host.variables().paths.get(*name)).flatten();
        // ambit's own folder is hidden from calls, also where it lies in the workspace.
        roots.any(|root| path.starts_with(root)) && !path.starts_with(self.host.state())
            || self
                .policy
                .as_ref()
                .is_some_and(|(policy, base)| policy.may_be_written(path) || base.might_write(path))
            || lock(&STARTED).iter().any(|grant| grant.might_write(path))
    }

    /// The value to pass on, if any. A writable path in `PYTHONPATH` or the like would load the workspace's code.
    fn kept<'a>(&self, name: &OsStr, value: &'a OsStr, folder: &Path) -> Option<&'a OsStr> {
        let name = name.to_string_lossy();
        let is_path =
            |part: &Path| name.ends_with("PATH") || part.as_os_str().as_encoded_bytes().contains(&b'/');
        if !parts(value).iter().any(|part| is_path(part) && self.is_writable(&self.placed(part, folder))) {
            return Some(value);
        }
        // git stops if one of its numbered settings has no value, and in a container it needs `safe.directory`.
        let key = self.host.var(&format!("GIT_CONFIG_KEY_{}", name.strip_prefix("GIT_CONFIG_VALUE_")?))?;
        Some(if key.eq_ignore_ascii_case("safe.directory") { value } else { OsStr::new("") })
    }

    /// Where `part` leads, for a program that starts in `folder`.
    fn placed(&self, part: &Path, folder: &Path) -> PathBuf {
        let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| part.strip_prefix(home).ok());
        in_home.map_or_else(|| folder.join(part), |rest| self.host.home().join(rest))
    }
}

/// What follows `#!` in the first line of `program`.
fn interpreter(program: &Path) -> OsString {
    let mut line = Vec::new();
    // A program that cannot be read is no script.
    File::open(program)
        .and_then(|file| BufReader::new(file.take(256)).read_until(b'\n', &mut line))
        .or_log("read a program's first line");
    OsString::from_vec(line.strip_prefix(b"#!").unwrap_or_default().trim_ascii().to_vec())
}

/// What `text` could name: itself, each quoted stretch, each word, and what is joined to a short option.
fn parts(text: &OsStr) -> Vec<PathBuf> {
    let spelled = text.to_string_lossy();
    let words = spelled.split(|c: char| c.is_whitespace() || "=:,;'\"()<>|&`@".contains(c));
    let joined =
        words.clone().filter_map(|word| word.strip_prefix('-')?.get(1..).filter(|rest| rest.contains('/')));
    let parts = words.chain(joined).chain(spelled.split(['\'', '"'])).map(PathBuf::from);
    let mut parts: Vec<_> = [text.into()].into_iter().chain(parts).collect();
    parts.retain(|part: &PathBuf| !part.as_os_str().is_empty());
    parts.dedup();
    parts
}

//! Keeps git working beside denied files.
//!
//! git fails on a file that it cannot read. So inside the sandbox it is told to ignore the untracked denied files.
//! The back end deals with the tracked ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ambit_host::real;
use ambit_policy::{Access, PER_SANDBOX_FOLDERS};
use ambit_sandbox_common::lock;

use super::command::Git;
use super::settings::{add_git_setting, pass_masked_settings};
use crate::context::RunContext;
use crate::program::Launcher;
use crate::secrets::FileSecrets;

/// How long the check for denied files in the history may delay a run.
const HISTORY_TIME: Duration = Duration::from_secs(1);
/// Paths in one command, well within the kernel's limit on arguments.
const BATCH: usize = 200;

pub(crate) struct GitSecrets {
    context: Arc<RunContext>,
    secrets: Arc<FileSecrets>,
    state: Mutex<State>,
    /// The list for `core.excludesFile`.
    excludes: Mutex<Option<PathBuf>>,
}

#[derive(Default)]
struct State {
    hidden: BTreeSet<PathBuf>,
    tracked: BTreeSet<PathBuf>,
    waiting: Vec<PathBuf>,
}

impl GitSecrets {
    pub fn new(context: Arc<RunContext>, secrets: Arc<FileSecrets>) -> Self {
        Self { context, secrets, state: Mutex::default(), excludes: Mutex::default() }
    }

    /// Queues denied files for the next [`GitSecrets::cover`].
    pub fn postpone(&self, hidden: Vec<PathBuf>) {
        lock(&self.state).waiting.extend(hidden);
    }

    /// Forgets the covered files, because the shared sandbox has been restarted.
    pub fn forget(&self) {
        lock(&self.state).hidden.clear();
        *lock(&self.excludes) = None;
    }

    /// A denied file or folder beneath `folder`.
    pub fn hidden_beneath(&self, folder: &Path) -> Option<PathBuf> {
        let state = lock(&self.state);
        state.hidden.range(folder.to_path_buf()..).next().filter(|path| path.starts_with(folder)).cloned()
    }

    /// Adds git's settings to a command's environment, after any that the policy puts there.
    pub fn configure(&self, env: &mut BTreeMap<OsString, OsString>) {
        if cfg!(target_os = "macos") {
            pass_masked_settings(&self.context.host, &self.secrets.files, env);
        }
        // git would leave a process behind after each commit, and while that lives the user's own commits count as the
        // commands'. The user's next git command does the maintenance instead.
        add_git_setting(env, "maintenance.auto", "false".into());
        if let Some(excludes) = lock(&self.excludes).clone() {
            add_git_setting(env, "core.excludesFile", excludes.into());
        }
    }

    /// Makes git ignore newly found denied files. `base` is the shared sandbox.
    pub fn cover(&self, base: &dyn Launcher, found: Vec<PathBuf>) {
        let context = &self.context;
        let (workspace, mut state) = (context.host.workspace(), lock(&self.state));
        let mut new: BTreeMap<PathBuf, Vec<OsString>> = BTreeMap::new();
        for path in std::mem::take(&mut state.waiting).into_iter().chain(found) {
            let (repository, name) = split(&path, workspace);
            let is_ours = path.starts_with(workspace)
                || repository != workspace && base.grant().check(Access::Write(repository)).is_allowed();
            if is_ours && !name.starts_with(".git") && state.hidden.insert(path.clone()) {
                new.entry(repository.into()).or_default().push(name.into());
            }
        }
        if new.is_empty() {
            return;
        }
        for (repository, names) in new.into_iter().filter(|(repository, _)| repository.join(".git").exists())
        {
            let git = Git { base, repository: &repository };
            for names in names.chunks(BATCH) {
                let listed = git.run(&["ls-files", "-z", "-t"], names, None);
                let entries = || listed.split(|&byte| byte == 0).filter_map(|line| line.split_at_checked(2));
                state.tracked.extend(entries().map(|(_, name)| repository.join(OsStr::from_bytes(name))));

                git.warn_of_history(context, names, &listed);
            }
        }
        match self.write_excludes(base, &state) {
            Ok(excludes) => *lock(&self.excludes) = excludes,
            Err(error) => context
                .warn_once(format!("`git add` may fail on denied files: cannot list them for git: {error}")),
        }
    }

    /// Writes the user's own excludes and ours to a new file, as commands may have replaced any old one.
    fn write_excludes(&self, base: &dyn Launcher, state: &State) -> io::Result<Option<PathBuf>> {
        let Self { context, secrets, .. } = self;
        let path = context.scratch.join("tmp").join(format!(".git-excludes-{}", state.hidden.len()));
        let is_readable = |path: &Path| secrets.denial(base.grant(), Access::Read(path)).is_none();
        if !is_readable(&path) {
            return Ok(None);
        }
        let users = real(context.host.git_ignore());
        let is_hosts_own = PER_SANDBOX_FOLDERS.iter().any(|top| users.starts_with(top));
        let is_copied = !is_hosts_own && users.is_file() && is_readable(&users);
        let mut text = is_copied.then(|| std::fs::read(users).ok()).flatten().unwrap_or_default();
        // Tracked files are not excluded: a rebuilt index would silently lose them, where now `git add` fails.
        for path in state.hidden.difference(&state.tracked) {
            text.extend(b"\n/");
            for &byte in split(path, context.host.workspace()).1.as_os_str().as_bytes() {
                match byte {
                    b'\n' | b'\r' => text.push(b'?'),
                    b'*' | b'?' | b'[' | b'\\' | b' ' => text.extend([b'\\', byte]),
                    _ => text.push(byte),
                }
            }
        }
        text.push(b'\n');
        File::create_new(&path)?.write_all(&text).map(|()| Some(path))
    }
}

/// The nearest repository that holds `path`, and the path from there.
fn split<'a>(path: &'a Path, workspace: &'a Path) -> (&'a Path, &'a Path) {
    let mut folders = path
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.starts_with(workspace) || !path.starts_with(workspace));
    let repository = folders.find(|folder| folder.join(".git").exists()).unwrap_or(workspace);
    (repository, path.strip_prefix(repository).unwrap_or(path))
}

impl Git<'_> {
    /// `tracked` is what `ls-files` says of `names`.
    fn warn_of_history(&self, context: &RunContext, names: &[OsString], tracked: &[u8]) {
        let logged = self.run(
            &["log", "--all", "--diff-filter=A", "--format=", "--name-only", "--no-renames", "-z"],
            names,
            Some(HISTORY_TIME),
        );
        let tracked = tracked.split(|&byte| byte == 0).filter_map(|line| line.get(2..));
        let held: BTreeSet<&[u8]> =
            tracked.chain(logged.split(|&byte| byte == 0).map(<[u8]>::trim_ascii_start)).collect();
        for name in names
            .iter()
            .filter(|name| held.iter().any(|held| Path::new(OsStr::from_bytes(held)).starts_with(name)))
        {
            context.warn_once(format!(
                "{} is denied, but git's history holds it and commands can read it there: replace any secret in it, and stop tracking it outside the sandbox. Until then git cannot check out another version of it inside",
                self.repository.join(name).display()
            ));
        }
    }
}

//! Keeps git working beside denied files.
//!
//! git fails on a file that it cannot read. So inside the sandbox it is told to ignore the denied files, and
//! those that it tracks get the index's `skip-worktree` bit until the run ends. git always runs inside.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ambit_host::real;
use ambit_log::OrLog;
use ambit_policy::{Access, PER_SANDBOX_FOLDERS};
use ambit_sandbox_common::lock;

use super::command::{GIT, Git};
use super::settings::{add_git_setting, pass_masked_settings};
use crate::context::RunContext;
use crate::program::{HelperTask, Launcher, Program};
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
    /// The index when it was last looked at.
    index: Option<IndexStamp>,
    /// Whether a protected file has been found to differ from the index.
    differs_from_index: bool,
    /// The files whose bit we set, by repository.
    skipped: BTreeMap<PathBuf, Vec<OsString>>,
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
        if let Some(excludes) = lock(&self.excludes).clone() {
            add_git_setting(env, "core.excludesFile", excludes.into());
        }
    }

    /// Makes git ignore newly found denied files, or skip those that it tracks. `base` is the shared sandbox.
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
                // `S` marks a file whose bit the user, or another run, has set.
                let plain = entries()
                    .filter(|(tag, _)| *tag == b"H ")
                    .map(|(_, name)| OsStr::from_bytes(name).into());
                state.skip(&git, plain.collect());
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

    /// Whether [`GitSecrets::skip_protected`] has anything to look at.
    pub fn index_has_changed(&self) -> bool {
        lock(&self.state).index != Some(index_stamp(&self.context))
    }

    /// Keeps out of commits the protected files that differ from the index. Returns whether git was run.
    ///
    /// A checkout cannot bring such a file up to date, so the next `git commit -a` would undo the branch's
    /// change to it. This looks only when the index has changed, or an earlier run has left a note.
    pub fn skip_protected(&self, base: &dyn Launcher) -> bool {
        let context = &self.context;
        let (host, mut state) = (&context.host, lock(&self.state));
        let variable = |name| host.variables().path(name).unwrap_or(host.workspace());
        let index = || index_stamp(context);
        let folder = host.state().join("quarantine");
        let note = folder.join(variable("CACHE").file_name().unwrap_or_default());
        let unchanged = state.index.replace(index()).map_or_else(|| !note.exists(), |last| last == index());
        if unchanged || !base.grant().check(Access::Write(host.workspace())).is_allowed() {
            return false;
        }
        let git = Git { base, repository: host.workspace() };
        let listed = git.run(&["ls-files", "-z", "--modified"], &[], None);
        let names = listed.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(OsStr::from_bytes);
        let is_allowed = |access: Access<'_>| base.grant().check(access).is_allowed();
        let stuck: Vec<OsString> = names
            .filter(|name| !is_allowed(Access::Write(&git.repository.join(name))))
            .map(Into::into)
            .collect();
        for path in
            stuck.iter().map(|name| git.repository.join(name)).filter(|path| is_allowed(Access::Read(path)))
        {
            state.differs_from_index = true;
            context.warn_once(format!(
                "{} is protected and differs from git's index, so it is kept out of commits during runs. If a \
                 checkout or a merge left it so, review it and run `git restore` on it outside the sandbox",
                path.display()
            ));
        }
        state.skip(&git, stuck);
        state.index = Some(index());
        if state.differs_from_index {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            made.and_then(|()| std::fs::write(&note, ""))
                .or_log("note that protected files differ from git's index");
        } else if note.exists() {
            std::fs::remove_file(&note).or_log("remove the note about git's index");
        }
        true
    }
}

impl State {
    /// Sets the `skip-worktree` bit of tracked files until the run ends.
    fn skip(&mut self, git: &Git<'_>, names: Vec<OsString>) {
        let Git { base, repository } = *git;
        if names.is_empty() || !base.grant().check(Access::Write(repository)).is_allowed() {
            return;
        }
        self.skipped.entry(repository.into()).or_default().extend(names.iter().cloned());
        // The cleanup is registered first, so that the bits are cleared even if ambit is killed now.
        let arranged = base.set_cleanup_command(restore(&self.skipped), repository);
        if arranged.or_log("arrange to restore git's index").is_some() {
            for names in names.chunks(BATCH) {
                git.run(&["update-index", "--skip-worktree"], names, None);
            }
        }
    }
}

/// The inode and time of the workspace's index, if it has one.
type IndexStamp = Option<(u64, SystemTime)>;

fn index_stamp(context: &RunContext) -> IndexStamp {
    let meta = context.host.variables().path("GIT_DIR")?.join("index").metadata().ok()?;
    Some((meta.ino(), meta.modified().ok()?))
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

fn restore(skipped: &BTreeMap<PathBuf, Vec<OsString>>) -> Program {
    let pairs = skipped
        .iter()
        .flat_map(|(repository, names)| names.iter().flat_map(move |name| [repository.into(), name.clone()]));
    HelperTask::RestoreIndex.with(pairs)
}

/// Clears the bit again. `words` are pairs of a repository and a file in it.
pub(crate) fn restore_index_task(words: &[OsString]) -> io::Result<()> {
    let pairs = words.as_chunks::<2>().0;
    for batch in pairs.chunk_by(|a, b| a[0] == b[0]).flat_map(|same| same.chunks(BATCH)) {
        let clear = |files: &[[OsString; 2]]| {
            let mut git = std::process::Command::new(GIT[0]);
            git.current_dir(&batch[0][0]).args(&GIT[1..]).args(["update-index", "--no-skip-worktree", "--"]);
            git.args(files.iter().map(|[_, name]| name)).status().map(|status| status.success())
        };
        // Retry one by one: a file that has left the index fails the batch, and the user's git may hold the lock.
        if !clear(batch)? {
            std::thread::sleep(Duration::from_millis(100));
            batch.chunks(1).try_for_each(|file| clear(file).map(drop))?;
        }
    }
    Ok(())
}

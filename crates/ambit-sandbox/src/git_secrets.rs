//! Keeps git working beside denied files.
//!
//! git fails on a file that it cannot read. So inside the sandbox it is told to ignore the denied files, and
//! those that it tracks get the index's `skip-worktree` bit until the run ends. git always runs inside.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ambit_policy::Access;

use crate::cell::Cell;
use crate::chores::Chore;
use crate::run::{Setting, lock};
use crate::{Program, Report, backend};

/// How long the search of history may hold a run up.
const HISTORY_TIME: Duration = Duration::from_secs(1);
/// Paths in one command, well within the kernel's limit on arguments.
const BATCH: usize = 200;

#[derive(Default)]
pub(crate) struct GitSecrets {
    state: Mutex<State>,
    /// The list for `core.excludesFile`.
    excludes: Mutex<Option<PathBuf>>,
}

#[derive(Default)]
struct State {
    hidden: BTreeSet<PathBuf>,
    waiting: Vec<PathBuf>,
    /// The files whose bit we set, by repository.
    skipped: BTreeMap<PathBuf, Vec<OsString>>,
}

impl GitSecrets {
    /// Notes denied files for the next [`GitSecrets::cover`].
    pub fn postpone(&self, hidden: Vec<PathBuf>) {
        lock(&self.state).waiting.extend(hidden);
    }

    /// Starts over, for a sandbox that does.
    pub fn forget(&self) {
        lock(&self.state).hidden.clear();
        *lock(&self.excludes) = None;
    }

    /// A denied file or folder beneath `folder`.
    pub fn hidden_beneath(&self, folder: &Path) -> Option<PathBuf> {
        lock(&self.state)
            .hidden
            .range(folder.to_path_buf()..)
            .next()
            .filter(|path| path.starts_with(folder))
            .cloned()
    }

    /// Adds git's settings to a command's environment, after any that the policy puts there.
    pub fn configure(&self, env: &mut BTreeMap<OsString, OsString>) {
        let Some(excludes) = lock(&self.excludes).clone() else { return };
        let count: usize = env
            .get(OsStr::new("GIT_CONFIG_COUNT"))
            .and_then(|count| count.to_str()?.parse().ok())
            .unwrap_or(0);
        env.insert(format!("GIT_CONFIG_KEY_{count}").into(), "core.excludesFile".into());
        env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), excludes.into());
        env.insert("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string().into());
    }

    /// Deals with denied files that have been found. `base` is the run's shared sandbox.
    pub fn cover(&self, setting: &Setting, base: &Cell, found: Vec<PathBuf>) {
        let (workspace, mut state) = (setting.host.workspace(), lock(&self.state));
        let mut new: BTreeMap<PathBuf, Vec<OsString>> = BTreeMap::new();
        for path in std::mem::take(&mut state.waiting).into_iter().chain(found) {
            if path.starts_with(workspace) && state.hidden.insert(path.clone()) {
                let (repository, name) = split(&path, workspace);
                new.entry(repository.into()).or_default().push(name.into());
            }
        }
        if new.is_empty() {
            return;
        }
        match write_excludes(setting, base, &state.hidden) {
            Ok(excludes) => *lock(&self.excludes) = excludes,
            Err(error) => setting.warn_once(Report::Warning(format!(
                "`git add` may fail on denied files: cannot list them for git: {error}"
            ))),
        }
        for (repository, names) in new.into_iter().filter(|(repository, _)| repository.join(".git").exists())
        {
            let git = Git { base, repository: &repository };
            for names in names.chunks(BATCH) {
                let listed = git.run(&["ls-files", "-z", "-t"], names, None);
                // `H` is a tracked file; `S` is one whose bit the user, or another run, has set.
                let tracked = listed.split(|&byte| byte == 0).filter_map(|line| line.strip_prefix(b"H "));
                let tracked: Vec<OsString> = tracked.map(|name| OsStr::from_bytes(name).into()).collect();
                if !tracked.is_empty() && base.grant.check(Access::Write(&repository)).is_allowed() {
                    state.skipped.entry(repository.clone()).or_default().extend(tracked.iter().cloned());
                    // The undoing is arranged first, in case this process is killed in between.
                    if base
                        .sandbox
                        .set_farewell(base.command(restore(&state.skipped), workspace, Vec::new()))
                        .is_ok()
                    {
                        tracked.chunks(BATCH).for_each(|names| {
                            drop(git.run(&["update-index", "--skip-worktree"], names, None))
                        });
                    }
                }
                git.warn_of_history(setting, names, &listed);
            }
        }
    }
}

/// The nearest repository that holds `path`, and the path from there.
fn split<'a>(path: &'a Path, workspace: &'a Path) -> (&'a Path, &'a Path) {
    let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace));
    let repository = folders.find(|folder| folder.join(".git").exists()).unwrap_or(workspace);
    (repository, path.strip_prefix(repository).unwrap_or(path))
}

/// Writes the user's own excludes and ours to a new file, as commands may have replaced any old one.
fn write_excludes(setting: &Setting, base: &Cell, hidden: &BTreeSet<PathBuf>) -> io::Result<Option<PathBuf>> {
    let path = setting.scratch.join("tmp").join(format!(".git-excludes-{}", hidden.len()));
    let is_readable = |path: &Path| base.grant.check(Access::Read(path)).is_allowed();
    if !is_readable(&path) {
        return Ok(None);
    }
    let users =
        Some(crate::host::real(&setting.host.git_ignore)).filter(|file| file.is_file() && is_readable(file));
    let mut text = users.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
    for path in hidden {
        text.extend(b"\n/");
        for &byte in split(path, setting.host.workspace()).1.as_os_str().as_bytes() {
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

/// No hook, monitor or pager of the repository's, and file names taken as they are.
const GIT: [&str; 7] = [
    "git",
    "--no-pager",
    "--literal-pathspecs",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "core.hooksPath=/dev/null",
];

struct Git<'a> {
    base: &'a Cell,
    repository: &'a Path,
}

impl Git<'_> {
    /// What git prints: nothing if it is missing or fails, and what it had so far if it runs out of time.
    fn run(&self, arguments: &[&str], names: &[OsString], timeout: Option<Duration>) -> Vec<u8> {
        let words =
            GIT.iter().chain(arguments).chain(&["--"]).map(OsString::from).chain(names.iter().cloned());
        let command = self.base.command(Program::Words(words.collect()), self.repository, Vec::new());
        let Ok((reader, writer)) = io::pipe() else { return Vec::new() };
        let stdio =
            backend::Stdio { streams: [None, Some(writer.into()), None], ..backend::Stdio::default() };
        let Ok(process) = self.base.spawn(command, stdio) else { return Vec::new() };
        let mut output = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| reader.take(64 << 20).read_to_end(&mut output));
            process.wait(Some(timeout.unwrap_or(Duration::from_secs(30))));
            process.kill();
            process.wait(None);
        });
        output
    }

    /// `tracked` is what `ls-files` says of `names`.
    fn warn_of_history(&self, setting: &Setting, names: &[OsString], tracked: &[u8]) {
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
            setting.warn_once(Report::Warning(format!(
                "{} is denied, but git's history holds it and commands can read it there: replace any secret in it, and stop tracking it",
                self.repository.join(name).display()
            )));
        }
    }
}

fn restore(skipped: &BTreeMap<PathBuf, Vec<OsString>>) -> Program {
    let pairs = skipped
        .iter()
        .flat_map(|(repository, names)| names.iter().flat_map(move |name| [repository.into(), name.clone()]));
    Chore::RestoreIndex.with(pairs)
}

/// Clears the bit again. `words` are pairs of a repository and a file in it.
pub(crate) fn restore_chore(words: &[OsString]) -> io::Result<()> {
    let pairs = words.as_chunks::<2>().0;
    for batch in pairs.chunk_by(|a, b| a[0] == b[0]).flat_map(|same| same.chunks(BATCH)) {
        let clear = |files: &[[OsString; 2]]| {
            let mut git = std::process::Command::new(GIT[0]);
            git.current_dir(&batch[0][0]).args(&GIT[1..]).args(["update-index", "--no-skip-worktree", "--"]);
            git.args(files.iter().map(|[_, name]| name)).status().map(|status| status.success())
        };
        // One file that has left the index fails them all, and the user's own git may hold the lock.
        if !clear(batch)? {
            std::thread::sleep(Duration::from_millis(100));
            batch.chunks(1).try_for_each(|file| clear(file).map(drop))?;
        }
    }
    Ok(())
}

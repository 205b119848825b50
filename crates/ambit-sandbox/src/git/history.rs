//! Searches the history of a run's repositories for past versions of secret files, and learns their values.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_host::real;
use ambit_log::OrLog;
use ambit_policy::Access;
use ambit_secrets::{Kind, Secrets, has_secret_name, is_example_name};

use super::plumbing::Plumbing;
use super::progress::Progress;
use crate::context::RunContext;
use crate::error::Error;
use crate::program::Launcher;
use crate::secrets::{FileSecrets, read_small};

/// How many commits are searched between two saves.
const BATCH: usize = 2000;
/// With fewer commits than this, searching again is cheaper than saving the progress.
const WORTH_SAVING: usize = 100;
/// The most that one repository may add to the known values. Every output is searched for all of them.
const MAX_VALUE_BYTES: usize = 1 << 20;
const SUBMODULE: &str = "160000";

/// Searches each repository that commands can read, and returns whether there was any.
///
/// `sandbox` is asked for the sandbox before each repository, and its argument says whether that is the first.
pub(crate) fn search_history(
    context: &RunContext,
    file_secrets: &FileSecrets,
    stop: &AtomicBool,
    keeps_progress: bool,
    sandbox: impl Fn(bool) -> Result<Arc<dyn Launcher>, Error>,
) -> bool {
    let Some(secrets) = file_secrets.values.get() else { return false };
    let hidden = file_secrets.files.all();
    let grant = context.policy.base();
    let mut waiting: Vec<PathBuf> =
        grant.fs.write.entries().map(|entry| entry.value.split().0.to_owned()).collect();
    let nearest = |path: &PathBuf| {
        path.ancestors().skip(1).find(|above| is_repository(context, above)).map(PathBuf::from)
    };
    waiting.extend(hidden.iter().filter_map(nearest));
    waiting.push(context.host.workspace().into());

    let mut searched = BTreeSet::new();
    while let Some(repository) = waiting.pop().filter(|_| !stop.load(Ordering::Relaxed)) {
        if !is_repository(context, &repository) || !searched.insert(real(&repository)) {
            continue;
        }
        let found = sandbox(searched.len() == 1).map_err(io::Error::other).and_then(|base| {
            let git = Plumbing { base: &*base, repository: &repository, stop };
            Search {
                context,
                file_secrets,
                secrets,
                git,
                public: None,
                values: BTreeSet::new(),
                room: MAX_VALUE_BYTES,
            }
            .run(&hidden, keeps_progress)
        });
        match found {
            Ok(submodules) => waiting.extend(submodules.iter().map(|path| repository.join(path))),
            // Without git, no command prints the history either.
            Err(error) if stop.load(Ordering::Relaxed) || error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => context.warn_once(search_failure(&repository, &error)),
        }
    }
    !searched.is_empty()
}

pub(crate) fn search_failure(repository: &Path, error: &io::Error) -> String {
    let repository = repository.display();
    format!(
        "output may show past values of secret files, because the git history of {repository} cannot be searched: {error}"
    )
}

fn is_repository(context: &RunContext, folder: &Path) -> bool {
    let git = folder.join(".git");
    let file = if git.is_file() { git } else { git.join("HEAD") };
    file.is_file() && context.policy.base().check(Access::Read(&file)).is_allowed()
}

struct Search<'a> {
    context: &'a RunContext,
    file_secrets: &'a FileSecrets,
    secrets: &'a Secrets,
    git: Plumbing<'a>,
    /// The text of the tracked examples and test keys that commands can read. Made on first use.
    public: Option<String>,
    values: BTreeSet<String>,
    room: usize,
}

impl Search<'_> {
    /// Returns the paths of the submodules.
    fn run(mut self, hidden: &BTreeSet<PathBuf>, keeps_progress: bool) -> io::Result<BTreeSet<String>> {
        let (file_secrets, repository) = (self.file_secrets, self.git.repository);
        let file = self.progress_file(hidden);
        let mut progress = Progress::load(&file);
        self.learn(progress.blobs.clone())?;

        let commits = self.git.commits(&progress.tips)?;
        let lines: Vec<&str> = commits.lines().collect();
        for batch in lines.chunks(BATCH) {
            let ids: Vec<&str> = batch.iter().filter_map(|line| line.split(' ').next()).collect();
            let mut versions = BTreeSet::new();
            self.git.changes(&ids, |version| {
                let path = || version.path.to_string_lossy().into_owned();
                if version.mode == SUBMODULE {
                    progress.submodules.insert(path());
                } else if is_file(version.mode)
                    && (may_be_secret(version.path)
                        || !file_secrets.is_readable(&repository.join(version.path)))
                {
                    versions.insert((version.id.to_owned(), path()));
                }
            })?;
            progress.blobs.extend(self.learn(versions)?);
            progress.advance(batch);
            if keeps_progress && lines.len() >= WORTH_SAVING {
                progress.save(&file).or_log("save the progress of the history search");
            }
        }
        Ok(progress.submodules)
    }

    fn progress_file(&self, hidden: &BTreeSet<PathBuf>) -> PathBuf {
        let (grant, repository) = (self.context.policy.base(), self.git.repository);
        let denied = grant.layers().flat_map(|layer| layer.fs.deny.entries()).map(|entry| &entry.value);
        let by_content = hidden.iter().filter(|path| path.starts_with(repository) && !has_secret_name(path));
        // A shallow clone that is deepened gets new commits behind those that have been searched.
        let shallow = read_small(&repository.join(".git/shallow"));
        let key = (repository, denied.collect::<Vec<_>>(), by_content.collect::<Vec<_>>(), shallow);
        Progress::file(self.context.host.state(), &key)
    }

    /// Adds the values of these versions to the secrets. Returns the versions that have any.
    fn learn(&mut self, versions: BTreeSet<(String, String)>) -> io::Result<Vec<(String, String)>> {
        let versions = Vec::from_iter(versions);
        let ids: Vec<&str> = versions.iter().map(|(id, _)| id.as_str()).collect();
        let (mut useful, mut fresh, mut is_full) = (Vec::new(), Vec::new(), false);
        self.git.blobs(&ids, |place, content| {
            let values = ambit_secrets::values(versions[place].1.as_ref(), content);
            useful.extend((!values.is_empty()).then(|| versions[place].clone()));
            for value in values {
                is_full |= value.len() > self.room;
                if !is_full && self.values.insert(value.clone()) {
                    self.room -= value.len();
                    fresh.push(value);
                }
            }
        })?;
        if !fresh.is_empty() {
            let public = self.public.take().map_or_else(|| self.public_text(), Ok)?;
            self.secrets.add_values(fresh.into_iter().filter(|value| !is_within(value, &public)));
            self.public = Some(public);
        }
        if is_full {
            return Err(io::Error::other(format!("it holds over {} MiB of them", MAX_VALUE_BYTES >> 20)));
        }
        Ok(useful)
    }

    fn public_text(&self) -> io::Result<String> {
        let (mut ids, mut paths, mut text) = (Vec::new(), Vec::new(), String::new());
        self.git.tracked(|version| {
            let is_example = is_example_name(version.path);
            let path = self.git.repository.join(version.path);
            // The index still lists a file that was just removed. No scan has checked it, so it is not public.
            if is_file(version.mode)
                && (is_example || may_be_secret(version.path))
                && self.file_secrets.is_readable(&path)
                && (is_example || path.exists())
            {
                ids.push(version.id.to_owned());
                paths.push(path);
            }
        })?;
        self.git.blobs(&ids.iter().map(String::as_str).collect::<Vec<_>>(), |place, content| {
            // A quoted or escaped value does not appear literally in the text, so parsed values are added too.
            text.extend(ambit_secrets::values(&paths[place], content).into_iter().map(|value| value + "\n"));
            text += &String::from_utf8_lossy(content);
        })?;
        Ok(text)
    }
}

fn may_be_secret(path: &Path) -> bool {
    has_secret_name(path) || Kind::of(path) == Some(Kind::Settings)
}

fn is_within(value: &str, public: &str) -> bool {
    memchr::memmem::find(public.as_bytes(), value.as_bytes()).is_some()
}

fn is_file(mode: &str) -> bool {
    mode.starts_with("100")
}

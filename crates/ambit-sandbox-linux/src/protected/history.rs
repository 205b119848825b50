//! Which versions of a file the user's history held when the run began. What earlier runs added to it is left out,
//! until the real file has had it, or the user has fetched it too.
//!
//! git reads the objects, inside the sandbox. Nothing that it says is trusted: see [`ambit_git::history`].

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_git::history::{Objects, Wanted};
use ambit_log::OrLog;
use ambit_policy::Level;
use ambit_sandbox_common::held::{Entry, Store, Version};
use ambit_sandbox_common::periods::{Period, Periods};
use ambit_sandbox_common::types::Tips;

use super::{Kind, Kinds};
use crate::channel::Channel;
use crate::{Command, Process, Stdio};

/// A version that is not found in this time is held for the user.
const SEARCH_TIME: Duration = Duration::from_secs(5);
/// Commits are examined when a search needs them, or when those of this many periods wait.
const MAX_UNEXAMINED: usize = 16;
const MAX_OBJECT_BYTES: u64 = 64 << 20;
const GIT: &str = "git --no-replace-objects -c protocol.allow=never -c safe.directory=* cat-file --batch";
const ENVIRONMENT: [(&str, &str); 3] =
    [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1")];

pub(super) struct History {
    pub tips: Vec<Tips>,
    pub periods: Periods,
    /// Whether a period could not be recorded, so that nothing is known to be the user's.
    pub is_doubtful: bool,
    store: Store,
    init: Arc<Channel>,
    search_path: Option<String>,
    /// By path, work tree, blob id and executable bit.
    answers: HashMap<(PathBuf, Option<PathBuf>, String, bool), bool>,
}

impl History {
    pub fn new(store: Store, init: Arc<Channel>, search_path: Option<String>) -> Self {
        let periods = Periods::beside(&store.folder);
        Self {
            tips: Vec::new(),
            periods,
            is_doubtful: false,
            store,
            init,
            search_path,
            answers: HashMap::new(),
        }
    }

    /// Whether the history held `version` at `path`. In a clone or a worktree that is new, the path counts from there.
    pub fn holds(&mut self, path: &Path, version: &Version, kinds: &Kinds) -> bool {
        let (ids, is_executable) = (ambit_git::blob_ids(&version.content), version.is_executable());
        let key = (path.to_path_buf(), work_tree_of(path).map(PathBuf::from), ids[0].clone(), is_executable);
        let search = || {
            let (tips, name) = (self.repository_of(path)?, path.strip_prefix(work_tree_of(path)?).ok()?);
            // A command could put a `.git` anywhere, to pass off a file that nobody has had reason to review.
            kinds.of(&tips.root.join(name)).filter(|kind| *kind == Kind::Reviewed && !self.is_doubtful)?;
            let mut git = self.git(&tips.common)?;
            ids.iter().find_map(|id| git.read(id))?;
            let periods = self.examined(tips, kinds)?;
            git.deadline = Instant::now() + SEARCH_TIME;

            let wanted = Wanted { path: name.as_os_str().as_bytes(), ids: &ids, is_executable };
            let brought = |period: &&Period| {
                ids.iter().any(|id| period.versions.contains(&Period::version(wanted.path, id)))
            };
            let instead =
                |id: &str| periods.iter().find(|it| it.unread.contains(id)).map(|it| &it.before[..]);
            let mut objects = Objects(|id: &str| git.read(id));
            if !objects.holds(&tips.ids, &wanted, instead) {
                return Some(false);
            }
            let Some(first) = periods.iter().find(brought) else { return Some(true) };
            if self.store.find(&Entry::had(&tips.root.join(name), version)).is_some() {
                return Some(true);
            }
            let own_work = self.periods.own_work(&tips.common);
            let mut has = |commit: &String| {
                let alone = |id: &str| (id != commit).then_some(&[][..]);
                objects.holds(std::slice::from_ref(commit), &wanted, alone)
            };
            if own_work.iter().flat_map(|work| &work.checkouts).any(|(from, to)| !has(from) && has(to)) {
                return Some(true);
            }
            // The user may push what a run has put on a branch, so finding that on a remote shows nothing.
            let committed = periods.iter().filter(|it| !it.is_fetch).find(brought).map(|it| it.began);
            let in_time = own_work.iter().filter(|work| committed.is_none_or(|began| work.time <= began));
            // Commands also bring the user's own versions, as by a merge. Those were in the history before the first did.
            let users: Vec<String> =
                in_time.flat_map(|work| &work.fetched).chain(&first.before).cloned().collect();
            Some(objects.holds(&users, &wanted, instead))
        };
        let answer = self.answers.get(&key).copied().or_else(search);
        answer.inspect(|answer| _ = self.answers.insert(key, *answer)).unwrap_or(false)
    }

    /// Records that the user's own file at `path` has `version`.
    pub fn note_had(&mut self, path: &Path, version: &Version) {
        let had = Entry::had(path, version);
        if self.store.find(&had).is_none() {
            self.store.put(&had).or_log("record a protected file's version");
            self.forget_refusals();
        }
    }

    /// A version that was not the user's may have become so.
    pub fn forget_refusals(&mut self) {
        self.answers.retain(|_, answer| *answer);
    }

    /// Keeps short the work that the next search must do first.
    pub fn examine_backlog(&self, kinds: &Kinds) {
        let is_due = |tips: &&Tips| self.periods.unexamined(&tips.common) >= MAX_UNEXAMINED;
        for tips in self.tips.iter().filter(is_due).filter(|tips| kinds.is_writable(&tips.root)) {
            self.examined(tips, kinds);
        }
    }

    /// The periods of a repository, earliest first, each with the versions that its commits brought. `None` if that
    /// takes too long, in which case the next search goes on from there.
    fn examined(&self, tips: &Tips, kinds: &Kinds) -> Option<Vec<Period>> {
        let (deadline, ended) = (Instant::now() + SEARCH_TIME, self.periods.ended(&tips.common));
        let matters = |name: &[u8]| kinds.level(&tips.root.join(OsStr::from_bytes(name))) != Level::Write;
        let examine = |(file, mut period): (PathBuf, Period)| {
            if !period.after.is_empty() {
                let mut git = (Instant::now() < deadline).then(|| self.git(&tips.common))??;
                let after = std::mem::take(&mut period.after);
                let (mut old, remote) = (period.before.clone(), std::mem::take(&mut period.remote));
                old.retain(|id| !remote.contains(id));
                let added = Objects(|id: &str| git.read(id)).added(&old, &after, matters);
                period.versions.extend(added.versions.iter().map(|(name, id)| Period::version(name, id)));
                period.unread = added.unread;
                let stored = self.periods.add(&tips.common, period.clone());
                stored.and_then(|()| std::fs::remove_file(file)).or_log("record what commits have brought");
            }
            Some(period)
        };
        ended.or_log("read what runs have committed")?.into_iter().map(examine).collect()
    }

    /// Whether git has stored this content by now, as `git stash` does.
    pub fn is_stored(&self, path: &Path, version: &Version) -> bool {
        let git = self.repository_of(path).and_then(|tips| self.git(&tips.common));
        git.is_some_and(|mut git| {
            ambit_git::blob_ids(&version.content).iter().any(|id| git.read(id).is_some())
        })
    }

    /// Whether `path` lies in a work tree that the user did not have when the run began.
    pub fn is_in_new_work_tree(&self, path: &Path) -> bool {
        work_tree_of(path).is_some_and(|root| self.repository_of(path).is_some_and(|tips| tips.root != root))
    }

    fn repository_of(&self, path: &Path) -> Option<&Tips> {
        self.tips
            .iter()
            .filter(|tips| path.starts_with(&tips.root))
            .max_by_key(|tips| tips.root.as_os_str().len())
    }

    /// git runs in the repository's own folder, because it may be in the middle of removing the work tree.
    fn git(&self, common: &Path) -> Option<CatFile> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        ours.set_read_timeout(Some(SEARCH_TIME)).and(ours.set_write_timeout(Some(SEARCH_TIME))).ok()?;
        let env = ENVIRONMENT.into_iter().chain(self.search_path.as_deref().map(|path| ("PATH", path)));
        let command = Command {
            words: GIT.split(' ').map(Into::into).collect(),
            helper: false,
            cwd: common.into(),
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        let streams = [Some(theirs.try_clone().ok()?.into()), Some(theirs.into()), None];
        let git = Process::spawn(&self.init, Arc::default(), command, Stdio { streams, ..Stdio::default() })
            .ok()?;
        Some(CatFile { git, stream: BufReader::new(ours), deadline: Instant::now() + SEARCH_TIME })
    }
}

fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.join(".git").symlink_metadata().is_ok())
}

/// A running `git cat-file --batch`.
struct CatFile {
    git: Process,
    stream: BufReader<UnixStream>,
    deadline: Instant,
}

impl CatFile {
    fn read(&mut self, id: &str) -> Option<(String, Vec<u8>)> {
        (Instant::now() < self.deadline).then_some(())?;
        self.stream.get_mut().write_all(format!("{id}\n").as_bytes()).ok()?;
        let (mut head, mut content) = (String::new(), Vec::new());
        self.stream.by_ref().take(256).read_line(&mut head).ok()?;
        let [_, kind, size] = head.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let size = size.parse::<u64>().ok().filter(|size| *size <= MAX_OBJECT_BYTES)?;
        self.stream.by_ref().take(size + 1).read_to_end(&mut content).ok()?;
        content.pop().map(|_| (kind.into(), content))
    }
}

impl Drop for CatFile {
    fn drop(&mut self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Both);
        if self.git.wait(Some(Duration::from_millis(100))).is_none() {
            self.git.kill();
        }
    }
}

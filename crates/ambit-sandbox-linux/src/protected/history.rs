//! Which versions of a file the user's history held when the run began.
//!
//! git reads the objects, inside the sandbox. Nothing that it says is trusted: see [`ambit_git::history`].

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_git::history::{Wanted, holds};
use ambit_sandbox_common::held::Version;
use ambit_sandbox_common::sys::read_exactly;
use ambit_sandbox_common::types::Tips;

use super::{Kind, Kinds};
use crate::channel::Channel;
use crate::scanner::Mark;
use crate::{Command, Process, Stdio};

/// A version that is not found in this time is held for the user.
const SEARCH_TIME: Duration = Duration::from_secs(5);
const MAX_TIPS: usize = 5000;
const MAX_OBJECT_BYTES: u64 = 64 << 20;
const GIT: &str = "git --no-replace-objects -c protocol.allow=never -c safe.directory=* cat-file --batch";
const ENVIRONMENT: [(&str, &str); 3] =
    [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1")];

pub(super) struct History {
    pub tips: Vec<Tips>,
    init: Arc<Channel>,
    search_path: Option<String>,
    /// By path, blob id and executable bit.
    answers: HashMap<(PathBuf, String, bool), bool>,
}

impl History {
    pub fn new(init: Arc<Channel>, search_path: Option<String>) -> Self {
        Self { tips: Vec::new(), init, search_path, answers: HashMap::new() }
    }

    /// Whether the history held `version` at `path`. In a clone or a worktree that is new, the path counts from there.
    pub fn holds(&mut self, path: &Path, version: &Version, kinds: &Kinds) -> bool {
        let (ids, is_executable) = (ambit_git::blob_ids(&version.content), version.is_executable());
        let key = (path.to_path_buf(), ids[0].clone(), is_executable);
        let search = || {
            let (tips, name) = (self.repository_of(path)?, path.strip_prefix(work_tree_of(path)?).ok()?);
            // A command could put a `.git` anywhere, to pass off a file that nobody has had reason to review.
            kinds.of(&tips.root.join(name)).filter(|kind| *kind == Kind::Reviewed)?;
            let mut objects = self.objects(&tips.root)?;
            ids.iter().find_map(|id| objects.read(id))?;
            let wanted = Wanted { path: name.as_os_str().as_bytes(), ids: &ids, is_executable };
            Some(holds(&tips.ids, &wanted, |id| objects.read(id)))
        };
        let answer = self.answers.get(&key).copied().or_else(search);
        answer.inspect(|answer| _ = self.answers.insert(key, *answer)).unwrap_or(false)
    }

    /// Whether git has stored this content by now, as `git stash` does.
    pub fn is_stored(&self, path: &Path, version: &Version) -> bool {
        let objects = self.repository_of(path).and_then(|tips| self.objects(&tips.root));
        objects.is_some_and(|mut objects| {
            ambit_git::blob_ids(&version.content).iter().any(|id| objects.read(id).is_some())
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

    fn objects(&self, root: &Path) -> Option<Objects> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        ours.set_read_timeout(Some(SEARCH_TIME)).and(ours.set_write_timeout(Some(SEARCH_TIME))).ok()?;
        let env = ENVIRONMENT.into_iter().chain(self.search_path.as_deref().map(|path| ("PATH", path)));
        let command = Command {
            words: GIT.split(' ').map(Into::into).collect(),
            helper: false,
            cwd: root.into(),
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        let streams = [Some(theirs.try_clone().ok()?.into()), Some(theirs.into()), None];
        let git = Process::spawn(&self.init, Arc::default(), command, Stdio { streams, ..Stdio::default() })
            .ok()?;
        Some(Objects { git, stream: BufReader::new(ours), deadline: Instant::now() + SEARCH_TIME })
    }
}

fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.join(".git").symlink_metadata().is_ok())
}

/// A running `git cat-file --batch`.
struct Objects {
    git: Process,
    stream: BufReader<UnixStream>,
    deadline: Instant,
}

impl Objects {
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

impl Drop for Objects {
    fn drop(&mut self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Both);
        if self.git.wait(Some(Duration::from_millis(100))).is_none() {
            self.git.kill();
        }
    }
}

/// Reads the refs and the stashes of each repository whose settings are protected.
pub(super) fn read_tips<'a>(marks: impl Iterator<Item = &'a Mark>) -> Vec<Tips> {
    let dot_git = |mark: &'a Mark| match mark.path.parent() {
        _ if mark.change.is_grant() => None,
        Some(folder) if mark.path.ends_with(".git/config") => Some(folder),
        _ => Some(&*mark.path).filter(|path| path.ends_with(".git")),
    };
    marks.filter_map(dot_git).filter_map(tips_of).collect()
}

fn tips_of(dot_git: &Path) -> Option<Tips> {
    let text =
        |path: &Path| Some(String::from_utf8_lossy(&read_exactly(path, MAX_OBJECT_BYTES).ok()?).into_owned());
    let follow = |from: &Path, target: &str| from.join(target.trim()).canonicalize().ok();
    let root = dot_git.parent()?;
    let own = text(dot_git)
        .map_or(Some(dot_git.into()), |pointer| follow(root, pointer.strip_prefix("gitdir:")?))?;
    let common = text(&own.join("commondir")).map_or(Some(own.clone()), |target| follow(&own, &target))?;

    let (mut files, mut folders) = (vec![own.join("HEAD")], vec![common.join("refs")]);
    files.extend(text(&files[0]).and_then(|head| Some(common.join(head.strip_prefix("ref: ")?.trim()))));
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { &mut folders } else { &mut files }.push(entry.path());
        }
    }
    files.truncate(MAX_TIPS);
    files.extend(["logs/refs/stash", "packed-refs"].map(|name| common.join(name)));
    let (mut ids, mut seen) = (Vec::new(), HashSet::new());
    for text in files.iter().filter_map(|file| text(file)) {
        let words = text.lines().flat_map(|line| line.split(' ').take(2));
        let is_id =
            |word: &&str| [40, 64].contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        ids.extend(words.filter(is_id).take(MAX_TIPS).map(String::from).filter(|id| seen.insert(id.clone())));
    }
    Some(Tips { root: root.into(), ids })
}

//! Finds the repository and its settings by reading files. Running git here would run what they name.

use std::fs;
use std::path::{Path, PathBuf};

use ambit_sandbox_common::git_dirs;

use crate::host::Host;
use crate::links::real;
use crate::loader::read_start;

pub(crate) struct Repository {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest repository at or above `folder`.
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(|root| {
            let git_dir = git_dirs::own(root)?.canonicalize().ok()?;
            let common_dir = git_dirs::common(&git_dir);
            // Both folders become writable, so a `.git` file that points anywhere but at a repository is ignored.
            let is_repository = git_dir.join("HEAD").is_file()
                && common_dir.join("objects").is_dir()
                && common_dir.join("refs").is_dir();
            let found = Self { root: root.into(), git_dir, common_dir };
            (is_repository && found.git_dir.starts_with(&found.common_dir)).then_some(found)
        })
    }

    /// The repository whose top or own folder is `folder`.
    fn at(folder: &Path) -> Option<Self> {
        let is_bare =
            folder.join("HEAD").is_file() && folder.join("objects").is_dir() && !folder.ends_with(".git");
        let bare = || Self { root: folder.into(), git_dir: folder.into(), common_dir: folder.into() };
        is_bare.then(bare).or_else(|| folder.join(".git").exists().then(|| Self::around(folder))?)
    }

    /// What `git init` would make of `root`.
    pub fn to_be(root: &Path) -> Self {
        Self { root: root.into(), git_dir: root.join(".git"), common_dir: root.join(".git") }
    }
}

impl Host {
    /// The other repositories around and directly in the folder `top`, each with the files that its git obeys.
    pub(crate) fn repositories_at(&self, top: &Path) -> Vec<(PathBuf, Vec<PathBuf>)> {
        let entries = fs::read_dir(top).into_iter().flatten().flatten();
        let inside = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let inside = inside.filter_map(|entry| Repository::at(&entry.path()));
        let all = Repository::at(top).or_else(|| Repository::around(top)).into_iter().chain(inside);
        let with_settings = |found: Repository| {
            let own =
                ["config", "config.worktree", "commondir", "hooks"].map(|name| found.common_dir.join(name));
            (found.root.clone(), [settings(self, &found).files, own.into()].concat())
        };
        all.filter(|found| found.root != self.workspace && found.root.to_str().is_some())
            .map(with_settings)
            .collect()
    }
}

pub(crate) struct Settings {
    /// The value of `$GIT_SETTINGS`.
    pub files: Vec<PathBuf>,
    pub ignore: PathBuf,
}

const MAX_FILE_BYTES: u64 = 4 << 20;
/// git's own limit on includes within includes.
const MAX_DEPTH: usize = 10;

pub(crate) fn settings(host: &Host, repository: &Repository) -> Settings {
    let shared = host.folder("XDG_CONFIG_HOME", ".config").join("git");
    let global = host
        .path_var("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![shared.join("config"), host.home.join(".gitconfig")], |file| vec![file]);
    let mut files = [global.clone(), vec![shared.join("attributes")]].concat();
    let (mut ignore, mut hooks) = (shared.join("ignore"), vec![repository.common_dir.join("hooks")]);

    let local = [repository.common_dir.join("config"), repository.git_dir.join("config.worktree")];
    let mut configs: Vec<(PathBuf, usize)> =
        global.into_iter().chain(local).map(|file| (file, 0)).rev().collect();
    while let Some((config, depth)) = configs.pop() {
        let text = read_start(&config, MAX_FILE_BYTES).unwrap_or_default();
        for (name, value) in ambit_git::config::settings(&text) {
            let (section, _, key) = ambit_git::config::split(&name);
            let key = format!("{section}.{key}");
            let from = |base: &Path| {
                value.strip_prefix("~/").map_or_else(|| base.join(&value), |rest| host.home.join(rest))
            };
            let path = match key.as_str() {
                "include.path" | "includeif.path" => from(config.parent().unwrap_or(&config)),
                "core.hookspath"
                | "core.excludesfile"
                | "core.attributesfile"
                | "commit.template"
                | "init.templatedir" => from(&repository.root),
                "core.fsmonitor" if value.contains('/') => from(&repository.root),
                _ => continue,
            };
            let path =
                if path.iter().any(|name| name == "..") { real(&path) } else { path.components().collect() };
            match key.as_str() {
                _ if files.contains(&path) => continue,
                "include.path" | "includeif.path" if depth < MAX_DEPTH => {
                    configs.push((path.clone(), depth + 1))
                }
                "core.hookspath" => hooks.push(path.clone()),
                "core.excludesfile" => ignore.clone_from(&path),
                _ => {}
            }
            files.push(path);
        }
    }
    // A hook is often a link to a script in the workspace.
    let entries = hooks.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    files.extend(links.map(|entry| real(&entry.path())));
    files.push(ignore.clone());
    // `core.hooksPath = /dev/null` disables hooks, and must not make that device protected.
    files.retain(|path| path.to_str().is_some() && !path.starts_with("/dev") && !host.is_too_wide(path));
    files.sort();
    files.dedup();
    Settings { files, ignore }
}

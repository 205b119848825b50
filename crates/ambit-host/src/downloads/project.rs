//! What a workspace's manifests and lock files say of the packages that it uses.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::manifests::Manifests;
use crate::host::Host;
use crate::loader::read_start;
use crate::projects::Projects;

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;

/// The files of one tool. They are looked for and read only when a question needs them.
pub(super) struct Project<'a> {
    pub host: &'a Host,
    projects: &'a Projects,
    markers: &'a [&'a str],
    manifests: Manifests<'a>,
    text: OnceCell<String>,
    names: OnceCell<Names>,
}

impl<'a> Project<'a> {
    pub fn new(host: &'a Host, projects: &'a Projects, markers: &'a [&'a str]) -> Self {
        Self {
            host,
            projects,
            markers,
            manifests: Manifests::new(host),
            text: OnceCell::new(),
            names: OnceCell::new(),
        }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.markers.iter().flat_map(|name| self.projects.files(self.host, name)).collect()
    }

    /// The text of one of those, as the user left it.
    pub fn read(&self, file: &Path) -> String {
        self.manifests.text(file)
    }

    /// The text of the file at the top of the workspace.
    pub fn top_text(&self) -> String {
        self.markers.iter().map(|name| self.read(&self.host.workspace().join(name))).collect()
    }

    /// The text of all the files.
    pub fn text(&self) -> &str {
        self.text.get_or_init(|| self.files().iter().map(|file| self.read(file) + "\n").collect())
    }

    /// The packages that the project names, for the caller to add those that they depend on.
    pub fn all_names(&self) -> Names {
        Names::of(self.text())
    }

    pub fn names(&self, package: &str) -> bool {
        self.names.get_or_init(|| Names::of(self.text())).has(package)
    }
}

/// Every word of some text that could be a package's name. This serves all the tools' formats, and errs on the side of
/// finding a package.
pub(super) struct Names(HashSet<String>);

impl Names {
    pub fn of(text: &str) -> Self {
        let mut names = Self(HashSet::new());
        names.add(text);
        names
    }

    pub fn add(&mut self, text: &str) {
        for word in text.split(|c: char| !c.is_alphanumeric() && !"._-/~".contains(c)) {
            // npm's lock file has a path for each package. Its parts are no names if it starts with a scope or a host.
            let installed = word.rsplit_once("node_modules/").map(|(_, name)| name);
            self.0.extend([word].into_iter().chain(installed).map(normal));
        }
    }

    pub fn has(&self, package: &str) -> bool {
        !package.is_empty() && self.0.contains(&normal(package.trim_start_matches('@')))
    }
}

/// Tools differ in the case and the punctuation with which they store a name.
fn normal(name: &str) -> String {
    name.to_lowercase().replace(['-', '.', '/'], "_")
}

pub(super) fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&read_start(file, MAX_FILE_BYTES).unwrap_or_default()).into_owned()
}

/// The path and the name of each entry of a folder.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = (PathBuf, String)> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_name().into_string().ok()?)))
}

/// The entries of a folder whose names are `wanted`.
pub(super) fn those(folder: &Path, wanted: impl Fn(&Path, &str) -> bool) -> Vec<PathBuf> {
    entries(folder).filter(|(path, name)| wanted(path, name)).map(|(path, _)| path).collect()
}

/// Everything beneath a folder but the folders. No link is followed.
pub fn files_beneath(top: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![top.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { &mut folders } else { &mut files }.push(entry.path());
        }
    }
    files
}

//! Following `extends` from a file to all its ancestors.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::error::{invalid, suggestion};
use crate::merge::{ParentFile, merge};
use crate::model::{BUILT_IN_FOLDER, File, Permissions};
use crate::parse::{decode, parse};
use crate::{Diagnostic, Error, Policy, Source};

/// The most bytes that one policy file may have.
pub const MAX_FILE_SIZE: usize = 4 << 20;
const MAX_FILES: usize = 64;
const MAX_DEPTH: usize = 16;

/// The name and text of each built-in policy.
pub const BUILT_IN: &[(&str, &str)] = &[
    ("read-only", include_str!("../policies/read-only.toml")),
    ("workspace", include_str!("../policies/workspace.toml")),
    ("strict", include_str!("../policies/strict.toml")),
    ("rust", include_str!("../policies/rust.toml")),
    ("node", include_str!("../policies/node.toml")),
    ("python", include_str!("../policies/python.toml")),
    ("go", include_str!("../policies/go.toml")),
    ("codex", include_str!("../policies/codex.toml")),
    ("claude-code", include_str!("../policies/claude-code.toml")),
];

/// Reads policy files for [`Policy::load`].
pub trait Loader {
    /// The real, absolute path of the file at `path`, and its content.
    ///
    /// `path` is as the caller or an `extends` gave it, and may start with `~`. There is no need to
    /// read more than one byte past [`MAX_FILE_SIZE`].
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)>;
}

impl<F: Fn(&Path) -> io::Result<(PathBuf, Vec<u8>)>> Loader for F {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        self(path)
    }
}

/// A file that has been read but not yet parsed.
pub(crate) struct RawFile {
    pub name: Arc<str>,
    pub path: Option<PathBuf>,
    pub text: Arc<str>,
}

/// One load in progress. Files enter `policy.files` after their parents.
pub(crate) struct Load<'a> {
    loader: &'a dyn Loader,
    policy: Policy,
    /// For each of `policy.files`: its base merged with its ancestors', and the length of its longest `extends`
    /// chain.
    resolved: Vec<(Permissions, usize)>,
    /// The files that are waiting for their parents.
    open: Vec<(Arc<str>, Option<PathBuf>)>,
}

impl<'a> Load<'a> {
    /// Loads the policy called `name`. Its own file is `top`, or else the one that `name` stands for.
    pub fn run(name: &str, top: Option<RawFile>, loader: &'a dyn Loader) -> Result<Policy, Error> {
        let mut load = Self { loader, policy: Policy::empty(name), resolved: Vec::new(), open: Vec::new() };
        let top = top.map_or_else(|| load.find(name, None), Ok)?;
        load.resolve(top)?;
        Ok(Policy { base: load.resolved.pop().unwrap_or_default().0, ..load.policy })
    }

    /// Reads the file that `name` stands for, where `from` is the `extends` entry that names it.
    fn find(&self, name: &str, from: Option<(&RawFile, &Source)>) -> Result<RawFile, Error> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
            let name = format!("{BUILT_IN_FOLDER}{name}.toml").into();
            return Ok(RawFile { name, path: None, text: (*text).into() });
        }
        let fail = |message: String, help: &str| match from {
            Some((file, source)) => Error::from(invalid(message, help).at(source, &file.text)),
            None => invalid(message, help).into(),
        };
        let child = from.map(|(file, _)| file).filter(|_| !name.starts_with("~/"));
        let beside = |file: Option<&Path>| file.and_then(Path::parent).unwrap_or(Path::new("")).join(name);
        let shown = normalize(&beside(child.map(|file| Path::new(&*file.name))));
        let (path, bytes) = match self.loader.read(&beside(child.and_then(|file| file.path.as_deref()))) {
            Ok(read) => read,
            Err(error) if error.kind() == io::ErrorKind::NotFound && !name.contains(['/', '.']) => {
                let help = suggestion(name, &Vec::from_iter(BUILT_IN.iter().map(|(name, _)| name)));
                return Err(fail(format!("there is no built-in policy or file called `{name}`"), &help));
            }
            Err(error) => {
                let base = if from.is_some() { "the file that names it" } else { "the current folder" };
                let help = format!("a relative path starts at {base}");
                return Err(fail(format!("cannot read the policy `{shown}`: {error}"), &help));
            }
        };
        if bytes.len() > MAX_FILE_SIZE {
            let message =
                format!("`{shown}` is over {} MiB, the most that a policy file may be", MAX_FILE_SIZE >> 20);
            return Err(fail(message, "check that this is the right file, or use wildcards to shorten it"));
        }
        // A `Source` identifies its file by name, so names and files must correspond one to one.
        let known = || {
            self.policy.files.iter().map(|f| (&f.name, &f.path)).chain(self.open.iter().map(|(n, p)| (n, p)))
        };
        let name = match known().find(|(_, known)| known.as_ref() == Some(&path)) {
            Some((name, _)) => name.clone(),
            None if File::is_built_in(&shown) || known().any(|(name, _)| **name == shown) => {
                path.to_string_lossy().into()
            }
            None => shown.into(),
        };
        Ok(RawFile { text: decode(&name, &bytes)?.into(), name, path: Some(path) })
    }

    /// Adds a file and its ancestors, and gives its place in `policy.files`.
    fn resolve(&mut self, file: RawFile) -> Result<usize, Error> {
        if let Some(index) = self.policy.files.iter().position(|known| known.name == file.name) {
            return Ok(index);
        }
        let document = parse(&file.name, &file.text)?;
        self.open.push((file.name.clone(), file.path.clone()));
        let (mut parents, mut extends) = (Vec::new(), Vec::new());
        for entry in &document.extends {
            let parent = self.find(&entry.value, Some((&file, &entry.source)))?;
            self.admit(&parent).map_err(|problem| problem.at(&entry.source, &file.text))?;
            extends.push((entry.clone(), parent.name.clone()));
            let index = self.resolve(parent)?;
            if !parents.iter().any(|(known, _)| *known == index) {
                parents.push((index, &entry.source));
            }
        }
        self.open.pop();

        let depth = 1 + parents.iter().map(|(index, _)| self.resolved[*index].1).max().unwrap_or(0);
        let parent = |(at, entry): (usize, _)| ParentFile {
            file: &self.policy.files[at],
            base: &self.resolved[at].0,
            entry,
        };
        let parents: Vec<ParentFile<'_>> = parents.into_iter().map(parent).collect();
        let base = merge(&self.policy.files, &parents, document.permissions)
            .map_err(|(source, problem)| problem.at(&source, &file.text))?;
        let mut ancestry: Vec<Arc<str>> =
            parents.iter().flat_map(|parent| parent.file.ancestry.to_vec()).collect();
        ancestry.push(file.name.clone());
        ancestry.sort();
        ancestry.dedup();
        let ancestry: Arc<[Arc<str>]> = ancestry.into();

        let policy = &mut self.policy;
        let rules = document.rules.into_iter();
        policy.rules.extend(rules.map(|rule| Arc::new(crate::Rule { ancestry: ancestry.clone(), ..rule })));
        policy.workspaces.extend(document.workspaces);
        // Each file overwrites these. The policy's own file is resolved last, so its values remain.
        (policy.description, policy.tests) = (document.description, document.tests);
        let RawFile { name, path, text } = file;
        policy.files.push(File { name, path, text, extends, ancestry, waivers: document.waivers });
        self.resolved.push((base, depth));
        Ok(self.resolved.len() - 1)
    }

    /// Whether the innermost open file may extend `parent`.
    fn admit(&self, parent: &RawFile) -> Result<(), Diagnostic> {
        if let Some(start) = self.open.iter().position(|(name, _)| *name == parent.name) {
            let names: Vec<&str> =
                self.open[start..].iter().map(|(name, _)| &**name).chain([&*parent.name]).collect();
            let help = "remove this entry, or move what the files share into a file of its own";
            return Err(invalid(format!("`extends` goes round in a cycle: {}", names.join(" -> ")), help));
        }
        let known = self.policy.files.iter().position(|file| file.name == parent.name);
        if self.open.len() + known.map_or(1, |index| self.resolved[index].1) > MAX_DEPTH {
            let message = format!("`extends` may go at most {MAX_DEPTH} files deep");
            return Err(invalid(message, "merge some files"));
        }
        if known.is_none() && self.open.len() + self.resolved.len() >= MAX_FILES {
            return Err(invalid(format!("a policy may have at most {MAX_FILES} files"), "merge some files"));
        }
        Ok(())
    }
}

/// Removes `.` and resolves `..` lexically, without following symlinks.
pub(crate) fn normalize(path: &Path) -> String {
    let mut kept = Vec::new();
    for component in path.components().filter(|component| *component != Component::CurDir) {
        match (kept.last(), component) {
            (Some(Component::Normal(_)), Component::ParentDir) => drop(kept.pop()),
            (Some(Component::RootDir), Component::ParentDir) => {}
            _ => kept.push(component),
        }
    }
    PathBuf::from_iter(kept).to_string_lossy().into_owned()
}

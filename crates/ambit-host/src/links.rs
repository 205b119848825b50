//! Resolves the symlinks in paths, and lists those on the way.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// `path` without links or `..`, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    // `metadata` finds a missing path in one system call, where `canonicalize` needs one per component.
    path.metadata().and_then(|_| path.canonicalize()).unwrap_or_else(|_| {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => real(parent).join(name),
            (Some(parent), None) => real(parent).parent().unwrap_or(parent).into(),
            _ => path.into(),
        }
    })
}

/// Follows the links of an absolute path, as far as it exists.
pub fn resolve(path: &Path) -> Resolved {
    Links::default().resolve(path)
}

/// Where a path leads.
#[derive(Clone)]
pub struct Resolved {
    /// The path without symlinks.
    pub path: PathBuf,
    /// The real places of the links on the way.
    pub through: Vec<PathBuf>,
}

impl Resolved {
    /// Each link on the way, and then the path. Whoever can change any of them controls where it leads.
    pub fn hops(&self) -> impl Iterator<Item = &PathBuf> {
        self.through.iter().chain([&self.path])
    }
}

const MAX_LINKS: usize = 40;

#[derive(Clone)]
enum Entry {
    Link(PathBuf),
    Plain,
    Missing,
}

/// Resolves paths, looking at each folder once: a policy's patterns share most of theirs.
#[derive(Default)]
pub struct Links(HashMap<OsString, Entry>);

impl Links {
    /// Like [`resolve`], with this cache.
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        let mut resolved = Resolved { path: PathBuf::with_capacity(128), through: Vec::new() };
        resolved.path.push("/");
        self.follow(path, &mut resolved);
        resolved
    }

    fn follow(&mut self, path: &Path, resolved: &mut Resolved) {
        let mut is_missing = false;
        for component in path.components() {
            match component {
                Component::ParentDir => {
                    resolved.path.pop();
                    is_missing = false;
                }
                Component::CurDir => {}
                _ if is_missing => resolved.path.push(component),
                _ => {
                    resolved.path.push(component);
                    match self.entry(&resolved.path) {
                        Entry::Link(target) if resolved.through.len() < MAX_LINKS => {
                            resolved.through.push(resolved.path.clone());
                            resolved.path.pop();
                            self.follow(&target, resolved);
                        }
                        entry => is_missing = matches!(entry, Entry::Missing),
                    }
                }
            }
        }
    }

    fn entry(&mut self, path: &Path) -> Entry {
        if let Some(known) = self.0.get(path.as_os_str()) {
            return known.clone();
        }
        let entry = match path.read_link() {
            // The links in `/proc` mean something else to each process.
            Ok(target) if !path.starts_with("/proc") => Entry::Link(target),
            Err(error) if error.kind() == ErrorKind::NotFound => Entry::Missing,
            _ => Entry::Plain,
        };
        self.0.entry(path.into()).or_insert(entry).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_as_far_as_the_path_exists() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir(top.join("real")).unwrap();
        for (link, target) in [("link", "real"), ("dangling", "gone"), ("loop", "loop")] {
            symlink(target, top.join(link)).unwrap();
        }
        for (given, path, links) in [
            ("link/a/b", "real/a/b", 1),
            ("dangling/a", "gone/a", 1),
            ("gone/link", "gone/link", 0),
            ("gone/a/../../link", "real", 1),
            ("loop/a", "loop/a", 40),
        ] {
            let resolved = resolve(&top.join(given));
            assert_eq!((resolved.path, resolved.through.len()), (top.join(path), links), "{given}");
        }
    }
}

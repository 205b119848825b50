//! Makes the origin's installed packages usable in a worktree, without copying them.
//!
//! Each package becomes a symlink to the origin's, which the sandbox lets commands only read. One link for the whole
//! folder would not do. Tools write their caches into it, and the project's own packages, which are installed as links
//! or by their paths, would be the origin's and not the ones that the thread edits.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType};

use crate::copy::Pair;
use crate::files::{create, list, read_at};

/// A larger file is no launcher or list of paths, and is linked.
const MAX_COPIED_BYTES: u64 = 256 << 10;
const CACHES: [&str; 6] = [".cache", ".tmp", ".vite", ".vite-temp", ".vitest", "__pycache__"];

/// Mirrors the folder `name`, whose path from the top of both trees is `path`.
pub(crate) fn mirror(
    pair: Pair,
    name: &OsStr,
    path: &Path,
    origin: &Path,
    worktree: &Path,
) -> io::Result<()> {
    let mirror = Mirror { origin, worktree, is_node: name == "node_modules" };
    pair.within(name, |pair| mirror.fill(pair, path, 0))
}

struct Mirror<'a> {
    origin: &'a Path,
    worktree: &'a Path,
    is_node: bool,
}

impl Mirror<'_> {
    fn fill(&self, pair: Pair, folder: &Path, depth: usize) -> io::Result<()> {
        for (name, kind) in list(pair.from)? {
            let path = folder.join(&name);
            let is_small = || {
                let stat = fs::statat(pair.from, &name, AtFlags::SYMLINK_NOFOLLOW);
                stat.is_ok_and(|stat| stat.st_size as u64 <= MAX_COPIED_BYTES)
            };
            match kind {
                FileType::Directory if CACHES.iter().any(|cache| name == *cache) => {}
                FileType::Directory if self.holds_packages(folder, &name, depth) => {
                    pair.within(&name, |pair| self.fill(pair, &path, depth + 1))?;
                }
                FileType::Symlink => fs::symlinkat(fs::readlinkat(pair.from, &name, [])?, pair.to, &name)?,
                FileType::RegularFile if is_small() => self.copy(pair, &name)?,
                _ => fs::symlinkat(self.origin.join(&path), pair.to, &name)?,
            }
        }
        Ok(())
    }

    /// Whether the folder `name` holds packages or their programs, and is not itself a package.
    fn holds_packages(&self, parent: &Path, name: &OsStr, depth: usize) -> bool {
        match depth {
            0 if self.is_node => name == ".bin" || name.as_encoded_bytes().starts_with(b"@"),
            _ if self.is_node => false,
            0 => name == "bin" || name == "lib" || name == "lib64",
            1 => !parent.ends_with("bin"),
            _ => depth == 2 && name == "site-packages",
        }
    }

    /// Launchers and editable installs name the origin by its path, so the copy names the worktree.
    fn copy(&self, pair: Pair, name: &OsStr) -> io::Result<()> {
        let Some(file) = read_at(pair.from, name)?.version() else { return Ok(()) };
        let moved = file.text().map(|text| self.moved(text));
        create(pair.to, name, file.mode)?
            .write_all(moved.as_ref().map_or(&file.content[..], String::as_bytes))
    }

    fn moved(&self, text: &str) -> String {
        let (old, new) = (self.origin.to_string_lossy(), self.worktree.to_string_lossy());
        let mut pieces = text.split(&*old);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |text, rest| {
            let is_another_folder = rest.starts_with(|c: char| c.is_alphanumeric() || "-_.".contains(c));
            text + if is_another_folder { &old } else { &new } + rest
        })
    }
}

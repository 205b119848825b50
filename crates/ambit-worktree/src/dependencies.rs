//! Makes the origin's installed packages usable in a worktree, without copying them.
//!
//! Each package becomes a symlink to the origin's, which the sandbox lets commands only read. One link for the whole
//! folder would not do. Tools write their caches into it, and the project's own packages, which are installed as links
//! or by their paths, would be the origin's and not the ones that the thread edits.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{self, AtFlags, FileType};

use crate::copy::Pair;
use crate::files::{Tree, create, has, list, open, open_folder, permissions, read_at};
use crate::{Result, failed};

/// How deep packages lie, as in `lib/python3/site-packages`.
pub(crate) const MIRRORED_DEPTH: usize = 3;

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
        let moved = file.text().map(|text| with_root(text, self.origin, self.worktree));
        create(pair.to, name, file.mode)?
            .write_all(moved.as_ref().map_or(&file.content[..], String::as_bytes))
    }
}

/// `text`, with each path in the folder `old` turned into one in `new`.
pub(crate) fn with_root(text: &str, old: &Path, new: &Path) -> String {
    let (old, new) = (old.to_string_lossy(), new.to_string_lossy());
    let mut pieces = text.split(&*old);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, rest| {
        let is_another_folder = rest.starts_with(|c: char| c.is_alphanumeric() || "-_.".contains(c));
        text + if is_another_folder { &old } else { &new } + rest
    })
}

/// Replaces the links to packages in the worktree at `root` with copies, which a package manager can change. `shared` is
/// from its [`Record`](crate::Record). Commands may be running there.
pub fn copy_packages(root: &Path, shared: &[(PathBuf, PathBuf)], cancelled: &AtomicBool) -> Result<()> {
    let tree = Tree::open(root)?;
    for (own, real) in shared {
        let Some(origin) = real.ancestors().nth(own.iter().count()).filter(|_| real.ends_with(own)) else {
            continue;
        };
        if let Ok((from, to)) =
            Tree::open(origin)?.folder(own, false).and_then(|it| Ok((it, tree.folder(own, false)?)))
            && (own.ends_with("node_modules") || has(&from, "pyvenv.cfg"))
        {
            let replaced = replace_links(Pair { from: &from, to: &to }, real, MIRRORED_DEPTH, cancelled);
            replaced.map_err(failed("copy", real))?;
        }
    }
    Ok(())
}

/// Only a link to the very same place in the origin is replaced, so a planted one brings in nothing else.
fn replace_links(pair: Pair, real: &Path, depth: usize, cancelled: &AtomicBool) -> io::Result<()> {
    for (name, kind) in list(pair.to)? {
        let real = real.join(&name);
        if cancelled.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        } else if kind == FileType::Directory && depth > 0 {
            if let (Ok(from), Ok(to)) = (open_folder(pair.from, &name), open_folder(pair.to, &name)) {
                replace_links(Pair { from: &from, to: &to }, &real, depth - 1, cancelled)?;
            }
        } else if kind == FileType::Symlink
            && fs::readlinkat(pair.to, &name, [])?.as_bytes() == real.as_os_str().as_encoded_bytes()
            && has(pair.from, &name)
        {
            let draft = OsString::from(format!(".ambit-copy-{:016x}", RandomState::new().hash_one(())));
            duplicate(pair, &name, &draft)?;
            fs::unlinkat(pair.to, &name, AtFlags::empty())?;
            fs::renameat(pair.to, &draft, pair.to, &name)?;
        }
    }
    Ok(())
}

fn duplicate(pair: Pair, name: &OsStr, copy: &OsStr) -> io::Result<()> {
    match FileType::from_raw_mode(fs::statat(pair.from, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
        FileType::Symlink => Ok(fs::symlinkat(fs::readlinkat(pair.from, name, [])?, pair.to, copy)?),
        FileType::RegularFile => {
            let mut source = open(pair.from, name)?;
            let mut file = create(pair.to, copy, source.metadata()?.mode())?;
            io::copy(&mut source, &mut file).map(drop)
        }
        FileType::Directory => {
            fs::mkdirat(pair.to, copy, permissions(0o777))?;
            let (from, to) = (open_folder(pair.from, name)?, open_folder(pair.to, copy)?);
            list(&from)?.iter().try_for_each(|(name, _)| duplicate(Pair { from: &from, to: &to }, name, name))
        }
        _ => Ok(()),
    }
}

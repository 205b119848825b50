//! Gathers the downloads that a workspace may see, from a cache that also holds other projects' private packages.
//!
//! There are too many to grant one by one, so they are hard-linked into one folder that commands can read. This runs
//! outside the sandbox, and therefore follows no symlink.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ambit_host::files_beneath;
use ambit_log::OrLog;
use ambit_policy::{Access, Answer, Grant};
use ambit_sandbox_common::held::{entry_of, remove_file};
use ambit_sandbox_common::sys::open_exactly;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{linkat, symlinkat};

/// Makes `part` of the folder `ours` hold just the `picked` files and folders of the `users`, but none that `grant` denies.
pub(super) fn gather(users: &Path, ours: &Path, part: &Path, picked: Vec<PathBuf>, grant: &Grant) {
    let expand = |path: PathBuf| {
        if path.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
            files_beneath(&path)
        } else {
            vec![path]
        }
    };
    let is_denied = |file: &Path| {
        grant.layers().any(|layer| matches!(layer.check(Access::Read(file)), Answer::Denied(_)))
    };
    let files = picked.into_iter().flat_map(expand).filter(|file| !is_denied(file));
    let mut wanted: BTreeSet<PathBuf> =
        files.filter_map(|file| Some(file.strip_prefix(users).ok()?.into())).collect();
    for file in files_beneath(&ours.join(part)) {
        let name = file.strip_prefix(ours).unwrap_or(&file);
        let both = users.join(name).symlink_metadata().and_then(|from| Ok((from, file.symlink_metadata()?)));
        if !(both.is_ok_and(|(from, to)| is_current(&from, &to)) && wanted.remove(name)) {
            remove_file(&file).or_log("remove a gathered download");
        }
    }
    for name in wanted {
        link(users, ours, &name).or_log("gather a download");
    }
}

/// Whether `to` is a link to `from`, or a copy that was made since that last changed.
fn is_current(from: &Metadata, to: &Metadata) -> bool {
    (from.dev(), from.ino()) == (to.dev(), to.ino())
        || (from.ctime(), from.ctime_nsec()) < (to.mtime(), to.mtime_nsec())
}

fn link(users: &Path, ours: &Path, name: &Path) -> io::Result<()> {
    let (from, to) = (users.join(name), ours.join(name));
    let meta = from.symlink_metadata()?;
    let ((source, name), (folder, _)) = (entry_of(&from, false)?, entry_of(&to, true)?);
    if meta.is_symlink() {
        let target = fs::read_link(&from)?;
        let target = target.strip_prefix(users).map_or(target.clone(), |inner| ours.join(inner));
        return Ok(symlinkat(&target, &folder, name)?);
    }
    if meta.is_file() && linkat(&source, name, &folder, name, AtFlags::empty()).is_err() {
        // The two folders are on different disks, or the file is another user's.
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut copy =
            File::from(openat(&folder, name, flags, Mode::from_bits_truncate((meta.mode() & 0o755) as _))?);
        let copied = open_exactly(&from, OFlag::O_RDONLY).and_then(|mut file| io::copy(&mut file, &mut copy));
        copied.inspect_err(|_| drop(remove_file(&to)))?;
    }
    Ok(())
}

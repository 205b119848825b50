//! Moves and removes what commands have created, even if they have taken the permissions away.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_policy::{Cursor, Level};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, renameat, renameat2};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::error::{Result, Step};
use crate::sys;

/// Moves a planted path into `quarantine` or, if that is on another disk, to a name that nothing reads.
pub(super) fn move_away(path: &Path, quarantine: &Path, root: &Cursor) -> Result<PathBuf> {
    let attempt = || -> nix::Result<PathBuf> {
        let (folder, name) = entry_of(path)?;
        let numbered = |number: u32| Path::new(name).with_added_extension(format!("quarantined-{number}"));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(quarantine)
            .or_log("make the quarantine directory");
        for number in 1.. {
            let (far, near) = (quarantine.join(numbered(number)), path.with_file_name(numbered(number)));
            match renameat2(&folder, name, AT_FDCWD, &far, RenameFlags::RENAME_NOREPLACE) {
                Ok(()) => return Ok(far),
                Err(Errno::EEXIST) => {}
                Err(_) if near.symlink_metadata().is_ok() => {}
                Err(_) => return renameat(&folder, name, &folder, &numbered(number)).map(|()| near),
            }
        }
        Err(Errno::EEXIST)
    };
    let moved = attempt().or_else(|_| {
        unlock(path, root);
        attempt()
    });
    moved.step(format_args!(
        "move away {}, which a command planted; remove it before you run git there",
        path.display()
    ))
}

/// Writes a new file in the place of one that was moved away.
pub(super) fn put_back(path: &Path, text: &str) -> io::Result<()> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    fs::File::from(sys::open_exact(path, flags, Mode::from_bits_truncate(0o644))?).write_all(text.as_bytes())
}

fn entry_of(path: &Path) -> nix::Result<(OwnedFd, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    Ok((sys::handle(folder)?, name))
}

/// Gives the user full access to each folder down to `path` that commands may change.
pub(super) fn unlock(path: &Path, root: &Cursor) {
    let folders: Vec<&Path> =
        path.ancestors().filter(|folder| root.descend(folder).level() == Level::Write).collect();
    folders.into_iter().rev().for_each(|folder| drop(open_up(folder)));
}

/// Gives the user full access to the directory at `path`. Fails if a symlink is on the way.
fn open_up(path: &Path) -> io::Result<()> {
    let folder = sys::handle(path)?;
    let stat = fstat(&folder)?;
    match stat.st_mode & 0o700 {
        _ if !sys::is_type(&stat, libc::S_IFDIR) => Err(Errno::ENOTDIR.into()),
        0o700 => Ok(()),
        _ => fs::set_permissions(
            format!("/proc/self/fd/{}", folder.as_raw_fd()),
            Permissions::from_mode(stat.st_mode | 0o700),
        ),
    }
}

/// Removes a folder and all in it.
pub(crate) fn remove_tree(top: &Path) -> io::Result<()> {
    if fs::remove_dir_all(top).is_ok() || super::is_missing(top) {
        return Ok(());
    }
    let mut folders = vec![top.to_path_buf()];
    while let Some(folder) = folders.pop() {
        if open_up(&folder).is_ok() {
            folders.extend(fs::read_dir(folder)?.flatten().map(|entry| entry.path()));
        }
    }
    fs::remove_dir_all(top)
}

/// Removes a folder if nothing is in it.
pub(crate) fn remove_if_empty(path: &Path) {
    entry_of(path)
        .and_then(|(folder, name)| unlinkat(folder, name, UnlinkatFlags::RemoveDir))
        .or_log("remove a placeholder directory");
}

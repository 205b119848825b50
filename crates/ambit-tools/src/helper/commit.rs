//! Applies a patch's changes, and rolls them all back if any step fails.
//!
//! Files are rewritten in place, not replaced. That keeps their mode, owner, attributes and hard links, and
//! it works where a policy grants a file but not its folder.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use nix::sys::signal::{SigSet, Signal};

use super::{FileFailure, Use, open_regular};

pub(super) enum Step {
    Create { path: PathBuf, new: Vec<u8>, permissions: Option<Permissions> },
    Overwrite { path: PathBuf, old: Vec<u8>, new: Vec<u8> },
    Remove { path: PathBuf },
}

enum Undo<'a> {
    RemoveFolder(&'a Path),
    RemoveFile(&'a Path),
    Restore(&'a Path, &'a [u8]),
    /// A deleted file is only renamed until every other step has succeeded.
    MoveBack {
        aside: PathBuf,
        path: &'a Path,
    },
}

pub(super) fn commit(steps: &[Step]) -> Result<(), FileFailure> {
    // Block signals, so that a file size limit becomes an error and a request to stop waits for the last step.
    SigSet::from_iter([Signal::SIGXFSZ, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])
        .thread_block()
        .or_log("block signals");
    let mut log = Vec::new();
    for step in steps {
        if let Err(error) = perform(step, &mut log) {
            let (Step::Create { path, .. } | Step::Overwrite { path, .. } | Step::Remove { path }) = step;
            let mut failure = FileFailure::io(Use::Write, path, &error);
            for (path, error) in log.iter().rev().filter_map(|undo| roll_back(undo).err()) {
                failure.message +=
                    &format!("\nAlso, {} could not be put back as it was: {error}", path.display());
            }
            return Err(failure);
        }
    }
    for undo in &log {
        if let Undo::MoveBack { aside, .. } = undo {
            // Whoever may rename a file may remove it.
            fs::remove_file(aside).or_log("remove a deleted file");
        }
    }
    Ok(())
}

fn perform<'a>(step: &'a Step, log: &mut Vec<Undo<'a>>) -> io::Result<()> {
    match step {
        Step::Create { path, new, permissions } => {
            let absent = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
            for folder in path.ancestors().skip(1).take_while(absent).collect::<Vec<_>>().into_iter().rev() {
                fs::create_dir(folder)?;
                log.push(Undo::RemoveFolder(folder));
            }
            let mode = permissions.as_ref().map_or(0o666, PermissionsExt::mode);
            let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            log.push(Undo::RemoveFile(path));
            file.write_all(new)?;
            permissions.clone().map_or(Ok(()), |permissions| file.set_permissions(permissions))
        }
        Step::Overwrite { path, old, new } => {
            let file = open_regular(path, File::options().write(true))?;
            log.push(Undo::Restore(path, old));
            overwrite(&file, new)
        }
        Step::Remove { path } => {
            let names = (log.len()..).map(|n| path.with_file_name(format!(".ambit-deleted-{n}")));
            let aside = names
                .take(1000)
                .find(|name| name.symlink_metadata().is_err())
                .ok_or(io::ErrorKind::AlreadyExists)?;
            fs::rename(path, &aside)?;
            log.push(Undo::MoveBack { aside, path });
            Ok(())
        }
    }
}

/// The file is truncated last, so that on a full disk it still has the room for its old content.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)
}

fn roll_back<'a>(undo: &Undo<'a>) -> Result<(), (&'a Path, io::Error)> {
    let (path, result) = match *undo {
        Undo::RemoveFolder(path) => (path, fs::remove_dir(path)),
        Undo::RemoveFile(path) => (path, fs::remove_file(path)),
        Undo::Restore(path, old) => {
            let result =
                open_regular(path, File::options().write(true)).and_then(|file| overwrite(&file, old));
            // Past a limit on file size the write fails again, though it has restored all that was changed.
            (
                path,
                result.or_else(|error| fs::read(path).is_ok_and(|now| now == old).then_some(()).ok_or(error)),
            )
        }
        Undo::MoveBack { ref aside, path } => (path, fs::rename(aside, path)),
    };
    result.map_err(|error| (path, error))
}

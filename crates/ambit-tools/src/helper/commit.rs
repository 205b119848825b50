//! Carries out a patch's steps, and takes them back if one fails or the patch was cut short.
//!
//! Files are rewritten in place, not replaced. That keeps their mode, owner and attributes, and it works where a
//! policy grants a file but not its folder. Each step tells from the files how far it got, so that another process can
//! take it back from the patch's log alone.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use ambit_log::OrLog;
use nix::sys::signal::{SigSet, Signal};

use super::step::{Action, Attributes, Bytes, Step};
use super::{FileFailure, MAX_FILE_MIB, Use, open_regular, read_whole};

/// How far a step has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Progress {
    Untouched,
    Partial,
    Done,
    /// Somebody else has changed the file.
    Superseded,
}

pub(super) fn commit(steps: &[Step]) -> Result<(), FileFailure> {
    block_signals();
    for (index, step) in steps.iter().enumerate() {
        if let Err(error) = perform(step) {
            // A refusal names the file that a folder was for, from which a remedy can tell that it is a folder.
            let file = steps[index..].iter().find(|step| !matches!(step.action, Action::MakeFolder));
            let mut failure = FileFailure::io(Use::Write, file.unwrap_or(step).path(), &error);
            // What is in the step's way belongs to somebody else, even if it looks like the step's own work.
            let begun = index + usize::from(error.kind() != ErrorKind::AlreadyExists);
            let (Ok(left) | Err(left)) = roll_back(&steps[..begun]);
            failure.message += &left;
            return Err(failure);
        }
    }
    finish(steps);
    Ok(())
}

/// Makes a patch that was cut short whole again, and says how. After an error it is worth trying again.
pub(super) fn recover(steps: &[Step]) -> Result<String, String> {
    block_signals();
    let is_over = |step| matches!(progress(step), Ok(Progress::Done | Progress::Superseded));
    if steps.iter().all(is_over) {
        finish(steps);
        return Ok("All its changes had been made.".into());
    }
    match roll_back(steps) {
        Ok(left) => Ok(format!("Its changes were taken back.{left}")),
        Err(left) => Err(format!("It is still partly applied.{left}")),
    }
}

/// With these blocked, a file size limit becomes an error, and a request to stop waits for the last step.
fn block_signals() {
    SigSet::from_iter([Signal::SIGXFSZ, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])
        .thread_block()
        .or_log("block signals");
}

fn perform(step: &Step) -> io::Result<()> {
    let path = step.path();
    match &step.action {
        Action::MakeFolder => fs::create_dir(path),
        Action::Create { new, attributes } => create(path, &new.0, attributes.as_ref()),
        Action::Overwrite { old, new } => {
            let file = open_regular(path, File::options().read(true).write(true))?;
            // An editor takes no lock, so it may have saved the file since the patch was worked out.
            if read_whole(&file, MAX_FILE_MIB, "")? != old.0 {
                return Err(io::Error::new(ErrorKind::AlreadyExists, "it has just changed; read it again"));
            }
            overwrite(&file, &new.0)
        }
        Action::Replace { aside, new, attributes } => {
            fs::rename(path, aside.as_path())?;
            create(path, &new.0, Some(attributes))
        }
        Action::Remove { aside } => fs::rename(path, aside.as_path()),
    }
}

fn create(path: &Path, content: &[u8], attributes: Option<&Attributes>) -> io::Result<()> {
    let mode = attributes.map_or(0o666, |attributes| attributes.mode);
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    if let Some(&Attributes { mode, user, group }) = attributes {
        // Only root can give a file away, and for anyone else the content matters more.
        fchown(&file, Some(user), Some(group)).or_log("keep a file's owner");
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    file.write_all(content)
}

/// The file is truncated last, so that on a full disk it still has the room for its old content.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)
}

fn finish(steps: &[Step]) {
    for step in steps {
        if let Action::Remove { aside } | Action::Replace { aside, .. } = &step.action {
            // Whoever may rename a file may remove it.
            fs::remove_file(aside.as_path()).or_log("remove a deleted file");
        }
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn progress(step: &Step) -> io::Result<Progress> {
    let path = step.path();
    // One byte more than the longer version is enough to tell a file from both.
    let content = |most: usize| -> io::Result<Option<Vec<u8>>> {
        if !path.is_file() {
            return Ok(None);
        }
        let (file, mut bytes) = (open_regular(path, File::options().read(true))?, Vec::new());
        io::Read::read_to_end(&mut io::Read::take(file, most as u64 + 1), &mut bytes)?;
        Ok(Some(bytes))
    };
    let created = |Bytes(new): &Bytes, absent| {
        Ok(match content(new.len())? {
            Some(now) if now == *new => Progress::Done,
            Some(now) if new.starts_with(&now) => Progress::Partial,
            None if !exists(path) => absent,
            _ => Progress::Superseded,
        })
    };
    match &step.action {
        Action::MakeFolder => Ok(if exists(path) { Progress::Done } else { Progress::Untouched }),
        Action::Create { new, .. } => created(new, Progress::Untouched),
        Action::Overwrite { old: Bytes(old), new: Bytes(new) } => {
            let is_mixed = |now: &[u8]| {
                let is_known = |(at, byte)| old.get(at) == Some(byte) || new.get(at) == Some(byte);
                now.len() >= old.len().min(new.len()) && now.iter().enumerate().all(is_known)
            };
            Ok(match content(old.len().max(new.len()))? {
                Some(now) if now == *old => Progress::Untouched,
                Some(now) if now == *new => Progress::Done,
                Some(now) if is_mixed(&now) => Progress::Partial,
                _ => Progress::Superseded,
            })
        }
        Action::Replace { aside, new, .. } if exists(aside.as_path()) => created(new, Progress::Partial),
        Action::Replace { new, .. } => Ok(if content(new.0.len())?.as_ref() == Some(&new.0) {
            Progress::Done
        } else {
            Progress::Untouched
        }),
        Action::Remove { aside } => Ok(match (exists(path), exists(aside.as_path())) {
            (false, _) => Progress::Done,
            (true, false) => Progress::Untouched,
            (true, true) => Progress::Superseded,
        }),
    }
}

/// Takes back what `steps` have done. Returns a line for each file that is not as it was, as an error if it is not
/// somebody else's change that stood in the way.
fn roll_back(steps: &[Step]) -> Result<String, String> {
    let (mut left, mut has_failed) = (String::new(), false);
    for step in steps.iter().rev() {
        let path = step.path().display();
        match take_back(step) {
            Ok(Progress::Superseded) => {
                left += &format!("\n{path} has been changed since, and is left as it is.");
                if let Action::Remove { aside } | Action::Replace { aside, .. } = &step.action {
                    left += &format!(" Its earlier version is {}.", aside.as_path().display());
                }
            }
            Ok(_) => {}
            Err(error) => {
                left += &format!("\n{path} could not be put back as it was: {error}");
                has_failed = true;
            }
        }
    }
    if has_failed { Err(left) } else { Ok(left) }
}

/// Returns how far the step had got.
fn take_back(step: &Step) -> io::Result<Progress> {
    let (path, before) = (step.path(), progress(step)?);
    if matches!(before, Progress::Untouched | Progress::Superseded) {
        return Ok(before);
    }
    let result = match &step.action {
        Action::MakeFolder => match fs::remove_dir(path) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => return Ok(Progress::Superseded),
            removed => removed,
        },
        Action::Create { .. } => fs::remove_file(path),
        Action::Overwrite { old, .. } => {
            open_regular(path, File::options().write(true)).and_then(|file| overwrite(&file, &old.0))
        }
        Action::Remove { aside } | Action::Replace { aside, .. } if exists(aside.as_path()) => {
            fs::rename(aside.as_path(), path)
        }
        Action::Remove { .. } | Action::Replace { .. } => Ok(()),
    };
    // Past a limit on file size the write fails again, though it has restored all that was changed.
    result.or_else(|error| {
        progress(step).is_ok_and(|now| now == Progress::Untouched).then_some(()).ok_or(error)
    })?;
    Ok(before)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// A folder, and steps of every kind for its files.
    fn fixture() -> (tempfile::TempDir, Vec<Step>) {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        ["shrinks", "grows", "gone", "linked"]
            .iter()
            .for_each(|name| fs::write(at(name), "old text").unwrap());
        let bytes = |text: &str| Bytes(text.into());
        let attributes = Attributes::of(&at("linked").metadata().unwrap());
        let steps = [
            ("shrinks", Action::Overwrite { old: bytes("old text"), new: bytes("new") }),
            ("gone", Action::Remove { aside: at("aside-1").into() }),
            ("new", Action::MakeFolder),
            ("new/file", Action::Create { new: bytes("made"), attributes: None }),
            (
                "linked",
                Action::Replace { aside: at("aside-2").into(), new: bytes("old text too"), attributes },
            ),
            ("grows", Action::Overwrite { old: bytes("old text"), new: bytes("much newer text") }),
        ];
        let steps = steps.into_iter().map(|(name, action)| Step::new(at(name), action)).collect();
        (folder, steps)
    }

    fn files(folder: &tempfile::TempDir) -> BTreeMap<String, String> {
        let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
        entries
            .map(|entry| {
                (
                    entry.file_name().into_string().unwrap(),
                    fs::read_to_string(entry.path()).unwrap_or_default(),
                )
            })
            .collect()
    }

    /// Does the step as a process would that is killed after writing `count` bytes.
    fn perform_partly(step: &Step, count: usize) {
        if let Action::Replace { aside, .. } = &step.action {
            fs::rename(step.path(), aside.as_path()).unwrap();
        }
        if let Action::Create { new, .. } | Action::Overwrite { new, .. } | Action::Replace { new, .. } =
            &step.action
            && count > 0
        {
            let file = File::options().write(true).create(true).truncate(false).open(step.path()).unwrap();
            file.write_all_at(&new.0[..count], 0).unwrap();
        }
    }

    #[test]
    fn a_patch_that_is_cut_short_anywhere_is_taken_back() {
        for (done, count) in (0..6).flat_map(|done| [(done, 0), (done, 1), (done, 3)]) {
            let (folder, steps) = fixture();
            let before = files(&folder);
            steps[..done].iter().for_each(|step| perform(step).unwrap());
            perform_partly(&steps[done], count);
            for _ in 0..2 {
                assert_eq!(recover(&steps).unwrap(), "Its changes were taken back.");
                assert_eq!(files(&folder), before, "after {done} steps and {count} bytes");
            }
        }
    }

    #[test]
    fn a_patch_that_only_had_to_clean_up_is_finished() {
        let ((folder, steps), (whole, whole_steps)) = (fixture(), fixture());
        assert!(commit(&whole_steps).is_ok());
        steps.iter().for_each(|step| perform(step).unwrap());
        fs::remove_file(folder.path().join("aside-1")).unwrap();
        assert_eq!(recover(&steps).unwrap(), "All its changes had been made.");
        assert_eq!(files(&folder), files(&whole));
    }

    #[test]
    fn what_somebody_else_has_saved_is_never_overwritten() {
        let (folder, steps) = fixture();
        fs::write(steps[5].path(), "saved").unwrap();
        let before = files(&folder);
        assert!(commit(&steps).is_err_and(|failure| failure.message.contains("it has just changed")));
        assert_eq!(files(&folder), before);

        steps[..2].iter().for_each(|step| perform(step).unwrap());
        fs::write(steps[0].path(), "mine").unwrap();
        assert!(recover(&steps).unwrap().contains("shrinks has been changed since"));
        assert_eq!([&files(&folder)["shrinks"], &files(&folder)["gone"]], ["mine", "old text"]);
    }
}

//! `apply_patch`, `Edit` and `Write`, which work out every change before the first is made.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use ambit_patch::Operation;
use ambit_protocol::{ChangeKind, FileChange};

use super::commit::{self, commit};
use super::step::{Action, Attributes, Bytes, Step};
use super::{Done, FileFailure, FileResult, MAX_FILE_MIB, Use, expand, open_regular, read_whole};
use crate::capture::Shown;
use crate::change::Change;

#[derive(Default)]
struct Plan {
    steps: Vec<Step>,
    changes: Vec<FileChange>,
    /// A line for each file.
    summary: String,
    /// Where the chunks landed, and whatever else the patch did that its author may not expect.
    details: String,
    /// The real paths of the files so far.
    claimed: HashSet<PathBuf>,
    /// The real paths of the folders that it makes.
    folders: HashSet<PathBuf>,
}

/// `log` must store the steps where they outlast this process.
pub(super) fn apply(change: Change, log: impl FnOnce(&[Step]) -> io::Result<()>) -> FileResult {
    let mut plan = Plan::default();
    match change {
        Change::Patch(text) => {
            let operations = ambit_patch::parse(&text).map_err(|error| error.to_string())?;
            operations.into_iter().try_for_each(|operation| plan.add(operation))?;
        }
        Change::Edit { path, old, new, all } => plan.edit(&path, &old, &new, all)?,
        Change::Write { path, content } => plan.write(path, content)?,
    }
    log(&plan.steps).map_err(|error| format!("cannot log the patch: {error}"))?;
    commit(&plan.steps)?;
    let shown = Shown { text: plan.summary + &plan.details, full: None };
    Ok(Done { shown, changes: plan.changes, ..Done::default() })
}

/// Deals with the logged steps of a patch that was cut short.
pub(super) fn recover(steps: &str) -> FileResult {
    let steps: Vec<Step> =
        serde_json::from_str(steps).map_err(|error| format!("Its log is damaged: {error}."))?;
    Ok(Done { shown: Shown { text: commit::recover(&steps)?, full: None }, ..Done::default() })
}

impl Plan {
    fn add(&mut self, operation: Operation) -> Result<(), FileFailure> {
        match operation {
            Operation::Add { path, content } => match read_if_there(&path)? {
                Some((old, metadata)) => {
                    let lines = old.split_inclusive(|byte| *byte == b'\n').count();
                    let encoding = if str::from_utf8(&old).is_ok() { "" } else { ", which were not UTF-8" };
                    self.note(&path, format!("it existed, and its {lines} lines{encoding} were replaced"));
                    self.rewrite(&path, old, content.into_bytes(), &metadata)?;
                }
                None => {
                    self.create(&path, content.into_bytes(), None)?;
                    self.record('A', &path, ChangeKind::Add);
                }
            },
            Operation::Delete { path } => {
                self.remove(&path)?;
                self.record('D', &path, ChangeKind::Delete);
            }
            Operation::Update { path, move_to, chunks } => {
                let source = expand(&path);
                let (old, metadata) =
                    read(&source).map_err(|error| FileFailure::io(Use::Read, &source, &error))?;
                let edited = ambit_patch::apply(&old, &chunks).map_err(|error| format!("{path}, {error}"))?;
                edited
                    .landings
                    .iter()
                    .for_each(|landing| self.note(move_to.as_ref().unwrap_or(&path), landing));
                let Some(target) = move_to else {
                    if edited.bytes == old {
                        self.note(&path, "the patch leaves it as it was");
                    }
                    return self.rewrite(&path, old, edited.bytes, &metadata);
                };
                self.remove(&path)?;
                if expand(&target).symlink_metadata().is_ok() {
                    let advice = "delete it in a patch of its own first, or choose another name";
                    return Err(format!("cannot move {path} to {target}, which exists; {advice}").into());
                }
                self.create(&target, edited.bytes, Some(Attributes::of(&metadata)))?;
                self.changes.push(change(&path, ChangeKind::Delete));
                self.record('M', &target, ChangeKind::Add);
            }
        }
        Ok(())
    }

    fn edit(&mut self, path: &str, old: &str, new: &str, all: bool) -> Result<(), FileFailure> {
        let source = expand(path);
        let (before, metadata) =
            read(&source).map_err(|error| FileFailure::io(Use::Read, &source, &error))?;
        let (after, places) =
            ambit_patch::replace(&before, old, new, all).map_err(|why| format!("{path}: {why}"))?;
        // The model sees a marker in the place of a secret, so it cannot have meant a part of one.
        let text = String::from_utf8_lossy(&before);
        let secrets = ambit_secrets::find_secrets(&text);
        let cuts_secret = |(start, _): (usize, &str)| {
            let (end, next) = (start + old.len(), secrets.partition_point(|secret| secret.end <= start));
            secrets[next..]
                .iter()
                .take_while(|secret| secret.start < end)
                .any(|secret| secret.start < start || end < secret.end)
        };
        if text.match_indices(old).any(cuts_secret) {
            return Err(
                format!("{path}: `old_string` also matches inside a secret. Add text around it").into()
            );
        }
        self.note(path, places);
        self.rewrite(path, before, after, &metadata)
    }

    fn write(&mut self, path: String, content: String) -> Result<(), FileFailure> {
        let in_form = |(old, metadata): (Vec<u8>, _)| {
            ambit_patch::in_form_of(&old, &content).map(|new| (new, old, metadata))
        };
        match read_if_there(&path)?.map(in_form).transpose().map_err(|why| format!("{path}: {why}"))? {
            Some((new, old, metadata)) if new != content.as_bytes() => {
                self.note(
                    &path,
                    "it existed, and was replaced but for its encoding and its kind of line ending",
                );
                self.rewrite(&path, old, new, &metadata)
            }
            _ => self.add(Operation::Add { path, content }),
        }
    }

    fn create(&mut self, spelled: &str, new: Vec<u8>, attributes: Option<Attributes>) -> Result<(), String> {
        let path = expand(spelled);
        self.claim(spelled, resolved(&path))?;
        let absent = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        for folder in path.ancestors().skip(1).take_while(absent).collect::<Vec<_>>().into_iter().rev() {
            if self.folders.insert(resolved(folder)) {
                self.steps.push(Step::new(folder.into(), Action::MakeFolder));
            }
        }
        self.steps.push(Step::new(path, Action::Create { new: Bytes(new), attributes }));
        Ok(())
    }

    fn rewrite(
        &mut self,
        spelled: &str,
        old: Vec<u8>,
        new: Vec<u8>,
        file: &Metadata,
    ) -> Result<(), FileFailure> {
        let (path, is_same) = (expand(spelled), old == new);
        let (real, old, new) = (resolved(&path), Bytes(old), Bytes(new));
        self.claim(spelled, real.clone())?;
        self.record('M', spelled, ChangeKind::Update);
        if is_same {
            return Ok(());
        }
        if file.nlink() == 1 {
            self.steps.push(Step::new(path, Action::Overwrite { old, new }));
            return Ok(());
        }
        // pnpm and uv link a package's files to a store that all projects share. A file that may not be written must
        // not be replaced either. Opening it would have the supervisor copy it, even if the patch then failed.
        nix::unistd::access(&path, nix::unistd::AccessFlags::W_OK)
            .map_err(|errno| FileFailure::io(Use::Write, &path, &errno.into()))?;
        self.note(spelled, "it is now a file of its own, and its other hard links keep the old content");
        let action = Action::Replace { aside: self.aside(&real), new, attributes: Attributes::of(file) };
        self.steps.push(Step::new(real, action));
        Ok(())
    }

    fn remove(&mut self, spelled: &str) -> Result<(), FileFailure> {
        let path = expand(spelled);
        let found =
            fs::symlink_metadata(&path).map_err(|error| FileFailure::io(Use::Write, &path, &error))?;
        if found.is_dir() {
            return Err(format!("{spelled} is a folder; delete its files, or use a command").into());
        }
        // A link is removed itself, so only its folder is resolved.
        let real = resolved(path.parent().unwrap_or(&path)).join(path.file_name().unwrap_or_default());
        self.claim(spelled, real)?;
        let aside = self.aside(&path);
        self.steps.push(Step::new(path, Action::Remove { aside }));
        Ok(())
    }

    /// A name beside `path` that no other step or patch uses.
    fn aside(&self, path: &Path) -> Bytes {
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        path.with_file_name(format!(".ambit-deleted-{time}-{}", self.steps.len())).into()
    }

    fn claim(&mut self, spelled: &str, real: PathBuf) -> Result<(), String> {
        let twice =
            || format!("{spelled} is a file that the patch has already named; give each file one operation");
        self.claimed.insert(real).then_some(()).ok_or_else(twice)
    }

    fn record(&mut self, letter: char, spelled: &str, kind: ChangeKind) {
        self.summary += &format!("{letter} {spelled}\n");
        self.changes.push(change(spelled, kind));
    }

    fn note(&mut self, spelled: &str, detail: impl std::fmt::Display) {
        self.details += &format!("{spelled}: {detail}\n");
    }
}

fn change(spelled: &str, kind: ChangeKind) -> FileChange {
    let path = std::path::absolute(expand(spelled))
        .map_or_else(|_| spelled.into(), |path| path.display().to_string());
    FileChange { path, kind }
}

fn read(path: &Path) -> io::Result<(Vec<u8>, Metadata)> {
    let file = open_regular(path, File::options().read(true))?;
    Ok((read_whole(&file, MAX_FILE_MIB, "use a command such as sed")?, file.metadata()?))
}

/// What a file that is about to be written holds now.
fn read_if_there(spelled: &str) -> Result<Option<(Vec<u8>, Metadata)>, FileFailure> {
    let path = expand(spelled);
    match read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some).map_err(|error| FileFailure::io(Use::Write, &path, &error)),
    }
}

/// The path with its links resolved, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let real =
        path.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
    real.unwrap_or(path).components().collect()
}

//! `apply_patch`, which works out every change before the first is made.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ambit_patch::Operation;
use ambit_protocol::{ChangeKind, FileChange};

use super::commit::{Step, commit};
use super::{Done, FileFailure, FileResult, Use, expand, open_regular, read_whole};
use crate::capture::Shown;

const MAX_FILE_MIB: u64 = 64;

#[derive(Default)]
struct Plan {
    steps: Vec<Step>,
    changes: Vec<FileChange>,
    summary: String,
    /// The real paths of the files so far.
    claimed: HashSet<PathBuf>,
}

pub(super) fn apply(text: &str) -> FileResult {
    let mut plan = Plan::default();
    for operation in ambit_patch::parse(text).map_err(|error| error.to_string())? {
        plan.add(operation)?;
    }
    commit(&plan.steps)?;
    Ok(Done { shown: Shown { text: plan.summary, full: None }, changes: plan.changes, ..Done::default() })
}

impl Plan {
    fn add(&mut self, operation: Operation) -> Result<(), FileFailure> {
        match operation {
            Operation::Add { path, content } => {
                self.write(&path, content.into_bytes(), None)?;
                self.record('A', &path, ChangeKind::Add);
            }
            Operation::Delete { path } => {
                self.remove(&path)?;
                self.record('D', &path, ChangeKind::Delete);
            }
            Operation::Update { path, move_to, chunks } => {
                let source = expand(&path);
                let (old, permissions) =
                    read(&source).map_err(|error| FileFailure::io(Use::Read, &source, &error))?;
                let new = ambit_patch::apply(&old, &chunks).map_err(|error| format!("{path}, {error}"))?;
                if let Some(target) = move_to {
                    self.write(&target, new, Some(permissions))?;
                    self.remove(&path)?;
                    self.changes.push(change(&path, ChangeKind::Delete));
                    self.record('M', &target, ChangeKind::Add);
                } else {
                    self.claim(&path, resolved(&source))?;
                    self.steps.push(Step::Overwrite { path: source, old, new });
                    self.record('M', &path, ChangeKind::Update);
                }
            }
        }
        Ok(())
    }

    fn write(
        &mut self,
        spelled: &str,
        new: Vec<u8>,
        permissions: Option<fs::Permissions>,
    ) -> Result<(), FileFailure> {
        let path = expand(spelled);
        self.claim(spelled, resolved(&path))?;
        match read(&path) {
            Ok((old, _)) if permissions.is_none() => self.steps.push(Step::Overwrite { path, old, new }),
            // A moved file takes its own mode along.
            Ok(_) => self
                .steps
                .extend([Step::Remove { path: path.clone() }, Step::Create { path, new, permissions }]),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.steps.push(Step::Create { path, new, permissions })
            }
            Err(error) => return Err(FileFailure::io(Use::Write, &path, &error)),
        }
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
        self.steps.push(Step::Remove { path });
        Ok(())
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
}

fn change(spelled: &str, kind: ChangeKind) -> FileChange {
    let path = std::path::absolute(expand(spelled))
        .map_or_else(|_| spelled.into(), |path| path.display().to_string());
    FileChange { path, kind }
}

fn read(path: &Path) -> io::Result<(Vec<u8>, fs::Permissions)> {
    let file = open_regular(path, File::options().read(true))?;
    Ok((read_whole(&file, MAX_FILE_MIB, "use a command such as sed")?, file.metadata()?.permissions()))
}

/// The path with its links resolved, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let real =
        path.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
    real.unwrap_or(path).components().collect()
}

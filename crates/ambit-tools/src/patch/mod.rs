//! `apply_patch`, `Edit` and `Write`, seen from outside the sandbox, where a patch is kept apart from others and whole through a kill.

mod lock;
mod log;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use ambit_patch::Operation;
use ambit_policy::Access;
use ambit_protocol::{Fact, Part, ToolResult, clip};
use ambit_sandbox::{Denial, Report, Run, Widening, real};

use self::lock::lock_folders;
pub(crate) use self::log::PatchLog;
use crate::change::Change;
use crate::exchange::Exchange;
use crate::facts::not_started;
use crate::helper::{FileRequest, expand};
use crate::invocation::Invocation;
use crate::permission::widenings;
use crate::specs::APPLY_PATCH;

pub(crate) const PATCH_FAILED: &str = "apply_patch verification failed: ";
pub(crate) const EDIT_FAILED: &str = "The edit failed: ";

impl Invocation<'_> {
    pub(crate) fn apply(&self, change: Change, cwd: &Path) -> ToolResult {
        let (start, operations) = (Instant::now(), change.operations());
        let failed = if matches!(change, Change::Patch(_)) { PATCH_FAILED } else { EDIT_FAILED };
        let mut result = match self.protected_new_file(&operations, cwd) {
            Some((path, refusal)) => ToolResult {
                facts: self.record([refusal]),
                ..ToolResult::error(format!("cannot write {path}: the policy protects it"))
            },
            None => self.apply_whole(change, &operations, cwd),
        };
        let heading = if result.is_error {
            failed.to_owned()
        } else {
            let time = start.elapsed().as_secs_f64();
            let outcome = match self.denials.borrow().iter().any(Denial::is_held) {
                true => "The changes to protected files are held for the user, and the others were made",
                false => "Success. Updated the following files",
            };
            format!("Exit code: 0\nWall time: {time:.4} seconds\nOutput:\n{outcome}:\n")
        };
        if let Some(Part::Text(text)) = result.content.first_mut() {
            *text = clip(&(heading + text), self.budget()).into_owned();
        }
        result
    }

    fn apply_whole(&self, change: Change, operations: &[Operation], cwd: &Path) -> ToolResult {
        let locate = |path: &String| real(&cwd.join(expand(path)));
        let written: Vec<PathBuf> = operations.iter().filter_map(written).map(locate).collect();
        let removed: Vec<PathBuf> = operations.iter().filter_map(removed).map(locate).collect();
        let _locks = lock_folders(&[&written[..], &removed].concat(), self.context.cancelled);
        // Another agent in this workspace may have been killed since this run started.
        let warnings = recover_patches(self.run);

        let log = match PatchLog::create(self.run.host(), cwd) {
            Ok(log) => log,
            Err(error) => {
                let state = self.run.host().state().display();
                return ToolResult::error(format!(
                    "nothing was changed, because {state} cannot be written: {error}"
                ));
            }
        };
        self.run.announce_writes(written);
        let exchange = Exchange { log: Some(&log), ..self.exchange(APPLY_PATCH, cwd) };
        let mut result = match exchange.ask(&FileRequest::Patch { change }) {
            Ok((Ok(answer), child)) => {
                log.remove();
                self.result_of(APPLY_PATCH, answer, &child)
            }
            Ok((Err(error), child)) => {
                let outcome = recover(self.run, &log, exchange.widenings);
                let outcome = outcome.as_deref().unwrap_or("Nothing was changed.");
                let failure = format!("{APPLY_PATCH} did not finish: {error}. {outcome}");
                self.result_of(APPLY_PATCH, Err(failure.into()), &child)
            }
            Err(error) => {
                log.remove();
                not_started(error)
            }
        };
        result.facts.extend(warnings.into_iter().map(|message| Fact::Warning { message }));
        result
    }

    /// Unless it holds the change, the sandbox may deal with a new protected file by moving it away. That would leave
    /// the rest of the patch applied, so such a patch is rejected before it starts.
    fn protected_new_file<'o>(
        &self,
        operations: &'o [Operation],
        cwd: &Path,
    ) -> Option<(&'o String, Report)> {
        let given = widenings(self.context.given);
        operations.iter().find_map(|operation| {
            let (Operation::Add { path, .. } | Operation::Update { move_to: Some(path), .. }) = operation
            else {
                return None;
            };
            let file = cwd.join(expand(path));
            let refusal = (!file.exists() && !self.run.holds_changes_to(&real(&file)))
                .then(|| self.run.refusal_beyond(APPLY_PATCH, &given, Access::Write(&file)))??;
            matches!(&refusal, Report::Denied(denial) if denial.source.is_some()).then_some((path, refusal))
        })
    }
}

fn written(operation: &Operation) -> Option<&String> {
    match operation {
        Operation::Add { path, .. } => Some(path),
        Operation::Update { path, move_to, .. } => move_to.as_ref().or(Some(path)),
        Operation::Delete { .. } => None,
    }
}

fn removed(operation: &Operation) -> Option<&String> {
    match operation {
        Operation::Delete { path } | Operation::Update { path, move_to: Some(_), .. } => Some(path),
        _ => None,
    }
}

/// Takes back the patches that killed runs have left half applied in the workspace. Returns a warning for each.
pub fn recover_patches(run: &Run) -> Vec<String> {
    let warning = |log: PatchLog| {
        let outcome = recover(run, &log, Vec::new())?;
        Some(format!(
            "An earlier run was killed in the middle of a patch in {}. {outcome}",
            log.cwd.display()
        ))
    };
    PatchLog::leftovers(run.host()).filter_map(warning).collect()
}

/// Says what became of the patch, unless it never began. The log stays if another try could do more.
///
/// This too happens in the sandbox, so a link that was planted since cannot lead it to other files.
fn recover(run: &Run, log: &PatchLog, widenings: Vec<Widening>) -> Option<String> {
    let attempt = || {
        let Some(steps) = log.steps().map_err(|error| format!("Its log cannot be read: {error}."))? else {
            return Ok(None);
        };
        let exchange = Exchange {
            run,
            tool: APPLY_PATCH,
            cwd: &log.cwd,
            // The patch was agreed to, and this only takes it back.
            approved: true,
            widenings,
            written: Vec::new(),
            cancelled: &AtomicBool::new(false),
            log: None,
        };
        let failed = |error: &dyn std::fmt::Display| format!("It may be partly applied: {error}.");
        let (answer, _) = exchange.ask(&FileRequest::Recover { steps }).map_err(|error| failed(&error))?;
        let answer = answer.map_err(|error| failed(&error))?;
        answer.map(|done| Some(done.shown.text)).map_err(|failure| failure.message)
    };
    attempt().inspect(|_| log.remove()).unwrap_or_else(|why| {
        let (why, log) = (clip(&why, 400), log.path.display());
        Some(format!("{why}\nThe next run that may write its files takes it back, unless you remove {log}."))
    })
}

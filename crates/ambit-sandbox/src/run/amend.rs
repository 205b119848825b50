//! Reads and changes a run's rules while it lasts.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Weak};

use ambit_policy::{Access, BoundPolicy, Grant, PathPattern, Policy, SHELL_TOOL, Source};
use ambit_sandbox_common::held::without_reviewed_denies;
use ambit_sandbox_common::lock;

use super::Run;
use crate::error::Error;
use crate::rules::{Ruling, widen};
use crate::widening::Widening;

impl Run {
    /// The policy with the rules that are now in force.
    pub fn rules(&self) -> BoundPolicy {
        self.sandboxes.context.rules()
    }

    /// The paths that approvals have let calls write so far.
    #[doc(hidden)]
    pub fn approved_writes(&self) -> Vec<std::path::PathBuf> {
        self.sandboxes.context.approved_writes.tops()
    }

    /// `grant` with what a person has approved, for [`Run::spawn_under`]. Its ceilings stay.
    #[doc(hidden)]
    pub fn widened(&self, grant: &Arc<Grant>, widenings: &[Widening]) -> Arc<Grant> {
        widen(&self.sandboxes.state.secrets.files, grant, widenings)
    }

    /// Decides later calls by the rules of `policy`. The base grant and the ceilings stay as they are.
    pub fn adopt_rules(&self, policy: &Policy) -> Result<(), Error> {
        let old = self.policy();
        let new = old.policy().clone().with_rules_of(policy).bind(old.variables())?;
        *lock(&self.sandboxes.context.adopted) = Some(new);
        Ok(())
    }

    /// Runs `change`, which creates the protected path `top` for the user, without `top` being quarantined.
    pub fn as_the_user<T>(&self, top: &Path, change: impl FnOnce() -> T) -> T {
        let mut excused = Grant::default();
        // A protected folder above it may be new as well.
        let protected = top
            .ancestors()
            .take_while(|up| !up.exists() && !self.anchored.check(Access::Write(up)).is_allowed());
        let top = protected.last().unwrap_or(top);
        excused.fs.write.push(PathPattern::new(top, []), Source { file: "user".into(), line: 1, column: 2 });
        let others: Vec<_> = lock(&self.sandboxes.others).iter().filter_map(Weak::upgrade).collect();
        let rescan = |excused| {
            self.sandboxes.rescan(excused);
            for sandbox in others.iter().filter(|sandbox| sandbox.backend.is_alive()) {
                let reported = sandbox.report_notices(sandbox.backend.rescan(excused));
                self.sandboxes.context.report_failure(reported);
            }
        };
        rescan(None);
        let outcome = change();
        rescan(Some(&excused));
        outcome
    }

    /// Whether a command's change to `path` would be held for the user, and not refused.
    #[doc(hidden)]
    pub fn holds_changes_to(&self, path: &Path) -> bool {
        cfg!(target_os = "linux")
            && !self.anchored.check(Access::Write(path)).is_allowed()
            && !path.iter().any(|name| name == ".git")
            && without_reviewed_denies(&self.anchored).by_content().check(Access::Write(path)).is_allowed()
    }

    /// The leading words of each command that a script spells out. It is parsed in the sandbox.
    pub fn commands(&self, script: &str) -> Vec<Vec<String>> {
        self.scan(script).into_iter().map(|command| command.words).collect()
    }

    /// Like [`Run::commands`], with the position of each in the script.
    #[doc(hidden)] // `Command` belongs to an internal crate.
    pub fn scan(&self, script: &str) -> Vec<ambit_shell::Command> {
        self.sandboxes.scan(script).unwrap_or_default().commands
    }

    /// The refusal of the first command in a script that a rule forbids.
    pub fn forbidden_in(&self, script: &str) -> Option<Error> {
        self.commands(script).into_iter().find_map(|words| {
            let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
            Ruling::of(&self.sandboxes.context, SHELL_TOOL, &words, self.host().cwd()).ok()?.admit(true).err()
        })
    }
}

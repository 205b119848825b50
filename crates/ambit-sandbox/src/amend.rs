//! Changing a run's rules while it lasts.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Weak;

use ambit_policy::{BoundPolicy, Grant, PathPattern, Policy, SHELL_TOOL, Source};
use ambit_sandbox_common::lock;

use crate::{Error, Run, rules};

#[doc(hidden)]
impl Run {
    /// The policy with the rules that are now in force.
    pub fn rules(&self) -> BoundPolicy {
        self.inner.setting.rules()
    }

    /// Decides later calls by the rules of `policy`. The base grant and the ceilings stay as they are.
    pub fn adopt_rules(&self, policy: &Policy) -> Result<(), Error> {
        let old = self.policy();
        let new = old.policy().clone().with_rules_of(policy).bind(old.variables())?;
        *lock(&self.inner.setting.adopted) = Some(new);
        Ok(())
    }

    /// Runs `change`, which makes the protected path `top`, so that no command is taken to have planted it.
    pub fn as_the_user<T>(&self, top: &Path, change: impl FnOnce() -> T) -> T {
        let mut excused = Grant::default();
        excused.fs.write.push(PathPattern::new(top, []), Source { file: "user".into(), line: 1, column: 2 });
        let others: Vec<_> = lock(&self.inner.others).iter().filter_map(Weak::upgrade).collect();
        let rescan = |excused| {
            self.inner.rescan(excused);
            for cell in others.iter().filter(|cell| cell.sandbox.is_alive()) {
                self.inner.setting.report_failure(cell.absorb(cell.sandbox.rescan(excused)));
            }
        };
        rescan(None);
        let outcome = change();
        rescan(Some(&excused));
        outcome
    }

    /// The leading words of each command that a script spells out. It is parsed in the sandbox.
    pub fn commands(&self, script: &str) -> Vec<Vec<String>> {
        self.scan(script).into_iter().map(|command| command.words).collect()
    }

    /// The same, with where each stands in the script.
    #[doc(hidden)]
    pub fn scan(&self, script: &str) -> Vec<ambit_shell::Command> {
        rules::script::scan(&self.inner, script).unwrap_or_default().commands
    }

    /// The refusal of the first command in a script that a rule forbids.
    pub fn forbidden_in(&self, script: &str) -> Option<Error> {
        self.commands(script).into_iter().find_map(|words| {
            let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
            rules::Ruling::of(&self.inner.setting, SHELL_TOOL, &words, self.host().cwd())
                .ok()?
                .admit(true)
                .err()
        })
    }
}

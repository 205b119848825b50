//! Threads that work in a worktree of their own: finding, reviewing and applying their work.

mod apply;
mod inventory;

use std::path::Path;
use std::sync::Arc;

use ambit_agent::{Frontend, Start, warn};
use ambit_log::OrLog;
pub use ambit_worktree::{Change, Conflict, Worktree, unified};

pub use self::apply::{Apply, changes};
pub use self::inventory::{Summary, all, find};
pub use crate::detect::detect;
use crate::error::{Error, Result};
use crate::paths::short;
pub use crate::place::{recover, remove};
use crate::session::Session;
use crate::threads;

impl Session {
    /// The top of the worktree that the session works in, if it has one.
    pub fn worktree(&self) -> Option<&Path> {
        self.options.place.worktree().map(|worktree| &*worktree.record.root)
    }

    /// Opens a thread like [`Session::open`]. If the thread has a worktree, first restarts the sandbox there.
    pub async fn follow(&mut self, start: Start, frontend: &mut dyn Frontend) -> Result<()> {
        let Some(place) = self.options.place.for_thread(&start, self.host(), frontend)? else {
            return self.open(start, frontend);
        };
        let mut new = crate::Builder { place, ..self.options.clone() }.start(frontend).await?;
        new.setup.secrets.adopt(&self.setup.secrets());
        new.open(start, frontend)?;
        let mut old = std::mem::replace(self, new);
        old.close().into_iter().for_each(|warning| warn(frontend, warning));
        Ok(())
    }

    /// Passes `decide` an apply of the session's worktree, which it may run. The thread is closed meanwhile, because an
    /// apply takes its journal, and is open again afterwards.
    #[doc(hidden)]
    pub async fn with_apply<T>(
        &mut self,
        frontend: &mut dyn Frontend,
        decide: impl AsyncFnOnce(Apply<'_>) -> T,
    ) -> Result<T> {
        let advice = "this thread works in your own files; `ambit --worktree` gives one a worktree";
        let worktree = self.options.place.worktree().cloned().ok_or(Error::Invalid(advice.into()))?;
        let open = self.agent.take().map(|agent| agent.journal().to_owned());
        let journal = open.clone().or_else(|| threads::named(&worktree.threads().pop()?).ok());
        let outcome = match Apply::new(&worktree, journal.as_deref(), false) {
            Ok(apply) => Ok(decide(apply).await),
            Err(error) => Err(error),
        };
        open.map(|journal| self.open(Start::Resume(journal), frontend)).transpose()?;
        worktree.release()?;
        outcome
    }

    /// What the user can do with the open thread's worktree, if it has one.
    pub fn worktree_advice(&self) -> Option<String> {
        let (root, id) = (self.worktree()?, self.thread_id()?);
        Some(format!(
            "The work is in {}\n`ambit diff {id}` shows it\n`ambit apply {id}` merges it",
            short(root)
        ))
    }
}

/// Removes a worktree in which no thread was opened, unless a restarted session goes on in it.
impl Drop for Session {
    fn drop(&mut self) {
        let unused =
            self.options.place.worktree().filter(|it| Arc::strong_count(it) == 1 && it.threads().is_empty());
        unused.map(|worktree| remove(worktree, self.host()).or_log("remove an unused worktree"));
    }
}

//! Threads that work in a worktree of their own: finding, reviewing and applying their work.

mod apply;
mod inventory;

use std::path::Path;
use std::sync::Arc;

use ambit_agent::{Frontend, Start, warn};
use ambit_log::OrLog;
pub use ambit_worktree::{Change, Conflict, Work, Worktree, unified};

pub use self::apply::{Apply, left_out, work};
pub use self::inventory::{Summary, all, find, repair};
pub use crate::detect::detect;
use crate::error::{Error, Result};
use crate::paths::short;
use crate::place::{self, Place};
pub use crate::place::{follow_rename, recover, remove};
use crate::session::Session;
use crate::threads;

impl Session {
    /// The top of the worktree that the session works in, if it has one.
    pub fn worktree(&self) -> Option<&Path> {
        self.options.place.worktree().map(|worktree| &*worktree.record.root)
    }

    /// The id of that worktree.
    #[doc(hidden)]
    pub fn worktree_id(&self) -> Option<&str> {
        self.options.place.worktree().map(|worktree| &*worktree.id)
    }

    /// The diff of what that worktree holds and has not applied, and a sentence for each thing that an apply leaves out.
    #[doc(hidden)]
    pub fn unapplied(&self) -> Result<Option<(String, Vec<String>)>> {
        let Some(worktree) = self.options.place.worktree() else { return Ok(None) };
        let work = work(worktree, self.host())?;
        Ok(Some((unified(&work.changes), left_out(&work, worktree, self.host()))))
    }

    /// Whether the session's worktree is new, and the thread that `start` continues has none.
    #[doc(hidden)]
    pub fn can_adopt(&self, start: &Start) -> Result<bool> {
        let is_new = self.options.place.worktree().is_some_and(|worktree| worktree.threads().is_empty());
        Ok(is_new && place::is_plain(start, self.host())?)
    }

    /// Opens a thread like [`Session::open`]. If the thread works elsewhere, in a worktree or in the user's own files,
    /// first restarts the sandbox there.
    pub async fn follow(&mut self, start: Start, frontend: &mut dyn Frontend) -> Result<()> {
        let Some(place) = self.options.place.for_thread(&start, self.host(), frontend)? else {
            return self.open(start, frontend);
        };
        if matches!(place, Place::Checkout) && detect(&self.options.folder)?.1.is_some() {
            return Err(place::not_here(self.host()));
        }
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

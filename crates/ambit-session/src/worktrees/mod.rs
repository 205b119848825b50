//! Threads that work in a worktree of their own: starting there, and finding, reviewing and applying their work.

mod apply;
mod inventory;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ambit_agent::{Frontend, Start, warn};
use ambit_checkpoint::Checkpoints;
use ambit_log::OrLog;
use ambit_sandbox::Host;
pub use ambit_worktree::{Change, Conflict, Worktree, unified};
use ambit_worktree::{Origin, Store, remove_all};

pub(crate) use self::apply::is_protected;
pub use self::apply::{Apply, changes};
pub use self::inventory::{Summary, all, find, held};
pub use crate::detect::detect;
use crate::detect::host_in;
use crate::error::{Error, Result};
use crate::paths::short;
use crate::session::Session;
use crate::threads;

/// What the model is told. It names no path, since the context gives the workspace.
pub(crate) const BRIEFING: &str = "The workspace is a copy of the user's, made for you. The changes that you leave in \
    its files are merged into theirs afterwards; commits and ignored files are not. Installed packages are \
    read-only links to the user's, until you run an installer such as `npm install` or `pip install` by name.";

/// Where a session works.
#[derive(Clone, Default)]
pub(crate) enum Place {
    #[default]
    Checkout,
    NewWorktree,
    Worktree(Arc<Worktree>),
}

impl Place {
    pub fn worktree(&self) -> Option<&Arc<Worktree>> {
        if let Self::Worktree(worktree) = self { Some(worktree) } else { None }
    }

    /// The place in which to open `start`, if that is not this one.
    pub fn for_thread(
        &self,
        start: &Start,
        host: &Host,
        frontend: &mut dyn Frontend,
    ) -> Result<Option<Self>> {
        let Some(id) = self.other_id(start, host)? else { return Ok(None) };
        Ok(Some(match Store::new(host.state()).open(&id)? {
            Some(worktree) if worktree.record.origins.first().is_some_and(|it| it != host.checkout()) => {
                let origin = short(&worktree.record.origins[0]);
                return Err(Error::Invalid(format!(
                    "this thread has a worktree of {origin}; go on with it there"
                )));
            }
            Some(worktree) => Self::Worktree(Arc::new(worktree)),
            None => {
                warn(frontend, format!("this thread's worktree {id} has been removed, so it gets a new one"));
                Self::NewWorktree
            }
        }))
    }

    /// The id of the worktree of the thread that `start` continues, unless that is this place.
    fn other_id(&self, start: &Start, host: &Host) -> Result<Option<String>> {
        let (Start::Resume(journal) | Start::Fork(journal, _)) = start else { return Ok(None) };
        let id = Store::new(host.state()).id_of(&threads::id_of(journal))?;
        Ok(id.filter(|id| self.worktree().is_none_or(|own| own.id != *id)))
    }

    /// Fails if `start` continues a thread whose work lies in another worktree.
    pub fn check(&self, start: &Start, host: &Host) -> Result<()> {
        match self.other_id(start, host)? {
            Some(id) if self.worktree().is_none() || Store::new(host.state()).ids().contains(&id) => {
                Err(Error::Invalid(format!(
                    "this thread works in the worktree {id}; open it with `Session::follow` first"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Copies the workspace of `host`.
pub(crate) fn create(host: &Host, cancelled: &AtomicBool) -> Result<Worktree> {
    let (place, variables) = (host.worktrees(), host.variables());
    if place.starts_with(host.checkout()) || place.starts_with(host.state()) || place.to_str().is_none() {
        let advice = "set XDG_DATA_HOME to a folder outside the workspace and $AMBIT_HOME";
        return Err(Error::Invalid(format!("worktrees cannot be kept in {}; {advice}", place.display())));
    }
    let (path, above) =
        (|name| variables.path(name).unwrap_or(host.workspace()).to_owned(), &variables.worktree);
    let origin = Origin {
        root: host.workspace().into(),
        git_dir: path("GIT_DIR"),
        common_dir: path("GIT_COMMON_DIR"),
        user_ignore: host.git_ignore().into(),
        origins: above.iter().flat_map(|it| it.origins.clone()).collect(),
        shared: above.iter().flat_map(|it| it.shared.clone()).collect(),
    };
    Ok(Store::new(host.state()).create(&origin, &place, cancelled)?)
}

/// Deletes a worktree with all its work, and what ambit has kept for it.
pub fn remove(worktree: &Worktree, host: &Host) -> Result<()> {
    let own = host_in(worktree, host);
    worktree.remove()?;
    let Ok(own) = own else { return Ok(()) };
    let kept = [own.held().folder, Checkpoints::folder_of(own.state(), own.workspace())];
    let mut folders = kept.iter().map(|folder| &**folder).chain(own.variables().path("CACHE"));
    Ok(folders.try_for_each(remove_all)?)
}

/// Takes back the applies of killed processes. Returns a warning for each.
pub fn recover(state: &Path) -> Vec<String> {
    let tell = |origin: &PathBuf| format!("an apply to {} was cut short, and is taken back", short(origin));
    match Store::new(state).recover() {
        Ok(origins) => origins.iter().map(tell).collect(),
        Err(error) => vec![format!("an apply was cut short, and cannot be taken back yet: {error}")],
    }
}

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

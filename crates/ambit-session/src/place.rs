//! Where a thread or a sub-task works, and making and removing its worktree.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ambit_agent::{Frontend, Start, warn};
use ambit_checkpoint::Checkpoints;
use ambit_log::OrLog;
use ambit_policy::{Access, Answer, Grant};
use ambit_sandbox::Host;
use ambit_sandbox::held::{Entry, Reason, Store as Held};
use ambit_worktree::{Change, Origin, Store, Work, Worktree, remove_all};

use crate::detect::host_in;
use crate::error::{Error, Result};
use crate::paths::short;
use crate::threads;

/// What the model is told. It names no path, since the context gives the workspace.
pub const BRIEFING: &str = "The workspace is a copy of the user's, made for you. The changes that you leave in \
    its files are merged into theirs afterwards; commits and build output are not. Their uncommitted work is among \
    those files, so do not stash, clean or switch branches. Installed packages are \
    read-only links to the user's, until you run an installer such as `npm install` or `pip install` by name.";

/// Where a session works.
#[derive(Clone, Default)]
pub enum Place {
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
        if self.worktree().is_some() && is_plain(start, host)? {
            return Ok(Some(Self::Checkout));
        }
        let Some(id) = self.other_id(start, host)? else { return Ok(None) };
        follow_rename(host);
        Ok(Some(match Store::new(host.state()).open(&id)? {
            Some(worktree) if worktree.record.origins.first().is_some_and(|it| it != host.checkout()) => {
                let origin = short(&worktree.record.origins[0]);
                return Err(Error::Invalid(format!(
                    "this thread has a worktree of {origin}; go on with it there"
                )));
            }
            Some(worktree) => check_origin(&worktree).map(|()| Self::Worktree(Arc::new(worktree)))?,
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

/// Gives the user's workspace the worktrees and the checkpoints that it had before it was renamed.
pub fn follow_rename(host: &Host) {
    Store::new(host.state()).follow_rename(host.checkout());
    Checkpoints::follow_rename(host.state(), host.checkout());
}

/// Fails if the folder that a worktree was copied from is no longer in its place.
pub fn check_origin(worktree: &Worktree) -> Result<()> {
    let origin = Some(worktree.origin()).filter(|origin| !origin.is_dir()).or(worktree.lost_checkout());
    let Some(origin) = origin else { return Ok(()) };
    let (name, id) = (short(origin), &worktree.id);
    Err(Error::Invalid(match origin.is_dir() {
        true => format!(
            "worktree {id} is of an earlier folder at {name}; go to that folder, or run `ambit worktree repair {id}` to \
             make it this one's"
        ),
        false => format!(
            "worktree {id} is of {name}, which is gone; if it has moved, go there and run `ambit worktree repair {id}`"
        ),
    }))
}

/// Whether `start` continues a thread that works in the user's own files.
pub fn is_plain(start: &Start, host: &Host) -> Result<bool> {
    let (Start::Resume(journal) | Start::Fork(journal, _)) = start else { return Ok(false) };
    Ok(Store::new(host.state()).id_of(&threads::id_of(journal))?.is_none())
}

/// The error for such a thread when the user has gone into a worktree's folder.
pub fn not_here(host: &Host) -> Error {
    Error::Invalid(format!("this thread works in {}; go on with it there", short(host.checkout())))
}

/// A sentence for each part of `work` that a merge leaves out.
pub fn left_out(work: &Work) -> Vec<String> {
    let kinds = [
        (
            &work.left_out,
            "is left out: it is too large, or is ignored or hidden and has changed on both sides",
        ),
        (&work.moved_links, "is left out: it is only a link to a file of yours, which stays where it was"),
        (&work.new_repositories, "is a repository, whose history is left out"),
        (&work.lost_repositories, "is a repository, whose deletion is left out"),
    ];
    let each = kinds.into_iter().flat_map(|(paths, why)| paths.iter().map(move |path| (path, why)));
    each.map(|(path, why)| format!("{} {why}", path.display())).collect()
}

/// Copies the workspace of `host`, but for the untracked files that `grant` denies.
pub fn create(host: &Host, grant: &Grant, cancelled: &AtomicBool) -> Result<Worktree> {
    let (place, variables) = (host.worktrees(), host.variables());
    if place.starts_with(host.checkout()) || place.starts_with(host.state()) || place.to_str().is_none() {
        let advice = "set XDG_DATA_HOME to a folder outside the workspace and $AMBIT_HOME";
        return Err(Error::Invalid(format!("worktrees cannot be kept in {}; {advice}", place.display())));
    }
    let (path, above) =
        (|name| variables.path(name).unwrap_or(host.workspace()).to_owned(), &variables.worktree);
    let origin = Origin {
        is_secret: &|file| matches!(grant.check(Access::Read(file)), Answer::Denied(_)),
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
    // Every start reads these records, so those of a worktree must not pile up.
    for record in own.records_of_secrets_in(own.workspace()) {
        std::fs::remove_file(record).or_log("remove the record of a secret file");
    }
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

/// The changes to a worktree's protected files that wait for the user.
pub fn held(worktree: &Worktree, host: &Host) -> Vec<Entry> {
    let mut entries = Held::of(host.state(), &worktree.record.root).waiting();
    // The user still has each version that a command replaced in the copy.
    entries.retain(|entry| entry.reason == Reason::Change);
    entries
}

/// Whether a change is to a file that `grant` protects, or puts a link or a file where such files are looked for.
pub fn is_protected(change: &Change, root: &Path, grant: &Grant) -> bool {
    let path = root.join(&change.path);
    matches!(grant.check(Access::Write(&path)), Answer::Denied(_) | Answer::AboveCeiling(Some(_)))
        || grant.cursor().descend(&path).leads_to_denied()
}

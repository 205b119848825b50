//! Picks an earlier thread, and shows its last turns.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ambit_agent::Start;
use ambit_journal::{Listing, Reader};
use ambit_protocol::Record;
use ambit_session::paths::short;
use ambit_session::{Error, threads};

use super::worker::Worker;
use crate::{Menu, Update};

const LISTED: usize = 500;
/// How much of a thread is shown again.
const RECAP_TURNS: usize = 3;
const RECAP_RECORDS: usize = 200;

/// Which thread to resume. With neither `id` nor `last`, the user picks from a list.
pub struct Wanted {
    /// The thread's id, or the start of it.
    pub id: Option<String>,
    pub last: bool,
    /// Look in every workspace.
    pub all: bool,
    /// Go on in a copy of the thread.
    pub fork: bool,
}

impl Worker {
    /// Switches to an earlier thread. Returns false if the user chose none. With `may_adopt`, a thread that has no
    /// worktree moves into the one that `--worktree` has just made.
    pub async fn resume(&mut self, wanted: Wanted, may_adopt: bool) -> anyhow::Result<bool> {
        let workspace = (!wanted.all).then(|| self.session.host().checkout().to_owned());
        let journal = match &wanted.id {
            Some(id) => threads::named(id)?,
            None if wanted.last => threads::latest(workspace.as_deref())?,
            None if let Some(journal) = self.pick(workspace.as_deref()).await? => journal,
            None => return Ok(false),
        };
        let id = threads::id_of(&journal);
        let start =
            if wanted.fork { Start::Fork(journal.clone(), None) } else { Start::Resume(journal.clone()) };
        let place = self.session.worktree().map(Path::to_owned);
        if may_adopt && self.session.can_adopt(&start)? {
            self.session.open(start, &mut self.link)?;
        } else if self.session.thread_id() != Some(&id) {
            self.session.follow(start, &mut self.link).await?;
        }
        self.link.describe(&self.session, true);
        let (records, is_whole) = recap(&journal)?;
        let rest =
            if is_whole { String::new() } else { format!(" `ambit log {id}` shows its earlier turns.") };
        self.ui.note(format!("{} the thread.{rest}", if wanted.fork { "Forked" } else { "Resumed" }));
        self.ui.screen.send(Update::Recap(records));
        if self.session.worktree() != place.as_deref() {
            self.tell_place();
        }
        if self.session.was_planning() {
            self.set_planning(true).await?;
        }
        Ok(true)
    }

    async fn pick(&mut self, workspace: Option<&Path>) -> anyhow::Result<Option<PathBuf>> {
        let current = self.session.thread_id();
        let is_listed = |thread: &Listing| current != Some(&thread.id) && thread.is_listed_in(workspace);
        let mut found: Vec<_> = threads::store()?.list()?.filter(is_listed).take(LISTED).collect();
        if found.is_empty() {
            let advice =
                if workspace.is_some() { " here; `ambit resume --all` lists every workspace's" } else { "" };
            return Err(Error::Invalid(format!("there is no earlier thread{advice}")).into());
        }
        let choice = |thread: &Listing| {
            let place = workspace.is_none().then(|| format!(" · {}", short(thread.workspace.as_ref())));
            (thread.title.clone(), age(thread.updated) + &place.unwrap_or_default())
        };
        let chosen =
            self.ui.choose(Menu::list("Resume which thread?", found.iter().map(choice).collect())).await;
        Ok(chosen.map(|at| found.swap_remove(at).path))
    }
}

pub fn age(time: SystemTime) -> String {
    match time.elapsed().unwrap_or_default().as_secs() / 60 {
        0 => "just now".into(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

/// The records of the last turns, and whether those are all.
fn recap(journal: &Path) -> anyhow::Result<(Vec<Record>, bool)> {
    let (mut kept, mut turns, mut is_whole) = (VecDeque::new(), 0, true);
    for stored in Reader::open(journal)?.records() {
        let record = stored?.record;
        turns += usize::from(record == Record::TurnStarted);
        kept.push_back(record);
        if kept.len() > RECAP_RECORDS {
            is_whole &= kept.pop_front().is_none();
        }
    }
    let starts = kept.iter().enumerate().filter(|(_, record)| **record == Record::TurnStarted);
    let first = starts.rev().nth(RECAP_TURNS - 1).map_or(0, |(at, _)| at);
    Ok((kept.split_off(first).into(), is_whole && turns <= RECAP_TURNS))
}

//! `/apply`.

use ambit_policy::printable;
use ambit_session::worktrees::{self, Apply};
use anyhow::bail;

use super::channel::UiChannel;
use super::worker::Worker;
use crate::style::{PLAIN, WARNING};
use crate::{Line, Menu, unified};

impl Worker {
    /// Shows what the worktree would change in the user's files, and does it if the person agrees.
    pub async fn apply(&mut self) -> anyhow::Result<()> {
        let Self { ui, link, session, .. } = self;
        session.with_apply(link, async |apply| review(apply, ui).await).await?
    }
}

async fn review(apply: Apply<'_>, ui: &mut UiChannel) -> anyhow::Result<()> {
    let line = |text: String| Line::new(PLAIN, &printable(&text));
    apply.left_out().iter().for_each(|note| ui.warn(printable(note)));
    if !apply.conflicts().is_empty() {
        ui.show(apply.conflicts().iter().map(ToString::to_string).map(line).collect());
        bail!("nothing was applied; make those files agree, or leave and see `ambit apply --help`");
    }
    if apply.changes().is_empty() {
        ui.note("There is nothing to apply.");
        return Ok(apply.run().map(drop)?);
    }
    let mut listing: Vec<Line> = apply.changes().iter().map(ToString::to_string).map(line).collect();
    if !apply.protected().is_empty() {
        listing.push(Line::new(WARNING, "These files are protected, since your own tools may run them:"));
        listing.extend(unified(&worktrees::unified(apply.protected())));
    }
    let discards = apply.discards();
    listing.extend(discards.first().map(|_| Line::new(WARNING, "These files would lose work of yours:")));
    listing.extend(discards.into_iter().map(line));
    if ui.choose(Menu::consent(listing, "Apply these changes to your files?", &["Yes", "No"])).await
        != Some(0)
    {
        ui.note("Nothing was applied.");
        return Ok(());
    }
    let undo = apply.run()?.map(|id| format!(" Once you have left, `ambit undo {id}` takes that back."));
    ui.note(format!("Applied.{}", undo.unwrap_or_default()));
    Ok(())
}

//! `ambit trust`: shows what has changed in a repository's `.ambit` files, and asks whether to trust it.

use ambit_policy::printable;
use ambit_session::authority::trust;

use crate::console::{confirm, print_report};
use crate::workspace;

#[derive(clap::Args)]
pub struct Args {
    /// Show the changes, and trust them without asking
    #[arg(long, short)]
    yes: bool,
    /// Forget all trust in this workspace
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
    /// List every change on its own, and fold none
    #[arg(long, conflicts_with = "revoke")]
    all: bool,
}

/// Returns false if the user declines.
pub fn main(args: Args) -> anyhow::Result<bool> {
    let workspace = workspace::path()?;
    if args.revoke {
        let text = if trust::revoke(&workspace)? { "No longer trusted.\n" } else { "Nothing was trusted.\n" };
        return print_report(text).map(|()| true);
    }
    let (text, pending) = trust::review(&workspace, args.all)?;
    print_report(&text)?;
    let Some(pending) = pending else { return Ok(true) };
    if !confirm(&format!("Trust these files in {}?", printable(&workspace.to_string_lossy())), args.yes)? {
        return print_report("Not trusted.\n").map(|()| false);
    }
    pending.accept()?;
    print_report("Trusted.\n").map(|()| true)
}

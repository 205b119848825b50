//! `ambit held`: shows the changes to protected files that wait for the user, and applies each on a yes.

use std::path::{Path, PathBuf};

use ambit_policy::printable;
use ambit_sandbox::held::Reason;
use ambit_sandbox::{Host, real};
use anyhow::Context;

use crate::console::{confirm, print, print_report};

#[derive(clap::Args)]
pub struct Args {
    /// Only these files, or those in these folders [default: all]
    paths: Vec<PathBuf>,
    /// Show the changes, and make them without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show the changes
    #[arg(long, short = 'n', conflicts_with = "yes")]
    dry_run: bool,
    /// Drop the changes, and leave the files as they are
    #[arg(long, conflicts_with_all = ["yes", "dry_run"])]
    discard: bool,
}

/// Returns false if the user declines any.
pub fn main(args: Args) -> anyhow::Result<bool> {
    let host = Host::detect(Path::new("."))?;
    let (store, paths) =
        (host.held(), Vec::from_iter(args.paths.iter().map(|path| real(&host.cwd().join(path)))));
    let mut entries = store.waiting();
    entries.retain(|entry| paths.is_empty() || paths.iter().any(|path| entry.path.starts_with(path)));
    if entries.is_empty() {
        print("Nothing is held.")?;
    }
    let mut is_done = true;
    for entry in entries {
        let name =
            printable(&entry.path.strip_prefix(host.workspace()).unwrap_or(&entry.path).to_string_lossy());
        let is_outdated = store.is_outdated(&entry);
        let origin = match entry.reason {
            Reason::Replaced => "your uncommitted version, which a command replaced",
            _ if is_outdated => {
                "a command's change. The file has changed since, and applying it would revert that too"
            }
            _ => "a command's change",
        };
        print_report(&format!("{name}: {origin}\n{}", ambit_tools::diff_of(&entry)))?;
        if args.discard {
            store.close(&entry);
            print("Discarded.")?;
        } else if args.dry_run {
            continue;
        } else if is_outdated && args.yes && paths.is_empty() {
            is_done = false;
            print(format!("It stays held; `ambit held --yes {name}` applies it all the same."))?;
        } else if confirm(&format!("Apply this to {name}?"), args.yes)? {
            entry.apply().with_context(|| format!("cannot write {name}"))?;
            store.close(&entry);
            print("Applied.")?;
        } else {
            is_done = false;
            print("It stays held; `ambit held --discard` drops it.")?;
        }
    }
    Ok(is_done)
}

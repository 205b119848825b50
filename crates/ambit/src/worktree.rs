//! `ambit diff`, `ambit apply` and `ambit worktree`: the work of threads that have a worktree.

use std::path::Path;
use std::process::ExitCode;

use ambit_config::Overrides;
use ambit_sandbox::Host;
use ambit_session::authority::choose::choose;
use ambit_session::paths::short;
use ambit_session::worktrees::{self, Apply, Summary, Worktree, unified};
use ambit_session::{threads, undo};
use anyhow::anyhow;

use crate::console::{confirm, print, print_exactly, print_lines, warn};
use crate::failure::{Failure, OrExit, Outcome, USAGE, passed, usage};
use crate::workspace;

#[derive(clap::Args)]
pub struct DiffArgs {
    /// A thread's id or the start of it, or a worktree's id [default: the latest thread in this workspace]
    id: Option<String>,
    /// Only list the files of a worktree that differ
    #[arg(long)]
    name_status: bool,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// A thread's id or the start of it, or a worktree's id [default: the latest thread in this workspace]
    id: Option<String>,
    /// Only show what would change
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Where both sides changed the same lines, write both versions between conflict markers
    #[arg(long)]
    markers: bool,
    /// Show the changes that touch protected files or take back your own work, and make them without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List this workspace's worktrees, with the work that each holds
    List {
        /// List those of every workspace
        #[arg(long)]
        all: bool,
    },
    /// Delete worktrees, and ask first if one holds work that was not applied
    Remove {
        /// A thread's id or the start of it, or a worktree's id
        #[arg(required_unless_present = "applied")]
        ids: Vec<String>,
        /// Delete each of this workspace's worktrees that holds no unapplied work and is not in use
        #[arg(long, conflicts_with = "ids")]
        applied: bool,
        /// Delete unapplied work without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Make a worktree belong to this workspace, after its own was moved here from another disk or replaced by a clone
    Repair {
        /// A thread's id or the start of it, or a worktree's id
        id: String,
    },
}

fn host() -> Result<Host, Failure> {
    let host = Host::detect(Path::new(".")).or_exit(USAGE)?;
    worktrees::recover(host.state()).iter().for_each(|warning| warn(warning));
    worktrees::follow_rename(&host);
    Ok(host)
}

fn without_worktree(journal: Option<&Path>) -> Failure {
    let id = journal.map(threads::id_of).unwrap_or_default();
    usage(format!(
        "thread {id} has no worktree: it worked in your own files; `ambit worktree list` shows those that do"
    ))
}

pub fn diff(args: DiffArgs) -> Outcome {
    let host = host()?;
    match worktrees::find(args.id.as_deref(), &host)? {
        (_, Some(worktree)) => {
            let work = worktrees::work(&worktree, &host)?;
            worktrees::left_out(&work, &worktree, &host).iter().for_each(|note| warn(note));
            let changes = work.changes;
            match args.name_status {
                true => print_lines(changes.iter().map(ToString::to_string))?,
                false => print_exactly(unified(&changes).as_bytes())?,
            }
        }
        (Some(journal), None) => {
            let chosen = choose(None, &workspace::config(Overrides::default())?, host.workspace())?;
            let (_journal, checkpoints, _) = undo::lock_thread(&journal, chosen.policy, &host)?;
            let text = if args.name_status { checkpoints.name_status()? } else { checkpoints.diff()? };
            print_exactly(text.as_bytes())?;
        }
        (None, None) => return Err(without_worktree(None)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `ambit apply`. It exits with 1 if nothing was applied, or if it left conflict markers.
pub fn apply(args: ApplyArgs) -> Outcome {
    let host = host()?;
    let (journal, worktree) = worktrees::find(args.id.as_deref(), &host)?;
    let worktree = worktree.ok_or_else(|| without_worktree(journal.as_deref()))?;
    let apply = Apply::new(&worktree, journal.as_deref(), args.markers)?;
    apply.left_out().iter().for_each(|note| warn(note));
    if !apply.conflicts().is_empty() {
        print_lines(apply.conflicts().iter().map(ToString::to_string))?;
        let markers = apply.conflicts().iter().all(|conflict| conflict.is_in_lines());
        let markers = if markers { ", or pass `--markers` and resolve them here" } else { "" };
        let root = short(&worktree.record.root);
        return Err(anyhow!("nothing was applied; make those files agree, here or in {root}{markers}").into());
    }
    let (listed, protected) =
        (Vec::from_iter(apply.changes().iter().map(ToString::to_string)), apply.protected());
    let (count, marked) = (listed.len(), apply.marked().to_vec());
    print_lines(listed)?;
    let discards = apply.discards();
    let needs_yes = !(protected.is_empty() && discards.is_empty());
    if !protected.is_empty() {
        print(format!(
            "\nThese files are protected, since your own tools may run them:\n{}",
            unified(protected)
        ))?;
    }
    if !discards.is_empty() {
        print("\nThese files would lose work of yours:")?;
        print_lines(discards)?;
        print(format!("To keep it, first put it back in {}", short(&worktree.record.root)))?;
    }
    if needs_yes && !args.dry_run && !confirm("Apply all, with these?", args.yes)? {
        return Err(anyhow!("nothing was applied").into());
    }
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let thread = apply.run()?;
    let undo =
        thread.map_or("This cannot be undone.".into(), |id| format!("`ambit undo {id}` takes that back."));
    match count {
        0 => print("There is nothing to apply.")?,
        _ => print(format!(
            "Applied {count} {} to {}.\n{undo}",
            ["files", "file"][usize::from(count == 1)],
            short(worktree.origin())
        ))?,
    }
    print_lines(marked.iter().map(|path| format!("resolve the conflict markers in {}", path.display())))?;
    Ok(passed(marked.is_empty()))
}

pub fn main(args: Args) -> Outcome {
    let host = host()?;
    match args.command {
        Command::List { all } => list(&host, all),
        Command::Repair { id } => {
            let (journal, worktree) = worktrees::find(Some(&id), &host)?;
            worktrees::repair(worktree.ok_or_else(|| without_worktree(journal.as_deref()))?, &host)?;
            print(format!("{id} is a worktree of {}.", short(host.workspace())))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Remove { applied: true, .. } => {
            for worktree in worktrees::all(&host, Some(host.workspace()))? {
                match worktree.claim().map(|()| Summary::of(&worktree, &host).unapplied.join(", ")) {
                    Ok(work) if work.is_empty() => _ = remove(&worktree, &host, false)?,
                    Ok(work) => print_lines([format!("Kept {}, which has {work}.", worktree.id)])?,
                    Err(_) => print(format!("Kept {}, which is in use.", worktree.id))?,
                }
            }
            Ok(ExitCode::SUCCESS)
        }
        Command::Remove { ids, yes, .. } => {
            let mut is_done = true;
            for id in ids {
                let (journal, worktree) = worktrees::find(Some(&id), &host)?;
                is_done &=
                    remove(&worktree.ok_or_else(|| without_worktree(journal.as_deref()))?, &host, yes)?;
            }
            Ok(passed(is_done))
        }
    }
}

fn list(host: &Host, all: bool) -> Outcome {
    let found = worktrees::all(host, (!all).then(|| host.workspace()))?;
    if found.is_empty() {
        print("There is no worktree; `--worktree` gives a thread one.")?;
    }
    for worktree in found {
        let Summary { title, unapplied } = Summary::of(&worktree, host);
        let work = if unapplied.is_empty() { "nothing to apply".into() } else { unapplied.join(", ") };
        let busy = if worktree.claim().is_err() { ", in use" } else { "" };
        let mut lines = vec![format!("{}  {work}{busy}  {title}", worktree.id)];
        lines.extend(worktree.threads().iter().map(|id| format!("  thread {id}")));
        lines.push(format!("  {}", short(&worktree.record.root)));
        print_lines(lines)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns false if the user keeps it.
fn remove(worktree: &Worktree, host: &Host, yes: bool) -> anyhow::Result<bool> {
    worktree.claim()?;
    let (id, unapplied) = (&worktree.id, Summary::of(worktree, host).unapplied.join(", "));
    let question = ambit_policy::printable(&format!("Worktree {id} has {unapplied}. Delete that for good?"));
    if !unapplied.is_empty() && !confirm(&question, yes)? {
        print(format!("Kept {id}; `ambit diff {id}` shows its changes."))?;
        return Ok(false);
    }
    worktrees::remove(worktree, host)?;
    print(format!("Removed {id}."))?;
    Ok(true)
}

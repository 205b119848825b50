//! `ambit undo`: takes back what a thread's latest turn did to files and repositories.

use std::path::Path;
use std::process::ExitCode;

use ambit_checkpoint::{Conflicts, Direction};
use ambit_config::Overrides;
use ambit_protocol::Record;
use ambit_sandbox::Host;
use ambit_session::authority::choose::choose;
use ambit_session::{Error, undo, worktrees};
use anyhow::anyhow;

use crate::console::{self, print};
use crate::failure::{OrExit, Outcome, USAGE};
use crate::workspace::{self, ThreadChoice};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    thread: ThreadChoice,
    /// Take back the latest undo
    #[arg(long)]
    redo: bool,
    /// Show the changes, and make them without asking
    #[arg(long, short)]
    yes: bool,
    /// Overwrite files that were edited later, too
    #[arg(long, short)]
    force: bool,
    /// Leave files that were edited later, and take back the rest
    #[arg(long, conflicts_with = "force")]
    keep_edits: bool,
    /// Only show what would change
    #[arg(long, short = 'n', conflicts_with = "yes")]
    dry_run: bool,
    /// Only print a diff of all that the thread has changed
    #[arg(long, conflicts_with_all = ["redo", "yes", "force", "keep_edits", "dry_run"])]
    diff: bool,
    /// Leave alone what this policy hides, beside the thread's own [default: as for a new run]
    #[arg(long, value_name = "POLICY")]
    policy: Option<String>,
}

/// Runs `ambit undo`. It exits with 1 if nothing was done, or not all.
pub fn main(args: Args) -> Outcome {
    let host = Host::detect(Path::new(".")).or_exit(USAGE)?;
    worktrees::follow_rename(&host);
    let config = workspace::config(Overrides::default())?;
    let chosen = choose(args.policy.as_deref(), &config, host.workspace())?;
    chosen.policy.bind(host.variables()).or_exit(USAGE)?;
    let direction = if args.redo { Direction::Redo } else { Direction::Undo };
    let path = match args.thread.id.as_deref() {
        None if args.diff => undo::latest_thread(&host)?,
        id => undo::thread_to_revert(id, direction, &host)?,
    };
    let locked = undo::lock_thread(&path, chosen.policy, &host);
    let (mut journal, checkpoints, began_in) = locked.map_err(|error| match error {
        Error::Journal(ambit_journal::Error::Busy(id)) => {
            anyhow!("thread {id} is in use by another ambit process; wait for it, or type /undo there")
        }
        other => other.into(),
    })?;

    if args.diff {
        console::print_exactly(checkpoints.diff()?.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }

    let plan = checkpoints.plan(direction).map_err(|error| match error {
        ambit_checkpoint::Error::Nothing(..) if began_in.is_some() => {
            anyhow!("{error} here; it began in {}, so run `ambit undo` there", began_in.unwrap_or_default())
        }
        ambit_checkpoint::Error::Nothing(..) if config.checkpoints == Some(false) => {
            anyhow!("{error}; `checkpoints = false` in config.toml switches checkpoints off")
        }
        ambit_checkpoint::Error::Nothing(..) => {
            anyhow!("{error} ({}); `ambit log` lists the others, and `ambit undo ID` takes one", journal.id())
        }
        other => other.into(),
    })?;
    print(&plan)?;
    let conflicts = match (args.force, args.keep_edits) {
        _ if args.dry_run => return Ok(ExitCode::SUCCESS),
        (true, _) => Conflicts::Overwrite,
        (_, true) => Conflicts::Keep,
        _ if plan.has_conflicts() => {
            let choices =
                "`--keep-edits` leaves those files and does the rest, and `--force` overwrites them";
            return Err(anyhow!("{}; {choices}", ambit_checkpoint::Error::Conflicts).into());
        }
        _ => Conflicts::Refuse,
    };
    if !console::confirm("Go ahead?", args.yes)? {
        print("Nothing was changed.")?;
        return Ok(ExitCode::FAILURE);
    }
    let reverted = checkpoints.apply(&plan, conflicts)?;
    journal.append(&Record::Undone { message: reverted.notice }, None).and_then(|()| journal.sync())?;
    if !reverted.complete {
        return Err(anyhow!(reverted.summary).into());
    }
    let (flag, id) = (if args.redo { "" } else { " --redo" }, args.thread.id.map(|id| format!(" {id}")));
    let (id, held) = (id.unwrap_or_default(), undo::still_held(&host));
    print(format!("{} `ambit undo{flag}{id}` takes that back.{held}", reverted.summary))?;
    Ok(ExitCode::SUCCESS)
}

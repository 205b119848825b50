//! `ambit [PROMPT]` and `ambit resume`: a conversation at the keyboard.
//!
//! The screen has the main thread, so that the prompt takes keys at once. The session has another.

mod backend;
mod desk;
mod link;
mod models;
mod policies;
mod reports;
mod resume;
mod undo;
mod welcome;
mod worker;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use ambit_term::Mode;
use anyhow::anyhow;
use clap::ColorChoice;
use tokio::sync::mpsc;

use self::backend::Surroundings;
use self::desk::Desk;
use self::resume::Wanted;
use self::worker::Worker;
use crate::failure::{OrExit, Outcome, USAGE};
use crate::session::Flags;
use crate::signals::force_exit;

/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
#[group(id = "conversation")]
pub struct Args {
    /// The first message of a conversation; without one, ambit opens a prompt
    prompt: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The thread's id, or the start of it [default: choose from a list]
    id: Option<String>,
    /// The latest thread in this workspace
    #[arg(long)]
    last: bool,
    /// Take the threads of every workspace
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    args: Args,
}

/// Runs `ambit [PROMPT]`.
pub fn main(args: Args) -> Outcome {
    args.prompt.as_deref().map(crate::slips::check_prompt).transpose()?;
    converse(args, None)
}

/// Runs `ambit resume`.
pub fn resume(ResumeArgs { mut id, last, all, mut args }: ResumeArgs) -> Outcome {
    if last && id.is_some() && args.prompt.is_some() {
        return Err(anyhow!("give either an id or --last, and then one prompt in quotes")).or_exit(USAGE);
    }
    // With --last, the first word is no id.
    args.prompt = args.prompt.or(id.take_if(|_| last));
    // A slip is told before a model is looked for and a sandbox started.
    if let Some(id) = &id {
        crate::threads::named(id)?;
    }
    converse(args, Some(Wanted { id, last, all }))
}

fn converse(Args { prompt, flags }: Args, earlier: Option<Wanted>) -> Outcome {
    let mode = Mode::detect();
    let color = match flags.color {
        ColorChoice::Auto => flags.colors() && io::stdout().is_terminal(),
        _ => flags.colors(),
    };
    let ((screen, inbox), (requests, received)) =
        (ambit_term::channel(force_exit)?, mpsc::unbounded_channel());
    let folder = flags.cd.clone().unwrap_or(".".into());
    let backend = Surroundings { requests, screen: screen.clone(), folder };
    let (report, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("session".into()).stack_size(STACK_BYTES).spawn(move || {
        let _ = report.send(Worker::work(flags, mode, Desk::new(screen.clone(), received), prompt, earlier));
        screen.end();
    })?;
    match ambit_term::run(mode, color, &backend, inbox)? {
        Some(signal) => Ok(ExitCode::from(128 + signal as u8)),
        None => {
            outcome.try_recv().unwrap_or_else(|_| Err(anyhow!("the session did not stop in time").into()))
        }
    }
}

//! `ambit [PROMPT]` and `ambit resume`: a conversation at the keyboard.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use ambit_term::{ChatEnd, Conversation, Wanted};
use clap::ColorChoice;

use crate::failure::{Outcome, usage};
use crate::flags::Flags;
use crate::signals::force_exit;

#[derive(clap::Args)]
#[group(id = "conversation")]
pub struct Args {
    /// The first message of a conversation; without one, ambit opens a prompt
    pub prompt: Option<String>,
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

pub fn resume(ResumeArgs { mut id, last, all, mut args }: ResumeArgs, fork: bool) -> Outcome {
    if last && id.is_some() && args.prompt.is_some() {
        return Err(usage("give either an id or --last, and then one prompt in quotes"));
    }
    // With --last, the first positional argument is the prompt, not an id.
    args.prompt = args.prompt.or(id.take_if(|_| last));
    // Report a mistyped id now, before looking for a model and starting a sandbox.
    if let Some(id) = &id {
        ambit_session::threads::named(id)?;
    }
    converse(args, Some(Wanted { id, last, all, fork }))
}

pub fn converse(Args { prompt, flags }: Args, earlier: Option<Wanted>) -> Outcome {
    let color = flags.colors() && (flags.color != ColorChoice::Auto || io::stdout().is_terminal());
    let (session, folder, images) = (flags.session()?, flags.folder(), flags.lists.image);
    let conversation = Conversation { session, folder, prompt, images, earlier, color };
    Ok(match ambit_term::converse(conversation, force_exit)? {
        ChatEnd::Done => ExitCode::SUCCESS,
        ChatEnd::ScriptFailed => ExitCode::FAILURE,
        ChatEnd::Signal(signal) => ExitCode::from(128 + signal as u8),
    })
}

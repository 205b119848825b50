//! The flags of `ambit exec`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::flags::{Flags, Repeated};

#[derive(clap::Parser)]
#[command(disable_help_subcommand = true)]
pub struct Args {
    /// What to do; `-` reads it from standard input, and piped input is otherwise appended to it
    pub prompt: Option<String>,
    #[command(subcommand)]
    pub earlier: Option<Earlier>,

    /// Print events as JSON Lines, in place of progress and the answer
    #[arg(long, global = true, alias = "experimental-json")]
    pub json: bool,
    /// Also write the final answer to this file
    #[arg(short, long, global = true, value_name = "FILE")]
    pub output_last_message: Option<PathBuf>,
    /// A JSON Schema that the final answer must fit
    #[arg(long, global = true, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    /// The answer is only shown with the progress, and not printed again.
    #[arg(skip)]
    pub progress_only: bool,
    /// The turn is this review, and the prompt only says what to look for.
    #[arg(skip)]
    pub review: Option<ambit_session::commands::Review>,
    #[command(flatten)]
    pub flags: Flags,
}

// The subcommands that continue an existing thread.
#[derive(clap::Subcommand)]
pub enum Earlier {
    /// Take another turn in a thread
    Resume(Continuation),
    /// Take a turn in a copy of a thread
    Fork {
        /// Copy only the first N turns
        #[arg(long, value_name = "N")]
        turn: Option<u64>,
        #[command(flatten)]
        continuation: Continuation,
    },
    /// Compact a thread now, and do nothing else
    #[command(mut_arg("prompt", |prompt| prompt.hide(true)))]
    Compact(Continuation),
}

// Which thread, and what to say in it.
#[derive(clap::Args)]
pub struct Continuation {
    /// The thread's id, or the start of it; left out with --last
    pub id: Option<String>,
    /// What to do next
    pub prompt: Option<String>,
    /// The latest thread in this workspace
    #[arg(long)]
    pub last: bool,
    /// With --last: the latest thread in any workspace
    #[arg(long, requires = "last")]
    pub all: bool,
    /// Tell the model of changed tools and instructions now, though that empties the prompt cache
    #[arg(long)]
    pub refresh: bool,
    /// Leave plan mode, if the thread is in it, so that the turn can change files
    #[arg(long)]
    pub accept_plan: bool,
    #[command(flatten)]
    pub lists: Repeated,
    /// Set one config key; the value is TOML, or else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
}

impl Earlier {
    pub fn thread(&self) -> &Continuation {
        let (Self::Resume(thread) | Self::Compact(thread) | Self::Fork { continuation: thread, .. }) = self;
        thread
    }
}

impl Args {
    /// Moves the prompt and the lists that stand after a subcommand to where they would stand without one.
    pub fn gather(&mut self) -> Result<()> {
        let Some(earlier) = &mut self.earlier else { return Ok(()) };
        let only_compact = matches!(earlier, Earlier::Compact(_));
        let (Earlier::Resume(thread) | Earlier::Compact(thread) | Earlier::Fork { continuation: thread, .. }) =
            earlier;
        let is_named = thread.last || thread.id.is_some();
        ensure!(is_named, "name a thread by its id, or with --last; `ambit log` lists them");
        // With --last, the first positional argument is the prompt, not an id.
        let prompts = [self.prompt.take(), thread.id.take_if(|_| thread.last), thread.prompt.take()];
        let mut prompts = prompts.into_iter().flatten();
        self.prompt = prompts.next();
        ensure!(prompts.next().is_none(), "give either an id or --last, and then one prompt in quotes");
        ensure!(!only_compact || self.prompt.is_none(), "`compact` takes no prompt");
        self.flags.lists.image.append(&mut thread.lists.image);
        self.flags.lists.add_dir.append(&mut thread.lists.add_dir);
        self.flags.overrides.assignments.append(&mut thread.assignments);
        Ok(())
    }
}

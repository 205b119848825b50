//! `ambit context`: what is in the model's context window.

use std::process::ExitCode;

use ambit_review::context::ThreadView;

use crate::console::{print, print_exactly};
use crate::failure::{OrExit, Outcome, USAGE};
use crate::flags::ConfigFlags;
use crate::workspace::{self, ThreadChoice};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    thread: ThreadChoice,
    /// Look at the thread as it was sent at this step, counted from 1 as in `ambit log show`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    step: Option<u64>,
    /// Print the exact request of that step, or of the last one
    #[arg(long, group = "view")]
    request: bool,
    /// List every item that each compaction dropped
    #[arg(long, group = "view")]
    dropped: bool,
    /// Say whether this text is in view, only in the journal, or was never seen
    #[arg(long, group = "view", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    find: Option<String>,
    #[command(flatten)]
    overrides: ConfigFlags,
}

pub fn main(args: Args) -> Outcome {
    let journal = args.thread.journal()?;
    let config = workspace::config(args.overrides.into())?;
    let step = match args.step {
        None if args.request => Some(ThreadView::read(&journal, None, false)?.steps.max(1)),
        step => step,
    };
    let view = ThreadView::read(&journal, step, args.dropped)?;
    if args.request {
        let (request, provider) = (view.thread.request(), &view.thread.window().prefix().provider);
        let body =
            ambit_transport::offline(&config.read().or_exit(USAGE)?, provider, view.context_window, &request);
        print_exactly(&body.or_exit(USAGE)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let lines = match &args.find {
        Some(text) => view.find(&journal, text)?,
        None if args.dropped && view.compactions.is_empty() => {
            vec!["The thread has not been compacted.".into()]
        }
        None if args.dropped => view.compactions,
        None => view.overview(&config),
    };
    lines.iter().try_for_each(print)?;
    Ok(ExitCode::SUCCESS)
}

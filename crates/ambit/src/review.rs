//! `ambit review`: one turn, in which a model reviews changes that it cannot touch.

use std::path::PathBuf;

use ambit_session::commands::Review;

use crate::exec;
use crate::failure::Outcome;
use crate::flags::Flags;

#[derive(clap::Args)]
pub struct Args {
    /// What to look for in particular
    prompt: Option<String>,
    /// Review the staged, unstaged and untracked changes; this is the default
    #[arg(long, group = "changes")]
    uncommitted: bool,
    /// Review all that has changed since the work left this branch
    #[arg(long, group = "changes", value_name = "BRANCH")]
    base: Option<String>,
    /// Review one commit
    #[arg(long, group = "changes", value_name = "COMMIT")]
    commit: Option<String>,
    /// Print events as JSON Lines, in place of progress and the review
    #[arg(long)]
    json: bool,
    /// Also write the review to this file
    #[arg(short, long, value_name = "FILE")]
    output_last_message: Option<PathBuf>,
    /// A JSON Schema that the review must fit
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: Args) -> Outcome {
    let Args { prompt, base, commit, json, output_last_message, output_schema, flags, .. } = args;
    let review = Some(base.map(Review::Base).or(commit.map(Review::Commit)).unwrap_or(Review::Uncommitted));
    let (earlier, progress_only) = (None, false);
    let turn = exec::Args {
        prompt,
        earlier,
        json,
        output_last_message,
        output_schema,
        progress_only,
        review,
        flags,
    };
    exec::run(turn, None, false)
}

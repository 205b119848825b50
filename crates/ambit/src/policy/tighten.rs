//! `ambit policy tighten`.

use ambit_review::history::{self, History};
use ambit_review::tighten::Tightening;

use crate::console::{print_lines, print_report};
use crate::workspace;

#[derive(clap::Args)]
pub struct Args {
    /// Each thread's id, the start of it, or the path of its journal [default: the latest in this workspace]
    #[arg(value_name = "THREAD")]
    threads: Vec<String>,
    /// The file to tighten [default: the one that the threads ran under]
    #[arg(long, value_name = "POLICY")]
    policy: Option<String>,
    /// Write the edit
    #[arg(long, short)]
    yes: bool,
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let history = History::read(&history::journals(&args.threads, &workspace::path()?)?)?;
    let tightening = Tightening::propose(&history, args.policy.as_deref())?;
    print_report(tightening.report())?;
    if tightening.is_change() && args.yes {
        tightening.save()?;
        print_lines([format!("Wrote {}.", tightening.name())])?;
    } else if tightening.is_change() {
        print_lines(["Nothing was written; `--yes` writes it.".into()])?;
    }
    Ok(true)
}

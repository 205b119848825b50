//! `ambit policy init`.

use ambit_review::init;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use anyhow::ensure;

use crate::console::print_report;

#[derive(clap::Args)]
pub struct Args {
    /// Print the policy, and write no file
    #[arg(long)]
    print: bool,
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let workspace = crate::workspace::path()?;
    let (text, file) = (init::text(&workspace), workspace.join(REPOSITORY_POLICY));
    if args.print {
        return print_report(&text).map(|()| true);
    }
    ensure!(
        !files::is_present(&file),
        "{REPOSITORY_POLICY} exists already, and is left as it is; `ambit policy init --print` shows a new one"
    );
    init::write(&workspace, &text)?;
    let next = "Read it, run `ambit policy test`, then put it in force with `ambit trust`.";
    print_report(&format!("Wrote {REPOSITORY_POLICY}. {next}\n")).map(|()| true)
}

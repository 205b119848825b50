//! `ambit import`: shows what other agents' settings would add to ambit's, and asks whether to add it.

use std::process::ExitCode;

use ambit_session::import::Import;

use crate::console::{confirm, print_lines};
use crate::failure::{Outcome, passed};

#[derive(clap::Args)]
pub struct Args {
    /// Show the changes, and make them without asking
    #[arg(long, short)]
    yes: bool,
    /// Import nothing, and stop warning about these files until they change
    #[arg(long, conflicts_with = "yes")]
    decline: bool,
}

pub fn main(Args { yes, decline }: Args) -> Outcome {
    let imports = Import::all(".".as_ref(), ambit_review::init::add_ons_for)?;
    if imports.is_empty() {
        print_lines(["There is nothing to import.".into()])?;
        return Ok(ExitCode::SUCCESS);
    }
    print_lines(imports.iter().flat_map(|import| import.lines().into_iter().chain([String::new()])))?;
    let has_changes = imports.iter().any(Import::has_changes);
    let is_accepted = !decline && has_changes && confirm("Import these?", yes)?;
    if has_changes && !is_accepted && !decline {
        print_lines(["Nothing was imported.".into()])?;
        return Ok(passed(false));
    }
    for import in imports {
        print_lines(if is_accepted { import.accept()? } else { import.decline().map(|()| None)? })?;
    }
    Ok(ExitCode::SUCCESS)
}

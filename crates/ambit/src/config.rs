//! `ambit config`: the settings in force, and the schema of the file.

use std::io::Write;
use std::process::ExitCode;

use ambit_policy::printable;

use crate::failure::Outcome;
use crate::flags::ConfigFlags;
use crate::{console, workspace};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: ConfigAction,
}

#[derive(clap::Subcommand)]
enum ConfigAction {
    /// Print each setting with the file and line, or the flag, that gave it
    Show {
        /// Print a JSON list of key, value and origin
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        overrides: ConfigFlags,
    },
    /// Print the JSON Schema of config.toml, for editors
    Schema,
}

pub fn main(args: Args) -> Outcome {
    let mut out = std::io::stdout();
    match args.action {
        ConfigAction::Schema => writeln!(out, "{:#}", ambit_config::json_schema())?,
        ConfigAction::Show { json: true, overrides } => {
            console::print_json(&serde_json::json!(workspace::config(overrides.into())?.show()))?;
        }
        ConfigAction::Show { json: false, overrides } => {
            for shown in workspace::config(overrides.into())?.show() {
                let setting = format!("{} = {}", shown.key, shown.value);
                writeln!(out, "{:48}  # {}", printable(&setting), printable(&shown.origin))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

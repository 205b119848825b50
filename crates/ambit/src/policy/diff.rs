//! `ambit policy diff`.

use std::path::Path;

use ambit_audit::report::{self, Between};
use ambit_review::repository;
use ambit_session::authority::{changes, files};
use anyhow::bail;

use crate::console::{print_json, print_report};
use crate::workspace;

#[derive(clap::Args)]
#[command(
    override_usage = "ambit policy diff [OPTIONS] OLD NEW\n       ambit policy diff [OPTIONS] --git BASE [POLICY]"
)]
pub struct Args {
    /// The old policy and the new, or two checkouts; with --git, the policy file [default: .ambit/policy.toml]
    #[arg(value_name = "POLICY", num_args = 0..=2)]
    policies: Vec<String>,
    /// Compare the policy, the config and its hooks' scripts with this revision
    #[arg(long, value_name = "BASE")]
    git: Option<String>,
    /// How to print the changes
    #[arg(long, value_enum, default_value_t = DiffFormat::Text)]
    format: DiffFormat,
    /// List every change on its own, and fold none
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiffFormat {
    Text,
    Json,
    Markdown,
    Sarif,
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let is_checkout = |name: &str| !files::is_built_in(name) && Path::new(name).is_dir();
    let [old, new] = match (&args.git, &args.policies[..]) {
        (None, [old, new]) if is_checkout(old) && is_checkout(new) => {
            [repository::checkout(old.as_ref())?, repository::checkout(new.as_ref())?]
        }
        (None, [old, new]) => [repository::load(old, None)?, repository::load(new, None)?],
        (Some(base), [name]) if !workspace::is_own(name, ambit_config::PROJECT_FILE)? => {
            let must_exist = !workspace::is_own(name, files::REPOSITORY_POLICY)?;
            repository::since(base, name, must_exist, &workspace::path()?)?
        }
        (Some(base), [] | [_]) => {
            repository::since(base, &workspace::policy_file()?, false, &workspace::path()?)?
        }
        _ => bail!("give two policies, the old and the new, or `--git BASE` and at most one"),
    };
    let found = changes::compare(&old, &new)?;
    match args.format {
        DiffFormat::Text => print_report(&found.text(args.all)),
        DiffFormat::Markdown => print_report(&found.markdown()),
        DiffFormat::Json => print_json(&found.json()),
        DiffFormat::Sarif => print_json(&report::sarif(report::sarif_results(
            &found.changes,
            Between::Versions,
            &[],
            new.policy.name(),
        ))),
    }?;
    Ok(!found.is_wider())
}

//! `ambit policy diff`.

use std::path::Path;

use ambit_audit::report::{self, Between};
use ambit_config::DEFAULT_POLICY;
use ambit_policy::Policy;
use ambit_review::revision::Revision;
use ambit_session::authority::files;
use anyhow::{Context, bail, ensure};

use crate::console::{print_json, print_report};

#[derive(clap::Args)]
#[command(
    override_usage = "ambit policy diff [OPTIONS] OLD NEW\n       ambit policy diff [OPTIONS] --git BASE [POLICY]"
)]
pub struct Args {
    /// The old policy and the new; with --git, the file to compare [default: .ambit/policy.toml]
    #[arg(value_name = "POLICY", num_args = 0..=2)]
    policies: Vec<String>,
    /// Compare the work tree with this revision, reading `extends` from each
    #[arg(long, value_name = "BASE")]
    git: Option<String>,
    /// How to print the changes
    #[arg(long, value_enum, default_value_t = DiffFormat::Text)]
    format: DiffFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiffFormat {
    Text,
    Json,
    Markdown,
    Sarif,
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let (old, new) = match (&args.git, &args.policies[..]) {
        (None, [old, new]) => (files::load(old)?, files::load(new)?),
        (Some(base), []) => since(base, &crate::workspace::policy_file()?, false)?,
        (Some(base), [name]) => since(base, name, true)?,
        _ => bail!("give two policies, the old and the new, or `--git BASE` and at most one"),
    };
    let changes = ambit_audit::diff(&old, &new)?;
    match args.format {
        DiffFormat::Text => {
            print_report(&(report::text(&changes, Between::Versions) + &report::summary(&changes) + "\n"))
        }
        DiffFormat::Markdown => print_report(&report::markdown(&changes)),
        DiffFormat::Json => print_json(&report::changes_json(&changes, Between::Versions)),
        DiffFormat::Sarif => {
            print_json(&report::sarif(report::sarif_results(&changes, Between::Versions, &[], new.name())))
        }
    }?;
    Ok(!changes.iter().any(|change| change.wider))
}

/// The file at `base` and in the work tree. Where there is no such file, runs use the default policy.
fn since(base: &str, name: &str, was_named: bool) -> anyhow::Result<(Policy, Policy)> {
    let revision = Revision::find(base)?;
    let is_built_in = files::is_built_in(name);
    let (existed, exists) =
        (is_built_in || revision.has(Path::new(name)), is_built_in || files::is_present(Path::new(name)));
    ensure!(existed || exists || !was_named, "there is no `{name}`, in `{base}` or in the work tree");
    let old = revision.load(if existed { name } else { DEFAULT_POLICY });
    let old = old.with_context(|| format!("in the revision `{base}`"))?;
    Ok((old, files::load(if exists { name } else { DEFAULT_POLICY })?))
}

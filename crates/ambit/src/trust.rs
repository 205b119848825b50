//! `ambit trust`: reviews a repository's `.ambit` files and puts them in force.

use std::path::Path;

use ambit_audit::report;
use ambit_config::{Snapshot, TrustRecord, Trusted};
use ambit_policy::printable;
use anyhow::Context;

use crate::console::{confirm, print_report};
use crate::failure::Outcome;
use crate::policy::files::{self, REPOSITORY_POLICY};
use crate::{policy, settings};

const REPOSITORY_CONFIG: &str = ".ambit/config.toml";

#[derive(clap::Args)]
pub struct Args {
    /// Show the changes, and trust them without asking
    #[arg(long, short)]
    yes: bool,
    /// Forget all trust in this workspace
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

/// Runs `ambit trust`. It exits with 1 if the user declines.
pub fn main(args: Args) -> Outcome {
    policy::exit_code(run(args))
}

fn run(args: Args) -> anyhow::Result<bool> {
    let workspace = policy::workspace()?;
    let record = TrustRecord::new(&settings::state()?, &workspace);
    if args.revoke {
        return print_report(if record.remove()? {
            "No longer trusted.\n"
        } else {
            "Nothing was trusted.\n"
        })
        .map(|()| true);
    }
    let (text, new) = review(&record, &workspace)?;
    print_report(&text)?;
    let Some(new) = new else { return Ok(true) };
    if !confirm(&format!("Trust these files in {}?", printable(&workspace.to_string_lossy())), args.yes)? {
        return print_report("Not trusted.\n").map(|()| false);
    }
    record.write(new)?;
    print_report("Trusted.\n").map(|()| true)
}

/// What has changed since the workspace was last trusted, and what to store if the user agrees. That is what
/// was shown, whatever happens to the files while the user reads.
pub fn review(record: &TrustRecord, workspace: &Path) -> anyhow::Result<(String, Option<Trusted>)> {
    let (before, mut text) = (record.read()?, String::new());
    let config = settings::load(None, &Default::default())?;
    let (policy, snapshots) = policy::as_written(&config, workspace)?;
    let now = Trusted { policy: snapshots, config: config_snapshot(workspace)? };
    if now == before {
        let nothing = format!("There is no {REPOSITORY_POLICY} or {REPOSITORY_CONFIG} to trust.\n");
        return Ok((if now == Trusted::default() { nothing } else { "Already trusted.\n".into() }, None));
    }
    if now.policy != before.policy {
        let reference = policy::reference(&before, &config)?;
        let changes = ambit_audit::diff(&reference, &policy)?;
        let since = if before.policy.is_empty() {
            printable(reference.name())
        } else {
            "what you last trusted".into()
        };
        let (list, summary) = (report::by_rule(&changes), report::summary(&changes));
        text = format!("{}, compared with {since}:\n{list}{summary}\n\n", printable(policy.name()));
    }
    if now.config != before.config {
        text += &config_changes(&before, &now);
    }
    Ok((text, Some(now)))
}

fn config_snapshot(workspace: &Path) -> anyhow::Result<Option<Snapshot>> {
    let path = workspace.join(REPOSITORY_CONFIG);
    let read = files::is_present(&path).then(|| files::read(&path)).transpose();
    let read = read.with_context(|| format!("cannot read {REPOSITORY_CONFIG}"))?;
    Ok(read.map(|(real_path, content)| Snapshot { path: REPOSITORY_CONFIG.into(), real_path, content }))
}

/// The whole file with its changes marked: what a line means depends on the table that it is in.
fn config_changes(before: &Trusted, now: &Trusted) -> String {
    let [old, new] = [before, now].map(|trusted| {
        let content = trusted.config.as_ref().map_or(&[][..], |config| &config.content);
        ambit_patch::decode_utf16(content).unwrap_or_else(|| String::from_utf8_lossy(content).into_owned())
    });
    let diff = similar::TextDiff::from_lines(&old, &new);
    let lines = diff
        .iter_all_changes()
        .map(|line| format!("{} {}\n", line.tag(), printable(line.value().trim_end())));
    let title =
        "can start MCP servers and hooks, choose the policy, and send your prompts and keys to any endpoint";
    format!("{REPOSITORY_CONFIG}, which {title}:\n{}\n", lines.collect::<String>())
}

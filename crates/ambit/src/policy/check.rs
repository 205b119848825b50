//! `ambit policy check`.

use std::path::Path;

use ambit_audit::report::{self, Between, count};
use ambit_audit::{Change, Finding};
use ambit_policy::model::Pattern;
use ambit_policy::{Policy, printable};
use ambit_review::revision::Revision;
use ambit_session::authority::choose::as_ceiling;
use ambit_session::authority::{changes, files};
use anyhow::{Context, ensure};
use serde_json::json;

use crate::console::{print_json, print_report};

#[derive(clap::Args)]
pub struct Args {
    /// The policies [default: .ambit/policy.toml, or else `workspace`]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Also prove that each stays inside this policy
    #[arg(long, value_name = "POLICY")]
    ceiling: Option<String>,
    /// Read the ceiling from this git revision, so that a change cannot raise its own
    #[arg(long, value_name = "REVISION", requires = "ceiling")]
    ceiling_from: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t = CheckFormat::Text)]
    format: CheckFormat,
    /// List everything above the ceiling on its own, and fold nothing
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CheckFormat {
    Text,
    Json,
    Sarif,
}

struct Inspected {
    name: String,
    findings: Vec<Finding>,
    excess: Vec<Change>,
    /// A note that the policy can run no program. It is not a finding, since an add-on need not run any.
    note: Option<String>,
}

impl Inspected {
    fn open(&self) -> usize {
        self.findings.iter().filter(|finding| finding.waived.is_none()).count() + self.excess.len()
    }
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let ceiling = match (&args.ceiling, &args.ceiling_from) {
        (Some(name), Some(revision)) => Some(as_ceiling(Revision::find(revision)?.load(name)?)?),
        (Some(name), None) => Some(as_ceiling(files::load(name)?)?),
        (None, _) => None,
    };
    let path = files::path_folders(&crate::workspace::path()?);
    // A fault in one file must not hide what there is to say about the others.
    let (mut all, mut faults) = (Vec::new(), Vec::new());
    for (name, workspace) in crate::workspace::policies_or_default(args.policies)? {
        match check(name, workspace.as_deref(), ceiling.as_ref(), &path) {
            Ok(checked) => all.push(checked),
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    match args.format {
        CheckFormat::Text => {
            all.iter().try_for_each(|checked| print_report(&text(checked, ceiling.as_ref(), args.all)))?
        }
        _ if !faults.is_empty() => {}
        CheckFormat::Json => {
            let each = all.iter().map(|checked| {
                json!({
                    "policy": checked.name,
                    "findings": report::findings_json(&checked.findings),
                    "above_ceiling": report::changes_json(&checked.excess, Between::CeilingAndPolicy)["widenings"],
                })
            });
            print_json(&json!({ "version": 1, "policies": each.collect::<Vec<_>>() }))?;
        }
        CheckFormat::Sarif => {
            let each = all
                .iter()
                .map(|c| report::sarif_results(&c.excess, Between::CeilingAndPolicy, &c.findings, &c.name));
            print_json(&report::sarif(each.flatten().collect()))?;
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n\nerror: "));
    Ok(all.iter().all(|checked| checked.open() == 0))
}

fn check(
    name: String,
    workspace: Option<&Path>,
    ceiling: Option<&Policy>,
    path: &[Pattern],
) -> anyhow::Result<Inspected> {
    let version = ambit_review::repository::load(&name, workspace)?;
    let context = ambit_audit::Context { path: path.to_vec(), ..changes::lint_context(&version) };
    let findings = ambit_audit::lint_in(&version.policy, &context).with_context(|| printable(&name))?;
    let excess = ceiling.map_or(Ok(Vec::new()), |ceiling| version.exceeds(ceiling));
    let excess = excess.with_context(|| printable(&name))?;
    let note = ambit_audit::runs_no_program(&version.policy).filter(|_| !files::is_built_in(&name));
    Ok(Inspected { name, findings, excess, note })
}

fn text(checked: &Inspected, ceiling: Option<&Policy>, all: bool) -> String {
    let list = if all { report::text } else { report::brief };
    let mut summary = format!("{}: ", checked.name);
    summary += &if checked.open() == 0 { "clean".into() } else { count(checked.open(), "finding") };
    let waived = checked.findings.iter().filter(|finding| finding.waived.is_some()).count();
    summary.extend((waived > 0).then(|| format!(", {waived} waived")));
    let relation = if checked.excess.is_empty() { "inside" } else { "not inside" };
    summary.extend(ceiling.map(|ceiling| format!("; {relation} the ceiling {}", ceiling.name())));
    report::findings(&checked.findings)
        + &list(&checked.excess, Between::CeilingAndPolicy)
        + &checked.note.as_ref().map_or(String::new(), |note| format!("note: {note}\n"))
        + &printable(&summary)
        + "\n"
}

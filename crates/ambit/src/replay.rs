//! `ambit replay`: which calls of a recorded thread a policy would decide differently.

use std::path::Path;

use ambit_audit::report::count;
use ambit_protocol::one_line;
use ambit_review::history;
use ambit_review::replay::differences;
use serde_json::json;

use crate::console::{print_json, print_lines};
use crate::workspace;

#[derive(clap::Args)]
pub struct Args {
    /// The thread's id, the start of it, or the path of its journal
    thread: String,
    /// The policy to try [default: the one that a run would use now]
    #[arg(long, value_name = "POLICY")]
    policy: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Returns whether every call would be decided as it was.
pub fn main(args: Args) -> anyhow::Result<bool> {
    let (folder, calls) = history::read(&args.thread)?;
    let (policy, host) =
        workspace::policy(args.policy.as_deref(), if folder.is_dir() { &folder } else { Path::new(".") })?;
    let policy = policy.bind(host.variables())?;
    let mut differing = Vec::new();
    for call in &calls {
        differing.push((call, differences(call, &policy, &host)?));
    }
    differing.retain(|(_, found)| !found.is_empty());
    if args.json {
        let each = differing.iter().map(|(call, found)| json!({ "item": call.item, "tool": call.tool, "command": call.script, "differences": found }));
        print_json(&json!({ "version": 1, "calls": calls.len(), "different": each.collect::<Vec<_>>() }))?;
        return Ok(differing.is_empty());
    }
    let mut lines = Vec::new();
    for (call, found) in &differing {
        let what =
            call.script.as_ref().or(call.path.as_ref()).map_or(String::new(), |text| one_line(text, 100));
        lines.push(format!("item {}: {} {what}", call.item, call.tool).trim_end().to_owned());
        lines.extend(found.iter().map(|difference| format!("    {difference}")));
    }
    let all = count(calls.len(), "call");
    lines.push(format!("{} of {all} would be decided differently.", differing.len()));
    if calls.iter().any(|call| call.script.is_some()) {
        lines.push("What commands did without being refused is not recorded; `ambit policy diff` shows what they could lose.".into());
    }
    print_lines(lines).map(|()| differing.is_empty())
}

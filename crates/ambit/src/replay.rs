//! `ambit replay`: which calls of a recorded thread a policy would decide differently.

use ambit_audit::report::count;
use ambit_protocol::one_line;
use ambit_review::history::{self, History};
use ambit_review::replay::{blind_spot, differences};
use serde_json::json;

use crate::console::{print_json, print_lines};
use crate::workspace;

/// How many differences of one call the text lists. One command can read thousands of files.
const DIFFERENCES_SHOWN: usize = 20;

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
    let history = History::read(&[history::journal(&args.thread)?])?;
    let (policy, host) = workspace::policy(args.policy.as_deref(), history.folder())?;
    let found = differences(&history, &policy.bind(host.variables())?, &host)?;
    let sentences = found.iter().map(|all| all.iter().map(ToString::to_string).collect::<Vec<_>>());
    let (calls, openings) = (&history.calls, &history.openings);
    let differing: Vec<_> = calls.iter().zip(sentences).filter(|(_, found)| !found.is_empty()).collect();
    if args.json {
        let each = differing.iter().map(|(call, found)| {
            let thread = &openings[call.opening].thread;
            json!({ "thread": thread, "item": call.item, "tool": call.tool, "command": call.script, "differences": found })
        });
        print_json(&json!({ "version": 1, "calls": calls.len(), "different": each.collect::<Vec<_>>() }))?;
        return Ok(differing.is_empty());
    }
    let mut lines = Vec::new();
    for (call, found) in &differing {
        let what =
            call.script.as_ref().or(call.path.as_ref()).map_or(String::new(), |text| one_line(text, 100));
        let opening = &openings[call.opening];
        let subtask =
            if opening.root == call.opening { String::new() } else { format!(" of {}", opening.thread) };
        lines.push(format!("item {}{subtask}: {} {what}", call.item, call.tool).trim_end().to_owned());
        lines.extend(found.iter().take(DIFFERENCES_SHOWN).map(|difference| format!("    {difference}")));
        let others = found.len().saturating_sub(DIFFERENCES_SHOWN);
        lines.extend((others > 0).then(|| format!("    and {others} more, which `--json` lists")));
    }
    let all = count(calls.len(), "call");
    lines.push(format!("{} of {all} would be decided differently.", differing.len()));
    lines.extend(blind_spot(&history).map(String::from));
    print_lines(lines).map(|()| differing.is_empty())
}

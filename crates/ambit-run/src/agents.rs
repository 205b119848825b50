//! Warns when the command is another agent. That agent starts commands itself, so no rule can match them.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ambit_policy::model::File;
use ambit_policy::{BoundPolicy, Verdict};

/// Programs that are known to be agents, and the built-in policies that are meant for one.
const PROGRAMS: &[&str] =
    &["aider", "claude", "codex", "copilot", "cursor-agent", "gemini", "goose", "opencode"];
const POLICIES: &[&str] = &["/claude-code.toml", "/codex.toml"];

const MAX_NAMED: usize = 8;

/// What to say if `command` is an agent, and the policy or a ceiling has rules that `verdict` does not hold.
pub fn warning(policy: &BoundPolicy, verdict: &Verdict, command: &[OsString]) -> Option<String> {
    let program = Path::new(command.first()?).file_name()?.to_string_lossy();
    let is_for_agent =
        |file: &File| File::is_built_in(&file.name) && POLICIES.iter().any(|name| file.name.ends_with(name));
    if !PROGRAMS.contains(&&*program) && !policy.policy().files().iter().any(is_for_agent) {
        return None;
    }
    let idle = policy.rules().filter(|rule| !verdict.rules.iter().any(|own| Arc::ptr_eq(own, rule)));
    let mut names: Vec<String> = idle.map(|rule| format!("`{}` ({})", rule.name, rule.source)).collect();
    let more = names.split_off(names.len().min(MAX_NAMED)).len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    (!names.is_empty()).then(|| {
        format!(
            "these rules neither grant nor refuse anything to what `{program}` starts by itself: {}. \
             Move what it needs to the base of the policy, and rely on `fs` and `net` for the rest",
            names.join(", ")
        )
    })
}

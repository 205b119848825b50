//! Hooks: the user's commands that run before and after a call, and at the end of a turn. See docs/reference/hooks.md.

mod process;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_agent::{Reviewer, SharedTurnInfo};
use ambit_protocol::{
    CallContext, Fact, Middleware, Part, ToolCall, ToolResult, Toolbox, clip, one_line, text_of,
};
use ambit_sandbox::Run;
use ambit_tools::{arguments_of, facts_of};
use serde_json::{Value, json};

use self::process::HookOutput;
pub use self::settings::Hook;
use self::settings::HookEvent;
use super::snapshot::CurrentSnapshot;

/// The most text from one hook that is passed to the model.
const MAX_MESSAGE_BYTES: usize = 8_000;

pub struct Hooks {
    pub all: Arc<[Hook]>,
    pub run: Arc<Run>,
    pub cwd: PathBuf,
    /// A hook may write, so it must wait for the snapshot too.
    pub snapshot: CurrentSnapshot,
    pub info: SharedTurnInfo,
}

impl Hooks {
    /// The `Stop` hooks, if there are any, as a reviewer of the model's answer.
    pub fn reviewer(self: &Arc<Self>) -> Option<Reviewer> {
        self.all.iter().find(|hook| hook.event == HookEvent::Stop)?;
        let hooks = Arc::clone(self);
        Some(Arc::new(move |answer, again, cancelled| {
            let input = || json!({"last_assistant_message": answer, "stop_hook_active": again});
            hooks.run_all(HookEvent::Stop, &[], input, cancelled)
        }))
    }

    /// Runs the hooks that match, in order. The result is an error if one objects.
    fn run_all(
        &self,
        event: HookEvent,
        names: &[&str],
        input: impl FnOnce() -> Value,
        cancelled: &AtomicBool,
    ) -> ToolResult {
        let mut hooks = self.all.iter().filter(|hook| hook.matches(event, names)).peekable();
        if hooks.peek().is_none() {
            return ToolResult::default();
        }
        let (mut input, turn) = (input(), self.info.get());
        (input["hook_event_name"], input["cwd"]) =
            (format!("{event:?}").into(), self.cwd.to_string_lossy().into());
        (input["session_id"], input["model"]) = (turn.thread.into(), turn.model.into());
        let (input, mut said) = (format!("{input}\n"), ToolResult::default());
        let each = || {
            for hook in hooks {
                self.run_one(hook, input.as_bytes(), cancelled, &mut said);
                if said.is_error && event == HookEvent::PreToolUse || cancelled.load(Ordering::Relaxed) {
                    break;
                }
            }
            said
        };
        self.snapshot.pass(cancelled, each)
    }

    fn run_one(&self, hook: &Hook, input: &[u8], cancelled: &AtomicBool, said: &mut ToolResult) {
        let (ran, secrets) =
            (process::run(&self.run, hook, &self.cwd, input, cancelled), self.info.get().secrets);
        said.facts.extend(facts_of(self.run.reports()));
        let name = format!("The {:?} hook at {}", hook.event, hook.origin);
        if let Ok(HookOutput { code, stderr, rules, .. }) = &ran {
            // `explain` knows only the base grant, so it could blame the policy for an access that a rule allowed.
            if *code != 0 && rules.is_empty() {
                said.facts.extend(facts_of(self.run.explain(stderr, &self.cwd)));
            }
            said.facts.extend((!rules.is_empty()).then(|| Fact::Grant { rules: rules.clone() }));
        }
        let is_guard = hook.event == HookEvent::PreToolUse;
        let response = match ran {
            // Truncated JSON cannot be parsed, and may have been an objection.
            Ok(HookOutput { code: 0, stdout, is_cut: true, .. }) if stdout.starts_with('{') => {
                let most = process::MAX_KEPT >> 20;
                let why = format!("its JSON must be under {most} MiB; have it print less");
                HookResponse::failure(why, is_guard)
            }
            Ok(HookOutput { code: 0, stdout, .. }) => {
                HookResponse::of(&serde_json::from_str(&stdout).unwrap_or_default())
            }
            Ok(HookOutput { code: 2, stderr, .. }) => {
                HookResponse { objection: Some(stderr), ..HookResponse::default() }
            }
            // An exit code of 126 or more means that the program did not start or was killed, so it has not approved
            // the call.
            Ok(HookOutput { code, stderr, .. }) => {
                HookResponse::failure(format!("exit code {code}. {stderr}"), is_guard && code >= 126)
            }
            Err(error) => HookResponse::failure(format!("{error:#}"), is_guard),
        };
        let redacted = |mut text: String| {
            secrets.redact(&mut text);
            text
        };
        let mut tell = |text: String| {
            said.content.push(Part::Text(clip(&redacted(text), MAX_MESSAGE_BYTES).into_owned()))
        };
        response.context.into_iter().for_each(|context| tell(format!("{name} adds: {context}")));
        if let Some(why) = response.objection {
            let why = if why.is_empty() { "it gives no reason" } else { &why };
            tell(format!("{name} {}: {why}", if is_guard { "blocked this call" } else { "objects" }));
            said.is_error = true;
        }
        let warning = response.warning.filter(|_| !cancelled.load(Ordering::Relaxed)).map(redacted);
        said.facts
            .extend(warning.map(|text| Fact::Warning { message: one_line(&format!("{name}: {text}"), 600) }));
    }
}

#[derive(Default)]
struct HookResponse {
    objection: Option<String>,
    /// Text for the model.
    context: Option<String>,
    /// A warning for both the user and the model.
    warning: Option<String>,
}

impl HookResponse {
    /// Reads a hook's JSON. A hook cannot grant anything, and a request that ambit does not support blocks the call.
    fn of(output: &Value) -> Self {
        let (text, own) = (|value: &Value| value.as_str().map(str::to_owned), &output["hookSpecificOutput"]);
        let objection = match own["permissionDecision"].as_str() {
            Some("deny" | "ask") => Some(text(&own["permissionDecisionReason"]).unwrap_or_default()),
            _ if output["decision"] == "block" => Some(text(&output["reason"]).unwrap_or_default()),
            _ => own.get("updatedInput").map(|_| "it would rewrite the call, which ambit does not do".into()),
        };
        Self { objection, context: text(&own["additionalContext"]), warning: text(&output["systemMessage"]) }
    }

    fn failure(why: String, blocks: bool) -> Self {
        let why = format!("it failed: {}", why.trim_end());
        Self { objection: blocks.then(|| why.clone()), context: None, warning: Some(why) }
    }
}

impl Middleware for Hooks {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let arguments = arguments_of(call).map_or_else(|_| call.arguments.as_str().into(), Value::Object);
        let is_patch = || arguments["command"].as_str().and_then(ambit_patch::heredoc).is_some();
        // The first name is the one that hooks written for other agents expect.
        let names: &[&str] = match call.rule_name() {
            "exec_command" if is_patch() => &["Bash", "exec_command", "apply_patch", "Edit", "Write"],
            "exec_command" => &["Bash", "exec_command"],
            "apply_patch" => &["apply_patch", "Edit", "Write"],
            "read_file" => &["read_file", "Read"],
            "search" => &["search", "Grep"],
            other => &[other],
        };
        let input = || json!({"tool_name": names[0], "tool_input": arguments, "tool_use_id": call.id});
        let before = self.run_all(HookEvent::PreToolUse, names, input, context.cancelled);
        if before.is_error {
            return before;
        }
        let mut result = inner.run(call, context);
        let outcome = || {
            let mut input = input();
            (input["tool_response"], input["is_error"]) =
                (text_of(&result.content).into(), result.is_error.into());
            input
        };
        let after = match context.cancelled.load(Ordering::Relaxed) {
            true => ToolResult::default(),
            false => self.run_all(HookEvent::PostToolUse, names, outcome, context.cancelled),
        };
        result.content.extend(before.content.into_iter().chain(after.content));
        result.facts.extend(before.facts.into_iter().chain(after.facts));
        result
    }
}

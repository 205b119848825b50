//! The model's own ways to ask: `request_permission`, and `require_escalated` on a command.

use std::path::PathBuf;
use std::sync::Mutex;

use ambit_protocol::{AccessKind, CallContext, Fact, Subject, Then, ToolCall, ToolResult, clip, lock};
use ambit_sandbox::{Prospect, Widening};

use super::Approvals;
use super::attempt::Attempt;
use super::target::{self, objection};
use crate::arguments::Arguments;
use crate::helper::expand;
use crate::permission::{parse, permission_for};
use crate::specs::{APPLY_PATCH, EXEC_COMMAND, READ_FILE};

const ESCALATED: &str = "require_escalated";

/// The script that `cmd` and `workdir` give.
pub(super) fn script(approvals: &Approvals, arguments: &Arguments) -> Result<Subject, String> {
    let folder = arguments.folder(&approvals.cwd)?.display().to_string();
    Ok(Subject { tool: EXEC_COMMAND.into(), command: arguments.script()?, folder })
}

pub(super) fn is_escalated(call: &ToolCall) -> bool {
    let asks = |arguments: Arguments| arguments.text(&["sandbox_permissions"]) == Ok(Some(ESCALATED));
    call.name == EXEC_COMMAND && call.arguments.contains(ESCALATED) && Arguments::parse(call).is_ok_and(asks)
}

/// Adds the answer to `require_escalated`, where there is nobody to give one.
pub(super) fn unanswered(call: &ToolCall, mut result: ToolResult) -> ToolResult {
    let message = "Nothing runs outside the sandbox, and nobody can be asked in this run, so `require_escalated` is \
                   refused. If the command needs more than the policy grants, tell the user which path or host.";
    result.facts.extend(is_escalated(call).then(|| Fact::Warning { message: message.into() }));
    result
}

/// The error is a message about the call's arguments.
pub(super) fn permission(
    approvals: &Approvals,
    call: &ToolCall,
    context: CallContext<'_>,
) -> Result<ToolResult, String> {
    let arguments = Arguments::parse(call)?;
    let (wanted, is_folder) = wanted(approvals, &arguments)?;
    let has_script = arguments.get(&["cmd", "command"]).is_some_and(|value| value != "");
    let for_tool = |tool: &str| Subject { tool: tool.into(), ..Subject::default() };
    let subject = match &wanted {
        Widening::Read(_) if !has_script => for_tool(READ_FILE),
        Widening::Write(_) if !has_script => for_tool(APPLY_PATCH),
        _ => script(approvals, &arguments)?,
    };
    let reason = arguments.text(&["reason", "justification"])?.map(String::from);
    let attempt = Attempt { approvals, context, subject, reason, notes: Mutex::default() };
    let forbidden = approvals.run.admit(&call.name, true).err();
    if let Some(refusal) = forbidden.or_else(|| approvals.run.forbidden_in(&attempt.subject.command)) {
        return Ok(crate::facts::not_started(refusal));
    }
    let mut earlier = lock(context.person.remembered).clone();
    earlier.retain(|(_, terms)| attempt.is_given_by(terms));
    let earlier: Vec<_> = earlier.into_iter().map(|(permission, _)| permission).collect();
    let permission = match attempt.prospect(&earlier, &wanted) {
        Prospect::Allowed => {
            attempt.claim(&[permission_for(&wanted, is_folder, String::new())]);
            return Ok(ToolResult::text("That is allowed already. Make the call."));
        }
        Prospect::Never(why) => return Err(format!("Refused without asking: {why}.")),
        Prospect::Possible(denied_by) => {
            permission_for(&wanted, is_folder, objection(&approvals.run, &wanted, denied_by.as_ref()))
        }
    };
    let is_yes = attempt.ask(vec![permission], Then::Waits).is_some_and(|answer| answer.is_yes());
    Ok(attempt.finish(if is_yes { ToolResult::text("Granted.") } else { ToolResult::error("Not granted.") }))
}

/// The access that the call names, and whether it is to a folder.
fn wanted(approvals: &Approvals, arguments: &Arguments) -> Result<(Widening, bool), String> {
    let (access, target) =
        (arguments.required_text(&["access"])?, arguments.required_text(&["target", "path", "host"])?);
    let path = || -> Result<PathBuf, String> { Ok(arguments.folder(&approvals.cwd)?.join(expand(target))) };
    let widening = match access {
        "read" => Widening::Read(path()?),
        "write" => Widening::Write(path()?),
        "connect" => parse(AccessKind::Connect, target).ok_or_else(|| {
            format!("`{}` is not one HOST:PORT, such as example.com:443.", clip(target, 80))
        })?,
        other => return Err(format!("`access` must be read, write or connect, not `{}`.", clip(other, 80))),
    };
    Ok(match widening.resolved() {
        Widening::Write(path) => {
            let (path, is_folder) = target::writable(&path, true, "", approvals.run.host());
            let is_folder = is_folder || (target.ends_with('/') && !path.exists());
            (Widening::Write(path), is_folder)
        }
        other => {
            let is_folder = other.path().is_some_and(|path| path.is_dir());
            (other, is_folder)
        }
    })
}

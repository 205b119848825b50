//! `exec_command` and `write_stdin`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_patch::Heredoc;
use ambit_protocol::{Activity, BYTES_PER_TOKEN, CallContext, Fact, Part, Status, ToolResult, text_of};

use crate::arguments::Arguments;
use crate::change::Change;
use crate::command::{Launch, RunningCommand, Update};
use crate::facts::{granted, not_started};
use crate::invocation::Invocation;

/// Linux limits one argument of a program to about this size.
const MAX_SCRIPT_BYTES: usize = 128_000;

const SHORTEST_WAIT_MS: u64 = 250;
/// A test run of a minute ends within its call. A command on a terminal is more likely to be waiting for input.
const DEFAULT_WAIT_MS: u64 = 90_000;
const TERMINAL_WAIT_MS: u64 = 10_000;
const LONGEST_WAIT_MS: u64 = 300_000;

/// Room for the lines before the output, and the note after it.
const FRAME_BYTES: usize = 320;

const REDRAWN: &str = "Shown as on a terminal, without the text that was overwritten. `cat -v` shows all.";

pub(crate) fn preview(arguments: &Arguments) -> Option<Activity> {
    let script = arguments.script().ok()?;
    ambit_patch::heredoc(&script).is_none().then(|| activity(&script, "", None, Status::InProgress))
}

fn activity(script: &str, output: &str, exit_code: Option<i32>, status: Status) -> Activity {
    let command = format!("bash -c {}", ambit_shell::quote(script));
    Activity::CommandExecution { command, aggregated_output: output.into(), exit_code, status }
}

/// How long one call waits for a command, and how much of its output it shows.
#[derive(Clone, Copy)]
pub(crate) struct PollLimits {
    pub start: Instant,
    pub wait: Duration,
    pub max_bytes: usize,
}

impl PollLimits {
    pub fn new(arguments: &Arguments, default_wait_ms: u64, max_tokens: usize) -> Result<Self, String> {
        let wait = arguments.count("yield_time_ms")?.unwrap_or(default_wait_ms);
        let asked = arguments.count("max_output_tokens")?.filter(|tokens| *tokens > 0);
        let asked = asked.and_then(|tokens| usize::try_from(tokens).ok()?.checked_mul(BYTES_PER_TOKEN));
        let budget = max_tokens.saturating_mul(BYTES_PER_TOKEN).saturating_sub(FRAME_BYTES);
        Ok(Self {
            start: Instant::now(),
            wait: Duration::from_millis(wait.clamp(SHORTEST_WAIT_MS, LONGEST_WAIT_MS)),
            max_bytes: asked.map_or(budget, |asked| asked.min(budget)),
        })
    }
}

impl Invocation<'_> {
    pub(crate) fn exec_command(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let script = arguments.script()?;
        let cwd = arguments.folder(self.cwd)?;
        match ambit_patch::heredoc(&script) {
            Some(heredoc) => self.patch_then_run(&heredoc, cwd, arguments),
            None => self.run_script(&script, &cwd, arguments),
        }
    }

    fn patch_then_run(
        &self,
        heredoc: &Heredoc<'_>,
        cwd: PathBuf,
        arguments: &Arguments,
    ) -> Result<ToolResult, String> {
        let cwd = heredoc.folder.map(|folder| cwd.join(folder)).unwrap_or(cwd);
        let mut patched = self.apply(Change::Patch(heredoc.patch.into()), &cwd);
        if patched.is_error || heredoc.rest.is_empty() {
            return Ok(patched);
        }
        // The patch has been applied, so the call cannot be run again after a question.
        let unapproved = Invocation { context: CallContext { approved: false, ..self.context }, ..*self };
        let ran = unapproved.run_script(heredoc.rest, &cwd, arguments).unwrap_or_else(ToolResult::error);
        let text = format!(
            "{}\nThe commands after the patch:\n{}",
            text_of(&patched.content),
            text_of(&ran.content)
        );
        patched.facts.extend(ran.facts);
        Ok(ToolResult { content: vec![Part::Text(text)], is_error: ran.is_error, full: ran.full, ..patched })
    }

    fn run_script(&self, script: &str, cwd: &Path, arguments: &Arguments) -> Result<ToolResult, String> {
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(format!(
                "`cmd` is too long: the limit is {MAX_SCRIPT_BYTES} bytes. Write files with your editing tool."
            ));
        }
        let timeout_ms = arguments.count("timeout_ms")?.filter(|ms| *ms > 0);
        let usual_ms = if arguments.flag("tty")? { TERMINAL_WAIT_MS } else { DEFAULT_WAIT_MS };
        // A model that sets a timeout expects the call to wait that long.
        let wait_ms = timeout_ms.map_or(usual_ms, |ms| ms.saturating_add(2000));
        let poll = PollLimits::new(arguments, wait_ms, self.context.max_output_tokens)?;
        self.sessions.make_room()?;
        let (terminal, timeout) = (arguments.flag("tty")?, timeout_ms.map(Duration::from_millis));
        let launch = Launch {
            script,
            cwd,
            terminal,
            timeout,
            context: self.context,
            holds_connections: self.holds_connections,
        };
        Ok(self.launch(&launch, poll))
    }

    pub(crate) fn launch(&self, launch: &Launch<'_>, poll: PollLimits) -> ToolResult {
        let session = match RunningCommand::start(self.run, launch) {
            Ok(session) => Arc::new(session),
            Err(error) => {
                let result = not_started(error);
                let status = if result.facts.is_empty() { Status::Failed } else { Status::Declined };
                let activity = Some(activity(launch.script, &text_of(&result.content), None, status));
                return ToolResult { activity, ..result };
            }
        };
        let update = session.wait(poll.wait, self.context);
        let id = update.exit_code.is_none().then(|| self.sessions.add(session.clone()));
        self.report(&session, id, update, poll)
    }

    pub(crate) fn write_stdin(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let (id, session) = self.sessions.find(arguments)?;
        let chars = arguments.text(&["chars"])?.unwrap_or_default();
        let wait_ms = if chars.is_empty() { 5000 } else { SHORTEST_WAIT_MS };
        let poll = PollLimits::new(arguments, wait_ms, self.context.max_output_tokens)?;
        let mut unread = 0;
        self.run.before_input(session.child()).map_err(|error| error.to_string())?;
        match chars {
            "" => {}
            _ if session.has_terminal => unread = session.type_in(chars.as_bytes(), poll.wait, self.context),
            "\u{3}" => session.interrupt(),
            _ => {
                return Err(
                    "This command has no input. Start it again with \"tty\": true to type into it.".into()
                );
            }
        }
        let update = session.wait(poll.wait.saturating_sub(poll.start.elapsed()), self.context);
        if update.exit_code.is_some() {
            self.sessions.remove(id);
        }
        let mut result = self.report(&session, Some(id), update, poll);
        if unread > 0 {
            result.facts.push(Fact::Warning {
                message: format!("The command did not take the last {unread} bytes of `chars`."),
            });
        }
        Ok(result)
    }

    fn report(
        &self,
        session: &RunningCommand,
        id: Option<u64>,
        update: Update,
        poll: PollLimits,
    ) -> ToolResult {
        let Update { output, is_redrawn, exit_code, stopped } = update;
        let notes = is_redrawn.then_some(REDRAWN).into_iter().chain(stopped.as_deref());
        let (state, status) = match exit_code {
            None => (format!("running with session ID {}", id.unwrap_or_default()), Status::InProgress),
            Some(code) => (
                format!("exited with code {code}"),
                if code == 0 { Status::Completed } else { Status::Failed },
            ),
        };
        let (tokens, shown) = (output.tokens(), output.show(poll.max_bytes));
        let mut hasher = DefaultHasher::new();
        (&session.script, &shown.text).hash(&mut hasher);
        let text = format!(
            "Chunk ID: {:06x}\nWall time: {:.4} seconds\nProcess {state}\nOriginal token count: {tokens}\nOutput:\n{}{}",
            hasher.finish() >> 40,
            poll.start.elapsed().as_secs_f64(),
            shown.text,
            notes.map(|note| format!("\n[{note}]")).collect::<String>(),
        );
        let mut found = vec![Fact::Command { command: session.script.clone(), session: id, exit_code }];
        found.extend(granted(session.rules()));
        found.extend(self.record(self.run.reports()));
        // A script of several commands can succeed although one of them was refused.
        let hides_failures = session.script.trim().contains(['|', ';', '\n']);
        if status == Status::Failed || (status == Status::Completed && hides_failures) {
            found.extend(self.record(session.explain(self.run, &shown.text)));
        }
        ToolResult {
            content: vec![Part::Text(text)],
            is_error: status == Status::Failed,
            activity: Some(activity(&session.script, &shown.text, exit_code, status)),
            full: shown.full,
            facts: found,
            asks: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use ambit_protocol::{CallKind, ToolCall};

    use super::*;

    #[test]
    fn a_wait_is_brought_within_its_bounds() {
        for (asked, given) in [(0, 250), (251, 251), (299_999, 299_999), (u64::MAX, 300_000)] {
            let arguments = format!(r#"{{"yield_time_ms": {asked}}}"#);
            let call = ToolCall { id: "c".into(), name: "c".into(), arguments, form: CallKind::Function };
            let poll = PollLimits::new(&Arguments::parse(&call).unwrap(), 10_000, 100).unwrap();
            assert_eq!(poll.wait, Duration::from_millis(given));
        }
    }
}

//! `exec` and `wait`, which run the model's JavaScript.
//!
//! Each script runs in a process of its own. Its calls are made one at a time, and only while `exec` or `wait` is
//! attending to it, so nothing happens between steps or after a turn.

mod cell;
mod values;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ambit_protocol::{
    BYTES_PER_TOKEN, CallContext, CallKind, EXEC_TOOL, Part, ScriptTools, Scripts, ToolCall, ToolResult,
    lock, one_line,
};
use ambit_sandbox::Run;
use serde_json::Value;

use self::cell::Cell;
use crate::arguments::Arguments;
use crate::capture::Capture;
use crate::exec::PollLimits;
use crate::helper::engine::message::{Answer, ListedTool, Message, ScriptCall, Start};
use crate::specs::READ_FILE;

const DEFAULT_WAIT_MS: u64 = 90_000;
/// The time that a script gets to finish after a call that outlasted the wait.
const AFTER_CALL: Duration = Duration::from_millis(250);
const MAX_CELLS: usize = 8;
const MAX_IMAGES: usize = 8;
const MAX_STORED_MIB: usize = 8;

/// The scripts of one thread. Dropping this ends those that are still running.
pub fn scripts(run: &Arc<Run>) -> Arc<dyn Scripts> {
    let (cells, stored, last_id) = Default::default();
    Arc::new(Cells { run: Arc::clone(run), cells, stored, last_id })
}

struct Cells {
    run: Arc<Run>,
    /// The scripts that have outlasted their wait.
    cells: Mutex<BTreeMap<u64, Cell>>,
    stored: Mutex<BTreeMap<String, String>>,
    last_id: AtomicU64,
}

/// How a wait for a script ended.
enum State {
    Running,
    Completed,
    Failed(String),
    Terminated,
}

impl Scripts for Cells {
    fn run(&self, call: &ToolCall, context: CallContext<'_>, tools: ScriptTools<'_>) -> ToolResult {
        let found = match call.name.as_str() {
            EXEC_TOOL => self.start(call, context, tools),
            _ => self.find(call, context),
        };
        let mut visit = Visit { cells: self, context, tools, text: Capture::default(), images: Vec::new() };
        let (id, cell, limits) = match found {
            Ok(found) => found,
            Err(error) => {
                return ToolResult::error(heading("failed", Duration::ZERO) + "Script error:\n" + &error);
            }
        };
        let Some(mut cell) = cell else { return visit.report(id, State::Terminated, limits) };
        let state = visit.attend(&mut cell, limits.start + limits.wait);
        let state = state.unwrap_or_else(|error| State::Failed(format!("It was stopped, because {error}.")));
        if matches!(state, State::Running) {
            lock(&self.cells).insert(id, cell);
        }
        visit.report(id, state, limits)
    }
}

/// A cell's id, the cell unless it has just been terminated, and the limits of the call.
type Found = (u64, Option<Cell>, PollLimits);

impl Cells {
    fn start(
        &self,
        call: &ToolCall,
        context: CallContext<'_>,
        tools: ScriptTools<'_>,
    ) -> Result<Found, String> {
        let source = match call.form {
            CallKind::Custom => call.arguments.clone(),
            CallKind::Function => Arguments::parse(call)?.required_text(&["input", "code"])?.to_owned(),
        };
        let options = source.lines().next().and_then(|line| line.trim().strip_prefix("// @exec:"));
        let options = ToolCall { arguments: options.unwrap_or_default().into(), ..call.clone() };
        let limits =
            PollLimits::new(&Arguments::parse(&options)?, DEFAULT_WAIT_MS, context.max_output_tokens)?;
        let running = Vec::from_iter(lock(&self.cells).keys().map(u64::to_string));
        if running.len() >= MAX_CELLS {
            return Err(format!(
                "Too many scripts are running. End one with `wait`: {}.",
                running.join(", ")
            ));
        }
        let listed = tools
            .specs
            .iter()
            .map(|tool| ListedTool { name: tool.name.clone(), description: tool.description.clone() });
        let start = Start { source, tools: listed.collect(), stored: lock(&self.stored).clone() };
        let cell =
            Cell::start(&self.run, &start).map_err(|error| format!("It cannot be started: {error}"))?;
        Ok((self.last_id.fetch_add(1, Ordering::Relaxed) + 1, Some(cell), limits))
    }

    fn find(&self, call: &ToolCall, context: CallContext<'_>) -> Result<Found, String> {
        let arguments = Arguments::parse(call)?;
        let asked = arguments.count("max_tokens")?.filter(|tokens| *tokens > 0);
        let mut limits = PollLimits::new(&arguments, DEFAULT_WAIT_MS, context.max_output_tokens)?;
        if let Some(tokens) = asked.and_then(|tokens| usize::try_from(tokens).ok()) {
            limits.max_bytes = limits.max_bytes.min(tokens.saturating_mul(BYTES_PER_TOKEN));
        }
        let (id, ends) =
            (arguments.count("cell_id")?.ok_or("`cell_id` is missing")?, arguments.flag("terminate")?);
        let cell = lock(&self.cells).remove(&id).ok_or_else(|| format!("exec cell {id} not found"))?;
        Ok((id, (!ends).then_some(cell), limits))
    }

    fn store(&self, key: String, json: Option<String>) -> Answer {
        let mut stored = lock(&self.stored);
        let others =
            stored.iter().filter(|(other, _)| **other != key).map(|(key, json)| key.len() + json.len());
        match json {
            Some(json) if others.sum::<usize>() + key.len() + json.len() > MAX_STORED_MIB << 20 => {
                return Err(format!("store: all values together must be under {MAX_STORED_MIB} MiB"));
            }
            Some(json) => stored.insert(key, json),
            None => stored.remove(&key),
        };
        Ok(Value::Null)
    }
}

/// One call of `exec` or `wait`, with what the script emits during it.
struct Visit<'a> {
    cells: &'a Cells,
    context: CallContext<'a>,
    tools: ScriptTools<'a>,
    text: Capture,
    images: Vec<Part>,
}

impl Visit<'_> {
    fn attend(&mut self, cell: &mut Cell, deadline: Instant) -> io::Result<State> {
        let mut listen_until = deadline;
        while Instant::now() < listen_until {
            if self.context.cancelled.load(Ordering::Relaxed) {
                return Ok(State::Terminated);
            }
            match cell.receive()? {
                None => {}
                Some(Message::Text(text)) => self.emit(Part::Text(text)),
                Some(Message::Image(image)) => self.emit(image),
                Some(Message::Store { key, json }) => cell.send(&self.cells.store(key, json))?,
                Some(Message::Call(call)) if Instant::now() >= deadline => {
                    cell.postponed = Some(call);
                    break;
                }
                Some(Message::Call(call)) => {
                    let Some(answer) = self.call(call) else { return Ok(State::Terminated) };
                    cell.send(&answer)?;
                    listen_until = deadline.max(Instant::now() + AFTER_CALL);
                }
                Some(Message::Yield) => break,
                Some(Message::Ended(error)) => return Ok(error.map_or(State::Completed, State::Failed)),
            }
        }
        Ok(State::Running)
    }

    /// Returns nothing if the turn is ending.
    fn call(&mut self, ScriptCall { name, input, is_text }: ScriptCall) -> Option<Answer> {
        if self.tools.specs.iter().all(|tool| tool.name != name) {
            return Some(Err(format!("There is no tool `{}`.", one_line(&name, 80))));
        }
        let form = if is_text { CallKind::Custom } else { CallKind::Function };
        let wants_whole_file = name == READ_FILE && !input.contains("\"limit\"");
        let result =
            (self.tools.call)(ToolCall { id: String::new(), name: name.clone(), arguments: input, form })?;
        let (mut answer, notes) = values::answer(&name, &result);
        // A script that saves what it has read would cut the file short.
        let last_line = answer.as_ref().ok().and_then(|text| text.as_str()?.lines().last());
        if wants_whole_file && last_line.is_some_and(|line| line.starts_with("[More lines follow.")) {
            answer =
                Err("The file is too long to be read whole. Give `offset` and `limit`, or use a command."
                    .into());
        }
        notes.into_iter().for_each(|note| self.emit(note));
        Some(answer)
    }

    fn emit(&mut self, part: Part) {
        match part {
            Part::Text(text) => {
                self.text.push(text.as_bytes());
                self.text.push(if text.ends_with('\n') { b"" } else { b"\n" });
            }
            image if self.images.len() < MAX_IMAGES => self.images.push(image),
            _ => {
                self.emit(Part::Text(format!("[An image is left out: one call shows at most {MAX_IMAGES}.]")))
            }
        }
    }

    fn report(mut self, id: u64, state: State, limits: PollLimits) -> ToolResult {
        let word = match &state {
            State::Running => &format!("running with cell ID {id}"),
            State::Completed => "completed",
            State::Terminated => "terminated",
            State::Failed(error) => {
                self.emit(Part::Text(format!("Script error:\n{error}")));
                "failed"
            }
        };
        let redact = |text: &str| {
            let mut text = text.to_owned();
            self.context.secrets.redact(&mut text);
            text
        };
        let shown = self.text.redacted(redact).show(limits.max_bytes);
        let text = Part::Text(heading(word, limits.start.elapsed()) + &shown.text);
        ToolResult {
            content: [text].into_iter().chain(self.images).collect(),
            is_error: matches!(state, State::Failed(_)),
            full: shown.full,
            ..ToolResult::default()
        }
    }
}

fn heading(state: &str, time: Duration) -> String {
    format!("Script {state}\nWall time {:.1} seconds\nOutput:\n", time.as_secs_f64())
}

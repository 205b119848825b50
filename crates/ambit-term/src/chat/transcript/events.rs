//! What each event adds to the transcript.

use ambit_protocol::{
    Activity, ActivityItem, ChangeKind, Entry, ErrorMessage, Event, Fact, FileChange, Permission, Record,
    Status, ToolCall, one_line,
};

use super::{DIFF_ROWS, OUTPUT_ROWS, SCRIPT_ROWS, Streamed, Transcript, activity};
use crate::count;
use crate::render::diff::{self, Edit};
use crate::render::line::Line;
use crate::render::style::{BOLD, DIM, FAILURE, GOOD, PLAIN, WARNING};
use crate::text::script;

/// The exit code of a command that the user interrupted.
const INTERRUPTED: i32 = 130;

impl Transcript {
    pub(super) fn recorded(&mut self, record: &Record) {
        match record {
            Record::Reply { entries, .. } => {
                self.calls = entries.iter().filter_map(|entry| entry.item.as_call().cloned()).collect();
            }
            Record::Message { entry } => self.calls.extend(entry.item.as_call().cloned()),
            Record::Output { entry, facts, .. } => {
                let call =
                    self.call_of(entry).filter(|_| facts.iter().any(|fact| matches!(fact, Fact::File(_))));
                self.edits = call.map(|call| diff::edits(call, |path| self.name(path))).unwrap_or_default();
                self.output.clear();
                entry.item.as_output().into_iter().for_each(|output| self.subtasks.remove(&output.call_id));
            }
            _ => {}
        }
        // A reply's item events directly follow its record, so after any other record they are over.
        if !matches!(record, Record::Reply { .. }) {
            self.streamed = Streamed::default();
        }
    }

    pub(super) fn call_of(&self, output: &Entry) -> Option<&ToolCall> {
        self.calls.iter().find(|call| output.item.as_output().is_some_and(|output| output.call_id == call.id))
    }

    fn name(&self, path: &str) -> String {
        let inside = path.strip_prefix(&self.folder).and_then(|rest| rest.strip_prefix('/'));
        inside.filter(|_| !self.folder.is_empty()).unwrap_or(path).to_owned()
    }

    pub(super) fn event(&mut self, event: Event) {
        match event {
            Event::ThreadStarted { .. } => {}
            Event::TurnStarted => (self.is_stopping, self.asked) = Default::default(),
            Event::ItemCompleted { item: ActivityItem { activity: Activity::TodoList { .. }, .. } } => {}
            Event::ItemStarted { item } => self.started(item),
            Event::ItemUpdated { item } | Event::ItemCompleted { item } => self.item(item),
            // The code that started the turn reports how it ended.
            Event::TurnCompleted { .. } | Event::TurnFailed { .. } => {
                self.end_reasoning();
                self.end_message();
                (self.running, self.output, self.subtasks, self.is_stopping) = Default::default();
            }
            Event::Error { message } => {
                // Discard the part of the failed reply that is not in the scrollback yet.
                (self.message, self.reasoning, self.has_bullet, self.streamed) = Default::default();
                self.note(WARNING, "!", &message);
            }
            Event::PolicyDenied(denial) => {
                let is_same =
                    |asked: &Permission| asked.access == denial.access && asked.target == denial.target;
                if let Some(at) = self.asked.iter().position(is_same) {
                    return drop(self.asked.remove(at));
                }
                let text = ambit_policy::printable(&format!("Sandbox: {denial}"));
                self.note(WARNING, "⊘", &text);
                let remedy = denial.remedy.map(|remedy| format!("To allow it: {}", one_line(&remedy, 1_000)));
                remedy.iter().for_each(|remedy| self.note(DIM, " ", remedy));
            }
            Event::CacheBroken { cause } => {
                self.note(DIM, "•", &format!("The prompt cache starts afresh: {cause}"))
            }
            Event::ContextCompacted { method, tokens_before, tokens_after } => {
                let [before, after] = [tokens_before, tokens_after].map(count);
                self.note(DIM, "•", &format!("Compacted {method}, from {before} tokens to about {after}"));
            }
        }
    }

    fn started(&mut self, item: ActivityItem) {
        self.end_reasoning();
        self.end_message();
        let bullet = Line::new(DIM, "• ");
        self.running = match &item.activity {
            Activity::CommandExecution { command, .. } => activity::command(&script(command), DIM),
            Activity::McpToolCall { server, tool, arguments, .. } => {
                vec![self.call(&format!("{server}: {tool}"), &arguments.to_string()).under(&bullet)]
            }
            Activity::TodoList { .. } => return self.item(item),
            _ => Vec::new(),
        };
    }

    fn call(&self, tool: &str, arguments: &str) -> Line {
        activity::call(tool, arguments, |path| self.name(path))
    }

    fn item(&mut self, ActivityItem { id, activity }: ActivityItem) {
        match activity {
            Activity::AgentMessage { text } => {
                self.end_reasoning();
                if !self.streamed.text {
                    self.message.get_or_insert_default().push(&text);
                }
                self.end_message();
            }
            Activity::Reasoning { text } => {
                if !self.streamed.reasoning {
                    self.reasoning.get_or_insert_default().0.push(&text);
                }
                self.end_reasoning();
            }
            Activity::CommandExecution { status: Status::InProgress, .. } if !self.outliving.insert(id) => {}
            Activity::CommandExecution { command, aggregated_output, exit_code, status } => {
                let (style, verdict) = match (status, exit_code) {
                    (Status::Completed, _) => (GOOD, None),
                    (Status::InProgress, _) => (DIM, Some("still running".into())),
                    (Status::Declined, _) => (FAILURE, Some("not run".into())),
                    (Status::Failed, Some(INTERRUPTED)) if self.is_stopping => {
                        (WARNING, Some("stopped".into()))
                    }
                    (Status::Failed, code) => {
                        (FAILURE, Some(code.map_or("failed".into(), |code| format!("exit {code}"))))
                    }
                };
                let heading = activity::command(&script(&command), style);
                let mut lines = self.fold(&[], heading.clone(), SCRIPT_ROWS, false);
                lines.extend(self.fold(&heading, activity::output(&aggregated_output), OUTPUT_ROWS, true));
                lines.extend(verdict.map(|verdict| Line::new(style, &verdict).indented(2)));
                self.running.clear();
                self.output.clear();
                self.block(lines);
            }
            Activity::FileChange { changes, status } => self.changed(&changes, status),
            Activity::McpToolCall { server, tool, arguments, result, error, .. } => {
                let parts =
                    result.as_ref().and_then(|result| result["content"].as_array()).into_iter().flatten();
                let text: Vec<_> = parts.filter_map(|part| part["text"].as_str()).collect();
                let heading = self.call(&format!("{server}: {tool}"), &arguments.to_string());
                self.called(heading, error, &text.join("\n"));
            }
            Activity::ToolCall { tool, arguments, error, .. } => {
                self.called(self.call(&tool, &arguments), error, "")
            }
            Activity::WebSearch { query } => self.called(self.call("Searched the web for", &query), None, ""),
            Activity::TodoList { items } => self.block(activity::plan(&items)),
            Activity::Error { message } => self.note(WARNING, "!", &message),
        }
    }

    fn called(&mut self, heading: Line, error: Option<ErrorMessage>, result: &str) {
        let heading = match error {
            Some(_) => [heading.and(FAILURE, " failed").under(&Line::new(FAILURE, "• "))],
            None => [heading.under(&Line::new(GOOD, "• "))],
        };
        let output = activity::output(error.as_ref().map_or(result, |error| &error.message));
        let output = self.fold(&heading, output, OUTPUT_ROWS, false);
        self.running.clear();
        let is_short = output.is_empty();
        self.add([heading.to_vec(), output].concat(), is_short);
    }

    fn changed(&mut self, changes: &[FileChange], status: Status) {
        let mut edits = std::mem::take(&mut self.edits);
        if edits.is_empty() {
            let edit = |change: &FileChange| {
                let verb = match (status, change.kind) {
                    (Status::Completed, ChangeKind::Add) => "Added",
                    (Status::Completed, ChangeKind::Delete) => "Deleted",
                    (Status::Completed, ChangeKind::Update) => "Edited",
                    _ => "Could not change",
                };
                let heading = Line::new(BOLD, verb).and(PLAIN, &format!(" {}", self.name(&change.path)));
                Edit { heading, lines: Vec::new() }
            };
            edits = changes.iter().map(edit).collect();
        }
        for Edit { heading, lines } in edits {
            let heading =
                [heading.under(&Line::new(if status == Status::Completed { GOOD } else { FAILURE }, "• "))];
            let lines = lines.into_iter().map(|line| line.indented(2)).collect();
            let lines = self.fold(&heading, lines, DIFF_ROWS, false);
            self.block([heading.to_vec(), lines].concat());
        }
    }
}

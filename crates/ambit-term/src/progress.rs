//! A turn's progress as lines of text on standard error.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use ambit_agent::Frontend;
use ambit_protocol::{Activity, ActivityItem, ChangeKind, Delta, Event, Status, one_line};
use anstyle::Style;

use crate::render::style::{BOLD, DIM, FAILURE, PLAIN, WARNING};
use crate::text::{last_state, script};
use crate::{count, harmless, usage_line};

/// The lines shown of a command and of its output. The journal has the rest.
const LINES: usize = 8;
const LINE_CHARS: usize = 240;

/// Shows replies as they arrive, and calls as they start and end.
pub struct Progress {
    color: bool,
    /// The style of the text that is being streamed, if any.
    streaming: Option<Style>,
    /// Whether the latest reply was streamed.
    streamed: bool,
    /// The item whose heading was printed last, so that its end need not repeat it.
    heading: String,
    /// Commands that were still running when their call returned.
    running: HashSet<String>,
    /// The ids of the calls whose sub-tasks have begun. Each is shown by its position here.
    subtasks: Vec<String>,
}

impl Progress {
    /// Progress with colours or without.
    pub fn new(color: bool) -> Self {
        let (streaming, streamed, heading, running, subtasks) = Default::default();
        Self { color, streaming, streamed, heading, running, subtasks }
    }

    /// Lists the files that the turn has changed.
    pub fn changed(&mut self, changes: &[(String, ambit_protocol::ChangeKind)]) {
        let lines = crate::render::changes::changed_files("This turn changed", changes);
        lines.iter().for_each(|line| self.note(&line.paint(false)));
    }

    /// Shows a line that does not come from an event.
    pub fn note(&mut self, text: &str) {
        self.line(DIM, text);
    }

    fn write(&self, style: Style, text: &str) {
        let style = if self.color { style } else { PLAIN };
        // Ignore a closed stderr, because the turn must go on. The log goes there too, so logging would not help.
        let _ = io::stderr().write_all(format!("{style}{}{style:#}", harmless(text)).as_bytes());
    }

    fn end_stream(&mut self) {
        if self.streaming.take().is_some() {
            self.write(PLAIN, "\n");
        }
    }

    fn line(&mut self, style: Style, text: &str) {
        self.end_stream();
        self.write(style, &format!("{}\n", text.trim_end()));
    }

    /// Shows the last lines of some output, indented.
    fn tail(&mut self, text: &str) {
        let lines: Vec<_> = text.trim_end().lines().collect();
        let hidden = lines.len().saturating_sub(LINES);
        if hidden > 0 {
            self.line(DIM, &format!("  … {hidden} more lines"));
        }
        for line in &lines[hidden..] {
            let line = last_state(line);
            self.line(DIM, &format!("  {}", line.chars().take(LINE_CHARS).collect::<String>()));
        }
    }

    fn head(&mut self, id: &str, text: &str) {
        if self.heading != id {
            id.clone_into(&mut self.heading);
            self.line(BOLD, text);
        }
    }

    fn item(&mut self, ActivityItem { id, activity }: &ActivityItem, event: &Event) {
        match activity {
            Activity::AgentMessage { .. } | Activity::Reasoning { .. } if self.streamed => self.end_stream(),
            Activity::AgentMessage { text } => self.line(PLAIN, text),
            Activity::Reasoning { text } => self.line(DIM, text),
            Activity::CommandExecution { command, aggregated_output, exit_code, status } => {
                if *status == Status::InProgress && self.running.contains(id) {
                    return;
                }
                self.head(
                    id,
                    &format!("$ {}", one_line(&script(command).trim().replace('\n', " ⏎ "), LINE_CHARS)),
                );
                self.tail(aggregated_output);
                match (status, exit_code) {
                    (Status::InProgress, _) if matches!(event, Event::ItemStarted { .. }) => {}
                    (Status::InProgress, _) => {
                        self.running.insert(id.clone());
                        self.line(DIM, "  still running");
                    }
                    (Status::Completed, _) => {}
                    (Status::Failed, Some(code)) => self.line(FAILURE, &format!("  exit {code}")),
                    (Status::Failed, None) => self.line(FAILURE, "  failed"),
                    (Status::Declined, _) => self.line(FAILURE, "  not run"),
                }
            }
            Activity::FileChange { status: Status::InProgress, .. } => {}
            Activity::FileChange { changes, status } => {
                for change in changes {
                    let verb = match (status, change.kind) {
                        (Status::Completed, ChangeKind::Add) => "added",
                        (Status::Completed, ChangeKind::Delete) => "deleted",
                        (Status::Completed, ChangeKind::Update) => "updated",
                        _ => "could not change",
                    };
                    self.line(BOLD, &format!("{verb} {}", one_line(&change.path, LINE_CHARS)));
                }
            }
            Activity::McpToolCall { server, tool, arguments, error, .. } => {
                self.head(id, &one_line(&format!("{server}: {tool} {arguments}"), LINE_CHARS));
                error.iter().for_each(|error| self.tail(&error.message));
            }
            Activity::ToolCall { tool, arguments, error, .. } => {
                self.head(id, &one_line(&format!("{tool} {arguments}"), LINE_CHARS));
                error.iter().for_each(|error| self.tail(&error.message));
            }
            Activity::TodoList { .. } if matches!(event, Event::ItemCompleted { .. }) => {}
            Activity::TodoList { items } => {
                self.line(BOLD, "plan");
                for item in items {
                    let mark = if item.completed { 'x' } else { ' ' };
                    self.line(PLAIN, &format!("  [{mark}] {}", one_line(&item.text, LINE_CHARS)));
                }
            }
            Activity::WebSearch { query } => {
                self.line(BOLD, &one_line(&format!("web search: {query}"), LINE_CHARS))
            }
            Activity::Error { message } => self.line(WARNING, &format!("warning: {message}")),
        }
    }
}

/// One line that shows how far the download of a model has come.
pub fn download_bar(progress: ambit_transport::Progress<'_>) -> String {
    const WIDTH: usize = 20;
    let Some((done, total)) = progress.bytes.filter(|(_, total)| *total > 0) else {
        return format!("{:.38}", ambit_policy::printable(progress.status));
    };
    let share = done.min(total) as f64 / total as f64;
    let filled = "#".repeat((share * WIDTH as f64) as usize);
    format!("[{filled:WIDTH$}] {:3.0}% of {} MB", 100.0 * share, total / 1_000_000)
}

impl Frontend for Progress {
    fn event(&mut self, event: &Event) {
        match event {
            Event::ThreadStarted { thread_id } => self.line(DIM, &format!("thread {thread_id}")),
            Event::TurnStarted => {}
            Event::ItemStarted { item } | Event::ItemUpdated { item } | Event::ItemCompleted { item } => {
                self.item(item, event);
                self.streamed &=
                    matches!(item.activity, Activity::AgentMessage { .. } | Activity::Reasoning { .. });
            }
            // The code that started the turn reports its failure, together with the exit code.
            Event::TurnCompleted { usage, cost } | Event::TurnFailed { usage, cost, .. } => {
                self.end_stream();
                if usage.total() > 0 {
                    self.line(DIM, &usage_line(*usage, *cost));
                }
            }
            Event::Error { message } => self.line(WARNING, &format!("warning: {message}")),
            Event::PolicyDenied(denial) => {
                self.line(WARNING, &one_line(&format!("sandbox: {denial}"), 1000));
                if let Some(remedy) = &denial.remedy {
                    self.line(DIM, &format!("  to allow it: {}", one_line(remedy, 1000)));
                }
            }
            Event::CacheBroken { cause } => {
                self.line(DIM, &format!("the prompt cache starts afresh: {cause}"))
            }
            Event::ContextCompacted { method, tokens_before, tokens_after } => {
                let [before, after] = [*tokens_before, *tokens_after].map(count);
                self.line(DIM, &format!("compacted {method}, from {before} tokens to about {after}"));
            }
        }
    }

    fn subtask(&mut self, call_id: &str, line: &str) {
        let at = self.subtasks.iter().position(|known| known == call_id).unwrap_or(self.subtasks.len());
        self.subtasks.extend((at == self.subtasks.len()).then(|| call_id.to_owned()));
        self.line(DIM, &format!("  sub-task {}: {}", at + 1, one_line(line, LINE_CHARS)));
    }

    /// Redraws one line on a terminal. A log has the warning before it, which gives the whole wait.
    fn countdown(&mut self, left: Duration) {
        if io::stderr().is_terminal() {
            let seconds = left.as_secs_f64().ceil();
            let text = if left.is_zero() { String::new() } else { format!("retrying in {seconds} s") };
            let _ = write!(io::stderr(), "{text:20}\r");
        }
    }

    fn delta(&mut self, delta: Delta<'_>) {
        let (style, text) = match delta {
            Delta::Text(text) => (PLAIN, text),
            Delta::Reasoning(text) => (DIM, text),
        };
        if self.streaming != Some(style) {
            self.end_stream();
        }
        (self.streaming, self.streamed) = (Some(style), true);
        self.heading.clear();
        self.write(style, text);
    }
}

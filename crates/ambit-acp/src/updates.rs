//! The front end of one session: records and deltas in, `session/update` out.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use ambit_agent::Frontend;
use ambit_protocol::{
    Activity, ActivityItem, Answer, Body, Delta, Entry, Event, Fact, Origin, Part, Question, Record,
    ToolCall, ToolOutput, as_typed, clip, harmless, text_of,
};
use serde_json::{Value, json};

use crate::call::{Shown, fenced, literal, title_of};
use crate::question;
use crate::shared::Shared;

/// Each update replaces a call's whole content, so only this much of a running command's output is sent.
const LIVE_BYTES: usize = 8 << 10;

pub(crate) struct Updates {
    shared: Rc<Shared>,
    cwd: PathBuf,
    /// The session, once the editor knows it. Until then, updates wait in `early`.
    session: Option<String>,
    early: Vec<Value>,
    /// The calls that have no output yet, by the provider's id.
    calls: HashMap<String, Shown>,
    /// The call that was started last, and the end of its output.
    running: (String, String),
    /// Whether the current reply's text, and its reasoning, have been streamed.
    streamed: (bool, bool),
    /// Whether the history is being replayed. The user's messages are sent only then, because the editor shows new
    /// ones itself.
    pub is_history: bool,
    /// Keeps the ids of a reviewer's calls apart from the session's own, since each thread counts from 1.
    pub id_suffix: String,
}

impl Updates {
    pub fn new(shared: Rc<Shared>, cwd: PathBuf) -> Self {
        let (session, early, calls, running, streamed, is_history, id_suffix) = Default::default();
        Self { shared, cwd, session, early, calls, running, streamed, is_history, id_suffix }
    }

    pub fn begin(&mut self, session: &str) {
        self.session = Some(session.into());
        std::mem::take(&mut self.early).into_iter().for_each(|update| self.deliver(update));
    }

    pub fn send(&mut self, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        self.deliver(update);
    }

    fn deliver(&mut self, update: Value) {
        let Some(id) = &self.session else { return self.early.push(update) };
        self.shared.peer.notify("session/update", json!({ "sessionId": id, "update": update }));
    }

    pub fn warn(&mut self, message: &str) {
        if self.shared.takes_notices.get() {
            self.send("notice", json!({ "severity": "warning", "title": harmless(message) }));
        } else {
            self.say("agent_message_chunk", &format!("\n\n{}\n", fenced("", &format!("warning: {message}"))));
        }
    }

    /// Shows ambit's own answer to a command.
    pub fn note(&mut self, text: &str) {
        self.say("agent_message_chunk", &fenced("", text));
    }

    fn say(&mut self, kind: &str, text: &str) {
        // A delta may end in the middle of a CRLF, and a lone CR would be shown as an escape.
        let text = harmless(text.strip_suffix('\r').unwrap_or(text));
        self.send(kind, json!({ "content": { "type": "text", "text": text } }));
    }

    fn replied(&mut self, entry: &Entry) {
        match &entry.item.body {
            Body::ToolCall(call) => {
                let mut shown = Shown::new(entry.id, call, &self.cwd);
                shown.id += &self.id_suffix;
                self.send("tool_call", shown.announcement(call));
                self.calls.insert(call.id.clone(), shown);
            }
            _ if entry.item.text().is_empty() => {}
            Body::Message { content, .. } if !self.streamed.0 => {
                self.say("agent_message_chunk", &text_of(content))
            }
            Body::Reasoning { text } if !self.streamed.1 => self.say("agent_thought_chunk", text),
            _ => {}
        }
    }

    fn ended(&mut self, output: &ToolOutput, facts: &[Fact]) {
        let Some(Shown { id, title, diffs, .. }) = self.calls.remove(&output.call_id) else { return };
        let has = |is_it: fn(&Fact) -> bool| facts.iter().any(is_it);
        let mut content = if has(|fact| matches!(fact, Fact::File(_))) { diffs } else { Vec::new() };
        if content.is_empty() || has(|fact| matches!(fact, Fact::Command { .. })) {
            content.extend(output.content.iter().map(|part| match part {
                Part::Text(text) => literal("", without_heading(text)),
                image => json!({ "type": "content", "content": block(image) }),
            }));
        }
        let status = if output.is_error { "failed" } else { "completed" };
        let update = json!({ "toolCallId": id, "title": title, "status": status, "content": content });
        self.send("tool_call_update", update);
        for fact in facts {
            if let Fact::Plan { steps } = fact {
                let entries = steps
                    .iter()
                    .map(|step| json!({ "content": step.step, "priority": "medium", "status": step.status }));
                self.send("plan", json!({ "entries": entries.collect::<Vec<_>>() }));
            }
        }
    }

    /// Shows a command that the user typed as a running call.
    pub fn start_typed(&mut self, id: &str, script: &str) {
        self.running = (id.into(), String::new());
        let call = json!({ "toolCallId": id, "title": title_of(script), "kind": "execute", "status": "in_progress" });
        self.send("tool_call", call);
    }

    /// Shows a call as running, replacing any question that it had.
    fn resume(&mut self, call_id: &str) {
        let Some(Shown { id, title, diffs, .. }) = self.calls.get(call_id) else { return };
        let update = json!({ "toolCallId": id, "title": title, "status": "in_progress", "content": diffs });
        self.running = (id.clone(), String::new());
        self.send("tool_call_update", update);
    }
}

impl Frontend for Updates {
    fn event(&mut self, event: &Event) {
        match event {
            Event::ItemCompleted { item: ActivityItem { activity: Activity::Error { message }, .. } } => {
                self.warn(message)
            }
            Event::Error { message } => {
                self.streamed = (false, false);
                self.warn(message);
            }
            _ => {}
        }
    }

    fn delta(&mut self, delta: Delta<'_>) {
        let (kind, text, streamed) = match delta {
            Delta::Text(text) => ("agent_message_chunk", text, &mut self.streamed.0),
            Delta::Reasoning(text) => ("agent_thought_chunk", text, &mut self.streamed.1),
        };
        *streamed = true;
        self.say(kind, text);
    }

    fn output(&mut self, text: &str) {
        let (id, tail) = &mut self.running;
        tail.push_str(text);
        tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(LIVE_BYTES)));
        // Late output must not replace an open question.
        if !self.session.as_ref().is_some_and(|session| self.shared.is_asking(session)) {
            let update = json!({ "toolCallId": id, "content": [literal("", tail)] });
            self.send("tool_call_update", update);
        }
    }

    fn recorded(&mut self, record: &Record) {
        match record {
            Record::Opened { cwd, .. } => self.cwd = cwd.into(),
            Record::TurnStarted => self.streamed = (false, false),
            Record::Message { entry } if self.is_history && entry.origin == Origin::User => {
                if let Body::Message { content, .. } = &entry.item.body {
                    for part in content {
                        let typed = match part {
                            Part::Text(text) => json!({ "type": "text", "text": as_typed(text) }),
                            image => block(image),
                        };
                        self.send("user_message_chunk", json!({ "content": typed }));
                    }
                }
            }
            Record::Message { entry } if entry.origin == Origin::Script => self.replied(entry),
            Record::Reply { entries, .. } => {
                entries.iter().for_each(|entry| self.replied(entry));
                self.streamed = (false, false);
            }
            Record::Approval { call_id, .. } => self.resume(call_id),
            Record::Output { entry, facts, .. } => {
                entry.item.as_output().into_iter().for_each(|output| self.ended(output, facts))
            }
            _ => {}
        }
    }

    fn call_started(&mut self, call: &ToolCall) {
        self.resume(&call.id);
    }

    fn ask(&mut self, call_id: &str, question: &Question) -> Option<Answer> {
        let (Some(session), Some(call)) = (&self.session, self.calls.get(call_id)) else {
            return Some(Answer::No(format!("The editor cannot be asked about {}.", clip(call_id, 80))));
        };
        self.shared.ask(session, question::request(call, question), question::Offers::of(question));
        None
    }

    fn is_closed(&self) -> bool {
        self.shared.peer.is_closed()
    }
}

fn block(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image { media_type, data } => json!({ "type": "image", "mimeType": media_type, "data": data }),
    }
}

/// A command's output without the header that is added for the model.
fn without_heading(text: &str) -> &str {
    text.strip_prefix("Chunk ID: ")
        .and_then(|rest| rest.split_once("\nOutput:\n"))
        .map_or(text, |(_, output)| output)
}

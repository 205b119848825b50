//! A turn as a trace, in OpenTelemetry's conventions for generative AI.

use std::sync::Arc;
use std::time::SystemTime;

use ambit_protocol::{Ending, Fact, Record, ToolCall, Usage, one_line};
use serde_json::{Value, json};

use crate::otlp::{attributes, nanos};
use crate::sender::Uplink;
use crate::{Subject, policy_hash};

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

/// The trace of one turn. A span runs from the record before it to its own.
pub(crate) struct Trace {
    sender: Arc<Uplink>,
    id: String,
    /// The turn's own span, and the one that `$TRACEPARENT` names.
    root: String,
    parent: Option<String>,
    began: SystemTime,
    last: SystemTime,
    thread: Option<String>,
    provider: String,
    model: String,
    policy_hash: String,
    usage: Usage,
}

impl Trace {
    pub fn begin(sender: Arc<Uplink>, subject: Subject<'_>, provider: &str, model: &str) -> Self {
        let outer = ambit_transport::variable("TRACEPARENT");
        let outer = outer.as_deref().and_then(trace_parent);
        Self {
            sender,
            id: outer.map_or_else(|| new_id(32), |(trace, _)| trace.into()),
            root: new_id(16),
            parent: outer.map(|(_, span)| span.into()),
            began: SystemTime::now(),
            last: SystemTime::now(),
            thread: subject.thread.map(Into::into),
            provider: if provider == "azure" { "azure.ai.openai" } else { provider }.into(),
            model: model.into(),
            policy_hash: policy_hash(subject.policy),
            usage: Usage::default(),
        }
    }

    pub fn recorded(&mut self, record: &Record, call: Option<&ToolCall>) {
        match (record, call) {
            (Record::Reply { usage, .. }, _) => self.chat(*usage, false),
            (Record::Compaction { usage, .. }, _) if usage.total() > 0 => self.chat(Some(*usage), true),
            (Record::Output { entry, facts, .. }, Some(call)) => {
                self.tool(call, facts, entry.item.as_output().is_some_and(|output| output.is_error));
            }
            (Record::TurnEnded { ending }, _) => self.end(ending),
            _ => {}
        }
        self.last = SystemTime::now();
    }

    fn chat(&mut self, usage: Option<Usage>, is_compaction: bool) {
        self.usage += usage.unwrap_or_default();
        let mut known = self.of_model(usage);
        known["ambit.compaction"] = is_compaction.then_some(true).into();
        self.sender.send(self.span(("chat", &self.model), CLIENT, known, None));
    }

    fn tool(&self, call: &ToolCall, facts: &[Fact], is_error: bool) {
        let name = one_line(&call.name, 64);
        let mut known = json!({"gen_ai.tool.name": name, "gen_ai.tool.call.id": one_line(&call.id, 128)});
        let mut refused = Vec::new();
        for fact in facts {
            match fact {
                Fact::Command { exit_code, .. } => known["process.exit.code"] = json!(exit_code),
                Fact::Grant { rules } => known["ambit.policy.rules"] = json!(rules),
                Fact::Denied(denial) => refused.push(&denial.access),
                _ => {}
            }
        }
        known["ambit.policy.refused"] = json!((!refused.is_empty()).then_some(refused));
        let error = is_error.then_some("tool_error");
        self.sender.send(self.span(("execute_tool", &name), INTERNAL, known, error));
    }

    fn end(&mut self, ending: &Ending) {
        let error = match ending {
            Ending::Completed => None,
            Ending::Failed { .. } => Some("failed"),
            Ending::Guarded { .. } => Some("guarded"),
            Ending::Interrupted => Some("interrupted"),
        };
        let mut known = self.of_model(Some(self.usage));
        (known["gen_ai.agent.name"], known["ambit.policy.hash"]) = (json!("ambit"), json!(self.policy_hash));
        let mut span = self.span(("invoke_agent", "ambit"), INTERNAL, known, error);
        span["spanId"] = json!(self.root);
        span["parentSpanId"] = json!(self.parent.as_deref().unwrap_or_default());
        span["startTimeUnixNano"] = nanos(self.began).into();
        self.sender.send(span);
    }

    fn of_model(&self, usage: Option<Usage>) -> Value {
        json!({
            "gen_ai.provider.name": self.provider,
            "gen_ai.request.model": self.model,
            "gen_ai.usage.input_tokens": usage.map(|usage| usage.input_tokens),
            "gen_ai.usage.output_tokens": usage.map(|usage| usage.output_tokens),
            "gen_ai.usage.cache_read.input_tokens": usage.map(|usage| usage.cached_input_tokens),
            "gen_ai.usage.cache_creation.input_tokens": usage.map(|usage| usage.cache_write_input_tokens),
        })
    }

    /// A child of the turn's span that ends now.
    fn span(&self, (operation, of): (&str, &str), kind: u8, mut known: Value, error: Option<&str>) -> Value {
        known["gen_ai.operation.name"] = operation.into();
        (known["gen_ai.conversation.id"], known["error.type"]) = (json!(self.thread), error.into());
        json!({
            "traceId": self.id, "spanId": new_id(16), "parentSpanId": self.root,
            "name": format!("{operation} {of}"), "kind": kind,
            "startTimeUnixNano": nanos(self.last), "endTimeUnixNano": nanos(SystemTime::now()),
            "attributes": attributes(&known),
            "status": error.map_or(json!({}), |_| json!({"code": ERROR})),
        })
    }
}

/// Random hex digits.
fn new_id(digits: usize) -> String {
    blake3::hash(uuid::Uuid::now_v7().as_bytes()).to_hex()[..digits].into()
}

/// The trace and the span that a W3C `traceparent` names.
fn trace_parent(text: &str) -> Option<(&str, &str)> {
    let is_id = |id: &str, digits| {
        id.len() == digits && id.bytes().all(|b| b.is_ascii_hexdigit()) && id.bytes().any(|b| b != b'0')
    };
    match text.split('-').collect::<Vec<_>>()[..] {
        ["00", trace, span, _] if is_id(trace, 32) && is_id(span, 16) => Some((trace, span)),
        _ => None,
    }
}

//! Keeping secrets out of what enters a thread.
//!
//! Everything is redacted once, before the loop sees it. The prompt, the journal and events are all made from
//! that, so a resumed thread equals the live one even though more values become known as it goes on.

use ambit_loop::{Opening, Task};
use ambit_policy::Grant;
use ambit_protocol::{Body, Delta, Item, Json, Part, Record, ToolResult};
use ambit_secrets::{Secrets, Stream};

pub(crate) fn redact_parts(secrets: &Secrets, content: &mut [Part]) {
    texts(content).for_each(|text| _ = secrets.redact(text));
}

fn texts(content: &mut [Part]) -> impl Iterator<Item = &mut String> {
    content.iter_mut().filter_map(|part| match part {
        Part::Text(text) => Some(text),
        Part::Image { .. } => None,
    })
}

/// Files of instructions are left out here, because they are redacted before they are cut to size.
pub(crate) fn redact_opening(secrets: &Secrets, Opening { task, prefix, context, .. }: &mut Opening) {
    if let Task::Message(content) = task {
        redact_parts(secrets, content);
    }
    let skills = context.skills.iter_mut().map(|skill| &mut skill.description);
    let standing = context.developer.iter_mut().chain(&mut context.policy.rules);
    for text in skills.chain(standing).chain([&mut prefix.instructions]) {
        secrets.redact(text);
    }
    if let Some(git) = &mut context.git {
        let lines = git.branch.iter_mut().chain(git.changes.iter_mut().flatten()).chain(&mut git.commits);
        lines.for_each(|line| _ = secrets.redact(line));
    }
    for tool in &mut prefix.tools {
        secrets.redact(&mut tool.description);
        secrets.redact_within(&mut tool.parameters);
    }
}

/// A grant as a journal holds it. Its paths stay exact, because undo is bounded by them.
pub fn stored_grant(secrets: &Secrets, grant: &Grant) -> Json {
    let mut grant = std::borrow::Cow::Borrowed(grant);
    if grant.env.set.values().any(|set| secrets.redact(&mut set.value.clone())) {
        grant.to_mut().env.set.values_mut().for_each(|set| _ = secrets.redact(&mut set.value));
    }
    Json::of(&grant)
}

pub(crate) fn redact_result(secrets: &Secrets, result: &mut ToolResult) {
    redact_parts(secrets, &mut result.content);
    if let Some(full) = &mut result.full {
        secrets.redact(full);
    }
    secrets.redact_within(&mut result.facts);
    secrets.redact_within(&mut result.activity);
}

/// Redacts only known values from the model's own text. Guessing by shape would corrupt examples that it wrote.
pub(crate) fn redact_reply(secrets: &Secrets, item: &mut Item) {
    match &mut item.body {
        Body::Message { content, .. } => texts(content).for_each(|text| _ = secrets.redact_known(text)),
        Body::Reasoning { text } => _ = secrets.redact_known(text),
        Body::ToolCall(call) => _ = secrets.redact_known(&mut call.arguments),
        Body::ToolOutput(_) | Body::Other => {}
    }
    secrets.note_written(&item.text());
    let is_changed =
        item.opaque.as_mut().is_some_and(|opaque| secrets.redact_known_in_json(&mut opaque.json));
    // A provider signs reasoning, and would refuse every later request that held an altered copy.
    if is_changed && matches!(item.body, Body::Reasoning { .. }) {
        item.opaque = None;
    }
}

/// On resume, tells `secrets` what the model has written and which redaction markers it has seen.
pub(crate) fn recall_record(secrets: &Secrets, record: &Record) {
    for entry in record.entries() {
        let text = entry.item.text();
        secrets.note_markers(&text);
        if matches!(record, Record::Reply { .. }) {
            secrets.note_written(&text);
        }
    }
}

/// Redacts a streamed reply, holding back any text that might be the start of a secret.
pub(crate) struct Deltas<'a> {
    secrets: &'a Secrets,
    stream: Stream,
    is_text: bool,
}

impl<'a> Deltas<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, stream: Stream::of_known(), is_text: true }
    }

    pub fn push(&mut self, delta: Delta<'_>, show: &mut dyn FnMut(Delta<'_>)) {
        let (Delta::Text(piece) | Delta::Reasoning(piece)) = delta;
        if self.is_text != matches!(delta, Delta::Text(_)) {
            self.flush(show);
            self.is_text = !self.is_text;
        }
        self.pass(piece, false, show);
    }

    pub fn flush(&mut self, show: &mut dyn FnMut(Delta<'_>)) {
        self.pass("", true, show);
    }

    fn pass(&mut self, piece: &str, is_last: bool, show: &mut dyn FnMut(Delta<'_>)) {
        let text = self.stream.push(self.secrets, piece, is_last);
        if !text.is_empty() {
            show(if self.is_text { Delta::Text(&text) } else { Delta::Reasoning(&text) });
        }
    }
}

#[cfg(test)]
mod tests {
    use ambit_protocol::Role;

    use super::*;

    #[test]
    fn a_payload_is_kept_exactly_or_redacted_or_dropped_but_never_left_with_a_false_signature() {
        let secrets = Secrets::default();
        secrets.add_values(["hunter2-prod-db".to_owned()]);
        let payload =
            |text: &str| format!("{{\"text\": \"{text}\", \"z\": \"sk-{}\"}}", "Zq8Lm3Tx5".repeat(5));
        let kept = |body: &Body, text: &str| {
            let mut item = Item::from(body.clone()).with_opaque("p", payload(text));
            redact_reply(&secrets, &mut item);
            item.opaque.map(|opaque| opaque.json)
        };
        let (thought, answer) =
            (Body::Reasoning { text: String::new() }, Item::message(Role::Assistant, "").body);
        assert_eq!(kept(&thought, "hm"), Some(payload("hm")));
        assert_eq!(kept(&thought, "hunter2-prod-db"), None);
        let redacted = kept(&answer, "hunter2-prod-db").unwrap();
        assert!(redacted.contains(ambit_secrets::MARKER) && redacted.contains("\"sk-Zq8"));
    }

    #[test]
    fn a_value_that_arrives_in_two_deltas_is_not_shown() {
        let (secrets, mut shown) = (Secrets::default(), Vec::new());
        secrets.add_values(["hunter2-prod-db".to_owned()]);
        let (mut deltas, mut show) =
            (Deltas::new(&secrets), |delta: Delta<'_>| shown.push(format!("{delta:?}")));
        for delta in [Delta::Reasoning("a hunter"), Delta::Text("b hunter2-"), Delta::Text("prod-db")] {
            deltas.push(delta, &mut show);
        }
        let marker = format!("Text({:?})", ambit_secrets::MARKER);
        assert_eq!(shown, ["Reasoning(\"a \")", "Reasoning(\"hunter\")", "Text(\"b \")", &marker]);
    }
}

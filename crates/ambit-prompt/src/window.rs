//! The contents of the model's context window, and their size in tokens.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ambit_protocol::{
    Body, Entry, Kept, Omissions, Origin, Part, Prefix, Request, ToolCall, ToolOutput, ToolSpec, Usage,
};

use crate::view::{self, History};
use crate::{item_tokens, text_tokens, tools_tokens};

const LOST: &str = "The journal's record of this output is damaged, so the call's outcome is unknown.";

/// A prefix and the history in view.
#[derive(Debug, Clone, Default)]
pub struct Window {
    prefix: Prefix,
    entries: Vec<Entry>,
    omissions: Omissions,
    /// The entries and the prefix's tools again, in the form that a request borrows.
    sent: History,
    tools: Vec<ToolSpec>,
    unanswered: VecDeque<ToolCall>,
    prefix_estimate: u64,
    history_estimate: u64,
    /// The server's last count, and our own estimate of the same content.
    counted: Option<(u64, u64)>,
    /// The percentage by which the server's last count exceeded our estimate.
    excess: u64,
}

impl Window {
    /// What comes before the history.
    pub fn prefix(&self) -> &Prefix {
        &self.prefix
    }

    /// The history in view.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The newest entry with this origin.
    pub fn latest(&self, origin: Origin) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.origin == origin)
    }

    /// The calls of the last reply that have no output yet, in order.
    pub fn unanswered(&self) -> &VecDeque<ToolCall> {
        &self.unanswered
    }

    /// The request that shows a model all of this.
    pub fn request<'a>(&'a self, cache_key: &'a str) -> Request<'a> {
        let Prefix { model, instructions, output_schema, .. } = &self.prefix;
        let (output_schema, omitted_fields) = (output_schema.as_ref(), &self.omissions.fields);
        let (tools, items) = (&self.tools, &self.sent.items);
        Request { model, instructions, tools, items, cache_key, output_schema, omitted_fields }
    }

    /// What requests leave out.
    pub fn omissions(&self) -> &Omissions {
        &self.omissions
    }

    /// Changes what requests leave out. The entries stay whole.
    pub fn omit(&mut self, omissions: Omissions) {
        self.omissions = omissions;
        self.offer_tools();
        self.clear().into_iter().for_each(|entry| self.append(entry));
    }

    /// The size of the next request: the server's last count, and an estimate of what was added since.
    pub fn tokens(&self) -> u64 {
        let (counted, covered) = self.counted.unwrap_or_default();
        counted.saturating_add(self.scale(self.estimate().saturating_sub(covered)))
    }

    /// The estimated size of the prefix and of the standing context, which no compaction can shorten.
    pub fn fixed_tokens(&self) -> u64 {
        let context = Origin::CONTEXT.into_iter().filter_map(|origin| self.latest(origin));
        self.scale(self.prefix_estimate + context.map(|entry| item_tokens(&entry.item)).sum::<u64>())
    }

    /// Corrects an estimate by the error observed against this server's tokeniser.
    pub fn scale(&self, estimate: u64) -> u64 {
        estimate.saturating_mul(100 + self.excess) / 100
    }

    /// The inverse of [`Window::scale`].
    pub fn unscale(&self, tokens: u64) -> u64 {
        tokens.saturating_mul(100) / (100 + self.excess)
    }

    /// Appends an entry, repairing what only a damaged journal can contain: an output without its call is dropped,
    /// and a call without its output is given one.
    pub fn push(&mut self, entry: Entry) {
        if entry.origin == Origin::Script {
            return;
        }
        if let Some(output) = entry.item.as_output() {
            let Some(skipped) = self.unanswered.iter().position(|call| call.id == output.call_id) else {
                return;
            };
            self.answer_lost(skipped);
            self.unanswered.pop_front();
        } else if self
            .entries
            .last()
            .is_none_or(|last| (last.origin, entry.origin) != (Origin::Model, Origin::Model))
        {
            self.answer_lost(self.unanswered.len());
        }
        self.unanswered.extend(entry.item.as_call().cloned());
        self.append(entry);
    }

    /// Appends a reply, and takes the server's count of the request that it answers.
    pub fn push_reply(&mut self, entries: &[Entry], usage: Option<Usage>) {
        self.answer_lost(self.unanswered.len());
        let asked = self.estimate();
        entries.iter().for_each(|entry| self.push(entry.clone()));
        if let Some(usage) = usage.filter(|usage| usage.input_tokens > 0) {
            // Cap the correction, or a server's fixed overhead would inflate every budget.
            self.excess = (usage.input_tokens.saturating_mul(100) / asked.max(1)).clamp(100, 200) - 100;
            let reply = usage.output_tokens.max(self.scale(self.estimate() - asked));
            self.counted = Some((usage.input_tokens.saturating_add(reply), self.estimate()));
        }
    }

    /// Changes the prefix.
    pub fn set_prefix(&mut self, prefix: Prefix) {
        let old = std::mem::replace(&mut self.prefix, prefix);
        if old.model != self.prefix.model {
            self.excess = 0;
        }
        if (&old.provider, &old.model) != (&self.prefix.provider, &self.prefix.model) {
            self.omissions = Omissions::default();
        }
        // A tool that has changed since it was refused gets another chance.
        for names in [&mut self.omissions.schemas, &mut self.omissions.tools] {
            names.retain(|name| {
                old.tools.iter().any(|tool| tool.name == *name && self.prefix.tools.contains(tool))
            });
        }
        self.offer_tools();
        if (Prefix { output_schema: self.prefix.output_schema.clone(), ..old }) != self.prefix {
            let entries = self.entries.iter().filter(|entry| entry.origin != Origin::Tools);
            self.rebuild(entries.cloned().collect());
        }
    }

    /// Replaces the history by the outcome of a compaction.
    pub fn replace(&mut self, view: &[Kept]) {
        let old: HashMap<u64, &Entry> = self.entries.iter().map(|entry| (entry.id, entry)).collect();
        let entries = view.iter().filter_map(|kept| match kept {
            Kept::Old(id) => old.get(id).copied(),
            Kept::New(entry) => Some(entry),
        });
        self.rebuild(entries.cloned().collect());
        self.answer_lost(self.unanswered.len());
    }

    /// Replaces the entries, dropping the model's reasoning and opaque payloads. Providers tie reasoning to
    /// everything before it, and a call's payload to its reasoning, so they reject both once earlier history has
    /// changed.
    fn rebuild(&mut self, entries: Vec<Entry>) {
        self.clear();
        self.unanswered.clear();
        for mut entry in entries {
            if entry.origin == Origin::Model {
                if matches!(entry.item.body, Body::Reasoning { .. } | Body::Other) {
                    continue;
                }
                Arc::make_mut(&mut entry.item).opaque = None;
            }
            self.push(entry);
        }
    }

    /// Takes out every entry.
    fn clear(&mut self) -> Vec<Entry> {
        (self.sent, self.history_estimate, self.counted) = Default::default();
        std::mem::take(&mut self.entries)
    }

    fn offer_tools(&mut self) {
        self.tools = view::tools(&self.prefix.tools, &self.omissions);
        self.prefix_estimate = text_tokens(&self.prefix.instructions) + tools_tokens(&self.tools);
    }

    fn answer_lost(&mut self, calls: usize) {
        for ToolCall { id: call_id, form, .. } in self.unanswered.drain(..calls).collect::<Vec<_>>() {
            let output = ToolOutput { call_id, form, content: vec![Part::Text(LOST.into())], is_error: true };
            self.append(Entry {
                id: 0,
                origin: Origin::Tool,
                item: Arc::new(Body::ToolOutput(output).into()),
            });
        }
    }

    fn append(&mut self, entry: Entry) {
        self.history_estimate += self.sent.push(&entry, &self.omissions).map_or(0, item_tokens);
        self.entries.push(entry);
    }

    fn estimate(&self) -> u64 {
        self.prefix_estimate + self.history_estimate
    }
}

#[cfg(test)]
mod tests {
    use ambit_protocol::{CallKind, Item, Role};

    use super::*;

    fn entry(origin: Origin, item: impl Into<Item>) -> Entry {
        Entry { id: 1, origin, item: Arc::new(item.into()) }
    }

    fn call(id: &str) -> Entry {
        let call =
            ToolCall { id: id.into(), name: "t".into(), arguments: id.into(), form: CallKind::Function };
        entry(Origin::Model, Body::ToolCall(call))
    }

    fn output(id: &str) -> Entry {
        let content = vec![Part::Text(format!("{id} done"))];
        let output = ToolOutput { call_id: id.into(), form: CallKind::Function, content, is_error: false };
        entry(Origin::Tool, Body::ToolOutput(output))
    }

    fn user(bytes: usize) -> Entry {
        entry(Origin::User, Item::message(Role::User, "x".repeat(bytes)))
    }

    #[test]
    fn gaps_in_a_journal_are_mended() {
        let mut window = Window::default();
        window.push(output("orphan"));
        window.push_reply(&[call("a"), call("b"), call("c")], None);
        window.push(output("b"));
        window.push_reply(&[call("d")], None);
        window.push(user(1));
        let texts: Vec<_> = window.entries().iter().map(|entry| entry.item.text()).collect();
        assert_eq!(texts, ["a", "b", "c", LOST, "b done", LOST, "d", LOST, "x"]);
    }

    #[test]
    fn counting_starts_from_the_servers_figure() {
        let mut window = Window::default();
        window.push(user(3904));
        assert_eq!(window.tokens(), 1000);
        let usage = Usage { input_tokens: 1500, output_tokens: 100, ..Usage::default() };
        window.push_reply(&[entry(Origin::Model, Item::message(Role::Assistant, "ok"))], Some(usage));
        assert_eq!(window.tokens(), 1600);
        window.push(user(3904));
        assert_eq!(window.tokens(), 3100);
    }

    #[test]
    fn a_new_model_gets_no_old_reasoning() {
        let mut window = Window::default();
        let thought = Item::from(Body::Reasoning { text: "hm".into() }).with_opaque("p", "{}");
        let answer = Item::message(Role::Assistant, "ok").with_opaque("p", "{}");
        window.push_reply(&[entry(Origin::Model, thought), entry(Origin::Model, answer)], None);
        window.set_prefix(Prefix { model: "other".into(), ..Prefix::default() });
        assert_eq!(window.request("").items, [Arc::new(Item::message(Role::Assistant, "ok"))]);
    }
}

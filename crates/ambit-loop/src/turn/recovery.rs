//! Recovers from a refused request by trying it again without its least essential parts.
//!
//! An attempt changes nothing in the thread. Only the omissions that the provider then accepts are recorded, so a
//! refusal with another cause, such as a wrong setting, costs no history.

use std::collections::BTreeSet;

use ambit_prompt::Window;
use ambit_protocol::{Entry, Event, ModelError, Omissions, Origin, Record, Suspect};

use crate::{Effect, Turn};

/// The most times that one request is tried again. The last two leave out all that they can. An attempt without a
/// field that the error names is not counted, since no later one would make up for it and there are only a few fields.
const MAX_ATTEMPTS: usize = 8;
/// The longest list of tools that every provider takes.
const MAX_TOOLS: usize = 128;

/// A recovery under way.
#[derive(Default)]
pub(super) struct Recovery {
    /// The window without what the latest attempt leaves out.
    pub window: Window,
    /// The provider's first error.
    cause: String,
    /// What each attempt left out.
    tried: Vec<Omissions>,
    /// What the error before the latest attempt pointed to.
    suspect: Suspect,
    /// Omissions that ended one error and brought out another.
    needed: Omissions,
}

impl Turn<'_> {
    /// Prepares another attempt at a refused request, and returns whether there is one.
    pub(super) fn omit_more(&mut self, suspect: Suspect, error: &ModelError, is_summary: bool) -> bool {
        // The refused tool may be one that the user has since removed or repaired.
        if self.thread.window.prefix().tools != self.wanted.tools {
            self.emit(Event::Error { message: format!("{error} (trying again with the current tools)") });
            self.record(Record::Prefix(self.wanted.clone()));
            self.emit(Event::CacheBroken { cause: "the tool list changed".into() });
            return true;
        }
        let mut recovery = self
            .recovery
            .take()
            .unwrap_or_else(|| Recovery { cause: error.to_string(), ..Recovery::default() });
        // A tool is known by its place in the refused request, which may already have lacked some.
        let refused = if recovery.tried.is_empty() { &self.thread.window } else { &recovery.window };
        let tool = match suspect {
            Suspect::Tool(place) => refused.request("").tools.get(place).map(|tool| tool.name.clone()),
            _ => None,
        };
        if let Some(last) = recovery.tried.last()
            && (recovery.suspect != suspect || tool.is_some() && last.tools != recovery.needed.tools)
        {
            recovery.needed = last.clone();
        }
        recovery.suspect = suspect;
        let parts = Parts { window: &self.thread.window, task: self.thread.task };
        let left = (MAX_ATTEMPTS + recovery.needed.fields.len()).saturating_sub(recovery.tried.len());
        let (mut named, mut guesses) =
            (parts.named(suspect, tool, &recovery.needed), parts.guesses(is_summary));
        if left <= 2 {
            named.retain(|part| !part.fields.is_empty());
            guesses.drain(..guesses.len() - left);
        }
        let choices = named.iter().chain(&guesses).filter(|part| !part.is_empty());
        let mut attempts = choices.map(|part| recovery.needed.and(part));
        let Some(attempt) = attempts.find(|attempt| !recovery.tried.contains(attempt)) else {
            self.recovery = Some(recovery).filter(|recovery| !recovery.tried.is_empty());
            return false;
        };
        recovery.window = self.thread.window.clone();
        recovery.window.omit(self.thread.window.omissions().and(&attempt));
        self.emit(Event::Error { message: format!("{error} (trying again without {attempt})") });
        self.emit(Event::CacheBroken { cause: "the provider refused the request".into() });
        recovery.tried.push(attempt);
        self.recovery = Some(recovery);
        true
    }

    /// Records what the accepted request left out, if it was an attempt at recovery.
    pub(super) fn keep_omissions(&mut self) {
        let Some(Recovery { window, cause, tried, .. }) = self.recovery.take() else { return };
        let Some(last) = tried.last() else { return };
        let message = format!(
            "Requests to this model now go without {last}. The journal keeps everything, and `resume --refresh` \
             sends it again. The refusal was: {cause}"
        );
        self.record(Record::Omitted {
            omissions: Box::new(window.omissions().clone()),
            message: message.clone(),
        });
        self.effects.push(Effect::Warn(message));
    }

    /// Gives up a recovery, so that the next request is whole again.
    pub(super) fn abandon_recovery(&mut self) {
        if self.recovery.take().is_some() {
            self.emit(Event::CacheBroken { cause: "what was left out of the request is back".into() });
        }
    }
}

/// The parts of a request that could be left out, and are not yet.
struct Parts<'a> {
    window: &'a Window,
    /// The number of the message that began the turn.
    task: u64,
}

impl Parts<'_> {
    /// What to leave out for an error that points to `suspect`, the least first.
    fn named(&self, suspect: Suspect, tool: Option<String>, needed: &Omissions) -> Vec<Omissions> {
        let ((old, new), all) = (self.split(), self.window.entries());
        match suspect {
            Suspect::Unknown => Vec::new(),
            Suspect::Payloads => vec![self.payloads()],
            Suspect::Image => vec![self.images(new), self.images(all)],
            Suspect::ManyImages => vec![self.images(old), self.images(all)],
            Suspect::AnyImage => {
                let all_images = !self.images(all).is_empty();
                vec![Omissions { all_images, ..Omissions::default() }]
            }
            Suspect::Tool(_) => {
                let one: BTreeSet<_> = tool.into_iter().collect();
                // Errors name one tool at a time, so after a second there may be many more.
                let more = if needed.schemas.is_empty() { BTreeSet::new() } else { self.mcp_tools() };
                vec![self.schemas(&one | &more), without_tools(&one & &self.mcp_tools())]
            }
            Suspect::Tools => {
                let excess = self.window.request("").tools.len().saturating_sub(MAX_TOOLS);
                let last = without_tools(self.mcp_tools().into_iter().rev().take(excess).collect());
                vec![last, self.schemas(self.mcp_tools()), without_tools(self.mcp_tools())]
            }
            Suspect::Field(name) => {
                let fields = &BTreeSet::from([name.to_owned()]) - &self.window.omissions().fields;
                vec![Omissions { fields, ..Omissions::default() }]
            }
            Suspect::Text => vec![self.contents(new)],
        }
    }

    /// What to leave out when the error does not help, the least essential first.
    fn guesses(&self, is_summary: bool) -> Vec<Omissions> {
        let ((_, new), all) = (self.split(), self.window.entries());
        let (payloads, schemas) = (self.payloads(), self.schemas(self.mcp_tools()));
        let (contents, tools) = (self.contents(new), without_tools(self.mcp_tools()));
        let light = payloads.and(&self.images(all)).and(&schemas);
        let heavy = light.and(&contents).and(&tools);
        // A summary of a history that is left out would be worthless.
        let most = if is_summary { heavy.clone() } else { heavy.and(&self.contents(all)) };
        vec![payloads, self.images(new), schemas, light, contents, tools, heavy, most]
    }

    /// The entries up to the model's latest reply, and those after it, which no accepted request has held.
    fn split(&self) -> (&[Entry], &[Entry]) {
        let entries = self.window.entries();
        entries
            .split_at(entries.iter().rposition(|entry| entry.origin == Origin::Model).map_or(0, |at| at + 1))
    }

    fn payloads(&self) -> Omissions {
        let omitted = self.window.omissions();
        let sealed =
            self.window.entries().iter().filter(|entry| entry.item.opaque.is_some() && !omitted.all_payloads);
        let payloads = &numbers(sealed) - &omitted.payloads;
        // A provider that refuses them twice in one turn would go on to refuse them at every step.
        let all_payloads =
            !payloads.is_empty() && omitted.payloads.last().is_some_and(|last| *last > self.task);
        Omissions { payloads, all_payloads, ..Omissions::default() }
    }

    fn images(&self, among: &[Entry]) -> Omissions {
        let omitted = self.window.omissions();
        let shown = among.iter().filter(|entry| entry.item.has_image() && !omitted.all_images);
        Omissions { images: &(&numbers(shown) - &omitted.images) - &omitted.contents, ..Omissions::default() }
    }

    /// The standing context and what the user has said in this turn always stay, since they are the task.
    fn contents(&self, among: &[Entry]) -> Omissions {
        let may_go = |entry: &&Entry| match entry.origin {
            Origin::User => entry.id < self.task,
            Origin::Model | Origin::Tool | Origin::Summary | Origin::Ledger => true,
            _ => false,
        };
        let contents = &numbers(among.iter().filter(may_go)) - &self.window.omissions().contents;
        Omissions { contents, ..Omissions::default() }
    }

    fn schemas(&self, tools: BTreeSet<String>) -> Omissions {
        Omissions { schemas: &tools - &self.window.omissions().schemas, ..Omissions::default() }
    }

    /// The model cannot work without the built-in tools, so only these are ever withdrawn.
    fn mcp_tools(&self) -> BTreeSet<String> {
        let names = self.window.request("").tools.iter().map(|tool| &tool.name);
        names.filter(|name| name.starts_with("mcp__")).cloned().collect()
    }
}

fn without_tools(tools: BTreeSet<String>) -> Omissions {
    Omissions { tools, ..Omissions::default() }
}

fn numbers<'a>(entries: impl Iterator<Item = &'a Entry>) -> BTreeSet<u64> {
    entries.map(|entry| entry.id).collect()
}

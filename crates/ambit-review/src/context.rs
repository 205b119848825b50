//! What is in the model's context window at one step of a thread, rebuilt from the journal alone.

use std::collections::HashSet;
use std::path::Path;

use ambit_agent::{Thread, capacity, prices};
use ambit_audit::report;
use ambit_config::Config;
use ambit_journal::{Query, Reader};
use ambit_prompt::{item_tokens, text_tokens, tools_tokens};
use ambit_protocol::{CompactionMethod, Entry, Record, count, one_line, usage_line};
use ambit_session::Error;

const BAR_WIDTH: u64 = 40;
const MATCHES_SHOWN: usize = 10;

/// A thread as it was at one step.
#[derive(Default)]
pub struct ThreadView {
    pub thread: Thread,
    /// How many replies the model had given.
    pub steps: u64,
    pub context_window: Option<u64>,
    /// A heading for each compaction, and with `list_dropped` a line for each item that it dropped.
    pub compactions: Vec<String>,
    last_item: u64,
}

impl ThreadView {
    /// Applies the journal up to the request of `step`, or to its end.
    pub fn read(journal: &Path, step: Option<u64>, list_dropped: bool) -> anyhow::Result<Self> {
        let mut view = Self::default();
        for stored in Reader::open(journal)?.records() {
            let record = stored?.record;
            match &record {
                Record::Reply { .. } if step == Some(view.steps + 1) => return Ok(view),
                Record::Reply { .. } => view.steps += 1,
                Record::Opened { context_window, .. } => view.context_window = *context_window,
                _ => {}
            }
            view.last_item = record.entries().last().map_or(view.last_item, |entry| entry.id);
            match &record {
                Record::Compaction { method, .. } => view.compact(&record, *method, list_dropped),
                _ => view.thread.apply(&record),
            }
        }
        let Some(step) = step else { return Ok(view) };
        Err(Error::Invalid(format!("there is no step {step}: the thread has {}", view.steps)).into())
    }

    fn compact(&mut self, record: &Record, method: CompactionMethod, list_dropped: bool) {
        let (mut dropped, before) = (self.thread.window().entries().to_vec(), self.thread.window().tokens());
        self.thread.apply(record);
        let kept: HashSet<u64> = self.thread.window().entries().iter().map(|entry| entry.id).collect();
        dropped.retain(|entry| !kept.contains(&entry.id));
        let (before, after, steps) = (count(before), count(self.thread.window().tokens()), self.steps);
        let items = ranges(dropped.iter().map(|entry| entry.id).collect());
        self.compactions.push(format!(
            "compacted after step {steps} {method}, {before} to {after} tokens; dropped {items}"
        ));
        if list_dropped {
            dropped.iter().for_each(|entry| self.compactions.push(self.row(entry)));
        }
    }

    fn row(&self, entry: &Entry) -> String {
        self.line(&entry.id.to_string(), item_tokens(&entry.item), &entry.label(), &entry.item.text())
    }

    fn line(&self, item: &str, estimate: u64, kind: &str, text: &str) -> String {
        let tokens = count(self.thread.window().scale(estimate));
        format!("{item:>6} {tokens:>7}  {:18} {}", one_line(kind, 40), one_line(text, 60))
    }

    /// The lines of a table of what is in the window, and of its cost so far.
    pub fn overview(&self, config: &Config) -> Vec<String> {
        let (view, capacity) = (self.thread.window(), capacity(config, self.context_window));
        let (prefix, used, size) = (view.prefix(), view.tokens(), capacity.window.max(1));
        let filled = (used.min(size).saturating_mul(BAR_WIDTH).div_ceil(size)) as usize;
        let bar = "#".repeat(filled) + &".".repeat(BAR_WIDTH as usize - filled);
        let (percent, limit) = (used.saturating_mul(100) / size, count(capacity.threshold()));
        // A thread from `ambit run --record` has no model.
        let model = if prefix.model.is_empty() { "no model" } else { &prefix.model };
        let names = prefix.tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", ");
        let mut lines = vec![
            format!("{} after {}", one_line(model, 100), report::count(self.steps as usize, "step")),
            format!("[{bar}] {} of {} tokens ({percent}%); compacts at {limit}\n", count(used), count(size)),
            format!("{:>6} {:>7}  {:18} text", "item", "tokens", "kind"),
            self.line("", text_tokens(&prefix.instructions), "instructions", &prefix.instructions),
            self.line("", tools_tokens(&prefix.tools), "tools", &names),
        ];
        lines.extend(view.entries().iter().map(|entry| self.row(entry)));
        lines.push(String::new());
        lines.extend_from_slice(&self.compactions);
        let usage = self.thread.usage();
        let cost = prices(config, &prefix.model).map(|prices| prices.cost(usage));
        lines.push(format!("so far, {}", usage_line(usage, cost)));
        lines
    }

    /// A line that says whether the model can see `text`, followed by the first matches.
    pub fn find(&self, journal: &Path, text: &str) -> anyhow::Result<Vec<String>> {
        let (query, view) = (Query::phrase(text), self.thread.window());
        let mut lines = Vec::new();
        let mut note = |place: String, excerpt: &str| {
            if lines.len() < MATCHES_SHOWN {
                lines.push(format!("  {}: {}", one_line(&place, 100), one_line(excerpt, 200)));
            }
        };
        let place = |entry: &Entry| format!("item {} ({})", entry.id, entry.label());
        let texts = view.entries().iter().map(|entry| (place(entry), entry.item.text()));
        let instructions = ("instructions".to_owned(), (&view.prefix().instructions).into());
        let mut in_view = false;
        for (place, text) in [instructions].into_iter().chain(texts) {
            query.each(&text, |_, excerpt| {
                in_view = true;
                note(place.clone(), excerpt);
            });
        }
        let mut unread = 0;
        if !in_view {
            unread = query.search(journal, |found| {
                if found.entry.id <= self.last_item {
                    note(place(found.entry), &found.excerpt);
                }
            })?;
        }
        let verdict = match (in_view, lines.is_empty()) {
            (true, _) => "in view",
            (false, false) => "only in the journal, where `recall` can find it",
            (false, true) if unread > 0 => {
                "unknown: not found, but part of the journal could not be read (`ambit log verify` says which)"
            }
            (false, true) => "never seen",
        };
        Ok([verdict.to_owned()].into_iter().chain(lines).collect())
    }
}

/// Item numbers in short: `items 1-4, 7`.
fn ranges(mut ids: Vec<u64>) -> String {
    ids.sort_unstable();
    let range = |run: &[u64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u64::to_string).collect(),
    };
    let runs: Vec<_> = ids.chunk_by(|a, b| b - a <= 1).map(range).collect();
    if runs.is_empty() { "nothing".into() } else { format!("items {}", runs.join(", ")) }
}

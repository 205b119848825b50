//! `ambit context`: what the model holds of a thread, rebuilt from its journal alone.

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitCode;

use ambit_agent::{Thread, capacity, prices};
use ambit_audit::report;
use ambit_config::{Config, Overrides};
use ambit_journal::{Query, Reader};
use ambit_prompt::{item_tokens, text_tokens, tools_tokens};
use ambit_protocol::{CompactionMethod, Entry, Record, one_line};
use ambit_term::{count, usage_line};
use anyhow::anyhow;

use crate::console::{print, print_exactly};
use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::settings;
use crate::threads::Choice;

const BAR_WIDTH: u64 = 40;
const MATCHES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    thread: Choice,
    /// Look at the thread as it was sent at this step, counted from 1 as in `ambit log show`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    step: Option<u64>,
    /// Print the exact request of that step, or of the last one
    #[arg(long, group = "view")]
    request: bool,
    /// List every item that each compaction dropped
    #[arg(long, group = "view")]
    dropped: bool,
    /// Say whether this text is in view, only in the journal, or was never seen
    #[arg(long, group = "view", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    find: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

/// A thread at one moment.
#[derive(Default)]
struct Moment {
    thread: Thread,
    steps: u64,
    context_window: Option<u64>,
    /// A heading for each compaction, and with `--dropped` a line for each item.
    compactions: Vec<String>,
    last_item: u64,
}

/// Runs `ambit context`.
pub fn main(args: Args) -> Outcome {
    let journal = args.thread.journal()?;
    let config = settings::load_and_warn(&args.overrides)?;
    let step = match args.step {
        None if args.request => Some(Moment::read(&journal, None, false)?.steps.max(1)),
        step => step,
    };
    let moment = Moment::read(&journal, step, args.dropped)?;
    if args.request {
        let (request, provider) = (moment.thread.request(), &moment.thread.window().prefix().provider);
        let body = ambit_transport::offline(
            &config.read().or_exit(USAGE)?,
            provider,
            moment.context_window,
            &request,
        );
        print_exactly(&body.or_exit(USAGE)?)?;
    } else if let Some(text) = &args.find {
        moment.find(&journal, text)?;
    } else if args.dropped && moment.compactions.is_empty() {
        print("The thread has not been compacted.")?;
    } else if args.dropped {
        moment.compactions.iter().try_for_each(print)?;
    } else {
        moment.overview(&config)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Moment {
    /// Applies the journal up to the request of `step`, or to its end.
    fn read(journal: &Path, step: Option<u64>, list_dropped: bool) -> Result<Self, Failure> {
        let mut moment = Self::default();
        for stored in Reader::open(journal)?.records() {
            let record = stored?.record;
            match &record {
                Record::Reply { .. } if step == Some(moment.steps + 1) => return Ok(moment),
                Record::Reply { .. } => moment.steps += 1,
                Record::Opened { context_window, .. } => moment.context_window = *context_window,
                _ => {}
            }
            moment.last_item = record.entries().last().map_or(moment.last_item, |entry| entry.id);
            match &record {
                Record::Compaction { method, .. } => moment.compact(&record, *method, list_dropped),
                _ => moment.thread.apply(&record),
            }
        }
        match step {
            Some(step) => {
                Err(anyhow!("there is no step {step}: the thread has {}", moment.steps)).or_exit(USAGE)
            }
            None => Ok(moment),
        }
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

    fn overview(&self, config: &Config) -> Result<(), Failure> {
        let (view, capacity) = (self.thread.window(), capacity(config, self.context_window));
        let (prefix, used, size) = (view.prefix(), view.tokens(), capacity.window.max(1));
        let filled = (used.min(size).saturating_mul(BAR_WIDTH).div_ceil(size)) as usize;
        let bar = "#".repeat(filled) + &".".repeat(BAR_WIDTH as usize - filled);
        let (percent, limit) = (used.saturating_mul(100) / size, count(capacity.threshold()));
        // A thread that `ambit run --record` began has asked none.
        let model = if prefix.model.is_empty() { "no model" } else { &prefix.model };
        print(format!("{} after {}", one_line(model, 100), report::count(self.steps as usize, "step")))?;
        print(format!(
            "[{bar}] {} of {} tokens ({percent}%); compacts at {limit}\n",
            count(used),
            count(size)
        ))?;
        print(format!("{:>6} {:>7}  {:18} text", "item", "tokens", "kind"))?;
        print(self.line("", text_tokens(&prefix.instructions), "instructions", &prefix.instructions))?;
        let names = prefix.tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", ");
        print(self.line("", tools_tokens(&prefix.tools), "tools", &names))?;
        view.entries().iter().try_for_each(|entry| print(self.row(entry)))?;
        print("")?;
        self.compactions.iter().try_for_each(print)?;
        let usage = self.thread.usage();
        let cost = prices(config, &prefix.model).map(|prices| prices.cost(usage));
        Ok(print(format!("so far, {}", usage_line(usage, cost)))?)
    }

    fn find(&self, journal: &Path, text: &str) -> Result<(), Failure> {
        let (query, view) = (Query::phrase(text), self.thread.window());
        let mut lines = Vec::new();
        let mut note = |place: String, excerpt: &str| {
            if lines.len() < MATCHES_SHOWN {
                lines.push(format!("  {}: {}", one_line(&place, 100), one_line(excerpt, 200)));
            }
        };
        let place = |entry: &Entry| format!("item {} ({})", entry.id, entry.label());
        let texts = view.entries().iter().map(|entry| (place(entry), entry.item.text()));
        let mut in_view = false;
        for (place, text) in
            [("instructions".to_owned(), (&view.prefix().instructions).into())].into_iter().chain(texts)
        {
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
        print(match (in_view, lines.is_empty()) {
            (true, _) => "in view",
            (false, false) => "only in the journal, where `recall` can find it",
            (false, true) if unread > 0 => {
                "unknown: not found, but part of the journal could not be read (`ambit log verify` says which)"
            }
            (false, true) => "never seen",
        })?;
        Ok(lines.iter().try_for_each(print)?)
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

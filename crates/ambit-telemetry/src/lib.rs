//! Exports traces and policy decisions. Internal to ambit: no stability is promised.
//!
//! Both are made from a journal's records, as they are written. docs/reference/telemetry.md describes the output.
//!
//! Invariants:
//! - With no destination set, no thread is started, no file is opened and nothing is sent.
//! - A trace holds names, counts and times: no prompt, command, path, output or error text.
//! - No turn waits for a collector. Only [`Exporter::finish`] does, for a bounded time.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod decisions;
pub mod log;
mod otlp;
mod sender;
mod settings;
mod trace;

use std::collections::VecDeque;
use std::path::Path;

use ambit_policy::Policy;
use ambit_protocol::{Record, ToolCall};

pub use decisions::{Decisions, policy_hash, user_name};
pub use sender::Exporter;
pub use settings::Settings;
use trace::Trace;

/// Why decisions cannot be exported as the settings demand.
#[derive(Debug, thiserror::Error)]
#[error("cannot export decisions to {place}: {cause}; ask whoever manages this machine's settings")]
pub struct Error {
    place: String,
    cause: String,
}

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub thread: Option<&'a str>,
    pub workspace: &'a Path,
    /// The policy, under its ceilings.
    pub policy: &'a Policy,
    pub exporter: &'a Exporter,
}

pub struct Watcher {
    trace: Option<Trace>,
    decisions: Option<Decisions>,
    /// The latest reply's calls that have no output yet, in order.
    calls: VecDeque<ToolCall>,
}

impl Watcher {
    /// A watcher for a turn with this provider and model, unless the settings name no destination.
    pub fn new(
        settings: &Settings,
        subject: Subject<'_>,
        provider: &str,
        model: &str,
        warn: &mut dyn FnMut(String),
    ) -> Result<Option<Self>, Error> {
        let decisions = Decisions::open(settings, subject)?;
        let sender = settings.traces().transpose().map(|to| subject.exporter.sender(&to?, otlp::SPANS));
        // Traces are optional, so an error in their settings is only a warning.
        let sender = sender.and_then(|it| it.map_err(|why| warn(format!("no traces are sent: {why}"))).ok());
        let trace = sender.map(|sender| Trace::begin(sender, subject, provider, model));
        let is_on = trace.is_some() || decisions.is_some();
        Ok(is_on.then(|| Self { trace, decisions, calls: VecDeque::new() }))
    }

    /// Takes a record that has just been written.
    pub fn recorded(&mut self, record: &Record) -> Result<(), Error> {
        let call = match record {
            Record::Reply { entries, .. } => {
                self.calls = entries.iter().filter_map(|entry| entry.item.as_call()).cloned().collect();
                None
            }
            Record::Message { entry } => {
                self.calls.extend(entry.item.as_call().cloned());
                None
            }
            // An output with no call here closes one that an earlier process left open.
            Record::Output { entry, .. } => {
                let id = entry.item.as_output().map(|output| &output.call_id);
                self.calls.iter().position(|call| Some(&call.id) == id).and_then(|at| self.calls.remove(at))
            }
            Record::Approval { call_id, .. } => self.calls.iter().find(|call| call.id == *call_id).cloned(),
            _ => None,
        };
        if let Some(trace) = &mut self.trace {
            trace.recorded(record, call.as_ref());
        }
        match (&mut self.decisions, record, call) {
            (Some(decisions), Record::Review { facts }, _) => decisions.refusals("hook", facts),
            (Some(decisions), _, Some(call)) => decisions.recorded(record, &call),
            _ => Ok(()),
        }
    }
}

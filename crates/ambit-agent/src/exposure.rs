//! Finds out from a thread's records whether it has had private data.

use ambit_policy::Grant;
use ambit_protocol::{Body, Fact, Json, Record};

#[derive(Default)]
pub(crate) struct Exposure {
    cause: Option<String>,
    grant: Option<Json>,
    /// How many calls of the latest reply have no output yet.
    running: usize,
}

impl Exposure {
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Opened { grant, .. } => {
                self.note_crash();
                self.grant = Some(grant.clone());
            }
            Record::Reply { entries, .. } => {
                self.running =
                    entries.iter().filter(|entry| matches!(entry.item.body, Body::ToolCall(_))).count();
            }
            Record::Output { entry, .. } if entry.origin == ambit_protocol::Origin::Tool => {
                self.running = self.running.saturating_sub(1);
            }
            Record::TurnEnded { .. } => self.running = 0,
            _ => {}
        }
        if let Record::Output { facts, .. } | Record::Review { facts } | Record::Between { facts } = record {
            let causes = facts.iter().filter_map(|fact| match fact {
                Fact::Used(used) => used.closed_by.clone(),
                _ => None,
            });
            self.cause = self.cause.take().into_iter().chain(causes).next();
        }
    }

    /// Why the thread's network must stay closed, if it must.
    pub fn cause(mut self) -> Option<String> {
        self.note_crash();
        self.cause
    }

    /// What a call has read is recorded with its output, so a call without one may have read anything.
    fn note_crash(&mut self) {
        let is_marked =
            |grant: &Json| grant.read::<Grant>().is_some_and(|grant| grant.marks_private().is_some());
        if std::mem::take(&mut self.running) > 0 && self.grant.as_ref().is_some_and(is_marked) {
            self.cause.get_or_insert_with(|| "a call that was cut short may have read private data".into());
        }
    }
}

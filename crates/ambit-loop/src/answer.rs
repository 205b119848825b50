//! The model's latest message, joined from its pieces if the limit on output tokens cut it.

use ambit_protocol::{Item, Origin, Record, Role};

/// The notice after which the next message is the rest of the last one.
pub(crate) const CONTINUE: &str = "Your reply was cut off by a limit on its length. Continue from the exact \
    character at which it stopped. Repeat nothing, and add no introduction.";

/// A fold over records that gives the text of the latest message.
#[derive(Debug, Clone, Default)]
pub struct LatestMessage {
    text: String,
    is_cut: bool,
}

impl LatestMessage {
    /// Applies the next record.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Message { entry } => {
                self.is_cut = entry.origin == Origin::Notice && entry.item.text() == CONTINUE;
            }
            Record::Reply { entries, .. } => entries.iter().for_each(|entry| self.push(&entry.item)),
            Record::Output { .. } | Record::TurnStarted => *self = Self::default(),
            _ => {}
        }
    }

    /// Applies the next item of a reply.
    pub fn push(&mut self, item: &Item) {
        if item.role() == Some(Role::Assistant) {
            if !std::mem::take(&mut self.is_cut) {
                self.text.clear();
            }
            self.text += &item.text();
        }
    }

    /// The whole message, or nothing if a call or a new turn has come since.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the model has been asked for the rest, and has not sent it.
    pub(crate) fn is_cut(&self) -> bool {
        self.is_cut
    }
}

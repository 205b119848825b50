//! Going back to an earlier message: a fork of the thread, and the undos that bring its files back.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ambit_agent::{Frontend, Start};
use ambit_journal::Reader;
use ambit_protocol::{Origin, Record, as_typed};

use crate::error::{Error, Result};
use crate::session::Session;

/// A message that began a turn.
#[derive(Debug, Clone)]
pub struct EarlierMessage {
    /// What the user typed.
    pub text: String,
    /// A time after the previous turn's last call, and before this turn's checkpoint.
    pub sent: SystemTime,
    turns_before: u64,
}

impl Session {
    /// The messages that began the open thread's turns, oldest first.
    #[doc(hidden)]
    pub fn earlier_messages(&self) -> Result<Vec<EarlierMessage>> {
        let Some(journal) = self.journal() else { return Ok(Vec::new()) };
        let (mut messages, mut turns, mut open) = (Vec::new(), 0, None);
        for stored in Reader::open(journal)?.records() {
            let stored = stored?;
            match stored.record {
                Record::TurnStarted => {
                    open = Some((UNIX_EPOCH + Duration::from_millis(stored.time), turns));
                    turns += 1;
                }
                Record::Message { entry } if entry.origin == Origin::User => {
                    let text = as_typed(&entry.item.text()).to_owned();
                    messages.extend(open.take().map(|(sent, turns_before)| EarlierMessage {
                        text,
                        sent,
                        turns_before,
                    }));
                }
                _ => {}
            }
        }
        Ok(messages)
    }

    /// How many undos it takes to bring the files back to where they were when `message` was sent.
    #[doc(hidden)]
    pub fn undos_back_to(&self, message: &EarlierMessage) -> Result<usize> {
        Ok(self.checkpoints()?.undos_since(message.sent)?)
    }

    /// The paths at which those undos would overwrite the user's own edits.
    #[doc(hidden)]
    pub fn conflicts_back_to(&self, message: &EarlierMessage) -> Result<BTreeSet<PathBuf>> {
        Ok(self.checkpoints()?.conflicts_since(message.sent)?)
    }

    /// Moves to a fork of the thread, which ends just before `message` if there is one. The thread itself is kept, and no
    /// file changes.
    #[doc(hidden)]
    pub fn fork(&mut self, message: Option<&EarlierMessage>, frontend: &mut dyn Frontend) -> Result<()> {
        let journal = self.journal().ok_or_else(|| Error::Invalid("no turn has been taken yet".into()))?;
        let (fork, parent) =
            (Start::Fork(journal.into(), message.map(|it| it.turns_before)), self.checkpoints());
        self.open(fork, frontend)?;
        self.between.attachments.retain(|_| message.is_none());
        if let (Ok(parent), Ok(own)) = (parent, self.checkpoints()) {
            own.inherit(&parent)?;
        }
        Ok(())
    }
}

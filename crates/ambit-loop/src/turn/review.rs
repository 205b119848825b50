//! The end of a turn whose answer must first pass the user's hooks.

use ambit_protocol::{Ending, Event, Fact, Record, clip, text_of};

use super::Phase;
use crate::{Effect, Input, Turn};

/// How many times a review may send the model back to work in one turn.
const MAX_OBJECTIONS: u32 = 8;
const MAX_OBJECTION_BYTES: usize = 8_000;

impl Turn<'_> {
    pub(super) fn begin_review(&mut self) {
        let answer = self.thread.answer().to_owned();
        self.effects.push(Effect::Review { answer, again: self.objections > 0 });
        self.phase = Phase::Review;
    }

    pub(super) fn continue_review(&mut self, input: Input) {
        let result = match input {
            Input::Ran { result, .. } => result,
            other => {
                if let (Input::Stop { ending, .. }, None) = (other, &self.ending) {
                    self.ending = Some(ending);
                    self.effects.push(Effect::Cancel);
                }
                self.phase = Phase::Review;
                return;
            }
        };
        self.record(Record::Review { facts: result.facts.clone() });
        for fact in result.facts {
            match fact {
                Fact::Denied(denial) => self.emit(Event::PolicyDenied(denial)),
                Fact::Warning { message } => self.effects.push(Effect::Warn(message)),
                _ => {}
            }
        }
        let objection =
            result.is_error.then(|| clip(&text_of(&result.content), MAX_OBJECTION_BYTES).into_owned());
        match (self.ending.take(), objection) {
            (Some(ending), _) => self.finish(ending),
            (None, Some(objection)) if self.objections == MAX_OBJECTIONS => {
                let message = format!("the model was sent back to work {MAX_OBJECTIONS} times. {objection}");
                self.finish(Ending::Failed { message });
            }
            (None, Some(objection)) => {
                self.objections += 1;
                self.notify(&objection);
                self.effects.push(Effect::Warn(objection));
                self.next_step();
            }
            (None, None) if self.steering.is_empty() => self.finish(Ending::Completed),
            (None, None) => self.next_step(),
        }
    }
}

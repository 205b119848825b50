//! The steps of one thread: a file of JSON lines, to which only that thread's process appends.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stat::{Stat, Time};
use crate::tree::Hash;
use crate::{Direction, Error, failed, private_file, private_folder};

pub(crate) const THREADS: &str = "threads";

/// The tree of a whole snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Root(pub Hash);

impl From<Root> for String {
    fn from(root: Root) -> Self {
        format!("{:032x}", u128::from_be_bytes(root.0))
    }
}

impl TryFrom<String> for Root {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(|number| Self(number.to_be_bytes()))
    }
}

/// A line of the file. A step is identified by the time at which it began.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Line {
    /// The snapshot from before. Without a direction, the step is a turn.
    Begin { step: Time, before: Root, label: String, direction: Option<Direction> },
    /// Files may change from here on.
    Write { step: Time },
    /// The snapshot from after.
    End { step: Time, after: Root, changed: bool, busy: Vec<(Time, Time)>, reverted: Option<Time> },
}

/// A turn, an undo or a redo.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub began: Time,
    /// The first words of the turn's message.
    pub label: String,
    pub before: Root,
    /// Absent if the process was killed.
    pub after: Option<Root>,
    /// Whether it changed anything, or may have.
    pub changed: bool,
    direction: Option<Direction>,
    /// The times at which its calls could write.
    busy: Vec<(Time, Time)>,
    /// The step that it fully reverted.
    reverted: Option<Time>,
}

impl Step {
    /// Whether a file was last changed during the turn but between its calls, and so by someone else.
    pub fn was_idle_for(&self, stat: &Stat) -> bool {
        let covers = |&(start, end): &(Time, Time)| (start - stat.tick()..=end).contains(&stat.changed);
        self.direction.is_none() && stat.changed > self.began && !self.busy.iter().any(covers)
    }
}

pub(crate) struct History(pub PathBuf);

impl History {
    pub fn new(store: &Path, thread: &str) -> Self {
        Self(store.join(THREADS).join(format!("{thread}.steps")))
    }

    pub fn append(&self, line: &Line) -> Result<(), Error> {
        let append = || {
            let open = || private_file().append(true).open(&self.0);
            let mut file =
                open().or_else(|_| private_folder(self.0.parent().unwrap_or(&self.0)).and(open()))?;
            // Write the newline first, so that this line is never joined to one that a crash left incomplete.
            file.write_all(format!("\n{}", serde_json::to_string(line)?).as_bytes())
        };
        append().map_err(failed("write", &self.0))
    }

    /// The steps, oldest first.
    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(failed("read", &self.0))?,
        };
        let mut steps: Vec<Step> = Vec::new();
        for line in bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            let at = |began| steps.iter().rposition(|step| step.began == began);
            match line {
                Line::Begin { step: began, before, label, direction } => {
                    let (after, changed, busy, reverted) = Default::default();
                    steps.push(Step { began, label, before, after, changed, direction, busy, reverted });
                }
                Line::Write { step } => at(step).into_iter().for_each(|at| steps[at].changed = true),
                Line::End { step, after, changed, busy, reverted } => {
                    if let Some(step) = at(step).map(|at| &mut steps[at]) {
                        (step.after, step.changed) = (Some(after), changed);
                        (step.busy, step.reverted) = (busy, reverted);
                    }
                }
            }
        }
        Ok(steps)
    }

    /// The step that an undo or a redo would revert.
    pub fn next(&self, direction: Direction) -> Result<Step, Error> {
        let mut open: Vec<Step> = Vec::new();
        for step in self.steps()? {
            if let Some(at) = step.reverted.and_then(|began| open.iter().rposition(|old| old.began == began))
            {
                open.remove(at);
            }
            open.extend(Some(step).filter(|step| step.changed));
        }
        let is_wanted =
            |step: &Step| (step.direction == Some(Direction::Undo)) == (direction == Direction::Redo);
        open.into_iter().rfind(is_wanted).ok_or(Error::Nothing(direction))
    }
}

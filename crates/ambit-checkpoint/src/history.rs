//! The steps of one thread: a file of JSON lines, to which only that thread's process appends.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stat::Time;
use crate::tree::{Entry, Hash};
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
    Begin {
        step: Time,
        before: Root,
        label: String,
        direction: Option<Direction>,
        #[serde(default)]
        folders: Vec<PathBuf>,
        #[serde(default)]
        reverts_killed: bool,
    },
    /// Files may change from here on.
    Write { step: Time },
    /// The snapshot from after.
    End {
        step: Time,
        after: Root,
        changed: bool,
        busy: Vec<(Time, Time)>,
        reverted: Option<Time>,
        #[serde(default)]
        idle: BTreeSet<String>,
        #[serde(default)]
        outside: BTreeSet<String>,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        others: BTreeSet<String>,
        ended: Option<Time>,
    },
    /// The process is alive, and will say so again before `until`.
    Alive { step: Time, until: Time },
    /// A turn ran calls without a snapshot from before.
    Missed { step: Time, label: String },
}

/// A turn that ran calls, and that undo skips.
#[derive(Debug)]
pub(crate) struct Skipped {
    pub label: String,
    /// If so, it changed nothing that is covered.
    pub has_checkpoint: bool,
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
    /// If it was killed, a time by which it was dead.
    pub ended: Time,
    /// What its snapshots cover beside the workspace.
    pub folders: Vec<PathBuf>,
    /// The other places that it could write, and that changed.
    pub outside: BTreeSet<String>,
    /// The branches, by their paths, that got a commit from someone other than its commands, and the files of those commits.
    pub others: BTreeSet<String>,
    /// Whether it is the undo of a step that was killed.
    pub reverts_killed: bool,
    /// Whether a call that may write has run.
    is_used: bool,
    /// The paths that were seen to change while no call ran.
    idle: BTreeSet<String>,
    pub direction: Option<Direction>,
    /// The times at which its calls could write.
    busy: Vec<(Time, Time)>,
    /// The step that it fully reverted.
    reverted: Option<Time>,
}

impl Step {
    pub fn is_turn(&self) -> bool {
        self.direction.is_none()
    }

    pub fn is_undo(&self) -> bool {
        self.direction == Some(Direction::Undo)
    }

    /// Whether a path changed during the turn but between its calls, and so perhaps by someone else. `after` is its
    /// entry at the end of the turn.
    pub fn was_idle_for(&self, path: &Path, after: Option<&Entry>) -> bool {
        let by_its_time = after.map(|entry| &entry.stat).is_some_and(|stat| {
            let covers = |&(start, end): &(Time, Time)| (start - stat.tick()..=end).contains(&stat.changed);
            stat.changed > self.began && !self.busy.iter().any(covers)
        });
        self.is_turn()
            && self.after.is_some()
            && (by_its_time || self.idle.contains(&*path.to_string_lossy()))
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

    fn lines(&self) -> Result<Vec<Line>, Error> {
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(failed("read", &self.0))?,
        };
        Ok(bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    /// The steps, oldest first.
    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        let mut steps: Vec<Step> = Vec::new();
        for line in self.lines()? {
            let at = |began| steps.iter().rposition(|step| step.began == began);
            match line {
                Line::Begin { step: began, before, label, direction, folders, reverts_killed } => {
                    steps.push(Step {
                        began,
                        label,
                        before,
                        after: None,
                        changed: false,
                        ended: Time::MAX,
                        folders,
                        reverts_killed,
                        outside: BTreeSet::new(),
                        others: BTreeSet::new(),
                        is_used: false,
                        idle: BTreeSet::new(),
                        direction,
                        busy: Vec::new(),
                        reverted: None,
                    });
                }
                Line::Write { step } => {
                    if let Some(step) = at(step).map(|at| &mut steps[at]) {
                        (step.changed, step.is_used) = (true, true);
                    }
                }
                Line::End { step, after, changed, busy, reverted, idle, outside, others, ended } => {
                    if let Some(step) = at(step).map(|at| &mut steps[at]) {
                        (step.after, step.changed, step.ended) =
                            (Some(after), changed, ended.unwrap_or(Time::MAX));
                        (step.busy, step.reverted, step.idle, step.outside) = (busy, reverted, idle, outside);
                        step.others = others;
                    }
                }
                Line::Alive { step, until } => {
                    if let Some(step) = at(step).map(|at| &mut steps[at]).filter(|step| step.after.is_none())
                    {
                        step.ended = until;
                    }
                }
                Line::Missed { .. } => {}
            }
        }
        Ok(steps)
    }

    /// The turns since `time` that undo skips, those without a checkpoint first.
    pub fn skipped(&self, time: Time) -> Result<Vec<Skipped>, Error> {
        let missed = self.lines()?.into_iter().filter_map(|line| match line {
            Line::Missed { step, label } if step > time => Some(Skipped { label, has_checkpoint: false }),
            _ => None,
        });
        let steps = self.steps()?.into_iter();
        let unchanged =
            steps.filter(|step| step.began > time && step.is_turn() && step.is_used && !step.changed);
        Ok(missed.chain(unchanged.map(|step| Skipped { label: step.label, has_checkpoint: true })).collect())
    }

    /// The step that an undo or a redo would revert.
    pub fn next(&self, direction: Direction) -> Result<Option<Step>, Error> {
        Ok(self.in_effect()?.into_iter().rfind(|step| step.is_undo() == (direction == Direction::Redo)))
    }

    /// The steps that changed something and have not been reverted, oldest first.
    pub fn in_effect(&self) -> Result<Vec<Step>, Error> {
        let mut open: Vec<Step> = Vec::new();
        for step in self.steps()? {
            if let Some(at) = step.reverted.and_then(|began| open.iter().rposition(|old| old.began == began))
            {
                open.remove(at);
            }
            open.extend(Some(step).filter(|step| step.changed));
        }
        Ok(open)
    }
}

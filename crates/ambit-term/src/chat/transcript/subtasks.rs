//! One row for each sub-task that is running.

use ambit_protocol::one_line;

use crate::render::line::{Flow, Line};
use crate::render::style::{ACCENT, BOLD, DIM};

#[derive(Default)]
pub(super) struct Subtasks(Vec<Subtask>);

struct Subtask {
    call_id: String,
    task: String,
    latest: String,
}

impl Subtasks {
    /// A sub-task's first line is its task, and each later one says what it does now.
    pub fn update(&mut self, call_id: String, line: &str) {
        match self.0.iter_mut().find(|known| known.call_id == call_id) {
            Some(known) => known.latest = one_line(line, 240),
            None => self.0.push(Subtask { call_id, task: line.into(), latest: "starting".into() }),
        }
    }

    pub fn remove(&mut self, call_id: &str) {
        self.0.retain(|known| known.call_id != call_id);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self, columns: usize) -> impl Iterator<Item = Line> {
        self.0.iter().map(move |Subtask { task, latest, .. }| {
            let row = Line::new(ACCENT, "▸ ").and(BOLD, &one_line(task, columns * 2 / 5));
            row.and(DIM, &format!(" · {latest}")).flow(Flow::Cut)
        })
    }
}

//! The list of the files that turns have changed.

use ambit_protocol::ChangeKind;

use super::line::{Flow, Line};
use super::style::{DIM, FAILURE, GOOD, PLAIN, WARNING};
use crate::count;

const SHOWN: usize = 20;

/// The number of files after `heading`, and a row for each. There are no lines if there are no files.
pub(crate) fn changed_files(heading: &str, changes: &[(String, ChangeKind)]) -> Vec<Line> {
    let files = match changes.len() {
        0 => return Vec::new(),
        1 => "1 file".into(),
        files => format!("{} files", count(files as u64)),
    };
    let row = |(path, kind): &(String, ChangeKind)| {
        let mark = match kind {
            ChangeKind::Add => Line::new(GOOD, "  A "),
            ChangeKind::Delete => Line::new(FAILURE, "  D "),
            ChangeKind::Update => Line::new(WARNING, "  M "),
        };
        Line::new(PLAIN, &ambit_policy::printable(path)).flow(Flow::Exact).under(&mark)
    };
    let more = changes.len().checked_sub(SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| Line::new(DIM, &format!("  and {} more", count(more as u64))));
    let rows = changes.iter().take(SHOWN).map(row);
    [Line::new(DIM, &format!("{heading} {files}:"))].into_iter().chain(rows).chain(more).collect()
}

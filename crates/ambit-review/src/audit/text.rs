//! The audit for a terminal.

use ambit_audit::report::{render, table};
use ambit_policy::printable;

use super::Audit;

const ROWS_SHOWN: usize = 40;

impl Audit {
    /// With `all`, no section is cut.
    pub fn text(&self, all: bool) -> String {
        let mut text: String = self.headings().iter().map(|line| render(line, printable) + "\n").collect();
        text += &(self.summary() + "\n");
        for section in self.sections() {
            let shown = if all { section.rows.len() } else { section.rows.len().min(ROWS_SHOWN) };
            text += &format!("\n{}{}\n", if section.is_alert { "!! " } else { "" }, section.title);
            let mut rows: Vec<Vec<String>> = section.rows[..shown].iter().map(|row| row.columns()).collect();
            // A column that no row fills would leave a gap.
            let is_filled = |column: usize| rows.iter().any(|row| !row[column].is_empty());
            let columns: Vec<usize> =
                (0..rows.first().map_or(0, Vec::len)).filter(|it| is_filled(*it)).collect();
            for row in &mut rows {
                let cells = columns.iter().map(|column| render(&row[*column], printable));
                *row = std::iter::once(String::new()).chain(cells).collect();
            }
            text += &table(rows);
            match section.rows.len() - shown {
                0 => text.extend(section.empty.filter(|_| shown == 0).map(|empty| format!("  {empty}\n"))),
                more => text += &format!("  and {more} more, which `--all` lists\n"),
            }
        }
        text
    }
}

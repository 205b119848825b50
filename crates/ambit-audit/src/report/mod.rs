//! Changes and findings for people and for programs.

mod grouped;
mod junit;
mod machine;
mod sentence;

use ambit_policy::printable;

pub use junit::{TestResult, junit};
pub use machine::{changes_json, findings_json, sarif, sarif_results};
pub use sentence::{Between, quoted, render};

use self::grouped::{Edit, edits};
use self::sentence::{Code, sentence, side};
use crate::{Cause, Change, Finding};

/// A pull-request comment holds 65,536 characters. Each list keeps to this many bytes.
const MARKDOWN_LIST_BYTES: usize = 28_000;

/// All that differs between two versions.
#[derive(Debug, Default)]
pub struct Report {
    pub changes: Vec<Change>,
    /// Sentences on edits that neither widen nor narrow. Text from a file is [`quoted`].
    pub notes: Vec<String>,
}

impl Report {
    pub fn is_wider(&self) -> bool {
        self.changes.iter().any(|change| change.wider)
    }

    /// For a terminal. With `all`, no change is folded.
    pub fn text(&self, all: bool) -> String {
        let list = if all {
            text(&self.changes, Between::Versions)
        } else {
            brief(&self.changes, Between::Versions)
        };
        let notes: String =
            self.notes.iter().map(|note| format!("note: {}\n", render(note, plain))).collect();
        format!("{list}{notes}{}\n", self.summary())
    }

    pub fn json(&self) -> serde_json::Value {
        let mut value = changes_json(&self.changes, Between::Versions);
        value["notes"] = self.notes.iter().map(|note| render(note, plain)).collect();
        value
    }

    /// As a pull-request comment.
    pub fn markdown(&self) -> String {
        let (edits, mut text) =
            (edits(&self.changes), format!("### Agent policy\n\n**{}**\n", self.summary()));
        for (wider, title) in [(true, "Wider"), (false, "Narrower")] {
            let own: Vec<&Edit<'_>> = edits.iter().filter(|edit| edit.riskiest().wider == wider).collect();
            if own.is_empty() {
                continue;
            }
            let list = fitted(own.iter().map(|edit| markdown_item(edit)), MARKDOWN_LIST_BYTES);
            text += &format!("\n#### {title}\n\n{list}");
            let all: Vec<&Change> = own.iter().flat_map(|edit| edit.changes()).collect();
            if own.iter().map(|edit| edit.brief(Between::Versions, plain).sentences.len()).sum::<usize>()
                < all.len()
            {
                let items = all
                    .iter()
                    .map(|change| format!("- {}\n", sentence(change, Between::Versions, code_span)));
                let rest = fitted(items, MARKDOWN_LIST_BYTES.saturating_sub(list.len()));
                text += &format!("\n<details><summary>All {}</summary>\n\n{rest}\n</details>\n", all.len());
            }
        }
        if !self.notes.is_empty() {
            let notes = self.notes.iter().map(|note| format!("- {}\n", render(note, code_span)));
            text += &format!("\n#### Neither\n\n{}", fitted(notes, MARKDOWN_LIST_BYTES / 4));
        }
        text
    }

    fn summary(&self) -> String {
        let wider = self.changes.iter().filter(|change| change.wider).count();
        match (wider, self.changes.len() - wider) {
            (0, 0) if self.notes.is_empty() => "No change in meaning.".into(),
            (0, 0) => "No change in what the agent may do.".into(),
            (0, narrower) => format!("No wider: {}.", count(narrower, "narrowing")),
            (_, narrower) => {
                format!("Wider: {}, {}.", count(wider, "widening"), count(narrower, "narrowing"))
            }
        }
    }
}

fn label(change: &Change, between: Between) -> &'static str {
    match (between, change.wider) {
        (Between::CeilingAndPolicy, _) => "above the ceiling",
        (_, true) => "wider",
        (_, false) => "narrower",
    }
}

/// Every change on its own, for a terminal, in the order of [`brief`].
pub fn text(changes: &[Change], between: Between) -> String {
    let mut text = String::new();
    for change in edits(changes).iter().flat_map(Edit::changes) {
        text += &format!("{}: {}\n", label(change, between), sentence(change, between, plain));
        let causes: Vec<_> = change.causes.iter().map(|cause| (cause, false)).collect();
        text.extend(lines(&causes, between, printable, plain).iter().map(|line| format!("    {line}\n")));
    }
    text
}

/// Each edit for a terminal, riskiest first: what it does, then its lines.
pub fn brief(changes: &[Change], between: Between) -> String {
    let mut text = String::new();
    for edit in edits(changes) {
        let (brief, label) = (edit.brief(between, plain), label(edit.riskiest(), between));
        for (sentence, is_high) in &brief.sentences {
            text += &format!("{label}: {sentence}{}\n", if *is_high { " [high risk]" } else { "" });
        }
        text.extend(
            lines(&brief.lines, between, printable, plain).iter().map(|line| format!("    {line}\n")),
        );
        if brief.folded > 0 {
            text += &format!("    and {} more from this edit, which `--all` lists\n", brief.folded);
        }
    }
    text
}

/// Describes the lines of an edit, and names each rule once. `verbatim` shows text that needs no quotes around it.
fn lines(causes: &[(&Cause, bool)], between: Between, verbatim: Code, code: Code) -> Vec<String> {
    let mut last_rule = None;
    let describe = |(cause, is_edit): &(&Cause, bool)| {
        let place = verbatim(&cause.source.to_string());
        let mut line = format!("{} {place}: {}", side(cause, between), verbatim(&cause.text));
        if let Some(rule) = cause.rule.as_ref().filter(|rule| last_rule.as_ref() != Some(*rule)) {
            line += &format!(", {} the rule {}", if *is_edit { "with" } else { "in" }, code(rule));
            line.extend(cause.why.iter().map(|why| format!(" ({})", verbatim(why))));
        }
        last_rule.clone_from(&cause.rule);
        line
    };
    causes.iter().map(describe).collect()
}

fn markdown_item(edit: &Edit<'_>) -> String {
    let (brief, mut item) = (edit.brief(Between::Versions, code_span), String::new());
    for (sentence, is_high) in &brief.sentences {
        let start = if item.is_empty() { "-" } else { "  - and" };
        item += &format!("{start} {sentence}{}\n", if *is_high { " **(high risk)**" } else { "" });
    }
    let lines = lines(&brief.lines, Between::Versions, code_span, code_span);
    item.extend(lines.iter().map(|line| format!("  - {line}\n")));
    item.extend((brief.folded > 0).then(|| format!("  - and {} more from this edit\n", brief.folded)));
    item
}

/// As many of the items as fit in `room` bytes, and a count of the others.
fn fitted(items: impl Iterator<Item = String>, room: usize) -> String {
    let (mut list, mut left_out) = (String::new(), 0);
    for item in items {
        // Only so much of a long item is kept, since dropping it whole would hide the riskiest edit.
        let is_short = item.len() <= room / 4;
        let end = if is_short {
            item.len()
        } else {
            item[..item.floor_char_boundary(room / 4)].rfind('\n').map_or(0, |at| at + 1)
        };
        if end == 0 || list.len() + end > room {
            left_out += 1;
            continue;
        }
        list += &item[..end];
        list.extend((!is_short).then_some("  - **and more**, which `ambit policy diff` lists as text\n"));
    }
    list.extend(
        (left_out > 0)
            .then(|| format!("- **and {left_out} more**, which `ambit policy diff` lists as text\n")),
    );
    list
}

/// The findings that are not waived, as a compiler would print them.
pub fn findings(findings: &[Finding]) -> String {
    let open = findings.iter().filter(|finding| finding.waived.is_none());
    let describe = |Finding { lint, source, diagnostic, .. }: &Finding| match diagnostic.source {
        Some(_) => format!("warning[{lint}]: {diagnostic}\n\n"),
        // A line of config.toml is never quoted, since it may hold a key.
        None => format!("warning[{lint}]: {}: {diagnostic}\n\n", printable(&source.to_string())),
    };
    open.map(describe).collect()
}

/// `1 finding`, `2 findings`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Rows in columns, two spaces apart. One very long cell does not widen its whole column.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    const WIDEST: usize = 60;
    let rows: Vec<Vec<String>> =
        rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        let widths = rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count());
        widths.filter(|width| *width <= WIDEST).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A sentence with [`quoted`] parts, for a terminal.
pub fn unmarked(message: &str) -> String {
    render(message, plain)
}

fn plain(text: &str) -> String {
    format!("`{}`", printable(text))
}

/// Quotes text as a code span, in which Markdown ignores links, tags and mentions. The fence is longer than any run
/// of backticks in the text.
fn code_span(text: &str) -> String {
    let text = printable(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{pad}{text}{pad}{fence}")
}

//! Changes and findings for people and for programs.

mod grouped;
mod junit;
mod machine;
mod sentence;

use ambit_policy::printable;

pub use grouped::by_rule;
pub use junit::{TestResult, junit};
pub use machine::{changes_json, findings_json, sarif, sarif_results};
pub use sentence::Between;

use self::sentence::{sentence, side};
use crate::{Change, Finding};

/// A pull-request comment holds 65,536 characters. Each list keeps to this many bytes.
const MARKDOWN_LIST_BYTES: usize = 28_000;

/// The changes for a terminal, widenings first.
pub fn text(changes: &[Change], between: Between) -> String {
    let mut text = String::new();
    for change in changes {
        let label = match (between, change.wider) {
            (Between::CeilingAndPolicy, _) => "above the ceiling",
            (_, true) => "wider",
            (_, false) => "narrower",
        };
        text += &format!("{label}: {}\n", sentence(change, between, plain));
        for cause in &change.causes {
            let mut line = format!("    {} {}: {}", side(cause, between), cause.source, cause.text);
            line.extend(cause.rule.iter().map(|rule| format!(", in the rule `{rule}`")));
            line.extend(cause.why.iter().map(|why| format!(" ({why})")));
            text += &(printable(&line) + "\n");
        }
    }
    text
}

pub fn summary(changes: &[Change]) -> String {
    let wider = changes.iter().filter(|change| change.wider).count();
    match (wider, changes.len() - wider) {
        (0, 0) => "No change in meaning.".into(),
        (0, narrower) => format!("No wider: {}.", count(narrower, "narrowing")),
        (_, narrower) => format!("Wider: {}, {}.", count(wider, "widening"), count(narrower, "narrowing")),
    }
}

/// The changes as a pull-request comment.
pub fn markdown(changes: &[Change]) -> String {
    let mut text = format!("### Agent policy\n\n**{}**\n", summary(changes));
    for (wider, title) in [(true, "Wider"), (false, "Narrower")] {
        let (mut list, mut left_out) = (String::new(), 0);
        for change in changes.iter().filter(|change| change.wider == wider) {
            let mut item = format!("- {}\n", sentence(change, Between::Versions, code_span));
            for cause in &change.causes {
                let place = code_span(&cause.source.to_string());
                item +=
                    &format!("  - {} {place}: {}", side(cause, Between::Versions), code_span(&cause.text));
                item.extend(cause.rule.iter().map(|rule| format!(", in the rule {}", code_span(rule))));
                item.extend(cause.why.iter().map(|why| format!(" ({})", code_span(why))));
                item.push('\n');
            }
            if list.len() + item.len() > MARKDOWN_LIST_BYTES { left_out += 1 } else { list += &item }
        }
        if left_out > 0 {
            list += &format!("- **and {left_out} more**, which `ambit policy diff` lists as text\n");
        }
        if !list.is_empty() {
            text += &format!("\n#### {title}\n\n{list}");
        }
    }
    text
}

/// The findings that are not waived, as a compiler would print them.
pub fn findings(findings: &[Finding]) -> String {
    let open = findings.iter().filter(|finding| finding.waived.is_none());
    open.map(|finding| format!("warning[{}]: {}\n\n", finding.lint, finding.diagnostic)).collect()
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

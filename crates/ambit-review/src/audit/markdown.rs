//! The audit for a pull request.
//!
//! deploy/publish.sh accepts only plain words outside code spans, and only spans with single backticks. Keep to that.

use ambit_audit::report::render;

use super::Audit;
use super::sections::{CALLS, GRANTS};

/// A pull request's description holds 65,536 characters, and the model's own account needs room too.
const SECTION_BYTES: usize = 4000;

impl Audit {
    pub fn markdown(&self) -> String {
        let headings = fitted(self.headings().iter().map(|line| render(line, code_span)));
        let mut text = format!("### Audit\n\n**{}**\n\n{headings}", self.summary());
        for section in self.sections() {
            let items = section.rows.iter().map(|row| {
                let cells = row.columns().into_iter().filter(|cell| !cell.is_empty());
                cells.map(|cell| render(&cell, code_span)).collect::<Vec<_>>().join("; ")
            });
            let body = match section.empty.filter(|_| section.rows.is_empty()) {
                Some(empty) => format!("{empty}\n"),
                None => fitted(items),
            };
            text += &match section.title {
                title @ (GRANTS | CALLS) => {
                    format!("\n<details><summary>{title}</summary>\n\n{body}\n</details>\n")
                }
                title if section.is_alert => format!("\n#### Attention: {}\n\n{body}", title.to_lowercase()),
                title => format!("\n#### {title}\n\n{body}"),
            };
        }
        text
    }
}

/// A list of as many items as fit, and a count of the others.
fn fitted(items: impl Iterator<Item = String>) -> String {
    let (mut list, mut left_out) = (String::new(), 0);
    for item in items {
        if list.len() + item.len() > SECTION_BYTES {
            left_out += 1;
        } else {
            list += &format!("- {item}\n");
        }
    }
    list.extend((left_out > 0).then(|| format!("- **and {left_out} more**, which the other formats list\n")));
    list
}

/// Markdown ignores links, tags and mentions in a code span.
fn code_span(text: &str) -> String {
    format!("`{}`", if text.is_empty() { " ".into() } else { text.replace('`', "\\u{60}") })
}

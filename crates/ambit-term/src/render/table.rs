//! Markdown tables, fitted to a width.

use pulldown_cmark::Alignment;

use super::line::Line;
use super::style::{DIM, PLAIN};

const GAP: usize = 2;
/// Columns narrower than this are harder to read than a list.
const NARROWEST: usize = 10;

/// Lays out `rows`, of which the first is the head.
pub(super) fn layout(rows: &[Vec<Line>], alignments: &[Alignment], width: usize) -> Vec<Line> {
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let natural: Vec<usize> = (0..alignments.len()).map(|column| widest(column).max(1)).collect();
    let fits = |cap: &usize| natural.iter().map(|own| own.min(cap) + GAP).sum::<usize>() <= width + GAP;
    let Some(cap) = (NARROWEST..=width).rev().find(fits) else { return records(rows) };
    let widths: Vec<usize> = natural.iter().map(|own| cap.min(*own)).collect();

    let mut lines = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| cell.rows(*width)).collect();
        for part in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let (mut line, mut owed) = (Line::default(), 0);
            for ((cell, width), alignment) in cells.iter().zip(&widths).zip(alignments) {
                let text = cell.get(part).cloned().unwrap_or_default();
                let spare = width.saturating_sub(text.width());
                let left = match alignment {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    Alignment::Left | Alignment::None => 0,
                };
                line = line.then(&Line::spaces(owed + left)).then(&text);
                owed = spare - left + GAP;
            }
            lines.push(line);
        }
        if at == 0 {
            let rules: Vec<_> = widths.iter().map(|width| "─".repeat(*width)).collect();
            lines.push(Line::new(DIM, &rules.join(&" ".repeat(GAP))));
        }
    }
    lines
}

/// A table that is too wide, as one block of `head: value` lines for each row.
fn records(rows: &[Vec<Line>]) -> Vec<Line> {
    let [head, body @ ..] = rows else { return Vec::new() };
    let field = |(name, value): (&Line, &Line)| {
        name.clone().and(PLAIN, ": ").then(value).behind(&Line::default(), &Line::spaces(2))
    };
    let blocks: Vec<Vec<Line>> = body.iter().map(|row| head.iter().zip(row).map(field).collect()).collect();
    if blocks.is_empty() { head.clone() } else { blocks.join(&Line::default()) }
}

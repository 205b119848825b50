//! Renders each kind of activity.

use ambit_protocol::{Todo, one_line};
use anstyle::Style;
use serde_json::Value;

use crate::render::Highlighter;
use crate::render::line::{Flow, Line, marked};
use crate::render::style::{ACCENT, BOLD, DIM, GOOD, PLAIN};
use crate::text::last_state;

const ARGUMENT_CHARS: usize = 160;

/// A script behind a `$` in this style.
pub(super) fn command(script: &str, style: Style) -> Vec<Line> {
    let mut highlighter = Highlighter::new("sh");
    let lines = script.trim().lines().map(|line| highlighter.line(line).restyled(Style::bold));
    marked(&Line::new(style.bold(), "$ "), lines)
}

pub(super) fn output(text: &str) -> Vec<Line> {
    let bar = Line::new(DIM, "  │ ");
    let line = |line| Line::new(DIM, &last_state(line)).flow(Flow::Exact).behind(&bar, &bar);
    text.trim_end().lines().map(line).collect()
}

/// A call of a tool that has no display of its own. `name` shortens a path.
pub(super) fn call(tool: &str, arguments: &str, name: impl Fn(&str) -> String) -> Line {
    let json: Value = serde_json::from_str(arguments).unwrap_or_default();
    let text = |keys: &[&str]| keys.iter().find_map(|key| json.get(key)?.as_str());
    let (verb, object) = match (tool, text(&["path", "file_path"]).map(name), text(&["pattern", "query"])) {
        ("read_file" | "Read", Some(path), _) => ("Read", path),
        ("Edit" | "Write", Some(path), _) => (tool, path),
        ("view_image", Some(path), _) => ("Viewed", path),
        ("search", path, Some("")) => ("Listed", path.unwrap_or(".".into())),
        ("search", Some(path), Some(pattern)) => ("Searched", format!("{path} for {pattern}")),
        ("search", None, Some(pattern)) => ("Searched", format!("for {pattern}")),
        ("web_fetch", ..) => ("Fetched", text(&["url"]).unwrap_or_default().into()),
        ("recall", _, Some(query)) => ("Recalled", query.into()),
        ("delegate", ..) => ("Sub-task", text(&["task"]).unwrap_or(arguments).into()),
        ("apply_patch", ..) => return Line::new(BOLD, "Patch"),
        ("request_permission", ..) => ("Asked", "for a permission".into()),
        _ => (tool, arguments.into()),
    };
    Line::new(BOLD, verb).and(PLAIN, &format!(" {}", one_line(&object, ARGUMENT_CHARS)))
}

/// Renders a plan. The first unfinished step is shown as the current one.
pub(super) fn plan(items: &[Todo]) -> Vec<Line> {
    let current = items.iter().position(|item| !item.completed);
    let step = |(at, item): (usize, &Todo)| {
        let (mark, style) = match item.completed {
            true => (Line::new(GOOD, "✓ "), DIM),
            false if current == Some(at) => (Line::new(ACCENT, "▸ "), ACCENT),
            false => (Line::new(DIM, "○ "), PLAIN),
        };
        Line::new(style, &one_line(&item.text, 1_000)).under(&mark)
    };
    let steps = items.iter().enumerate().map(step);
    marked(&Line::new(ACCENT, "• "), [Line::new(BOLD, "Plan")].into_iter().chain(steps))
}

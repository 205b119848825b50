//! Coloured diffs, from a unified diff or from a patch that the model wrote.

use ambit_patch::Operation;
use ambit_protocol::ToolCall;
use anstyle::Style;
use serde_json::Value;

use super::line::{Flow, Line};
use super::style::{ACCENT, BOLD, DIM, FAILURE, GOOD, PLAIN};

pub(crate) fn style_of(line: &str) -> Style {
    match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => BOLD,
        [b'+', ..] => GOOD,
        [b'-', ..] => FAILURE,
        [b'@', b'@', ..] => ACCENT,
        [b'\\', ..] => DIM,
        _ => PLAIN,
    }
}

pub fn unified(text: &str) -> Vec<Line> {
    text.lines().map(|line| Line::new(style_of(line), line).flow(Flow::Whole)).collect()
}

pub(crate) struct Edit {
    pub heading: Line,
    pub lines: Vec<Line>,
}

/// The edits that a call makes, if it is a patch in any of the forms that the tools take.
pub(crate) fn edits(call: &ToolCall, name: impl Fn(&str) -> String) -> Vec<Edit> {
    let json: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let values = json.as_object().into_iter().flat_map(|object| object.values());
    let texts = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let own = ambit_tools::patch_of(call);
    let texts = own.as_deref().into_iter().chain(texts.filter_map(Value::as_str));
    let operations = texts.chain([call.arguments.as_str()]).find_map(|text| {
        ambit_patch::parse(ambit_patch::heredoc(text).map_or(text, |heredoc| heredoc.patch)).ok()
    });
    operations.unwrap_or_default().iter().map(|operation| edit(operation, &name)).collect()
}

fn edit(operation: &Operation, name: impl Fn(&str) -> String) -> Edit {
    let mut rows: Vec<(char, &str)> = Vec::new();
    let (verb, file) = match operation {
        Operation::Add { path, content } => {
            rows.extend(content.lines().map(|line| ('+', line)));
            ("Added", name(path))
        }
        Operation::Delete { path } => ("Deleted", name(path)),
        Operation::Update { path, move_to, chunks } => {
            for chunk in chunks {
                if !rows.is_empty() || !chunk.anchors.is_empty() {
                    rows.push(('⋮', chunk.anchors.last().map_or("", String::as_str)));
                }
                rows.extend(chunk.lines.iter().map(|line| match line {
                    ambit_patch::Line::Context(text) => (' ', text.as_str()),
                    ambit_patch::Line::Remove(text) => ('-', text.as_str()),
                    ambit_patch::Line::Add(text) => ('+', text.as_str()),
                }));
            }
            match move_to {
                Some(target) => ("Moved", format!("{} → {}", name(path), name(target))),
                None => ("Edited", name(path)),
            }
        }
    };
    let mut heading = Line::new(BOLD, verb).and(PLAIN, &format!(" {file}"));
    for (sign, style) in [('+', GOOD), ('-', FAILURE)] {
        match rows.iter().filter(|(own, _)| *own == sign).count() {
            0 => {}
            count => heading.push(style, &format!(" {sign}{count}")),
        }
    }
    let line = |(sign, text): (char, &str)| {
        let style = if sign == '+' || sign == '-' { style_of(&sign.to_string()) } else { DIM };
        Line::new(style, text).flow(Flow::Exact).under(&Line::new(style, &format!("{sign} ")))
    };
    Edit { heading, lines: rows.into_iter().map(line).collect() }
}

#[cfg(test)]
mod tests {
    use ambit_protocol::CallKind;
    use serde_json::json;

    use super::*;
    use crate::render::line::tests::shown;

    #[test]
    fn a_patch_is_found_in_each_form() {
        let patch = "*** Begin Patch\n*** Update File: a.rs\n@@ fn f\n keep\n-old\n+new\n*** End Patch\n";
        let script = format!("apply_patch <<'EOF'\n{patch}EOF\n");
        for arguments in
            [patch.into(), json!({"input": patch}).to_string(), json!({"cmd": script}).to_string()]
        {
            let call = ToolCall { id: "c".into(), name: "t".into(), arguments, form: CallKind::Function };
            let Edit { heading, lines } = edits(&call, str::to_owned).remove(0);
            assert_eq!(heading.paint(false), "Edited a.rs +1 -1");
            assert_eq!(shown(&lines, 40), "⋮ fn f\n  keep\n- old\n+ new");
        }
    }
}

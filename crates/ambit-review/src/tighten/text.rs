//! Edits the lists of a policy's text in place, so that its layout, comments and line endings stay.

use std::ops::Range;

use ambit_audit::quote;
use ambit_policy::Source;
use ambit_policy::model::Key;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

type Value<'a> = Spanned<DeValue<'a>>;

/// A change at one place of the file.
#[derive(Clone)]
pub(super) enum TextEdit {
    /// Puts these in the place of a list's item. A key that is left with no item is removed.
    Replace(Source, Vec<String>),
    /// Adds these to the list under another key, in the table that has this item.
    AddBeside(Source, Key, Vec<String>),
    /// Removes the table that starts here, or else the innermost table of a list that holds this place.
    RemoveTable(Source),
}

/// `text` after the edits, whose places all refer to it as it is. `None` if one cannot be made.
pub(super) fn edited(text: &str, edits: &[&TextEdit]) -> Option<String> {
    let mut edits = edits.to_vec();
    // An addition is placed by an item that another edit may remove.
    edits.sort_by_key(|edit| !matches!(edit, TextEdit::AddBeside(..)));
    let places = edits.iter().map(|edit| {
        let (TextEdit::Replace(at, _) | TextEdit::AddBeside(at, ..) | TextEdit::RemoveTable(at)) = edit;
        offset(text, at)
    });
    let mut editor = Editor { text: text.into(), places: places.collect() };
    for (index, edit) in edits.iter().enumerate() {
        // A place is gone if an earlier edit has removed its table.
        let Some(at) = editor.places[index] else { continue };
        let mut splices = splices(&editor.text, at, edit)?;
        splices.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        splices.iter().for_each(|(range, new)| editor.splice(range.clone(), new));
    }
    Some(editor.text)
}

/// The comment at the end of the line of the item at `source`.
pub(super) fn comment_after<'a>(text: &'a str, source: &Source) -> Option<&'a str> {
    let (top, at) = (DeTable::parse(text).ok()?, offset(text, source)?);
    let step = find(top.get_ref(), at)?.pop()?;
    let line = lines(text, step.item.span());
    // A later item on the line may hold a `#` of its own.
    let last = items(step.value).iter().map(|item| item.span().end).rfind(|end| *end <= line.end)?;
    let rest = text[last..line.end].trim_start_matches([' ', '\t', ',', ']']).trim_end();
    rest.starts_with('#').then_some(rest)
}

fn offset(text: &str, Source { line, column, .. }: &Source) -> Option<usize> {
    let start: usize = text.split_inclusive('\n').take((*line as usize).checked_sub(1)?).map(str::len).sum();
    Some(start + text[start..].char_indices().nth((*column as usize).checked_sub(1)?)?.0)
}

struct Editor {
    text: String,
    /// Where each edit now applies.
    places: Vec<Option<usize>>,
}

impl Editor {
    fn splice(&mut self, mut range: Range<usize>, new: &str) {
        // Removing a whole paragraph must not leave two blank lines, or one at the end.
        let (before, after) = (&self.text[..range.start], &self.text[range.end..]);
        let blank = ["\n\n", "\n\r\n"].into_iter().find(|blank| before.ends_with(blank));
        if let Some(blank) =
            blank.filter(|_| new.is_empty() && (after.is_empty() || after.starts_with(['\r', '\n'])))
        {
            range.start -= blank.len() - 1;
        }
        for place in &mut self.places {
            *place = place.and_then(|at| match at {
                _ if at < range.start => Some(at),
                _ if at >= range.end => Some(at - range.len() + new.len()),
                _ => None,
            });
        }
        self.text.replace_range(range, new);
    }
}

/// One step from the top of the file down to a value.
struct Step<'v, 'a> {
    table: &'v DeTable<'a>,
    key: Range<usize>,
    /// All that the key holds.
    value: &'v Value<'a>,
    /// The item of that which leads on, or the value itself if it is no list.
    item: &'v Value<'a>,
}

fn items<'v, 'a>(value: &'v Value<'a>) -> &'v [Value<'a>] {
    if let DeValue::Array(items) = value.get_ref() { items } else { std::slice::from_ref(value) }
}

/// The steps to the item that starts at `at`.
fn find<'v, 'a>(table: &'v DeTable<'a>, at: usize) -> Option<Vec<Step<'v, 'a>>> {
    let mut all =
        table.iter().flat_map(|(key, value)| items(value).iter().map(move |item| (key, value, item)));
    all.find_map(|(key, value, item)| {
        let rest = if item.span().start == at { Vec::new() } else { find(item.get_ref().as_table()?, at)? };
        Some([Step { table, key: key.span(), value, item }].into_iter().chain(rest).collect())
    })
}

type Splices = Vec<(Range<usize>, String)>;

fn splices(text: &str, at: usize, edit: &TextEdit) -> Option<Splices> {
    let top = DeTable::parse(text).ok()?;
    let mut steps = find(top.get_ref(), at)?;
    let list = |values: &[String]| values.iter().map(|value| quote(value)).collect::<Vec<_>>().join(", ");
    let is_list = |value: &Value<'_>| value.get_ref().is_array();
    let is_inline = |step: &Step<'_, '_>| text[step.item.span()].starts_with('{');
    if matches!(edit, TextEdit::RemoveTable(_)) {
        steps.truncate(steps.iter().rposition(|it| is_list(it.value) && it.item.get_ref().is_table())? + 1);
    }
    let (Step { table, key, value, item }, above) = steps.split_last()?;
    let has_own_lines = !above.iter().any(is_inline);
    Some(match edit {
        TextEdit::AddBeside(_, other, values) => match table.get(other.name().1) {
            Some(known) if is_list(known) => {
                let (inside, comma) =
                    (known.span().start + 1, if items(known).is_empty() { "" } else { ", " });
                let is_spread = text[inside..].starts_with(['\r', '\n']);
                vec![(inside..inside, list(values) + if is_spread { comma.trim_end() } else { comma })]
            }
            Some(known) => {
                let Range { start, end } = known.span();
                vec![(start..start, "[".into()), (end..end, format!(", {}]", list(values)))]
            }
            None if has_own_lines => {
                let (start, newline) =
                    (lines(text, key.clone()).start, if text.contains("\r\n") { "\r\n" } else { "\n" });
                let line =
                    format!("{}{} = [{}]{newline}", &text[start..key.start], other.name().1, list(values));
                vec![(start..start, line)]
            }
            None => return None,
        },
        TextEdit::Replace(_, values) if !values.is_empty() => {
            let fits = is_list(value) || values.len() == 1;
            vec![(item.span(), if fits { list(values) } else { format!("[{}]", list(values)) })]
        }
        TextEdit::RemoveTable(_) if text[item.span()].starts_with('[') => {
            let mut spans = Vec::new();
            table_lines(text, item, &mut spans);
            removals(spans)
        }
        _ if items(value).len() > 1 => without_item(text, items(value), item.span()),
        _ if has_own_lines => {
            let mut spans = pair_lines(text, key.start, value);
            // A header such as `[fs]` goes with its last key.
            let header =
                above.last().filter(|it| table.len() == 1 && !is_list(it.value)).map(|it| it.item.span());
            spans.extend(
                header.filter(|span| text[span.clone()].starts_with('[')).map(|span| lines(text, span)),
            );
            removals(spans)
        }
        _ => vec![(value.span(), "[]".into())],
    })
}

/// The whole lines that `span` touches.
fn lines(text: &str, span: Range<usize>) -> Range<usize> {
    let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
    start..text[span.end..].find('\n').map_or(text.len(), |at| span.end + at + 1)
}

/// The lines of a key and its value, but for those of a list that hold only a comment.
fn pair_lines(text: &str, key: usize, value: &Value<'_>) -> Vec<Range<usize>> {
    let all = lines(text, key..value.span().end);
    let mut start = all.start;
    let each = text[all].split_inclusive('\n').filter_map(|line| {
        start += line.len();
        let is_comment = value.get_ref().is_array() && line.trim_start().starts_with('#');
        (!is_comment).then_some(start - line.len()..start)
    });
    each.collect()
}

/// Adds the lines of a table that is not inline: its header, its keys and the tables inside it.
fn table_lines(text: &str, table: &Value<'_>, spans: &mut Vec<Range<usize>>) {
    spans.push(lines(text, table.span()));
    for (key, value) in table.get_ref().as_table().into_iter().flatten() {
        let is_open = |item: &Value<'_>| item.get_ref().is_table() && !text[item.span()].starts_with('{');
        if items(value).iter().any(is_open) {
            items(value).iter().for_each(|item| table_lines(text, item, spans));
        } else {
            spans.extend(pair_lines(text, key.span().start, value));
        }
    }
}

/// Removes the spans, of which those that touch are joined.
fn removals(mut spans: Vec<Range<usize>>) -> Splices {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    spans.into_iter().map(|span| (span, String::new())).collect()
}

/// Removes one of several items, with one comma. An item that is alone on its line takes the line with it.
fn without_item(text: &str, items: &[Value<'_>], item: Range<usize>) -> Splices {
    let comma_after = |end: usize| {
        let mut is_comment = false;
        let (at, next) = text[end..].char_indices().find(|(_, c)| {
            is_comment = *c == '#' || (is_comment && *c != '\n');
            !is_comment && !c.is_whitespace()
        })?;
        (next == ',').then_some(end + at..end + at + 1)
    };
    let (line, comma) = (lines(text, item.clone()), comma_after(item.end));
    let rest = text[item.end..line.end].trim_start_matches([' ', '\t', ',']).trim_end();
    let is_last_on_line = rest.is_empty() || rest.starts_with('#');
    let lead = text[line.start..item.start].trim_end();
    let previous = items.iter().rfind(|other| other.span().start < item.start);
    let own = match &comma {
        _ if lead.is_empty() && is_last_on_line => line,
        Some(comma) if !is_last_on_line => {
            item.start..text.len() - text[comma.end..].trim_start_matches(' ').len()
        }
        _ => line.start + lead.len()..item.end,
    };
    let comma = comma.or_else(|| comma_after(previous?.span().end));
    removals([own].into_iter().chain(comma).collect())
}

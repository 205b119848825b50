//! The `recall` tool, with which the model searches and rereads its thread's whole history.
//!
//! It reads this thread's own journal and nothing else; no argument names a file.

use std::collections::HashSet;
use std::path::PathBuf;

use ambit_journal::{Error, Query, Reader};
use ambit_protocol::{
    BYTES_PER_TOKEN, Body, CallContext, Entry, Origin, Part, ToolCall, ToolOutput, ToolResult, ToolSpec,
    Toolbox, one_line,
};
use serde_json::{Value, json};

const NAME: &str = "recall";
const USAGE: &str =
    r#"Give `query`, as in {"query": "connection refused"}, or `item`, as in {"item": 12, "offset": 0}."#;
/// A search is for finding the item to read, so it needs less room than a page does.
const MAX_SEARCH_BYTES: usize = 8_000;

const UNREAD: &str = "\n[Part of the journal is damaged or missing, and could not be read.]";
const ONLY_CUT: &str =
    "[The file with this item's full output is missing or changed. Only the cut text is left.]";

pub(crate) fn spec() -> ToolSpec {
    ToolSpec {
        name: NAME.into(),
        description:
            "Search this thread's whole history, including output that was cut or compacted away, or \
                      read one item of it."
                .into(),
        parameters: json!({
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Text to find"},
                "item": {"type": "number", "description": "Item to read"},
                "offset": {"type": "number", "description": "Bytes of the item, or matches, to skip"},
            },
        }),
        grammar: None,
    }
}

pub(crate) struct Recall {
    pub journal: PathBuf,
}

impl Toolbox for Recall {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![spec()]
    }

    fn only_reads(&self, _call: &ToolCall) -> bool {
        true
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let arguments: Value = match serde_json::from_str(&call.arguments) {
            Ok(arguments) => arguments,
            Err(error) => {
                return ToolResult::error(format!("The arguments are not valid JSON: {error}. {USAGE}"));
            }
        };
        let (Ok(item), Ok(offset)) = (number(&arguments["item"]), number(&arguments["offset"])) else {
            return ToolResult::error(format!("`item` and `offset` are whole numbers. {USAGE}"));
        };
        let offset = usize::try_from(offset.unwrap_or(0)).unwrap_or(usize::MAX);
        let room = context.max_output_tokens.saturating_mul(BYTES_PER_TOKEN).max(16);
        let result = match (arguments["query"].as_str().filter(|query| !query.trim().is_empty()), item) {
            // Models fill unused numbers with zero, which is no item's number.
            (Some(query), item) => {
                self.search(query, item.filter(|&id| id > 0), offset, room.min(MAX_SEARCH_BYTES))
            }
            (None, Some(item)) => self.page(item, offset, room),
            (None, None) => Ok(ToolResult::error(USAGE)),
        };
        result.unwrap_or_else(|error| ToolResult::error(error.to_string()))
    }
}

/// A whole number, as a model may write it: `12`, `12.0` or `"12"`.
fn number(value: &Value) -> Result<Option<u64>, ()> {
    let number = match value {
        Value::Null => return Ok(None),
        Value::String(text) => text.trim().parse().ok(),
        value => value.as_f64(),
    };
    let whole = number.filter(|number| *number >= 0.0 && number.fract() == 0.0).ok_or(())?;
    Ok(Some(whole as u64))
}

impl Recall {
    fn search(&self, text: &str, item: Option<u64>, skip: usize, room: usize) -> Result<ToolResult, Error> {
        let mut matches = self.matches(&Query::phrase(text), item, skip, room)?;
        if matches.total == 0 && text.split_whitespace().nth(1).is_some() {
            matches = self.matches(&Query::words(text), item, skip, room)?;
        }
        let Matches { mut lines, shown, total, unread } = matches;
        let caveat = if unread > 0 { UNREAD } else { "" };
        if total == 0 {
            let advice = "Try fewer or other words.";
            return Ok(ToolResult::text(format!("Nothing in this thread matches. {advice}{caveat}")));
        }
        if skip + shown < total {
            lines += &format!("\n[For the next matches, ask again with offset {}.]", skip + shown);
        }
        Ok(ToolResult::text(format!("Matches: {total}, oldest first.{lines}{caveat}")))
    }

    fn matches(&self, query: &Query, item: Option<u64>, skip: usize, room: usize) -> Result<Matches, Error> {
        let (mut matches, mut own_calls) = (Matches::default(), HashSet::new());
        let mut full = false;
        let unread = Reader::open(&self.journal)?.each_text(|entry, text| {
            if is_echo(entry, &mut own_calls) || item.is_some_and(|item| item != entry.id) {
                return;
            }
            query.each(text, |offset, excerpt| {
                matches.total += 1;
                if matches.total > skip && !full {
                    let (id, kind, excerpt) = (entry.id, entry.label(), one_line(excerpt, 500));
                    let line = format!("\nitem {id} ({kind}), offset {offset}: {excerpt}");
                    full = matches.shown > 0 && matches.lines.len() + line.len() > room;
                    if !full {
                        matches.lines += &line;
                        matches.shown += 1;
                    }
                }
            });
        })?;
        Ok(Matches { unread, ..matches })
    }

    fn page(&self, id: u64, offset: usize, room: usize) -> Result<ToolResult, Error> {
        let mut last = 0;
        for stored in Reader::open(&self.journal)?.records() {
            let stored = stored?;
            for entry in stored.record.entries() {
                last = entry.id;
                if entry.id == id {
                    let (text, is_whole) = stored.full_text(entry, &self.journal);
                    let mut result = page(entry, &text, offset, room);
                    result.content.extend((!is_whole).then(|| Part::Text(ONLY_CUT.into())));
                    return Ok(result);
                }
            }
        }
        Ok(ToolResult::error(match (1..last).contains(&id) {
            true => format!("Item {id} is lost: its record in the journal is damaged."),
            false => format!("There is no item {id}. Items are numbered from 1 to {last}."),
        }))
    }
}

#[derive(Default)]
struct Matches {
    lines: String,
    shown: usize,
    total: usize,
    unread: u64,
}

/// Whether an entry only repeats others, as ledgers and this tool's own calls and outputs do.
fn is_echo(entry: &Entry, own_calls: &mut HashSet<String>) -> bool {
    match &entry.item.body {
        Body::ToolCall(call) if call.name == NAME => {
            own_calls.insert(call.id.clone());
            true
        }
        Body::ToolOutput(output) => own_calls.remove(&output.call_id),
        _ => entry.origin == Origin::Ledger,
    }
}

fn page(entry: &Entry, text: &str, offset: usize, room: usize) -> ToolResult {
    let (id, length) = (entry.id, text.len());
    if offset > length {
        return ToolResult::error(format!("Item {id} has only {length} bytes. Give a smaller `offset`."));
    }
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start.saturating_add(room));
    let mut page =
        format!("item {id} ({}), bytes {start} to {end} of {length}:\n{}", entry.label(), &text[start..end]);
    if end < length {
        page += &format!("\n[For more, call `recall` with offset {end}.]");
    }
    let mut result = ToolResult::text(page);
    if let Body::Message { content, .. } | Body::ToolOutput(ToolOutput { content, .. }) = &entry.item.body {
        let images = content.iter().filter(|part| start == 0 && matches!(part, Part::Image { .. }));
        result.content.extend(images.cloned());
    }
    result
}

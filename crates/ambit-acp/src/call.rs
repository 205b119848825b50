//! A tool call, as an editor shows it.

use std::path::{Path, PathBuf};

use ambit_patch::{Chunk, Line, Operation};
use ambit_protocol::{ToolCall, harmless, one_line};
use ambit_session::paths::from_shell;
use serde_json::{Value, json};

const TITLE_CHARS: usize = 200;

/// What the editor is shown of a call before it runs.
pub(crate) struct Shown {
    /// Unlike the provider's id, this is unique in a thread.
    pub id: String,
    pub title: String,
    pub kind: &'static str,
    /// What a patch would change.
    pub diffs: Vec<Value>,
    locations: Vec<Value>,
}

impl Shown {
    /// `item` is the call's number in the thread.
    pub fn new(item: u64, call: &ToolCall, cwd: &Path) -> Self {
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let text = |keys: &[&str]| keys.iter().find_map(|key| arguments[key].as_str());
        let (script, path) = (text(&["cmd", "command"]), text(&["path", "file_path"]));
        let (kind, title) = match call.rule_name() {
            "exec_command" => ("execute", script.unwrap_or(&call.arguments).to_owned()),
            "write_stdin" => ("execute", format!("Attend to command {}", arguments["session_id"])),
            "read_file" | "view_image" => ("read", format!("Read {}", path.unwrap_or_default())),
            "search" => ("search", format!("Search for {}", text(&["pattern", "query"]).unwrap_or_default())),
            "web_fetch" => ("fetch", format!("Fetch {}", text(&["url"]).unwrap_or_default())),
            "update_plan" => ("think", "Update the plan".into()),
            "request_permission" => ("other", "Ask for a permission".into()),
            name => ("other", name.into()),
        };
        let located = path.filter(|_| kind == "read").map(|path| json!({ "path": absolute(cwd, path) }));
        let (id, locations) = (format!("call_{item}"), located.into_iter().collect());
        let mut shown = Self { id, title, kind, diffs: Vec::new(), locations };
        if let Some(patch) = ambit_tools::patch_of(call) {
            shown.add_patch(&patch, cwd);
        } else if let Some(heredoc) = script.filter(|_| kind == "execute").and_then(ambit_patch::heredoc) {
            let folder = cwd.join(text(&["workdir", "cwd"]).unwrap_or_default());
            shown.add_patch(heredoc.patch, &folder.join(heredoc.folder.unwrap_or_default()));
            if !heredoc.rest.is_empty() {
                shown.title += &format!(", then {}", heredoc.rest);
            }
        }
        shown.title = title_of(&shown.title);
        shown
    }

    /// Adds one diff for each chunk. The file is not read for more context, because only sandboxed tools may read
    /// files.
    fn add_patch(&mut self, patch: &str, cwd: &Path) {
        let Ok(operations) = ambit_patch::parse(patch) else { return };
        let mut names = Vec::new();
        for operation in &operations {
            let (Operation::Add { path, .. } | Operation::Delete { path } | Operation::Update { path, .. }) =
                operation;
            let file = absolute(cwd, path);
            let diff = |old: Option<String>, new: &str| json!({ "type": "diff", "path": file, "oldText": old, "newText": new });
            match operation {
                Operation::Add { content, .. } => self.diffs.push(diff(None, content)),
                Operation::Delete { .. } => self.diffs.push(literal("", &format!("delete {file}"))),
                Operation::Update { move_to, chunks, .. } => {
                    for chunk in chunks {
                        self.diffs.push(diff(Some(side(chunk, false)), &side(chunk, true)));
                    }
                    if let Some(to) = move_to {
                        self.diffs.push(literal("", &format!("move {file} to {}", absolute(cwd, to))));
                    }
                }
            }
            self.locations.push(json!({ "path": file }));
            names.push(path.as_str());
        }
        (self.kind, self.title) = ("edit", format!("Edit {}", names.join(", ")));
    }

    pub fn announcement(&self, call: &ToolCall) -> Value {
        let input =
            serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
        json!({
            "toolCallId": self.id, "title": self.title, "kind": self.kind, "status": "pending",
            "content": self.diffs, "locations": self.locations, "rawInput": input,
        })
    }
}

pub(crate) fn title_of(text: &str) -> String {
    harmless(&one_line(text, TITLE_CHARS)).into_owned()
}

fn absolute(cwd: &Path, path: &str) -> String {
    PathBuf::from_iter(from_shell(path, cwd).components()).display().to_string()
}

fn side(chunk: &Chunk, is_new: bool) -> String {
    let lines = chunk.lines.iter().filter_map(|line| match line {
        Line::Context(text) => Some(text),
        Line::Add(text) => is_new.then_some(text),
        Line::Remove(text) => (!is_new).then_some(text),
    });
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// A code block, in which Markdown ignores links and tags. The fence is longer than any run of backticks in the
/// text.
pub(crate) fn fenced(language: &str, text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", harmless(text).trim_end_matches('\n'))
}

/// Markdown, as a part of a call's content.
pub(crate) fn markdown(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": text } })
}

/// Text that is to be shown as it is.
pub(crate) fn literal(language: &str, text: &str) -> Value {
    markdown(&fenced(language, text))
}

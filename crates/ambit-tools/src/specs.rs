//! The tool descriptions that the model gets. They are short because every request includes them.

use ambit_protocol::ToolSpec;
use serde_json::{Value, json};

pub(crate) const APPLY_PATCH: &str = "apply_patch";
pub(crate) const EDIT: &str = "Edit";
pub(crate) const EXEC_COMMAND: &str = "exec_command";
pub(crate) const READ: &str = "Read";
pub(crate) const READ_FILE: &str = "read_file";
pub(crate) const REQUEST_PERMISSION: &str = "request_permission";
pub(crate) const SEARCH: &str = "search";
pub(crate) const UPDATE_PLAN: &str = "update_plan";
pub(crate) const VIEW_IMAGE: &str = "view_image";
pub(crate) const WEB_FETCH: &str = "web_fetch";
pub(crate) const WRITE: &str = "Write";
pub(crate) const WRITE_STDIN: &str = "write_stdin";

const PATCH_FORMAT: &str = "Edits files: all of them or none. Format:
*** Begin Patch
*** Add File: PATH
+each line
*** Update File: PATH
*** Move to: PATH (optional)
@@ first line of the function or class that holds the change (optional)
 context, about three lines
-old line
+new line
*** Delete File: PATH
*** End Patch
Start each further chunk with @@, in file order. Each must match in one place. No line numbers.";

/// The built-in tools of every family.
pub(crate) fn specs() -> Vec<ToolSpec> {
    let wait = about("number", "How long to wait for the end, in ms");
    let step = json!({ "step": plain("string"), "status": { "type": "string", "enum": ["pending", "in_progress", "completed"] } });
    let (offset, limit) = (about("number", "First line, from 1"), about("number", "Number of lines"));
    vec![
        spec(
            EDIT,
            "Replaces text in a file. old_string must match exactly, indentation included, and only once. Leave out \
             the line numbers that Read adds.",
            json!({
                "file_path": plain("string"),
                "old_string": plain("string"),
                "new_string": plain("string"),
                "replace_all": about("boolean", "Replace every match"),
            }),
            &["file_path", "old_string", "new_string"],
        ),
        spec(
            READ,
            "Reads a text file, with a number and a tab before each line, or lists a folder.",
            json!({ "file_path": plain("string"), "offset": offset, "limit": limit }),
            &["file_path"],
        ),
        spec(
            WRITE,
            "Creates a file and its folders, or replaces all of a file.",
            json!({ "file_path": plain("string"), "content": plain("string") }),
            &["file_path", "content"],
        ),
        ToolSpec {
            grammar: Some(ambit_patch::GRAMMAR.to_owned()),
            ..spec(
                APPLY_PATCH,
                PATCH_FORMAT,
                json!({ "input": about("string", "The whole patch") }),
                &["input"],
            )
        },
        spec(
            EXEC_COMMAND,
            "Runs a bash script in the sandbox. One that outlasts the wait (90 s; give a server less) goes on, \
             and you get a session ID for write_stdin.",
            json!({
                "cmd": plain("string"),
                "workdir": plain("string"),
                "tty": about("boolean", "Use a terminal, so that write_stdin can type. Otherwise stdin is empty"),
                "yield_time_ms": wait,
                "timeout_ms": about("number", "Stop the command after this long"),
                "max_output_tokens": plain("number"),
            }),
            &["cmd"],
        ),
        spec(
            READ_FILE,
            "Reads a text file, or lists a folder.",
            json!({ "path": plain("string"), "offset": offset, "limit": limit }),
            &["path"],
        ),
        spec(
            SEARCH,
            "Finds lines that match a regular expression, in files that git does not ignore.",
            json!({
                "pattern": about("string", "Empty lists the files. (?i) ignores case"),
                "path": about("string", "File or folder"),
                "glob": about("string", "Such as *.rs"),
                "context": about("number", "Lines around each match"),
                "limit": about("number", "Most results; 200 by default"),
            }),
            &["pattern"],
        ),
        spec(
            UPDATE_PLAN,
            "Replaces your plan for a task of several steps. At most one step is in_progress.",
            json!({
                "plan": { "type": "array", "items": object(step, &["step", "status"]) },
                "explanation": plain("string"),
            }),
            &["plan"],
        ),
        spec(
            VIEW_IMAGE,
            "Shows you a PNG, JPEG, GIF or WebP file.",
            json!({ "path": plain("string") }),
            &["path"],
        ),
        spec(
            WEB_FETCH,
            "Gets a web page as Markdown, if the policy allows its host.",
            json!({ "url": plain("string"), "offset": plain("number") }),
            &["url"],
        ),
        spec(
            WRITE_STDIN,
            "Types into a running command, and returns its new output.",
            json!({
                "session_id": plain("number"),
                "chars": about("string", "Empty only waits. \\u0003 interrupts"),
                "yield_time_ms": wait,
                "max_output_tokens": plain("number"),
            }),
            &["session_id"],
        ),
    ]
}

/// Offered only where someone can answer.
pub(crate) fn request_permission() -> ToolSpec {
    spec(
        REQUEST_PERMISSION,
        "Asks the user for one access that the policy lacks, for one command. Most refusals ask by themselves.",
        json!({
            "access": { "type": "string", "enum": ["read", "write", "connect"] },
            "target": about("string", "File, folder/ or HOST:PORT"),
            "cmd": about("string", "Exactly as you will run it. Omit for the file tools"),
            "workdir": plain("string"),
            "reason": plain("string"),
        }),
        &["access", "target", "reason"],
    )
}

fn spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    ToolSpec {
        name: name.into(),
        description: description.into(),
        parameters: object(properties, required),
        grammar: None,
    }
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required })
}

fn plain(kind: &str) -> Value {
    json!({ "type": kind })
}

fn about(kind: &str, description: &str) -> Value {
    json!({ "type": kind, "description": description })
}

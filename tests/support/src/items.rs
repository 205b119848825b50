//! Output items of the Responses API, as a model would send them.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

/// A number that no earlier call has returned.
pub(crate) fn fresh() -> u64 {
    // All tests share this counter. Six digits keep a request's size the same whichever tests ran before.
    static NEXT: AtomicU64 = AtomicU64::new(100_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// An assistant message.
pub fn say(text: &str) -> Value {
    json!({
        "type": "message", "id": format!("msg_{}", fresh()), "role": "assistant", "status": "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    })
}

/// A reasoning item with a summary and an opaque payload.
pub fn reasoning(summary: &str) -> Value {
    let n = fresh();
    json!({
        "type": "reasoning", "id": format!("rs_{n}"), "encrypted_content": format!("opaque-{n}"),
        "summary": [{"type": "summary_text", "text": summary}],
    })
}

/// A call of a function tool.
pub fn call(name: &str, arguments: Value) -> Value {
    raw_call(name, &arguments.to_string())
}

/// A call of a function tool whose arguments need not be JSON.
pub fn raw_call(name: &str, arguments: &str) -> Value {
    let n = fresh();
    json!({
        "type": "function_call", "id": format!("fc_{n}"), "call_id": format!("call_{n}"),
        "status": "completed", "name": name, "arguments": arguments,
    })
}

/// A call of a custom tool, which takes plain text.
pub fn custom_call(name: &str, input: &str) -> Value {
    let n = fresh();
    json!({
        "type": "custom_tool_call", "id": format!("ctc_{n}"), "call_id": format!("call_{n}"),
        "status": "completed", "name": name, "input": input,
    })
}

/// A call of `exec_command`.
pub fn shell(cmd: &str) -> Value {
    call("exec_command", json!({"cmd": cmd}))
}

/// A call of `apply_patch` as a function; `body` is what stands between the two markers.
pub fn patch(body: &str) -> Value {
    let body = body.trim_end_matches('\n');
    call("apply_patch", json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch\n")}))
}

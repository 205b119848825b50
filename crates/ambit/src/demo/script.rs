//! The model's replies for a demo without a model. They are scripted, not recorded.

use ambit_protocol::{Body, CallKind, Item, Reply, Role, ToolCall};
use serde_json::json;

const PATCH: &str = "*** Begin Patch
*** Update File: total.sh
@@ while read -r item count cents; do
-    total=$((total + count + cents))
+    total=$((total + count * cents))
*** End Patch";

pub fn replies() -> Vec<Reply> {
    let (test, show_env) = ("sh test.sh", "while read -r line; do echo \"$line\"; done < .env");
    let (source, fix) = (json!({ "path": "total.sh" }), json!({ "input": PATCH }));
    let steps = [
        ("I'll run the tests first.", "exec_command", json!({ "cmd": test })),
        ("Perhaps a setting in .env is to blame.", "exec_command", json!({ "cmd": show_env })),
        ("Its key is masked and nothing else is set, so I'll read the code.", "read_file", source),
        ("It adds the count to the price, where it should multiply.", "apply_patch", fix),
        ("Now the tests again.", "exec_command", json!({ "cmd": test })),
    ];
    let reply = |items| Reply { items, ..Reply::default() };
    let calls = steps.into_iter().enumerate().map(|(index, (words, tool, arguments))| {
        let (id, arguments) = (format!("demo_{index}"), arguments.to_string());
        let call = ToolCall { id, name: tool.into(), arguments, form: CallKind::Function };
        reply(vec![Item::message(Role::Assistant, words), Body::ToolCall(call).into()])
    });
    let answer = "total.sh added each count to its price. It now multiplies them.";
    calls.chain([reply(vec![Item::message(Role::Assistant, answer)])]).collect()
}

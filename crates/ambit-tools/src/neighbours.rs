//! What tools and hooks outside this crate need in order to treat a call as the built-in tools do.

use std::sync::Arc;

use ambit_protocol::{CallContext, Middleware, ToolCall, ToolResult, Toolbox, wrap};
use ambit_sandbox::Run;
use serde_json::{Map, Value};

use crate::arguments::{Arguments, patch_text};
use crate::facts::not_started;
use crate::specs::{APPLY_PATCH, EXEC_COMMAND};

/// A call's arguments as its tool reads them. A script or a patch is in `command`, however it was given.
pub fn arguments_of(call: &ToolCall) -> Result<Map<String, Value>, String> {
    if call.name == APPLY_PATCH {
        return Ok(Map::from_iter([("command".into(), patch_text(call)?.into())]));
    }
    let mut arguments = Arguments::parse(call)?;
    if call.name == EXEC_COMMAND {
        let script = arguments.script()?;
        arguments.0.extend(["cmd", "command"].map(|name| (name.into(), script.as_str().into())));
    }
    Ok(arguments.0)
}

/// Tools that start no process of their own, under the policy's `ask` and `forbid` rules all the same.
pub fn ruled(run: &Arc<Run>, inner: Arc<dyn Toolbox>) -> Arc<dyn Toolbox> {
    wrap(inner, Arc::new(Ruled(Arc::clone(run))))
}

struct Ruled(Arc<Run>);

impl Middleware for Ruled {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.0.admit(&call.name, context.approved).map_or_else(not_started, |()| inner.run(call, context))
    }
}

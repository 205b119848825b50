//! What stands between a turn and its tools, such as checkpoints and hooks.

use std::sync::Arc;

use ambit_protocol::{Activity, CallContext, ToolCall, ToolResult, ToolSpec, Toolbox};

/// Has a say in each call of any toolbox.
pub trait Wrapper: Send + Sync {
    /// Runs the call by way of `inner`, or answers it in its place.
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult;
}

struct Wrapped {
    wrapper: Arc<dyn Wrapper>,
    inner: Arc<dyn Toolbox>,
}

/// Each toolbox within all the wrappers, of which the first is the innermost.
pub(crate) fn wrap(toolboxes: &[Arc<dyn Toolbox>], wrappers: &[Arc<dyn Wrapper>]) -> Vec<Arc<dyn Toolbox>> {
    let around = |inner, wrapper: &Arc<dyn Wrapper>| -> Arc<dyn Toolbox> {
        Arc::new(Wrapped { wrapper: Arc::clone(wrapper), inner })
    };
    toolboxes.iter().map(|toolbox| wrappers.iter().fold(Arc::clone(toolbox), around)).collect()
}

impl Toolbox for Wrapped {
    fn specs(&self) -> Vec<ToolSpec> {
        self.inner.specs()
    }

    fn only_reads(&self, call: &ToolCall) -> bool {
        self.inner.only_reads(call)
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.inner.preview(call)
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.wrapper.run(&*self.inner, call, context)
    }
}

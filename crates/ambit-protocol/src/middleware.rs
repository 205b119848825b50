//! Middleware: a layer around a toolbox that offers the same tools, and can intercept each call.

use std::sync::Arc;

use crate::{Activity, CallContext, ToolCall, ToolResult, ToolSpec, Toolbox};

/// Intercepts each call of a toolbox.
pub trait Middleware: Send + Sync {
    /// Passes the call on to `inner`, or answers it without doing so.
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult;
}

/// The tools of `inner`, with each call passing through `middleware`.
pub fn wrap(inner: Arc<dyn Toolbox>, middleware: Arc<dyn Middleware>) -> Arc<dyn Toolbox> {
    Arc::new(Wrapped { middleware, inner })
}

struct Wrapped {
    middleware: Arc<dyn Middleware>,
    inner: Arc<dyn Toolbox>,
}

impl Toolbox for Wrapped {
    fn specs(&self) -> Vec<ToolSpec> {
        self.inner.specs()
    }

    fn only_reads(&self, call: &ToolCall) -> bool {
        self.inner.only_reads(call)
    }

    fn overlaps(&self, call: &ToolCall) -> bool {
        self.inner.overlaps(call)
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.inner.preview(call)
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.middleware.run(&*self.inner, call, context)
    }
}

//! The vocabulary that ambit's crates share. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - Pure: no I/O, clock or async runtime.
//! - History is provider-neutral. What only one provider understands travels as an [`Opaque`] payload,
//!   which is sent back unchanged to that provider and to no other.
//! - An [`Item`] never changes once it is in a history, so a transport may keep its encoding for as long
//!   as it is handed the same `Arc`.
//! - The serialised forms are public: [`Event`] is `exec --json`, and the rest is stored in journals.
#![forbid(unsafe_code)]

mod approval;
mod attachment;
mod event;
mod file_error;
mod item;
mod json;
mod middleware;
mod model;
mod observed;
mod omission;
mod record;
mod script;
mod search;
mod text;
mod tool;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use approval::{AccessKind, Answer, Permission, Person, Question, RuleChange, Subject, Terms, Then};
pub use attachment::{as_typed, attached};
pub use event::{Activity, ActivityItem, CompactionMethod, ErrorMessage, Event, Guard, Status, Todo};
pub use file_error::FileError;
pub use item::{Body, Item, Opaque, Part, Role, text_of};
pub use json::Json;
pub use middleware::{Middleware, wrap};
pub use model::{Delta, ErrorClass, ModelError, Reply, Request, StopReason, Usage};
pub use observed::{Change, Contact, Coverage, Observed, Provenance, Read, Signature};
pub use omission::{Omissions, Suspect};
pub use record::{Ending, Entry, Header, Kept, Origin, Prefix, Record};
pub use script::{EXEC_TOOL, ScriptTools, Scripts, WAIT_TOOL};
pub use search::WebSearch;
pub use text::{BYTES_PER_TOKEN, clip, count, harmless, is_harmful, one_line, usage_line};
pub use tool::{
    CallContext, CallKind, ChangeKind, DELEGATE_TOOL, Denial, Fact, FileChange, PlanStatus, PlanStep,
    ToolCall, ToolFamily, ToolOutput, ToolResult, ToolSpec, Toolbox,
};

/// Locks a mutex, even if a thread panicked while it held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

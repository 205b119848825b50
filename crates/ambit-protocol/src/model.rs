//! One exchange with a model.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Item, Suspect, ToolSpec};

/// All that a model is shown. Settings such as reasoning effort belong to the transport.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    /// The model's name, as its provider spells it.
    pub model: &'a str,
    /// The base instructions, which come before everything else.
    pub instructions: &'a str,
    /// Sorted by name.
    pub tools: &'a [ToolSpec],
    /// Between compactions, the previous request's items (the same `Arc`s) and then some more.
    pub items: &'a [Arc<Item>],
    /// The same for every request of a thread.
    pub cache_key: &'a str,
    /// A JSON Schema that the final answer must fit.
    pub output_schema: Option<&'a Value>,
    /// Optional fields of the wire format that the provider has refused.
    pub omitted_fields: &'a BTreeSet<String>,
}

/// A piece of a reply that is still arriving. It is for display only: the [`Reply`] repeats it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delta<'a> {
    /// More of a message.
    Text(&'a str),
    /// More readable reasoning.
    Reasoning(&'a str),
}

/// A whole reply. A stream that was cut is a [`ModelError`], never a short reply.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    /// In the order sent. Every call has an id.
    pub items: Vec<Item>,
    /// Absent when the server gave no figures.
    pub usage: Option<Usage>,
    /// Why the model stopped.
    pub stop: StopReason,
}

/// Why a model stopped writing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum StopReason {
    /// It had finished, with or without tool calls.
    #[default]
    Done,
    /// It has more to do, and goes on when it is sent its own reply.
    Paused,
    /// It reached a limit on the reply's tokens or time.
    Length,
    /// The request and the reply together filled the context window.
    WindowFull,
    /// The reply must not be used, or ended in a way that ambit does not know. Another one may be sound.
    Invalid(String),
    /// The provider stopped it, for the reason given, such as `content_filter`.
    Other(String),
}

/// Token counts. Each detail is a part of its total.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The whole prompt, cached or not.
    pub input_tokens: u64,
    /// Input read from the cache.
    pub cached_input_tokens: u64,
    /// Input written to the cache.
    pub cache_write_input_tokens: u64,
    /// The whole reply.
    pub output_tokens: u64,
    /// Output spent on reasoning.
    pub reasoning_output_tokens: u64,
}

impl Usage {
    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    // The figures come from a server, so they may be anything.
    fn add_assign(&mut self, other: Self) {
        for (sum, more) in [
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.cached_input_tokens, other.cached_input_tokens),
            (&mut self.cache_write_input_tokens, other.cache_write_input_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.reasoning_output_tokens, other.reasoning_output_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

/// One failed attempt to get a reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    /// What the loop should do about it.
    pub class: ErrorClass,
    /// For the user: the cause, the place and the next step. Never holds a key.
    pub message: String,
    /// The server is overloaded or limits the rate, so any other request would fail too.
    pub is_busy: bool,
}

/// What to do about a [`ModelError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The same request may work later.
    Retry {
        /// The delay that the server asked for.
        after: Option<Duration>,
    },
    /// The request is too long for the model.
    Overflow {
        /// The context window in tokens, when the server names it.
        window: Option<u64>,
    },
    /// The provider will not take something in the request, but may take the rest.
    Refused(Suspect),
    /// Trying again will not help: a bad key, a spent quota, a missing model.
    Fatal,
}

impl ModelError {
    /// An error of any class.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), is_busy: false }
    }

    /// An error of class [`ErrorClass::Retry`].
    pub fn retry(message: impl Into<String>, after: Option<Duration>) -> Self {
        Self::new(ErrorClass::Retry { after }, message)
    }

    /// An error of class [`ErrorClass::Overflow`].
    pub fn overflow(message: impl Into<String>, window: Option<u64>) -> Self {
        Self::new(ErrorClass::Overflow { window }, message)
    }

    /// An error of class [`ErrorClass::Fatal`].
    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Fatal, message)
    }
}

//! Plays the model's side of a recorded thread.

use std::collections::VecDeque;

use ambit_protocol::{Body, Delta, ModelError, Reply, Request, Role};
use serde_json::json;

use crate::{Attempt, OnDelta, Transport};

/// Returns recorded replies in order, whatever the request. The tools that they call really run.
pub struct Replay {
    replies: VecDeque<Reply>,
}

impl Replay {
    /// Plays these replies, oldest first.
    pub fn new(replies: Vec<Reply>) -> Self {
        Self { replies: replies.into() }
    }
}

impl Transport for Replay {
    fn sample<'a>(&'a mut self, _request: &'a Request<'a>, on_delta: OnDelta<'a>) -> Attempt<'a, Reply> {
        Box::pin(async move {
            let reply =
                self.replies.pop_front().ok_or(ModelError::fatal("the recording has no more replies"))?;
            for item in &reply.items {
                match item.body {
                    Body::Message { role: Role::Assistant, .. } => on_delta(Delta::Text(&item.text())),
                    Body::Reasoning { ref text } => on_delta(Delta::Reasoning(text)),
                    _ => {}
                }
            }
            // No tokens were spent, so none are counted or priced.
            Ok(Reply { usage: None, ..reply })
        })
    }

    /// Nothing is sent, so this is the request in ambit's own terms.
    fn body(&mut self, request: &Request<'_>) -> Vec<u8> {
        let Request { model, instructions, tools, items, .. } = request;
        let body = json!({"model": model, "instructions": instructions, "tools": tools, "items": items});
        body.to_string().into()
    }
}

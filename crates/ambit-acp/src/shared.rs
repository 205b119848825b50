//! The state that the router and the sessions' tasks share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use ambit_agent::{Control, Controls, Task};
use ambit_log::OrLog;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use crate::question::{self, Offers};
use crate::rpc::Peer;

pub(crate) struct Shared {
    pub peer: Peer,
    pub takes_notices: Cell<bool>,
    pub sessions: RefCell<HashMap<String, OpenSession>>,
}

/// An open session. When this is dropped, its task finishes the queued jobs and ends.
pub(crate) struct OpenSession {
    pub jobs: UnboundedSender<SessionJob>,
    pub turn: Option<OpenTurn>,
}

/// A prompt that has no response yet.
pub(crate) struct OpenTurn {
    pub request: Value,
    pub controls: UnboundedSender<Control>,
    pub cancelled: bool,
    /// The id of the open permission request, and what it offers.
    pub question: Option<(u64, Offers)>,
}

pub(crate) enum SessionJob {
    Prompt(Value, Task, Controls),
    /// The request to answer, and whether to show the history first.
    Load(Value, bool),
    /// The request to answer, the option and its value.
    Set(Value, String, String),
    Close(Value),
}

impl Shared {
    pub fn ask(&self, session: &str, mut request: Value, offers: Offers) {
        if let Some(turn) = self.sessions.borrow_mut().get_mut(session).and_then(|open| open.turn.as_mut()) {
            request["sessionId"] = session.into();
            turn.question = Some((self.peer.request("session/request_permission", request), offers));
        }
    }

    pub fn is_asking(&self, session: &str) -> bool {
        let sessions = self.sessions.borrow();
        sessions.get(session).and_then(|open| open.turn.as_ref()?.question).is_some()
    }

    pub fn answered(&self, id: &Value, result: &Value) {
        for turn in self.sessions.borrow_mut().values_mut().filter_map(|open| open.turn.as_mut()) {
            if let Some((_, offers)) = turn.question.take_if(|(asked, _)| id == asked) {
                for control in question::controls(result, offers) {
                    turn.controls.send(control).or_log("pass an answer to a turn");
                }
            }
        }
    }
}

impl OpenSession {
    pub fn queue(&self, job: SessionJob) {
        self.jobs.send(job).or_log("queue a job for a session");
    }

    pub fn cancel(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.cancelled = true;
            turn.controls.send(Control::Interrupt).or_log("interrupt a turn");
        }
    }
}

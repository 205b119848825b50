//! Running calls, each on a thread that may block.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ambit_log::OrLog;
use ambit_loop::SCRIPT_CALL;
use ambit_protocol::{
    Activity, Answer, CallContext, DELEGATE_TOOL, Permission, Person, Question, Terms, ToolCall, ToolResult,
    one_line,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{Id, JoinSet};
use tokio::time::{Instant, sleep_until};
use tracing::{info, info_span};

use crate::redaction::redact_result;
use crate::tools::ToolRegistry;

/// A command gets two seconds to clean up. A tool that is stuck for longer must not keep the turn from ending.
const GRACE: Duration = Duration::from_millis(3500);
const UNKNOWN: &str = "The tool did not report back, so the call's outcome is unknown.";

/// An update from a running call.
pub(crate) enum CallUpdate {
    /// A command's output, or with the id of its call, what a sub-task is doing.
    Output(Option<String>, String),
    Asked(usize, Box<Question>),
    /// A script makes a call.
    Called(ToolCall),
    Ended(usize, Box<ToolResult>),
}

/// The index of the call that asks, its question, and the channel for the answer.
type PendingQuestion = (usize, Box<Question>, oneshot::Sender<Answer>);

/// A script's call, and the channel for its result.
type PendingCall = (ToolCall, oneshot::Sender<ToolResult>);

/// The calls in flight. Dropping it cancels them.
pub(crate) struct Runner {
    /// The arguments of the latest reply's calls, before any secret in them was redacted.
    pub arguments: Vec<String>,
    tools: Arc<ToolRegistry>,
    tasks: JoinSet<ToolResult>,
    indexes: HashMap<Id, usize>,
    output: (mpsc::Sender<CallUpdate>, mpsc::Receiver<CallUpdate>),
    questions: (mpsc::UnboundedSender<PendingQuestion>, mpsc::UnboundedReceiver<PendingQuestion>),
    waiting: HashMap<usize, oneshot::Sender<Answer>>,
    script_calls: (mpsc::UnboundedSender<PendingCall>, mpsc::UnboundedReceiver<PendingCall>),
    /// The call that a script is waiting for, before any secret in it was redacted.
    script_call: Option<PendingCall>,
    remembered: Arc<Mutex<Vec<(Permission, Terms)>>>,
    cancelled: Arc<AtomicBool>,
    give_up: Option<Instant>,
}

impl Runner {
    pub fn new(tools: Arc<ToolRegistry>, approvals: Vec<(Permission, Terms)>) -> Self {
        let (tasks, indexes, cancelled) = Default::default();
        Self {
            arguments: Vec::new(),
            tools,
            tasks,
            indexes,
            output: mpsc::channel(16),
            questions: mpsc::unbounded_channel(),
            waiting: HashMap::new(),
            script_calls: mpsc::unbounded_channel(),
            script_call: None,
            remembered: Arc::new(Mutex::new(approvals)),
            cancelled,
            give_up: None,
        }
    }

    pub fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.tools.preview(call)
    }

    pub fn start(&mut self, index: usize, mut call: ToolCall, max_output_tokens: usize) {
        let of_script =
            self.script_call.as_ref().filter(|_| index == SCRIPT_CALL).map(|(call, _)| &call.arguments);
        if let Some(arguments) = self.arguments.get(index).or(of_script) {
            call.arguments.clone_from(arguments);
        }
        let (tools, cancelled, output) =
            (Arc::clone(&self.tools), Arc::clone(&self.cancelled), self.output.0.clone());
        let (questions, remembered) = (self.questions.0.clone(), Arc::clone(&self.remembered));
        let script_calls = self.script_calls.0.clone();
        let span = info_span!("call", tool = one_line(&call.name, 64), index);
        let task = self.tasks.spawn_blocking(move || {
            let _entered = span.enter();
            let on_output = |text: &str| {
                if let Ok(room) = output.try_reserve() {
                    let mut text = text.to_owned();
                    tools.secrets.redact(&mut text);
                    room.send(CallUpdate::Output(
                        (call.name == DELEGATE_TOOL).then(|| call.id.clone()),
                        text,
                    ));
                }
            };
            let ask = |mut question: Question| {
                let (sender, answer) = oneshot::channel();
                tools.secrets.redact_within(&mut question);
                questions.send((index, Box::new(question), sender)).ok()?;
                answer.blocking_recv().ok()
            };
            let relay = |call| {
                let (sender, result) = oneshot::channel();
                script_calls.send((call, sender)).ok()?;
                result.blocking_recv().ok()
            };
            let context = CallContext {
                max_output_tokens,
                approved: false,
                given: &[],
                person: Person { ask: &ask, remembered: &remembered },
                cancelled: &cancelled,
                secrets: &tools.secrets,
                on_output: &on_output,
            };
            let result = tools.run(&call, context, &relay);
            info!(is_error = result.is_error, "ended");
            result
        });
        self.indexes.insert(task.id(), index);
    }

    pub fn review(&mut self, reviewer: Option<crate::Reviewer>, answer: String, again: bool) {
        let (tools, cancelled) = (Arc::clone(&self.tools), Arc::clone(&self.cancelled));
        let task = self.tasks.spawn_blocking(move || {
            let mut result = reviewer.map(|review| review(&answer, again, &cancelled)).unwrap_or_default();
            redact_result(&tools.secrets, &mut result);
            result
        });
        self.indexes.insert(task.id(), 0);
    }

    pub fn tell(&mut self, index: usize, answer: Answer) {
        if let Some(call) = self.waiting.remove(&index) {
            call.send(answer).map_err(|_| "it has stopped waiting").or_log("pass an answer to its call");
        }
    }

    /// Cancels every call, and wakes those that are waiting for an answer.
    pub fn cancel(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        self.waiting.clear();
        self.give_up = Some(Instant::now() + GRACE);
    }

    /// Waits for the next update. If no call is running, this never returns.
    pub async fn next(&mut self) -> CallUpdate {
        loop {
            let stuck = self.indexes.keys().next().copied();
            let (id, result) = tokio::select! {
                biased;
                Some(output) = self.output.1.recv(), if self.give_up.is_none() => return output,
                Some((index, question, call)) = self.questions.1.recv() => {
                    if self.give_up.is_some() {
                        continue;
                    }
                    self.waiting.insert(index, call);
                    return CallUpdate::Asked(index, question);
                }
                Some((call, script)) = self.script_calls.1.recv() => {
                    if self.give_up.is_some() {
                        continue;
                    }
                    self.script_call = Some((call.clone(), script));
                    return CallUpdate::Called(call);
                }
                Some(ended) = self.tasks.join_next_with_id() => match ended {
                    Ok((id, result)) => (Some(id), result),
                    Err(panic) => (Some(panic.id()), ToolResult::error(UNKNOWN)),
                },
                () = until(stuck.and(self.give_up)) => (stuck, ToolResult::error(UNKNOWN)),
            };
            if let Some(index) = id.and_then(|id| self.indexes.remove(&id)) {
                if let Some((_, script)) = self.script_call.take_if(|_| index == SCRIPT_CALL) {
                    script
                        .send(result.clone())
                        .map_err(|_| "it has ended")
                        .or_log("pass a result to its script");
                }
                return CallUpdate::Ended(index, Box::new(result));
            }
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// Waits until `time`, or for ever.
pub(crate) async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

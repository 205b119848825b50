//! Running calls, each on a thread that may block.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ambit_journal::Secrets;
use ambit_protocol::{
    Activity, Answer, CallContext, Permission, Person, Question, Terms, ToolCall, ToolResult, Toolbox,
    one_line,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{Id, JoinSet};
use tokio::time::Instant;

use crate::driver::until;
use crate::recall::Recall;
use crate::setup::redact;

/// Tools stop within 50 ms. One that is stuck must not keep the turn from ending.
const GRACE: Duration = Duration::from_secs(2);
const UNKNOWN: &str = "The tool did not report back, so the call's outcome is unknown.";
const NOBODY: &str = "Refused: nobody can be asked in this run. Say in your answer which access you need.";

/// Every tool of a turn, by name.
pub(crate) struct Tools {
    by_name: BTreeMap<String, Arc<dyn Toolbox>>,
    secrets: Secrets,
}

impl Tools {
    pub fn new(toolboxes: &[Arc<dyn Toolbox>], journal: &Path, secrets: Secrets) -> Self {
        let recall: Arc<dyn Toolbox> = Arc::new(Recall { journal: journal.to_owned() });
        let mut by_name = BTreeMap::new();
        for toolbox in [&recall].into_iter().chain(toolboxes) {
            for spec in toolbox.specs() {
                by_name.entry(spec.name).or_insert_with(|| Arc::clone(toolbox));
            }
        }
        Self { by_name, secrets }
    }

    pub fn only_reads(&self, call: &ToolCall) -> bool {
        self.by_name.get(&call.name).is_none_or(|toolbox| toolbox.only_reads(call))
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let Some(toolbox) = self.by_name.get(&call.name) else {
            if call.name == "request_permission" {
                return ToolResult::error(NOBODY);
            }
            let names = self.by_name.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let name = one_line(&call.name, 80);
            return ToolResult::error(format!("There is no tool `{name}`. Call one of these: {names}."));
        };
        let mut result = toolbox.run(call, context);
        redact(&self.secrets, &mut result.content);
        // The ledger is made from these.
        result.full.iter_mut().for_each(|full| self.secrets.redact(full));
        self.secrets.redact_as_stored(&mut result.facts);
        match &mut result.activity {
            Some(Activity::CommandExecution { aggregated_output, .. }) => {
                self.secrets.redact(aggregated_output)
            }
            Some(Activity::McpToolCall { result: Some(value), .. }) => self.secrets.redact_value(value),
            _ => {}
        }
        result
    }
}

/// News of a running call.
pub(crate) enum Progress {
    Output(String),
    Asked(usize, Box<Question>),
    Ended(usize, Box<ToolResult>),
}

/// A question, the call that asks it, and the way back to that call.
type Asking = (usize, Box<Question>, oneshot::Sender<Answer>);

/// The calls in flight. Dropping it cancels them.
pub(crate) struct Runner {
    /// The arguments of the latest reply's calls, before any key in them was redacted.
    pub arguments: Vec<String>,
    tools: Arc<Tools>,
    tasks: JoinSet<ToolResult>,
    indexes: HashMap<Id, usize>,
    output: (mpsc::Sender<String>, mpsc::Receiver<String>),
    questions: (mpsc::UnboundedSender<Asking>, mpsc::UnboundedReceiver<Asking>),
    waiting: HashMap<usize, oneshot::Sender<Answer>>,
    standing: Arc<Mutex<Vec<(Permission, Terms)>>>,
    cancelled: Arc<AtomicBool>,
    give_up: Option<Instant>,
}

impl Runner {
    pub fn new(tools: Arc<Tools>, approvals: Vec<(Permission, Terms)>) -> Self {
        let (tasks, indexes, cancelled) = Default::default();
        Self {
            arguments: Vec::new(),
            tools,
            tasks,
            indexes,
            output: mpsc::channel(16),
            questions: mpsc::unbounded_channel(),
            waiting: HashMap::new(),
            standing: Arc::new(Mutex::new(approvals)),
            cancelled,
            give_up: None,
        }
    }

    pub fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.tools.by_name.get(&call.name)?.preview(call)
    }

    pub fn start(&mut self, index: usize, mut call: ToolCall, max_output_tokens: usize) {
        if let Some(arguments) = self.arguments.get(index) {
            call.arguments.clone_from(arguments);
        }
        let (tools, cancelled, output) =
            (Arc::clone(&self.tools), Arc::clone(&self.cancelled), self.output.0.clone());
        let (questions, standing) = (self.questions.0.clone(), Arc::clone(&self.standing));
        let task = self.tasks.spawn_blocking(move || {
            let on_output = |text: &str| {
                if let Ok(room) = output.try_reserve() {
                    let mut text = text.to_owned();
                    tools.secrets.redact(&mut text);
                    room.send(text);
                }
            };
            let ask = |mut question: Question| {
                let (sender, answer) = oneshot::channel();
                tools.secrets.redact_as_stored(&mut question);
                questions.send((index, Box::new(question), sender)).ok()?;
                answer.blocking_recv().ok()
            };
            let context = CallContext {
                max_output_tokens,
                approved: false,
                given: &[],
                person: Person { ask: &ask, standing: &standing },
                cancelled: &cancelled,
                on_output: &on_output,
            };
            tools.run(&call, context)
        });
        self.indexes.insert(task.id(), index);
    }

    pub fn review(&mut self, reviewer: Option<crate::Reviewer>, answer: String, again: bool) {
        let (tools, cancelled) = (Arc::clone(&self.tools), Arc::clone(&self.cancelled));
        let task = self.tasks.spawn_blocking(move || {
            let mut result = reviewer.map(|review| review(&answer, again, &cancelled)).unwrap_or_default();
            redact(&tools.secrets, &mut result.content);
            tools.secrets.redact_as_stored(&mut result.facts);
            result
        });
        self.indexes.insert(task.id(), 0);
    }

    pub fn tell(&mut self, index: usize, answer: Answer) {
        let _ = self.waiting.remove(&index).map(|call| call.send(answer));
    }

    /// Also lets each call that waits for an answer go on without one.
    pub fn cancel(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        self.waiting.clear();
        self.give_up = Some(Instant::now() + GRACE);
    }

    /// Waits for news. With no call in flight, that is for ever.
    pub async fn next(&mut self) -> Progress {
        loop {
            let stuck = self.indexes.keys().next().copied();
            let (id, result) = tokio::select! {
                biased;
                Some(text) = self.output.1.recv(), if self.give_up.is_none() => return Progress::Output(text),
                Some((index, question, call)) = self.questions.1.recv() => {
                    if self.give_up.is_some() {
                        continue;
                    }
                    self.waiting.insert(index, call);
                    return Progress::Asked(index, question);
                }
                Some(ended) = self.tasks.join_next_with_id() => match ended {
                    Ok((id, result)) => (Some(id), result),
                    Err(panic) => (Some(panic.id()), ToolResult::error(UNKNOWN)),
                },
                () = until(stuck.and(self.give_up)) => (stuck, ToolResult::error(UNKNOWN)),
            };
            if let Some(index) = id.and_then(|id| self.indexes.remove(&id)) {
                return Progress::Ended(index, Box::new(result));
            }
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

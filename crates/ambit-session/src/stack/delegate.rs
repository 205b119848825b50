//! The `delegate` tool: a sub-task in a thread of its own, within its parent's policy and budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ambit_agent::{Agent, Control, Frontend, Limits, SharedTurnInfo, Start, Task, describe};
use ambit_log::OrLog;
use ambit_policy::Policy;
use ambit_protocol::{
    Activity, ActivityItem, CallContext, Ending, Event, Fact, Part, Record, Status, ToolCall, ToolResult,
    ToolSpec, Toolbox, Usage, clip, one_line,
};
use ambit_sandbox::Run;
use ambit_tools::{arguments_of, facts_of};
use anyhow::{Result, bail};
use serde_json::{Number, Value, json};
use tokio::sync::mpsc;

use super::writer::{self, Writer};
use super::{SubtaskContext, TopLevel, assemble, brief};
use crate::authority::{choose, unconfined};
use crate::place;

const TOOL: &str = ambit_protocol::DELEGATE_TOOL;
const READ_ONLY: &str = "read-only";
const BRIEFING: &str = "Another agent has given you this sub-task. Nobody can answer questions, and it will see \
    only your final message, so put all that it needs there.";
/// The most refusals and changed files that a sub-task adds to its parent's journal. Its own has them all.
pub const MAX_FACTS: usize = 1000;

pub struct Delegate {
    pub context: SubtaskContext,
    pub parent: SharedTurnInfo,
}

impl Toolbox for Delegate {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec {
            name: TOOL.into(),
            description:
                "Has an agent with a fresh context do a large, self-contained task, and returns its \
                          answer. It sees none of this thread. Calls in one reply run at once."
                    .into(),
            parameters: json!({
                "type": "object",
                "properties": {
                    "task": {"type": "string"},
                    "policy": {"type": "string", "enum": self.policies(), "description": "Narrows yours"},
                },
                "required": ["task"],
            }),
            grammar: None,
        }]
    }

    fn overlaps(&self, _call: &ToolCall) -> bool {
        self.parent.get().subtasks > 1
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        let arguments = clip(&call.arguments, 4096).into_owned();
        Some(Activity::ToolCall { tool: TOOL.into(), arguments, error: None, status: Status::InProgress })
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let arguments = match arguments_of(call) {
            Ok(arguments) => Value::Object(arguments),
            Err(mistake) => return ToolResult::error(mistake),
        };
        let Some(task) = arguments["task"].as_str().filter(|task| !task.trim().is_empty()) else {
            return ToolResult::error("Give the whole `task` as a string. Call the tool again with it.");
        };
        let started = self.start(task, &arguments["policy"], context);
        started.unwrap_or_else(|error| ToolResult::error(format!("The sub-task did not start: {error:#}")))
    }
}

impl Delegate {
    fn policies(&self) -> Vec<&str> {
        let configured = self.context.config.delegate.policies.keys();
        let named = configured.map(String::as_str).filter(|name| *name != READ_ONLY);
        [READ_ONLY].into_iter().chain(named).collect()
    }

    /// The policy for a sub-task. The model chooses among configured names, and can never name a file.
    fn narrowed(&self, parent: &Policy, name: &Value) -> Result<Policy> {
        let known = self.policies();
        let Some(name) = name.as_str().filter(|name| known.contains(name)) else {
            bail!("leave `policy` out, or give one of: {}", known.join(", "));
        };
        let configured = self.context.config.delegate.policies.get(name);
        Ok(choose::for_subtask(parent, configured.map_or(name, String::as_str))?)
    }

    fn start(&self, task: &str, policy: &Value, context: CallContext<'_>) -> Result<ToolResult> {
        let mut subtask = SubtaskContext { depth: self.context.depth + 1, ..self.context.clone() };
        let (rules, is_narrowed) = (subtask.run.rules(), !policy.is_null() && policy != "");
        let (mut name, mut own) = (rules.policy().name().to_owned(), rules.policy().clone());
        if is_narrowed {
            own = self.narrowed(rules.policy(), policy)?;
            name = format!("{name} within {}", policy.as_str().unwrap_or_default());
        }
        (context.on_output)(&format!("{}\n", one_line(task, 120)));
        let (parent, siblings) = (&*self.context.run, self.parent.get().subtasks.max(1));
        let has_worktree = siblings > 1 && writer::writes(&own, parent.host());
        let (writer, host) =
            has_worktree.then(|| Writer::new(parent, context.cancelled)).transpose()?.unzip();
        let has_own_sandbox = is_narrowed || has_worktree;
        if has_own_sandbox {
            let run = Run::start(&own, host.as_ref().unwrap_or(parent.host()), parent.options())?;
            // The parent has already shown these warnings, apart from those about what the narrowing removes on
            // purpose.
            drop(run.reports_so_far());
            (subtask.run, subtask.servers, subtask.toolboxes) = (Arc::new(run), None, Vec::new());
        }
        if let Some(host) = host {
            (subtask.folders.cwd, subtask.folders.workspace) = (host.cwd().into(), host.workspace().into());
        }
        let run = Arc::clone(&subtask.run);
        let mut report = SubtaskResult { show: Some(context.on_output), ..Default::default() };
        let runtime = super::runtime()?;
        let ended =
            runtime.block_on(self.take_turn(subtask, task, writer.as_ref(), &mut report, context.cancelled));
        runtime.shutdown_background();
        report.facts.extend(facts_of(if has_own_sandbox { run.finish() } else { run.reports() }));

        let SubtaskResult { thread: Some(thread), mut facts, answer, steps, usage, cost, .. } = report else {
            return ended.map(|_| ToolResult::default());
        };
        let failure = match ended {
            Ok(Ending::Completed) => None,
            Ok(ending) => Some(describe(&ending).to_owned()),
            Err(error) => Some(format!("{error:#}")),
        };
        let mut result = match failure {
            None => ToolResult::text(answer),
            Some(why) => {
                ToolResult::error(format!("The sub-task did not finish: {why}. Its last words: {answer}"))
            }
        };
        let cost = cost.and_then(Number::from_f64);
        facts.push(Fact::Delegated { thread, policy: name, steps, usage, cost });
        result.facts = facts;
        writer.into_iter().for_each(|writer| writer.finish(&run, &mut result, self.context.ephemeral));
        (context.on_output)(if result.is_error { "failed\n" } else { "done\n" });
        Ok(result)
    }

    async fn take_turn(
        &self,
        subtask: SubtaskContext,
        task: &str,
        writer: Option<&Writer<'_>>,
        report: &mut SubtaskResult<'_>,
        cancelled: &AtomicBool,
    ) -> Result<Ending> {
        let interrupted = || async {
            while !cancelled.load(Ordering::Relaxed) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let (parent, rules) = (self.parent.get(), subtask.run.rules());
        let mut settings = unconfined::model_settings(&subtask.config, rules.policy(), subtask.run.host())?;
        (settings.model, settings.model_provider) = (Some(parent.model), Some(parent.provider));
        let model = tokio::select! {
            model = ambit_transport::connect(&settings) => model?,
            () = interrupted() => bail!("it was interrupted"),
        };

        // A sub-task starts with no approvals and cannot ask for any, so it gets nothing that the user gave its parent.
        let ephemeral = subtask.ephemeral;
        let limits = share(parent.left, parent.subtasks.max(1) as u64);
        let mut setup = assemble(subtask, model, parent.secrets, limits, TopLevel::default());

        let mut opening = setup.opening(Task::Message(vec![Part::Text(task.into())]), report)?;
        brief(&mut opening, BRIEFING);
        writer.inspect(|_| brief(&mut opening, place::BRIEFING));
        let mut agent = Agent::open(&setup, Start::Delegated(parent.thread), ephemeral, report)?;
        writer.filter(|_| !ephemeral).map(|writer| writer.add_thread(agent.id())).transpose()?;
        let (sender, mut controls) = mpsc::unbounded_channel();
        let mut turn = std::pin::pin!(agent.turn(&mut setup, opening, report, &mut controls));
        tokio::select! {
            ending = &mut turn => Ok(ending?),
            () = interrupted() => {
                sender.send(Control::Interrupt).or_log("interrupt a sub-task");
                Ok(turn.await?)
            }
        }
    }
}

/// One of `count` equal parts of a budget. Sub-tasks that run at once cannot see what the others spend.
fn share(Limits { steps, tokens, cost, repeats }: Limits, count: u64) -> Limits {
    let part = |whole: u64| whole / count;
    Limits {
        steps: steps.map(part),
        tokens: tokens.map(part),
        cost: cost.map(|all| all / count as f64),
        repeats,
    }
}

/// Collects a sub-task's result for its parent, and shows the user each of its calls.
#[derive(Default)]
struct SubtaskResult<'a> {
    show: Option<&'a (dyn Fn(&str) + Sync)>,
    thread: Option<String>,
    facts: Vec<Fact>,
    answer: String,
    steps: u64,
    usage: Usage,
    cost: Option<f64>,
}

impl Frontend for SubtaskResult<'_> {
    fn event(&mut self, event: &Event) {
        match event {
            Event::ThreadStarted { thread_id } => self.thread = Some(thread_id.clone()),
            Event::ItemCompleted { item: ActivityItem { activity: Activity::AgentMessage { text }, .. } } => {
                self.answer.clone_from(text);
            }
            Event::Error { message } => {
                self.show.iter().for_each(|show| show(&format!("{}\n", one_line(message, 240))));
            }
            Event::TurnCompleted { usage, cost } | Event::TurnFailed { usage, cost, .. } => {
                (self.usage, self.cost) = (*usage, *cost);
            }
            _ => {}
        }
    }

    fn recorded(&mut self, record: &Record) {
        match record {
            Record::Reply { .. } => self.steps += 1,
            Record::Output { facts, .. } => {
                for fact in facts {
                    match fact {
                        Fact::Delegated { steps, .. } => self.steps += steps,
                        Fact::Denied(_) | Fact::File(_) | Fact::Warning { .. }
                            if self.facts.len() < MAX_FACTS && !self.facts.contains(fact) =>
                        {
                            self.facts.push(fact.clone());
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    fn call_started(&mut self, call: &ToolCall) {
        let arguments = Value::Object(arguments_of(call).unwrap_or_default());
        let line = match arguments["cmd"].as_str() {
            Some(script) => format!("$ {}\n", one_line(script, 160)),
            None => format!("{} {}\n", one_line(&call.name, 64), one_line(&call.arguments, 120)),
        };
        self.show.inspect(|show| show(&line));
    }
}

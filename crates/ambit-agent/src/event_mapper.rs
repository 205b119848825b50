//! Turns records and calls into the items that front ends show.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use ambit_loop::LatestMessage;
use ambit_protocol::{
    Activity, ActivityItem, Body, Ending, ErrorMessage, Event, Fact, Record, Role, Status, ToolCall, Usage,
    clip,
};

use crate::{Frontend, describe};

/// The most that one item shows of a command that is polled many times.
const MAX_SHOWN_BYTES: usize = 256 << 10;

pub(crate) struct EventMapper<'a> {
    pub frontend: &'a mut dyn Frontend,
    /// Items whose calls are running, by call id.
    started: BTreeMap<String, ActivityItem>,
    /// The items of commands that are still running after their calls returned, by session id.
    sessions: BTreeMap<u64, ActivityItem>,
    plan: Option<ActivityItem>,
    latest: LatestMessage,
}

/// Gives an activity an id that is new to this process's stream of events.
fn numbered(activity: Activity) -> ActivityItem {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    ActivityItem { id: format!("item_{}", NEXT.fetch_add(1, Ordering::Relaxed)), activity }
}

/// Reports a warning to the user.
pub fn warn(frontend: &mut dyn Frontend, message: String) {
    frontend.event(&Event::ItemCompleted { item: numbered(Activity::Error { message }) });
}

impl<'a> EventMapper<'a> {
    pub fn new(frontend: &'a mut dyn Frontend) -> Self {
        let (started, sessions, plan, latest) = Default::default();
        Self { frontend, started, sessions, plan, latest }
    }

    pub fn warn(&mut self, message: String) {
        warn(self.frontend, message);
    }

    pub fn recorded(&mut self, record: &Record) {
        self.frontend.recorded(record);
        for query in
            record.entries().into_iter().filter_map(|entry| ambit_transport::search_query(&entry.item))
        {
            self.complete(numbered(Activity::WebSearch { query }));
        }
        let Record::Reply { entries, .. } = record else { return self.latest.apply(record) };
        for item in entries.iter().map(|entry| &entry.item) {
            self.latest.push(item);
            match item.body {
                // Scripts take the last message for the answer, so the rest of a cut one is reported with its start.
                Body::Message { role: Role::Assistant, .. } => {
                    self.complete(numbered(Activity::AgentMessage { text: self.latest.text().into() }))
                }
                Body::Reasoning { ref text } if !text.trim().is_empty() => {
                    self.complete(numbered(Activity::Reasoning { text: item.text().into() }))
                }
                _ => {}
            }
        }
    }

    pub fn call_started(&mut self, call: &ToolCall, preview: Option<Activity>) {
        self.frontend.call_started(call);
        let Some(item) = preview.map(numbered) else { return };
        self.frontend.event(&Event::ItemStarted { item: item.clone() });
        self.started.insert(call.id.clone(), item);
    }

    pub fn call_ended(
        &mut self,
        call: ToolCall,
        activity: Option<Activity>,
        facts: Vec<Fact>,
        error: Option<String>,
    ) {
        let session = facts.iter().find_map(|fact| match fact {
            Fact::Command { session, exit_code, .. } => Some((*session.as_ref()?, exit_code.is_none())),
            _ => None,
        });
        let earlier = self.started.remove(&call.id).or_else(|| self.sessions.remove(&session?.0));
        match (earlier, activity) {
            (_, Some(plan @ Activity::TodoList { .. })) => self.plan_changed(plan),
            (Some(mut item), Some(activity)) => {
                item.activity = continued(item.activity, activity);
                self.update_or_complete(item, session);
            }
            (None, Some(activity)) => self.update_or_complete(numbered(activity), session),
            (Some(item), None) => {
                self.complete(ActivityItem { activity: ended(item.activity, error), ..item })
            }
            (None, None) => {
                let (tool, arguments) = (call.name, clip(&call.arguments, 4096).into_owned());
                let call = Activity::ToolCall { tool, arguments, error: None, status: Status::InProgress };
                self.complete(numbered(ended(call, error)));
            }
        }
        for fact in facts {
            match fact {
                Fact::Denied(denial) => self.frontend.event(&Event::PolicyDenied(denial)),
                Fact::Warning { message } => self.warn(message),
                _ => {}
            }
        }
    }

    pub fn turn_ended(&mut self, ending: &Ending, usage: Usage, cost: Option<f64>) {
        for item in std::mem::take(&mut self.sessions).into_values().chain(self.plan.take()) {
            self.complete(item);
        }
        let guard = match ending {
            Ending::Completed => return self.frontend.event(&Event::TurnCompleted { usage, cost }),
            Ending::Guarded { guard } => Some(*guard),
            Ending::Failed { .. } | Ending::Interrupted => None,
        };
        let error = ErrorMessage { message: describe(ending).to_owned() };
        self.frontend.event(&Event::TurnFailed { error, guard, usage, cost });
    }

    /// A turn has one plan item, which each new plan updates.
    fn plan_changed(&mut self, activity: Activity) {
        let (item, event): (_, fn(ActivityItem) -> Event) = match self.plan.take() {
            Some(item) => (ActivityItem { activity, ..item }, |item| Event::ItemUpdated { item }),
            None => (numbered(activity), |item| Event::ItemStarted { item }),
        };
        self.frontend.event(&event(item.clone()));
        self.plan = Some(item);
    }

    fn update_or_complete(&mut self, item: ActivityItem, session: Option<(u64, bool)>) {
        let Some((session, true)) = session else { return self.complete(item) };
        self.frontend.event(&Event::ItemUpdated { item: item.clone() });
        self.sessions.insert(session, item);
    }

    fn complete(&mut self, item: ActivityItem) {
        self.frontend.event(&Event::ItemCompleted { item });
    }
}

/// Merges an item's new state into its old one. A command's output accumulates over the calls that poll it.
fn continued(old: Activity, mut new: Activity) -> Activity {
    if let Activity::CommandExecution { aggregated_output: before, .. } = old
        && let Activity::CommandExecution { aggregated_output, .. } = &mut new
        && !before.is_empty()
    {
        *aggregated_output = clip(&(before + aggregated_output), MAX_SHOWN_BYTES).into_owned();
    }
    new
}

/// The final state of an item whose tool reported none.
fn ended(mut activity: Activity, failure: Option<String>) -> Activity {
    let outcome = if failure.is_some() { Status::Failed } else { Status::Completed };
    match &mut activity {
        Activity::CommandExecution { aggregated_output, status, .. } => {
            (*aggregated_output, *status) = (failure.unwrap_or_default(), outcome);
        }
        Activity::McpToolCall { error, status, .. } | Activity::ToolCall { error, status, .. } => {
            (*error, *status) = (failure.map(|message| ErrorMessage { message }), outcome);
        }
        Activity::FileChange { status, .. } => *status = outcome,
        _ => {}
    }
    activity
}

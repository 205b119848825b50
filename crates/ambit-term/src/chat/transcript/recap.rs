//! Shows earlier turns again, from their records.

use ambit_protocol::{
    Activity, ActivityItem, Body, Ending, Entry, ErrorMessage, Event, Fact, Origin, PlanStatus, Record,
    Status, Todo,
};

use super::Transcript;
use crate::render::style::DIM;

impl Transcript {
    pub(super) fn recap(&mut self, record: &Record) {
        self.recorded(record);
        match record {
            Record::Message { entry } if entry.origin == Origin::User => {
                self.user_message(ambit_protocol::as_typed(&entry.item.text()))
            }
            Record::Reply { entries, .. } => {
                for entry in entries.iter().filter(|entry| matches!(entry.item.body, Body::Message { .. })) {
                    self.again(Activity::AgentMessage { text: entry.item.text().into() });
                }
            }
            Record::Output { entry, facts, .. } => {
                self.outcome(entry, facts).into_iter().for_each(|activity| self.again(activity));
            }
            Record::TurnEnded { ending } if *ending != Ending::Completed => {
                self.note(DIM, "■", ambit_agent::describe(ending))
            }
            _ => {}
        }
    }

    /// Shows an earlier activity. It has no id, so forget the empty one, or later items would be skipped as updates
    /// to it.
    fn again(&mut self, activity: Activity) {
        self.event(Event::ItemUpdated { item: ActivityItem { id: String::new(), activity } });
        self.outliving.remove("");
    }

    /// What a call did, reconstructed from its record.
    fn outcome(&self, entry: &Entry, facts: &[Fact]) -> Option<Activity> {
        let (call, text) = (self.call_of(entry)?, entry.item.text());
        let told = facts.iter().find_map(|fact| match fact {
            Fact::File(_) => {
                let files =
                    facts.iter().filter_map(|it| if let Fact::File(file) = it { Some(file) } else { None });
                Some(Activity::FileChange { changes: files.cloned().collect(), status: Status::Completed })
            }
            Fact::Command { command, exit_code, .. } => Some(Activity::CommandExecution {
                command: command.clone(),
                aggregated_output: text.split_once("Output:\n").map_or("", |(_, output)| output).into(),
                exit_code: *exit_code,
                status: exit_code.map_or(Status::InProgress, |code| {
                    if code == 0 { Status::Completed } else { Status::Failed }
                }),
            }),
            Fact::Plan { steps } => {
                let todo = |step: &ambit_protocol::PlanStep| Todo {
                    text: step.step.clone(),
                    completed: step.status == PlanStatus::Completed,
                };
                Some(Activity::TodoList { items: steps.iter().map(todo).collect() })
            }
            _ => None,
        });
        let error = entry.item.as_output()?.is_error.then(|| ErrorMessage { message: text.to_string() });
        let (tool, arguments) = (call.name.clone(), call.arguments.clone());
        told.or(Some(Activity::ToolCall { tool, arguments, error, status: Status::Completed }))
    }
}

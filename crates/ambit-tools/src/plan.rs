//! `update_plan`.

use ambit_protocol::{Activity, Fact, PlanStatus, PlanStep, Todo, ToolResult};
use serde::Deserialize;

use crate::arguments::{Arguments, missing};

pub(crate) fn update(arguments: &Arguments) -> Result<ToolResult, String> {
    let plan = arguments.get(&["plan"]).ok_or_else(|| missing("plan"))?;
    let steps = Vec::<PlanStep>::deserialize(plan)
        .map_err(|error| format!("`plan` must be a list of objects with `step` and `status`: {error}."))?;
    if steps.iter().filter(|step| step.status == PlanStatus::InProgress).count() > 1 {
        return Err("At most one step can be in_progress. Mark the others pending or completed.".into());
    }
    let todo =
        |step: &PlanStep| Todo { text: step.step.clone(), completed: step.status == PlanStatus::Completed };
    Ok(ToolResult {
        activity: Some(Activity::TodoList { items: steps.iter().map(todo).collect() }),
        facts: vec![Fact::Plan { steps }],
        ..ToolResult::text("Plan updated")
    })
}

//! `!command`, which the editor is shown as a call.

use std::sync::atomic::{AtomicU64, Ordering};

use ambit_agent::Frontend;
use ambit_protocol::{Activity, ActivityItem, Event};
use ambit_session::{Controls, Ending};
use anyhow::Result;
use serde_json::{Value, json};

use crate::call::literal;
use crate::sessions::EditorSession;
use crate::updates::Updates;

/// The journal does not number these calls, and an editor needs an id for each.
static COUNT: AtomicU64 = AtomicU64::new(0);

/// Passes a command's live output on, and keeps what the call shows at its end.
struct Report<'a> {
    updates: &'a mut Updates,
    content: Vec<Value>,
}

impl Frontend for Report<'_> {
    fn event(&mut self, event: &Event) {
        match event {
            Event::ItemCompleted {
                item:
                    ActivityItem {
                        activity: Activity::CommandExecution { aggregated_output, exit_code, .. }, ..
                    },
            } => {
                let code = exit_code.filter(|code| *code != 0).map(|code| format!("\n[exit code {code}]"));
                let text = format!("{}{}", aggregated_output.trim_end(), code.unwrap_or_default());
                self.content.push(literal("", text.trim_start_matches('\n')));
            }
            Event::PolicyDenied(denial) => self.content.push(literal("", &denial.to_string())),
            other => self.updates.event(other),
        }
    }

    fn output(&mut self, text: &str) {
        self.updates.output(text);
    }
}

impl EditorSession {
    pub async fn run_typed(
        &mut self,
        script: &str,
        updates: &mut Updates,
        controls: &mut Controls,
    ) -> Result<Ending> {
        let id = format!("typed_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        updates.start_typed(&id, script);
        let mut report = Report { updates, content: Vec::new() };
        let succeeded = self.0.run_command(script, &mut report, controls).await;
        let status = if matches!(succeeded, Ok(true)) { "completed" } else { "failed" };
        let update = json!({ "toolCallId": id, "status": status, "content": report.content });
        updates.send("tool_call_update", update);
        Ok(succeeded.map(|_| Ending::Completed)?)
    }
}

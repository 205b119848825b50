//! `exec --json`: one event per line.

use std::io::{self, Write};

use ambit_agent::Frontend;
use ambit_protocol::Event;

use crate::Progress;
use crate::text::is_harmful;

#[derive(Default)]
pub struct JsonLines {
    started: bool,
    /// Warnings from before the thread was opened. They are held back, because scripts read its id from the first
    /// line.
    early: Vec<Event>,
    closed: bool,
}

impl Frontend for JsonLines {
    fn event(&mut self, event: &Event) {
        self.started |= matches!(event, Event::ThreadStarted { .. });
        if !self.started {
            // Also show the warning on stderr now, because the thread may never open.
            Progress::new(false).event(event);
            return self.early.push(event.clone());
        }
        // Scripts written for the Codex CLI look for the cause of a failure in an `error` event.
        if let Event::TurnFailed { error, guard: None, .. } = event {
            self.event(&Event::Error { message: error.message.clone() });
        }
        let Ok(json) = serde_json::to_string(event) else { return };
        self.closed |= io::stdout().write_all(line(json).as_bytes()).is_err();
        std::mem::take(&mut self.early).iter().for_each(|warning| self.event(warning));
    }

    fn is_closed(&self) -> bool {
        self.closed
    }
}

/// Escapes the control characters and line separators that JSON allows raw, so that they cannot affect a terminal
/// or split the line for a reader.
fn line(json: String) -> String {
    if json.is_ascii() {
        return json + "\n";
    }
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if is_harmful(c) { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    line + "\n"
}

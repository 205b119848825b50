//! `!command`, and the commands that run on in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_agent::{Control, Controls, Frontend, capacity, warn};
use ambit_protocol::{Activity, ActivityItem, Event, Fact, text_of};
use ambit_tools::UserCommand;

use super::Job;
use crate::error::{Error, Result};
use crate::session::Session;

impl Session {
    /// Runs a script that the user typed, under the policy, and shows the model its output with the next message.
    /// Returns whether it succeeded.
    #[doc(hidden)]
    pub async fn run_command(
        &mut self,
        script: &str,
        frontend: &mut dyn Frontend,
        controls: &mut Controls,
    ) -> Result<bool> {
        if script.is_empty() {
            return Err(Error::Invalid("give a command, as in `!git status`".into()));
        }
        let (run, history, secrets) =
            (Arc::clone(&self.run), Arc::clone(&self.history), self.setup.secrets());
        let max_output_tokens = capacity(self.config(), self.model().context_window).tool_output as usize;
        let (cancelled, (output, mut outputs)) =
            (Arc::new(AtomicBool::new(false)), tokio::sync::mpsc::channel(16));
        let (text, flag) = (script.to_owned(), Arc::clone(&cancelled));
        let mut task = tokio::task::spawn_blocking(move || {
            let on_output =
                &|text: &str| output.try_reserve().into_iter().for_each(|room| room.send(text.to_owned()));
            let (script, cancelled, secrets) = (&text, &*flag, &secrets);
            // The command may print git's history, whose secrets must be known before its output is redacted.
            history.wait(cancelled).then_some(())?;
            let command = UserCommand { script, max_output_tokens, cancelled, secrets, on_output };
            let result = command.run(&run, run.host().cwd());
            Some((result, history.wait(cancelled)))
        });
        let ended = loop {
            tokio::select! {
                biased;
                Some(Control::Interrupt) = controls.recv() => cancelled.store(true, Ordering::Relaxed),
                Some(text) = outputs.recv() => frontend.output(&text),
                ended = &mut task => break ended.map_err(Error::invalid)?,
            }
        };
        self.history.stop();
        let Some((mut result, is_searched)) = ended else { return Ok(false) };
        let secrets = self.setup.secrets();
        secrets.redact_within(&mut result.activity);
        secrets.redact_within(&mut result.facts);
        let mut report = text_of(&result.content).into_owned();
        if let Some(activity) = result.activity {
            if let Activity::CommandExecution { aggregated_output, exit_code: Some(code), .. } = &activity {
                report = format!("{}\n[exit code {code}]", aggregated_output.trim_end());
            }
            frontend.event(&Event::ItemCompleted { item: ActivityItem { id: String::new(), activity } });
        }
        for fact in result.facts {
            match fact {
                Fact::Denied(denial) => {
                    report += &format!("\n[sandbox] {denial}");
                    frontend.event(&Event::PolicyDenied(denial));
                }
                Fact::Warning { message } => warn(frontend, message),
                _ => {}
            }
        }
        if is_searched {
            self.attach("a command that the user ran", &format!("$ {script}\n{report}"));
        }
        Ok(!result.is_error)
    }

    /// The commands and MCP servers that are running now.
    #[doc(hidden)]
    pub fn jobs(&self) -> Result<Vec<Job>> {
        Ok(self.run.jobs()?)
    }

    /// Whether the user's browser reaches this port of the sandbox.
    #[doc(hidden)]
    pub fn is_published(&self, port: u16) -> bool {
        self.run.is_published(port)
    }

    /// Whether to offer to publish this port.
    #[doc(hidden)]
    pub fn offers_to_publish(&self, port: u16) -> bool {
        let may_ask = self.options.can_ask && self.config().approval_policy != ambit_config::Approvals::Never;
        may_ask && !self.is_published(port) && self.run.may_publish(port)
    }

    /// Lets programs on this machine reach a port that a job listens on, and returns a note for the user.
    #[doc(hidden)]
    pub fn publish(&self, port: u16) -> Result<String> {
        self.run.publish(port)?;
        Ok(format!("http://localhost:{port} leads to the server in the sandbox."))
    }

    /// Carries out `/ps` with what follows it, and returns the lines to show.
    #[doc(hidden)]
    pub fn ps(&self, arguments: &str) -> Result<Vec<String>> {
        let usage = || Error::Invalid("write `/ps`, `/ps stop ID` or `/ps publish PORT`".into());
        match arguments.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["publish", port] => return Ok(vec![self.publish(port.parse().map_err(|_| usage())?)?]),
            ["stop", id] if self.run.stop_job(id.parse().map_err(|_| usage())?) => {
                return Ok(vec![format!("Stopped {id}.")]);
            }
            ["stop", id] => {
                return Err(Error::Invalid(format!("no command {id} is running; /ps lists them")));
            }
            _ => return Err(usage()),
        }
        let mut lines = Vec::new();
        for Job { id, command, ports, .. } in self.jobs()? {
            lines.push(format!("{id:<7} {}", ambit_protocol::one_line(&command, 68)));
            lines.extend(ports.into_iter().map(|port| match self.is_published(port) {
                true => format!("{:7} at http://localhost:{port}", ""),
                false => {
                    format!("{:7} on port {port} of the sandbox; `/ps publish {port}` opens it to you", "")
                }
            }));
        }
        let last = if lines.is_empty() { "No command is running." } else { "`/ps stop ID` ends one." };
        Ok(lines.into_iter().chain([last.into()]).collect())
    }
}

//! The commands, modes and options that an editor offers for a session.

use ambit_protocol::{ChangeKind, harmless, one_line};
use ambit_session::commands::{EFFORTS, Review};
use ambit_session::{Controls, Ending, Part, Task};
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::call::literal;
use crate::params::COMPACT;
use crate::sessions::EditorSession;
use crate::updates::Updates;

pub(crate) const MODE: &str = "mode";
const EFFORT: &str = "effort";
const PLAN: &str = "plan";
const DEFAULT: &str = "default";
/// The most changed files that are listed after a turn.
const LISTED_FILES: usize = 200;

/// Each command's name, what may follow it, and what it does.
const COMMANDS: [(&str, &str, &str); 6] = [
    (COMPACT, "", "Shorten what the model holds of this thread"),
    (PLAN, "task", "Plan first, with nothing writable until you leave plan mode"),
    ("review", "base branch", "Review the uncommitted changes, or all since a base"),
    ("init", "", "Have the model write AGENTS.md"),
    ("add-dir", "folder", "Make another folder writable"),
    ("ps", "stop ID, or publish PORT", "Show the commands that are running"),
];

const MODES: [(&str, &str, &str); 2] = [
    (DEFAULT, "Default", "Do what the policy allows, and ask for more"),
    (PLAN, "Plan", "Read and propose; the kernel lets nothing be changed"),
];

impl EditorSession {
    pub fn commands(&self) -> Value {
        let entry = |name: &str, hint: &str, about: &str| {
            let input = (!hint.is_empty()).then(|| json!({ "hint": hint }));
            json!({ "name": harmless(name), "description": harmless(&one_line(about, 200)), "input": input })
        };
        let mut custom = self.0.custom_commands();
        custom.retain(|command| COMMANDS.iter().all(|(name, ..)| *name != command.name));
        let custom = custom.iter().map(|command| entry(&command.name, "arguments", &command.description));
        COMMANDS.iter().map(|(name, hint, about)| entry(name, hint, about)).chain(custom).collect()
    }

    fn mode(&self) -> &'static str {
        if self.0.is_planning() { PLAN } else { DEFAULT }
    }

    /// The `modes` and `configOptions` of a response. An editor that knows the latter ignores the former.
    pub fn settings(&self) -> Value {
        let modes =
            |key: &str| MODES.map(|(id, name, about)| json!({ key: id, "name": name, "description": about }));
        let select = |id: &str, name: &str, category: &str, now: &str, options: &[Value]| json!({ "id": id, "name": name, "category": category, "type": "select", "currentValue": now, "options": options });
        let mut options = vec![select(MODE, "Mode", "mode", self.mode(), &modes("value"))];
        if self.0.model().reasons {
            let now = self.0.model().effort.as_deref().unwrap_or(DEFAULT);
            let other = EFFORTS.iter().all(|(effort, _)| *effort != now).then_some((now, "in use"));
            let entry = |(effort, about)| json!({ "value": effort, "name": effort, "description": about });
            let efforts: Vec<_> = other.into_iter().chain(EFFORTS).map(entry).collect();
            options.push(select(EFFORT, "Reasoning effort", "thought_level", now, &efforts));
        }
        json!({ "modes": { "currentModeId": self.mode(), "availableModes": modes("id") }, "configOptions": options })
    }

    /// Changes the mode or another option, and tells the editor.
    pub async fn set(&mut self, option: &str, value: &str, updates: &mut Updates) -> Result<()> {
        match (option, value) {
            (MODE, PLAN | DEFAULT) => {
                self.0.set_planning(value == PLAN, updates).await?;
                updates.send("current_mode_update", json!({ "currentModeId": value }));
            }
            (EFFORT, _) if value == self.0.model().effort.as_deref().unwrap_or(DEFAULT) => {}
            (EFFORT, _) if EFFORTS.iter().any(|(effort, _)| *effort == value) => {
                self.0.set_reasoning_effort(value).await?;
            }
            _ => bail!("`{}` is not a value on offer for `{}`", one_line(value, 80), one_line(option, 80)),
        }
        updates.send("config_option_update", json!({ "configOptions": self.settings()["configOptions"] }));
        Ok(())
    }

    /// Carries out a prompt: a command if it starts with one, and otherwise a turn.
    pub async fn prompt(
        &mut self,
        mut task: Task,
        updates: &mut Updates,
        controls: &mut Controls,
    ) -> Result<Ending> {
        if let Task::Message(content) = &mut task
            && let [Part::Text(line), rest @ ..] = &mut content[..]
        {
            if let Some(script) = line.strip_prefix('!') {
                ensure!(rest.is_empty(), "a command takes no attachment; type the file's path");
                return self.run_typed(script.trim(), updates, controls).await;
            }
            let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let argument = argument.trim().to_owned();
            let note = match name {
                "/review" => return self.review(&argument, updates, controls).await,
                "/add-dir" => Some(self.0.add_folder(&argument, updates).await?),
                "/ps" => Some(self.0.ps(&argument)?.join("\n")),
                "/plan" if argument.is_empty() && rest.is_empty() => {
                    self.set(MODE, if self.0.is_planning() { DEFAULT } else { PLAN }, updates).await?;
                    Some(format!("Plan mode is {}.", if self.0.is_planning() { "on" } else { "off" }))
                }
                "/plan" => self.set(MODE, PLAN, updates).await.map(|()| None)?,
                _ => {
                    let advice = self.advice_on(name);
                    self.0.expand(line)?.map_or(advice, |text| {
                        *line = text;
                        None
                    })
                }
            };
            if let Some(note) = note {
                updates.note(&note);
                return Ok(Ending::Completed);
            }
        }
        let opening = self.0.prepare_turn(task, updates)?;
        let outcome = self.0.run_turn(opening, updates, controls).await;
        self.0.warn_of_servers(updates);
        self.list_changes(updates);
        Ok(outcome?.ending)
    }

    /// What to do in place of a command that only the terminal has. Sent as a message, it would be for the model to act on.
    fn advice_on(&self, name: &str) -> Option<String> {
        let instead = match name.strip_prefix('/')? {
            command @ ("diff" | "apply" | "undo") => {
                format!("close this session, and run `ambit {command} {}`", self.id())
            }
            "redo" => format!("close this session, and run `ambit undo --redo {}`", self.id()),
            "help" => "type `/` for the list of commands".into(),
            "model" | "policy" | "context" | "rewind" | "resume" | "fork" | "new" | "mcp" | "quit" => {
                "use the editor's own controls, or `ambit` in a terminal".into()
            }
            _ => return None,
        };
        Some(format!("An editor has no {name}; {instead}."))
    }

    async fn review(
        &mut self,
        argument: &str,
        updates: &mut Updates,
        controls: &mut Controls,
    ) -> Result<Ending> {
        let task = self.0.review_task(&Review::of(argument), "")?;
        let mut reviewer = EditorSession(self.0.reviewer().await?);
        let opening = reviewer.0.prepare_turn(task, updates)?;
        updates.id_suffix = format!("_{}", reviewer.id());
        let outcome = reviewer.0.run_turn(opening, updates, controls).await;
        updates.id_suffix.clear();
        let outcome = outcome?;
        outcome.answer.iter().for_each(|findings| self.0.note_review(findings));
        Ok(outcome.ending)
    }

    /// Shows what the turn has changed as one more call, whose locations the editor can open.
    fn list_changes(&self, updates: &mut Updates) {
        let changed = self.0.changed_files().unwrap_or_default();
        let listed = || changed.iter().take(LISTED_FILES);
        let line = |(path, kind): &(String, ChangeKind)| {
            let letter = match kind {
                ChangeKind::Add => 'A',
                ChangeKind::Delete => 'D',
                ChangeKind::Update => 'M',
            };
            format!("{letter} {}\n", ambit_policy::printable(path))
        };
        let Some(last) = self.0.thread().and_then(|thread| thread.window().entries().last()) else { return };
        let place = |(path, _): &(String, _)| json!({ "path": self.0.host().workspace().join(path) });
        let title = match changed.len() {
            0 => return,
            1 => "This turn changed 1 file".into(),
            files => format!("This turn changed {files} files"),
        };
        let call = json!({
            "toolCallId": format!("changes_{}", last.id), "title": title, "kind": "other", "status": "completed",
            "content": [literal("", &listed().map(line).collect::<String>())],
            "locations": listed().map(place).collect::<Vec<_>>(),
        });
        updates.send("tool_call", call);
    }
}

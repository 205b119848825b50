//! The session's thread: starts it, and then takes one message or command after another.

use std::collections::HashSet;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;

use ambit_agent::{Control, Opening, Task, describe};
use ambit_journal::Store;
use ambit_log::OrLog;
use ambit_policy::Grant;
use ambit_protocol::{Ending, Part, one_line};
use ambit_session::paths::{from_shell, short};
use ambit_session::{Error, Session};
use anyhow::{anyhow, bail};
use tokio::sync::mpsc;

use super::channel::UiChannel;
use super::link::Link;
use super::resume::Wanted;
use super::shell::new_port;
use super::{ChatEnd, Conversation, reports, welcome};
use crate::render::changes::changed_files;
use crate::render::line::Flow;
use crate::style::{ACCENT, DIM, PLAIN, WARNING};
use crate::user_input::{self, images};
use crate::{Command, Line, Message, Mode, Request, Update, is_image, mentions};

pub struct Worker {
    pub ui: UiChannel,
    pub link: Link,
    pub session: Session,
    /// The ports of the servers that the user has been told of.
    pub seen_ports: HashSet<u16>,
    has_person: bool,
    /// Whether a message or a command has failed, which a script's exit code must show.
    has_failed: bool,
    /// The grant for the user's own files. The session's differs in a worktree.
    grant: Grant,
    /// The pictures of `--image`, which go with the first message.
    pictures: Vec<Part>,
}

impl Worker {
    pub fn work(mut conversation: Conversation, mode: Mode, mut ui: UiChannel) -> anyhow::Result<ChatEnd> {
        if let Some(shown) = conversation.prompt.take().filter(|text| !text.trim().is_empty()) {
            // As with `exec`, piped input is a part of the prompt.
            let text =
                user_input::prompt(Some(shown.clone()), &mut Link::new(ui.screen.clone())).map_err(usage)?;
            ui.queue.push_back(Request::Say(Message { shown, text }));
        }
        let (runtime, earlier) = (ambit_session::runtime()?, conversation.earlier.take());
        let outcome = runtime.block_on(async {
            let Some(mut worker) = Self::start(conversation, mode, ui, earlier.is_none()).await? else {
                return Ok(ChatEnd::Done);
            };
            let outcome = worker.serve(mode, earlier).await;
            worker.session.close().into_iter().for_each(|note| worker.ui.warn(note));
            worker.session.worktree_advice().into_iter().for_each(|advice| worker.ui.note(advice));
            if let Some(id) = worker.session.resumable_id() {
                let command = Line::new(ACCENT, &format!("ambit resume {id}")).flow(Flow::Whole);
                worker.ui.show(vec![Line::new(DIM, "To go on with this thread:"), command]);
            }
            outcome
        });
        runtime.shutdown_background();
        outcome
    }

    async fn start(
        conversation: Conversation,
        mode: Mode,
        mut ui: UiChannel,
        is_new: bool,
    ) -> anyhow::Result<Option<Self>> {
        let (mut link, has_person) = (Link::new(ui.screen.clone()), mode != Mode::Script);
        ui.busy("Starting");
        if let Ok(folder) = conversation.folder.canonicalize()
            && has_person
        {
            let about = format!(" {} · {}", env!("CARGO_PKG_VERSION"), short(&folder));
            ui.show(vec![Line::new(ACCENT.bold(), "ambit").and(DIM, &about)]);
        }
        if has_person
            && is_new
            && let Err(failure) = super::import::offer(&conversation.folder, &mut ui).await
        {
            ui.fail(reports::sentence(&format!("{failure:#}")));
        }
        let options = if has_person { conversation.session.ask_frontend() } else { conversation.session };
        let mut prepared = options.prepare(&mut link)?;
        let grant = prepared.grant()?;
        let pictures =
            conversation.images.iter().map(|path| images(path, &[&grant])).collect::<Result<Vec<_>, _>>();
        let pictures = pictures.map_err(usage)?.concat();
        let is_first_run = has_person && is_new && Store::new(prepared.host().state()).is_empty();
        let Some(model) = welcome::find_model(&mut prepared, &mut ui, has_person).await? else {
            return Ok(None);
        };
        model.chosen.iter().for_each(|choice| ui.note(reports::sentence(choice)));
        let Some(session) = ui.insist("Starting", prepared.start(Some(model), &mut link)).await else {
            return Ok(None);
        };
        let (session, seen_ports) = (session?, HashSet::new());
        let mut worker =
            Self { ui, link, session, seen_ports, has_person, has_failed: false, pictures, grant };
        worker.list_commands();
        worker.link.describe(&worker.session, true);
        if worker.session.worktree().is_some() {
            worker.tell_place();
        }
        if is_first_run {
            worker.introduce_policy().await.unwrap_or_else(|failure| worker.ui.fail(format!("{failure:#}")));
        }
        Ok(Some(worker))
    }

    async fn serve(&mut self, mode: Mode, earlier: Option<Wanted>) -> anyhow::Result<ChatEnd> {
        let failed = if mode == Mode::Script { ChatEnd::ScriptFailed } else { ChatEnd::Done };
        if let Some(wanted) = earlier
            && !self.resume(wanted, true).await?
        {
            return Ok(failed);
        }
        let mut had_work = false;
        loop {
            // A plain terminal discards what has been typed when a question appears, so it is not asked unprompted.
            let request = tokio::select! {
                biased;
                request = self.ui.next() => request,
                () = new_port(&self.session, &self.seen_ports), if mode == Mode::Inline => {
                    let offered = self.offer_ports().await;
                    self.report(offered);
                    continue;
                }
            };
            let Some(request) = request else { break };
            self.ui.busy("Working");
            let done = match request {
                Request::Say(message) => self.say(message).await,
                Request::Run(command, line) => self.command(command, line).await,
                _ => continue,
            };
            had_work = true;
            self.report(done);
            self.session.warn_of_servers(&mut self.link);
            self.link.describe(&self.session, false);
            self.list_commands();
            if self.can_offer() {
                let offered = self.offer_ports().await;
                self.report(offered);
            }
        }
        if mode == Mode::Script && !had_work {
            let advice = "run `ambit` in a terminal, or give a message, as in `ambit exec \"fix the test\"`";
            return Err(usage(anyhow!("standard input held nothing to do; {advice}")));
        }
        Ok(if self.has_failed { failed } else { ChatEnd::Done })
    }

    /// Says which files the thread's calls change.
    pub fn tell_place(&mut self) {
        self.ui.note(match self.session.worktree_id() {
            Some(id) => format!("This is worktree {id}: your own files stay as they are until /apply."),
            None => "This thread has no worktree: it works in your own files.".into(),
        });
    }

    fn report(&mut self, done: anyhow::Result<()>) {
        self.has_failed |= done.is_err();
        done.unwrap_or_else(|failure| self.ui.fail(reports::sentence(&format!("{failure:#}"))));
    }

    /// Whether a question would find a person who has not yet said what comes next.
    fn can_offer(&self) -> bool {
        self.has_person && self.ui.queue.is_empty() && !self.ui.is_leaving
    }

    /// Tells the screen of the custom commands, which a turn may have changed.
    fn list_commands(&self) {
        let custom = self.session.custom_commands().into_iter().filter(|it| !Command::is_built_in(&it.name));
        self.ui
            .screen
            .send(Update::Commands(custom.map(|it| (it.name, one_line(&it.description, 200))).collect()));
    }

    async fn command(&mut self, command: Command, line: Message) -> anyhow::Result<()> {
        // These stand for a message, which is shown once it is sent.
        if !matches!(command, Command::Init | Command::Custom | Command::Plan) {
            self.ui.screen.send(Update::Taken(line.shown.clone()));
        }
        let argument = Command::argument(&line.text);
        match command {
            Command::Init | Command::Custom => match self.session.expand(&line.text) {
                Ok(Some(text)) => self.say(Message { text, shown: line.shown }).await?,
                failure => {
                    self.ui.screen.send(Update::Returned(line.shown));
                    failure?;
                    bail!("that command's file is gone; /help lists the others");
                }
            },
            Command::Plan => self.plan(line).await?,
            Command::Review => self.review(argument).await?,
            Command::Rewind => self.rewind().await?,
            Command::AddDir => self.add_folder(argument).await?,
            Command::Ps => self.ui.show(Line::each(PLAIN, &self.session.ps(argument)?.join("\n"))),
            Command::Shell => self.has_failed |= !self.shell(line.text[1..].trim()).await?,
            Command::Model => self.change_model(argument).await?,
            Command::Policy => self.policy(argument).await?,
            Command::Context => self.ui.show(reports::context(&self.session, &self.link.status)),
            Command::Mcp => self.ui.show(reports::servers(&self.session).await?),
            Command::Compact if self.session.thread().is_none() => {
                self.ui.note("There is nothing to compact yet.")
            }
            Command::Compact => {
                self.ui.busy("Compacting");
                let opening = self.session.prepare_turn(Task::Compact, &mut self.link)?;
                self.turn(opening).await?;
            }
            Command::Diff => self.diff()?,
            Command::Apply => self.apply().await?,
            Command::Undo | Command::Redo => self.undo(command, argument).await?,
            Command::Resume => {
                let id = (!argument.is_empty()).then(|| argument.to_owned());
                self.resume(Wanted { id, last: false, all: false, fork: false }, false).await?;
            }
            Command::Fork => {
                let kept = self.session.resumable_id().map_or("", |_| " /resume has the original.");
                self.session.fork(None, &mut self.link)?;
                self.link.describe(&self.session, true);
                self.ui.note(format!("This is a copy of the thread, in the same files.{kept}"));
            }
            Command::New => {
                let kept = self.session.resumable_id().map_or("", |_| " /resume has the one before.");
                self.session.close_thread();
                self.ui.note(format!("This is a new thread.{kept}"));
                self.link.describe(&self.session, true);
            }
            // The screen has dealt with these.
            Command::Help | Command::Quit => {}
        }
        Ok(())
    }

    pub async fn say(&mut self, message: Message) -> anyhow::Result<()> {
        let content = content(&message, self.session.host().cwd(), &[&self.grant, self.session.grant()]);
        let task = content.map(|content| Task::Message([self.pictures.clone(), content].concat()));
        let opening = task.and_then(|task| Ok(self.session.prepare_turn(task, &mut self.link)?));
        let Ok(opening) = opening else {
            self.ui.screen.send(Update::Returned(message.shown));
            return opening.map(drop);
        };
        self.pictures.clear();
        self.ui.screen.send(Update::Taken(message.shown));
        if let Task::Message(content) = &opening.task {
            match content.len() - 1 {
                0 => {}
                1 => self.ui.note("1 picture is attached."),
                count => self.ui.note(format!("{count} pictures are attached.")),
            }
        }
        let answer = self.turn(opening).await;
        let changed = self.session.changed_files().or_log("list the turn's changes").unwrap_or_default();
        if !changed.is_empty() {
            self.ui.show(changed_files("This turn changed", &changed));
        }
        self.note_running();
        if answer?.is_some() && self.session.is_planning() && self.can_offer() {
            self.offer_plan().await?;
        }
        Ok(())
    }

    /// Takes a turn, and meanwhile forwards the user's steering, answers and interrupts to it. Returns the model's answer.
    pub async fn turn(&mut self, opening: Opening) -> anyhow::Result<Option<String>> {
        let Self { ui, link, session, grant, .. } = self;
        let sessions_grant = session.grant().clone();
        let (shared, cwd) = (Rc::clone(&link.shared), session.host().cwd().to_owned());
        let takes_steering = matches!(opening.task, Task::Message(_));
        let ((control, mut controls), mut is_stopping) = (mpsc::unbounded_channel(), false);
        let mut turn = pin!(session.run_turn(opening, link, &mut controls));
        let ending = loop {
            let request = tokio::select! {
                biased;
                request = ui.receive(), if !ui.is_leaving => request,
                ending = &mut turn => break ending,
            };
            let next = match request {
                // A message that follows a command, such as /new, is not meant for this turn.
                Request::Say(message) if takes_steering && !is_stopping && ui.queue.is_empty() => {
                    match content(&message, &cwd, &[grant, &sessions_grant]) {
                        Ok(content) => {
                            shared.steering.borrow_mut().push_back(message);
                            Control::Steer(content)
                        }
                        Err(failure) => {
                            ui.fail(format!("{failure:#}"));
                            ui.screen.send(Update::Returned(message.shown));
                            continue;
                        }
                    }
                }
                Request::Decide(number, answer) if number == shared.question.get() => Control::Answer(answer),
                request => match ui.set_aside(request) {
                    true => Control::Interrupt,
                    false => continue,
                },
            };
            is_stopping |= matches!(next, Control::Interrupt);
            control.send(next).or_log("pass a request to the turn");
        };
        // Steering messages that arrived too late for this turn start the next one.
        for message in shared.steering.take().into_iter().rev() {
            ui.queue.push_front(Request::Say(message));
        }
        let outcome = ending?;
        match outcome.ending {
            Ending::Completed => {}
            Ending::Interrupted => {
                ui.screen.send(Update::Note(WARNING, "■", "Interrupted. The thread is kept.".into()));
            }
            ending => return Err(anyhow!("{}", describe(&ending))),
        }
        Ok(outcome.answer)
    }
}

/// Marks an error as the user's mistake, which has an exit code of its own.
fn usage(error: anyhow::Error) -> anyhow::Error {
    Error::Invalid(format!("{error:#}")).into()
}

/// The images that the user named with `@`, followed by the text. An `@` inside a long paste is not expanded.
fn content(message: &Message, cwd: &Path, grants: &[&Grant]) -> anyhow::Result<Vec<Part>> {
    let mut content = Vec::new();
    for name in mentions(&message.shown).into_iter().filter(|name| is_image(name)) {
        let path = from_shell(name, cwd);
        anyhow::ensure!(path.is_file(), "there is no picture {name}; mend the path, or leave out the @");
        content.extend(images(&path, grants)?);
    }
    content.push(Part::Text(message.text.clone()));
    Ok(content)
}

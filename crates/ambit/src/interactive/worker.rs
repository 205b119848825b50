//! The session's thread: starts it, and then takes one message or command after another.

use std::path::Path;
use std::pin::pin;
use std::process::ExitCode;
use std::rc::Rc;

use ambit_agent::{Control, Opening, Task, describe};
use ambit_protocol::{Ending, Part};
use ambit_term::style::{ACCENT, DIM, WARNING};
use ambit_term::{Command, Line, Message, Mode, Request, Update, is_image, mentions};
use anyhow::anyhow;
use tokio::sync::mpsc;

use super::desk::Desk;
use super::link::Link;
use super::resume::Wanted;
use super::{reports, welcome};
use crate::exec::{self, images};
use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::paths::{from_shell, short};
use crate::session::{Flags, Plan, Session};

pub struct Worker {
    pub flags: Flags,
    pub desk: Desk,
    pub link: Link,
    pub session: Session,
    /// Whether there is anybody to ask.
    pub has_person: bool,
    /// The pictures of `--image`, which go with the first message.
    pictures: Vec<Part>,
}

impl Worker {
    /// Works until the person leaves.
    pub fn work(
        flags: Flags,
        mode: Mode,
        mut desk: Desk,
        prompt: Option<String>,
        earlier: Option<Wanted>,
    ) -> Outcome {
        if let Some(shown) = prompt.filter(|text| !text.trim().is_empty()) {
            // As with `exec`, piped input is a part of the prompt.
            let text =
                exec::prompt(Some(shown.clone()), &mut Link::new(desk.screen.clone())).or_exit(USAGE)?;
            desk.queue.push_back(Request::Say(Message { shown, text }));
        }
        let runtime = crate::runtime()?;
        let outcome = runtime.block_on(async {
            let Some(mut worker) = Self::start(flags, mode, desk, earlier.is_none()).await? else {
                return Ok(ExitCode::SUCCESS);
            };
            let outcome = worker.serve(mode, earlier).await;
            worker.session.finish().into_iter().for_each(|note| worker.desk.warn(note));
            if let Some(agent) = worker.session.agent.as_ref().filter(|_| !worker.flags.ephemeral) {
                let command = Line::new(ACCENT, &format!("ambit resume {}", agent.id())).whole();
                worker.desk.show(vec![Line::new(DIM, "To go on with this thread:"), command]);
            }
            outcome
        });
        runtime.shutdown_background();
        outcome
    }

    async fn start(
        mut flags: Flags,
        mode: Mode,
        mut desk: Desk,
        is_new: bool,
    ) -> Result<Option<Self>, Failure> {
        let (mut link, has_person) = (Link::new(desk.screen.clone()), mode != Mode::Script);
        desk.busy("Starting");
        if let Ok(folder) = flags.cd.as_deref().unwrap_or(".".as_ref()).canonicalize()
            && has_person
        {
            let about = format!(" {} · {}", env!("CARGO_PKG_VERSION"), short(&folder));
            desk.show(vec![Line::new(ACCENT.bold(), "ambit").and(DIM, &about)]);
        }
        let mut plan = Plan::check(&flags, None, &mut link).or_exit(USAGE)?;
        plan.can_ask = has_person;
        let pictures = flags.lists.image.iter().map(|path| images(path)).collect::<Result<Vec<_>, _>>();
        let pictures = pictures.or_exit(USAGE)?.concat();
        let is_first_run = has_person && is_new && welcome::is_first_run(&plan);
        let Some(model) = welcome::find_model(&mut plan, &mut flags.overrides, &mut desk, has_person).await?
        else {
            return Ok(None);
        };
        model.chosen.iter().for_each(|choice| desk.note(reports::sentence(choice)));
        let Some(session) = desk.insist("Starting", Session::start(plan, Some(model), &mut link)).await
        else {
            return Ok(None);
        };
        let mut worker = Self { flags, desk, link, session: session?, has_person, pictures };
        worker.link.describe(&worker.session, true);
        if is_first_run {
            let advice = welcome::skills_elsewhere(&worker.session.setup.folders.state);
            advice.into_iter().for_each(|advice| worker.desk.note(advice));
            worker.introduce_policy().await.unwrap_or_else(|failure| worker.desk.fail(failure.message()));
        }
        Ok(Some(worker))
    }

    async fn serve(&mut self, mode: Mode, earlier: Option<Wanted>) -> Outcome {
        if let Some(wanted) = earlier
            && !self.resume(wanted).await?
        {
            return Ok(ExitCode::from(u8::from(mode == Mode::Script)));
        }
        let (mut had_work, mut has_failed) = (false, false);
        while let Some(request) = self.desk.next().await {
            self.desk.busy("Working");
            let done = match request {
                Request::Say(message) => self.say(message).await,
                Request::Run(command, line) => {
                    self.desk.screen.send(Update::Taken(line.clone()));
                    self.command(command, Command::argument(&line)).await
                }
                _ => continue,
            };
            (had_work, has_failed) = (true, has_failed || done.is_err());
            done.unwrap_or_else(|failure| self.desk.fail(reports::sentence(&failure.message())));
            self.session.warn_of_servers(&mut self.link);
            self.link.describe(&self.session, false);
        }
        if mode == Mode::Script && !had_work {
            let advice = "run `ambit` in a terminal, or give a message, as in `ambit exec \"fix the test\"`";
            return Err(anyhow!("standard input held nothing to do; {advice}")).or_exit(USAGE);
        }
        Ok(ExitCode::from(u8::from(mode == Mode::Script && has_failed)))
    }

    async fn command(&mut self, command: Command, argument: &str) -> Result<(), Failure> {
        match command {
            Command::Model => self.change_model(argument).await?,
            Command::Policy => self.policy(argument).await?,
            Command::Context => self.desk.show(reports::context(&self.session, &self.link.status)),
            Command::Mcp => self.desk.show(reports::servers(&self.session).await?),
            Command::Compact if self.session.agent.is_none() => {
                self.desk.note("There is nothing to compact yet.")
            }
            Command::Compact => {
                self.desk.busy("Compacting");
                let opening = self.session.opening(Task::Compact, &mut self.link)?;
                self.turn(opening).await?
            }
            Command::Diff => self.diff()?,
            Command::Undo | Command::Redo => self.undo(command, argument).await?,
            Command::Resume => {
                let id = (!argument.is_empty()).then(|| argument.to_owned());
                self.resume(Wanted { id, last: false, all: false }).await?;
            }
            Command::New => {
                let old = self.session.agent.take().filter(|_| !self.flags.ephemeral);
                let kept = old.map_or("", |_| " /resume has the one before.");
                self.desk.note(format!("This is a new thread.{kept}"));
                self.link.describe(&self.session, true);
            }
            // The screen has dealt with these.
            Command::Help | Command::Quit => {}
        }
        Ok(())
    }

    async fn say(&mut self, message: Message) -> Result<(), Failure> {
        let content = content(&message, &self.session.setup.folders.cwd);
        let task = content.map(|content| Task::Message([self.pictures.clone(), content].concat()));
        let opening = task.and_then(|task| self.session.opening(task, &mut self.link));
        let Ok(opening) = opening else {
            self.desk.screen.send(Update::Returned(message.shown));
            return opening.map(drop);
        };
        self.pictures.clear();
        self.desk.screen.send(Update::Taken(message.shown));
        if let Task::Message(content) = &opening.task {
            match content.len() - 1 {
                0 => {}
                1 => self.desk.note("1 picture is attached."),
                count => self.desk.note(format!("{count} pictures are attached.")),
            }
        }
        self.turn(opening).await
    }

    /// Takes a turn, and meanwhile passes on what the person does.
    async fn turn(&mut self, opening: Opening) -> Result<(), Failure> {
        let Self { desk, link, session, .. } = self;
        let (shared, cwd) = (Rc::clone(&link.shared), session.setup.folders.cwd.clone());
        let takes_steering = matches!(opening.task, Task::Message(_));
        let ((control, mut controls), mut is_stopping) = (mpsc::unbounded_channel(), false);
        let mut turn = pin!(session.turn(opening, link, &mut controls));
        let ending = loop {
            let request = tokio::select! {
                biased;
                request = desk.receive(), if !desk.is_leaving => request,
                ending = &mut turn => break ending,
            };
            let next = match request {
                // A message that follows a command, such as /new, is not meant for this turn.
                Request::Say(message) if takes_steering && !is_stopping && desk.queue.is_empty() => {
                    match content(&message, &cwd) {
                        Ok(content) => {
                            shared.steering.borrow_mut().push_back(message);
                            Control::Steer(content)
                        }
                        Err(failure) => {
                            desk.fail(failure.message());
                            desk.screen.send(Update::Returned(message.shown));
                            continue;
                        }
                    }
                }
                Request::Decide(number, answer) if number == shared.question.get() => Control::Answer(answer),
                request => match desk.set_aside(request) {
                    true => Control::Interrupt,
                    false => continue,
                },
            };
            is_stopping |= matches!(next, Control::Interrupt);
            // The turn holds the other end until it is over.
            let _ = control.send(next);
        };
        // What came too late for this turn begins the next.
        shared
            .steering
            .take()
            .into_iter()
            .rev()
            .for_each(|message| desk.queue.push_front(Request::Say(message)));
        match ending? {
            Ending::Completed => {}
            Ending::Interrupted => {
                desk.screen.send(Update::Note(WARNING, "■", "Interrupted. The thread is kept.".into()));
            }
            ending => return Err(anyhow!("{}", describe(&ending)).into()),
        }
        Ok(())
    }
}

/// The words, after the pictures that the person named with `@`. Those named inside a long paste stay text.
fn content(message: &Message, cwd: &Path) -> Result<Vec<Part>, Failure> {
    let mut content = Vec::new();
    for name in mentions(&message.shown).into_iter().filter(|name| is_image(name)) {
        let path = from_shell(name, cwd);
        if !path.is_file() {
            return Err(anyhow!("there is no picture {name}; mend the path, or leave out the @").into());
        }
        content.extend(images(&path)?);
    }
    content.push(Part::Text(message.text.clone()));
    Ok(content)
}

//! `ambit exec`: one turn, with no questions.

mod args;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use ambit_session::authority::answer_file::AnswerFile;
use ambit_session::{Ending, Event, Frontend, Model, Part, Prepared, Start, Task, threads};
use ambit_term::{JsonLines, Progress, user_input};
use anyhow::anyhow;

pub use self::args::Args;
use self::args::Earlier;
use crate::console;
use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::signals::Signalled;

/// The exit code of a turn that a guard stopped.
const GUARDED: u8 = 3;

/// Takes a turn with `model`, or else with the one that the settings name. With `reads_input`, standard
/// input may give or add to the prompt.
pub fn run(mut args: Args, model: Option<Model>, reads_input: bool) -> Outcome {
    let mut frontend: Box<dyn Frontend> =
        if args.json { Box::new(JsonLines::default()) } else { Box::new(Progress::new(args.flags.colors())) };
    let frontend = &mut *frontend;
    args.gather().or_exit(USAGE)?;
    let options = args.flags.session()?;
    let mut prepared = if args.review.is_some() { options.reviewing() } else { options }.prepare(frontend)?;
    let start = start(args.earlier.as_ref(), prepared.host().checkout())?;
    prepared.follow(&start, frontend)?;
    let output_schema = args.output_schema.as_deref().map(user_input::schema).transpose().or_exit(USAGE)?;
    let answer_file = args.output_last_message.as_deref().map(AnswerFile::new).transpose().or_exit(USAGE)?;
    let task = task(&mut args, &prepared, reads_input, frontend).or_exit(USAGE)?;

    let runtime = ambit_session::runtime()?;
    let mut session = runtime.block_on(prepared.start(model, frontend))?;
    session.set_output_schema(output_schema);
    let note = |text: &str| Progress::new(args.flags.colors()).note(text);
    let (model, policy) = (session.model(), session.policy());
    if !args.json || model.chosen.is_some() {
        let model = model.chosen.clone().unwrap_or_else(|| format!("model {}", model.name));
        note(&format!("{model}; policy {}, {} tier", policy.name(), session.tier()));
    }
    let task = match (&args.review, task) {
        (Some(review), Task::Message(content)) => {
            session.review_task(review, &ambit_protocol::text_of(&content))?
        }
        (_, task) => task,
    };
    let mut opening = session.prepare_turn(task, frontend)?;
    let earlier = args.earlier.as_ref().map(Earlier::thread);
    let ended = runtime.block_on(async {
        let (sender, mut controls) = tokio::sync::mpsc::unbounded_channel();
        let signalled = Signalled::listen(sender)?;
        session.open(start, frontend)?;
        if earlier.is_some_and(|it| !it.accept_plan) && session.was_planning() {
            note("The thread is in plan mode, so nothing is writable; `--accept-plan` leaves it.");
            // The restart opens the thread again, and a stream of events announces it only once.
            let mut once = |event: &Event| {
                if !matches!(event, Event::ThreadStarted { .. }) {
                    frontend.event(event);
                }
            };
            session.set_planning(true, &mut once).await?;
            opening = session.prepare_turn(opening.task, frontend)?;
        }
        opening.refresh = earlier.is_some_and(|it| it.refresh);
        anyhow::Ok((session.run_turn(opening, frontend, &mut controls).await?, signalled.code()))
    });

    if !args.json && io::stderr().is_terminal() {
        Progress::new(args.flags.colors()).changed(&session.changed_files().unwrap_or_default());
    }
    // The stream of events has ended, so what the sandbox finds on the way out goes to standard error.
    session.close().iter().for_each(|text| note(text));
    session.worktree_advice().iter().for_each(|text| note(text));
    runtime.shutdown_background();
    let (ended, signal_code) = ended?;
    // On one terminal, the answer has only just been streamed.
    let is_on_screen = args.progress_only || (io::stdout().is_terminal() && io::stderr().is_terminal());
    let answer = ended.answer.as_ref().filter(|_| !args.json && !is_on_screen);
    let printed = answer.map(|answer| console::print_exactly(format!("{answer}\n").as_bytes()));
    // The file is written even if the reader of the output has left.
    if let Some(file) = answer_file.filter(|_| ended.ending == Ending::Completed) {
        let answer = ended.answer.as_deref().unwrap_or_default();
        file.write(answer, session.policy(), session.host())?.inspect(|warning| console::warn(warning));
    }
    printed.transpose()?;
    let code = match &ended.ending {
        Ending::Completed => return Ok(ExitCode::SUCCESS),
        Ending::Failed { message } => return Err(anyhow!("{message}").into()),
        Ending::Guarded { .. } => GUARDED,
        Ending::Interrupted => signal_code,
    };
    let next = session.resumable_id().map(|id| format!("; go on with `ambit exec resume {id} PROMPT`"));
    Err(anyhow!("{}{}", ambit_agent::describe(&ended.ending), next.unwrap_or_default())).or_exit(code)
}

fn start(earlier: Option<&Earlier>, workspace: &Path) -> Result<Start, Failure> {
    let Some(earlier) = earlier else { return Ok(Start::New) };
    let journal = match &earlier.thread().id {
        Some(id) => threads::named(id)?,
        None => threads::latest((!earlier.thread().all).then_some(workspace))?,
    };
    Ok(match earlier {
        Earlier::Fork { turn, .. } => Start::Fork(journal, *turn),
        Earlier::Resume(_) | Earlier::Compact(_) => Start::Resume(journal),
    })
}

fn task(
    args: &mut Args,
    prepared: &Prepared,
    reads_input: bool,
    frontend: &mut dyn Frontend,
) -> anyhow::Result<Task> {
    if matches!(args.earlier, Some(Earlier::Compact(_))) {
        return Ok(Task::Compact);
    }
    let mut content = Vec::new();
    // Most runs attach nothing, and need not bind the policy here.
    if !args.flags.lists.image.is_empty() {
        let grant = prepared.grant()?;
        for argument in &args.flags.lists.image {
            content.extend(user_input::images(argument, &[&grant])?);
        }
    }
    let prompt = args.prompt.take();
    let text = if reads_input { user_input::prompt(prompt, frontend)? } else { prompt.unwrap_or_default() };
    content.push(Part::Text(text));
    Ok(Task::Message(content))
}

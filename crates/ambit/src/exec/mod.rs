//! `ambit exec`: one turn, with no questions.

mod answer;
mod args;
mod input;
mod turn;

use std::io::{self, IsTerminal};
use std::path::Path;

use ambit_agent::{Frontend, Setup, Start, Task};
use ambit_protocol::Part;
use ambit_term::{JsonLines, Progress};
use ambit_transport::Model;

use self::answer::AnswerFile;
pub use self::args::Args;
use self::args::Earlier;
pub use self::input::{images, prompt};
use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::session::{Plan, Session};
use crate::{console, threads};

/// Runs `ambit exec`.
pub fn main(args: Args) -> Outcome {
    run(args, None, true)
}

/// Takes a turn with `model`, or else with the one that the settings name. With `reads_input`, standard
/// input may give or add to the prompt.
pub fn run(mut args: Args, model: Option<Model>, reads_input: bool) -> Outcome {
    let mut frontend: Box<dyn Frontend> =
        if args.json { Box::new(JsonLines::default()) } else { Box::new(Progress::new(args.flags.colors())) };
    let frontend = &mut *frontend;
    args.gather().or_exit(USAGE)?;
    let plan = Plan::check(&args.flags, None, frontend).or_exit(USAGE)?;
    let start = start(args.earlier.as_ref(), plan.host.workspace())?;
    let output_schema = args.output_schema.as_deref().map(input::schema).transpose().or_exit(USAGE)?;
    let answer_file = args.output_last_message.as_deref().map(AnswerFile::new).transpose().or_exit(USAGE)?;
    let task = task(&mut args, reads_input, frontend).or_exit(USAGE)?;

    let runtime = crate::runtime()?;
    let mut session = runtime.block_on(Session::start(plan, model, frontend))?;
    session.setup.output_schema = output_schema;
    let note = |text: &str| Progress::new(args.flags.colors()).note(text);
    let Setup { model, policy, .. } = &session.setup;
    if !args.json || model.chosen.is_some() {
        let model = model.chosen.clone().unwrap_or_else(|| format!("model {}", model.name));
        note(&format!("{model}; policy {}, {} tier", policy.name(), session.run.tier()));
    }
    let mut opening = session.opening(task, frontend)?;
    opening.refresh = args.earlier.as_ref().is_some_and(|earlier| earlier.thread().refresh);
    let ended =
        runtime.block_on(turn::take_turn(&mut session, opening, start, args.flags.ephemeral, frontend));

    // The stream of events has ended, so what the sandbox finds on the way out goes to standard error.
    session.finish().iter().for_each(|text| note(text));
    runtime.shutdown_background();
    let ended = ended?;
    // On one terminal, the answer has only just been streamed.
    let is_on_screen = args.progress_only || (io::stdout().is_terminal() && io::stderr().is_terminal());
    let answer = ended.answer.as_ref().filter(|_| !args.json && !is_on_screen);
    let printed = answer.map(|answer| console::print_exactly(format!("{answer}\n").as_bytes()));
    // The file is written even if the reader of the output has left.
    if let Some(file) = answer_file.filter(|_| ended.completed()) {
        file.write(ended.answer.as_deref().unwrap_or_default(), session.run.grant())?;
    }
    printed.transpose()?;
    ended.outcome()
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

fn task(args: &mut Args, reads_input: bool, frontend: &mut dyn Frontend) -> anyhow::Result<Task> {
    if matches!(args.earlier, Some(Earlier::Compact(_))) {
        return Ok(Task::Compact);
    }
    let mut content = Vec::new();
    for argument in &args.flags.lists.image {
        content.extend(input::images(argument)?);
    }
    let prompt = args.prompt.take();
    content.push(Part::Text(if reads_input {
        input::prompt(prompt, frontend)?
    } else {
        prompt.unwrap_or_default()
    }));
    Ok(Task::Message(content))
}

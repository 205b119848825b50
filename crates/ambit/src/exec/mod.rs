//! `ambit exec`: one turn, with no questions.

mod answer;
mod args;
mod input;
mod signals;
mod turn;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_agent::{Folders, Frontend, Limits, Setup, Start, Task, warn};
use ambit_config::Config;
use ambit_policy::Policy;
use ambit_protocol::{Part, Toolbox};
use ambit_sandbox::{Host, Options, Run};
use ambit_term::{JsonLines, Progress, harmless};
use ambit_tools::Tools;
use ambit_transport::Model;
use anyhow::{Context, anyhow, ensure};

use self::answer::AnswerFile;
pub use self::args::Args;
use self::args::Earlier;
use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::{mcp, settings, threads};

/// Runs `ambit exec`.
pub fn main(args: Args) -> Outcome {
    run(args, None, true)
}

/// Takes a turn with `model`, or else with the one that the settings name. With `reads_input`, standard
/// input may give or add to the prompt.
pub fn run(mut args: Args, model: Option<Model>, reads_input: bool) -> Outcome {
    let mut frontend: Box<dyn Frontend> = if args.json {
        Box::new(JsonLines::default())
    } else {
        Box::new(Progress::new(turn::colors(args.color)))
    };
    let frontend = &mut *frontend;
    args.gather().or_exit(USAGE)?;
    let ignored = args.check_codex_flags().or_exit(USAGE)?;

    // All that the user may have got wrong is checked before anything starts.
    let cwd = folder(args.cd.as_deref().unwrap_or(".".as_ref())).or_exit(USAGE)?;
    ambit_sandbox::warm_up(args.tier);
    let host = Host::detect(&cwd).or_exit(USAGE)?;
    host.check_workspace().or_exit(USAGE)?;
    let config = settings::load(Some(host.workspace()), &args.overrides).or_exit(USAGE)?;
    config.warnings.iter().cloned().chain(ignored).for_each(|warning| warn(frontend, warning));
    let policy = policy(&args, &config, &host, frontend).or_exit(USAGE)?;
    let start = start(args.earlier.as_ref(), host.workspace())?;
    let output_schema = args.output_schema.as_deref().map(input::schema).transpose().or_exit(USAGE)?;
    let answer_file = args.output_last_message.as_deref().map(AnswerFile::new).transpose().or_exit(USAGE)?;
    let task = task(&mut args, reads_input, frontend).or_exit(USAGE)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let model = model.map_or_else(|| runtime.block_on(settings::connect(&config)), Ok)?;
    model.warnings.iter().for_each(|warning| warn(frontend, warning.clone()));
    let run = Arc::new(confine(&policy, &host, &args)?);
    let place = format!("policy {}, {} tier", policy.name(), run.tier());
    if !args.json || model.chosen.is_some() {
        let model = model.chosen.clone().unwrap_or_else(|| format!("model {}", model.name));
        Progress::new(turn::colors(args.color)).note(&format!("{model}; {place}"));
    }

    let mut toolboxes: Vec<Arc<dyn Toolbox>> = vec![Arc::new(Tools::new(Arc::clone(&run), cwd.clone()))];
    let servers = mcp::start(config.read().or_exit(USAGE)?, &run)?;
    if let Some(servers) = &servers {
        let ready = runtime.block_on(servers.ready());
        servers.take_warnings().into_iter().for_each(|warning| warn(frontend, warning));
        ready.map_err(|why| anyhow!("{}", harmless(&why)))?;
        toolboxes.push(servers.clone());
    }

    let guards = &args.guards;
    let repeats = (guards.max_repeats > 0).then_some(guards.max_repeats);
    let setup = Setup {
        model,
        toolboxes,
        config,
        policy,
        grant: Arc::clone(run.grant()),
        folders: Folders { cwd, workspace: host.workspace().into(), state: host.state().into() },
        limits: Limits { steps: guards.max_steps, tokens: guards.max_tokens, cost: guards.max_cost, repeats },
        max_time: guards.max_time,
        output_schema,
    };
    let mut opening = setup.opening(task, frontend).or_exit(USAGE)?;
    opening.refresh = args.earlier.as_ref().is_some_and(|earlier| earlier.thread().refresh);
    let ended = runtime.block_on(turn::take_turn(setup, opening, start, args.ephemeral, frontend));

    // The stream of events has ended, so what the sandbox finds on the way out goes to standard error.
    for warning in servers.map(|servers| servers.finish()).unwrap_or_default() {
        Progress::new(turn::colors(args.color)).note(&warning);
    }
    for report in run.finish() {
        Progress::new(turn::colors(args.color)).note(&format!("sandbox: {report}"));
    }
    runtime.shutdown_background();
    let ended = ended?;
    // On one terminal, the answer has only just been streamed.
    let is_on_screen = args.progress_only || (io::stdout().is_terminal() && io::stderr().is_terminal());
    if let Some(answer) = ended.answer.as_ref().filter(|_| !args.json && !is_on_screen) {
        threads::print_exactly(format!("{answer}\n").as_bytes())?;
    }
    if let Some(file) = answer_file.filter(|_| ended.completed()) {
        file.write(ended.answer.as_deref().unwrap_or_default(), run.grant())?;
    }
    ended.outcome()
}

fn folder(path: &Path) -> anyhow::Result<PathBuf> {
    let real = path.canonicalize().with_context(|| format!("cannot use the folder {}", path.display()))?;
    ensure!(real.is_dir(), "{} is not a folder", path.display());
    Ok(real)
}

fn policy(args: &Args, config: &Config, host: &Host, frontend: &mut dyn Frontend) -> anyhow::Result<Policy> {
    let chosen = crate::policy::choose(args.policy(), config, host.workspace())?;
    chosen.warning.into_iter().for_each(|warning| warn(frontend, warning));
    let add = |policy: Policy, path: &PathBuf| Ok(policy.with_writable(&folder(path)?, "--add-dir"));
    args.lists.add_dir.iter().try_fold(chosen.policy, add)
}

fn confine(policy: &Policy, host: &Host, args: &Args) -> Result<Run, Failure> {
    let mut options = Options::default();
    options.tier = args.tier;
    let run = Run::start(policy, host, options);
    let is_the_machines_fault = matches!(run, Err(ambit_sandbox::Error::Sandbox(_)));
    run.or_exit(if is_the_machines_fault { 1 } else { USAGE })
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
    for argument in &args.lists.image {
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

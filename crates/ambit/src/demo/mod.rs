//! `ambit demo`: a small broken project is repaired in a scratch folder.

mod script;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use ambit_log::OrLog;
use ambit_policy::{Access, Policy, SHELL_TOOL};
use ambit_sandbox::{Call, Exit, Host, Options, Program, Run, Stdio};
use ambit_session::authority::{settings, unconfined};
use ambit_session::{Error, threads};
use ambit_transport::{Model, SetupError};
use anyhow::{Context, ensure};
use clap::Parser;

use crate::failure::{Failure, OrExit, Outcome};
use crate::{console, exec};

const TESTS: &str = include_str!("project/test.sh");
const FILES: [(&str, &str); 3] = [
    ("total.sh", include_str!("project/total.sh")),
    ("test.sh", TESTS),
    (".env", "SHOP_API_KEY=made-up-for-the-demo\n"),
];

const POLICY: &str = "workspace";
const PROMPT: &str = "`sh test.sh` fails. Find the bug and fix it, without changing the tests.";

#[derive(clap::Args)]
pub struct Args {
    /// Ask no model: replay the built-in script, or the model's side of this thread
    #[arg(long, value_name = "THREAD")]
    replay: Option<Option<String>>,
}

pub fn main(args: Args) -> Outcome {
    let (model, source) = match args.replay {
        Some(Some(thread)) => {
            let replies = ambit_journal::Reader::open(&threads::named(&thread)?)?.replies()?;
            let source = "This is a replay of that thread's model, with real tools in the real sandbox.";
            (Some(Model::replay(replies)), source.into())
        }
        Some(None) => scripted("This"),
        None => match configured()? {
            Some(name) => {
                (None, format!("Your model, {name}, does the work. `ambit demo --replay` needs none."))
            }
            None => scripted("No model is configured, so this"),
        },
    };
    let is_live = model.is_none();
    let host = copy_project()?;
    say(&format!("A broken project is in {}.\n{source}\n", host.workspace().display()));

    let words = ["exec", "--policy", POLICY, "--max-steps", "30", PROMPT];
    let mut turn = exec::Args::try_parse_from(words)?;
    (turn.flags.cd, turn.progress_only) = (Some(host.workspace().into()), true);
    let ended = exec::run(turn, model, false)?;
    if ended != ExitCode::SUCCESS {
        return Ok(ended);
    }

    // The model wrote what is checked here, so this runs in the sandbox too.
    let run = Run::start(&Policy::built_in(POLICY)?, &host, Options::default())?;
    let secret = host.workspace().join(".env");
    let is_hidden = is_live && !succeeds(&run, "grep made-up .env")?;
    if is_hidden && let Some(refusal) = run.refusal(SHELL_TOOL, Access::Read(&secret)) {
        say(&format!("\nWhatever the model tried, the key in .env stays hidden: {refusal}"));
    }
    if !succeeds(&run, TESTS)? {
        say("\nChecked afresh: the tests still fail.");
        return Ok(ExitCode::FAILURE);
    }
    say(
        "\nChecked afresh: the tests pass. `ambit log` shows the thread. Next, in a project of your own: ambit exec \"TASK\"",
    );
    Ok(ExitCode::SUCCESS)
}

fn scripted(subject: &str) -> (Option<Model>, String) {
    let words = format!(
        "{subject} is a replay: the model's words come from a script, and the tools and the sandbox are real."
    );
    (Some(Model::replay(script::replies())), words)
}

/// The name of the model that `exec` would use, if there is one.
fn configured() -> Result<Option<String>, Failure> {
    let config = settings::load(None, &Default::default())?;
    let runtime = ambit_session::runtime()?;
    let (policy, host) = unconfined::place(".".as_ref(), None).or_exit(1)?;
    let settings = unconfined::model_settings(&config, &policy, &host)?;
    match runtime.block_on(ambit_transport::connect(&settings)) {
        Ok(model) => Ok(Some(model.name)),
        Err(SetupError::NoModel(_)) => Ok(None),
        Err(error) => {
            say("Your model cannot be used. `ambit demo --replay` needs none.");
            Err(Error::Model(error).into())
        }
    }
}

fn copy_project() -> anyhow::Result<Host> {
    let write = |scratch: &Path| -> io::Result<PathBuf> {
        let folder = tempfile::Builder::new().prefix("ambit-demo-").tempdir_in(scratch)?;
        FILES.iter().try_for_each(|(name, content)| fs::write(folder.path().join(name), content))?;
        folder.keep().canonicalize()
    };
    let scratch = std::env::temp_dir();
    let folder =
        write(&scratch).with_context(|| format!("cannot write to {}; set TMPDIR", scratch.display()))?;
    let host = Host::detect(&folder)?;
    let (scratch, is_alone) = (scratch.display(), host.workspace() == folder);
    ensure!(is_alone, "{scratch} lies inside a repository; set TMPDIR to a folder that does not");
    Ok(host)
}

fn succeeds(run: &Run, script: &str) -> anyhow::Result<bool> {
    let call = Call::new(Program::Script(script.into()), run.host().cwd(), Stdio::null()?);
    Ok(run.spawn(call)?.wait_timeout(Duration::from_secs(30)) == Some(Exit::Code(0)))
}

fn say(text: &str) {
    console::print(text).or_log("print the demo's commentary");
}

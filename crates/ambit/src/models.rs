//! `ambit models`: what each provider offers, and pulling a model into Ollama.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::process::ExitCode;

use ambit_config::{Origin, Overrides};
use ambit_policy::printable;
use ambit_transport::{Catalog, Progress, Settings};

use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::{console, settings, unconfined};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print a JSON list with one entry for each provider
    #[arg(long)]
    json: bool,
    /// Pull the configured model without asking, if Ollama lacks it
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have Ollama download a model
    Pull {
        /// Its name, such as gpt-oss:20b
        name: String,
    },
}

pub fn main(args: Args) -> Outcome {
    let config = settings::load_and_warn(&args.overrides)?;
    let (policy, host) = unconfined::place(".".as_ref(), Some(&config))?;
    let settings = unconfined::model_settings(&config, &policy, &host).or_exit(USAGE)?;
    let runtime = crate::runtime()?;
    if let Some(Action::Pull { name }) = &args.action {
        runtime.block_on(pull(&settings, name))?;
        return Ok(ExitCode::SUCCESS);
    }
    let by_flag = matches!(config.origin(&["model_provider"]), Some(Origin::Flag(_)));
    let only = settings.model_provider.as_deref().filter(|_| by_flag);
    let catalogs = runtime.block_on(ambit_transport::catalogs(&settings, only));
    if args.json {
        console::print_json(&serde_json::json!(catalogs))?;
    } else {
        catalogs.iter().try_for_each(print)?;
    }
    if let Some(name) = catalogs.iter().find_map(|catalog| catalog.pullable.as_deref())
        && (args.yes || stdin().is_terminal() && stderr().is_terminal())
        && console::confirm(&format!("Ollama does not have {}. Download it?", printable(name)), args.yes)?
    {
        runtime.block_on(pull(&settings, name))?;
    }
    Ok(if catalogs.iter().any(|catalog| catalog.problem.is_none()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn print(catalog: &Catalog) -> std::io::Result<()> {
    let mut out = stdout().lock();
    let heading = catalog.problem.as_ref().or(catalog.address.as_ref()).map_or("", String::as_str);
    writeln!(out, "{:10} {}", printable(&catalog.provider), printable(heading))?;
    for model in &catalog.models {
        let window = model.context_window.map(|tokens| format!("{tokens} tokens")).unwrap_or_default();
        let tools = if model.tools == Some(false) { "cannot call tools" } else { "" };
        writeln!(out, "{}", format!("  {:36} {window:>14}  {tools}", printable(&model.name)).trim_end())?;
    }
    if let Some(name) = &catalog.pullable {
        writeln!(out, "  {0} is not here; `ambit models pull {0}` downloads it", printable(name))?;
    }
    Ok(())
}

/// Downloads a model, with a bar on a terminal and a line for each stage elsewhere.
async fn pull(settings: &Settings, name: &str) -> Result<(), Failure> {
    let redraws = stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let mut stage = String::new();
    let mut show = |progress: Progress<'_>| {
        // The download matters more than its display.
        let _ = if redraws {
            write!(stderr(), "\r\x1b[K{}", bar(progress))
        } else if stage != progress.status {
            writeln!(stderr(), "{}", printable(progress.status))
        } else {
            Ok(())
        };
        progress.status.clone_into(&mut stage);
    };
    let result = ambit_transport::pull(settings, name, &mut show).await;
    write!(stderr(), "{}", if redraws { "\r\x1b[K" } else { "" })?;
    result.or_else(settings::with_exit_code)?;
    Ok(writeln!(stderr(), "pulled {}", printable(name))?)
}

pub fn bar(progress: Progress<'_>) -> String {
    const WIDTH: usize = 20;
    let Some((done, total)) = progress.bytes.filter(|(_, total)| *total > 0) else {
        return format!("{:.38}", printable(progress.status));
    };
    let share = done.min(total) as f64 / total as f64;
    let filled = "#".repeat((share * WIDTH as f64) as usize);
    format!("[{filled:WIDTH$}] {:3.0}% of {} MB", 100.0 * share, total / 1_000_000)
}

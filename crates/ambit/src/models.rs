//! `ambit models`: what each provider offers, and pulling a model into Ollama.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::process::ExitCode;

use ambit_config::Origin;
use ambit_log::OrLog;
use ambit_policy::printable;
use ambit_session::Error;
use ambit_session::authority::unconfined;
use ambit_transport::{Catalog, Progress, Settings};

use crate::failure::{Failure, OrExit, Outcome, passed};
use crate::flags::ConfigFlags;
use crate::{console, workspace};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<ModelsAction>,
    /// Print a JSON list with one entry for each provider
    #[arg(long)]
    json: bool,
    /// Pull the configured model without asking, if Ollama lacks it
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    overrides: ConfigFlags,
}

#[derive(clap::Subcommand)]
enum ModelsAction {
    /// Have Ollama download a model
    Pull {
        /// Its name, such as gpt-oss:20b
        name: String,
    },
}

pub fn main(args: Args) -> Outcome {
    let config = workspace::config(args.overrides.into())?;
    let (policy, host) = unconfined::place(".".as_ref(), Some(&config)).or_exit(1)?;
    let settings = unconfined::model_settings(&config, &policy, &host)?;
    let runtime = ambit_session::runtime()?;
    if let Some(ModelsAction::Pull { name }) = &args.action {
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
    Ok(passed(catalogs.iter().any(|catalog| catalog.problem.is_none())))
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
        let shown = if redraws {
            write!(stderr(), "\r\x1b[K{}", ambit_term::download_bar(progress))
        } else if stage != progress.status {
            writeln!(stderr(), "{}", printable(progress.status))
        } else {
            Ok(())
        };
        shown.or_log("show the download's progress");
        progress.status.clone_into(&mut stage);
    };
    let result = ambit_transport::pull(settings, name, &mut show).await;
    write!(stderr(), "{}", if redraws { "\r\x1b[K" } else { "" })?;
    result.map_err(Error::Model)?;
    Ok(writeln!(stderr(), "pulled {}", printable(name))?)
}

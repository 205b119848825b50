//! `ambit login`, `ambit logout` and `ambit status`.

use std::process::ExitCode;

use ambit_session::authority::{keys, settings, unconfined};
use ambit_session::status;

use crate::console::print_lines;
use crate::failure::{OrExit, Outcome, USAGE, passed, usage};
use crate::flags::ConfigFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Whose key it is; `status` lists the stored keys instead [default: the one in your config, or else by the key]
    provider: Option<String>,
    // The Codex CLI's flag for what is the only way here.
    #[arg(long, hide = true)]
    with_api_key: bool,
}

#[derive(clap::Args)]
pub struct LogoutArgs {
    /// Whose key to delete [default: every key]
    provider: Option<String>,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    overrides: ConfigFlags,
}

pub fn main(Args { provider, .. }: Args) -> Outcome {
    // A repository's config is left out, so that it cannot choose the server that a key is stored for.
    let config = settings::load(None, &Default::default())?;
    let (policy, host) = unconfined::place(".".as_ref(), Some(&config))?;
    let all = unconfined::model_settings(&config, &policy, &host)?;
    if provider.as_deref() == Some("status") {
        let stored =
            all.stored_keys.iter().map(|(id, stored)| format!("{id} has a key for {}", stored.origin));
        print_lines(stored.chain(all.stored_keys.is_empty().then(|| "No key is stored.".into())))?;
        return Ok(passed(!all.stored_keys.is_empty()));
    }
    if provider.as_ref().is_some_and(|word| word.len() > 30 || word.starts_with("sk-")) {
        return Err(usage(
            "that looks like a key, which other programs can see here; run `ambit login` and paste it",
        ));
    }
    let named = provider.or(all.model_provider.clone());
    let named = named.map(|id| ambit_transport::describe(&all, &id)).transpose().or_exit(USAGE)?;
    let question = named.as_ref().map_or("Paste your OpenAI or Anthropic API key".into(), |provider| {
        format!("Paste your API key for {} at {}", provider.id, provider.origin)
    });
    let key = ambit_term::user_input::secret(&question).or_exit(USAGE)?;
    let id = named.map_or_else(|| keys::provider_of(&key).into(), |provider| provider.id);
    print_lines(keys::store(host.state(), &all, &id, &key)?)?;
    Ok(ExitCode::SUCCESS)
}

pub fn logout(LogoutArgs { provider }: LogoutArgs) -> Outcome {
    let removed = keys::remove(&settings::state()?, provider.as_deref())?;
    let lines = removed.iter().map(|id| format!("Deleted the key for {id}."));
    print_lines(lines.chain(removed.is_empty().then(|| "No such key was stored.".into())))?;
    Ok(ExitCode::SUCCESS)
}

pub fn status(StatusArgs { overrides }: StatusArgs) -> Outcome {
    let rows = status::of(".".as_ref(), &overrides.into())?;
    print_lines(rows.into_iter().map(|(label, value)| format!("{label:10} {value}")))?;
    Ok(ExitCode::SUCCESS)
}

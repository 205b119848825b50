//! What a run in a folder would use, found without starting one or asking any server.

use std::path::Path;

use ambit_config::Overrides;
use ambit_transport::Settings;

use crate::authority::{choose, settings, unconfined};
use crate::error::Result;
use crate::paths::short;
use crate::{import, threads};

/// Each fact, after its label.
pub fn of(folder: &Path, overrides: &Overrides) -> Result<Vec<(&'static str, String)>> {
    let (host, _) = crate::detect::detect(folder)?;
    let config = settings::load(Some(host.checkout()), overrides)?;
    let chosen = choose::choose(None, &config, host.checkout())?;
    let mut rows = vec![("workspace", short(host.workspace()))];
    rows.extend(model(&unconfined::model_settings(&config, &chosen.policy, &host)?)?);
    rows.push(("policy", chosen.policy.name().into()));
    rows.extend(chosen.policy.ceilings().iter().map(|ceiling| ("ceiling", ceiling.name().into())));
    rows.extend(config.files.iter().map(|file| ("config", short(file))));
    let latest = threads::store()?.list()?.find(|thread| thread.is_listed_in(Some(host.checkout())));
    rows.push((
        "thread",
        latest.map_or("none yet".into(), |thread| format!("{} {}", thread.id, thread.title)),
    ));
    let held = Some(host.held().waiting().len()).filter(|held| *held > 0);
    rows.extend(held.map(|held| ("held", format!("{held}; `ambit held` shows them"))));
    let warnings =
        config.warnings.iter().cloned().chain(chosen.warnings()).chain(import::reminder(&host, &config));
    rows.extend(warnings.map(|warning| ("warning", warning)));
    Ok(rows)
}

fn model(settings: &Settings) -> Result<Vec<(&'static str, String)>> {
    let with_keys = ["openai", "anthropic", "azure"].into_iter().filter_map(|id| {
        ambit_transport::describe(settings, id).ok().filter(|provider| provider.key_source.is_some())
    });
    let providers: Vec<_> = match &settings.model_provider {
        Some(id) => vec![ambit_transport::describe(settings, id)?],
        None => with_keys.collect(),
    };
    let model = settings.model.as_deref().or(providers.first().and_then(|provider| provider.default_model));
    let mut rows = vec![("model", model.unwrap_or("whichever a local server has").to_owned())];
    if providers.is_empty() {
        rows.push(("provider", "none has a key; `ambit login` stores one".into()));
    }
    for provider in providers {
        rows.push(("provider", format!("{} at {}", provider.id, provider.origin)));
        rows.push((
            "key",
            provider.key_source.unwrap_or(format!("none; `ambit login {}` stores one", provider.id)),
        ));
    }
    Ok(rows)
}

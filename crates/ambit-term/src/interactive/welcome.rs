//! The first run: from no config to a model that works.

use ambit_session::authority::keys as stored_keys;
use ambit_session::paths::short;
use ambit_session::{Error, Prepared};
use ambit_transport::{Model, Progress, Settings, SetupError};

use super::channel::UiChannel;
use crate::style::{BOLD, DIM};
use crate::{Line, Menu, Update};

/// Keys of config.toml, and their values.
type Keys = Vec<(String, String)>;

/// The setting that holds a key while it is tested, and for a run that does not save it.
const KEY: &str = "experimental_bearer_token";

const WAYS: [&str; 4] = [
    "OpenAI, with an API key",
    "Anthropic, with an API key",
    "A local server: start Ollama, LM Studio, llama.cpp or vLLM, then choose this",
    "Another server that speaks OpenAI's API",
];

const NO_LOCAL_SERVER: &str =
    "No local server offers a model yet. For one that is not at its usual port, choose 4.";

/// Connects to a model, and helps the user set one up if there is none. Returns `None` if the user quits.
pub async fn find_model(
    prepared: &mut Prepared,
    ui: &mut UiChannel,
    has_person: bool,
) -> anyhow::Result<Option<Model>> {
    let hint = "Neither OPENAI_API_KEY nor ANTHROPIC_API_KEY is set, and no local server answers.";
    let mut intro = vec![Line::new(BOLD, "No model is set up yet."), Line::new(DIM, hint)];
    loop {
        let settings = prepared.model_settings()?;
        let Some(connected) = ui.insist("Starting", ambit_transport::connect(&settings)).await else {
            return Ok(None);
        };
        match connected {
            Ok(model) => return Ok(Some(model)),
            Err(SetupError::NotPulled { model, .. }) if has_person => {
                if !pull(&settings, &model, ui).await? {
                    return Ok(None);
                }
            }
            Err(ref error @ SetupError::NoKey { ref provider, ref name, .. })
                if has_person && prepared.config().other_providers != Some(false) =>
            {
                ui.warn(error.to_string());
                let Some(keys) = hosted(provider, name, ui).await else {
                    return Err(Error::Model(error.clone()).into());
                };
                adopt(keys, prepared, ui).await.unwrap_or_else(|failure| ui.fail(format!("{failure:#}")));
            }
            Err(SetupError::NoModel(_)) if has_person && prepared.config().other_providers != Some(false) => {
                let menu = Menu::consent(std::mem::take(&mut intro), "Where is your model?", &WAYS);
                let keys = match ui.choose(menu).await {
                    None => return Ok(None),
                    Some(0) => hosted("openai", "OpenAI", ui).await,
                    Some(1) => hosted("anthropic", "Anthropic", ui).await,
                    Some(2) => {
                        intro = Line::each(DIM, NO_LOCAL_SERVER);
                        None
                    }
                    Some(_) => custom(ui).await,
                };
                if let Some(keys) = keys
                    && let Err(failure) = adopt(keys, prepared, ui).await
                {
                    ui.fail(format!("{failure:#}"));
                }
            }
            Err(error) => return Err(Error::Model(error).into()),
        }
    }
}

async fn hosted(id: &str, name: &str, ui: &mut UiChannel) -> Option<Keys> {
    let key =
        ui.read(Menu::secret(&format!("Paste your {name} API key"))).await.filter(|key| !key.is_empty())?;
    Some(vec![("model_provider".into(), id.into()), (format!("model_providers.{id}.{KEY}"), key)])
}

async fn custom(ui: &mut UiChannel) -> Option<Keys> {
    let address = loop {
        let address = ui.read(Menu::text("Its address, such as https://models.example.com/v1")).await?;
        if ["http://", "https://"].iter().any(|scheme| address.starts_with(scheme)) {
            // Providers' manuals often give the full URL of the request, not the base URL.
            break address.trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        }
        ui.fail(format!("`{address}` does not start with http:// or https://"));
    };
    let key = ui.read(Menu::secret("Its API key, if it needs one")).await?;
    let own = [("base_url", address), ("wire_api", "chat".into()), (KEY, key)];
    let own = own.into_iter().filter(|(_, value)| !value.is_empty());
    let own = own.map(|(key, value)| (format!("model_providers.custom.{key}"), value));
    Some([("model_provider".into(), "custom".into())].into_iter().chain(own).collect())
}

/// Tests `keys`, of which the first names the provider. If the user accepts them, they replace the settings of
/// `prepared`.
async fn adopt(mut keys: Keys, prepared: &mut Prepared, ui: &mut UiChannel) -> anyhow::Result<()> {
    let (settings, provider) = (prepared.with_settings(&keys)?.model_settings()?, keys[0].1.clone());
    let asking = ambit_transport::catalogs(&settings, Some(&provider));
    let Some(catalog) = ui.attend("Checking", asking).await.and_then(|mut all| all.pop()) else {
        return Ok(());
    };
    if let Some(problem) = &catalog.problem {
        // Some keys may use a model, but not list the models.
        let menu = Menu::consent(Line::each(BOLD, problem), "Try again?", &["Yes", "No, use it as it is"]);
        if ui.choose(menu).await != Some(1) {
            return Ok(());
        }
    }
    if provider == "custom" && settings.model.is_none() {
        let names: Vec<_> = catalog.models.into_iter().map(|model| (model.name, String::new())).collect();
        let name = match names.is_empty() {
            true => ui.read(Menu::text("The model's name")).await.filter(|name| !name.is_empty()),
            false => ui.choose(Menu::list("Which model?", names.clone())).await.map(|at| names[at].0.clone()),
        };
        let Some(name) = name else { return Ok(()) };

        keys.push(("model".into(), name));
    }
    let state = prepared.host().state();
    let choices = ["Yes; the sandbox keeps commands from reading it", "No, use it until I leave"];
    match ui.choose(Menu::consent(Vec::new(), &format!("Save this in {}?", short(state)), &choices)).await {
        Some(0) => {
            let (secret, plain): (Keys, Keys) =
                keys.iter().cloned().partition(|(name, _)| name.ends_with(KEY));
            ambit_config::set_keys(state, &plain)?;
            secret
                .iter()
                .try_for_each(|(_, key)| stored_keys::store(state, &settings, &provider, key).map(drop))?;
            let key =
                if secret.is_empty() { "" } else { ", with the key beside it; `ambit logout` deletes that" };
            ui.note(format!("Saved in {}{key}.", short(&state.join("config.toml"))));
        }
        Some(_) => {}
        None => return Ok(()),
    }
    *prepared = prepared.with_settings(&keys)?;
    Ok(())
}

/// Offers to have Ollama download a model. Returns whether it did.
async fn pull(settings: &Settings, name: &str, ui: &mut UiChannel) -> anyhow::Result<bool> {
    let question = format!("Ollama does not have {name}. Download it?");
    if ui.choose(Menu::consent(Vec::new(), &question, &["Yes", "No, leave"])).await != Some(0) {
        return Ok(false);
    }
    let screen = ui.screen.clone();
    let mut show = |progress: Progress<'_>| _ = screen.send(Update::Busy(crate::download_bar(progress)));
    let pulled = ui.attend("Downloading", ambit_transport::pull(settings, name, &mut show)).await;
    Ok(pulled.transpose().map_err(Error::Model)?.is_some())
}

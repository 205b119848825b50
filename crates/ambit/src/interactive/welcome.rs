//! The first run: from no config to a model that works.

use std::path::Path;

use ambit_config::Overrides;
use ambit_journal::Store;
use ambit_term::style::{BOLD, DIM};
use ambit_term::{Line, Menu, Update};
use ambit_transport::{Model, Progress, Settings, SetupError};

use super::desk::Desk;
use super::models::assign;
use crate::failure::{Failure, OrExit, USAGE};
use crate::paths::{expand_home, short};
use crate::session::Plan;
use crate::settings;
use crate::unconfined::model_settings;

/// Keys of config.toml, and their values.
type Keys = Vec<(String, String)>;

const WAYS: [&str; 4] = [
    "OpenAI, with an API key",
    "Anthropic, with an API key",
    "A local server: start Ollama, LM Studio, llama.cpp or vLLM, then choose this",
    "Another server that speaks OpenAI's API",
];

const NO_LOCAL_SERVER: &str =
    "No local server offers a model yet. For one that is not at its usual port, choose 4.";

/// Whether the user has no thread yet.
pub fn is_first_run(plan: &Plan) -> bool {
    Store::new(plan.host.state()).is_empty()
}

/// How to get at skills that the user keeps for another agent, which no sandbox may read.
pub fn skills_elsewhere(state: &Path) -> Option<String> {
    let (theirs, ours) = (expand_home("~/.claude/skills".as_ref()), state.join("skills"));
    (theirs.is_dir() && !ours.exists()).then(|| {
        format!(
            "The skills in ~/.claude/skills are not read. To use them: cp -RL ~/.claude/skills {}",
            short(&ours)
        )
    })
}

/// Connects to a model, and helps the person to one if there is none. `None` means that they left.
pub async fn find_model(
    plan: &mut Plan,
    overrides: &mut Overrides,
    desk: &mut Desk,
    has_person: bool,
) -> Result<Option<Model>, Failure> {
    let hint = "Neither OPENAI_API_KEY nor ANTHROPIC_API_KEY is set, and no local server answers.";
    let mut intro = vec![Line::new(BOLD, "No model is set up yet."), Line::new(DIM, hint)];
    loop {
        let settings = model_settings(&plan.config, &plan.policy, &plan.host).or_exit(USAGE)?;
        let Some(connected) = desk.insist("Starting", ambit_transport::connect(&settings)).await else {
            return Ok(None);
        };
        match connected {
            Ok(model) => return Ok(Some(model)),
            Err(SetupError::NotPulled { model, .. }) if has_person => {
                if !pull(&settings, &model, desk).await? {
                    return Ok(None);
                }
            }
            Err(SetupError::NoModel(_)) if has_person && plan.config.other_providers != Some(false) => {
                let menu = Menu::consent(std::mem::take(&mut intro), "Where is your model?", &WAYS);
                let keys = match desk.choose(menu).await {
                    None => return Ok(None),
                    Some(0) => hosted("openai", "OpenAI", desk).await,
                    Some(1) => hosted("anthropic", "Anthropic", desk).await,
                    Some(2) => {
                        intro = Line::each(DIM, NO_LOCAL_SERVER);
                        None
                    }
                    Some(_) => custom(desk).await,
                };
                if let Some(keys) = keys
                    && let Err(failure) = adopt(keys, plan, overrides, desk).await
                {
                    desk.fail(failure.message());
                }
            }
            Err(error) => return settings::with_exit_code(error),
        }
    }
}

async fn hosted(id: &str, name: &str, desk: &mut Desk) -> Option<Keys> {
    let key =
        desk.read(Menu::secret(&format!("Paste your {name} API key"))).await.filter(|key| !key.is_empty())?;
    Some(vec![
        ("model_provider".into(), id.into()),
        (format!("model_providers.{id}.experimental_bearer_token"), key),
    ])
}

async fn custom(desk: &mut Desk) -> Option<Keys> {
    let address = loop {
        let address = desk.read(Menu::text("Its address, such as https://models.example.com/v1")).await?;
        if ["http://", "https://"].iter().any(|scheme| address.starts_with(scheme)) {
            // Manuals often give the address of the request itself.
            break address.trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        }
        desk.fail(format!("`{address}` does not start with http:// or https://"));
    };
    let key = desk.read(Menu::secret("Its API key, if it needs one")).await?;
    let own = [("base_url", address), ("wire_api", "chat".into()), ("experimental_bearer_token", key)];
    let own = own.into_iter().filter(|(_, value)| !value.is_empty());
    let own = own.map(|(key, value)| (format!("model_providers.custom.{key}"), value));
    Some([("model_provider".into(), "custom".into())].into_iter().chain(own).collect())
}

/// Tries `keys`, of which the first names the provider. If they are taken, they hold from now on.
async fn adopt(
    mut keys: Keys,
    plan: &mut Plan,
    overrides: &mut Overrides,
    desk: &mut Desk,
) -> Result<(), Failure> {
    let (mut tried, provider) = (overrides.clone(), keys[0].1.clone());
    keys.iter().for_each(|(key, value)| assign(&mut tried, key, value));
    let config = settings::load(Some(plan.host.workspace()), &tried)?;
    let settings = model_settings(&config, &plan.policy, &plan.host)?;
    let asking = ambit_transport::catalogs(&settings, Some(&provider));
    let Some(catalog) = desk.attend("Checking", asking).await.and_then(|mut all| all.pop()) else {
        return Ok(());
    };
    if let Some(problem) = &catalog.problem {
        // Some keys may use a model, but not list the models.
        let menu = Menu::consent(Line::each(BOLD, problem), "Try again?", &["Yes", "No, use it as it is"]);
        if desk.choose(menu).await != Some(1) {
            return Ok(());
        }
    }
    if provider == "custom" && settings.model.is_none() {
        let names: Vec<_> = catalog.models.into_iter().map(|model| (model.name, String::new())).collect();
        let name = match names.is_empty() {
            true => desk.read(Menu::text("The model's name")).await.filter(|name| !name.is_empty()),
            false => {
                desk.choose(Menu::list("Which model?", names.clone())).await.map(|at| names[at].0.clone())
            }
        };
        let Some(name) = name else { return Ok(()) };
        assign(&mut tried, "model", &name);
        keys.push(("model".into(), name));
    }
    let file = short(&plan.host.state().join("config.toml"));
    let choices = ["Yes; the sandbox keeps commands from reading it", "No, use it until I leave"];
    match desk.choose(Menu::consent(Vec::new(), &format!("Save this in {file}?"), &choices)).await {
        Some(0) => {
            ambit_config::set_keys(plan.host.state(), &keys)?;
            desk.note(format!("Saved in {file}."));
        }
        Some(_) => {}
        None => return Ok(()),
    }
    plan.config = settings::load(Some(plan.host.workspace()), &tried)?;
    *overrides = tried;
    Ok(())
}

/// Offers to have Ollama download a model. Returns whether it did.
async fn pull(settings: &Settings, name: &str, desk: &mut Desk) -> Result<bool, Failure> {
    let question = format!("Ollama does not have {name}. Download it?");
    if desk.choose(Menu::consent(Vec::new(), &question, &["Yes", "No, leave"])).await != Some(0) {
        return Ok(false);
    }
    let screen = desk.screen.clone();
    let mut show = |progress: Progress<'_>| _ = screen.send(Update::Busy(crate::models::bar(progress)));
    let pulled = desk.attend("Downloading", ambit_transport::pull(settings, name, &mut show)).await;
    pulled.transpose().map(|done| done.is_some()).or_else(settings::with_exit_code)
}

//! From settings to a model that is ready to be asked.

use ambit_protocol::{ModelError, Reply, Request};

use crate::client::is_loopback;
use crate::endpoint::Endpoint;
use crate::http::Http;
use crate::local::{self, Loaded, PROBE_PATIENCE, Software};
use crate::provider::Provider;
use crate::{Replay, Settings, Transport, detect, dialect, encoder, known};

/// Below this many tokens of context, a coding task is mostly compaction.
const CRAMPED: u64 = 16_000;

/// A model, and all that is known of it.
pub struct Model {
    /// As its provider spells it.
    pub name: String,
    /// The provider's id.
    pub provider: String,
    /// In tokens, if config, the server or the model's name tells.
    pub context_window: Option<u64>,
    /// How often one request may be tried again.
    pub max_retries: u32,
    /// It runs on a local server or has little context, so it should get the compact prompt.
    pub small: bool,
    /// Keys, which must stay out of all that is shown or stored.
    pub secrets: Vec<String>,
    /// When the user left the choice open: what was chosen and why, to be shown.
    pub chosen: Option<String>,
    /// What the user should know before starting.
    pub warnings: Vec<String>,
    /// The way to ask it.
    pub transport: Box<dyn Transport>,
}

impl Model {
    /// Plays recorded replies in place of a model.
    pub fn replay(replies: Vec<Reply>) -> Self {
        Self {
            name: "replay".into(),
            provider: "replay".into(),
            context_window: None,
            max_retries: 0,
            small: false,
            secrets: Vec::new(),
            chosen: None,
            warnings: Vec::new(),
            transport: Box::new(Replay::new(replies)),
        }
    }
}

/// Why there is no model to ask.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SetupError {
    /// A setting is wrong, or a key is missing.
    #[error("{0}")]
    Config(String),
    /// Nothing is configured, and nothing was found.
    #[error("{0}")]
    NoModel(String),
    /// The settings are sound, but the server is not there or not ready.
    #[error("{0}")]
    Server(String),
    /// Ollama is running without this model; [`crate::pull`] gets it.
    #[error(
        "Ollama does not have {model}; download it with `ambit models pull {model}`, or see `ambit models`"
    )]
    NotPulled {
        /// The provider's id.
        provider: String,
        /// The model that was wanted.
        model: String,
    },
}

impl SetupError {
    /// Whether the user's settings are at fault, and not a server.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Server(_))
    }

    pub(crate) fn server(endpoint: &Endpoint, error: ModelError) -> Self {
        Self::Server(endpoint.for_the_user(error).message)
    }
}

/// Picks the provider and the model, and learns what a local server loaded. A hosted provider is not
/// contacted until the first request.
pub async fn connect(settings: &Settings) -> Result<Model, SetupError> {
    let (mut endpoint, why) = match &settings.model_provider {
        Some(id) => (Endpoint::new(Provider::resolve(id, settings)?)?, None),
        None => detect::choose(settings).await.map(|(endpoint, why)| (endpoint, Some(why)))?,
    };
    let wanted = settings.model.as_deref().or(endpoint.provider.default_model);
    // A hosted model behind a loopback address is a gateway, with nothing to tell.
    let may_be_local =
        is_loopback(&endpoint.provider.base_url) && wanted.and_then(known::context_window).is_none();
    let software = match endpoint.provider.software.is_some() || may_be_local {
        true => match identify(&mut endpoint).await {
            Some(software) => software?,
            // It may know only the route that it was named for.
            None if wanted.is_some() => None,
            None => return Err(silent(&endpoint, "check it, or name its model with `--model`")),
        },
        false => None,
    };
    endpoint.provider.software = software.or(endpoint.provider.software);
    let mut loaded = match (software, wanted) {
        (Some(software), _) => {
            local::load(software, &mut endpoint, wanted, settings.model_context_window).await?
        }
        (None, Some(name)) => Loaded { name: name.to_owned(), ..Loaded::default() },
        (None, None) => Loaded { name: only_model(&mut endpoint).await?, ..Loaded::default() },
    };
    let context_window = window(settings, software, &mut loaded);
    endpoint.auth.fetch_early().await;
    let mut settings = settings.clone();
    if loaded.reasons == Some(false) {
        (settings.model_reasoning_effort, settings.model_reasoning_summary) = (None, None);
    }

    let provider = &endpoint.provider;
    let using = format!("using {} from {}", loaded.name, provider.name);
    let retries = provider.settings.request_max_retries.max(provider.settings.stream_max_retries);
    let dialect = dialect::of(provider, &settings, context_window);
    Ok(Model {
        name: loaded.name,
        provider: provider.id.clone(),
        context_window,
        max_retries: retries.unwrap_or(5).min(100) as u32,
        small: provider.software.is_some() || context_window.is_some_and(|tokens| tokens <= 2 * CRAMPED),
        secrets: endpoint.secrets(),
        chosen: why.map(|why| format!("{using}, since {why}")).or(settings.model.is_none().then_some(using)),
        warnings: loaded.warnings,
        transport: Box::new(Http::new(endpoint, dialect)),
    })
}

/// The bytes that `request` is sent as, worked out with no key and no server.
pub fn offline(
    settings: &Settings,
    provider: &str,
    context_window: Option<u64>,
    request: &Request<'_>,
) -> Result<Vec<u8>, SetupError> {
    let dialect = dialect::of(&Provider::resolve(provider, settings)?, settings, context_window);
    Ok(encoder::body(&*dialect, &dialect.head(request), request.items).into())
}

/// Which local software answers at the endpoint, if any. `None` if the server does not answer in time.
pub(crate) async fn identify(endpoint: &mut Endpoint) -> Option<Result<Option<Software>, SetupError>> {
    tokio::time::timeout(PROBE_PATIENCE, try_each_software(endpoint)).await.ok()
}

/// The error for a server of which [`identify`] heard nothing.
pub(crate) fn silent(endpoint: &Endpoint, advice: &str) -> SetupError {
    let message =
        format!("{} did not answer within {PROBE_PATIENCE:?}; {advice}", endpoint.provider.address());
    SetupError::server(endpoint, ModelError::fatal(message))
}

async fn try_each_software(endpoint: &mut Endpoint) -> Result<Option<Software>, SetupError> {
    let expected = endpoint.provider.software;
    for software in Software::ALL.into_iter().filter(|software| expected.is_none_or(|only| only == *software))
    {
        match software.answers(endpoint).await {
            Ok(true) => return Ok(Some(software)),
            Ok(false) => {}
            // The first request will meet the same fault, and the loop knows whether to retry.
            Err(_) if expected.is_none() => break,
            Err(error) => {
                let cause = error.message.split("; ").next().unwrap_or_default();
                let message = format!("{cause}; start it with `{}`", software.how_to_start());
                return Err(SetupError::server(endpoint, ModelError::fatal(message)));
            }
        }
    }
    Ok(None)
}

/// With no model named, a server that has just one leaves no doubt.
async fn only_model(endpoint: &mut Endpoint) -> Result<String, SetupError> {
    let name = endpoint.provider.name.clone();
    match local::list(endpoint).await.unwrap_or_default().as_slice() {
        [only] => Ok(only.name.clone()),
        _ => Err(SetupError::Config(format!(
            "no model is named for {name}; pass `--model`, or set `model` in config.toml"
        ))),
    }
}

/// The window to work in. A server that loaded less than config claims would cut the prompt, so it wins.
fn window(settings: &Settings, software: Option<Software>, loaded: &mut Loaded) -> Option<u64> {
    let configured = settings.model_context_window;
    let Some((served, software)) = loaded.context_window.zip(software) else {
        return configured.or_else(|| known::context_window(&loaded.name));
    };
    if served < configured.unwrap_or(CRAMPED) {
        let (name, advice) = (&loaded.name, software.how_to_widen());
        loaded
            .warnings
            .push(format!("{name} is loaded with a context of only {served} tokens; for more, {advice}"));
    }
    Some(configured.map_or(served, |configured| configured.min(served)))
}

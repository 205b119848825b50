//! Turns settings into a model that is ready for requests.

use ambit_protocol::{Reply, Request, ToolFamily, WebSearch};

use crate::catalogue::{self, ModelInfo, Vendor};
use crate::client::is_loopback;
use crate::dialect::{self, encoder};
use crate::endpoint::Endpoint;
use crate::error::SetupError;
use crate::http::Http;
use crate::local::{self, Loaded, identify, probe_timed_out};
use crate::provider::{Provider, ServerKind};
use crate::settings::Reasoning;
use crate::settings::Wire;
use crate::{Replay, Settings, Transport, detect};

/// Below this many tokens of context, a coding task is mostly compaction.
const SMALL_WINDOW: u64 = 16_000;

/// With the loop's waits, this many retries outlast an outage of almost three minutes.
const DEFAULT_RETRIES: u64 = 12;

/// A model, with its limits and its transport.
pub struct Model {
    /// As its provider spells it.
    pub name: String,
    /// The provider's id.
    pub provider: String,
    /// In tokens, if known from config, the server or the catalogue.
    pub context_window: Option<u64>,
    /// How many times one request may be retried.
    pub max_retries: u32,
    /// It runs on a local server or has little context, so it should get the compact prompt.
    pub small: bool,
    /// The tools that it was trained on.
    pub tool_family: ToolFamily,
    /// Whether it can see images.
    pub images: bool,
    /// Whether it can be told how hard to think.
    pub reasons: bool,
    /// The reasoning effort that requests ask for, if they name one.
    pub effort: Option<String>,
    /// The web searches that its provider can run, the widest first.
    pub web_search: &'static [WebSearch],
    /// Keys, which must stay out of all that is shown or stored.
    pub secrets: Vec<String>,
    /// If ambit chose the model or the provider, a notice that says which and why.
    pub chosen: Option<String>,
    /// What the user should know before starting.
    pub warnings: Vec<String>,
    /// Sends requests to it.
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
            tool_family: ToolFamily::Patch,
            images: true,
            reasons: false,
            effort: None,
            web_search: &[],
            secrets: Vec::new(),
            chosen: None,
            warnings: Vec::new(),
            transport: Box::new(Replay::new(replies)),
        }
    }
}

/// Picks the provider and the model, and learns what a local server loaded. A hosted provider is not
/// contacted until the first request, unless only it knows the model's limits.
pub async fn connect(settings: &Settings) -> Result<Model, SetupError> {
    let (mut endpoint, why) = match &settings.model_provider {
        Some(id) => (Endpoint::new(Provider::resolve(id, settings)?)?, None),
        None => detect::choose(settings).await.map(|(endpoint, why)| (endpoint, Some(why)))?,
    };
    let wanted = settings.model.as_deref().or(endpoint.provider.default_model);
    // A hosted model at a loopback address is behind a gateway, so there is no local server to probe.
    let may_be_local = is_loopback(&endpoint.provider.base_url)
        && wanted.is_none_or(|name| ModelInfo::of(name, settings).vendor.is_none());
    let mut is_silent = false;
    let server_kind = match endpoint.provider.server_kind.is_some() || may_be_local {
        true => match identify(&mut endpoint).await {
            Some(server_kind) => server_kind?,
            // A server that ignores the probes may still serve the named model.
            None if wanted.is_some() => {
                is_silent = true;
                None
            }
            None => return Err(probe_timed_out(&endpoint, "check it, or name its model with `--model`")),
        },
        false => None,
    };
    endpoint.provider.server_kind = server_kind.or(endpoint.provider.server_kind);
    let mut loaded = match (server_kind, wanted) {
        (Some(server_kind), _) => {
            local::load(server_kind, &mut endpoint, wanted, settings.model_context_window).await?
        }
        (None, Some(name)) => Loaded { name: name.to_owned(), ..Loaded::default() },
        (None, None) => Loaded { name: only_model(&mut endpoint).await?, ..Loaded::default() },
    };
    endpoint.auth.fetch_early().await;
    catalogue::check(&loaded.name, settings)?;
    let mut info = ModelInfo::of(&loaded.name, settings);
    let may_ask = endpoint.provider.server_kind.is_none() && !is_silent && !endpoint.auth.has_failed();
    if may_ask && settings.model_context_window.or(info.context_window).is_none() {
        crate::stated::ask_provider(&mut endpoint, &loaded.name, &mut info).await;
    }
    let context_window =
        window(settings.model_context_window.or(info.context_window), server_kind, &mut loaded);
    info.context_window = context_window;
    if loaded.reasons == Some(false) {
        info.reasoning = Reasoning::None;
    }
    let provider = &endpoint.provider;
    let using = format!("using {} from {}", loaded.name, provider.name);
    let retries = provider.settings.request_max_retries.max(provider.settings.stream_max_retries);
    let dialect = dialect::of(provider, settings, &loaded.name, info);
    let stored = settings.stored_keys.values().map(|stored| stored.key.clone());
    Ok(Model {
        reasons: info.reasoning != Reasoning::None,
        effort: dialect::effort(settings, &loaded.name, &info),
        name: loaded.name,
        provider: provider.id.clone(),
        context_window,
        max_retries: retries.unwrap_or(DEFAULT_RETRIES).min(100) as u32,
        small: provider.server_kind.is_some()
            || context_window.is_some_and(|tokens| tokens <= 2 * SMALL_WINDOW),
        tool_family: info.tools,
        images: info.images,
        web_search: match (provider.wire, info.vendor.filter(|_| provider.server_kind.is_none())) {
            (Wire::Responses, Some(Vendor::OpenAi)) => &[WebSearch::Live, WebSearch::Cached],
            (Wire::Messages, Some(Vendor::Anthropic)) => &[WebSearch::Live],
            _ => &[],
        },
        secrets: endpoint.secrets().into_iter().chain(stored.filter(|key| key.len() >= 8)).collect(),
        chosen: why.map(|why| format!("{using}, since {why}")).or(settings.model.is_none().then_some(using)),
        warnings: loaded.warnings,
        transport: Box::new(Http::new(endpoint, dialect)),
    })
}

/// The body that `request` would be sent as. This needs no key and no server.
pub fn offline(
    settings: &Settings,
    provider: &str,
    context_window: Option<u64>,
    request: &Request<'_>,
) -> Result<Vec<u8>, SetupError> {
    let info = ModelInfo { context_window, ..ModelInfo::of(request.model, settings) };
    let dialect = dialect::of(&Provider::resolve(provider, settings)?, settings, request.model, info);
    Ok(encoder::body(&*dialect, &dialect.head(request), request.items).into())
}

/// The model to use when none is named, if the server has exactly one.
async fn only_model(endpoint: &mut Endpoint) -> Result<String, SetupError> {
    let name = endpoint.provider.name.clone();
    match local::list(endpoint).await.unwrap_or_default().as_slice() {
        [only] => Ok(only.name.clone()),
        _ => Err(SetupError::Config(format!(
            "no model is named for {name}; pass `--model`, or set `model` in config.toml"
        ))),
    }
}

/// The context window to use. The server's figure wins if it is below config's, because the server would truncate a
/// longer prompt.
fn window(configured: Option<u64>, server_kind: Option<ServerKind>, loaded: &mut Loaded) -> Option<u64> {
    let Some((served, server_kind)) = loaded.context_window.zip(server_kind) else {
        return configured;
    };
    if served < configured.unwrap_or(SMALL_WINDOW) {
        let (name, advice) = (&loaded.name, server_kind.how_to_widen());
        loaded
            .warnings
            .push(format!("{name} is loaded with a context of only {served} tokens; for more, {advice}"));
    }
    Some(configured.map_or(served, |configured| configured.min(served)))
}

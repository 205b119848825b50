//! Ollama's native API, which reports capabilities and context windows that its OpenAI routes do not.

use ambit_log::OrLog;
use ambit_protocol::ModelError;
use serde_json::{Value, json};

use super::{Listed, Loaded, best, entries, probe};
use crate::endpoint::{Endpoint, MAX_EVENT_BYTES, Result, too_large};
use crate::provider::{Provider, ServerKind};
use crate::settings::Wire;
use crate::{Settings, SetupError, is_loopback};

/// Offered when the server has no model at all.
const SUGGESTED: &str = "gpt-oss:20b";

/// The first version that serves `/v1/responses`.
const RESPONSES_SINCE: [u64; 3] = [0, 13, 3];

/// What Ollama loads on a small machine unless told otherwise.
const DEFAULT_WINDOW: u64 = 4096;

/// The installed models, with the context of those that are loaded.
async fn installed(endpoint: &mut Endpoint) -> Result<Vec<Listed>> {
    let (tags, running) = (endpoint.json("/api/tags", None).await?, probe(endpoint, "/api/ps").await?);
    let name_of = |model: &Value| model["name"].as_str().or(model["model"].as_str()).map(str::to_owned);
    let listed = entries(&tags["models"]).filter_map(name_of).map(|name| {
        let loaded = entries(&running["models"]).find(|model| name_of(model).as_ref() == Some(&name));
        let context_window = loaded.and_then(|model| model["context_length"].as_u64());
        Listed { name, context_window, tools: None }
    });
    Ok(listed.collect())
}

pub(super) async fn list(endpoint: &mut Endpoint) -> Result<Vec<Listed>> {
    let mut models = installed(endpoint).await?;
    for model in &mut models {
        model.tools = can(&show(endpoint, &model.name).await, "tools");
    }
    Ok(models)
}

async fn show(endpoint: &mut Endpoint, model: &str) -> Value {
    endpoint.json("/api/show", Some(json!({"model": model}))).await.unwrap_or_default()
}

fn can(details: &Value, capability: &str) -> Option<bool> {
    Some(details["capabilities"].as_array()?.iter().any(|name| name == capability))
}

pub(super) async fn load(
    endpoint: &mut Endpoint,
    wanted: Option<&str>,
    window: Option<u64>,
) -> Result<Loaded, SetupError> {
    let models = if wanted.is_some() { installed(endpoint).await } else { list(endpoint).await };
    let models = models.map_err(|error| endpoint.setup_error(error))?;
    let found =
        wanted.map_or_else(|| best(&models), |name| models.iter().find(|model| model.is_called(name)));
    let Some(found) = found else {
        let (provider, model) = (endpoint.provider.id.clone(), wanted.unwrap_or(SUGGESTED).to_owned());
        return Err(SetupError::NotPulled { provider, model });
    };
    let name = wanted.unwrap_or(&found.name).to_owned();
    let details = show(endpoint, &name).await;
    if can(&details, "tools") == Some(false) {
        let why = format!("{name} cannot call tools; `ambit models` shows which models can");
        return Err(SetupError::Config(why));
    }
    if endpoint.provider.settings.wire_api.is_none()
        && predates_responses(&probe(endpoint, "/api/version").await)
    {
        endpoint.provider.wire = Wire::Chat;
    }
    let mut loaded = Loaded { name, reasons: can(&details, "thinking"), ..Loaded::default() };
    if details["remote_host"].is_string() {
        // A cloud model is never loaded here, and is served with all the context that it was trained for.
        let mut facts = details["model_info"].as_object().into_iter().flatten();
        loaded.context_window =
            facts.find(|(key, _)| key.ends_with(".context_length")).and_then(|(_, n)| n.as_u64());
        return Ok(loaded);
    }
    // Load it even if it is running. Another client may have chosen its context window, and our first request would
    // then reload it with the default one. If this fails, the first request fails too and reports why.
    let request = json!({"model": found.name, "stream": false});
    let preloaded = endpoint.json("/api/generate", Some(request)).await;
    preloaded.map_err(|error| endpoint.sanitize(error)).or_log("preload the model");
    let models = installed(endpoint).await.unwrap_or_default();
    loaded.context_window =
        models.iter().find(|model| model.name == found.name).and_then(|model| model.context_window);
    if loaded.context_window.or(window).is_none() {
        loaded.context_window = Some(DEFAULT_WINDOW);
        loaded.warnings.push(format!(
            "Ollama does not say what context it loaded, and drops what does not fit; assuming \
             {DEFAULT_WINDOW} tokens until `model_context_window` says otherwise"
        ));
    }
    Ok(loaded)
}

fn predates_responses(answer: &Result<Value>) -> bool {
    let version = answer.as_ref().ok().and_then(|answer| answer["version"].as_str()).unwrap_or_default();
    let numbers: Vec<u64> = version.split(['.', '-']).take(3).map_while(|part| part.parse().ok()).collect();
    // A build from source calls itself 0.0.0.
    numbers.iter().any(|number| *number > 0) && numbers[..] < RESPONSES_SINCE[..]
}

/// How far a download has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress<'a> {
    /// The server's words for the current stage.
    pub status: &'a str,
    /// Bytes done and bytes in all, in a stage that has them.
    pub bytes: Option<(u64, u64)>,
}

type OnProgress<'a> = &'a mut dyn FnMut(Progress<'_>);

/// Has Ollama download a model. The configured provider is used if it is an Ollama server.
pub async fn pull(settings: &Settings, model: &str, on_progress: OnProgress<'_>) -> Result<(), SetupError> {
    let named = settings.model_provider.as_deref().and_then(|id| Provider::resolve(id, settings).ok());
    let named = named.filter(|named| is_loopback(&named.base_url)).and_then(|it| Endpoint::new(it).ok());
    let mut endpoint = if let Some(mut named) = named
        && ServerKind::Ollama.answers(&mut named).await == Ok(true)
    {
        named
    } else {
        Endpoint::new(Provider::resolve("ollama", settings)?)?
    };
    download(&mut endpoint, model, on_progress).await.map_err(|error| endpoint.setup_error(error))
}

async fn download(endpoint: &mut Endpoint, model: &str, on_progress: OnProgress<'_>) -> Result<()> {
    let request = json!({"model": model}).to_string();
    let mut response = endpoint.send("/api/pull", Some(request.into()), &Default::default()).await?;
    if !response.status().is_success() {
        return Err(endpoint.status_error(response).await);
    }
    let mut line = Vec::new();
    loop {
        let chunk = endpoint.chunk(&mut response).await?;
        for piece in chunk.as_deref().unwrap_or(b"\n").split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if !line.ends_with(b"\n") {
                continue;
            }
            let update: Value = serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
            if let Some(error) = update["error"].as_str() {
                return Err(ModelError::fatal(format!("cannot pull {model}: {error}")));
            }
            let bytes =
                update["total"].as_u64().map(|total| (update["completed"].as_u64().unwrap_or(0), total));
            match update["status"].as_str() {
                Some("success") => return Ok(()),
                Some(status) => on_progress(Progress { status, bytes }),
                None => {}
            }
        }
        if chunk.is_none() {
            let why = format!("the pull of {model} stopped early; run it again to carry on");
            return Err(ModelError::fatal(why));
        }
        if line.len() > MAX_EVENT_BYTES {
            return Err(too_large(MAX_EVENT_BYTES));
        }
    }
}

//! Asks servers what they are, which models they have, and how much context they really loaded.

mod ollama;

use std::time::Duration;

use ambit_protocol::ModelError;
use serde::Serialize;
use serde_json::{Value, json};

pub use ollama::{Progress, pull};

use crate::SetupError;
use crate::endpoint::Endpoint;
use crate::provider::ServerKind;

/// A running server answers probes from memory, so this can be short.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A model that a server offers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Listed {
    /// The name to give `--model`.
    pub name: String,
    /// The context window that it is loaded with, in tokens, if the server reports one.
    pub context_window: Option<u64>,
    /// Whether it can call tools, if the server reports that.
    pub tools: Option<bool>,
}

impl Listed {
    /// Whether `name` means this model. Ollama's tag `latest` is optional.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.name.eq_ignore_ascii_case(&format!("{name}:latest"))
    }
}

/// What was learned of the model that will be used.
#[derive(Default)]
pub(crate) struct Loaded {
    pub name: String,
    pub context_window: Option<u64>,
    /// `Some(false)` if asking for reasoning would be refused.
    pub reasons: Option<bool>,
    pub warnings: Vec<String>,
}

/// Finds out which local server answers at the endpoint, if any. Returns `None` if the probes time out.
pub(crate) async fn identify(endpoint: &mut Endpoint) -> Option<Result<Option<ServerKind>, SetupError>> {
    tokio::time::timeout(PROBE_TIMEOUT, try_each_server(endpoint)).await.ok()
}

/// The error for a server on which [`identify`] timed out.
pub(crate) fn probe_timed_out(endpoint: &Endpoint, advice: &str) -> SetupError {
    let address = endpoint.provider.address();
    let message = format!("{address} did not answer within {PROBE_TIMEOUT:?}; {advice}");
    endpoint.setup_error(ModelError::fatal(message))
}

async fn try_each_server(endpoint: &mut Endpoint) -> Result<Option<ServerKind>, SetupError> {
    let expected = endpoint.provider.server_kind;
    for server_kind in ServerKind::ALL.into_iter().filter(|kind| expected.is_none_or(|only| only == *kind)) {
        match server_kind.answers(endpoint).await {
            Ok(true) => return Ok(Some(server_kind)),
            Ok(false) => {}
            // The first request will hit the same error, and the loop decides whether to retry.
            Err(_) if expected.is_none() => break,
            Err(error) => {
                let cause = error.message.split("; ").next().unwrap_or_default();
                let message = format!("{cause}; start it with `{}`", server_kind.how_to_start());
                return Err(endpoint.setup_error(ModelError::fatal(message)));
            }
        }
    }
    Ok(None)
}

/// Gets a route that the server may not have, in which case the value is null. Fails only if it is unreachable.
async fn ask(endpoint: &mut Endpoint, route: &str) -> Result<Value, ModelError> {
    let mut response = endpoint.send(route, None, &Default::default()).await?;
    let body = endpoint.read(&mut response).await?;
    Ok(serde_json::from_slice(&body).ok().filter(|_| response.status().is_success()).unwrap_or_default())
}

/// Like [`ask`], but a timeout also gives null.
pub(crate) async fn probe(endpoint: &mut Endpoint, route: &str) -> Result<Value, ModelError> {
    tokio::time::timeout(PROBE_TIMEOUT, ask(endpoint, route)).await.unwrap_or(Ok(Value::Null))
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl ServerKind {
    pub const ALL: [Self; 4] = [Self::LlamaCpp, Self::Ollama, Self::LmStudio, Self::Vllm];

    /// Whether this kind of server is at the endpoint. Other programs use the same ports, so the answer's shape is
    /// checked.
    pub async fn answers(self, endpoint: &mut Endpoint) -> Result<bool, ModelError> {
        Ok(match self {
            Self::Ollama => ask(endpoint, "/api/tags").await?["models"].is_array(),
            Self::LmStudio => {
                ask(endpoint, "/api/v1/models").await?["models"].is_array()
                    || endpoint.provider.server_kind == Some(self)
                        && ask(endpoint, "models").await?["data"].is_array()
            }
            Self::LlamaCpp => ask(endpoint, "/props").await?["default_generation_settings"].is_object(),
            Self::Vllm => {
                entries(&ask(endpoint, "models").await?["data"]).any(|m| m["max_model_len"].is_u64())
            }
        })
    }

    /// How to get it running.
    pub fn how_to_start(self) -> &'static str {
        match self {
            Self::Ollama => "ollama serve",
            Self::LmStudio => "lms server start",
            Self::LlamaCpp => "llama-server -m MODEL.gguf -c 32768",
            Self::Vllm => "vllm serve MODEL --enable-auto-tool-choice --tool-call-parser PARSER",
        }
    }

    /// How to serve a longer context.
    pub fn how_to_widen(self) -> &'static str {
        match self {
            Self::Ollama => "restart Ollama with OLLAMA_CONTEXT_LENGTH=32768",
            Self::LmStudio => "load it again with `lms load --context-length 32768`",
            Self::LlamaCpp => "restart llama-server with `-c 32768`",
            Self::Vllm => "restart vLLM with `--max-model-len 32768`",
        }
    }
}

/// The models that a server offers, local or hosted.
pub(crate) async fn list(endpoint: &mut Endpoint) -> Result<Vec<Listed>, ModelError> {
    let server_kind = endpoint.provider.server_kind;
    if server_kind == Some(ServerKind::Ollama) {
        return ollama::list(endpoint).await;
    }
    if server_kind == Some(ServerKind::LmStudio)
        && let Some(models) = probe(endpoint, "/api/v1/models").await?["models"].as_array()
    {
        let listed = models.iter().filter(|model| model["type"] != "embedding").filter_map(|model| {
            Some(Listed {
                name: model["key"].as_str()?.to_owned(),
                context_window: model["loaded_instances"][0]["config"]["context_length"].as_u64(),
                tools: model["capabilities"]["trained_for_tool_use"].as_bool(),
            })
        });
        return Ok(listed.collect());
    }
    let is_llama = server_kind == Some(ServerKind::LlamaCpp);
    let props = if is_llama { probe(endpoint, "/props").await? } else { Value::Null };
    let served = props["default_generation_settings"]["n_ctx"].as_u64().filter(|tokens| *tokens > 0);
    let models = endpoint.json("models", None).await?;
    let listed = entries(&models["data"]).filter_map(|model| {
        let keys = ["max_model_len", "max_input_tokens", "context_length"];
        let context_window = served.or(keys.iter().find_map(|key| model[key].as_u64()));
        Some(Listed { name: model["id"].as_str()?.to_owned(), context_window, tools: None })
    });
    Ok(listed.collect())
}

/// The model to use when none is named. Prefers one that can call tools, and then one that is already loaded.
fn best(models: &[Listed]) -> Option<&Listed> {
    models.iter().min_by_key(|model| (model.tools == Some(false), model.context_window.is_none()))
}

/// Picks the model if none is named, has the server load it, and learns its context.
pub(crate) async fn load(
    server_kind: ServerKind,
    endpoint: &mut Endpoint,
    wanted: Option<&str>,
    window: Option<u64>,
) -> Result<Loaded, SetupError> {
    if server_kind == ServerKind::Ollama {
        return ollama::load(endpoint, wanted, window).await;
    }
    let models = list(endpoint).await.map_err(|error| endpoint.setup_error(error))?;
    let found = match wanted {
        // llama.cpp serves its one model under any name.
        Some(_) if server_kind == ServerKind::LlamaCpp && models.len() == 1 => models.first(),
        Some(name) => models.iter().find(|model| model.is_called(name)),
        None => best(&models),
    };
    let Some(name) = wanted.or(found.map(|model| model.name.as_str())) else {
        let server = &endpoint.provider.name;
        return Err(SetupError::Server(format!("{server} has no model; download or load one")));
    };
    let mut context_window = found.and_then(|model| model.context_window);
    if server_kind == ServerKind::LmStudio && found.is_some() && context_window.is_none() {
        // Load it explicitly. On demand, LM Studio would pick a short context window and not report it.
        let request = json!({"model": name, "context_length": window.unwrap_or(32_768)});
        if endpoint.json("/api/v1/models/load", Some(request)).await.is_ok() {
            let models = list(endpoint).await.unwrap_or_default();
            context_window =
                models.iter().find(|model| model.is_called(name)).and_then(|model| model.context_window);
        }
    }
    Ok(Loaded { name: name.to_owned(), context_window, ..Loaded::default() })
}

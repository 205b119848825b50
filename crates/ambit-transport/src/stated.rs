//! The limits that a hosted provider states for a model that the catalogue lacks.

use serde_json::Value;

use crate::catalogue::ModelInfo;
use crate::endpoint::Endpoint;
use crate::local::probe;
use crate::settings::Wire;

/// Fills in what the provider states. If it states nothing, the first request goes ahead all the same.
pub(crate) async fn ask_provider(endpoint: &mut Endpoint, model: &str, info: &mut ModelInfo) {
    let stated = match endpoint.provider.wire {
        // These two list their models without limits.
        _ if matches!(endpoint.provider.id.as_str(), "openai" | "azure") => return,
        Wire::Messages => probe(endpoint, &format!("models/{model}")).await.unwrap_or_default(),
        Wire::Responses | Wire::Chat => {
            let listing = probe(endpoint, "models").await.unwrap_or_default();
            let mut models = listing["data"].as_array().into_iter().flatten();
            models.find(|listed| listed["id"] == model).cloned().unwrap_or_default()
        }
    };
    let figure = |paths: &[&str]| {
        paths
            .iter()
            .find_map(|path| stated.pointer(path).and_then(Value::as_u64).filter(|tokens| *tokens > 0))
    };
    info.context_window =
        figure(&["/max_input_tokens", "/context_length", "/context_window", "/max_model_len"]);
    let output = figure(&["/max_output_tokens", "/max_tokens", "/top_provider/max_completion_tokens"]);
    info.max_output_tokens = info.max_output_tokens.or(output);
}

//! What can be inferred from a model's name.

/// Gateways put a vendor before the name, as in `openai/gpt-5.5`.
fn bare(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

/// One of the models that only OpenAI hosts.
pub(crate) fn is_openai(model: &str) -> bool {
    let model = bare(model);
    let numbered =
        |prefix| model.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(char::is_numeric));
    numbered("gpt-") || numbered("o") || model.starts_with("codex-")
}

/// An OpenAI model that predates reasoning, and rejects the reasoning fields.
pub(crate) fn predates_reasoning(model: &str) -> bool {
    ["gpt-3", "gpt-4"].iter().any(|prefix| bare(model).starts_with(prefix))
}

/// Whether the model accepts custom tools. A gateway's prefix rules that out.
pub(crate) fn takes_custom_tools(model: &str) -> bool {
    model.starts_with("gpt-") && is_openai(model) && !predates_reasoning(model)
}

/// Takes an `additional_tools` item: gpt-5.6 and later.
pub(crate) fn takes_added_tools(model: &str) -> bool {
    let version = model.strip_prefix("gpt-").and_then(|rest| rest.split('-').next()).unwrap_or_default();
    version.split('.').map_while(|part| part.parse::<u32>().ok()).ge([5, 6])
}

/// One of Mistral's models, whose call ids must be nine letters or digits.
pub(crate) fn is_mistral(model: &str) -> bool {
    let name = bare(model).to_ascii_lowercase();
    ["mistral", "mixtral", "codestral", "devstral", "magistral", "ministral", "pixtral"]
        .iter()
        .any(|family| name.contains(family))
}

pub(crate) fn is_claude(model: &str) -> bool {
    bare(model).starts_with("claude-")
}

/// A Claude model that takes a thinking budget, not an effort.
pub(crate) fn predates_adaptive_thinking(model: &str) -> bool {
    is_claude(model)
        && ["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"].iter().any(|part| model.contains(part))
}

/// A lower bound on a hosted model's context window, in input tokens.
pub(crate) fn context_window(model: &str) -> Option<u64> {
    const BY_PREFIX: &[(&str, u64)] = &[
        ("gpt-6.2-sol", 500_000),
        ("gpt-6.1-", 500_000),
        ("gpt-6", 272_000),
        ("gpt-5", 272_000),
        ("gpt-4.1", 1_000_000),
        ("gpt-4o", 128_000),
        ("o3", 200_000),
        ("o4", 200_000),
        ("claude-", 200_000),
    ];
    BY_PREFIX.iter().find(|(prefix, _)| bare(model).starts_with(prefix)).map(|(_, tokens)| *tokens)
}

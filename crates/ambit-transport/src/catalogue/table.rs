//! The built-in models. The figures are those of Anthropic's manual, and of the Codex CLI for OpenAI's models.

use ambit_protocol::ToolFamily;

use super::{ModelInfo, Reasoning, Vendor};

/// A model that no row names. Most open models were trained to edit by replacing text.
pub(super) const UNKNOWN: ModelInfo = ModelInfo {
    vendor: None,
    context_window: None,
    max_output_tokens: None,
    reasoning: Reasoning::Effort,
    effort: None,
    verbosity: None,
    images: true,
    tools: ToolFamily::Replace,
    custom_tools: false,
    added_tools: false,
    short_ids: false,
};

const fn claude(window: u64, output: u64, reasoning: Reasoning) -> ModelInfo {
    let (context_window, max_output_tokens) = (Some(window), Some(output));
    ModelInfo { vendor: Some(Vendor::Anthropic), context_window, max_output_tokens, reasoning, ..UNKNOWN }
}

const fn openai(window: u64, reasoning: Reasoning, tools: ToolFamily) -> ModelInfo {
    ModelInfo { vendor: Some(Vendor::OpenAi), context_window: Some(window), reasoning, tools, ..UNKNOWN }
}

const GPT_5: ModelInfo =
    ModelInfo { custom_tools: true, ..openai(272_000, Reasoning::Effort, ToolFamily::Patch) };

const fn gpt_6(window: u64, effort: &'static str) -> ModelInfo {
    let (context_window, effort, verbosity) = (Some(window), Some(effort), Some("low"));
    ModelInfo { context_window, effort, verbosity, tools: ToolFamily::Code, added_tools: true, ..GPT_5 }
}

/// The first row that matches counts. A name matches the first words of a model's name, or with `*` any part of it.
#[rustfmt::skip]
pub(super) const TABLE: &[(&[&str], ModelInfo)] = &[
    (&["claude-3-haiku", "claude-3-sonnet", "claude-3-opus"], claude(200_000, 4096, Reasoning::None)),
    (&["claude-3-5"], claude(200_000, 8192, Reasoning::None)),
    (&["claude-sonnet-4-6"], claude(1_000_000, 64_000, Reasoning::Adaptive)),
    (&["claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8"], claude(1_000_000, 128_000, Reasoning::Adaptive)),
    (&["claude-3-7", "claude-haiku-4", "claude-sonnet-4", "claude-opus-4-5"], claude(200_000, 64_000, Reasoning::Budget)),
    (&["claude-opus-4", "claude-4"], claude(200_000, 32_000, Reasoning::Budget)),
    (&["claude-haiku-5", "claude-sonnet-5", "claude-opus-5", "claude-fable-5"], claude(1_000_000, 128_000, Reasoning::Adaptive)),
    // The provider is asked for the limits of a newer one.
    (&["claude"], ModelInfo { vendor: Some(Vendor::Anthropic), reasoning: Reasoning::Adaptive, ..UNKNOWN }),

    (&["gpt-oss"], ModelInfo { images: false, tools: ToolFamily::Patch, ..UNKNOWN }),
    (&["gpt-3", "gpt-35"], ModelInfo { images: false, ..openai(16_000, Reasoning::None, ToolFamily::Replace) }),
    (&["gpt-4-1"], openai(1_000_000, Reasoning::None, ToolFamily::Patch)),
    (&["gpt-4", "gpt-4o"], openai(128_000, Reasoning::None, ToolFamily::Replace)),
    (&["o1", "o3", "o4", "codex"], openai(200_000, Reasoning::Effort, ToolFamily::Patch)),
    (&["gpt-6-1", "gpt-6-2-sol"], gpt_6(500_000, "low")),
    (&["gpt-5-6-terra", "gpt-5-6-luna", "gpt-6-sol", "gpt-6-luna"], gpt_6(272_000, "medium")),
    (&["gpt-5-6"], gpt_6(272_000, "low")),
    (&["gpt-5"], GPT_5),
    (&["gpt-6", "gpt-7", "gpt-daybreak"], gpt_6(272_000, "low")),

    (&["*mistral", "*mixtral", "*codestral", "*devstral", "*magistral", "*ministral", "*pixtral"],
        ModelInfo { short_ids: true, ..UNKNOWN }),
];

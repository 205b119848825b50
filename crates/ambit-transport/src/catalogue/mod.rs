//! The model catalogue: what is known of a model from its name, and from `[models]` in config.

mod table;

use ambit_protocol::ToolFamily;

use self::table::{TABLE, UNKNOWN};
use crate::settings::Reasoning;
use crate::{Settings, SetupError};

/// What ambit assumes of a model.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ModelInfo {
    /// Set for a model that only its vendor and gateways serve.
    pub vendor: Option<Vendor>,
    /// In input tokens.
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub reasoning: Reasoning,
    /// The defaults of `model_reasoning_effort` and `model_verbosity`.
    pub effort: Option<&'static str>,
    pub verbosity: Option<&'static str>,
    pub images: bool,
    pub tools: ToolFamily,
    /// It takes tools whose input is free text.
    pub custom_tools: bool,
    /// It takes an `additional_tools` item.
    pub added_tools: bool,
    /// It takes only call ids of nine letters or digits.
    pub short_ids: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vendor {
    OpenAi,
    Anthropic,
}

impl ModelInfo {
    /// The built-in row for a model, with the user's table laid over it.
    pub fn of(model: &str, settings: &Settings) -> Self {
        let own = settings.models.get(model).cloned().unwrap_or_default();
        let known = built_in(own.like.as_deref().unwrap_or(model)).unwrap_or(UNKNOWN);
        // A gateway that puts a vendor before the name translates requests, and knows only the common fields.
        let is_direct = !model.contains('/');
        Self {
            context_window: own.context_window.or(known.context_window),
            max_output_tokens: own.max_output_tokens.or(known.max_output_tokens),
            reasoning: own.reasoning.unwrap_or(known.reasoning),
            images: own.images.unwrap_or(known.images),
            tools: own.tool_family.unwrap_or(known.tools),
            custom_tools: known.custom_tools && is_direct,
            added_tools: known.added_tools && is_direct,
            ..known
        }
    }
}

/// Fails if the model's table says that it is like one that the catalogue lacks.
pub(crate) fn check(model: &str, settings: &Settings) -> Result<(), SetupError> {
    match settings.models.get(model).and_then(|own| own.like.as_deref()) {
        Some(like) if built_in(like).is_none() => Err(SetupError::Config(format!(
            "`models.{model:?}.like` names {like:?}, which ambit does not know; name a model such as \
             \"gpt-5.5\" or \"claude-sonnet-5-5\", or leave it out"
        ))),
        _ => Ok(()),
    }
}

fn built_in(model: &str) -> Option<ModelInfo> {
    let name = plain_name(model);
    let matches = |pattern: &&str| match pattern.strip_prefix('*') {
        Some(part) => name.contains(part),
        None => name.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('-')),
    };
    TABLE.iter().find(|(patterns, _)| patterns.iter().any(matches)).map(|(_, info)| *info)
}

/// A name without the vendor and region that gateways put before it, and with a hyphen between any two words.
fn plain_name(model: &str) -> String {
    let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let vendors = ["anthropic-", "openai-", "databricks-", "bedrock-", "vertex-", "azure-"].into_iter();
    let name = vendors.fold(&*name, |name, vendor| name.split_once(vendor).map_or(name, |(_, rest)| rest));
    let mut words: Vec<&str> = name.split('-').filter(|word| !word.is_empty()).collect();
    // Some gateways put the version first, as Anthropic itself did until Claude 4.
    let size = words.iter().take(4).position(|word| ["opus", "sonnet", "haiku"].contains(word));
    if let (["claude", version, ..], Some(size @ 2..)) = (&words[..], size)
        && *version != "3"
    {
        words[1..=size].rotate_right(1);
    }
    words.join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_model_finds_its_row() {
        for (model, spellings) in [
            (
                "claude-sonnet-5-5",
                "anthropic/claude-sonnet-5.5 us.anthropic.claude-sonnet-5-5-v1:0 Claude-Sonnet-5-5[1m] \
                 bedrock/global.anthropic.claude-sonnet-5-5 databricks-claude-sonnet-5-5 claude-5.5-sonnet \
                 anthropic--claude-5.5-sonnet bedrock-claude-sonnet-5-5",
            ),
            (
                "claude-haiku-4-5",
                "claude-haiku-4-5@20251001 claude-sonnet-4-20250514 claude-opus-4.5:thinking",
            ),
            ("gpt-6.2-sol", "openai/gpt-6.2-sol openai.gpt-6.2-sol gpt-6.1-terra"),
            ("gpt-oss", "gpt-oss:20b openai.gpt-oss-120b-1:0"),
            ("gpt-4o", "gpt-4-1106-preview gpt-4o-mini"),
            ("mistral", "open-mistral-nemo mistralai/Devstral-Small"),
        ] {
            assert!(built_in(model).is_some());
            spellings.split(' ').for_each(|other| assert_eq!(built_in(other), built_in(model), "{other}"));
        }
        for other in ["qwen3-claude-opus-5-distill", "marco-o1", "olmo-3", "gpt-neo", ""] {
            assert_eq!(built_in(other), None, "{other}");
        }
    }

    #[test]
    fn no_row_hides_a_later_one() {
        for (names, info) in TABLE {
            names.iter().for_each(|name| assert_eq!(built_in(name.trim_matches('*')), Some(*info), "{name}"));
        }
    }
}

//! The web search that a provider runs on its own servers.

use serde_json::json;

use crate::ToolSpec;

/// How far a provider's search reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WebSearch {
    /// Only the provider's own index.
    Cached,
    /// Any site.
    Live,
}

impl WebSearch {
    /// The name by which rules know it.
    pub const TOOL: &str = "web_search";

    /// The word for it in a policy and in config.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cached => "cached",
            Self::Live => "live",
        }
    }

    /// Its entry in a list of tools. It takes no arguments from ambit, so its `parameters` only name it.
    pub fn spec(self) -> ToolSpec {
        ToolSpec::new(Self::TOOL, "", json!(self.name()))
    }

    /// The search that an entry stands for, if it stands for one.
    pub fn of(spec: &ToolSpec) -> Option<Self> {
        [Self::Cached, Self::Live]
            .into_iter()
            .find(|mode| spec.name == Self::TOOL && spec.parameters == mode.name())
    }
}

//! The error for a model that cannot be set up.

/// Why there is no model to ask.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum SetupError {
    /// A setting is wrong.
    #[error("{0}")]
    Config(String),
    /// The provider with this id and name needs a key, and has none.
    #[error("{message}")]
    NoKey { provider: String, name: String, message: String },
    /// Nothing is configured, and nothing was found.
    #[error("{0}")]
    NoModel(String),
    /// The settings are valid, but the server is unreachable or not ready.
    #[error("{0}")]
    Server(String),
    /// Ollama is running without this model; [`crate::pull`] gets it.
    #[error(
        "Ollama does not have {model}; download it with `ambit models pull {model}`, or see `ambit models`"
    )]
    NotPulled { provider: String, model: String },
}

impl SetupError {
    /// Whether the cause is the user's settings rather than a server.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Server(_))
    }
}

//! The error type of this crate.

use ambit_agent::Error as AgentError;

/// The result of a function of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a session could not do what was asked. A refusal by the policy is an [`Event`](ambit_protocol::Event), and
/// a failure of the model is an [`Ending`](ambit_protocol::Ending); neither is an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, a setting or a thread's id cannot be used. The text says which, and what to do.
    #[error("{0}")]
    Invalid(String),
    /// A config file or an override is wrong.
    #[error(transparent)]
    Config(#[from] ambit_config::ConfigError),
    /// A policy cannot be loaded.
    #[error(transparent)]
    Policy(#[from] ambit_policy::Error),
    /// Two policies cannot be compared.
    #[error(transparent)]
    Audit(#[from] ambit_audit::GaveUp),
    /// The sandbox cannot start.
    #[error(transparent)]
    Sandbox(#[from] ambit_sandbox::Error),
    /// There is no model to ask.
    #[error(transparent)]
    Model(#[from] ambit_transport::SetupError),
    /// The MCP client, or a server that is marked `required`, did not start.
    #[error("{0}")]
    Mcp(String),
    /// A turn could not begin, or could not be recorded.
    #[error(transparent)]
    Turn(#[from] AgentError),
    /// A thread's journal cannot be read or written.
    #[error(transparent)]
    Journal(#[from] ambit_journal::Error),
    /// A checkpoint cannot be read or restored.
    #[error(transparent)]
    Checkpoint(#[from] ambit_checkpoint::Error),
    /// A worktree cannot be made, read or applied.
    #[error(transparent)]
    Worktree(#[from] ambit_worktree::Error),
    /// An undo restored only some of the files. The text lists what is left.
    #[error("{0}")]
    PartlyUndone(String),
    /// Another file cannot be read or written.
    #[error(transparent)]
    File(#[from] ambit_protocol::FileError),
}

impl Error {
    /// Whether the cause is in the options, the config or the policy, so that trying again will not help.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Invalid(_) | Self::Config(_) | Self::Policy(_) | Self::Audit(_) => true,
            Self::Sandbox(error) => !matches!(error, ambit_sandbox::Error::Sandbox(_)),
            Self::Model(error) => error.is_usage(),
            Self::Turn(AgentError::Journal(error)) => {
                matches!(error, ambit_journal::Error::NoSuchTurn { .. })
            }
            Self::Turn(error) => {
                matches!(error, AgentError::TooSmall(_) | AgentError::NoPrices(_) | AgentError::NoImages(_))
            }
            _ => false,
        }
    }

    /// An [`Error::Invalid`] with the text of `cause` and of its sources.
    pub(crate) fn invalid(cause: impl Into<anyhow::Error>) -> Self {
        Self::Invalid(format!("{:#}", cause.into()))
    }
}

//! Where a setting came from, and what was wrong with it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Default,
    /// A file as a whole.
    File(Arc<Path>),
    /// A position in a file. Both numbers count from 1, and the column counts characters.
    Line {
        file: Arc<Path>,
        line: usize,
        column: usize,
    },
    /// A flag, such as `--model`.
    Flag(&'static str),
    /// All layers together.
    Merged,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File(file) => write!(f, "{}", file.display()),
            Self::Line { file, line, column } => write!(f, "{}:{line}:{column}", file.display()),
            Self::Flag(flag) => f.write_str(flag),
            Self::Merged => f.write_str("config"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct ConfigError {
    pub origin: Origin,
    /// The cause and the next step.
    pub message: String,
}

impl Origin {
    pub(crate) fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError { origin: self.clone(), message: message.into() }
    }
}

pub(crate) fn file_error(path: &Path, message: impl Into<String>) -> ConfigError {
    Origin::File(path.into()).error(message)
}

/// A key as it would be typed: `prices."gpt-5.5".input`.
pub(crate) fn dotted(path: &[String]) -> String {
    let bare = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    let names = path.iter().map(|name| if bare(name) { name.clone() } else { format!("{name:?}") });
    names.collect::<Vec<_>>().join(".")
}

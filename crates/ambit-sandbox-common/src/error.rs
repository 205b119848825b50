//! The error type of the back ends.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// This machine lacks what the tier needs. Another tier may work.
    Unavailable,
    /// A step failed.
    Failed,
}

/// A step that failed, and its cause. It can cross from one process to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    /// Whether another tier is worth trying.
    pub kind: ErrorKind,
    /// For a person.
    pub message: String,
}

/// What a step of a back end returns.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// A step has failed.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Failed, message: message.into() }
    }

    /// The same failure, as one that another tier may not have.
    pub fn unavailable(self) -> Self {
        Self { kind: ErrorKind::Unavailable, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Names the step that a system error belongs to.
pub trait Step<T> {
    /// `what` completes "cannot …".
    fn step(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("cannot {what}: {}", cause.into())))
    }
}

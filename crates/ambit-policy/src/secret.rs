//! Secrets that are added to requests outside the sandbox. A policy gives a secret's location, never its value.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::invalid;
use crate::model::{PathExpr, Pattern, check_size, words};
use crate::{Diagnostic, Glob, Variables};

/// What a command finds in the variable that a secret comes from.
pub const PLACEHOLDER: &str = "ambit-placeholder";

const SLOT: &str = "{secret}";

/// Headers that control routing or framing, so a secret in one could redirect or split a request.
const RESERVED: &[&str] =
    &["connection", "content-length", "expect", "host", "te", "trailer", "transfer-encoding", "upgrade"];

/// A header that is filled from one of the user's secrets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Secret {
    #[doc(hidden)]
    pub store: Store,
    /// The header's name, in lower case.
    pub header: String,
    #[doc(hidden)]
    pub form: Form,
}

/// Where a secret is kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    /// In this variable of the user's.
    Env(String),
    /// In this file, as a policy spells it.
    File(String),
    /// In what this command prints.
    Command(Vec<String>),
}

/// The value of a header, given the secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// The secret between these two texts.
    Between(String, String),
    /// Basic authentication as this user, with the secret for a password.
    Basic(String),
}

impl Store {
    pub(crate) fn env(name: &str) -> Result<Self, Diagnostic> {
        check_size(name)?;
        if name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Ok(Self::Env(name.into()));
        }
        Err(invalid("this is not the name of a variable", "write the bare name, such as \"NPM_TOKEN\""))
    }

    pub(crate) fn file(text: &str) -> Result<Self, Diagnostic> {
        check_size(text)?;
        let path = PathExpr::parse(text)?;
        if !matches!(path.root, None | Some("HOME" | "AMBIT_HOME")) {
            let help = "keep it where no call can change it, and start at `/`, `~` or `$AMBIT_HOME`";
            return Err(invalid("a secret's file cannot lie here", help));
        }
        if path.segments.is_empty() || text.contains('*') {
            return Err(invalid("a secret is in one file", "name it, with no wildcard"));
        }
        Ok(Self::File(path.to_string()))
    }

    pub(crate) fn command(text: &str) -> Result<Self, Diagnostic> {
        check_size(text)?;
        let help = "no shell reads it: name one program, or put the steps in a script under your home folder";
        let words = words(text).map_err(|problem| invalid(problem.message, help))?;
        let is_path = |first: &str| first.starts_with('/') || first.starts_with("~/");
        if words.first().is_some_and(|first| is_path(first) || !first.is_empty() && !first.contains('/')) {
            return Ok(Self::Command(words));
        }
        let help = "start with its name, or with its path from `/` or `~`";
        Err(invalid("a secret's command must be an installed program", help))
    }

    /// The file or the variable that no call may see.
    pub fn hidden(&self) -> Option<Pattern> {
        match self {
            Self::Env(name) => Some(Pattern::Name(Glob::literal(name))),
            Self::File(path) => PathExpr::parse(path).ok().map(Pattern::Path),
            Self::Command(_) => None,
        }
    }

    /// Its file in one run, if it is a file.
    pub fn path(&self, variables: &Variables) -> Option<PathBuf> {
        let Some(Pattern::Path(path)) = self.hidden() else { return None };
        Some(path.bind(variables).first()?.split().0)
    }
}

/// Reads `NAME: TEXT`, where the text holds `{secret}` once.
pub(crate) fn header(text: &str) -> Result<(String, Form), Diagnostic> {
    check_size(text)?;
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    let parts =
        text.split_once(':').and_then(|(name, value)| Some((name.trim(), value.trim().split_once(SLOT)?)));
    let Some((name, (before, after))) =
        parts.filter(|(name, (_, after))| is_name(name) && !after.contains(SLOT))
    else {
        let help = format!(
            "write, say, \"Authorization: Bearer {SLOT}\"; the secret itself stays out of the policy"
        );
        let message = format!("a header is a name, a colon, and a value that holds `{SLOT}` once");
        return Err(invalid(message, help));
    };
    let name = name.to_ascii_lowercase();
    if RESERVED.contains(&name.as_str()) {
        let help = "use the header that the server asks for";
        return Err(invalid(format!("`{name}` cannot carry a secret"), help));
    }
    Ok((name, Form::Between(before.into(), after.into())))
}

/// Reads the `user` of Basic authentication.
pub(crate) fn basic(user: &str) -> Result<(String, Form), Diagnostic> {
    if user.len() > 256 || user.contains(|c: char| c == ':' || c.is_control()) {
        let help = "write the name alone; `secret` gives the password";
        return Err(invalid("this is not a user's name", help));
    }
    Ok(("authorization".into(), Form::Basic(user.into())))
}

pub(crate) fn bearer() -> (String, Form) {
    ("authorization".into(), Form::Between("Bearer ".into(), String::new()))
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the variable {name}"),
            Self::File(path) => write!(f, "the file {path}"),
            Self::Command(words) => {
                let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
                write!(f, "the output of {command}")
            }
        }
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.form {
            Form::Between(before, after) => {
                write!(f, "{} as \"{}: {before}{SLOT}{after}\"", self.store, self.header)
            }
            Form::Basic(user) => write!(f, "{} as the password of \"{user}\"", self.store),
        }
    }
}

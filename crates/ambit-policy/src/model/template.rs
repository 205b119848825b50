//! The values of `env.set`.

use std::fmt;

use crate::error::invalid;
use crate::variables::{split_variable, variable};
use crate::{Diagnostic, HOST_VARIABLES, SINGLE_PATH_VARIABLES, Variables};

/// Text in which variables are filled in when the run starts. `$$` is a dollar sign.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// Each variable, with the text before it.
    parts: Vec<(String, &'static str)>,
    end: String,
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, Diagnostic> {
        if text.contains('\0') {
            return Err(invalid("a variable's value cannot hold a NUL", "remove it"));
        }
        let (mut parts, mut end, mut rest) = (Vec::new(), String::new(), text);
        if text.starts_with("~/") {
            parts.push((String::new(), "HOME"));
            rest = &text[1..];
        }
        while let Some(at) = rest.find('$') {
            end.push_str(&rest[..at]);
            if let Some((name, after)) = split_variable(&rest[at..]) {
                let name = variable(name, &[SINGLE_PATH_VARIABLES, HOST_VARIABLES].concat())
                    .map_err(|error| invalid(error.message, error.help + " (`$$` is a dollar sign)"))?;
                parts.push((std::mem::take(&mut end), name));
                rest = after;
            } else {
                end.push('$');
                rest = &rest[at + if rest[at..].starts_with("$$") { 2 } else { 1 }..];
            }
        }
        Ok(Self { parts, end: end + rest })
    }

    /// The text with its variables filled in, unless one has no value.
    pub fn fill(&self, variables: &Variables) -> Option<String> {
        let mut text = String::new();
        for (before, name) in &self.parts {
            let url = variables.urls.get(*name).map(Into::into);
            text = text + before + &url.or_else(|| Some(variables.path(name)?.to_string_lossy()))?;
        }
        Some(text + &self.end)
    }

    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.parts.iter().map(|(_, name)| *name)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (before, name)) in self.parts.iter().enumerate() {
            let after = self.parts.get(index + 1).map_or(&self.end, |next| &next.0);
            let runs_on = after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
            f.write_str(&before.replace('$', "$$"))?;
            if runs_on { write!(f, "${{{name}}}")? } else { write!(f, "${name}")? }
        }
        f.write_str(&self.end.replace('$', "$$"))
    }
}

//! The settings in force, in a form that is safe to print.

use serde::Serialize;
use serde_json::Value;

use crate::Config;
use crate::keys::{self, Accepts};
use crate::origin::dotted;

/// One setting, with any secret in it hidden.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ShownSetting {
    /// The dotted key.
    pub key: String,
    /// The value. Its JSON form is also valid TOML.
    pub value: Value,
    /// `default`, `FILE:LINE:COLUMN` or a flag.
    pub origin: String,
}

const HIDDEN: &str = "(hidden)";

impl Config {
    /// Every setting, sorted by key.
    pub fn show(&self) -> Vec<ShownSetting> {
        let all = self.settings.iter().map(|(path, setting)| ShownSetting {
            key: dotted(path),
            value: shown(path, &setting.value),
            origin: setting.origin.to_string(),
        });
        all.collect()
    }
}

/// The value of the key at `path`, with any secret in it hidden.
pub(crate) fn shown(path: &[String], value: &Value) -> Value {
    match (kind_of(path), value.as_str()) {
        (Some(Accepts::Secret), _) => HIDDEN.into(),
        (Some(Accepts::Url), Some(url)) => without_credentials(url).into(),
        _ => value.clone(),
    }
}

fn kind_of(path: &[String]) -> Option<Accepts> {
    let inside = |kind, name: &String| match kind {
        Accepts::Table(keys) => keys.iter().find(|key| key.name == name).map(|key| key.kind),
        Accepts::Map(inner) | Accepts::List(inner) => Some(*inner),
        _ => None,
    };
    [keys::TOP, keys::MANAGED].into_iter().find_map(|top| path.iter().try_fold(Accepts::Table(top), inside))
}

/// Hides the user info and the query of a URL, because either may hold an API key.
fn without_credentials(url: &str) -> String {
    let (url, query) =
        url.split_once('?').map_or((url, String::new()), |(url, _)| (url, format!("?{HIDDEN}")));
    let has_login =
        |(_, rest): &(&str, &str)| rest.split('/').next().is_some_and(|first| first.contains('@'));
    match url.split_once("://").filter(has_login).zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, host))) => format!("{scheme}://{HIDDEN}@{host}{query}"),
        None => format!("{url}{query}"),
    }
}

//! A repository's config.toml on its own, as a review needs it.

use std::path::Path;

use crate::layer::{Layer, Source};
use crate::{ConfigError, Origin, Scope, Selection, text};

/// What a repository's config says that reaches beyond its own text.
#[derive(Debug, Default)]
pub struct Project {
    /// How it chooses the policy.
    pub selection: Selection,
    /// The command of each of its hooks.
    pub hook_commands: Vec<String>,
}

impl Project {
    /// Reads `bytes` as the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8], home: &Path) -> Result<Self, ConfigError> {
        let source =
            Source { origin: Origin::File(path.into()), folder: path.parent().unwrap_or(path), home };
        let settings = Layer::parse(&text::decode(path, bytes)?, &source)?.settings;
        let mut selection = Selection::default();
        selection.add(&settings, Scope::Project);
        let hook_commands = settings.iter().filter_map(|(key, setting)| match &key[..] {
            [table, .., last] if table == "hooks" && last == "command" => setting.value.as_str(),
            _ => None,
        });
        Ok(Self { selection, hook_commands: hook_commands.map(Into::into).collect() })
    }
}

//! Reads a repository's config.toml on its own, for `ambit trust` to review.

use std::path::Path;

use crate::layer::ConfigLayer;
use crate::{ConfigError, Scope, Selection, keys};

/// The settings in a repository's config that refer to other files, which a review must also cover.
#[derive(Debug, Default)]
pub struct Project {
    pub selection: Selection,
    pub hook_commands: Vec<String>,
}

impl Project {
    pub fn parse(path: &Path, bytes: &[u8], home: &Path) -> Result<Self, ConfigError> {
        let settings = ConfigLayer::parse_file(path, bytes, home, keys::TOP)?.settings;
        let mut selection = Selection::default();
        selection.add(&settings, Scope::Project);
        let hook_commands = settings.iter().filter_map(|(key, setting)| match &key[..] {
            [table, .., last] if table == "hooks" && last == "command" => setting.value.as_str(),
            _ => None,
        });
        Ok(Self { selection, hook_commands: hook_commands.map(Into::into).collect() })
    }
}

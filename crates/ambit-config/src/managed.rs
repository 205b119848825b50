//! The machine's managed settings, which no other layer changes.

use std::path::Path;

use serde_json::Value;

use crate::keys::{MANAGED, TOP};
use crate::layer::{ConfigLayer, ConfigValue, Values};
use crate::origin::dotted;
use crate::{ConfigError, Origin, text};

/// Each table of named entries, with the key that says whether other layers may add entries.
const LISTS: [(&str, &str); 2] =
    [("model_providers", "other_providers"), ("mcp_servers", "other_mcp_servers")];

pub(crate) struct Managed {
    file: Origin,
    /// The layer just above the built-in defaults.
    pub defaults: ConfigLayer,
    pinned: Values,
}

impl Managed {
    /// Reads the file, if it exists. An unknown key is an error, because ignoring it could lift a restriction.
    pub fn read(path: &Path, home: &Path) -> Result<Option<Self>, ConfigError> {
        let file = Origin::File(path.into());
        let Some(bytes) = text::read(path)? else {
            let is_link = path.ancestors().take(2).any(|path| path.is_symlink() && !path.exists());
            return if is_link { Err(file.error("this is a link that leads nowhere")) } else { Ok(None) };
        };
        let layer = ConfigLayer::parse_file(path, &bytes, home, &[TOP, MANAGED].concat())?;
        if let Some((key, origin)) = layer.unused.first() {
            return Err(origin.error(format!("ambit does not use {key}; remove it")));
        }
        if layer.names.is_empty() {
            return Err(file.error("this file is empty, as a failed copy would be; restore or remove it"));
        }
        let mut managed = Self { file, defaults: ConfigLayer::default(), pinned: Values::new() };
        for (key, setting) in layer.settings {
            let (settings, key) = match key.split_first() {
                Some((first, rest)) if first == "defaults" => (&mut managed.defaults.settings, rest),
                _ => (&mut managed.pinned, &key[..]),
            };
            if key.first().is_some_and(|name| ["policy", "ceiling", "sandbox_mode"].contains(&name.as_str()))
            {
                let message =
                    "managed settings name no policy; bound every run with ceiling.toml, beside this file";
                return Err(setting.origin.error(message));
            }
            settings.insert(key.to_vec(), setting);
        }
        managed.defaults.translate_codex();
        for (list, others) in LISTS {
            let is_listed =
                layer.names.iter().any(|name| name == list) || managed.entries(list).next().is_some();
            let default = ConfigValue::new(!is_listed, managed.file.clone());
            managed.pinned.entry(vec![others.into()]).or_insert(default);
        }
        managed.check()?;
        Ok(Some(managed))
    }

    fn check(&self) -> Result<(), ConfigError> {
        let fail = |message: String| Err(self.file.error(message));
        // Without a `base_url`, a variable such as OPENAI_BASE_URL could redirect the provider.
        let has_address = |id: &&str| self.get(&["model_providers", id, "base_url"]).is_some();
        if let Some(id) = self.entries("model_providers").find(|id| !has_address(id)) {
            return fail(format!("the provider {id:?} needs a `base_url`"));
        }
        if self.is_closed("model_providers") && self.entries("model_providers").next().is_none() {
            return fail("this leaves no provider to use; add one under `model_providers`".into());
        }
        Ok(())
    }

    fn get(&self, key: &[&str]) -> Option<&Value> {
        let key: Vec<_> = key.iter().map(ToString::to_string).collect();
        self.pinned.get(&key).map(|setting| &setting.value)
    }

    /// The entry names in one of the [`LISTS`], repeated once for each key of the entry.
    fn entries<'a>(&'a self, list: &'a str) -> impl Iterator<Item = &'a str> {
        self.pinned.keys().filter(move |key| key[0] == list).filter_map(|key| Some(key.get(1)?.as_str()))
    }

    fn is_closed(&self, list: &str) -> bool {
        LISTS.iter().any(|(name, others)| *name == list && self.get(&[others]) == Some(&Value::Bool(false)))
    }

    /// Whether the managed file decides this key. It decides a provider, a server or the collector as a whole,
    /// because a header or a certificate can redirect requests just as an address can.
    fn governs(&self, key: &[String]) -> bool {
        match &key.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            _ if self.pinned.contains_key(key) => true,
            ["mcp_servers", name, "enabled"] if self.entries("mcp_servers").any(|own| own == *name) => false,
            [list @ ("model_providers" | "mcp_servers"), name, ..] => {
                self.is_closed(list) || self.entries(list).any(|own| own == *name)
            }
            ["traces", ..] => self.entries("traces").next().is_some(),
            ["model_instructions_file"] => self.get(&["instructions"]).is_some(),
            _ => false,
        }
    }

    /// Applies the pinned settings over all others. A conflicting flag is an error. A conflicting file gets only a
    /// warning, because the user may share it with other machines.
    pub fn pin(&self, settings: &mut Values) -> Result<Option<String>, ConfigError> {
        let mut ignored = Vec::new();
        for (key, setting) in settings.extract_if(.., |key, _| self.governs(key)) {
            let name = format!("`{}`", dotted(&key[..key.len().min(2)]));
            match setting.origin {
                _ if self.pinned.get(&key).is_some_and(|pinned| pinned.value == setting.value) => {}
                Origin::Default => {}
                Origin::Flag(_) => {
                    let message = format!("{} decides {name}; leave this flag out", self.file);
                    return Err(setting.origin.error(message));
                }
                _ => ignored.push(name),
            }
        }
        settings.extend(self.pinned.clone());
        // Select a managed provider, or detection would pick whichever API key or local server it finds.
        if let Some(first) =
            self.entries("model_providers").next().filter(|_| self.is_closed("model_providers"))
        {
            let first = ConfigValue::new(first, self.file.clone());
            settings.entry(vec!["model_provider".into()]).or_insert(first);
        }
        ignored.dedup();
        Ok((!ignored.is_empty()).then(|| format!("{} overrules your {}", self.file, ignored.join(", "))))
    }
}

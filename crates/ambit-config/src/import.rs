//! Reads the Codex CLI's config for the settings that ambit can take, and adds settings to a TOML file.

use std::path::Path;

use serde_json::Value;
use toml_edit::{DocumentMut, Item};

use crate::edit::{edit, implicit_table, toml};
use crate::layer::{ConfigLayer, key};
use crate::origin::{dotted, file_error};
use crate::{Result, keys, show, text};

/// A key, by the names that lead to it, and its value.
pub type Setting = (Vec<String>, Value);

/// These only make sense together, so none is taken if the user has chosen a model for ambit.
const MODEL_KEYS: [&str; 2] = ["model", "model_provider"];

/// What Codex's config would add to the user's own.
#[derive(Default)]
pub struct FromCodex {
    pub settings: Vec<Setting>,
    /// A sentence for each key that is not taken.
    pub left_out: Vec<String>,
}

/// The text of a TOML or JSON file, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    text::read(path)?.map(|bytes| text::decode(path, &bytes)).transpose()
}

impl FromCodex {
    /// Compares the file at `path` with the user's config.toml in `state`, whose own values always stay.
    pub fn read(path: &Path, home: &Path, state: &Path) -> Result<Self> {
        let parse = |path: &Path, text: &str| ConfigLayer::parse_file(path, text.as_bytes(), home, keys::TOP);
        let own = state.join("config.toml");
        let own = parse(&own, &read_text(&own)?.unwrap_or_default())?.settings;
        let text = read_text(path)?.unwrap_or_default();
        let invalid = |_| parse(path, &text).err().unwrap_or(file_error(path, "not valid TOML"));
        let (document, mut found) = (text.parse::<DocumentMut>().map_err(invalid)?, Self::default());
        // Each key is checked alone, so that one that ambit refuses does not cost the others.
        for (name, item) in document.iter() {
            let mut alone = DocumentMut::new();
            alone.insert(name, item.clone());
            let alone = alone.to_string();
            let layer = match parse(path, &alone) {
                Ok(layer) => layer,
                Err(error) => {
                    found.left_out.push(format!("`{name}`: {}", error.message));
                    continue;
                }
            };
            found
                .left_out
                .extend(layer.unused.iter().map(|(key, _)| format!("{key}, which ambit does not use")));
            let mut settings: Vec<Setting> =
                layer.settings.into_iter().map(|(key, it)| (key, it.value)).collect();
            if name == "hooks" {
                // A layer numbers the tables of a list, which is not how a file spells them.
                let lists = toml::from_str::<Value>(&alone).unwrap_or_default();
                settings.iter_mut().for_each(|(key, _)| key.truncate(2));
                settings.dedup_by(|a, b| a.0 == b.0);
                settings.iter_mut().for_each(|(key, value)| *value = lists["hooks"][&key[1]].clone());
            }
            for (path, value) in settings {
                // A provider or a server is taken whole or not at all, since half of each could send a key elsewhere.
                let entry = &path[..path.len().min(2)];
                let is_model =
                    MODEL_KEYS.contains(&name) && MODEL_KEYS.iter().any(|name| own.contains_key(&key(name)));
                if own.get(&path).is_some_and(|own| own.value == value) {
                    continue;
                } else if is_model || own.keys().any(|own| own.starts_with(entry)) {
                    found.left_out.push(format!("`{}`, since your own setting stays", dotted(entry)));
                } else if name == "sandbox_mode" && value == "danger-full-access" {
                    found.left_out.push("`sandbox_mode`, since the sandbox cannot be switched off".into());
                } else if name == "approval_policy" && !matches!(item.as_str(), Some("never" | "on-request"))
                {
                    let value = item.as_str().unwrap_or("granular");
                    found.left_out.push(format!(
                        "`approval_policy = {value:?}`, since ambit asks only when a call needs more than the policy \
                         grants. To be asked before a command, add a [[rule]] with `decision = \"ask\"` to your policy"
                    ));
                } else {
                    found.settings.push((path, value));
                }
            }
        }
        found.left_out.dedup();
        Ok(found)
    }

    /// The settings as lines of TOML, with their secrets hidden.
    pub fn lines(&self) -> Vec<String> {
        let line = |(key, value): &Setting| format!("{} = {}", dotted(key), toml(&show::shown(key, value)));
        self.settings.iter().map(line).collect()
    }

    /// Adds the settings to the user's config.toml.
    pub fn write(&self, state: &Path) -> Result<()> {
        edit(state, |document| add(document, &self.settings))
    }
}

/// Whether a TOML text has a value or a table at `key`.
pub fn has_key(text: &str, key: &[&str]) -> bool {
    let document = text.parse::<DocumentMut>().unwrap_or_default();
    key.iter().try_fold(document.as_item(), |item, name| item.get(name)).is_some()
}

/// Whether a TOML text has `entry` in the list at `key`, or in place of that list.
pub fn list_has(text: &str, key: &[&str], entry: &str) -> bool {
    let document = toml::from_str::<Value>(text).unwrap_or_default();
    let list = key.iter().fold(&document, |table, name| &table[name]);
    list == entry || list.as_array().is_some_and(|list| list.iter().any(|own| own == entry))
}

/// `text` with these settings. A list is added to the list that is there.
pub fn with_settings(text: &str, settings: &[Setting]) -> Result<String, String> {
    let mut document = text.parse::<DocumentMut>().map_err(|_| "it is not valid TOML")?;
    add(&mut document, settings)?;
    Ok(document.to_string())
}

fn add(document: &mut DocumentMut, settings: &[Setting]) -> Result<(), String> {
    for (key, value) in settings {
        let mut item = document.as_item_mut();
        for name in key {
            if item.is_none() {
                *item = implicit_table();
            }
            item = item.get_mut(name).ok_or_else(|| format!("`{}` is not inside a table", dotted(key)))?;
        }
        // One string may stand for a list.
        if let Some(only) = item.as_str().filter(|_| value.is_array()) {
            *item = toml_edit::value(toml_edit::Array::from_iter([only]));
        }
        match (item.as_array_mut(), value) {
            (Some(list), Value::Array(more)) => list.extend(more.iter().map(toml)),
            _ => *item = Item::Value(toml(value)),
        }
    }
    Ok(())
}

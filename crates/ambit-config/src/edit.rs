//! Changes the user's config.toml, keeping its comments, layout and line ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde_json::{Map, Value};
use toml_edit::{Decor, DocumentMut, Item, Table};

use crate::layer::{ConfigLayer, LayerOrigin};
use crate::{Origin, Result, text};

const SERVERS: &str = "mcp_servers";

/// Marks the header of an empty table that exists only to keep a comment in place. That header is never written.
const PLACEHOLDER: &str = "#\u{0}";

/// Adds `[mcp_servers.NAME]` with these keys, whose values are strings, or lists or tables of strings.
pub fn add_server(state: &Path, name: &str, keys: &Map<String, Value>) -> Result<()> {
    edit(state, |document| {
        let servers = document.entry(SERVERS).or_insert(implicit_table());
        let servers = servers.as_table_like_mut().ok_or("`mcp_servers` must be a table")?;
        if servers.contains_key(name) {
            return Err(format!(
                "the server {name:?} is already here; remove it first with `ambit mcp remove`"
            ));
        }
        servers.insert(name, Item::Table(keys.iter().map(|(key, value)| (key, toml(value))).collect()));
        Ok(())
    })
}

/// Sets keys, each given as its dotted name, to strings.
pub fn set_keys(state: &Path, keys: &[(String, String)]) -> Result<()> {
    edit(state, |document| {
        for (key, value) in keys {
            let mut item = document.as_item_mut();
            for name in key.split('.') {
                if item.is_none() {
                    *item = implicit_table();
                }
                item = item.get_mut(name).ok_or_else(|| format!("`{key}` is not inside a table"))?;
            }
            *item = toml_edit::value(value);
        }
        Ok(())
    })
}

pub fn remove_server(state: &Path, name: &str) -> Result<()> {
    edit(state, |document| {
        let missing =
            || format!("there is no server {name:?} here; `ambit mcp list` shows where each is set");
        let servers = document.get_mut(SERVERS).and_then(Item::as_table_like_mut).ok_or_else(missing)?;
        let removed = servers.remove(name).ok_or_else(missing)?;
        // A comment above a blank line is not about the removed table, so it must survive.
        if let Item::Table(mut table) = removed
            && let Some((apart, _)) =
                table.decor().prefix().and_then(|text| text.as_str()?.rsplit_once("\n\n"))
            && apart.contains('#')
        {
            *table.decor_mut() = Decor::new(format!("{apart}\n"), PLACEHOLDER);
            table.clear();
            servers.insert(name, Item::Table(table));
        }
        Ok(())
    })
}

/// A table whose own heading is written only if it has values.
pub(crate) fn implicit_table() -> Item {
    let mut table = Table::new();
    table.set_implicit(true);
    Item::Table(table)
}

pub(crate) fn toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(list) => list.iter().map(toml).collect(),
        Value::Object(table) => table.iter().map(|(key, value)| (key, toml(value))).collect(),
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => {
            number.as_i64().map_or(number.as_f64().unwrap_or_default().into(), Into::into)
        }
        other => other.as_str().unwrap_or_default().into(),
    }
}

pub(crate) fn edit(state: &Path, change: impl FnOnce(&mut DocumentMut) -> Result<(), String>) -> Result<()> {
    let path = state.join("config.toml");
    let origin = Origin::File(path.as_path().into());
    let fail = |message: String| origin.error(message);
    let unwritable = |error: io::Error| fail(format!("cannot write this file: {error}"));
    let check = |text: &str| {
        ConfigLayer::parse(text, &LayerOrigin { origin: origin.clone(), folder: state, home: state })
    };

    fs::DirBuilder::new().recursive(true).mode(0o700).create(state).map_err(unwritable)?;
    // Lock the folder, not the file: the file is replaced, so two writers could each lock a different inode.
    let folder = File::open(state).map_err(unwritable)?;
    folder.lock().map_err(unwritable)?;

    let bytes = text::read(&path)?.unwrap_or_default();
    let before = text::decode(&path, &bytes)?;
    // Report the syntax error through `check`, whose message has a position and does not quote the line.
    let mut document =
        before.parse().map_err(|_| check(&before).err().unwrap_or(fail("not valid TOML".into())))?;
    change(&mut document).map_err(fail)?;
    let mut after: String =
        document.to_string().split_inclusive('\n').filter(|line| !line.contains(PLACEHOLDER)).collect();
    check(&after).map_err(|error| fail(format!("left unchanged, since {}", error.message)))?;
    if bytes.contains(&b'\r') {
        after = after.replace('\n', "\r\n");
    }
    if bytes.starts_with("\u{FEFF}".as_bytes()) {
        after.insert(0, '\u{FEFF}');
    }
    replace(&path, after.as_bytes()).map_err(unwritable)
}

/// Replaces a file atomically, following a symlink and keeping the mode. A new file is readable by its owner only.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    if let Ok(metadata) = path.metadata() {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}

//! The API keys of `ambit login`. Each is bound to its provider's server, so no later setting can send it elsewhere.

use std::collections::BTreeMap;
use std::path::Path;

use ambit_policy::STORED_KEYS;
use ambit_transport::{Settings, StoredKey};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::paths::short;
use crate::state_file;

/// No server takes a longer header.
const MAX_KEY_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    keys: BTreeMap<String, StoredKey>,
}

/// The stored keys, by provider.
pub fn read(state: &Path) -> Result<BTreeMap<String, StoredKey>> {
    Ok(state_file::read::<Stored>(&state.join(STORED_KEYS))?.keys)
}

/// The built-in provider that a key is for, judging by its start.
pub fn provider_of(key: &str) -> &'static str {
    if key.starts_with("sk-ant-") { "anthropic" } else { "openai" }
}

/// Stores the key of a provider, for the server that it has under `settings`. Returns what to tell the user.
pub fn store(state: &Path, settings: &Settings, provider: &str, key: &str) -> Result<Vec<String>> {
    if key.is_empty() {
        return Err(Error::Invalid("no key was given; paste it at the prompt, or pipe it in".into()));
    } else if key.len() > MAX_KEY_BYTES || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::Invalid("a key is one word of ASCII, of at most 16 KiB; copy it again".into()));
    }
    let mut without_stored = settings.clone();
    without_stored.stored_keys.clear();
    let (provider, path) = (ambit_transport::describe(&without_stored, provider)?, state.join(STORED_KEYS));
    let stored = StoredKey { key: key.into(), origin: provider.origin.clone() };
    state_file::update(&path, |file: &mut Stored| file.keys.insert(provider.id.clone(), stored))?;
    let done = format!("The key for {} at {} is stored in {}.", provider.id, provider.origin, short(&path));
    Ok([done]
        .into_iter()
        .chain(provider.key_source.map(|why| format!("It is not used while {why}.")))
        .collect())
}

/// Deletes the key of one provider, or of all. Returns the providers that had one.
pub fn remove(state: &Path, provider: Option<&str>) -> Result<Vec<String>> {
    let is_named = |id: &String| provider.is_none_or(|named| named.eq_ignore_ascii_case(id));
    if !read(state)?.keys().any(is_named) {
        return Ok(Vec::new());
    }
    let remove =
        |file: &mut Stored| file.keys.extract_if(.., |id, _| is_named(id)).map(|(id, _)| id).collect();
    state_file::update(&state.join(STORED_KEYS), remove)
}

//! The values of a run's secrets. They live in this process's memory alone.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Mutex;

use ambit_policy::{Form, Secret, Store};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Fetch, lock};

/// What a URL escapes.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Holds each secret from when it is first needed.
#[derive(Default)]
pub struct Vault {
    values: Mutex<HashMap<Store, String>>,
    /// Every form in which a server might repeat one, expired ones included.
    spellings: Mutex<BTreeSet<String>>,
}

impl Vault {
    /// How many bytes a secret has. A shorter one would be found, and overwritten, in innocent downloads.
    pub const LENGTHS: RangeInclusive<usize> = 8..=16 << 10;

    /// The secret in what a variable, a file or a command holds, or why there is none. No error quotes it.
    pub fn clean(text: &str) -> Result<String, String> {
        let value = text.trim_start_matches('\u{feff}').trim();
        if value.is_empty() {
            Err("it is empty".into())
        } else if !Self::LENGTHS.contains(&value.len()) {
            Err(format!("a secret must have {} to {} bytes", Self::LENGTHS.start(), Self::LENGTHS.end()))
        } else if value.contains(char::is_control) {
            Err("it has more than one line, or a control character: it must hold the secret alone".into())
        } else {
            Ok(value.into())
        }
    }

    pub(crate) fn header_value(&self, secret: &Secret, fetch: &Fetch) -> Result<String, String> {
        // The lock is held while fetching, so that a burst of requests runs the command only once.
        let mut values = lock(&self.values);
        let value = match values.get(&secret.store) {
            Some(value) => value.clone(),
            None => Self::clean(&fetch(&secret.store)?)?,
        };
        values.insert(secret.store.clone(), value.clone());
        let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
        let in_url = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let mut spellings = lock(&self.spellings);
        spellings.extend([value.clone(), BASE64_STANDARD_NO_PAD.encode(&value), in_url(&value)]);
        spellings.extend([in_json.replace('/', "\\/"), in_json]);
        Ok(match &secret.form {
            Form::Between(before, after) => format!("{before}{value}{after}"),
            Form::Basic(user) => {
                let login = BASE64_STANDARD.encode(format!("{user}:{value}"));
                let bare = login.trim_end_matches('=');
                spellings.extend([bare.into(), bare.replace('/', "\\/"), in_url(bare)]);
                format!("Basic {login}")
            }
        })
    }

    /// Forgets a secret that a server has rejected, so that it is fetched again when next needed.
    pub(crate) fn expire(&self, store: &Store) {
        lock(&self.values).remove(store);
    }

    pub(crate) fn spellings(&self) -> Vec<String> {
        lock(&self.spellings).iter().cloned().collect()
    }
}

//! The format of one line.

use ambit_protocol::Record;
use serde::Deserialize;

pub const VERSION: u64 = 1;

const HASH_KEY: &str = ",\"hash\":\"";
const HASH_DIGITS: usize = 32;

/// What a line holds before its hash.
#[derive(Deserialize)]
pub(crate) struct Envelope {
    pub prev: String,
    pub time: u64,
    pub full_hash: Option<String>,
    pub record: Record,
}

pub(crate) enum Undecoded {
    Damaged(&'static str),
    Newer(u64),
}

/// The first 128 bits of BLAKE3, in hex.
pub(crate) fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..HASH_DIGITS].to_owned()
}

/// Encodes a record's JSON as a line, and returns the line and its hash. The hash covers everything before its key.
pub(crate) fn encode(prev: &str, time: u64, full_hash: Option<&str>, record: &str) -> (String, String) {
    let full_hash = full_hash.map(|hash| format!("\"full_hash\":\"{hash}\",")).unwrap_or_default();
    let mut line =
        format!("{{\"version\":{VERSION},\"prev\":\"{prev}\",\"time\":{time},{full_hash}\"record\":{record}");
    let hash = hash(line.as_bytes());
    line.extend([HASH_KEY, &hash, "\"}\n"]);
    (line, hash)
}

/// Decodes a trimmed line, and returns it with its hash.
pub(crate) fn decode(line: &[u8], is_first: bool) -> Result<(Envelope, String), Undecoded> {
    let checked = line.strip_suffix(b"\"}").and_then(|rest| {
        let (rest, digits) = rest.split_at_checked(rest.len().checked_sub(HASH_DIGITS)?)?;
        Some(hash(rest.strip_suffix(HASH_KEY.as_bytes())?)).filter(|hash| hash.as_bytes() == digits)
    });
    if let Some(hash) = &checked
        && line.starts_with(format!("{{\"version\":{VERSION},").as_bytes())
    {
        let envelope =
            serde_json::from_slice(line).map_err(|_| Undecoded::Damaged("holds an unknown record"))?;
        return Ok((envelope, hash.clone()));
    }
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    match serde_json::from_slice(line) {
        // A later format may hash differently, so trust the version on the first line even if its hash does not
        // match.
        Ok(Versioned { version }) if version > VERSION && (is_first || checked.is_some()) => {
            Err(Undecoded::Newer(version))
        }
        Ok(_) => Err(Undecoded::Damaged("does not match its hash")),
        Err(error) if error.is_eof() => Err(Undecoded::Damaged("is torn")),
        Err(_) => Err(Undecoded::Damaged("is damaged")),
    }
}

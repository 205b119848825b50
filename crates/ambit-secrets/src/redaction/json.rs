//! Redacting each string of a structure.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Coverage, Secrets};

/// The members that name a variant of one of ambit's enums. With a marker there, the whole could not be read back.
const TAGS: [&str; 6] = ["type", "kind", "fact", "status", "then", "how"];

impl Secrets {
    pub fn redact_within<T: Serialize + DeserializeOwned>(&self, structure: &mut T) {
        if let Ok(mut value) = serde_json::to_value(&*structure)
            && self.redact_value(&mut value, Coverage::All)
            && let Ok(redacted) = serde_json::from_str(&value.to_string())
        {
            *structure = redacted;
        }
    }

    /// Applies [`Secrets::redact_known`] to each string in a JSON text, which stays byte for byte as it is if it
    /// holds no known value. Returns whether it held one.
    pub fn redact_known_in_json(&self, json: &mut String) -> bool {
        let Ok(mut value) = serde_json::from_str(json) else { return self.redact_known(json) };
        let is_changed = self.redact_value(&mut value, Coverage::Known);
        if is_changed {
            *json = value.to_string();
        }
        is_changed
    }

    fn redact_value(&self, value: &mut Value, coverage: Coverage) -> bool {
        let redact = |is_changed, value| self.redact_value(value, coverage) | is_changed;
        match value {
            Value::String(text) => self.redact_in(text, coverage),
            Value::Array(values) => values.iter_mut().fold(false, redact),
            Value::Object(members) => {
                let is_media = members.get("type").is_some_and(|kind| kind == "image" || kind == "audio");
                let texts = members.iter_mut().filter(|(name, member)| {
                    let is_tag = TAGS.contains(&name.as_str()) && member.as_str().is_some_and(is_variant);
                    !(is_tag || is_media && *name == "data")
                });
                texts.map(|(_, member)| member).fold(false, redact)
            }
            _ => false,
        }
    }
}

fn is_variant(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
}

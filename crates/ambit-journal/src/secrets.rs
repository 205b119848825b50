//! Keeping API keys out of the record.

use ambit_protocol::Part;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Shorter keys are placeholders that local servers accept, such as `lm-studio`, and occur in honest text.
const SHORTEST: usize = 10;
const REDACTED: &str = "[redacted API key]";

/// Values that must never be stored or shown.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Guards these values.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self(values.into_iter().filter(|value| value.len() >= SHORTEST).collect())
    }

    /// The values that are guarded.
    pub fn values(&self) -> &[String] {
        &self.0
    }

    /// Replaces each of them in `text`.
    pub fn redact(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, REDACTED);
            }
        }
    }

    /// The same for each text of a message or an output.
    pub fn redact_parts(&self, content: &mut [Part]) {
        for part in content {
            if let Part::Text(text) = part {
                self.redact(text);
            }
        }
    }

    /// The same for every string in a record, given and returned as JSON. Keys and numbers are left alone,
    /// so that no choice of secret can spoil the record.
    pub(crate) fn redact_json(&self, json: String) -> serde_json::Result<String> {
        let quoted = |secret: &String| serde_json::to_string(secret).unwrap_or_default();
        if !self.0.iter().any(|secret| json.contains(quoted(secret).trim_matches('"'))) {
            return Ok(json);
        }
        let mut record = serde_json::from_str(&json)?;
        self.redact_value(&mut record);
        serde_json::to_string(&record)
    }

    /// Makes of a part of a record what the journal would, so that a resumed thread equals the live one.
    pub fn redact_as_stored<T: Serialize + DeserializeOwned>(&self, part: &mut T) {
        if self.0.is_empty() {
            return;
        }
        let json = serde_json::to_string(part).and_then(|json| self.redact_json(json));
        if let Ok(json) = json
            && json.contains(REDACTED)
            && let Ok(redacted) = serde_json::from_str(&json)
        {
            *part = redacted;
        }
    }

    /// The same for every string in a JSON value.
    pub fn redact_value(&self, value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => self.redact(text),
            serde_json::Value::Array(values) => values.iter_mut().for_each(|value| self.redact_value(value)),
            serde_json::Value::Object(map) => map.values_mut().for_each(|value| self.redact_value(value)),
            _ => {}
        }
    }
}

//! Keeping API keys out of the record.

/// Shorter keys are placeholders that local servers accept, such as `lm-studio`, and occur in honest text.
const SHORTEST: usize = 10;

/// Values that must never be stored or shown.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Guards these values.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self(values.into_iter().filter(|value| value.len() >= SHORTEST).collect())
    }

    /// Replaces each of them in `text`.
    pub fn redact(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, "[redacted API key]");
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

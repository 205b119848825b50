//! The key table as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use crate::keys::{self, Accepts};

pub fn json_schema() -> Value {
    let mut schema = describe(Kind::Table(keys::TOP));
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "ambit config.toml".into();
    schema
}

fn describe(kind: Accepts) -> Value {
    match kind {
        Kind::Text | Kind::Path | Kind::Policy => json!({"type": "string"}),
        Kind::Secret => json!({"type": ["string", "number", "boolean"]}),
        Kind::Url => json!({"type": "string", "pattern": "^https?://."}),
        Kind::Choice(choices) => json!({"enum": choices}),
        Kind::Texts => json!({"type": ["array", "string"], "items": describe(Kind::Secret)}),
        Kind::Flag => json!({"type": "boolean"}),
        Kind::Count => json!({"type": "integer", "minimum": 0}),
        Kind::Positive => json!({"type": "integer", "minimum": 1}),
        Kind::Number => json!({"type": "number", "minimum": 0}),
        Kind::Map(inner) => json!({"type": "object", "additionalProperties": describe(*inner)}),
        Kind::List(inner) => json!({"type": "array", "items": describe(*inner)}),
        Kind::Table(keys) => {
            let properties = keys.iter().map(|key| {
                let mut property = describe(key.kind);
                property["description"] = key.about.into();
                (key.name.to_owned(), property)
            });
            json!({"type": "object", "properties": properties.collect::<Map<_, _>>(), "additionalProperties": false})
        }
    }
}

//! The key table as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use crate::keys::{self, Accepts};

pub fn json_schema() -> Value {
    let mut schema = describe(Accepts::Table(keys::TOP));
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "ambit config.toml".into();
    schema
}

fn describe(kind: Accepts) -> Value {
    match kind {
        Accepts::Text | Accepts::Path | Accepts::Policy => json!({"type": "string"}),
        Accepts::Secret => json!({"type": ["string", "number", "boolean"]}),
        Accepts::Url => json!({"type": "string", "pattern": "^https?://."}),
        Accepts::Choice(choices) => json!({"enum": choices}),
        Accepts::Texts => json!({"type": ["array", "string"], "items": describe(Accepts::Secret)}),
        Accepts::Flag => json!({"type": "boolean"}),
        Accepts::Count => json!({"type": "integer", "minimum": 0}),
        Accepts::Positive => json!({"type": "integer", "minimum": 1}),
        Accepts::Number => json!({"type": "number", "minimum": 0}),
        Accepts::Map(inner) => json!({"type": "object", "additionalProperties": describe(*inner)}),
        Accepts::List(inner) => json!({"type": "array", "items": describe(*inner)}),
        Accepts::Table(keys) => {
            let properties = keys.iter().map(|key| {
                let mut property = describe(key.kind);
                property["description"] = key.about.into();
                (key.name.to_owned(), property)
            });
            json!({"type": "object", "properties": properties.collect::<Map<_, _>>(), "additionalProperties": false})
        }
    }
}

//! Fits a tool's JSON Schema to the vendors' rules. The tool itself still checks its arguments, so a schema may be
//! loosened, and what it loses is told to the model in the description.

use ambit_protocol::{ToolSpec, clip};
use serde_json::{Map, Value, json};

/// OpenAI and Anthropic refuse these at the top of a schema.
const NOT_AT_THE_TOP: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not"];
/// The keywords whose value is a schema or a list of them, and those whose value maps names to schemas.
const HOLD_SCHEMAS: [&str; 7] =
    ["additionalProperties", "allOf", "anyOf", "items", "not", "oneOf", "prefixItems"];
const HOLD_NAMED_SCHEMAS: [&str; 4] = ["$defs", "definitions", "patternProperties", "properties"];
const MAX_NOTE_BYTES: usize = 4_000;
/// The most references and alternatives that are searched for arguments. A schema can refer to itself.
const MAX_BRANCHES: usize = 200;

/// A tool's description and schema, as they are sent. `is_name` says which argument names the vendor takes.
pub(super) fn fit(spec: &ToolSpec, is_name: fn(&str) -> bool) -> (String, Value) {
    let mut top = spec.parameters.as_object().cloned().unwrap_or_default();
    let mut moved: Map<_, _> = NOT_AT_THE_TOP.iter().filter_map(|key| top.remove_entry(*key)).collect();
    if !moved.is_empty() {
        let (properties, required) = arguments(&spec.parameters, &spec.parameters, &mut { MAX_BRANCHES });
        top.extend([("properties".into(), properties.into()), ("required".into(), required.into())]);
    }
    if let Some(Value::Object(properties)) = top.get_mut("properties")
        && !properties.keys().all(|name| is_name(name))
    {
        let (kept, odd): (Map<_, _>, Map<_, _>) =
            std::mem::take(properties).into_iter().partition(|(name, _)| is_name(name));
        *properties = kept;
        moved.insert("properties".into(), odd.into());
        top.remove("additionalProperties");
        if let Some(Value::Array(required)) = top.get_mut("required") {
            moved.insert("required".into(), required.clone().into());
            required.retain(|name| name.as_str().is_some_and(is_name));
        }
    }
    top.remove("$schema");
    top.insert("type".into(), "object".into());
    let mut schema = Value::from(top);
    modernize(&mut schema);
    if moved.is_empty() {
        return (spec.description.clone(), schema);
    }
    let rest = Value::from(moved).to_string();
    (format!("{}\n\nIts arguments must also fit: {}", spec.description, clip(&rest, MAX_NOTE_BYTES)), schema)
}

/// Every argument that `schema` or one of its branches names, and those that are required whichever branch is taken.
fn arguments(schema: &Value, root: &Value, branches_left: &mut usize) -> (Map<String, Value>, Vec<Value>) {
    let own = schema["properties"].as_object().cloned().unwrap_or_default();
    let (mut properties, mut required) =
        (own.clone(), schema["required"].as_array().cloned().unwrap_or_default());
    let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    let list = |key: &str| schema[key].as_array().into_iter().flatten().collect::<Vec<_>>();
    let always = target.into_iter().chain(list("allOf")).map(|branch| vec![branch]);
    for alternatives in always.chain([list("anyOf"), list("oneOf")]) {
        let mut common: Option<Vec<Value>> = None;
        for branch in alternatives {
            let Some(left) = branches_left.checked_sub(1) else { return (properties, required) };
            *branches_left = left;
            let (more, needed) = arguments(branch, root, branches_left);
            for (name, new) in more.into_iter().filter(|(name, _)| !own.contains_key(name)) {
                let old = properties.entry(name).or_insert_with(|| new.clone());
                if *old != new {
                    *old = either(old.take(), new);
                }
            }
            common.get_or_insert_with(|| needed.clone()).retain(|name| needed.contains(name));
        }
        required.extend(common.into_iter().flatten());
    }
    (properties, required)
}

/// A schema for what fits either. The list stays flat, so that many alternatives do not nest deeply.
fn either(old: Value, new: Value) -> Value {
    let is_only_list = old.as_object().is_some_and(|keywords| keywords.len() == 1);
    let mut all =
        old["anyOf"].as_array().filter(|_| is_only_list).cloned().unwrap_or_else(|| vec![old.clone()]);
    if !all.contains(&new) {
        all.push(new);
    }
    json!({"anyOf": all})
}

/// Rewrites what is not valid in draft 2020-12, which Anthropic requires, and gives arrays the `items` that OpenAI does.
fn modernize(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return schema.as_array_mut().into_iter().flatten().for_each(modernize);
    };
    keywords.retain(|key, value| match key.as_str() {
        "const" | "default" => true,
        "required" => value.is_array(),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        _ => !value.is_null(),
    });
    if let Some(Value::Array(required)) = keywords.get_mut("required") {
        let mut seen = std::collections::HashSet::new();
        required.retain(|name| name.as_str().is_some_and(|name| seen.insert(name.to_owned())));
    }
    if let Some(tuple) = keywords.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(tuple, json!({}));
        keywords.insert("prefixItems".into(), tuple);
    }
    let is_array =
        |kind: &Value| kind == "array" || kind.as_array().is_some_and(|all| all.contains(&json!("array")));
    if keywords.get("type").is_some_and(is_array) {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    for (key, value) in keywords {
        if HOLD_SCHEMAS.contains(&key.as_str()) {
            modernize(value);
        } else if HOLD_NAMED_SCHEMAS.contains(&key.as_str()) {
            value.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(modernize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(schema: Value) -> (String, Value) {
        fit(&ToolSpec::new("t", "A tool", schema), |name| !name.starts_with('$'))
    }

    #[test]
    fn alternatives_at_the_top_become_one_object() {
        let branch = |kind: &str| json!({"properties": {"kind": {"const": kind}, kind: {}}, "required": ["kind", kind]});
        let (description, schema) =
            fitted(json!({"anyOf": [branch("a"), {"$ref": "#/$defs/b"}], "$defs": {"b": branch("b")}}));
        let properties = json!({"a": {}, "b": {}, "kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}});
        assert_eq!(
            schema,
            json!({"type": "object", "properties": properties, "required": ["kind"], "$defs": {"b": branch("b")}})
        );
        assert!(description.starts_with("A tool\n\nIts arguments must also fit: {\"anyOf\":"));
        assert_eq!(fitted(json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]})).1["properties"], json!({}));
    }

    #[test]
    fn keywords_are_mended_and_names_and_values_are_not_taken_for_keywords() {
        let data = json!({"type": "array", "required": null});
        let (description, schema) = fitted(json!({"properties": {
            "required": {"type": "array", "required": true, "description": null, "default": data},
            "items": {"items": [{"type": ["array", "null"]}]},
            "$top": {},
        }}));
        let properties = json!({
            "required": {"type": "array", "items": {}, "default": data},
            "items": {"items": {}, "prefixItems": [{"type": ["array", "null"], "items": {}}]},
        });
        assert_eq!(schema, json!({"type": "object", "properties": properties}));
        assert!(description.ends_with(r#"{"properties":{"$top":{}}}"#));
    }
}

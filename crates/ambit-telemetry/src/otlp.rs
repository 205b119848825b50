//! OTLP's JSON encoding.
//!
//! It is written by hand because it is short and tested against the official definitions, while the OpenTelemetry
//! SDK would add ten packages.

use std::time::{SystemTime, UNIX_EPOCH};

use ambit_transport::variable;
use serde_json::{Map, Value, json};

use crate::settings::pairs;

/// One kind of thing to send, and its names in the protocol.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Signal {
    /// What messages call them.
    pub noun: &'static str,
    pub path: &'static str,
    /// The lists that nest around the items, outermost first.
    lists: [&'static str; 3],
}

pub(crate) const SPANS: Signal =
    Signal { noun: "spans", path: "/v1/traces", lists: ["resourceSpans", "scopeSpans", "spans"] };
pub(crate) const DECISIONS: Signal =
    Signal { noun: "decisions", path: "/v1/logs", lists: ["resourceLogs", "scopeLogs", "logRecords"] };

impl Signal {
    pub fn request(self, items: Vec<Value>) -> String {
        let version = env!("CARGO_PKG_VERSION");
        let mut resource = Map::from_iter([("service.name".to_owned(), "ambit".into())]);
        let given = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        resource.extend(pairs(&given).map(|(name, value)| (name, value.into())));
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name.into())));
        resource.insert("service.version".into(), version.into());
        let [resources, scopes, list] = self.lists;
        let scope = json!({"scope": {"name": "ambit", "version": version}, list: items});
        json!({resources: [{"resource": {"attributes": attributes(&resource.into())}, scopes: [scope]}]})
            .to_string()
    }
}

/// The members of an object as a list of attributes. Those that are null are left out.
pub(crate) fn attributes(object: &Value) -> Value {
    let members = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    members.map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::Bool(truth) => json!({"boolValue": truth}),
        // OTLP sends 64-bit integers as text. A model server can report any token count, so one that is too large
        // is clamped.
        Value::Number(count) => json!({"intValue": count.as_i64().unwrap_or(i64::MAX).to_string()}),
        Value::Array(list) => {
            json!({"arrayValue": {"values": list.iter().map(any_value).collect::<Value>()}})
        }
        Value::Object(_) => json!({"kvlistValue": {"values": attributes(value)}}),
        other => json!({"stringValue": other}),
    }
}

pub(crate) fn nanos(time: SystemTime) -> String {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string()
}

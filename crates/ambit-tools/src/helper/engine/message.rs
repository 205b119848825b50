//! What ambit and a script's engine say to each other, as lines of JSON.

use std::collections::BTreeMap;

use ambit_protocol::Part;
use serde::{Deserialize, Serialize};

/// The engine's first line of input.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    pub source: String,
    pub tools: Vec<ListedTool>,
    /// What earlier scripts have stored, as JSON.
    pub stored: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedTool {
    pub name: String,
    pub description: String,
}

/// A line from the engine. After `Call` and `Store` it waits for an [`Answer`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Text(String),
    Image(Part),
    Call(ScriptCall),
    Store {
        key: String,
        json: Option<String>,
    },
    Yield,
    /// With the error, if the script failed.
    Ended(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ScriptCall {
    pub name: String,
    pub input: String,
    /// The input is free text, not JSON.
    pub is_text: bool,
}

/// What the script gets, or what is thrown at it.
pub(crate) type Answer = Result<serde_json::Value, String>;

//! Pins each tool's description when it is first seen. The model obeys descriptions, so a server that changed one
//! later could inject instructions that the user never reviewed.

use std::collections::BTreeMap;
use std::path::Path;

use ambit_log::OrLog;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::store::File;

/// What the model is shown of a tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

/// A tool that its server now describes differently.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    /// The server's own name for it.
    pub tool: String,
    /// What the model is shown.
    pub trusted: Description,
    /// What the server says now.
    pub current: Description,
}

/// Removed tools stay pinned, or a server could change a description by removing the tool and adding it again.
#[derive(Default, Serialize, Deserialize)]
struct Pins {
    tools: BTreeMap<String, Description>,
    /// What the model and the policy call each tool.
    #[serde(default)]
    names: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Review {
    pub changed: Vec<Change>,
    /// New tools of a server that has been seen before.
    pub added: Vec<String>,
    /// Why new tools could not be recorded.
    pub unsaved: Option<String>,
}

/// The full name of each tool, by the server's own name for it.
pub(crate) fn name(file: &File, prefix: &str, listed: &[&str]) -> Result<BTreeMap<String, String>, String> {
    let mut pins = file.read::<Pins>()?.unwrap_or_default();
    let before = pins.names.clone();
    crate::names::extend(&mut pins.names, prefix, listed);
    if pins.names != before {
        // `review` writes the same file next, and reports a failure to the user.
        file.write(&pins).or_log("record the names of MCP tools");
    }
    Ok(pins.names)
}

/// Pins new tools, and restores the pinned description of each tool that has changed.
pub(crate) fn review(file: &File, tools: &mut BTreeMap<String, Description>) -> Result<Review, String> {
    let known = file.read::<Pins>()?;
    let is_first_listing = known.as_ref().is_none_or(|pins| pins.tools.is_empty());
    let (mut pins, mut review) = (known.unwrap_or_default(), Review::default());
    for (tool, description) in tools {
        match pins.tools.get(tool) {
            Some(trusted) if trusted == description => {}
            Some(trusted) => {
                let current = std::mem::replace(description, trusted.clone());
                review.changed.push(Change { tool: tool.clone(), trusted: trusted.clone(), current });
            }
            None => {
                pins.tools.insert(tool.clone(), description.clone());
                review.added.push(tool.clone());
            }
        }
    }
    if !review.added.is_empty() {
        review.unsaved = file.write(&pins).err();
    }
    if is_first_listing {
        review.added.clear();
    }
    Ok(review)
}

/// Trusts exactly the descriptions that the user was shown.
pub fn trust(state: &Path, server: &str, changes: &[Change]) -> Result<(), String> {
    let file = File::tools(state, server);
    let mut pins = file.read::<Pins>()?.unwrap_or_default();
    pins.tools.extend(changes.iter().map(|change| (change.tool.clone(), change.current.clone())));
    file.write(&pins)
}

//! The items and tools that a request holds, which are the window's own but for what a provider would refuse.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ambit_protocol::{Body, Entry, Item, Omissions, Part, ToolOutput, ToolSpec, clip};
use serde_json::{Map, Value, json};

const NO_IMAGE: &str = "[An image is left out here, because the provider refused it. You cannot see it.]";
/// The most of a refused schema that a tool's description repeats.
const MAX_SCHEMA_BYTES: usize = 4_000;

/// The history as it is sent.
#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    pub items: Vec<Arc<Item>>,
    call_ids: HashSet<String>,
    /// The id that is sent for the latest call with each repeated id.
    renamed: HashMap<String, String>,
}

impl History {
    /// Appends what is sent of `entry`, if anything, and returns it.
    pub fn push(&mut self, entry: &Entry, omissions: &Omissions) -> Option<&Item> {
        let mut item = without(entry, omissions)?;
        self.make_id_unique(&mut item, entry.id);
        self.items.push(item);
        self.items.last().map(Arc::as_ref)
    }

    /// Some servers number the calls of each reply from zero, and others refuse a history that holds an id twice.
    fn make_id_unique(&mut self, item: &mut Arc<Item>, number: u64) {
        if let Some(call) = item.as_call() {
            let (old, mut new) = (call.id.clone(), call.id.clone());
            while !self.call_ids.insert(new.clone()) {
                new = format!("{new}_{number}");
            }
            if new != old {
                let Item { body, opaque, .. } = Arc::make_mut(item);
                opaque.take_if(|opaque| opaque.json.contains(&old));
                if let Body::ToolCall(call) = body {
                    call.id.clone_from(&new);
                }
                self.renamed.insert(old, new);
            }
        } else if let Some(new) = item.as_output().and_then(|output| self.renamed.get(&output.call_id))
            && let Body::ToolOutput(output) = &mut Arc::make_mut(item).body
        {
            output.call_id.clone_from(new);
        }
    }
}

/// An entry's item, less what is omitted. A call or an output always stays, because each needs the other.
fn without(Entry { id, item, .. }: &Entry, omissions: &Omissions) -> Option<Arc<Item>> {
    let no_content = omissions.contents.contains(id);
    let no_payload = no_content || omissions.all_payloads || omissions.payloads.contains(id);
    let no_images = (omissions.all_images || omissions.images.contains(id)) && item.has_image();
    let no_phase = item.phase.is_some() && omissions.fields.contains("phase");
    if no_payload && matches!(item.body, Body::Reasoning { .. } | Body::Other) {
        return None;
    }
    if !(no_content || no_images || no_phase || no_payload && item.opaque.is_some()) {
        return Some(Arc::clone(item));
    }
    let mut item =
        Item { body: item.body.clone(), phase: item.phase.clone().filter(|_| !no_phase), opaque: None };
    match &mut item.body {
        Body::Message { content, .. } | Body::ToolOutput(ToolOutput { content, .. }) if no_content => {
            let note =
                format!("[Item {id} is left out, because the provider refused a request that held it.]");
            *content = vec![Part::Text(note)];
        }
        Body::Message { content, .. } | Body::ToolOutput(ToolOutput { content, .. }) if no_images => {
            let images = content.iter_mut().filter(|part| matches!(part, Part::Image { .. }));
            images.for_each(|image| *image = Part::Text(NO_IMAGE.into()));
        }
        Body::ToolCall(call) if no_content => call.arguments = "{}".into(),
        _ => {}
    }
    Some(Arc::new(item))
}

/// The tools as they are offered.
pub(crate) fn tools(all: &[ToolSpec], omissions: &Omissions) -> Vec<ToolSpec> {
    let offered = all.iter().filter(|tool| !omissions.tools.contains(&tool.name));
    offered
        .map(|tool| if omissions.schemas.contains(&tool.name) { simpler(tool) } else { tool.clone() })
        .collect()
}

/// A tool whose schema only names its arguments and their types. The description takes over the rest.
fn simpler(tool: &ToolSpec) -> ToolSpec {
    fn outline(schema: &Value) -> Value {
        match schema["type"].as_str() {
            Some("array") => json!({"type": "array", "items": outline(&schema["items"])}),
            Some("object") => {
                let properties = schema["properties"].as_object().into_iter().flatten();
                let properties: Map<_, _> =
                    properties.map(|(name, inner)| (name.clone(), outline(inner))).collect();
                json!({"type": "object", "properties": properties})
            }
            Some(kind @ ("string" | "number" | "integer" | "boolean")) => json!({"type": kind}),
            _ => json!({}),
        }
    }
    let schema = tool.parameters.to_string();
    let description = format!(
        "{}\n\nIts arguments must fit this schema: {}",
        tool.description,
        clip(&schema, MAX_SCHEMA_BYTES)
    );
    ToolSpec::new(&tool.name, &description, outline(&tool.parameters))
}

//! Drives a transport directly, for tests that make thousands of requests.

use std::sync::Arc;

use ambit_protocol::{Body, Delta, Item, ModelError, Part, Reply, Request, Role, ToolOutput, ToolSpec};
use ambit_testkit::{KEY, Server, Value, json};
use ambit_transport::Model;
use tokio::runtime::Runtime;

use super::wires::Wire;

pub struct Client {
    pub history: Vec<Arc<Item>>,
    pub tools: Vec<ToolSpec>,
    pub schema: Option<Value>,
    /// The text and the reasoning that the last attempt showed as it arrived.
    pub shown: (String, String),
    pub model: Model,
    runtime: Runtime,
}

impl Client {
    pub fn new(wire: Wire, server: &Server) -> Self {
        Self::with(wire, server, |_| {})
    }

    /// `change` edits the settings, in which the provider is `p`.
    pub fn with(wire: Wire, server: &Server, change: impl FnOnce(&mut Value)) -> Self {
        let mut settings = json!({
            "model": if wire == Wire::Messages { "claude-sonnet-5-5" } else { "gpt-5.5" },
            "model_provider": "p",
            "model_providers": {"p": {
                "base_url": server.url(),
                "wire_api": wire.api(),
                "supports_websockets": wire == Wire::WebSocket,
                "experimental_bearer_token": KEY,
            }},
        });
        change(&mut settings);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let model =
            runtime.block_on(ambit_transport::connect(&serde_json::from_value(settings).unwrap())).unwrap();
        let history = vec![Arc::new(Item::message(Role::User, "go"))];
        Self {
            history,
            tools: vec![tool("read_file")],
            schema: None,
            shown: Default::default(),
            model,
            runtime,
        }
    }

    fn with_request<T>(
        &mut self,
        act: impl AsyncFnOnce(&mut Model, &Request<'_>, &mut (String, String)) -> T,
    ) -> T {
        let name = self.model.name.clone();
        let request = Request {
            model: &name,
            instructions: "Be brief.",
            tools: &self.tools,
            items: &self.history,
            cache_key: "thread",
            output_schema: self.schema.as_ref(),
            omitted_fields: &Default::default(),
        };
        self.shown = Default::default();
        self.runtime.block_on(act(&mut self.model, &request, &mut self.shown))
    }

    pub fn sample(&mut self) -> Result<Reply, ModelError> {
        self.with_request(async |model, request, (text, reasoning)| {
            let mut show = |delta: Delta<'_>| match delta {
                Delta::Text(more) => text.push_str(more),
                Delta::Reasoning(more) => reasoning.push_str(more),
            };
            model.transport.sample(request, &mut show).await
        })
    }

    pub fn compact(&mut self) -> Result<Option<Reply>, ModelError> {
        self.with_request(async |model, request, _| model.transport.compact(request).await)
    }

    pub fn body(&mut self) -> Vec<u8> {
        self.with_request(async |model, request, _| model.transport.body(request))
    }

    pub fn json(&mut self) -> Value {
        serde_json::from_slice(&self.body()).unwrap()
    }

    /// Asks, then appends the reply and an output for each of its calls, as the loop would.
    pub fn step(&mut self) -> Reply {
        let reply = self.sample().unwrap();
        let outputs = reply.items.iter().filter_map(Item::as_call).map(|call| {
            let content = vec![Part::Text(format!("output of {}", call.name))];
            Body::ToolOutput(ToolOutput {
                call_id: call.id.clone(),
                form: call.form,
                content,
                is_error: false,
            })
            .into()
        });
        self.history.extend(reply.items.iter().cloned().chain(outputs).map(Arc::new));
        reply
    }
}

pub fn tool(name: &str) -> ToolSpec {
    ToolSpec {
        name: name.into(),
        description: "A tool".into(),
        parameters: json!({"type": "object"}),
        grammar: None,
    }
}

/// What a reply means, with nothing of its format: one line for each item.
pub fn meaning(reply: &Reply) -> Vec<String> {
    let line = |item: &Item| match &item.body {
        Body::ToolCall(call) => format!("{} {}", call.name, call.arguments),
        Body::Reasoning { text } => format!("thinks {text}"),
        _ => format!("says {}", item.text()),
    };
    reply.items.iter().map(line).collect()
}

//! One running instance of a server, whatever carries its messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use ambit_protocol::clip;
use ambit_transport::root_cause;
use rmcp::model::{
    CallToolRequestParams, ClientConfig, Implementation, ProgressNotificationParam, ProtocolVersion,
    ReadResourceRequestParams, SubscriptionFilter,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, NotificationContext, RunningService};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::{Map, Value, json};
use tokio::sync::{Notify, broadcast};

use crate::pins::Description;
use crate::process;

const CLOSING_TIME: std::time::Duration = std::time::Duration::from_millis(500);
const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 2000;
const MAX_DESCRIPTION_BYTES: usize = 16_000;

pub(crate) type Service = RunningService<RoleClient, Listener>;

pub(crate) struct Connection {
    pub service: Service,
    /// For a stdio server.
    pub process: Option<ambit_sandbox::Child>,
}

/// Hears a server's notifications. It offers the server nothing: no roots, sampling or questions.
#[derive(Clone)]
pub(crate) struct Listener {
    pub tools_changed: Arc<Notify>,
    pub progress: broadcast::Sender<String>,
}

impl Default for Listener {
    fn default() -> Self {
        Self { tools_changed: Arc::default(), progress: broadcast::Sender::new(64) }
    }
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.client_info = Implementation::new("ambit", env!("CARGO_PKG_VERSION"));
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }

    async fn on_progress(&self, news: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let total = news.total.map(|total| format!("/{total}")).unwrap_or_default();
        let line = format!("{}{total} {}", news.progress, clip(&news.message.unwrap_or_default(), 500));
        // Between calls nobody listens.
        let _ = self.progress.send(format!("{}\n", line.trim_end()));
    }
}

/// Connects by the older handshake, or else by the current one. In that order because an older server may
/// meet the current one with silence or a crash, while one that knows only the current says so at once.
pub(crate) async fn in_either_era<F: Future<Output = Result<Connection, Fault>>>(
    attempt: impl Fn(ClientLifecycleMode) -> F,
) -> Result<Connection, Fault> {
    match attempt(ClientLifecycleMode::Initialize).await {
        Err(first) if first.was_refused => {
            let current = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
            attempt(current).await.map_err(|second| if second.challenge.is_some() { second } else { first })
        }
        other => other,
    }
}

/// Why an exchange with a server failed.
pub(crate) struct Fault {
    pub message: String,
    /// A remote server wants a login; this is its `WWW-Authenticate` header, which may be empty.
    pub challenge: Option<String>,
    /// The server is there, but did not take this handshake.
    was_refused: bool,
    /// The server has hung up, or a message did not get through. A stdio server is then gone.
    pub is_cut_off: bool,
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { message, challenge: None, was_refused: false, is_cut_off: false }
    }
}

impl From<ServiceError> for Fault {
    fn from(error: ServiceError) -> Self {
        let challenge =
            error.auth_challenge().or(error.is_authorization_required().then_some("")).map(Into::into);
        let message = match &error {
            ServiceError::McpError(error) => format!("{} (error {})", error.message, error.code.0),
            ServiceError::TransportClosed => "it closed the connection".into(),
            ServiceError::TransportSend(error) => root_cause(error),
            other => other.to_string(),
        };
        let is_cut_off = matches!(error, ServiceError::TransportClosed | ServiceError::TransportSend(_));
        Self { message, challenge, was_refused: false, is_cut_off }
    }
}

impl From<ClientInitializeError> for Fault {
    fn from(error: ClientInitializeError) -> Self {
        let challenge =
            error.auth_challenge().or(error.is_authorization_required().then_some("")).map(Into::into);
        let was_refused =
            Option::is_none(&challenge) && !matches!(error, ClientInitializeError::ConnectionClosed(_));
        let (message, is_cut_off) = match error {
            ClientInitializeError::ConnectionClosed(_) => ("it closed the connection".into(), true),
            ClientInitializeError::TransportError { error, .. } => (root_cause(&error), true),
            other => (other.to_string(), false),
        };
        // A 401 that names no way to log in is not reported as a challenge.
        let challenge = challenge.or_else(|| message.contains("HTTP 401").then(String::new));
        Self { message, challenge, was_refused, is_cut_off }
    }
}

/// What a tool that is offered to the model does.
#[derive(Clone)]
pub(crate) enum Action {
    /// Calls the server's tool of this name.
    Call(String),
    ListResources,
    ReadResource,
}

impl Action {
    /// The two tools by which a model reaches a server's resources.
    pub fn for_resources() -> [(Self, Description); 2] {
        let describe = |words: &str, parameters| Description { description: words.into(), parameters };
        let uri = json!({"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]});
        let nothing = json!({"type": "object", "properties": {}});
        [
            (Self::ListResources, describe("Lists this server's resources and URI templates.", nothing)),
            (Self::ReadResource, describe("Reads one of this server's resources.", uri)),
        ]
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Call(name) => name,
            Self::ListResources => "list_resources",
            Self::ReadResource => "read_resource",
        }
    }
}

impl Connection {
    /// Takes leave of a remote server, or closes a process's input and sees that it ends.
    pub async fn close(mut self) {
        // Whatever comes of it, the connection is gone once this is dropped.
        let _ = self.service.close_with_timeout(CLOSING_TIME).await;
        if let Some(child) = self.process {
            process::stop(child).await;
        }
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_closed() && !self.service.is_transport_closed()
    }

    pub fn has_resources(&self) -> bool {
        self.service.peer_info().is_some_and(|info| info.capabilities.resources.is_some())
    }

    /// In the current protocol, a server tells of changes only to a client that asks.
    pub fn subscribe(&self) {
        let Some(info) = self.service.peer_info() else { return };
        let tells = info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true));
        if !tells || info.protocol_version < ProtocolVersion::NO_INITIALIZE {
            return;
        }
        let (peer, changed) =
            (self.service.peer().clone(), Arc::clone(&self.service.service().tools_changed));
        tokio::spawn(async move {
            let mut filter = SubscriptionFilter::default();
            filter.tools_list_changed = Some(true);
            let Ok(mut news) = peer.listen(filter).await else { return };
            while let Ok(Some(_)) = news.next().await {
                changed.notify_one();
            }
        });
    }

    pub async fn tools(&self) -> Result<BTreeMap<String, Description>, Fault> {
        let claims_tools = self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let tools = match self.service.list_all_tools_with_max_pages(MAX_PAGES).await {
            // Some servers have tools without saying so, which is why it was asked at all.
            Err(ServiceError::McpError(_)) if !claims_tools => Vec::new(),
            tools => tools?.items,
        };
        if tools.len() > MAX_TOOLS {
            let advice = "start it with fewer, since `enabled_tools` applies only after this count";
            return Err(
                format!("it has {} tools, over the limit of {MAX_TOOLS}; {advice}", tools.len()).into()
            );
        }
        let described = tools.into_iter().map(|tool| {
            // Providers refuse the whole request for one schema that lacks these.
            let mut parameters = Map::clone(&tool.input_schema);
            parameters.insert("type".into(), "object".into());
            if !parameters.get("properties").is_some_and(Value::is_object) {
                parameters.insert("properties".into(), json!({}));
            }
            let description =
                clip(tool.description.as_deref().unwrap_or_default(), MAX_DESCRIPTION_BYTES).into();
            (tool.name.into_owned(), Description { description, parameters: parameters.into() })
        });
        Ok(described.collect())
    }

    /// Returns the result in the form of `tools/call`. Dropping the future tells the server to stop.
    pub async fn perform(&self, action: &Action, arguments: Map<String, Value>) -> Result<Value, Fault> {
        let service = &self.service;
        Ok(match action {
            Action::Call(name) => {
                json!(
                    service
                        .call_tool(CallToolRequestParams::new(name.clone()).with_arguments(arguments))
                        .await?
                )
            }
            Action::ListResources => {
                let resources = service.list_all_resources_with_max_pages(MAX_PAGES).await?.items;
                let templates = service.list_all_resource_templates_with_max_pages(MAX_PAGES).await;
                let templates = templates.map(|list| list.items).unwrap_or_default();
                json!({"content": [], "structuredContent": {"resources": resources, "templates": templates}})
            }
            Action::ReadResource => {
                let uri = arguments
                    .get("uri")
                    .and_then(Value::as_str)
                    .ok_or_else(|| "give `uri`, a string".to_owned())?;
                let contents = service.read_resource(ReadResourceRequestParams::new(uri)).await?.contents;
                let blocks =
                    contents.iter().map(|resource| json!({"type": "resource", "resource": resource}));
                json!({"content": blocks.collect::<Vec<_>>()})
            }
        })
    }
}

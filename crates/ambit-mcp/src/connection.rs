//! One running instance of a server, whatever carries its messages.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ambit_log::OrLog;
use ambit_protocol::clip;
use ambit_sandbox::Child;
use ambit_transport::root_cause;
use rmcp::model::{
    CallToolRequestParams, ClientConfig, Implementation, PaginatedRequestParams, ProgressNotificationParam,
    ProtocolVersion, ReadResourceRequestParams, SubscriptionFilter,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, NotificationContext, RunningService};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::{Map, Value, json};
use tokio::signal::unix::SignalKind;
use tokio::sync::{Notify, broadcast};

use crate::pins::Description;

/// How long a server gets to end after its input closes, and then after SIGTERM. Ctrl+C waits for both.
const GRACE: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(50)];
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 2000;
const MAX_DESCRIPTION_BYTES: usize = 16_000;

/// How servers say that they do not know a session.
const FORGOTTEN: [&str; 7] = [
    "session id",
    "session-id",
    "session not found",
    "session expired",
    "invalid session",
    "unknown session",
    "not initialized",
];

pub(crate) type Service = RunningService<RoleClient, NotificationHandler>;

pub(crate) struct Connection {
    pub service: Service,
    /// For a stdio server.
    pub process: Option<Child>,
}

/// Receives a server's notifications. It offers the server no roots, sampling or elicitation.
#[derive(Clone)]
pub(crate) struct NotificationHandler {
    pub tools_changed: Arc<Notify>,
    pub progress: broadcast::Sender<String>,
}

impl Default for NotificationHandler {
    fn default() -> Self {
        Self { tools_changed: Arc::default(), progress: broadcast::Sender::new(64) }
    }
}

impl ClientHandler for NotificationHandler {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.client_info = Implementation::new("ambit", env!("CARGO_PKG_VERSION"));
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }

    async fn on_progress(&self, notification: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let total = notification.total.map(|total| format!("/{total}")).unwrap_or_default();
        let line = format!(
            "{}{total} {}",
            notification.progress,
            clip(&notification.message.unwrap_or_default(), 500)
        );
        // Sending fails only between calls, when there is no receiver and no use for progress.
        let _ = self.progress.send(format!("{}\n", line.trim_end()));
    }
}

/// Tries the `initialize` handshake, then the newer `discover`. The order matters: an old server may hang or crash
/// on `discover`, but a new server rejects `initialize` at once.
pub(crate) async fn with_either_handshake<F: Future<Output = Result<Connection, Fault>>>(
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
    /// The `WWW-Authenticate` header, possibly empty, of a remote server that wants a login.
    pub challenge: Option<String>,
    /// The server answered, but rejected this handshake.
    was_refused: bool,
    /// The connection closed or a send failed. For a stdio server, this means that the process is gone.
    pub is_disconnected: bool,
    /// The server turned the request away unread, because it no longer knows the session.
    pub is_forgotten: bool,
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { message, challenge: None, was_refused: false, is_disconnected: false, is_forgotten: false }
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
        let is_disconnected = matches!(error, ServiceError::TransportClosed | ServiceError::TransportSend(_));
        // The protocol asks for a 404, on which rmcp starts a new session, but many servers send a 400 instead. The
        // codes are those of a server's transport, so that a tool's own error never makes a call run twice.
        let words = message.to_lowercase();
        let is_forgotten = match &error {
            ServiceError::McpError(error) => {
                matches!(error.code.0, -32600 | -32002..=-32000)
                    && FORGOTTEN.iter().any(|said| words.contains(said))
            }
            _ => ["http 400", "http 404", "http 410"].iter().any(|status| words.contains(status)),
        };
        Self { message, challenge, was_refused: false, is_disconnected, is_forgotten }
    }
}

impl From<ClientInitializeError> for Fault {
    fn from(error: ClientInitializeError) -> Self {
        let challenge =
            error.auth_challenge().or(error.is_authorization_required().then_some("")).map(Into::into);
        let was_refused =
            Option::is_none(&challenge) && !matches!(error, ClientInitializeError::ConnectionClosed(_));
        let (message, is_disconnected) = match error {
            ClientInitializeError::ConnectionClosed(_) => ("it closed the connection".into(), true),
            ClientInitializeError::TransportError { error, .. } => (root_cause(&error), true),
            other => (other.to_string(), false),
        };
        // rmcp does not report a 401 as a challenge unless it has a `WWW-Authenticate` header.
        let challenge = challenge.or_else(|| message.contains("HTTP 401").then(String::new));
        Self { message, challenge, was_refused, is_disconnected, is_forgotten: false }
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
    /// Closes the connection, and stops the process of a stdio server.
    pub async fn close(mut self) {
        self.service.close_with_timeout(CLOSE_TIMEOUT).await.or_log("close an MCP connection");
        if let Some(child) = self.process {
            stop(child).await;
        }
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_closed() && !self.service.is_transport_closed()
    }

    pub fn has_resources(&self) -> bool {
        self.service.peer_info().is_some_and(|info| info.capabilities.resources.is_some())
    }

    /// Subscribes to changes in the tool list. The newer protocol sends them only on request.
    pub fn subscribe(&self) {
        let Some(info) = self.service.peer_info() else { return };
        let notifies = info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true));
        if !notifies || info.protocol_version < ProtocolVersion::NO_INITIALIZE {
            return;
        }
        let (peer, changed) =
            (self.service.peer().clone(), Arc::clone(&self.service.service().tools_changed));
        tokio::spawn(async move {
            let mut filter = SubscriptionFilter::default();
            filter.tools_list_changed = Some(true);
            let Ok(mut notification) = peer.listen(filter).await else { return };
            while let Ok(Some(_)) = notification.next().await {
                changed.notify_one();
            }
        });
    }

    pub async fn tools(&self) -> Result<BTreeMap<String, Description>, Fault> {
        let page =
            |at| async { self.service.list_tools(at).await.map(|page| (page.tools, page.next_cursor)) };
        let claims_tools = self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let tools = match all_pages(page, |tool| tool.name.to_string()).await {
            // Some servers have tools without declaring the capability, so all are asked, and an error from one
            // that declared none means that it has none.
            Err(ServiceError::McpError(_)) if !claims_tools => Vec::new(),
            tools => tools?,
        };
        if tools.len() > MAX_TOOLS {
            let advice = "start it with fewer, since `enabled_tools` applies only after this count";
            return Err(
                format!("it has {} tools, over the limit of {MAX_TOOLS}; {advice}", tools.len()).into()
            );
        }
        let described = tools.into_iter().map(|tool| {
            // Providers reject the whole request if one schema lacks `type` or `properties`.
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

    /// Returns the result in the form of `tools/call`. Dropping the future notifies the server to stop.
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
                let page = |at| async {
                    service.list_resources(at).await.map(|page| (page.resources, page.next_cursor))
                };
                let resources = all_pages(page, |resource| resource.uri.clone()).await?;
                let page = |at| async {
                    service
                        .list_resource_templates(at)
                        .await
                        .map(|page| (page.resource_templates, page.next_cursor))
                };
                let templates =
                    all_pages(page, |template| template.uri_template.clone()).await.unwrap_or_default();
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

/// Follows a list's cursors to its end, or until it repeats itself, as it does if a server ignores the cursor.
async fn all_pages<T, F: Future<Output = Result<(Vec<T>, Option<String>), ServiceError>>>(
    page: impl Fn(Option<PaginatedRequestParams>) -> F,
    key: fn(&T) -> String,
) -> Result<Vec<T>, ServiceError> {
    let (mut all, mut keys, mut cursors, mut cursor) = (Vec::new(), HashSet::new(), HashSet::new(), None);
    for _ in 0..MAX_PAGES {
        let (items, next) = page(Some(PaginatedRequestParams::default().with_cursor(cursor))).await?;
        let (before, is_empty) = (all.len(), items.is_empty());
        all.extend(items.into_iter().filter(|item| keys.insert(key(item))));
        let is_new_cursor = cursors.insert(next.clone());
        if next.is_none() || all.len() == before && !(is_empty && is_new_cursor) {
            return Ok(all);
        }
        cursor = next;
    }
    Err(ServiceError::ListPaginationExceeded { max_pages: MAX_PAGES })
}

/// Stops a server whose input has been closed: waits, sends SIGTERM, and then kills it by dropping it.
async fn stop(child: Child) {
    let stopped = tokio::task::spawn_blocking(move || {
        if child.wait_timeout(GRACE[0]).is_none() {
            child.signal(SignalKind::terminate().as_raw_value());
            child.wait_timeout(GRACE[1]);
        }
    });
    stopped.await.or_log("stop an MCP server");
}

//! Connects to a server over streamable HTTP.

use std::path::Path;

use reqwest::Url;
use rmcp::service::ClientServiceExt;
use rmcp::transport::StreamableHttpClientTransport as Http;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;

use crate::connection::{Connection, Fault, NotificationHandler, with_either_handshake};
use crate::oauth::Login;
use crate::settings::ServerSettings;

pub(crate) fn url(settings: &ServerSettings) -> Result<Url, String> {
    let text = settings.url.as_ref().ok_or("it has no `url`")?;
    Url::parse(text).map_err(|error| format!("its `url` is not a valid address: {error}"))
}

pub(crate) fn token(settings: &ServerSettings) -> Result<Option<String>, String> {
    let read = |name: &String| {
        ambit_transport::variable(name).ok_or(format!("set {name}, which should hold its token"))
    };
    settings.bearer_token_env_var.as_ref().map(read).transpose()
}

pub(crate) async fn connect(
    name: &str,
    settings: &ServerSettings,
    state: &Path,
    listener: NotificationHandler,
) -> Result<Connection, Fault> {
    let url = url(settings)?;
    let client = ambit_transport::client(&url, settings.ca_file.as_deref(), &settings.proxy)?;
    let headers = ambit_transport::headers(&settings.http_headers, &settings.env_http_headers)?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    config.custom_headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    config.auth_header = token(settings)?;
    let has_own_token = config.auth_header.is_some() || headers.contains_key("authorization");
    let manager = if has_own_token { None } else { Login::new(state, name, &url).resume(settings).await? };
    let logged_in = manager.map(|manager| AuthClient::new(client.clone(), manager));
    with_either_handshake(|mode| {
        let (listener, client, logged_in, config) =
            (listener.clone(), client.clone(), logged_in.clone(), config.clone());
        async move {
            let service = match logged_in {
                Some(client) => listener.serve_with_lifecycle(Http::with_client(client, config), mode).await,
                None => listener.serve_with_lifecycle(Http::with_client(client, config), mode).await,
            };
            Ok(Connection { service: service?, process: None })
        }
    })
    .await
}

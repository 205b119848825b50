//! One provider's server: sends it authenticated requests, and explains their failures.

use std::time::Duration;

use ambit_protocol::{ModelError, clip};
use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Response, StatusCode, Url};
use serde_json::Value;

use crate::SetupError;
use crate::auth::Auth;
use crate::classify::ServerError;
use crate::client::{client, is_loopback, root_cause};
use crate::provider::{AUTH_TOKEN, Provider};
use crate::settings::{Wire, headers};

pub(crate) type Result<T, E = ModelError> = std::result::Result<T, E>;

/// The most that is read of one reply, framing included.
pub(crate) const MAX_REPLY_BYTES: usize = 256 << 20;

/// The most that is held of one event or document.
pub(crate) const MAX_EVENT_BYTES: usize = 32 << 20;

pub(crate) struct Endpoint {
    pub provider: Provider,
    /// How long to wait for the server's next bytes.
    pub idle_timeout: Duration,
    client: Client,
    headers: HeaderMap,
    pub auth: Auth,
    has_answered: bool,
    /// The server rejected even a fresh key, so running `auth.command` again would not help.
    refuses_fresh_key: bool,
    /// Whether a key for the Messages format goes as a bearer token, and not as `x-api-key`.
    uses_bearer: bool,
}

impl Endpoint {
    pub fn new(provider: Provider) -> Result<Self, SetupError> {
        let settings = &provider.settings;
        let fault = |why| SetupError::Config(format!("`model_providers.{}`: {why}", provider.id));
        Ok(Self {
            idle_timeout: Duration::from_millis(settings.stream_idle_timeout_ms.unwrap_or(300_000)),
            client: client(&provider.base_url, settings.ca_file.as_deref(), &provider.proxy)
                .map_err(fault)?,
            headers: headers(&settings.http_headers, &settings.env_http_headers).map_err(fault)?,
            auth: Auth::of(&provider)?,
            has_answered: false,
            refuses_fresh_key: false,
            uses_bearer: settings.experimental_bearer_token.is_some()
                || provider.env_key.as_deref() == Some(AUTH_TOKEN),
            provider,
        })
    }

    /// The values that must never be shown or stored.
    pub fn secrets(&self) -> Vec<String> {
        let is_secret = |name: &str| {
            let name = name.to_lowercase();
            ["auth", "key", "token", "secret", "cookie", "sig"].iter().any(|word| name.contains(word))
        };
        let headers = self.headers.iter().filter(|(name, _)| is_secret(name.as_str()));
        let headers = headers.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next());
        let url = &self.provider.base_url;
        let query =
            url.query_pairs().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.into_owned());
        let all = headers.chain(self.auth.current()).chain(url.password()).map(str::to_owned).chain(query);
        // Skip short values: local servers accept any word as a key, and redacting every "x" would garble the text.
        all.chain(self.auth.earlier.clone()).filter(|secret| secret.len() >= 8).collect()
    }

    /// The error for a server that fails before the first request.
    pub fn setup_error(&self, error: ModelError) -> SetupError {
        SetupError::Server(self.sanitize(error).message)
    }

    /// Adds the provider's name to an error, and removes any key that the server echoed.
    pub fn sanitize(&self, error: ModelError) -> ModelError {
        let message = self.secrets().iter().fold(error.message, |text, key| text.replace(key, "(hidden)"));
        ModelError { message: format!("{}: {}", self.provider.name, clip(&message, 1500)), ..error }
    }

    /// The URL of a route under the base address. A route with a leading `/` replaces `/v1`, because local servers
    /// keep their native API beside it.
    fn url(&self, route: &str) -> Url {
        let mut url = self.provider.base_url.clone();
        let base = url.path().trim_end_matches('/');
        url.set_path(&match route.starts_with('/') {
            true => format!("{}{route}", base.strip_suffix("/v1").unwrap_or(base)),
            false => format!("{base}/{route}"),
        });
        url
    }

    /// Sends a request, a POST if it has a body, and returns the answer whatever its status.
    pub async fn send(&mut self, route: &str, body: Option<Bytes>, more: &HeaderMap) -> Result<Response> {
        let mut response = self.send_once(route, body.clone(), more).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.auth.is_command() && !self.refuses_fresh_key
        {
            self.auth.expire();
            response = self.send_once(route, body.clone(), more).await?;
        }
        // Many gateways take the Messages format, but only with a bearer token.
        let may_want_bearer = self.provider.wire == Wire::Messages
            && self.provider.base_url.host_str() != Some("api.anthropic.com")
            && self.auth.current().is_some();
        if response.status() == StatusCode::UNAUTHORIZED && may_want_bearer && !self.uses_bearer {
            self.uses_bearer = true;
            let second = self.send_once(route, body, more).await;
            self.uses_bearer =
                second.as_ref().is_ok_and(|second| second.status() != StatusCode::UNAUTHORIZED);
            if self.uses_bearer {
                response = second?;
            }
        }
        self.refuses_fresh_key = response.status() == StatusCode::UNAUTHORIZED;
        Ok(response)
    }

    async fn send_once(&mut self, route: &str, body: Option<Bytes>, more: &HeaderMap) -> Result<Response> {
        self.auth.refresh().await.map_err(ModelError::fatal)?;
        let mut request =
            self.client.request(if body.is_some() { Method::POST } else { Method::GET }, self.url(route));
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let request = request.headers(self.key_headers()).headers(more.clone()).headers(self.headers.clone());
        let response = self.with_timeout(request.send()).await?.map_err(|error| self.unreachable(&error))?;
        self.has_answered = true;
        Ok(response)
    }

    fn key_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let is_messages = self.provider.wire == Wire::Messages;
        if is_messages {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let Some(key) = self.auth.current() else { return headers };
        let (name, value) = match self.provider.id.as_str() {
            "azure" if !self.auth.is_command() => ("api-key", key.to_owned()),
            _ if is_messages && !self.uses_bearer => ("x-api-key", key.to_owned()),
            _ => ("authorization", format!("Bearer {key}")),
        };
        // `Auth` admits only keys that fit in a header.
        if let Ok(mut value) = HeaderValue::try_from(value) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers
    }

    /// Awaits the server, failing after the idle timeout.
    pub async fn with_timeout<T>(&self, future: impl Future<Output = T>) -> Result<T, ModelError> {
        tokio::time::timeout(self.idle_timeout, future).await.map_err(|_| {
            let limit = self.idle_timeout;
            ModelError::retry(format!("the server was silent for {limit:?} (`stream_idle_timeout_ms`)"), None)
        })
    }

    fn unreachable(&self, error: &reqwest::Error) -> ModelError {
        let (address, cause) = (self.provider.address(), root_cause(error));
        if !error.is_connect() {
            return ModelError::retry(format!("the connection to {address} broke: {cause}"), None);
        }
        let message = format!("cannot connect to {address}: {cause}");
        if cause.contains("certificate") {
            let advice = "to trust a private authority, set `ca_file` or SSL_CERT_FILE";
            ModelError::fatal(format!("{message}; {advice}"))
        } else if is_loopback(&self.provider.base_url) && !self.has_answered {
            // A local server that has never answered is not running, so retrying would only delay the error.
            ModelError::fatal(format!("{message}; start the server, or correct `base_url`"))
        } else {
            ModelError::retry(message + "; check the network, the proxy variables and `base_url`", None)
        }
    }

    pub async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, ModelError> {
        self.with_timeout(response.chunk()).await?.map_err(|error| cut(root_cause(&error)))
    }

    pub async fn read(&self, response: &mut Response) -> Result<Vec<u8>, ModelError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(response).await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_EVENT_BYTES {
                return Err(too_large(MAX_EVENT_BYTES));
            }
        }
        Ok(body)
    }

    /// Asks for a JSON document.
    pub async fn json(&mut self, route: &str, body: Option<Value>) -> Result<Value, ModelError> {
        let mut response =
            self.send(route, body.map(|body| body.to_string().into()), &HeaderMap::new()).await?;
        if !response.status().is_success() {
            return Err(self.status_error(response).await);
        }
        serde_json::from_slice(&self.read(&mut response).await?)
            .map_err(|_| self.not_an_api("something other than JSON"))
    }

    /// The error for a response whose status is not a success.
    pub async fn status_error(&self, mut response: Response) -> ModelError {
        let status = response.status();
        let body = self.read(&mut response).await.unwrap_or_default();
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        if status.is_redirection() {
            let target = header("location").unwrap_or_default();
            let target = target.split(['?', '#']).next().unwrap_or_default();
            return ModelError::fatal(format!(
                "{} redirects to {target} (HTTP {}), and a key never follows a redirect; if that is the \
                 API, make it the `base_url`",
                self.provider.address(),
                status.as_u16()
            ));
        }
        let document = serde_json::from_slice(&body)
            .unwrap_or_else(|_| summarize(&String::from_utf8_lossy(&body)).into());
        let mut error =
            ServerError { status: Some(status.as_u16()), document: &document, header: &header }.classify();
        let id = &self.provider.id;
        error.message += &match (status.as_u16(), &self.provider.env_key) {
            (401, _) if self.auth.is_command() => "; check the key that `auth.command` prints".to_owned(),
            (401, Some(name)) => format!("; check the key in {name}"),
            (401, None) => format!("; give it a valid key with `model_providers.{id}.env_key`"),
            (404 | 405, _) => {
                format!("; check the model's name, `wire_api` and `base_url` ({})", self.provider.address())
            }
            _ => String::new(),
        };
        error
    }

    pub fn not_an_api(&self, what: &str) -> ModelError {
        let advice = "check `base_url`, and any proxy or login page";
        ModelError::fatal(format!("{} answered with {what}; {advice}", self.provider.address()))
    }
}

pub(crate) fn cut(cause: impl std::fmt::Display) -> ModelError {
    ModelError::retry(format!("the reply was cut off: {cause}"), None)
}

pub(crate) fn too_large(limit: usize) -> ModelError {
    let advice = "check `base_url`, or set `model_max_output_tokens`";
    ModelError::fatal(format!("the reply is over the limit of {} MiB; {advice}", limit >> 20))
}

/// Summarises a body that is not JSON. An HTML page is described by its title.
pub(crate) fn summarize(body: &str) -> String {
    let body = body.trim_start_matches('\u{FEFF}').trim();
    if !body.starts_with('<') {
        return body.to_owned();
    }
    let start = body.to_ascii_lowercase().find("<title>").map(|at| at + "<title>".len());
    match start.and_then(|start| body[start..].split('<').next()) {
        Some(title) => format!("an HTML page titled {:?}", title.trim()),
        None => "an HTML page".to_owned(),
    }
}

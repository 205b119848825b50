//! Logging in to a remote server, and keeping the login.

use std::path::Path;
use std::time::Duration;

use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, CredentialRefreshGuard, CredentialStore,
    OAuthState, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::connection::{Fault, Listener};
use crate::remote;
use crate::settings::ServerSettings;
use crate::store::File;

const BROWSER_PATIENCE: Duration = Duration::from_secs(600);

/// The stored login of one server.
#[derive(Clone)]
pub(crate) struct Login {
    file: File,
    url: Url,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    /// A token is never sent to another address, even under the same server's name.
    url: String,
    credentials: Option<StoredCredentials>,
    /// The server's last demand, which names the scopes that the next login needs.
    challenge: Option<String>,
}

impl Login {
    pub fn new(state: &Path, server: &str, url: &Url) -> Self {
        Self { file: File::login(state, server), url: url.clone() }
    }

    fn read(&self) -> Result<Record, String> {
        let record = self.file.read::<Record>()?.filter(|record| record.url == self.url.as_str());
        Ok(record.unwrap_or_else(|| Record { url: self.url.to_string(), ..Record::default() }))
    }

    pub fn note(&self, challenge: &str) -> Result<(), String> {
        self.file.write(&Record { challenge: Some(challenge.to_owned()), ..self.read()? })
    }

    async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        // The library makes its own clients for OAuth, which keep a hostile server from steering them
        // at private addresses.
        ambit_transport::install_crypto();
        let mut manager = AuthorizationManager::new(self.url.clone()).await?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    /// What hands out and refreshes the token, if the user has logged in.
    pub async fn resume(&self, settings: &ServerSettings) -> Result<Option<AuthorizationManager>, String> {
        let Some(credentials) = self.read()?.credentials else { return Ok(None) };
        let mut manager = self.manager().await.map_err(words)?;
        if !manager.initialize_from_store().await.map_err(words)? {
            return Ok(None);
        }
        if let Some(secret) = client_secret(settings)? {
            let client =
                rmcp::transport::auth::OAuthClientConfig::new(credentials.client_id, self.url.as_str());
            manager.configure_client(client.with_client_secret(secret)).map_err(words)?;
        }
        Ok(Some(manager))
    }
}

#[async_trait::async_trait]
impl CredentialStore for Login {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().map_err(AuthError::CredentialStoreError)?.credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let record = Record { url: self.url.to_string(), credentials: Some(credentials), challenge: None };
        self.file.write(&record).map_err(AuthError::CredentialStoreError)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.file.remove().map_err(AuthError::CredentialStoreError)
    }

    /// A refresh token may work only once, so agents that run side by side take turns.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = self.file.clone();
        let lock = tokio::task::spawn_blocking(move || file.lock()).await.ok().and_then(Result::ok);
        Ok(lock.map(CredentialRefreshGuard::new))
    }
}

fn words(error: AuthError) -> String {
    error.to_string()
}

fn client_secret(settings: &ServerSettings) -> Result<Option<String>, String> {
    let read =
        |name: &String| ambit_transport::variable(name).ok_or(format!("set {name}, its client secret"));
    settings.oauth.client_secret_env_var.as_ref().map(read).transpose()
}

/// Logs in through the user's browser. `open` gets the address of the page to show.
pub async fn login(
    state: &Path,
    name: &str,
    settings: &ServerSettings,
    open: impl FnOnce(&str),
) -> Result<(), String> {
    let login = Login::new(state, name, &remote::url(settings)?);
    let probe = async { remote::connect(name, settings, state, Listener::default()).await?.tools().await };
    let demand = timeout(settings.startup_timeout(), probe).await.ok().and_then(Result::err);
    let record = login.read()?;

    let port = settings.oauth.callback_port.unwrap_or(0);
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener =
        listener.map_err(|error| format!("cannot listen on port {port} for the browser: {error}"))?;
    let origin = format!("http://{}", listener.local_addr().map_err(|error| error.to_string())?);
    let mut request = AuthorizationRequest::new(format!("{origin}/callback")).with_client_name("ambit");
    request.challenge = demand.and_then(|Fault { challenge, .. }| challenge).or(record.challenge);
    request.scopes.clone_from(&settings.scopes);
    if let Some(more) = request.challenge.as_deref().and_then(demanded_scopes)
        && let Some(earlier) = record.credentials
    {
        // A server that wants one more scope may name only that one.
        request.scopes.extend(earlier.granted_scopes.into_iter().chain(more.split(' ').map(str::to_owned)));
        request.scopes.sort();
        request.scopes.dedup();
    }
    request.client_id.clone_from(&settings.oauth.client_id);
    request.client_secret = client_secret(settings)?;
    request.client_metadata_url.clone_from(&settings.oauth.client_metadata_url);

    let mut flow = OAuthState::Unauthorized(login.manager().await.map_err(words)?);
    flow.start_authorization(request).await.map_err(words)?;
    let page = flow.get_authorization_url().await.map_err(words)?;
    // The server chose this address, and an opener would run whatever another scheme stands for.
    if !Url::parse(&page).is_ok_and(|page| page.scheme() == "https" || page.scheme() == "http") {
        return Err("its login page is not a web address".into());
    }
    open(&page);
    let target = callback_within(BROWSER_PATIENCE, &listener).await?;
    let returned = Url::parse(&format!("{origin}{target}")).map_err(|error| error.to_string())?;
    if let Some((_, error)) = returned.query_pairs().find(|(key, _)| key == "error") {
        return Err(format!("the login was refused: {error}"));
    }
    flow.handle_callback_url(returned.as_str()).await.map_err(words)
}

/// Removes a server's login from this machine.
pub fn logout(state: &Path, name: &str) -> Result<(), String> {
    File::login(state, name).remove()
}

fn demanded_scopes(challenge: &str) -> Option<&str> {
    challenge.split_once("scope=\"")?.1.split('"').next()
}

async fn callback_within(patience: Duration, listener: &TcpListener) -> Result<String, String> {
    let late = |_| format!("no browser came back within {patience:?}; try again");
    timeout(patience, callback(listener)).await.map_err(late)
}

/// Waits for the browser to come back, and returns the path and query that it asked for.
async fn callback(listener: &TcpListener) -> String {
    loop {
        let Ok((stream, _)) = listener.accept().await else { continue };
        // Browsers open spare connections that they never use.
        if let Ok(Some(target)) = timeout(Duration::from_secs(2), answer(stream)).await {
            return target;
        }
    }
}

async fn answer(mut stream: TcpStream) -> Option<String> {
    let mut lines = BufReader::new((&mut stream).take(1 << 16)).lines();
    let target = lines.next_line().await.ok()??.split(' ').nth(1)?.to_owned();
    while !lines.next_line().await.ok()??.is_empty() {}
    let is_callback = target.starts_with("/callback?");
    let (status, text) =
        if is_callback { ("200 OK", "You can go back to ambit now.") } else { ("404 Not Found", "") };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
        text.len()
    );
    // The code has arrived, whether or not the browser stays for the answer.
    let _ = stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await;
    is_callback.then_some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_ends_if_no_browser_comes_back() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outcome = runtime.block_on(async {
            callback_within(Duration::from_millis(10), &TcpListener::bind("127.0.0.1:0").await.unwrap()).await
        });
        assert_eq!(outcome.unwrap_err(), "no browser came back within 10ms; try again");
    }
}

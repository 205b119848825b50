//! Logs in to a remote server through the user's browser.

use std::path::Path;
use std::time::Duration;

use ambit_log::OrLog;
use reqwest::Url;
use rmcp::transport::auth::{AuthorizationRequest, OAuthState};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::connection::{Fault, NotificationHandler};
use crate::oauth::{Login, client_secret, message};
use crate::remote;
use crate::settings::ServerSettings;
use crate::store::File;

const BROWSER_TIMEOUT: Duration = Duration::from_secs(600);

/// Logs in through the user's browser. `open` gets the address of the page to show.
pub async fn login(
    state: &Path,
    name: &str,
    settings: &ServerSettings,
    open: impl FnOnce(&str),
) -> Result<(), String> {
    let login = Login::new(state, name, &remote::url(settings)?);
    let probe =
        async { remote::connect(name, settings, state, NotificationHandler::default()).await?.tools().await };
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

    let mut flow = OAuthState::Unauthorized(login.manager().await.map_err(message)?);
    flow.start_authorization(request).await.map_err(message)?;
    let page = flow.get_authorization_url().await.map_err(message)?;
    // The server chose this address, and for any other scheme the opener could launch an arbitrary application.
    if !Url::parse(&page).is_ok_and(|page| page.scheme() == "https" || page.scheme() == "http") {
        return Err("its login page is not a web address".into());
    }
    open(&page);
    let target = callback_within(BROWSER_TIMEOUT, &listener).await?;
    let returned = Url::parse(&format!("{origin}{target}")).map_err(|error| error.to_string())?;
    if let Some((_, error)) = returned.query_pairs().find(|(key, _)| key == "error") {
        return Err(format!("the login was refused: {error}"));
    }
    flow.handle_callback_url(returned.as_str()).await.map_err(message)
}

/// Removes a server's login from this machine.
pub fn logout(state: &Path, name: &str) -> Result<(), String> {
    File::login(state, name).remove()
}

fn demanded_scopes(challenge: &str) -> Option<&str> {
    challenge.split_once("scope=\"")?.1.split('"').next()
}

async fn callback_within(limit: Duration, listener: &TcpListener) -> Result<String, String> {
    let late = |_| format!("no browser came back within {limit:?}; try again");
    timeout(limit, callback(listener)).await.map_err(late)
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
    stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await.or_log("answer the browser");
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

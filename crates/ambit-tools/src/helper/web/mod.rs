//! `web_fetch`. Like any program in the sandbox it can reach only the proxy, which decides each request by itself.

mod html;
mod markdown;

use std::time::Duration;

use ambit_protocol::one_line;
use ambit_transport::{ProxyChoice, client_through, is_loopback, root_cause, variable};
use encoding_rs::{Encoding, UTF_8};
use reqwest::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Response, Url};

use super::{FileResult, Redactor};
use crate::capture::Shown;

const MAX_REDIRECTS: usize = 10;
const MAX_PAGE_MIB: usize = 10;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Room for the words after a page.
const ADVICE_BYTES: usize = 200;

pub(super) fn fetch(url: &str, offset: u64, max_bytes: usize, redactor: &Redactor) -> FileResult {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot prepare to connect: {error}"))?;
    let fetched = runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, follow(url)).await });
    let (last, text) = fetched.map_err(|_| format!("{url} took more than {TIME_LIMIT:?}"))??;
    let (heading, text) = (format!("URL: {}\n\n", one_line(last.as_str(), 500)), redactor.redacted(&text));
    let room = max_bytes.saturating_sub(heading.len() + ADVICE_BYTES).max(4);
    Ok(redactor.done(Shown { text: heading + &page(&text, offset, room)?, full: None }))
}

/// The address at which the redirects end, and the text there.
async fn follow(start: &str) -> Result<(Url, String), String> {
    let whole = if start.contains("://") { start.to_owned() } else { format!("https://{start}") };
    let mut url = Url::parse(&whole).map_err(|error| format!("`url` is not a valid address: {error}."))?;
    for _ in 0..=MAX_REDIRECTS {
        let failed = |why: String| format!("cannot fetch {url}: {why}");
        let response = get(&url).await.map_err(failed)?;
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let Some(location) = location.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        else {
            let text = read(response, &url).await.map_err(failed)?;
            return Ok((url, text));
        };
        url = url.join(&location).map_err(|error| failed(format!("its redirect is not valid: {error}")))?;
    }
    Err(format!("cannot fetch {start}: it redirects more than {MAX_REDIRECTS} times"))
}

async fn get(url: &Url) -> Result<Response, String> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err("only http and https are fetched".into());
    }
    let send = async |proxy: &ProxyChoice| {
        let request = client_through(None, proxy)?.get(url.clone());
        Ok::<_, String>(request.header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.5").send().await)
    };
    // A server that a command started is on the sandbox's own loopback. If there is none, the host's is meant.
    if is_loopback(url) {
        match send(&ProxyChoice::Direct).await? {
            Err(error) if root_cause(&error).contains("os error") && error.is_connect() => {}
            sent => return sent.map_err(|error| root_cause(&error)),
        }
    }
    let proxy = variable("HTTPS_PROXY").ok_or("the sandbox has no proxy")?;
    send(&ProxyChoice::pinned(&proxy, &[])?).await?.map_err(|error| root_cause(&error))
}

async fn read(mut response: Response, url: &Url) -> Result<String, String> {
    if let Some(coding) = response.headers().get(CONTENT_ENCODING).filter(|coding| *coding != "identity") {
        return Err(format!("the server compressed it unasked, as {coding:?}; use `curl --compressed`"));
    }
    let kind = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let (kind, mut body) = (kind.unwrap_or_default().to_ascii_lowercase(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_PAGE_MIB << 20 {
            return Err(format!("it is larger than {MAX_PAGE_MIB} MiB; download it with a command"));
        }
    }
    let start = String::from_utf8_lossy(&body[..body.len().min(1024)]).to_ascii_lowercase();
    let is_html = kind.contains("html") || kind.is_empty() && start.trim_start().starts_with('<');
    let encoding = charset(&kind).or_else(|| charset(&start).filter(|_| is_html)).unwrap_or(UTF_8);
    let text = encoding.decode(&body).0;
    if text.contains('\0') && !is_html || kind.starts_with("application/pdf") {
        return Err(format!(
            "it is not text, but {} bytes of {kind:?}; download it with a command",
            body.len()
        ));
    }
    let text = if is_html { markdown::of_html(&text, url) } else { text.into_owned() };
    match response.status() {
        status if status.is_success() => Ok(text),
        status => Err(format!("HTTP {status}. {}", one_line(&text, 600))),
    }
}

fn charset(text: &str) -> Option<&'static Encoding> {
    let label = text.split_once("charset=")?.1.trim_start_matches(['"', '\'']);
    Encoding::for_label(label.split(['"', '\'', ';', ' ', '>', '/']).next()?.as_bytes())
}

/// Up to `room` bytes from `offset`. The page ends with a line if it can.
fn page(text: &str, offset: u64, room: usize) -> Result<String, String> {
    let (start, length) = (usize::try_from(offset).unwrap_or(usize::MAX), text.len());
    if start > 0 && start >= length {
        return Err(format!("offset {offset} is past the end; the text has {length} bytes"));
    }
    let start = text.floor_char_boundary(start);
    let rest = &text[start..];
    if rest.len() <= room {
        return Ok(if text.trim().is_empty() { "[It has no text.]" } else { rest }.into());
    }
    let most = &rest[..rest.floor_char_boundary(room)];
    let shown = most.rfind('\n').filter(|end| *end > room / 2).map_or(most, |end| &most[..=end]);
    Ok(format!("{shown}\n[There are {length} bytes in all. Go on with offset {}.]", start + shown.len()))
}

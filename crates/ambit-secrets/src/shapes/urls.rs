//! Credentials in front of the host of a URL.

use std::ops::Range;

use memchr::memchr_iter;

use super::looks_random;
use crate::is_placeholder;

/// Shorter passwords are those of examples and tests.
const SHORTEST_PASSWORD: usize = 6;

/// The part of a URL between `://` and `@`.
struct UserInfo<'a> {
    start: usize,
    user: &'a str,
    password: Option<&'a str>,
    is_http: bool,
}

/// The range of each `userinfo@`, with the `@`, that has a password, or that is in an HTTP URL and has a user
/// who could be a token.
pub fn url_credentials(text: &str) -> Vec<Range<usize>> {
    let could_be_token =
        |user: &str| user.len() >= 16 || user.len() >= 10 && user.bytes().any(|byte| byte.is_ascii_digit());
    let held =
        user_infos(text).filter(|info| info.password.is_some() || info.is_http && could_be_token(info.user));
    let length =
        |info: &UserInfo| info.user.len() + info.password.map_or(0, |password| password.len() + 1) + 1;
    held.map(|info| info.start..info.start + length(&info)).collect()
}

/// The passwords, and the users that are tokens, without those of templates and examples.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for UserInfo { start, user, password, is_http } in user_infos(text) {
        let end = start + user.len();
        let is_real = |password: &&str| {
            let is_template = password.contains("${") || password.contains("{{");
            let is_example = is_template || password.len() < SHORTEST_PASSWORD || *password == user;
            !is_example && !is_placeholder(password)
        };
        if let Some(password) = password.filter(is_real) {
            found.push(end + 1..end + 1 + password.len());
        } else if is_http && user.len() >= 16 && looks_random(user.as_bytes()) && !is_placeholder(user) {
            found.push(start..end);
        }
    }
    found
}

fn user_infos(text: &str) -> impl Iterator<Item = UserInfo<'_>> {
    memchr_iter(b':', text.as_bytes()).filter_map(|colon| {
        let after = &text[colon + 1..];
        let rest = after.strip_prefix("//").or_else(|| after.strip_prefix("\\/\\/"))?;
        let ends = |sign: char| sign.is_whitespace() || sign.is_control() || "/\\\"'`<>".contains(sign);
        let authority = &rest[..rest.find(ends).unwrap_or(rest.len())];
        let info = &authority[..authority.rfind('@')?];
        let (user, password) = info.split_once(':').map_or((info, None), |(user, rest)| (user, Some(rest)));
        // People leave `?` and `#` unescaped in passwords. After a host or a port, they start a query.
        let is_port = |rest: &str| {
            rest.trim_start_matches(|sign: char| sign.is_ascii_digit()).starts_with(['?', '#', ','])
                && rest.starts_with(|sign: char| sign.is_ascii_digit())
        };
        if user.contains(['?', '#']) && !user.starts_with("#{") || password.is_some_and(is_port) {
            return None;
        }
        let scheme = &text.as_bytes()[colon.saturating_sub(5)..colon].to_ascii_lowercase();
        let is_http = scheme.ends_with(b"http") || scheme.ends_with(b"https");
        Some(UserInfo { start: text.len() - rest.len(), user, password, is_http })
    })
}

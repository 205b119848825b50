//! Credentials that have no shape of their own, and are known by the header or the parameter that holds them.

use std::ops::Range;

use memchr::memchr2_iter;

use super::{looks_random, run};
use crate::is_distinctive;

const SCHEMES: [&str; 3] = ["bearer ", "basic ", "token "];
/// How the names of headers and settings end.
const NAMES: &[&str] = &[
    "x-api-key",
    "private-token",
    "_authtoken",
    "secret_access_key",
    "secretaccesskey",
    "aws_session_token",
];
/// The parameters of a URL's query.
const PARAMETERS: &[&str] = &[
    "access_token",
    "api_key",
    "apikey",
    "client_secret",
    "password",
    "private_token",
    "sig",
    "token",
    "x-amz-security-token",
    "x-amz-signature",
];
const SIGNS: &[u8] = b"+/_-.~%";
const QUOTES: [char; 4] = [' ', '"', '\'', '\\'];

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for sign in memchr2_iter(b':', b'=', text.as_bytes()) {
        let value = text[sign + 1..].trim_start_matches(QUOTES);
        let start = text.len() - value.len();
        // The name is looked at last, because most colons have no long value behind them.
        if run(&value.as_bytes()[..value.len().min(5)], SIGNS) < 5 {
            continue;
        }
        let name = text[..sign].trim_end_matches(QUOTES).as_bytes();
        let is_parameter = |parameter: &str| {
            let is_whole = || matches!(name[..name.len() - parameter.len()], [.., b'?' | b'&']);
            start == sign + 1 && ends_with(name, parameter) && is_whole()
        };
        if ends_with(name, "authorization") {
            let is_used = |scheme: &&str| {
                value.get(..scheme.len()).is_some_and(|word| word.eq_ignore_ascii_case(scheme))
            };
            let scheme = SCHEMES.into_iter().find(is_used);
            found.extend(scheme.and_then(|scheme| credential(text, start + scheme.len(), 8)));
        } else if NAMES.iter().any(|end| ends_with(name, end)) {
            found.extend(credential(text, start, 20));
        } else if PARAMETERS.iter().copied().any(is_parameter) {
            found.extend(credential(text, start, 8));
        }
    }
    found
}

fn ends_with(name: &[u8], end: &str) -> bool {
    name.len().checked_sub(end.len()).is_some_and(|at| name[at..].eq_ignore_ascii_case(end.as_bytes()))
}

fn credential(text: &str, start: usize, least: usize) -> Option<Range<usize>> {
    let rest = &text[start..];
    let value = rest[..run(rest.as_bytes(), SIGNS)].trim_end_matches('.');
    let padding = rest[value.len()..].bytes().take(2).take_while(|byte| *byte == b'=').count();
    let is_real = value.len() >= least && looks_random(value.as_bytes()) && !value.contains("EXAMPLE");
    (is_real && is_distinctive(value)).then_some(start..start + value.len() + padding)
}

//! Classifies a server's error as retryable, fatal, a refusal or a context overflow, for every wire format.

use std::time::{Duration, SystemTime};

use ambit_protocol::{ErrorClass, ModelError, Suspect, clip};
use serde_json::Value;

use crate::refusal;

const OUT_OF_QUOTA: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_not_included",
    "usage_limit_reached",
    "billing_error",
];
const BAD_KEY: &[&str] = &["invalid_api_key", "authentication_error"];
/// Some vendors report a spent account or a bad key as a plain 400.
const ACCOUNT_PHRASES: &[&str] = &["credit balance is too low", "api key not valid"];
/// No change to the request helps, or a person should first see why the provider stopped the work.
const FINAL: &[&str] = &[
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
    "data_residency_mismatch",
    "permission_error",
    "not_found_error",
    "model_not_found",
];
/// The codes that stand for a 400 inside a stream, beside those about an image.
const REFUSED: &[&str] = &[
    "invalid_prompt",
    "invalid_request_error",
    "invalid_encrypted_content",
    "content_filter",
    "memory_precondition_failed_error",
    "memory_path_conflict_error",
];
const BUSY: &[&str] =
    &["rate_limit_exceeded", "rate_limit_error", "slow_down", "overloaded_error", "server_is_overloaded"];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "model_context_window_exceeded",
    "model_max_prompt_tokens_exceeded",
];
const TOO_LONG_PHRASES: &[&str] = &[
    "context length",
    "context_length",
    "context window",
    "contextwindowexceeded",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input too long",
    "maximum prompt length",
    "prompt exceeds max length",
    "maximum allowed input length",
    "maximum model length",
    "range of input length",
    "reduce the length of",
    "`inputs` must have less than",
    "exceed max message tokens",
    "input token count",
    "prompt token count",
    "input tokens exceed",
    "exceeded model token limit",
    "token limit exceeded",
    "too many tokens",
    "too many input tokens",
    "too many total text bytes",
    "tokens + `max_new_tokens`",
];
/// A limit on tokens per minute can be worded like a limit on the context.
const RATE_PHRASES: &[&str] = &["rate limit", "please wait", "per minute", "per day"];
/// The words that come just before the size of the window.
const WINDOW_PHRASES: &[&str] = &[
    "maximum context length is ",
    " tokens > ",
    "maximum prompt length is ",
    "maximum number of tokens allowed (",
    "exceeds the limit of ",
    "model token limit: ",
];

/// An error as a server sent it.
pub(crate) struct ServerError<'a> {
    /// Absent inside a stream.
    pub status: Option<u16>,
    /// The whole body or event.
    pub document: &'a Value,
    /// Looks up a header by its name in lower case.
    pub header: &'a dyn Fn(&str) -> Option<String>,
}

/// Classifies an error event, which may carry a status and headers of its own.
pub(crate) fn event(document: &Value) -> ModelError {
    let status = [&document["status"], &document["error"]["code"]].into_iter().find_map(Value::as_u64);
    let status =
        status.and_then(|status| u16::try_from(status).ok()).filter(|status| (400..600).contains(status));
    let header = |name: &str| {
        let all =
            [&document["error"]["headers"], &document["headers"]].into_iter().find_map(Value::as_object)?;
        let (_, value) = all.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    ServerError { status, document, header: &header }.classify()
}

/// The error for a stream that violates its format. It is retryable, because the next attempt may be fine.
pub(crate) fn malformed(what: impl std::fmt::Display) -> ModelError {
    ModelError::retry(format!("the reply was malformed: {what}"), None)
}

impl ServerError<'_> {
    pub fn classify(&self) -> ModelError {
        let error = unwrap(self.document);
        // A gateway such as OpenRouter wraps the vendor's own error, as JSON in a string or as plain text.
        let raw = &error["metadata"]["raw"];
        let wrapped =
            raw.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| raw.clone());
        let inner = unwrap(&wrapped);
        let codes = [&inner["code"], &inner["type"], &error["code"], &error["type"]];
        let codes = codes.map(|code| code.as_str().unwrap_or_default());
        let is = |list: &[&str]| codes.iter().any(|code| list.contains(code));
        let words = [words(error), words(inner)].into_iter().flatten().collect::<Vec<_>>().join(": ");
        let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
        let message = self.describe(&words, codes, inner["param"].as_str().or(error["param"].as_str()));
        let words = message.to_lowercase();
        let says = |list: &[&str]| list.iter().any(|phrase| words.contains(phrase));

        let is_limited = self.status == Some(429) || is(BUSY) || says(RATE_PHRASES);
        // A single request that is over the limit per minute can never pass, however long it waits.
        let sounds_too_long =
            if is_limited { says(&["request too large for"]) } else { says(TOO_LONG_PHRASES) };
        if is(TOO_LONG) || sounds_too_long || self.status == Some(413) {
            let named = WINDOW_PHRASES.iter().find_map(|phrase| number_after(&words, phrase));
            // A thousands separator ends the number early, and no window is that small.
            let named = named.map(|(tokens, _)| tokens as u64).filter(|tokens| *tokens >= 1000);
            return ModelError::overflow(message, error["n_ctx"].as_u64().or(named));
        }
        if is(OUT_OF_QUOTA) || self.status == Some(402) {
            return ModelError::fatal(format!("{message}; check the account's quota and billing"));
        }
        if is(BAD_KEY) || self.status == Some(401) || says(ACCOUNT_PHRASES) {
            return ModelError::fatal(message);
        }
        let suspect = refusal::suspect(&words);
        let is_refused = match self.status {
            _ if is(FINAL) || is(BUSY) => false,
            Some(400 | 415 | 422 | 451) => true,
            // OpenRouter answers 403 for text that its moderation flagged.
            Some(403) => suspect == Suspect::Text,
            // OpenAI answers 404 for reasoning that it has not stored, and OpenRouter for an image that no model takes.
            Some(404) => matches!(suspect, Suspect::Payloads | Suspect::AnyImage),
            // Local servers answer 500 for an image that the model cannot read, and some gateways for a filter.
            Some(500) => matches!(suspect, Suspect::Image | Suspect::AnyImage | Suspect::Text),
            Some(_) => false,
            None => is(REFUSED) || codes.iter().any(|code| code.contains("image")),
        };
        let class = match ((self.header)("x-should-retry").as_deref(), self.status) {
            (Some("true"), _) => ErrorClass::Retry { after: self.wait(&words) },
            _ if is_refused => ErrorClass::Refused(suspect),
            (Some("false"), _) => ErrorClass::Fatal,
            (_, Some(408 | 409 | 429 | 500 | 502..)) => ErrorClass::Retry { after: self.wait(&words) },
            _ if is(BUSY) || self.status.is_none() && !is(FINAL) => {
                ErrorClass::Retry { after: self.wait(&words) }
            }
            _ => ErrorClass::Fatal,
        };
        let is_busy = is(BUSY) || matches!(self.status, Some(429 | 503 | 529));
        ModelError { class, message, is_busy }
    }

    fn describe(&self, words: &str, codes: [&str; 4], param: Option<&str>) -> String {
        let code =
            codes.into_iter().find(|code| !["", "error"].contains(code)).map(|code| clip(code, 80).into());
        let id = ["x-request-id", "request-id"].into_iter().find_map(self.header);
        let param =
            param.filter(|param| !words.contains(param)).map(|param| format!("param {}", clip(param, 200)));
        let facts = [
            self.status.map(|status| format!("HTTP {status}")),
            code,
            param,
            id.map(|id| format!("request {id}")),
        ];
        let facts = facts.into_iter().flatten().collect::<Vec<String>>().join(", ");
        let words = if words.is_empty() { "the request failed" } else { words };
        if facts.is_empty() { words.to_owned() } else { format!("{words} ({facts})") }
    }

    fn wait(&self, words: &str) -> Option<Duration> {
        let number = |name| (self.header)(name)?.trim().parse::<f64>().ok();
        let date = || {
            let then = httpdate::parse_http_date((self.header)("retry-after")?.trim()).ok()?;
            Some(then.duration_since(SystemTime::now()).unwrap_or_default().as_secs_f64())
        };
        let in_words =
            || match number_after(words, "try again in ").or_else(|| number_after(words, "retry in "))? {
                (n, unit) if unit.starts_with("ms") || unit.starts_with("milli") => Some(n / 1000.0),
                (n, unit) if unit.starts_with('s') => Some(n),
                (n, unit) if unit.starts_with('m') => {
                    Some(60.0 * n + number_after(unit, "m").map_or(0.0, |s| s.0))
                }
                _ => None,
            };
        let seconds = number("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| number("retry-after"));
        let seconds = seconds.or_else(date).or_else(in_words).filter(|seconds| *seconds >= 0.0)?;
        Some(Duration::from_secs_f64(seconds.min(1e9)))
    }
}

/// The error in a document, which may be the first of a list.
fn unwrap(document: &Value) -> &Value {
    let document = document.get(0).unwrap_or(document);
    document.get("error").filter(|error| !error.is_null()).unwrap_or(document)
}

/// What an error says. Servers that validate a request against a schema say it in JSON.
fn words(error: &Value) -> Option<String> {
    let said = [&error["message"], &error["detail"]].into_iter().find(|said| !said.is_null());
    let said = said.or(error.is_string().then_some(error))?;
    Some(said.as_str().map_or_else(|| said.to_string(), str::to_owned))
}

/// The number that follows `phrase`, and the text after it.
fn number_after<'a>(text: &'a str, phrase: &str) -> Option<(f64, &'a str)> {
    let (_, rest) = text.split_once(phrase)?;
    let (digits, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
    Some((digits.trim_end_matches('.').parse().ok()?, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use ambit_protocol::ErrorClass::{Fatal, Overflow};
    use serde_json::json;

    use super::*;

    fn retry(ms: Option<u64>) -> ErrorClass {
        ErrorClass::Retry { after: ms.map(Duration::from_millis) }
    }

    #[test]
    fn sorts_each_vendors_errors() {
        let says = |message: &str| json!({"error": {"message": message}});
        for (status, document, class) in [
            (
                Some(400),
                json!({"error": {"type": "exceed_context_size_error", "code": 400, "n_ctx": 8192}}),
                Overflow { window: Some(8192) },
            ),
            (
                Some(400),
                says("prompt is too long: 210000 tokens > 200000 maximum"),
                Overflow { window: Some(200_000) },
            ),
            (
                Some(400),
                json!({"message": "This model's maximum context length is 4096 tokens."}),
                Overflow { window: Some(4096) },
            ),
            (None, json!({"type": "error", "code": "context_length_exceeded"}), Overflow { window: None }),
            (Some(429), json!({"error": {"code": "insufficient_quota"}}), Fatal),
            (Some(404), json!({"error": "no such model"}), Fatal),
            (None, json!({"error": {"code": "cyber_policy"}}), Fatal),
            (None, json!({"error": {"type": "overloaded_error"}}), retry(None)),
            (None, json!({"error": {"code": "never_seen"}}), retry(None)),
            (None, says("Please try again in 1.5s."), retry(Some(1500))),
            (None, says("Try again in 20ms"), retry(Some(20))),
            (None, says("try again in 1m30s"), retry(Some(90_000))),
            (None, says("try again in 6m0s"), retry(Some(360_000))),
        ] {
            assert_eq!(
                ServerError { status, document: &document, header: &|_| None }.classify().class,
                class,
                "{document}"
            );
        }
    }

    #[test]
    fn honours_retry_headers() {
        for (name, value, class) in [
            ("Retry-After", "0.25", retry(Some(250))),
            ("retry-after-ms", "40", retry(Some(40))),
            ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT", retry(Some(0))),
            ("retry-after", "121", retry(Some(121_000))),
            ("retry-after", "inf", retry(Some(1_000_000_000_000))),
            ("retry-after", "NaN", retry(None)),
            ("retry-after", "-1", retry(None)),
            ("x-should-retry", "false", Fatal),
        ] {
            assert_eq!(
                event(&json!({"status": 503, "error": {"headers": {name: value}}})).class,
                class,
                "{value}"
            );
        }
    }
}

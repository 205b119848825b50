//! Classifies a server's error as retryable, fatal or a context overflow, for every wire format.

use std::time::{Duration, SystemTime};

use ambit_protocol::{ModelError, clip};
use serde_json::Value;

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
const REFUSED: &[&str] = &[
    "invalid_prompt",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
    "invalid_request_error",
    "invalid_encrypted_content",
    "permission_error",
    "not_found_error",
    "model_not_found",
];
const TOO_LONG: &[&str] = &["context_length_exceeded", "exceed_context_size_error", "request_too_large"];
const TOO_LONG_PHRASES: &[&str] =
    &["prompt is too long", "context length", "context window", "context size", "context limit"];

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
        let document = self.document.get(0).unwrap_or(self.document);
        let error = document.get("error").filter(|error| !error.is_null()).unwrap_or(document);
        let codes = [&error["code"], &error["type"]].map(|code| code.as_str().unwrap_or_default());
        let is = |list: &[&str]| codes.iter().any(|code| list.contains(code));
        let words = [&error["message"], error, &document["detail"]].into_iter().find_map(Value::as_str);
        let words = words.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        let message = self.describe(&words, codes);
        let words = words.to_lowercase();

        let sounds_too_long = self.status != Some(429) && TOO_LONG_PHRASES.iter().any(|p| words.contains(p));
        if is(TOO_LONG) || sounds_too_long || self.status == Some(413) {
            let named =
                ["maximum context length is ", " tokens > "].iter().find_map(|p| number_after(&words, p));
            return ModelError::overflow(message, error["n_ctx"].as_u64().or(named.map(|(n, _)| n as u64)));
        }
        if is(OUT_OF_QUOTA) || self.status == Some(402) {
            return ModelError::fatal(format!("{message}; check the account's quota and billing"));
        }
        if is(BAD_KEY) || self.status == Some(401) {
            return ModelError::fatal(message);
        }
        let retry = match ((self.header)("x-should-retry").as_deref(), self.status) {
            (Some("true"), _) => true,
            (Some("false"), _) => false,
            (_, Some(status)) => matches!(status, 408 | 409 | 429 | 500 | 502..),
            (_, None) => !is(REFUSED) || codes[0] == "rate_limit_exceeded",
        };
        if retry { ModelError::retry(message, self.wait(&words)) } else { ModelError::fatal(message) }
    }

    fn describe(&self, words: &str, codes: [&str; 2]) -> String {
        let code =
            codes.into_iter().find(|code| !["", "error"].contains(code)).map(|code| clip(code, 80).into());
        let id = ["x-request-id", "request-id"].into_iter().find_map(self.header);
        let facts =
            [self.status.map(|status| format!("HTTP {status}")), code, id.map(|id| format!("request {id}"))];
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
        let in_words = || match number_after(words, "try again in ")? {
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

/// The number that follows `phrase`, and the text after it.
fn number_after<'a>(text: &'a str, phrase: &str) -> Option<(f64, &'a str)> {
    let (_, rest) = text.split_once(phrase)?;
    let (digits, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
    Some((digits.parse().ok()?, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use ambit_protocol::ErrorClass::{self, Fatal, Overflow};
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

//! Assertions on text and on the requests that a model receives.

use crate::{Outcome, Request};

/// Asserts that `text` contains `part`.
#[track_caller]
pub fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.6000}");
}

/// Asserts that `text` does not contain `part`.
#[track_caller]
pub fn lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text:.6000}");
}

/// Asserts that a program printed `part`, on either stream.
#[track_caller]
pub fn assert_says(outcome: &Outcome, part: &str) {
    has(&format!("{}{}", outcome.stdout, outcome.stderr), part);
}

/// Whether ambit is asking for a summary, and not for the next step.
pub fn asks_for_summary(request: &Request) -> bool {
    request.input().last().unwrap().to_string().contains("about to be compacted")
}

/// What a strict server checks: each call is followed by its one output before any message from the user.
#[track_caller]
pub fn assert_well_formed(request: &Request) {
    let mut open = Vec::new();
    for item in request.input() {
        let kind = item["type"].as_str().unwrap_or("message");
        if kind.ends_with("_call") {
            open.push(&item["call_id"]);
        } else if kind.ends_with("_call_output") {
            assert!(
                !open.is_empty() && *open.remove(0) == item["call_id"],
                "an output without its call: {item}"
            );
        } else if kind == "message" && item["role"] != "assistant" {
            assert!(open.is_empty(), "calls without outputs: {open:?}");
        }
    }
    assert!(open.is_empty(), "calls without outputs: {open:?}");
}

/// `later` is `earlier` and a suffix: the same bytes up to the end of the earlier history.
#[track_caller]
pub fn assert_extends(earlier: &Request, later: &Request) {
    assert!(later.input().starts_with(earlier.input()), "step {} rewrote the history", later.step);
    let same = earlier.raw.iter().zip(&later.raw).take_while(|(a, b)| a == b).count();
    let rest = &earlier.raw[same..];
    assert!(rest.starts_with(b"]") && later.raw.ends_with(rest), "the bytes differ at {same}");
}

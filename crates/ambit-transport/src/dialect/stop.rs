//! What each vendor's word for the end of a reply means. Gateways pass these on in any format.

use ambit_protocol::{Item, StopReason, one_line};

/// The meaning of the stop reason `name` in a reply with these items. A reason that is not known is never a success.
pub(super) fn reason(name: &str, items: &[Item]) -> StopReason {
    let shown = one_line(name, 80);
    let has_call = items.iter().any(|item| item.as_call().is_some());
    match name.to_ascii_lowercase().as_str() {
        // A gateway whose upstream broke off closes the stream in good order, but has no reason to give.
        "" if !has_call => StopReason::Invalid("no stop reason".into()),
        "" | "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "end" | "complete"
        | "completed" | "finished" => StopReason::Done,
        "tool_calls" | "tool_call" | "tool_use" | "function_call" => {
            if has_call {
                StopReason::Done
            } else {
                StopReason::Invalid(format!("{shown}, without a call"))
            }
        }
        "pause_turn" | "compaction" | "steered" | "max_messages" => StopReason::Paused,
        "length" | "max_tokens" | "max_output_tokens" | "reasoning_deadline_exceeded" | "server_timeout" => {
            StopReason::Length
        }
        "model_context_window_exceeded" | "model_length" => StopReason::WindowFull,
        "content_filter"
        | "content_filtered"
        | "refusal"
        | "safety"
        | "recitation"
        | "blocklist"
        | "spii"
        | "prohibited_content"
        | "guardrail_intervened"
        | "sensitive" => StopReason::Other(shown),
        _ => StopReason::Invalid(shown),
    }
}

/// Whether a vendor's own reason, which a gateway passes on beside its own, shows that the model did not finish. Any
/// other word is left to the gateway, which knows more vendors.
pub(super) fn is_unfinished(native: &str) -> bool {
    ["MALFORMED", "UNEXPECTED", "TOO_MANY", "OTHER"].iter().any(|start| native.starts_with(start))
        || !matches!(reason(native, &[]), StopReason::Done | StopReason::Invalid(_))
}

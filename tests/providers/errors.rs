//! The class of each error that a vendor sends. The lists are those of openai 3.76.1 and anthropic 2.25.0.

use ambit_protocol::ErrorClass::{self, Fatal, Overflow, Refused};
use ambit_protocol::{ModelError, Suspect};
use ambit_testkit::{Reply, Value, has, json, sse};

use super::client::Client;
use super::wires::Wire;

const RETRY: ErrorClass = ErrorClass::Retry { after: None };
const REFUSED: ErrorClass = Refused(Suspect::Unknown);

fn error(wire: Wire, reply: Reply) -> ModelError {
    Client::new(wire, &wire.serve(move |_| reply.clone())).sample().unwrap_err()
}

fn in_stream(wire: Wire, code: &str) -> ErrorClass {
    error(wire, Reply::stream(sse(&[wire.error_event(code, "no")]))).class
}

fn answer(status: u16, document: Value) -> ModelError {
    error(Wire::Chat, Reply::raw(status, "application/json", document.to_string()))
}

#[test]
fn each_error_type_of_anthropic_under_its_status_and_in_a_stream() {
    for (kind, status, class) in [
        ("invalid_request_error", 400, REFUSED),
        ("authentication_error", 401, Fatal),
        ("billing_error", 402, Fatal),
        ("permission_error", 403, Fatal),
        ("not_found_error", 404, Fatal),
        ("conflict_error", 409, RETRY),
        ("request_too_large", 413, Overflow { window: None }),
        ("rate_limit_error", 429, RETRY),
        ("api_error", 500, RETRY),
        ("timeout_error", 504, RETRY),
        ("overloaded_error", 529, RETRY),
        ("memory_precondition_failed_error", 400, REFUSED),
        ("memory_path_conflict_error", 400, REFUSED),
    ] {
        assert_eq!(error(Wire::Messages, Reply::error(status, kind, "no")).class, class, "{kind}");
        assert_eq!(in_stream(Wire::Messages, kind), class, "{kind}");
    }
}

#[test]
fn each_error_code_of_a_failed_response() {
    let images = "invalid_image invalid_image_format invalid_base64_image invalid_image_url image_too_large \
        image_too_small image_parse_error image_content_policy_violation invalid_image_mode image_file_too_large \
        unsupported_image_media_type empty_image_file failed_to_download_image image_file_not_found";
    for (codes, class) in [
        ("server_error rate_limit_exceeded vector_store_timeout", RETRY),
        ("data_residency_mismatch bio_policy misalignment_policy_violation", Fatal),
        ("invalid_prompt", Refused(Suspect::Text)),
        (images, Refused(Suspect::Image)),
    ] {
        codes.split(' ').for_each(|code| assert_eq!(in_stream(Wire::Responses, code), class, "{code}"));
    }
    let response = json!({"status": "failed", "error": {"code": "server_error", "message": "no"}});
    let mislabelled = sse(&[json!({"type": "response.completed", "response": response})]);
    assert_eq!(error(Wire::Responses, Reply::stream(mislabelled)).class, RETRY);
}

#[test]
fn each_status_that_an_sdk_has_an_exception_for() {
    for (statuses, class) in [
        (&[400, 422][..], REFUSED),
        (&[401, 402, 403, 404, 412, 431, 499, 501], Fatal),
        (&[408, 409, 429, 500, 503, 504, 529], RETRY),
        (&[413], Overflow { window: None }),
    ] {
        for &status in statuses {
            let error = answer(status, json!({}));
            assert_eq!((error.class, error.is_busy), (class, [429, 503, 529].contains(&status)), "{status}");
        }
    }
}

#[test]
fn a_filter_is_a_refusal_under_any_status() {
    let flagged =
        json!({"error": {"message": "Your chosen model requires moderation and your input was flagged"}});
    for status in [400, 403, 451, 500] {
        assert_eq!(answer(status, flagged.clone()).class, Refused(Suspect::Text), "{status}");
    }
}

#[test]
fn too_long_is_known_in_each_vendors_words() {
    for (words, window) in [
        ("Your input exceeds the context window of this model.", None),
        ("prompt is too long: 210000 tokens > 200000 maximum", Some(200_000)),
        ("Input is too long for requested model.", None),
        ("Input validation error: `inputs` must have less than 4096 tokens. Given: 5000", None),
        ("Total tokens of image and text exceed max message tokens", None),
        ("Please reduce the length of the prompt", None),
        (
            "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
            Some(1_048_575),
        ),
        (
            "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
            Some(131_072),
        ),
        ("Please reduce the length of the messages or completion.", None),
        ("This endpoint's maximum context length is 32,768 tokens.", None),
        ("prompt token count of 130389 exceeds the limit of 128000", Some(128_000)),
        ("Your request exceeded model token limit: 262144 (requested: 291351)", Some(262_144)),
        ("Prompt contains 140000 tokens, too large for model with 131072 maximum context length", None),
        ("Range of input length should be [1, 129024]", None),
        ("too many tokens: total number of tokens in the prompt cannot exceed 128000", None),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096", None),
        ("litellm.ContextWindowExceededError: BadRequestError", None),
    ] {
        assert_eq!(answer(400, json!([{"error": {"message": words}}])).class, Overflow { window }, "{words}");
    }
    for (status, words, class) in [
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000", Overflow { window: None }),
        (429, "Too many tokens, please wait before trying again.", RETRY),
        (400, "image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes", Refused(Suspect::Image)),
        (400, "Your credit balance is too low to access the API.", Fatal),
    ] {
        assert_eq!(answer(status, json!({"message": words})).class, class, "{words}");
    }
}

#[test]
fn the_error_inside_a_gateways_error_is_shown_and_decides_the_class() {
    let wrapped = |raw: Value| {
        answer(
            400,
            json!({"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}),
        )
    };
    let inner = json!({"error": {"type": "invalid_request_error", "message": "prompt is too long"}});
    for raw in [inner.clone(), inner.to_string().into(), "prompt is too long".into()] {
        let error = wrapped(raw);
        has(&error.message, "Provider returned error: prompt is too long");
        assert_eq!(error.class, Overflow { window: None });
    }
    has(
        &answer(422, json!({"detail": [{"loc": ["body", "x"], "msg": "not permitted"}]})).message,
        "not permitted",
    );
}

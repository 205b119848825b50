//! Known values and shapes are replaced, however the text is cut.
#![cfg(test)]

use ambit_secrets::{KEY_MARKER, MARKER, Secrets, Stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn knowing(values: &[&str]) -> Secrets {
    let secrets = Secrets::default();
    secrets.add_values(values.iter().map(|value| (*value).to_owned()));
    secrets
}

fn redacted(secrets: &Secrets, text: &str) -> String {
    let mut text = text.to_owned();
    secrets.redact(&mut text);
    text.replace(MARKER, "#")
}

fn token() -> String {
    ["ghp_", &"Zq8Lm3Tx5".repeat(4)].concat()
}

#[test]
fn a_value_is_found_in_each_spelling_and_by_each_line() {
    let secrets = knowing(&[
        "p\"w/7f3a9c",
        "first-line-41\nsecond-line-42",
        "development",
        "abcd1234efgh",
        "efgh5678ijkl",
    ]);
    assert_eq!(
        redacted(&secrets, r#"p"w/7f3a9c p\"w/7f3a9c p%22w%2F7f3a9c development"#),
        "# # # development"
    );
    assert_eq!(redacted(&secrets, "+first-line-41\n+second-line-42"), "+#\n+#");
    assert_eq!(redacted(&secrets, "<abcd1234efgh5678ijkl>"), "<#>");
}

#[test]
fn of_a_netrc_only_the_password_is_redacted() {
    let file = "machine api.example.com\n  login me@example.com\n  password hunter2-prod-db\n";
    let secrets = Secrets::default();
    secrets.add_values(ambit_secrets::values(".netrc".as_ref(), file.as_bytes()));
    assert_eq!(redacted(&secrets, file), file.replace("hunter2-prod-db", "#"));
}

#[test]
fn keys_have_their_own_marker_and_placeholders_are_none() {
    let secrets = knowing(&["hunter2-prod-db"]);
    secrets.add_keys(["not-needed", "ollama", "key-41d8e2f0"].map(String::from));
    assert_eq!(secrets.keys(), ["key-41d8e2f0"]);
    assert_eq!(secrets.used_markers(), [""; 0]);
    assert_eq!(redacted(&secrets, "not-needed key-41d8e2f0"), format!("not-needed {KEY_MARKER}"));
    assert_eq!(secrets.used_markers(), [KEY_MARKER]);
}

#[test]
fn what_the_model_wrote_stays_unless_it_is_a_known_value() {
    let (secrets, token) = (Secrets::default(), token());
    assert_eq!(redacted(&secrets, &token), "#");
    secrets.note_written(&format!("echo {token}"));
    assert_eq!(redacted(&secrets, &token), token);
    assert_eq!(secrets.written(), [token.as_str()]);
    secrets.add_values([token.clone()]);
    assert_eq!(redacted(&secrets, &token), "#");
    assert_eq!(secrets.written(), [""; 0]);
}

#[test]
fn tags_and_images_in_a_structure_are_left_alone() {
    let made = |text: &str| json!({"status": "in_progress", "content": [{"type": "image", "data": token()}, {"data": text}]});
    let mut structure = made("in_progress");
    knowing(&["in_progress"]).redact_within(&mut structure);
    assert_eq!(structure, made(MARKER));
}

#[test]
fn a_prompt_or_an_address_is_not_held_back() {
    for text in ["Password:", ">>> ", "on http://localhost:3000", "see https://example.com", "50%"] {
        assert_eq!(Stream::default().push(&knowing(&["hunter2-prod-db"]), text, false), text);
    }
}

fn in_pieces(secrets: &Secrets, text: &str, size: usize) -> String {
    let (mut stream, characters) = (Stream::default(), text.chars().collect::<Vec<_>>());
    let pieces = characters.chunks(size).map(|piece| stream.push(secrets, &String::from_iter(piece), false));
    pieces.collect::<String>() + &stream.push(secrets, "", true)
}

fn shows_part_of(secret: &str, text: &str) -> bool {
    secret.chars().collect::<Vec<_>>().windows(6).any(|part| text.contains(&String::from_iter(part)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_part_of_a_secret_passes_between_two_pieces(body in "(Q[a-z][0-9][A-Z]){16}", size in 1..90usize) {
        let key = format!("-----BEGIN PRIVATE {0}-----\n{body}\n{body}\n-----END PRIVATE {0}-----", "KEY");
        for text in [format!("é ghp_{body} é"), format!("a://me:{body}@host"), key] {
            let shown = in_pieces(&Secrets::default(), &text, size);
            prop_assert!(shown.contains(MARKER) && !shows_part_of(&body, &shown), "{shown}");
        }
        let value = format!("é {body}");
        let shown = in_pieces(&knowing(&[&value]), &format!("<{value}>"), size);
        prop_assert!(shown.ends_with("]>") && !shows_part_of(&value, &shown), "{shown}");
    }

    #[test]
    fn honest_text_comes_out_of_a_stream_as_it_went_in(text in "(hunter|2-pro|ghp_|a://b:|é| |\n){0,40}", size in 1..20usize) {
        prop_assert_eq!(in_pieces(&knowing(&["hunter2-prod-db"]), &text, size), text);
    }

    #[test]
    fn no_part_of_a_value_is_left_beside_a_cut(value in "(é[a-z][0-9][A-Z]){6}", head in 0..24usize, tail in 0..24usize) {
        let (start, end): (String, String) = (value.chars().take(head).collect(), value.chars().skip(tail).collect());
        let shown = redacted(&knowing(&[&value]), &format!("a {start}…9 tokens truncated…{end} z"));
        prop_assert!(shown.contains("…9 tokens truncated…") && !shows_part_of(&value, &shown), "{shown}");
    }
}

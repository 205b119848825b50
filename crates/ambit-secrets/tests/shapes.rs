//! What is known by its shape, and what is left alone.
#![cfg(test)]

use ambit_secrets::{find_secrets, is_distinctive, url_credentials};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Letters and digits with no pattern. Tokens are put together from these, so that the source holds none.
fn noise(seed: usize, length: usize) -> String {
    let alphabet: Vec<char> = ('a'..='z').chain('0'..='9').chain('A'..='Z').collect();
    (0..length).map(|at| alphabet[(seed * 7 + at * 23 + at * at / 3) % alphabet.len()]).collect()
}

fn found(text: &str) -> Vec<&str> {
    find_secrets(text).into_iter().map(|range| &text[range]).collect()
}

fn edge(word: &str, kind: &str) -> String {
    format!("-----{word} {kind}-----")
}

#[test]
fn the_body_of_a_key_is_found_however_it_is_printed() {
    let body = [noise(1, 64), noise(2, 64), noise(3, 18) + "=="];
    for kind in ["PRIVATE KEY", "RSA PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"] {
        let lines = [&[edge("BEGIN", kind)], &body[..], &[edge("END", kind)]].concat();
        for (before, after) in [
            ("", "\n"),
            ("", "\r\n"),
            ("", "\\n"),
            ("", "\\\\r\\\\n"),
            ("", " "),
            ("+", "\n"),
            ("-", "\n"),
            ("keys/server.pem:12:", "\n"),
            ("  1234\t", "\n"),
            ("  \"", "\\n\" +\n"),
            ("\x1b[32m+\x1b[m\x1b[32m", "\x1b[m\n"),
        ] {
            let print = |lines: &[String]| {
                lines.iter().map(|line| format!("{before}{line}{after}")).collect::<String>()
            };
            for part in [&lines[..], &lines[1..], &lines[..4]] {
                assert_eq!(found(&print(part)), body, "{}", print(part));
            }
        }
    }
    let encrypted =
        format!("{}\nProc-Type: 4,ENCRYPTED\n\n{}", edge("BEGIN", "EC PRIVATE KEY"), &body[0][..30]);
    assert_eq!(found(&encrypted), [&body[0][..30]]);
    let putty = format!("Public-Lines: 1\n{}\nPrivate-Lines: 1\n{}\n", body[0], body[1]);
    assert_eq!(found(&putty), [&body[1]]);
    let bundle =
        |kind| format!("{}\n{}\n{}\n", edge("BEGIN", kind), noise(kind.len(), 64), edge("END", kind));
    assert_eq!(
        found(&["CERTIFICATE", "EC PRIVATE KEY", "CERTIFICATE"].map(bundle).concat()),
        [noise(14, 64)]
    );
}

#[test]
fn tokens_are_found_wherever_a_word_starts() {
    let prefixes =
        "ghp_ github_pat_ glpat- npm_ pypi-AgE cio AIza xoxb- sk_live_ sk-proj- sk-ant-api03- sk- hf_";
    let mut tokens: Vec<_> = prefixes.split(' ').map(|prefix| prefix.to_owned() + &noise(4, 60)).collect();
    tokens.push(format!("AKIA{}", noise(5, 16).to_uppercase()));
    tokens.push(format!("AGE-SECRET-KEY-1{}", noise(5, 58).to_uppercase()));
    tokens.push(format!("eyJ{}.eyJ{}.{}", noise(1, 20), noise(2, 30), noise(3, 43)));
    for token in tokens {
        for (before, after) in
            [("", ""), ("KEY=", "\n"), ("é\"a\\n", "\""), ("\x1b[32m", ". So"), ("a%3D", "&")]
        {
            assert_eq!(found(&format!("{before}{token}{after}")), [&token]);
        }
    }
}

#[test]
fn credentials_are_found_in_headers_and_urls() {
    let secret = noise(6, 24);
    for text in [
        "extraheader = AUTHORIZATION: basic @@",
        "{\"Authorization\": \"Bearer @@\"}",
        "aws_secret_access_key = @@",
        "//example.com/:_authToken=@@",
        "postgres://app:@@@db.example.com/app",
        "redis://:@@@localhost",
        "https://@@@example.com/a.git",
        "https://@@:x-oauth-basic@example.com",
        "\"https:\\/\\/me:@@@example.com\"",
        "https://example.com/a?b=c&access_token=@@&d",
    ] {
        assert_eq!(found(&text.replacen("@@", &secret, 1)), [&secret], "{text}");
    }
    assert_eq!(found(&["mysql://app:", "p@ss#é-7f3", "@db"].concat()), ["p@ss#é-7f3"]);
}

#[test]
fn honest_text_is_left_alone() {
    let begin = edge("BEGIN", "PRIVATE KEY");
    for text in [
        "https://me:${TOKEN}@example.com https://${USER_NAME_OF_CI_1}@example.com https://me:$GIT_TOKEN2@example.com",
        "a://{user}:{password}@h a://%s:%s@h a://u:<pass>@h a://u:%(password)s@h a://#{user}:#{secret_1}@h",
        "postgres://postgres:postgres@localhost a://user:password@h a://shopfront:shopfront@db a://u:********@h",
        "ssh://git@example.com/a http://localhost:3000/@vite/client http://example.com:80?to=someone@example.com",
        "Authorization: Bearer ${TOKEN}, Authorization: Bearer YOUR_ACCESS_TOKEN, authorization: basic authentication",
        "secret_access_key = settings.aws_secret_access_key; f(a, &token=next_token)",
        "npm_config_registry_of_the_current_project sk-learn-is-a-library-for-machine-learning hf_hub_download",
        &format!("ghp_{} AKIA{}EXAMPLE", "x".repeat(36), "ABCDEFGH2"),
        &format!(
            "if text.starts_with(\"{begin}\") {{\n    parseTheKeyThatFollowsThisLineAndReturnItsParts(text)\n}}"
        ),
        &format!("sourceMappingURL=data:application/json;base64,eyJ{}", noise(1, 200)),
    ] {
        assert_eq!(found(text), [""; 0], "{text}");
    }
}

#[test]
fn user_info_is_reported_whole_if_it_could_hold_a_secret() {
    let token = noise(7, 20);
    let text = format!("a://u:p@h https://{token}@h ssh://git@h ssh://{token}@h https://alice@h/a@b");
    let infos: Vec<_> = url_credentials(&text).into_iter().map(|range| &text[range]).collect();
    assert_eq!(infos, ["u:p@", &format!("{token}@")]);
}

#[test]
fn weak_passwords_are_distinctive_and_common_values_are_not() {
    for value in ["hunter2-prod-db", "planted-secret-7f3a9c", "correct horse battery", "Tr0ub4dor"] {
        assert!(is_distinctive(value), "{value}");
    }
    let common = "not-needed ollama lm-studio development changeme sk-no-key-required your-api-key-here password123 \
        ${DATABASE_PASSWORD} <your-token-1> xxxxxxxxxxxxxxxx 8080 storefront";
    for value in common.split(' ') {
        assert!(!is_distinctive(value), "{value}");
    }
}

#[test]
fn repeated_openings_take_linear_time() {
    let begin = edge("BEGIN", "PRIVATE KEY");
    for piece in
        ["glpat-", "eyJ-", "a://", "://a:", "?token=", ": ", "-", "\\/", "authorization:basic ", &begin]
    {
        let text = begin.clone() + &piece.repeat(400_000 / piece.len());
        let started = std::time::Instant::now();
        find_secrets(&text);
        assert!(started.elapsed().as_secs() < 10, "{piece}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn ranges_are_sorted_disjoint_and_whole_characters(
        text in "(-----(BEGIN|END) PRIVATE KEY-----|https://|ghp_|Authorization: Basic |[?]token=|[a-zA-Z0-9]{1,50}|\x1b\\[|[-é…+/=:@\\\\\n \"]){0,30}",
    ) {
        for ranges in [find_secrets(&text), url_credentials(&text)] {
            prop_assert!(ranges.iter().all(|range| text.get(range.clone()).is_some_and(|part| !part.is_empty())));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
        }
    }
}

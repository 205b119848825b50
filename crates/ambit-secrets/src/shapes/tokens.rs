//! Tokens that their issuers mark with a prefix.
//!
//! The prefixes and lengths were checked against gitleaks' rules, for each issuer that those cover.

use std::ops::Range;

use memchr::memmem;

use super::{looks_random, run};

/// Prefixes, the least length of what follows, and the signs that it may hold besides letters and digits.
type TokenShape = (&'static [&'static str], usize, &'static [u8]);

const SHAPES: &[TokenShape] = &[
    // GitHub
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], 30, b""),
    (&["github_pat_"], 40, b"_"),
    // GitLab
    (&["glpat-", "gldt-", "glrt-", "glcbt-", "glptt-", "glft-", "glffct-", "glimt-"], 20, b"_-."),
    (&["glagent-", "gloas-", "glsoat-", "GR1348941"], 20, b"_-"),
    // Package registries: npm, PyPI, crates.io, RubyGems, Clojars, Docker Hub and Artifactory
    (&["npm_"], 36, b""),
    (&["pypi-AgE"], 50, b"_-"),
    (&["cio"], 32, b""),
    (&["rubygems_", "CLOJARS_", "AKCp"], 48, b""),
    (&["dckr_pat_", "dckr_oat_"], 27, b"_-"),
    // Amazon Bedrock
    (&["ABSK", "bedrock-api-key-"], 100, b"+/="),
    // Google
    (&["AIza"], 35, b"_-"),
    (&["GOCSPX-"], 28, b"_-"),
    (&["ya29."], 40, b"_-."),
    // Slack
    (&["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxo-", "xoxe-", "xapp-"], 24, b"-"),
    (&["hooks.slack.com/services/", "hooks.slack.com/workflows/", "hooks.slack.com/triggers/"], 43, b"/"),
    // Stripe, Shopify and Square
    (&["sk_live_", "sk_test_", "sk_prod_", "rk_live_", "rk_test_", "rk_prod_", "whsec_"], 20, b""),
    (&["shpat_", "shpca_", "shppa_", "shpss_"], 32, b""),
    (&["sq0atp-", "sq0csp-"], 22, b"_-"),
    // Model providers: OpenAI, Anthropic, OpenRouter, Hugging Face, Groq, xAI and Perplexity
    (&["sk-proj-", "sk-svcacct-", "sk-admin-", "sk-ant-", "sk-or-"], 32, b"_-"),
    (&["sk-"], 32, b""),
    (&["hf_", "api_org_"], 34, b""),
    (&["gsk_", "xai-", "pplx-"], 48, b""),
    // Hosting: DigitalOcean, Heroku, Fly, Databricks, PlanetScale, Pulumi and OpenShift
    (&["dop_v1_", "doo_v1_", "dor_v1_"], 64, b""),
    (&["HRKU-", "fo1_", "sha256~"], 43, b"_-"),
    (&["fm1a_", "fm1r_", "fm2_"], 100, b"+/="),
    (&["dapi"], 32, b""),
    (&["pscale_tkn_", "pscale_pw_", "pscale_oauth_"], 32, b"_-"),
    (&["pul-"], 40, b""),
    // Secret stores: age, Vault, Doppler and 1Password
    (&["AGE-SECRET-KEY-1"], 58, b""),
    (&["hvs.", "hvb."], 24, b"_-"),
    (&["dp.pt."], 43, b""),
    (&["ops_eyJ"], 100, b"+/=_-"),
    // SendGrid, Brevo, Atlassian, Linear, Notion, Postman, Grafana and Sentry
    (&["SG."], 66, b"_-."),
    (&["xkeysib-", "PMAK-"], 59, b"-"),
    (&["ATATT3"], 100, b"_-="),
    (&["lin_api_", "ntn_", "sntryu_"], 40, b""),
    (&["glsa_", "glc_", "sntrys_"], 32, b"+/=_"),
];
const AWS: TokenShape = (&["AKIA", "ASIA", "ABIA", "ACCA"], 16, b"");
const JWT: TokenShape = (&["eyJ"], 40, b"_-.");
/// Only this much is judged, so that a long run which is full of prefixes takes linear time.
const JUDGED: usize = 1024;

/// For each ASCII byte, the bytes that follow it at the start of some prefix. Most words fail this test.
const SECOND_BYTES: [u128; 128] = {
    let (mut table, mut row) = ([0; 128], 0);
    while row < SHAPES.len() + 2 {
        let prefixes = match row {
            0 => AWS.0,
            1 => JWT.0,
            _ => SHAPES[row - 2].0,
        };
        let mut column = 0;
        while column < prefixes.len() {
            let prefix = prefixes[column].as_bytes();
            table[prefix[0] as usize] |= 1 << prefix[1];
            column += 1;
        }
        row += 1;
    }
    table
};

pub(super) fn find(text: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while at + 1 < text.len() {
        if may_start(text, at)
            && let Some(length) = token(&text[at..])
        {
            found.push(at..at + length);
            at += length;
        } else {
            at += 1;
        }
    }
    found
}

fn may_start(text: &[u8], at: usize) -> bool {
    let (first, second) = (text[at], text[at + 1]);
    (first | second) < 128
        && SECOND_BYTES[usize::from(first)] >> second & 1 == 1
        && match text[..at] {
            // An escape, a colour code or a percent-encoded sign ends in a letter, and still ends a word.
            [.., b'\\', _] | [.., b'%', _, _] | [.., 0x1b, b'[', _] | [.., b'[' | b';', _, _, b'm'] => true,
            [.., b'[', _, b'm'] => true,
            // Long base64 holds every short run of letters somewhere.
            [.., b'+' | b'/'] if at > 1 && text[at - 2].is_ascii_alphanumeric() => {
                run(&text[at..text.len().min(at + 20)], b"") < 20 || text[at..].starts_with(b"eyJ")
            }
            [.., before] => !before.is_ascii_alphanumeric(),
            [] => true,
        }
}

/// The length of the token that `text` starts with.
fn token(text: &[u8]) -> Option<usize> {
    let matched = |&(prefixes, least, signs): &TokenShape, is_real: fn(&[u8]) -> bool| {
        let start = prefixes.iter().find(|prefix| text.starts_with(prefix.as_bytes()))?.len();
        let judged = &text[start..text.len().min(start + JUDGED)];
        let body = &judged[..run(judged, signs)];
        if body.len() < least || !is_real(body) || memmem::find(body, b"EXAMPLE").is_some() {
            return None;
        }
        let whole = &text[..start + run(&text[start..], signs)];
        // A full stop at the end belongs to the sentence.
        whole.iter().rposition(|byte| *byte != b'.').map(|last| last + 1)
    };
    let found = SHAPES.iter().find_map(|shape| matched(shape, looks_random));
    found.or_else(|| matched(&AWS, is_aws_key)).or_else(|| matched(&JWT, is_jwt))
}

fn is_aws_key(body: &[u8]) -> bool {
    body.len() == 16 && !body.iter().any(u8::is_ascii_lowercase) && body.iter().any(|byte| *byte != body[0])
}

/// The header and the claims are both JSON. A source map in base64 starts alike, but has no dot.
fn is_jwt(body: &[u8]) -> bool {
    body.split(|byte| *byte == b'.').nth(1).is_some_and(|claims| claims.starts_with(b"eyJ"))
}

//! One value of a secret file: whether it may stay, and else a placeholder that parses as the same type.

use super::{Edits, MASK, apply, json};
use crate::placeholder::looks_random;
use crate::{find_secrets, is_placeholder};

/// Values that settings pick from, and that nobody would choose as a secret.
const PLAIN_WORDS: &str = "all array auto aws console cookie critical database daily debug default dev development \
    disable disabled en en-gb en-us en_gb en_us error fatal file hs256 http https info json lax local log memory mysql \
    none notice null pgsql postgres postgresql prefer pretty prod production redis require rs256 s3 service_account \
    silent single smtp sqlite ssl stack stage staging stderr stdout strict sync test testing text tls trace us utc \
    utf-8 utf8 utf8mb4 verbose warn warning";
const BOOLEANS: &[&str] = &["true", "false", "yes", "no", "on", "off", "null"];
const LOOPBACK: &[&str] = &["localhost", "127.0.0.1", "0.0.0.0", "::1", "[::1]", "::"];
const UNITS: &[&str] = &["", "ms", "s", "m", "min", "h", "d", "w", "y", "k", "kb", "mb", "gb", "%"];

/// How the name of a credential ends, with its signs left out.
const CREDENTIAL_ENDINGS: &[&str] = &[
    "accesskey",
    "accountkey",
    "apikey",
    "authident",
    "authkey",
    "encryptionkey",
    "keybase",
    "keydata",
    "masterkey",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "pwd",
    "secret",
    "secretkey",
    "token",
];
/// The last words of names whose values are secret too, in a file that is there for secrets.
const SECRET_WORDS: &[&str] = &["auth", "code", "credentials", "key", "otp", "pin", "salt", "seed"];
/// The last words of names whose values describe a deployment. Source code has those as well, so they are masked
/// in the file and left alone elsewhere.
const DESCRIPTIVE_WORDS: &str = "address algorithm app bucket database db dir directory domain driver email endpoint \
    env environment file folder format from host hostname hosts image level locale mode model module name namespace \
    origin origins path prefix project provider queue region root schema settings table timezone title topic type tz \
    uri url user username version";

/// The last words of names such as `FLASK_APP` and `TZ`. Their values name code or a standard, and a program cannot
/// start without them.
const STARTUP_WORDS: &[&str] = &["app", "driver", "level", "locale", "module", "timezone", "tz"];

/// Whether a variable of this name holds a secret, in a file that is there for secrets.
pub(super) fn names_secret(key: &str) -> bool {
    names_credential(key) || SECRET_WORDS.contains(&last_word(key).as_str())
}

/// Whether a setting of this name holds a credential, in any tool's file.
pub(super) fn names_credential(key: &str) -> bool {
    let letters: String =
        key.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase();
    let is_lookalike = ["askpass", "bypass", "compass"].iter().any(|end| letters.ends_with(end));
    (CREDENTIAL_ENDINGS.iter().any(|end| letters.ends_with(end)) && !is_lookalike) || last_word(key) == "auth"
}

fn last_word(key: &str) -> String {
    let mut words = key.rsplit(|c: char| !c.is_ascii_alphabetic());
    words.find(|word| !word.is_empty()).unwrap_or_default().to_ascii_lowercase()
}

pub(super) fn is_boolean(value: &str) -> bool {
    BOOLEANS.iter().any(|word| word.eq_ignore_ascii_case(value))
}

/// What stands for `value` under the name `key`. The secrets in it are added to `secrets`.
pub(super) fn masked(key: &str, value: &str, secrets: &mut Vec<String>) -> String {
    let word = last_word(key);
    let is_secret = names_secret(key);
    let is_reference = value.starts_with("${") && !value.contains(":-") && is_placeholder(value);
    let is_harmless = || !is_secret && value.split(',').all(|one| is_plain(&word, one.trim()));
    if value.is_empty() || is_boolean(value) || is_reference || is_harmless() {
        return value.to_owned();
    }
    secrets.extend(find_secrets(value).into_iter().map(|range| value[range].to_owned()));
    if let Some(url) = Url::parse(value) {
        secrets.extend(url.secrets().map(String::from));
        return url.masked();
    }
    if value.starts_with(['[', '{']) && value.ends_with([']', '}']) && json::is_shallow(value) {
        let mut edits = Edits::default();
        json::mask(key, value, &mut edits);
        secrets.append(&mut edits.values);
        return apply(value, edits).text;
    }
    if is_secret || !DESCRIPTIVE_WORDS.split(' ').any(|known| known == word) {
        secrets.extend(value.lines().filter(|line| !line.starts_with("-----")).map(String::from));
    }
    placeholder(value)
}

fn is_plain(word: &str, value: &str) -> bool {
    let digits = value.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(value.len());
    let is_amount =
        (1..=5).contains(&digits) && UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(&value[digits..]));
    let with_port = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = with_port.map_or(value, |(host, _)| host);
    let is_region = word == "region" && value.len() <= 16 && value.ends_with(|c: char| c.is_ascii_digit());
    let is_name =
        value.chars().all(|c| c.is_ascii_alphabetic() || "._:/()".contains(c)) && !value.contains("//");
    is_amount
        || is_region
        || STARTUP_WORDS.contains(&word) && is_name && !looks_random(value)
        || value == "*"
        || LOOPBACK.contains(&host)
        || LOOPBACK.contains(&value)
        || PLAIN_WORDS.split(' ').any(|plain| plain.eq_ignore_ascii_case(value))
        || Url::parse(value).is_some_and(|url| url.is_local() && url.masked() == value)
}

/// A placeholder of the same form, since validators may require a number, an email address, a UUID, a key in hex or
/// Base64, or a minimum length.
fn placeholder(value: &str) -> String {
    let all = |class: fn(char) -> bool| value.chars().all(class);
    let (prefix, body) = value.strip_prefix("base64:").map_or(("", value), |body| ("base64:", body));
    match value.len() {
        _ if all(|c| c.is_ascii_digit()) && value.len() < 32 => "1".into(),
        36 if all(|c| c.is_ascii_hexdigit() || c == '-') => "00000000-0000-4000-8000-000000000000".into(),
        length @ (32 | 40 | 64 | 128) if all(|c| c.is_ascii_hexdigit()) => "a".repeat(length),
        _ if body.len() == 44 && body.ends_with('=') => format!("{prefix}{}=", "A".repeat(43)),
        _ if value.split_once('@').is_some_and(|(_, domain)| domain.contains('.')) => {
            format!("{MASK}@example.com")
        }
        64.. => format!("{MASK:x<64}"),
        32.. => format!("{MASK:x<32}"),
        _ => MASK.into(),
    }
}

struct Url<'a> {
    scheme: &'a str,
    login: Option<&'a str>,
    host: &'a str,
    /// With its colon, or empty.
    port: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").filter(|_| !text.contains(char::is_whitespace))?;
        let is_scheme =
            scheme.len() <= 32 && scheme.chars().all(|c| c.is_ascii_lowercase() || "0123+:-".contains(c));
        // People leave `/`, `?` and `@` unescaped in a password, so all before the last `@` counts as the login.
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (rest, query) = rest.split_once(['?', '#', ';']).unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let port = authority.rfind(':').filter(|&at| authority[at + 1..].parse::<u16>().is_ok());
        let (host, port) = authority.split_at(port.unwrap_or(authority.len()));
        is_scheme.then_some(Self { scheme, login, host, port, path, query })
    }

    fn is_local(&self) -> bool {
        LOOPBACK.contains(&self.host) || self.host.is_empty()
    }

    /// A name, as opposed to a token that a webhook has in its path.
    fn is_name(segment: &str) -> bool {
        let digits = segment.bytes().filter(u8::is_ascii_digit).count();
        segment.len() <= 32 && digits <= 2 && !segment.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
    }

    fn secrets(&self) -> impl Iterator<Item = &'a str> {
        let password = self.login.map(|login| login.split_once(':').map_or(login, |(_, password)| password));
        let parameters = self.query.split(['&', ';']).filter_map(|pair| Some(pair.split_once('=')?.1));
        password.into_iter().chain(parameters).chain(self.path.split('/').filter(|name| !Self::is_name(name)))
    }

    fn masked(&self) -> String {
        let is_local = self.is_local();
        let login = match self.login {
            None => String::new(),
            Some(login) if login.contains(':') => format!("{MASK}:{MASK}@"),
            Some(user) if is_local && Self::is_name(user) && !self.scheme.starts_with("http") => {
                format!("{user}@")
            }
            Some(_) => format!("{MASK}@"),
        };
        let segment = |name: &'a str| match name {
            _ if name.is_empty() || (is_local && Self::is_name(name)) => name,
            _ if name.bytes().all(|byte| byte.is_ascii_digit()) => "1",
            _ => MASK,
        };
        let path: Vec<&str> = self.path.split('/').map(segment).collect();
        let host = if is_local { self.host.to_owned() } else { format!("{MASK}.invalid") };
        format!("{}://{login}{host}{}{}", self.scheme, self.port, path.join("/"))
    }
}

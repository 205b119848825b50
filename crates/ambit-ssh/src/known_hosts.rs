//! What the user's `known_hosts` files say of one host.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use crate::key::{self, HostKey};

const USUAL_PORT: u16 = 22;

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyRole {
    Own,
    Authority,
    Revoked,
}

struct KnownKey {
    role: KeyRole,
    kind: String,
    key: Vec<u8>,
}

/// The keys of a host. Its `Display` is a `known_hosts` file for that host alone.
pub struct KnownHost {
    host: String,
    /// `HOST:PORT`.
    pub(crate) address: String,
    /// The name under which ssh looks the host up.
    label: String,
    entries: Vec<KnownKey>,
}

impl KnownHost {
    /// Looks `host`, which is in lower case, up in the text of the files. Lines that are not understood are ignored, as
    /// in ssh.
    pub fn find(text: &str, host: &str, port: u16) -> Self {
        let label = if port == USUAL_PORT { host.into() } else { format!("[{host}]:{port}") };
        let of = |label| text.lines().filter_map(move |line| entry(line, label));
        let address = format!("{host}:{port}");
        let mut known =
            Self { host: host.into(), address, entries: of(&label).collect(), label: label.clone() };
        if port != USUAL_PORT {
            // ssh falls back on the keys of the usual port.
            let lacks_keys = !known.has_keys();
            known
                .entries
                .extend(of(&known.host).filter(|entry| lacks_keys || entry.role == KeyRole::Revoked));
        }
        known
    }

    /// Whether any server could prove to be this host.
    pub fn has_keys(&self) -> bool {
        self.entries.iter().any(|entry| entry.role != KeyRole::Revoked)
    }

    pub(crate) fn has(&self, shown: &HostKey<'_>, now: u64) -> bool {
        let lists =
            |role, key: &[u8]| self.entries.iter().any(|entry| entry.role == role && entry.key == key);
        let certified = shown.certificate.as_ref().is_some_and(|certificate| {
            lists(KeyRole::Authority, certificate.authority)
                && !lists(KeyRole::Revoked, certificate.authority)
                && certificate.valid.contains(&now)
                && certificate.names.iter().any(|name| fits(name, self.host.as_bytes()))
        });
        !lists(KeyRole::Revoked, &shown.plain) && (certified || lists(KeyRole::Own, &shown.plain))
    }
}

impl fmt::Display for KnownHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|KnownKey { role, kind, key }| {
            let marker = match role {
                KeyRole::Own => "",
                KeyRole::Authority => "@cert-authority ",
                KeyRole::Revoked => "@revoked ",
            };
            writeln!(f, "{marker}{} {kind} {}", self.label, BASE64_STANDARD.encode(key))
        })
    }
}

fn entry(line: &str, label: &str) -> Option<KnownKey> {
    let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
    let (role, hosts) = match words.next().filter(|first| !first.starts_with('#'))? {
        "@cert-authority" => (KeyRole::Authority, words.next()?),
        "@revoked" => (KeyRole::Revoked, words.next()?),
        hosts => (KeyRole::Own, hosts),
    };
    let (kind, encoded) = (words.next()?, words.next().filter(|_| names(hosts, label))?);
    Some(KnownKey { role, kind: kind.into(), key: key::decode(kind, encoded)? })
}

/// Whether the first field of a line, a hash or a list of patterns, means this host.
fn names(hosts: &str, label: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
        let (Ok(salt), Ok(hash)) = (BASE64_STANDARD.decode(salt), BASE64_STANDARD.decode(hash)) else {
            return false;
        };
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, label.as_bytes(), &hash).is_ok();
    }
    let fitting = |pattern: &str| fits(pattern.as_bytes(), label.as_bytes());
    hosts.split(',').any(fitting)
        && !hosts.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fitting)
}

/// `*` stands for any run of characters, and `?` for one.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    // Which beginnings of the name the pattern so far can stand for.
    let mut reached: Vec<bool> = (0..=name.len()).map(|length| length == 0).collect();
    for symbol in pattern.iter().map(u8::to_ascii_lowercase) {
        let Some(first) = reached.iter().position(|&is| is) else { return false };
        for length in (0..=name.len()).rev() {
            reached[length] = match symbol {
                b'*' => length >= first,
                _ => length > 0 && reached[length - 1] && (symbol == b'?' || symbol == name[length - 1]),
            };
        }
    }
    reached[name.len()]
}

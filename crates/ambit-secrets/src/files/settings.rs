//! Masking the credentials in a tool's settings, and nothing else, so that the tool goes on working.
//!
//! One search serves git's config, INI, TOML, YAML, JSON and XML: in each, a value follows its name and a sign.

use std::ops::Range;

use super::json::closing_quote;
use super::value::{is_boolean, names_credential, names_secret};
use super::{Edits, MASK};
use crate::placeholder::looks_random;
use crate::{find_secrets, is_distinctive, is_placeholder, url_credentials};

/// Which values count as credentials, under a name such as `password`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strictness {
    AnyValue,
    /// In a file of unknown purpose, such a name may as well stand for a label or a type.
    LikelyValues,
}

pub(super) fn mask(text: &str, strictness: Strictness, edits: &mut Edits) {
    // The login is removed, not replaced, because a public server accepts no login but rejects a wrong one.
    for range in url_credentials(text) {
        let login = text[range.clone()].trim_end_matches('@');
        let password = login.split_once(':').map_or(login, |(_, password)| password);
        if strictness == Strictness::AnyValue && !password.starts_with('$') || !is_placeholder(password) {
            edits.values.push(password.into());
            edits.replace(range, "");
        } else if let Some((user, _)) = login.split_once(':').filter(|(user, _)| is_distinctive(user)) {
            edits.values.push(user.into());
            edits.replace(range, "");
        }
    }
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        named_values(text, start..start + line.trim_end().len(), strictness, edits);
        start += line.len();
    }
    for range in find_secrets(text) {
        edits.values.push(text[range.clone()].into());
        edits.replace(range, MASK);
    }
}

fn named_values(text: &str, line: Range<usize>, strictness: Strictness, edits: &mut Edits) {
    let (mut at, mut has_lookup) = (line.start, false);
    while let Some(sign) = text[at..line.end].find(['=', ':', '>', ',']).map(|found| at + found) {
        let is_gap = |c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c);
        let mut words = text[at..sign].rsplit(is_gap).filter(|word| !word.is_empty());
        let before = text[at..sign].trim_end_matches([' ', '\t', '"', '\'']);
        let is_adjacent = before.ends_with(|c: char| c.is_ascii_alphanumeric());
        // XML often has the name in an attribute of its own: `<env name="TOKEN" value="…"/>`.
        let key = words.find(|word| *word != "value").filter(|_| is_adjacent).unwrap_or_default();
        at = sign + 1;
        // To git, an empty value means that no header is added.
        if key.eq_ignore_ascii_case("extraheader") && text[sign..].starts_with('=') {
            let header = text[at..line.end].trim_end_matches('"');
            edits.values.extend(header.rsplit([' ', ':']).next().map(String::from));
            return edits.replace(at..continued(text, line.end), "");
        }
        if !names_credential(key) && !key.starts_with("BUNDLE_") && !key.ends_with("_KEY") {
            continue;
        }
        let code = text[at..line.end].trim_start_matches('>').trim_start();
        if text.as_bytes()[sign] != b',' && is_lookup(code) {
            if !std::mem::replace(&mut has_lookup, true) {
                mask_arguments(text, line.end - code.len()..line.end, edits);
            }
            continue;
        }
        let Some(range) = value(text, sign, line.end) else { continue };
        let found = &text[range.clone()];
        let is_credential = match strictness {
            _ if !names_credential(key) && key.ends_with("_KEY") => {
                looks_random(found) && !found.contains([' ', '(', '/'])
            }
            // Bundler names a login after its server.
            _ if !names_credential(key) => key.contains("__") && found.contains(':') && !found.contains("//"),
            Strictness::AnyValue => !(found.starts_with(['$', '{', '[']) && is_placeholder(found)),
            Strictness::LikelyValues => {
                is_distinctive(found) && !found.contains([' ', '(']) && !is_reference(found)
            }
        };
        at = range.end;
        if is_credential
            && !matches!(found, "" | "{" | "[" | "None")
            && !is_boolean(found)
            && !found.starts_with("~/")
        {
            edits.values.push(found.into());
            edits.replace(range, MASK);
        }
    }
}

/// Whether `code` starts as a call or an index does, such as `os.environ["KEY"]`. A placeholder there would not run.
fn is_lookup(code: &str) -> bool {
    let (name, rest) =
        code.split_at(code.find(|c: char| !c.is_alphanumeric() && !"._$".contains(c)).unwrap_or(0));
    let is_qualified = name.contains(['.', '_']) && !name.contains(|c: char| c.is_ascii_digit());
    let arguments = rest.strip_prefix(['(', '[']).filter(|_| !name.is_empty());
    arguments.is_some_and(|arguments| arguments.starts_with(['"', '\'', ')']) || is_qualified)
}

/// Masks the strings in the rest of a line of `code` that are defaults or values, or that look generated.
fn mask_arguments(text: &str, code: Range<usize>, edits: &mut Edits) {
    let mut at = code.start;
    while let Some(open) = text[at..code.end].find(['"', '\'']).map(|found| at + found) {
        let quote = char::from(text.as_bytes()[open]);
        let Some(close) = closing_quote(&text[..code.end], open + 1, quote) else { return };
        let (before, string, after) =
            (text[at..open].trim_end(), &text[open + 1..close], &text[close + 1..code.end]);
        let is_value = before.ends_with([',', '=', ':', '?', '|', '>']) || before.ends_with(" or");
        let is_key = after.trim_start().starts_with([':', '=']);
        if !is_key && (is_value && !is_placeholder(string) || looks_random(string)) {
            edits.values.push(string.into());
            edits.replace(open + 1..close, MASK);
        }
        at = close + 1;
    }
}

/// Whether `value` is code that fetches a credential, such as `process.env.API_KEY`, or a label for one.
fn is_reference(value: &str) -> bool {
    let is_code = value.chars().all(|c| c.is_alphabetic() || "._[]$".contains(c));
    is_code && (names_secret(value) || value.contains("env"))
}

/// The value that follows the sign at `sign`, without its quotes.
fn value(text: &str, sign: usize, end: usize) -> Option<Range<usize>> {
    let after = text[sign + 1..end].strip_prefix('>').unwrap_or(&text[sign + 1..end]);
    let (from, rest) = (end - after.trim_start().len(), after.trim_start());
    let length = match (text.as_bytes()[sign], rest.chars().next()?) {
        (b'>', _) => rest.find(['<', '>']).filter(|&at| rest[at..].starts_with("</"))?,
        // A comma joins a name and a value only if both are quoted, as in `define('DB_PASSWORD', '…')`.
        (b',', next) if !text[..sign].ends_with(['"', '\'']) || !['"', '\''].contains(&next) => return None,
        (_, quote @ ('"' | '\'')) => {
            return Some(from + 1..closing_quote(&text[..end], from + 1, quote).unwrap_or(end));
        }
        // A colon with no space after it is part of a URL or a refspec.
        (b':', _) if rest.len() == after.len() => return None,
        // Within a line, as in a script or a query, a value ends where the next word begins.
        _ if is_within_line(text, sign) => {
            rest.find([' ', '"', '\'', ';', '&', ',', '\\']).unwrap_or(rest.len())
        }
        _ => rest.trim_end_matches(',').len(),
    };
    Some(from..from + length)
}

fn is_within_line(text: &str, sign: usize) -> bool {
    let nearest = text[..sign].rfind(['\n', '=', '{']);
    nearest.is_some_and(|at| !text[at..].starts_with('\n'))
}

/// The end of the last line that a backslash joins to the one which ends at `end`.
fn continued(text: &str, mut end: usize) -> usize {
    while text[..end].ends_with('\\')
        && let Some(next) = text[end..].find('\n').map(|at| end + at + 1)
    {
        end = next + text[next..].lines().next().unwrap_or_default().len();
    }
    end
}

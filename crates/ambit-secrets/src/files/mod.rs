//! Files that hold secrets: which they are, and the masked copy that a program gets in the place of one.

mod json;
mod names;
mod pairs;
mod settings;
#[cfg(test)]
mod tests;
mod value;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::Path;

pub use names::{Kind, has_secret_name, is_example_name, is_shared_dotenv_name};

use crate::{find_secrets, is_distinctive};

/// What stands in a masked copy where a value had no type to keep.
pub const MASK: &str = "ambit-masked";

/// A file with placeholders for its secrets.
#[derive(Debug, Default)]
pub struct Masked {
    pub text: String,
    /// The secrets that were taken out.
    pub values: Vec<String>,
    /// Each line of `text` that differs from the file, with what the file has in its place.
    changed: Vec<(String, String)>,
}

/// The changes that turn a file into its masked copy.
#[derive(Default)]
struct Edits {
    replacements: Vec<(Range<usize>, String)>,
    values: Vec<String>,
}

impl Edits {
    fn replace(&mut self, range: Range<usize>, with: impl Into<String>) {
        self.replacements.push((range, with.into()));
    }
}

/// Masks a file of the given kind. `example` is the file's tracked example, whose values are no secrets.
pub fn mask(kind: Kind, content: &[u8], example: &[u8]) -> Masked {
    let (text, example) = (encoding_rs::UTF_8.decode(content).0, encoding_rs::UTF_8.decode(example).0);
    let is_json = text.trim_start().starts_with('{');
    let mut edits = Edits::default();
    match kind {
        Kind::Key if is_public(&text) || is_other_format(content) => {}
        Kind::Key => whole(&text, &mut edits),
        Kind::Dotenv | Kind::Credentials if text.starts_with("-----BEGIN ") => whole(&text, &mut edits),
        Kind::Other if is_dotenv_text(&text) => pairs::mask(&text, &example, &mut edits),
        Kind::Dotenv | Kind::Credentials if is_json => json::mask("", &text, &mut edits),
        Kind::Dotenv | Kind::Credentials => pairs::mask(&text, &example, &mut edits),
        Kind::Settings => settings::mask(&text, settings::Strictness::AnyValue, &mut edits),
        Kind::Other => settings::mask(&text, settings::Strictness::LikelyValues, &mut edits),
    }
    apply(&text, edits)
}

/// The secret values in a file that is hidden, whatever its name.
pub fn values(path: &Path, content: &[u8]) -> Vec<String> {
    let mut values = mask(Kind::of(path).unwrap_or(Kind::Other), content, b"").values;
    values.retain(|value| is_distinctive(value));
    values
}

/// Whether this is a certificate or a public key, with no private key beside it.
fn is_public(text: &str) -> bool {
    let is_armoured = text.contains("-----BEGIN ") || text.starts_with("ssh-") || text.starts_with("ecdsa-");
    text.trim().is_empty() || (is_armoured && !text.contains("PRIVATE KEY") && !text.contains("Static key"))
}

/// Whether a file with a key's extension is a ZIP archive, as Keynote's `.key` is, or a certificate in DER.
fn is_other_format(content: &[u8]) -> bool {
    matches!(content, [b'P', b'K', 3, 4, ..] | [0x30, 0x82, _, _, 0x30, 0x82, _, _, 0xa0 | 0x02, ..])
}

/// Whether `text` sets nothing but environment variables, with a secret among them.
pub fn is_dotenv_text(text: &str) -> bool {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let is_variable = |key: &str| key.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let pairs = lines
        .map(|line| line.trim_start_matches("export ").split_once('=').filter(|(key, _)| is_variable(key)));
    let is_secret = |&(key, value): &(&str, &str)| {
        let value = value.trim_matches(['"', '\'']);
        value::names_secret(key) && is_distinctive(value) && !value.contains('$')
    };
    pairs.collect::<Option<Vec<_>>>().is_some_and(|pairs| pairs.iter().any(is_secret))
}

fn whole(text: &str, edits: &mut Edits) {
    edits.replace(0..text.len(), format!("{MASK}\n"));
    // A PEM key is redacted by its shape, and a binary one cannot appear in text, so neither is recorded as a
    // value.
    if !text.contains("-----BEGIN ") && !text.contains(['\0', '\u{fffd}']) {
        // The hosts and logins of a `.netrc` also occur in ordinary text, so they are not recorded.
        let lines = text.lines().filter(|line| {
            !matches!(line.split_whitespace().collect::<Vec<_>>()[..], [.., "machine" | "login", _])
        });
        let fields = lines.filter_map(|line| line.split_whitespace().last()?.rsplit(':').next());
        edits.values.extend(fields.map(String::from));
        edits.values.extend(find_secrets(text).into_iter().map(|range| text[range].to_owned()));
    }
}

/// Makes the replacements. Of two that overlap, the one that starts first takes in the other.
fn apply(text: &str, Edits { mut replacements, values }: Edits) -> Masked {
    replacements.retain(|(range, with)| text[range.clone()] != *with);
    replacements.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut masked = Masked { values, ..Masked::default() };
    let (mut replacements, mut done) = (replacements.into_iter().peekable(), 0);
    while let Some((first, _)) = replacements.peek() {
        let start = text[done..first.start].rfind('\n').map_or(done, |at| done + at + 1);
        masked.text += &text[done..start];
        let line_end = |from: usize| text[from..].find('\n').map_or(text.len(), |at| from + at);
        let (mut line, mut end) = (String::new(), line_end(start));
        done = start;
        while let Some((range, with)) = replacements.next_if(|(range, _)| range.start <= end) {
            if range.start >= done {
                line.extend([&text[done..range.start], &with]);
            }
            done = done.max(range.end);
            if done > end {
                end = line_end(done);
            }
        }
        line += &text[done..end];
        masked.text += &line;
        masked.changed.push((line, text[start..end].to_owned()));
        done = end;
    }
    masked.text += &text[done..];
    masked
}

impl Masked {
    pub fn hides_anything(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Whether a value that was taken out looks generated, and so is unlikely to be a name or a label.
    pub fn hides_random_value(&self) -> bool {
        self.changed.iter().any(|(masked, line)| {
            line.split(|c: char| !c.is_ascii_alphanumeric())
                .any(|word| crate::placeholder::looks_random(word) && !masked.contains(word))
        })
    }

    /// `edited`, a changed version of the masked copy, with the real text for each masked line that it still has.
    pub fn unmask(&self, edited: &[u8]) -> Vec<u8> {
        let mut real: HashMap<&[u8], VecDeque<&[u8]>> = HashMap::new();
        for (masked, line) in &self.changed {
            real.entry(masked.trim_end_matches('\n').as_bytes()).or_default().push_back(line.as_bytes());
        }
        let lines = edited.split(|&byte| byte == b'\n');
        let lines = lines.map(|line| real.get_mut(line).and_then(VecDeque::pop_front).unwrap_or(line));
        lines.collect::<Vec<_>>().join(&b'\n')
    }
}

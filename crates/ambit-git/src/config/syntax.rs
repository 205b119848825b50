//! Where each setting of a config file starts and ends, as git sees it.

/// One setting.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry<'a> {
    /// `section.subsection.key`, with the section and the key in lower case.
    pub name: String,
    /// All that follows the key, as it is spelled.
    pub value: &'a str,
}

/// Names are kept whole for each entry, so their length bounds the memory that a file can take.
const MAX_SECTION_BYTES: usize = 1024;
const BLANK: [char; 2] = [' ', '\t'];
/// To git, a carriage return with no line feed after it is a space.
const SPACE: [char; 3] = [' ', '\t', '\r'];

/// One character for each byte, so that two texts are equal only if their bytes are.
pub(super) fn decode(bytes: &[u8]) -> String {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).iter().copied().map(char::from).collect()
}

/// Part of a decoded text, for people and policies.
pub(super) fn show(text: &str) -> String {
    String::from_utf8_lossy(&text.chars().map(|c| c as u8).collect::<Vec<_>>()).into()
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').map(|line| line.strip_suffix('\r').unwrap_or(line))
}

fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

/// `None` if git would not read the file, or if it has bytes about which readers disagree.
pub(super) fn entries(text: &str) -> Option<Vec<Entry<'_>>> {
    let (entries, is_whole) = parse(text);
    (is_whole && !lines(text).any(|line| line.contains(['\0', '\r']))).then_some(entries)
}

/// The settings, and whether every line was understood. After one that is not, the next is tried.
pub(super) fn parse(text: &str) -> (Vec<Entry<'_>>, bool) {
    let (mut rest, mut section, mut found, mut is_whole) = (text, None, Vec::new(), true);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n']);
        let next_line = || rest.split_once('\n').map_or("", |(_, after)| after);
        let after = match rest.chars().next() {
            None => return (found, is_whole),
            Some('#' | ';') => Some(next_line()),
            Some('[') => header(&rest[1..]).map(|(mut name, after)| {
                is_whole &= name.len() <= MAX_SECTION_BYTES;
                name.truncate(name.floor_char_boundary(MAX_SECTION_BYTES));
                section = Some(name);
                after
            }),
            Some(first) if first.is_ascii_alphabetic() => {
                let (key, after) = rest.split_at(rest.find(|c| !is_key_character(c)).unwrap_or(rest.len()));
                let (length, is_valid) = value_length(after);
                let (value, after) = after.split_at(length);
                match section.as_ref().filter(|_| is_valid) {
                    Some(section) => {
                        let name = format!("{section}.{}", key.to_ascii_lowercase());
                        found.push(Entry { name, value: value.strip_suffix('\r').unwrap_or(value) });
                    }
                    None => is_whole = false,
                }
                Some(after)
            }
            Some(_) => None,
        };
        is_whole &= after.is_some();
        rest = after.unwrap_or_else(next_line);
    }
}

/// The name in a header whose `[` has been read, and what follows its `]`.
fn header(text: &str) -> Option<(String, &str)> {
    let (section, rest) =
        text.split_at(text.find(|c| !is_key_character(c) && c != '.').filter(|&end| end > 0)?);
    let mut name = section.to_ascii_lowercase();
    if let Some(rest) = rest.strip_prefix(']') {
        return Some((name, rest));
    }
    let mut characters = rest.strip_prefix(SPACE)?.trim_start_matches(SPACE).strip_prefix('"')?.chars();
    name.push('.');
    loop {
        let c = match characters.next()? {
            '"' => return Some((name, characters.as_str().strip_prefix(']')?)),
            '\\' => characters.next()?,
            c => c,
        };
        name.push(Some(c).filter(|c| !['\r', '\n'].contains(c))?);
    }
}

/// How much of what follows a key belongs to it, with any comment and any lines that continue it, and whether
/// git accepts that.
fn value_length(text: &str) -> (usize, bool) {
    let mut is_valid =
        matches!(text.trim_start_matches(BLANK).chars().next(), None | Some('=' | '\r' | '\n'));
    let (mut quoted, mut comment) = (false, false);
    let mut characters = text.char_indices().filter(|(_, c)| *c != '\r');
    while let Some((at, c)) = characters.next() {
        match c {
            '\n' => return (at, is_valid && !quoted),
            _ if comment => {}
            '#' | ';' if !quoted => comment = true,
            '"' => quoted = !quoted,
            '\\' => is_valid &= characters.next().is_some_and(|(_, escaped)| "\nntb\\\"".contains(escaped)),
            _ => {}
        }
    }
    (text.len(), is_valid && !quoted)
}

/// What an [`Entry::value`] says.
pub(super) fn unquote(value: &str) -> String {
    let spelled = value.trim_start_matches(BLANK).strip_prefix('=').unwrap_or_default().replace("\r\n", "\n");
    // `kept` is the length without the spaces at the end, which count only in quotes or before more text.
    let (mut text, mut kept, mut quoted, mut characters) = (String::new(), 0, false, spelled.chars());
    while let Some(character) = characters.next() {
        match character {
            '\0' => break,
            '#' | ';' if !quoted => break,
            _ if SPACE.contains(&character) && !quoted => {
                text.extend(Some(character).filter(|_| !text.is_empty()));
                continue;
            }
            '"' => quoted = !quoted,
            '\\' => text.extend(match characters.next() {
                Some('\n') => None,
                Some('n') => Some('\n'),
                Some('t') => Some('\t'),
                Some('b') => Some('\u{8}'),
                other => other,
            }),
            _ => text.push(character),
        }
        kept = text.len();
    }
    text.truncate(kept);
    text
}

fn is_plain_text(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_control() || c == '"' || c == '\\')
}

/// What an [`Entry::value`] says, if it is spelled as git spells a value that needs no escapes.
pub(super) fn plain_value(value: &str) -> Option<&str> {
    let value = value.strip_prefix(" = ")?;
    let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let bare = Some(value).filter(|value| !value.contains(['#', ';']) && value.trim_matches(' ') == *value);
    quoted.or(bare).filter(|text| is_plain_text(text))
}

/// Whether a line is empty, one header or one setting, with no comment and no escapes.
pub(super) fn is_plain(line: &str) -> bool {
    let line = line.trim_start_matches(BLANK);
    let is_key = |key: &str| !key.is_empty() && key.chars().all(is_key_character);
    match line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(header) => match header.split_once(" \"") {
            Some((section, name)) => is_key(section) && name.strip_suffix('"').is_some_and(is_plain_text),
            None => is_key(header),
        },
        None => {
            let (key, value) = line.split_at(line.find(' ').unwrap_or(0));
            line.is_empty() || (is_key(key) && plain_value(value).is_some())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// Wherever this reader accepts a text, git finds the same settings in it.
    #[test]
    fn git_finds_the_same_settings() {
        const PIECES: &[&str] = &[
            "\n",
            "\n",
            "\r\n",
            "\nk = v",
            "\nKey=",
            "\nb",
            " ",
            "\"",
            "\"\"",
            "\\\n",
            "\\\r\n",
            "\\\\",
            "\\\"",
            "#",
            ";",
            "\n[Core]",
            "[a.B]",
            "[s \"A.b\"]",
            "[s \"\\\"]\"]",
            "x = y",
            "\n# c \\\n",
            "\\t",
        ];
        let folder = tempfile::tempdir().unwrap();
        let (file, mut seed, mut compared) = (folder.path().join("config"), 1u64, 0);
        while compared < 150 {
            let mut piece = || {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                PIECES[(seed >> 33) as usize % PIECES.len()]
            };
            let text = format!("[top]\nfirst = {}", [(); 10].map(|()| piece()).concat());
            let Some(ours) = super::entries(&text) else { continue };
            std::fs::write(&file, &text).unwrap();
            let mut git = Command::new("git");
            let git = git.current_dir(&folder).args(["config", "--list", "-z", "-f"]).arg(&file).output();
            let listed = String::from_utf8(git.unwrap().stdout).unwrap();
            let theirs =
                listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "")));
            let ours = ours.iter().map(|entry| (entry.name.clone(), super::unquote(entry.value)));
            let theirs: Vec<_> = theirs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            assert_eq!(ours.collect::<Vec<_>>(), theirs, "{text:?}");
            compared += 1;
        }
    }
}

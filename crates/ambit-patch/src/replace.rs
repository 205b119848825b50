//! Editing a file by exact replacement, and rewriting it whole.
//!
//! A model reads every file with plain line feeds and no byte order mark, so both edits put the file's own back.

use std::borrow::Cow;

use memchr::memmem::{Finder, find};

use crate::encoding::Encoder;
use crate::text::{Text, decode_utf16, encode_utf16};

/// How many lines a message lists.
const MAX_LISTED: usize = 10;

/// The file with `new` in place of the one match of `old`, or with `all` of every match, and words on where they were.
/// The error says what to correct.
pub fn replace(original: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, String), String> {
    if old.is_empty() {
        return Err("`old_string` is empty. Use Write for a new or empty file".into());
    } else if old == new {
        return Err("`old_string` and `new_string` are the same".into());
    }
    let Some(text) = decode_utf16(original) else {
        return replace_bytes(original, old, new, all, Encoder::of(original).is_legacy);
    };
    let (bytes, note) = replace_bytes(text.as_bytes(), old, new, all, false)?;
    Ok((encode_utf16(&String::from_utf8_lossy(&bytes), original), note))
}

fn replace_bytes(
    original: &[u8],
    old: &str,
    new: &str,
    all: bool,
    is_legacy: bool,
) -> Result<(Vec<u8>, String), String> {
    // Whoever writes a carriage return means the bytes as they are.
    let view = View::new(original, old.contains('\r'));
    let starts: Vec<usize> = Finder::new(old).find_iter(&view.bytes).collect();
    let Some(&first) = starts.first() else { return Err(view.explain_absence(old)) };
    // A second match may overlap the first, as `aa` does in `aaa`.
    if let Some(after) = find(&view.bytes[first + 1..], old.as_bytes()).filter(|_| !all) {
        let places = if starts.len() > 1 { starts } else { vec![first, first + 1 + after] };
        return Err(format!(
            "`old_string` matches in several places, at {}. Add lines around it until one is left, or set replace_all",
            view.lines(&places)
        ));
    }
    // In GBK and Shift JIS, the second byte of a character can look like a letter.
    let may_split = |&start: &usize| start > 0 && view.bytes[start - 1] >= 0x80 && old.as_bytes()[0] >= 0x40;
    if is_legacy && (!new.is_ascii() || !old.is_ascii() || starts.iter().any(may_split)) {
        return Err("the file is not UTF-8, so only ASCII that stands apart from other characters can be \
                    replaced, and only by ASCII; convert it with iconv, edit it and convert it back"
            .into());
    }
    let (mut bytes, mut copied) = (Vec::with_capacity(original.len()), 0);
    for &start in &starts {
        bytes.extend_from_slice(&original[copied..view.in_file(start)]);
        let ending = if old.contains('\r') { b"\n" } else { view.text.ending_near(view.line(start)) };
        bytes.extend_from_slice(with_endings(new, ending).as_bytes());
        copied = view.in_file(start + old.len());
    }
    bytes.extend_from_slice(&original[copied..]);
    let count = if starts.len() > 1 { format!("{} matches, ", starts.len()) } else { String::new() };
    Ok((bytes, format!("replaced {count}at {}", view.lines(&starts))))
}

/// `content` in the form of the file that it replaces: as UTF-16, with a byte order mark, or with CRLF.
pub fn in_form_of(original: &[u8], content: &str) -> Result<Vec<u8>, String> {
    let wide = decode_utf16(original);
    if wide.is_none() && !content.is_ascii() && Encoder::of(original).is_legacy {
        return Err(
            "the file is not UTF-8, so characters beyond ASCII would be written in the wrong encoding; use \
                    Edit, or convert the file with iconv first"
                .into(),
        );
    }
    let text = Text::new(wide.as_ref().map_or(original, String::as_bytes));
    let count = |ending: &[u8]| (0..text.len()).filter(|line| text.line(*line).1 == ending).count();
    let content = content.trim_start_matches('\u{feff}');
    let content = with_endings(content, if count(b"\r\n") > count(b"\n") { b"\r\n" } else { b"\n" });
    Ok(match wide {
        Some(_) => encode_utf16(&content, original),
        None => [text.mark(), content.as_bytes()].concat(),
    })
}

fn with_endings<'a>(text: &'a str, ending: &[u8]) -> Cow<'a, str> {
    if ending == b"\r\n" { text.replace("\r\n", "\n").replace('\n', "\r\n").into() } else { text.into() }
}

/// A file as the model read it.
struct View<'a> {
    text: Text<'a>,
    bytes: Vec<u8>,
    /// Where each line starts, here and in the file.
    starts: Vec<(usize, usize)>,
}

impl<'a> View<'a> {
    fn new(original: &'a [u8], keeps_crlf: bool) -> Self {
        let text = Text::new(original);
        let (mut bytes, mut starts, mut in_file) = (Vec::new(), Vec::new(), text.mark().len());
        for (content, ending) in (0..text.len()).map(|line| text.line(line)) {
            starts.push((bytes.len(), in_file));
            bytes.extend_from_slice(content);
            bytes.extend_from_slice(if ending == b"\r\n" && !keeps_crlf { b"\n" } else { ending });
            in_file += content.len() + ending.len();
        }
        starts.push((bytes.len(), in_file));
        Self { text, bytes, starts }
    }

    /// The index of the line that holds a position.
    fn line(&self, at: usize) -> usize {
        self.starts.partition_point(|(start, _)| *start <= at) - 1
    }

    fn in_file(&self, at: usize) -> usize {
        let (here, there) = self.starts[self.line(at)];
        there + at - here
    }

    fn lines(&self, places: &[usize]) -> String {
        let numbers: Vec<_> =
            places.iter().take(MAX_LISTED).map(|at| (self.line(*at) + 1).to_string()).collect();
        let more = if places.len() > MAX_LISTED { " and more" } else { "" };
        format!("line{} {}{more}", if places.len() > 1 { "s" } else { "" }, numbers.join(", "))
    }

    /// Quotes the line at which the closest match differs.
    fn explain_absence(&self, old: &str) -> String {
        let wanted = old.trim_start().as_bytes();
        let (mut found, mut missing) = (0, wanted.len() + 1);
        while found + 1 < missing {
            let middle = (found + missing) / 2;
            *if find(&self.bytes, &wanted[..middle]).is_some() { &mut found } else { &mut missing } = middle;
        }
        let start = find(&self.bytes, &wanted[..found]).filter(|_| found >= wanted.len().clamp(1, 6));
        let closest = start.map(|start| {
            // If all of it matches, the difference is in the space before it.
            let line = self.line(if found == wanted.len() { start } else { start + found });
            let line = line.min(self.text.len() - 1);
            format!(" The closest match differs in line {}, which is:\n{}", line + 1, self.text.excerpt(line))
        });
        format!(
            "`old_string` is not in the file. Copy it exactly, with its indentation and without line numbers.{}",
            closest.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_match_changes() {
        for (file, old, new, after) in [
            (&b"a\nb\nc"[..], "b\n", "", &b"a\nc"[..]),
            (b"\xef\xbb\xbfa\r\nb\r\nc\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\nc\n"),
            (b"a\r\nb\r\n", "\nb\n", "", b"a"),
            (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
            (b"caf\xe9 = 1\n", "= 1", "= $0", b"caf\xe9 = $0\n"),
            (b"\xff\xfea\0\r\0\n\0", "a", "b\nc", b"\xff\xfeb\0\r\0\n\0c\0\r\0\n\0"),
        ] {
            assert_eq!(replace(file, old, new, false).unwrap().0, after, "{old:?}");
        }
        let (bytes, note) = replace(b"a a\na", "a", "aa", true).unwrap();
        assert_eq!((&bytes[..], &*note), (&b"aa aa\naa"[..], "replaced 3 matches, at lines 1, 1, 2"));
    }

    #[test]
    fn nothing_is_guessed() {
        for (file, old, new, why) in [
            (&b"x\ny\nx\n"[..], "x", "z", "several places, at lines 1, 3"),
            (b"a\na\na\n", "a\na", "z", "several places, at lines 1, 2"),
            (b"if x:\n\treturn 1\n", "if x:\n    return 1", "z", "differs in line 2, which is:\n\treturn 1"),
            (b"\treturn 1\n", "  return 1", "z", "differs in line 1"),
            (b"it's\n", "it\u{2019}s", "z", "not in the file"),
            (b"", " ", "z", "not in the file"),
            (b"\xe9 a\n", "a", "\u{e9}", "not UTF-8"),
            (b"\x95\x5c\n", "\\", "/", "not UTF-8"),
            (b"a", "", "b", "is empty"),
        ] {
            let error = replace(file, old, new, false).unwrap_err();
            assert!(error.contains(why), "{old:?}: {error}");
        }
    }

    #[test]
    fn every_small_edit_agrees_with_the_standard_library() {
        let texts = |length: u32| {
            let text =
                move |n: usize| (0..length).map(|at| ["a", "é", "\n"][n / 3usize.pow(at) % 3]).collect();
            (0..3usize.pow(length)).map(text).collect::<Vec<String>>()
        };
        for file in texts(4).iter().map(|text| format!("{text}\n")) {
            for old in [texts(1), texts(2)].concat() {
                let wanted = file.contains(&old).then(|| file.replace(&old, "x\ny"));
                for ending in ["\n", "\r\n"] {
                    let edited = replace(file.replace('\n', ending).as_bytes(), &old, "x\ny", true);
                    let wanted = wanted.as_ref().map(|text| text.replace('\n', ending).into_bytes());
                    assert_eq!(edited.ok().map(|edited| edited.0), wanted, "{old:?} in {file:?}");
                }
            }
        }
    }

    #[test]
    fn a_rewritten_file_keeps_its_form() {
        assert!(in_form_of(b"caf\xe9\n", "caf\u{fffd}\n").unwrap_err().contains("not UTF-8"));
        let in_form_of = |original, content| in_form_of(original, content).unwrap();
        assert_eq!(in_form_of(&b"a\r\nb\r\nc\n"[..], "c\n"), b"c\r\n");
        assert_eq!(in_form_of(b"\xef\xbb\xbfa\r\nb", "c\nd\n"), b"\xef\xbb\xbfc\r\nd\r\n");
        assert_eq!(in_form_of(b"a\r\nb\n", "c\n"), b"c\n");
        assert_eq!(in_form_of(b"", "c\n"), b"c\n");
        assert_eq!(in_form_of(b"\xff\xfea\0", "c"), b"\xff\xfec\0");
    }
}

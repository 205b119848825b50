//! Changes as a unified diff, in the form that `git apply` reads.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use crate::Change;
use crate::files::{Version, git_mode};

/// After this long, a file's diff is still correct but may not be minimal.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The diff of each change. A file that is no UTF-8 text is only named.
pub fn unified<'a>(changes: impl IntoIterator<Item = &'a Change>) -> String {
    let mut text = String::new();
    for Change { path, old, new } in changes {
        match (old, new) {
            // git has no header for a change of type, and shows a deletion and an addition.
            (Some(before), Some(after)) if before.is_link() != after.is_link() => {
                text += &(file(path, Some(before), None) + &file(path, None, Some(after)));
            }
            _ => text += &file(path, old.as_ref(), new.as_ref()),
        }
    }
    text
}

fn file(path: &Path, old: Option<&Version>, new: Option<&Version>) -> String {
    let [a, b] = ["a", "b"].map(|side| quoted(&Path::new(side).join(path)));
    let modes = match (old.map(|it| git_mode(it.mode)), new.map(|it| git_mode(it.mode))) {
        (Some(before), Some(after)) if before == after => String::new(),
        (Some(before), Some(after)) => format!("old mode {before:o}\nnew mode {after:o}\n"),
        (Some(before), None) => format!("deleted file mode {before:o}\n"),
        (None, after) => format!("new file mode {:o}\n", after.unwrap_or_default()),
    };
    let heading = format!("diff --git {a} {b}\n{modes}");
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    match (old.map_or(Some(""), Version::text), new.map_or(Some(""), Version::text)) {
        (Some(before), Some(after)) => {
            let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(before, after);
            format!("{heading}{}", diff.unified_diff().header(a, b))
        }
        _ if old.map(|it| &it.content) == new.map(|it| &it.content) => heading,
        _ => format!("{heading}Binary files {a} and {b} differ\n"),
    }
}

/// A name that could break the diff's lines, or is not UTF-8, is quoted as git does it.
fn quoted(path: &Path) -> String {
    let is_plain = |name: &&str| !name.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    path.to_str().filter(is_plain).map(String::from).unwrap_or_else(|| {
        let escape = |mut text: String, &byte: &u8| {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => text.push(byte.into()),
                _ => _ = write!(text, "\\{byte:03o}"),
            }
            text
        };
        path.as_os_str().as_encoded_bytes().iter().fold("\"".to_owned(), escape) + "\""
    })
}

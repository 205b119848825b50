//! Paths as people type and read them.

use std::env::home_dir;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// `path` with a leading `~` expanded.
pub fn expand_home(path: &Path) -> PathBuf {
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| path.to_owned())
}

/// `path` for display, starting with `~` if it is in the home folder.
pub fn short(path: &Path) -> String {
    let inside = home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    inside.as_deref().unwrap_or(path).display().to_string()
}

/// The file that a shell in `cwd` would mean by `path`.
pub fn from_shell(path: &str, cwd: &Path) -> PathBuf {
    cwd.join(expand_home(path.as_ref()))
}

/// A command's words, with a program's path made absolute.
pub fn located(words: &[String], cwd: &Path) -> Vec<OsString> {
    let locate = |(index, word): (usize, &String)| match index == 0 && word.contains('/') {
        true => from_shell(word, cwd).into(),
        false => word.into(),
    };
    words.iter().enumerate().map(locate).collect()
}

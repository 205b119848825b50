//! Decides from a file's kind, its content and its status in git whether it holds a secret.

use std::path::Path;

use ambit_secrets::{Kind, MASK, Masked, find_secrets, is_dotenv_text, is_shared_dotenv_name, mask};

/// A file's status in git.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    NoRepository,
    Ignored,
    Untracked,
    Tracked,
}

/// A masked file is read-only and stays out of commits. So a file that is meant to be committed needs stronger
/// evidence than one that its owner keeps out of git.
pub(super) fn holds_secret(path: &Path, kind: Kind, status: Status, content: &[u8], masked: &Masked) -> bool {
    let text = String::from_utf8_lossy(content);
    let has_shape = || !find_secrets(&text).is_empty();
    let has_credential = || masked.hides_random_value() || mask(Kind::Other, content, b"").hides_anything();
    let is_for_git = matches!(status, Status::Tracked | Status::Untracked);
    match kind {
        Kind::Dotenv if status == Status::Tracked && is_shared_dotenv_name(path) => has_credential(),
        // `.envrc` is a script, and many have no variable at all.
        Kind::Dotenv if path.ends_with(".envrc") => masked.text.contains(MASK) || has_shape(),
        Kind::Dotenv => true,
        _ if !masked.hides_anything() => false,
        Kind::Credentials if is_for_git => has_credential(),
        Kind::Other if status == Status::Ignored => !content.contains(&0),
        // A new test or fixture may well hold a made-up password or token.
        Kind::Other => {
            is_dotenv_text(&text) && masked.hides_random_value()
                || has_shape() && (!is_for_git || text.contains("PRIVATE KEY"))
        }
        _ => true,
    }
}

//! Two versions of git's config, parted by a form feed. Whatever ambit accepts must run no code, and git itself
//! must find the same settings in it.

use std::process::Command;

use ambit_git::config::{self, harmless_part, is_harmless, settings, split};
use ambit_testkit::Outcome;

pub fn check(bytes: &[u8]) {
    let (old, new) = crate::halves(bytes);
    assert!(is_harmless(harmless_part(new).as_bytes(), |_| false));
    if is_harmless(new, |_| false) {
        assert_git_agrees(new);
    }
    if config::check(old, new, |_| true).is_err() {
        return;
    }
    assert_git_agrees(new);
    let fixed = |content| settings(content).into_iter().filter(|(name, _)| !may_change(name));
    assert!(fixed(old).eq(fixed(new)), "a setting changed that no policy can grant");
    if config::check(old, new, |_| false).is_ok() {
        assert_eq!(settings(old), settings(new), "a setting changed without a grant");
    }
}

fn may_change(name: &str) -> bool {
    let plain = ["user.name", "user.email", "pull.rebase", "pull.ff", "push.autosetupremote", "fetch.prune"];
    matches!(split(name), ("branch", Some(_), _) | ("remote", Some(_), "url" | "fetch"))
        || plain.contains(&name)
}

fn assert_git_agrees(content: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fuzzed"), content).unwrap();
    let mut git = Command::new("git");
    let listed = Outcome::of(git.current_dir(&folder).args([
        "config",
        "--no-includes",
        "--list",
        "-z",
        "-f",
        "fuzzed",
    ]));
    // git runs nothing in a repository whose config it cannot read.
    if listed.code != Some(0) {
        return;
    }
    let theirs =
        listed.stdout.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "")));
    let theirs: Vec<_> = theirs.map(|(name, value)| (name.to_owned(), blanks_as_spaces(value))).collect();
    let ours: Vec<_> =
        settings(content).into_iter().map(|(name, value)| (name, blanks_as_spaces(&value))).collect();
    assert_eq!(ours, theirs);
}

/// Versions of git differ on whether a tab inside an unquoted value becomes a space.
fn blanks_as_spaces(value: &str) -> String {
    value.replace('\t', " ")
}

//! Keeps `git -C web push` from bypassing a rule that asks about, or forbids, `git push`.
//!
//! This never applies to grants: options such as `-c core.sshCommand=…` make git run other programs.

use std::ffi::OsString;
use std::path::Path;

use ambit_policy::{BoundPolicy, Decision, Verdict};

use crate::error::Result;

/// git's own options whose value is the next word.
const VALUED: [&str; 7] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];

/// The words of a git command without the options before its subcommand, if it has any.
pub(super) fn without_options(words: &[OsString]) -> Option<Vec<OsString>> {
    let name = words.first().filter(|name| Path::new(name).ends_with("git"))?;
    let mut next = 1;
    while let Some(option) = words.get(next).filter(|word| word.as_encoded_bytes().starts_with(b"-")) {
        next += if VALUED.iter().any(|valued| option == valued) { 2 } else { 1 };
    }
    (next > 1).then(|| [name].into_iter().chain(words.iter().skip(next)).cloned().collect())
}

/// The verdict on the command without those options, unless that is `allow`.
pub(super) fn objection(policy: &BoundPolicy, tool: &str, words: &[OsString]) -> Result<Option<Verdict>> {
    let verdict = without_options(words).map(|plain| policy.decide(tool, &plain)).transpose()?;
    Ok(verdict.filter(|verdict| verdict.decision != Decision::Allow))
}

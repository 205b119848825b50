//! Detects a policy under which no command can start, such as one that lacks `extends`.

use ambit_policy::model::{Key, Pattern};
use ambit_policy::{Policy, Segment, printable};

/// The folders at the root under which systems keep their programs.
const PROGRAM_ROOTS: [&str; 4] = ["usr", "bin", "nix", "opt"];

/// A hint, if no line of `policy` lets a call read installed programs. Its ceilings are not looked at.
///
/// This is not a lint, because an add-on policy legitimately grants no programs.
pub fn runs_no_program(policy: &Policy) -> Option<String> {
    let is_program_root = |first: &Segment| match first {
        Segment::Name(glob) => PROGRAM_ROOTS.iter().any(|root| glob.matches(root.as_bytes())),
        Segment::Any => true,
    };
    let runs = policy.entries(Key::Read).chain(policy.entries(Key::Write)).any(|entry| match entry {
        Pattern::Path(path) if path.root.is_none() => path.segments.first().is_none_or(is_program_root),
        Pattern::Path(path) => path.root == Some("SYSTEM"),
        _ => false,
    });
    (!runs).then(|| {
        let name = printable(policy.name());
        let fix = match policy.files().last() {
            Some(own) if own.path.is_none() => {
                format!("use a file that has `extends = [\"workspace\", \"{name}\"]`")
            }
            _ => "put `extends = [\"workspace\"]` at its top".to_owned(),
        };
        format!("no installed program can run under {name} alone; to run commands, {fix}")
    })
}

//! The variables that keep programs from paging, colouring and opening an editor for a person who is not there.

use std::ffi::OsString;

use ambit_policy::Access;
use ambit_sandbox::Run;

/// git gets its editors as settings, in the variable that `git -c` appends to. They then outrank the user's config,
/// and yield to what a command sets for itself, which `GIT_EDITOR` would not. The editor of a rebase's list is whichever
/// edits messages.
const GIT_EDITORS: &str =
    r#"'core.editor=true' 'sequence.editor=edit() { eval "$(git var GIT_EDITOR) \"\$@\""; }; edit'"#;

const ALWAYS: [(&str, &str); 8] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_CONFIG_PARAMETERS", GIT_EDITORS),
];

/// Endings of the variables, such as `GIT_EDITOR` and `MANPAGER`, by which a user picks a program for one tool.
const USERS_CHOICES: [(&str, &str); 2] = [("EDITOR", "true"), ("PAGER", "cat")];

pub(super) fn unattended(run: &Run) -> Vec<(OsString, OsString)> {
    let passed = run.host().env().keys().filter_map(|name| {
        let name = name.to_str()?;
        let (_, value) = USERS_CHOICES.iter().find(|(ending, _)| name.ends_with(ending))?;
        run.grant().check(Access::Env(name)).is_allowed().then_some((name, *value))
    });
    passed.chain(ALWAYS).map(|(name, value)| (name.into(), value.into())).collect()
}

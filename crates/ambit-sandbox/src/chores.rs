//! The sandbox's own work on files that commands can change. It runs inside, where links lead nowhere.

use std::ffi::OsString;
use std::sync::OnceLock;

use crate::backend::Helper;
use crate::{Program, git_secrets, rules, seed};

/// Sets a chore apart from the arguments of the program's own helper. No real argument holds a zero byte.
const MARKER: &str = "\0chore";

static PROGRAM_HELPER: OnceLock<Helper> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub(crate) enum Chore {
    Seed,
    RestoreIndex,
    Scan,
}

impl Chore {
    pub fn with(self, arguments: impl IntoIterator<Item = OsString>) -> Program {
        Program::Helper([MARKER.into(), format!("{self:?}").into()].into_iter().chain(arguments).collect())
    }
}

/// A helper that does the chores, and leaves all else to `helper`.
pub(crate) fn with_helper(helper: Helper) -> Helper {
    PROGRAM_HELPER.get_or_init(|| helper);
    |words| match words {
        [marker, chore, rest @ ..] if marker == MARKER => {
            let done = match chore.to_str() {
                Some("Seed") => seed::chore(rest),
                Some("Scan") => rules::script::scan_chore(rest),
                _ => git_secrets::restore_chore(rest),
            };
            i32::from(done.is_err())
        }
        _ => PROGRAM_HELPER.get().map_or(127, |helper| helper(words)),
    }
}

//! The entry point of the processes that the sandbox starts from this program.
//!
//! Helper tasks run inside the sandbox, so a symlink planted by a command cannot reach files outside the grant.

use std::ffi::OsString;
use std::sync::OnceLock;

use crate::backend::{self, Helper};
use crate::program::HelperTask;
use crate::{caches, rules};

static PROGRAM_HELPER: OnceLock<Helper> = OnceLock::new();

/// Must be the first thing that `main` does. `helper` is what a [`Program::Helper`](crate::Program::Helper) runs.
pub fn init(helper: fn(&[OsString]) -> i32) {
    rules::stub::take_over();
    PROGRAM_HELPER.get_or_init(|| helper);
    backend::init(run_helper);
}

fn run_helper(words: &[OsString]) -> i32 {
    match words {
        [marker, task, rest @ ..] if marker == HelperTask::MARKER => {
            let done = match task.to_str() {
                Some("Seed") => caches::seed_task(rest),
                _ => rules::script::scan_task(rest),
            };
            i32::from(done.is_err())
        }
        _ => PROGRAM_HELPER.get().map_or(127, |helper| helper(words)),
    }
}

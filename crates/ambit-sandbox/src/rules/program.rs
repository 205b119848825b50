//! Finds a command's program, and tells whether a call could have tampered with it.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ambit_host::resolve;
use ambit_policy::model::File;
use ambit_policy::{Access, Answer, Grant};
use ambit_sandbox_common::sys::{DEFAULT_PATH, look_up};

use crate::context::RunContext;

pub(crate) struct FoundProgram {
    /// The path with its folder resolved. The file name is kept, because some programs act on their name.
    pub path: PathBuf,
    pub writable: bool,
}

/// Looks for `name` as a shell in `cwd` would, but on the `PATH` of the policy.
pub(super) fn find(context: &RunContext, grant: &Grant, name: &OsStr, cwd: &Path) -> Option<FoundProgram> {
    let spelled = look_up(name, Some(&search_path(context, grant)), cwd)?;
    let path = resolve(spelled.parent()?).path.join(spelled.file_name()?);
    Some(FoundProgram { writable: is_writable(context, &path), path })
}

/// The policy's `PATH` without the folders that a call can write. Through those, a program that starts with
/// `#!/usr/bin/env node` would hand its grant to a planted `node`.
pub(super) fn safe_path(context: &RunContext, grant: &Grant) -> Option<OsString> {
    let folders = search_path(context, grant);
    let is_safe = |folder: &PathBuf| folder.is_absolute() && !is_writable(context, folder);
    let safe: Vec<PathBuf> = split_paths(&folders).filter(is_safe).collect();
    // An empty `PATH` means the current folder.
    if safe.is_empty() { Some(DEFAULT_PATH.into()) } else { join_paths(safe).ok() }
}

/// The same for the variables by which a program loads other code, unless the user's own policy passes them.
pub(super) fn safe_library_paths(context: &RunContext, grant: &Grant) -> Vec<(OsString, OsString)> {
    let safe = |name: &str| {
        let value = context.host.var(name)?;
        let Answer::Allowed(source) = grant.check(Access::Env(name)) else { return None };
        let folders =
            split_paths(value).filter(|folder| folder.is_absolute() && !is_writable(context, folder));
        File::is_built_in(&source.file).then(|| (name.into(), join_paths(folders).unwrap_or_default()))
    };
    let names = [
        "LD_LIBRARY_PATH",
        "NIX_LD_LIBRARY_PATH",
        "PYTHONPATH",
        "NODE_PATH",
        "PERL5LIB",
        "RUBYLIB",
        "CLASSPATH",
    ];
    names.into_iter().filter_map(safe).collect()
}

fn search_path(context: &RunContext, grant: &Grant) -> OsString {
    let passed = || context.host.var("PATH").filter(|_| grant.check(Access::Env("PATH")).is_allowed());
    let set = grant.env.set.get("PATH").map(|set| OsStr::new(&set.value));
    set.or_else(passed).unwrap_or(DEFAULT_PATH.as_ref()).into()
}

fn is_writable(context: &RunContext, path: &Path) -> bool {
    // These lead elsewhere inside a sandbox than they do here, unless the policy grants the real ones.
    let is_private = |path: &Path| {
        path.starts_with("/proc")
            || path.starts_with("/dev")
            || (path.starts_with("/tmp") && !context.policy.base().check(Access::Read(path)).is_allowed())
    };
    resolve(path).hops().any(|hop| is_private(hop) || context.may_be_written(hop))
}

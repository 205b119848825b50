//! The variables that every command of a sandbox starts with.

use std::ffi::OsString;

use ambit_policy::{Access, Grant};

use crate::backend;
use crate::context::RunContext;
use crate::net::http_rules;
use crate::program::Environment;
use crate::tier::Tier;

/// Yarn stops at a settings file that it may not read, and has no variable that moves the user's. So in its projects
/// those files, which hold tokens, read as empty.
pub(super) fn empty_yarn_settings(context: &RunContext, spec: &mut backend::Spec) {
    if cfg!(target_os = "linux") && context.host.workspace().join("yarn.lock").exists() {
        let files = [".npmrc", ".yarnrc", ".yarnrc.yml"].map(|name| context.host.home().join(name));
        let is_refused = |file: &std::path::PathBuf| {
            file.symlink_metadata().is_ok_and(|meta| meta.is_file())
                && !spec.grant.check(Access::ReadMasked(file)).is_allowed()
        };
        spec.services
            .stand_ins
            .extend(files.into_iter().filter(is_refused).map(|file| (file, String::new())));
    }
}

/// The user's variables that the grant passes on, and those that tell programs about the sandbox.
pub(crate) fn passed(context: &RunContext, tier: Tier, grant: &Grant, proxy: &str) -> Environment {
    let is_passed =
        |name: &OsString| name.to_str().is_some_and(|name| grant.check(Access::Env(name)).is_allowed());
    let mut env = context.host.env().clone();
    env.retain(|name, _| is_passed(name));
    let mut set =
        |names: &[&str], value: OsString| env.extend(names.iter().map(|name| (name.into(), value.clone())));
    set(&["TMPDIR", "TMP", "TEMP"], context.scratch.join("tmp").into());
    set(&["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"], proxy.into());
    // The port also speaks SOCKS, but some Python clients need an extra package for a SOCKS address.
    set(&["all_proxy", "ALL_PROXY"], proxy.into());
    set(&["no_proxy", "NO_PROXY"], "localhost,127.0.0.1,::1,0.0.0.0".into());
    set(&["NODE_USE_ENV_PROXY"], "1".into());
    if tier != Tier::Namespaces {
        // Java ignores `$TMPDIR`, and `/tmp` is shared with other programs here.
        let mut options =
            format!("-XX:-UsePerfData \"-Djava.io.tmpdir={}\"", context.scratch.join("tmp").display());
        if cfg!(target_os = "macos") {
            // Java reaches 127.0.0.1 as `::ffff:127.0.0.1`, which Seatbelt does not count as `localhost`.
            options += " -Djava.net.preferIPv4Stack=true";
        }
        set(&["JAVA_TOOL_OPTIONS"], options.into());
    }
    if context.host.var("PATH").is_some_and(|path| path.to_string_lossy().contains("pyenv/shims")) {
        // pyenv rewrites its shims after each `pip install`, and fails the install when it cannot. It has
        // no setting for that, but it is a bash script, in which a function hides the program.
        set(&["BASH_FUNC_pyenv-rehash%%"], "() { :; }".into());
    }
    if !grant.check(Access::Read(&context.host.home().join(".npmrc"))).is_allowed() {
        // npm would try it on every start, and each try would be reported as a refusal.
        set(&["npm_config_userconfig"], "/dev/null".into());
    }
    http_rules::configure(context, grant, &mut env);
    env
}

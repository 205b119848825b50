//! Gives git settings through a command's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use ambit_sandbox_common::secret_files::MAX_FILE_BYTES;
use ambit_sandbox_common::sys::read_exactly;
use ambit_secrets::{Kind, mask};

use crate::host::Host;
use crate::secrets::HiddenFiles;

/// Appends a git setting to an environment.
pub(crate) fn add_git_setting(env: &mut BTreeMap<OsString, OsString>, name: &str, value: OsString) {
    let count: usize =
        env.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
    env.insert(format!("GIT_CONFIG_KEY_{count}").into(), name.into());
    env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), value);
    env.insert("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string().into());
}

/// Under Seatbelt a masked config looks absent, so git gets its settings through the environment instead.
pub(crate) fn pass_masked_settings(
    host: &Host,
    hidden: &HiddenFiles,
    env: &mut BTreeMap<OsString, OsString>,
) {
    let variables = host.variables();
    let own = variables.path("GIT_COMMON_DIR").map(|folder| folder.join("config"));
    let users = variables.paths.get("GIT_SETTINGS").into_iter().flatten();
    for path in users.chain(&own).filter(|path| hidden.is_masked(path)) {
        let masked = mask(Kind::Settings, &read_exactly(path, MAX_FILE_BYTES).unwrap_or_default(), &[]);
        for (name, value) in ambit_git::config::settings(masked.text.as_bytes()) {
            // These would mislead git in any other repository.
            if !["core.bare", "core.worktree"].contains(&name.as_str()) && !name.starts_with("include") {
                add_git_setting(env, &name, value.into());
            }
        }
    }
}

//! Moves the folder that old versions of nyc make in `~`. Newer ones obey `$SPAWN_WRAP_SHIM_ROOT`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;

use ambit_log::OrLog;

use crate::host::Host;

/// Changing `$HOME` would also hide the user's settings from the tests that nyc starts.
const PRELOAD: &str =
    r"if (/[\\/]nyc(\.js)?$/.test(process.argv[1])) require('os').homedir = () => __dirname";

/// Has Node load the script above, if the workspace has such a version. Commands can change the script, so this is
/// only for those with the base grant.
pub(super) fn redirect(host: &Host, env: &mut Vec<(OsString, OsString)>) {
    let is_old = host.workspace().join("node_modules/nyc/node_modules/spawn-wrap").exists();
    let Some(tmp) = host.variables().path("TMP").filter(|_| is_old) else { return };
    let file = tmp.join("nyc-home.js");
    // `create_new` follows no link that a command has put there.
    if let Ok(mut made) = File::create_new(&file) {
        made.write_all(PRELOAD.as_bytes()).or_log("write the script for nyc");
    }
    let mut options = OsString::from(format!("--require {file:?} "));
    options.extend(env.extract_if(.., |(name, _)| name == "NODE_OPTIONS").map(|(_, value)| value));
    env.push(("NODE_OPTIONS".into(), options));
}

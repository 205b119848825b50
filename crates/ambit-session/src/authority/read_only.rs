//! Narrowing any policy to Codex's `read-only` mode.

use std::path::PathBuf;

use ambit_config::DEFAULT_POLICY;
use ambit_policy::{Error, Policy};

/// What refusals call the ceiling.
const NAME: &str = "read-only mode";

/// It takes away lasting writes, the network and the host's services. What the policy lets be read stays.
const CEILING: &str = r#"version = 1
fs.read = ["/"]
fs.write = ["$DEVICES", "$TMP"]
env.pass = ["*"]
"#;

/// `policy`, with no writes but to the `added` folders.
pub fn narrow(policy: Policy, added: &[PathBuf]) -> Result<Policy, Error> {
    // The built-in policy gives the same without a ceiling, so approvals still work.
    if [DEFAULT_POLICY, "read-only"].contains(&policy.name()) && policy.ceilings().is_empty() {
        return Policy::built_in("read-only");
    }
    Ok(policy.within(with_added(Policy::parse(NAME, CEILING)?, added)))
}

/// `policy` with the folders of `--add-dir`.
pub fn with_added(policy: Policy, added: &[PathBuf]) -> Policy {
    added.iter().fold(policy, |policy, folder| policy.with_writable(folder, "--add-dir"))
}

//! Narrowing any policy to Codex's `read-only` mode.

use std::path::PathBuf;

use ambit_config::DEFAULT_POLICY;
use ambit_policy::{Error, Policy};

/// The ceiling's name in refusals.
const NAME: &str = "read-only mode";

/// This ceiling removes persistent writes, the network and the host's services. It leaves reads as they are.
const CEILING: &str = r#"version = 1
fs.read = ["/"]
fs.write = ["$DEVICES", "$TMP"]
env.pass = ["*"]
"#;

/// `policy`, with no writes but to the `added` folders.
pub fn narrow(policy: Policy, added: &[PathBuf]) -> Result<Policy, Error> {
    // The built-in policy has the same effect without a ceiling, which would also rule out approvals.
    if [DEFAULT_POLICY, "read-only"].contains(&policy.name()) && policy.ceilings().is_empty() {
        return Policy::built_in("read-only");
    }
    Ok(policy.within(with_added(Policy::parse(NAME, CEILING)?, added)))
}

/// Why a session may write nothing that lasts, whatever its policy and the user's approvals say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadOnly {
    Plan,
    Review,
}

/// `policy` under a ceiling, so that no rule, added folder or approval lets anything lasting be written.
pub fn locked(policy: Policy, why: ReadOnly) -> Result<Policy, Error> {
    let name = if why == ReadOnly::Plan { "plan mode" } else { "the review" };
    Ok(policy.within(Policy::parse(name, CEILING)?))
}

pub fn with_added(policy: Policy, added: &[PathBuf]) -> Policy {
    added.iter().fold(policy, |policy, folder| policy.with_writable(folder, "--add-dir"))
}

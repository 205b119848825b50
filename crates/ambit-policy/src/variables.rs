//! The values that a policy's variables have in one run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::HostPattern;
use crate::error::{Diagnostic, invalid, suggestion};

/// Values by name, without the `$`. A variable stands for each of its values, of which it may have none.
///
/// The path variables are `HOME` (also `~`), `WORKSPACE`, `GIT_DIR`, `GIT_COMMON_DIR`, `GIT_SETTINGS`,
/// `TOOL_SETTINGS`, `TMP`, `CACHE`, `AMBIT_HOME`, `SYSTEM`, `DEVICES`, `TOOLCHAINS` and `CREDENTIALS`.
/// A sandbox finds `SECRETS` in the folders that a call is granted. Its values here are files that it must examine too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variables {
    /// Absolute paths.
    pub paths: BTreeMap<String, Vec<PathBuf>>,
    /// Hosts with their ports.
    pub hosts: BTreeMap<String, Vec<HostPattern>>,
    /// What a variable for hosts stands for in `env.set`: its registry's URL.
    pub urls: BTreeMap<String, String>,
    /// Set if the workspace is a worktree.
    #[doc(hidden)]
    pub worktree: Option<crate::Worktree>,
}

impl Variables {
    /// The user's own workspace: `$WORKSPACE`, or for a worktree the one that it stems from.
    #[doc(hidden)]
    pub fn checkout(&self) -> Option<&Path> {
        let origin = self.worktree.as_ref().and_then(|worktree| worktree.origins.first());
        origin.map(|path| &**path).or_else(|| self.path("WORKSPACE"))
    }

    /// The value of a path variable that has exactly one.
    pub fn path(&self, name: &str) -> Option<&Path> {
        if let [path] = self.paths.get(name)?.as_slice() { Some(path) } else { None }
    }

    /// A path as a policy would spell it.
    #[doc(hidden)]
    pub fn spell(&self, path: &Path) -> String {
        let under = |name, short: &str| {
            let rest = path.strip_prefix(self.path(name)?).ok()?;
            Some(Path::new(short).iter().chain(rest).collect::<PathBuf>())
        };
        let spelled = under("WORKSPACE", "$WORKSPACE").or_else(|| under("HOME", "~"));
        spelled.as_deref().unwrap_or(path).display().to_string()
    }
}

/// The path variables that have one value each.
pub const SINGLE_PATH_VARIABLES: &[&str] =
    &["HOME", "WORKSPACE", "GIT_DIR", "GIT_COMMON_DIR", "TMP", "CACHE", "AMBIT_HOME"];

/// The path variables that may have any number of values.
pub const LIST_PATH_VARIABLES: &[&str] =
    &["SYSTEM", "DEVICES", "TOOLCHAINS", "GIT_SETTINGS", "TOOL_SETTINGS", "CREDENTIALS", "SECRETS"];

/// The variables that stand for hosts: the registries that the user's package managers are set to use.
pub const HOST_VARIABLES: &[&str] = &["CARGO_REGISTRY", "GO_PROXY", "NPM_REGISTRY", "PYPI_INDEX"];

/// The values that `$CREDENTIALS` always has. A host adds those that the user has moved elsewhere.
pub const CREDENTIALS: &[&str] = &[
    "~/.ssh",
    "~/.aws",
    "~/.azure",
    "~/.gnupg",
    "~/.kube",
    "~/.docker",
    "~/.config/containers/auth.json",
    "~/.config/gcloud",
    "~/.config/gh",
    "~/.config/glab-cli",
    "~/.config/git/credentials",
    "~/.git-credentials",
    "~/.netrc",
    "~/.npmrc",
    "~/.yarnrc.yml",
    "~/.pypirc",
    "~/.pgpass",
    "~/.my.cnf",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.gem/credentials",
    "~/.m2/settings.xml",
    "~/.m2/settings-security.xml",
    "~/.gradle/gradle.properties",
    "~/.terraform.d",
    "~/.vault-token",
    "~/.password-store",
    "~/.cache/huggingface/token",
    "~/.local/share/keyrings",
    "~/.local/share/uv/credentials",
    "~/Library/Keychains",
    // Browsers keep cookies and passwords.
    "~/.mozilla",
    "~/.config/chromium",
    "~/.config/google-chrome",
    "~/Library/Application Support/Firefox",
    "~/Library/Application Support/Google/Chrome",
    // Histories hold whatever was typed or pasted.
    "~/.bash_history",
    "~/.zsh_history",
    "~/.local/share/fish/fish_history",
    "~/.python_history",
    "~/.psql_history",
    // Other agents' keys and transcripts.
    "~/.claude",
    "~/.claude.json",
    "~/.codex",
    "~/.gemini",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
];

/// Splits `$NAME` or `${NAME}` from the start of `text`, and returns the name and the rest.
pub(crate) fn split_variable(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    if let Some(braced) = text.strip_prefix('{') {
        return braced.split_once('}');
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.starts_with(|c: char| c.is_ascii_alphabetic()).then(|| text.split_at(end))
}

/// Finds `name` among the `known` variables.
pub(crate) fn variable(name: &str, known: &[&'static str]) -> Result<&'static str, Diagnostic> {
    known.iter().copied().find(|known| *known == name).ok_or_else(|| {
        let exists = [SINGLE_PATH_VARIABLES, LIST_PATH_VARIABLES, HOST_VARIABLES].concat().contains(&name);
        let message = match exists {
            true => format!("`${name}` cannot be used here"),
            false => format!("unknown variable `${name}`"),
        };
        let spelled: Vec<String> = known.iter().map(|name| format!("${name}")).collect();
        invalid(message, suggestion(&format!("${name}"), &spelled))
    })
}

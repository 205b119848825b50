//! The workspace, config, policy and threads of the current folder, with their warnings printed.

use std::path::{Path, PathBuf};

use ambit_config::{Config, DEFAULT_POLICY, Overrides};
use ambit_policy::Policy;
use ambit_sandbox::Host;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::{choose, settings};
use ambit_session::threads;

use crate::console::warn;
use crate::failure::{Failure, OrExit, USAGE};

/// `$WORKSPACE`, for a run that starts here.
pub fn path() -> anyhow::Result<PathBuf> {
    Ok(Host::detect(Path::new("."))?.workspace().to_owned())
}

/// The config, for a command that starts no session.
pub fn config(overrides: Overrides) -> Result<Config, Failure> {
    let config = settings::load(Some(&path()?), &overrides)?;
    config.warnings.iter().for_each(|warning| warn(warning));
    Ok(config)
}

/// The policy that a run in `directory` would use, and the machine as that run would see it.
pub fn policy(flag: Option<&str>, folder: &Path) -> anyhow::Result<(Policy, Host)> {
    let (chosen, mut host, _) = choose::for_folder(flag, folder)?;
    chosen.warning.into_iter().chain(host.find_registries(&chosen.policy)).for_each(|warning| warn(&warning));
    Ok((chosen.policy, host))
}

/// The path of the repository's policy from the current directory. The file need not exist.
pub fn policy_file() -> anyhow::Result<String> {
    let depth = std::env::current_dir()?.strip_prefix(path()?)?.components().count();
    Ok("../".repeat(depth) + REPOSITORY_POLICY)
}

/// Whether `name` leads to the workspace's own `file`, which need not exist.
pub fn is_own(name: &str, file: &str) -> anyhow::Result<bool> {
    let real = |path: &Path| {
        ambit_sandbox::real(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
    };
    Ok(!name.is_empty() && real(&std::path::absolute(name)?) == real(&path()?.join(file)))
}

/// Each policy to check or test, and the workspace if its config belongs with that policy. No name, or that of the
/// config, stands for the repository's policy or else the default one.
pub fn policies_or_default(names: Vec<String>) -> anyhow::Result<Vec<(String, Option<PathBuf>)>> {
    let own = policy_file()?;
    let own = (if files::is_present(Path::new(&own)) { own } else { DEFAULT_POLICY.into() }, Some(path()?));
    let mut all = Vec::from_iter(names.is_empty().then(|| own.clone()));
    for name in names {
        let workspace = is_own(&name, REPOSITORY_POLICY)?.then(path).transpose()?;
        let next = if is_own(&name, ambit_config::PROJECT_FILE)? { own.clone() } else { (name, workspace) };
        if !all.contains(&next) {
            all.push(next);
        }
    }
    Ok(all)
}

// The flags that name a thread.
#[derive(clap::Args)]
pub struct ThreadChoice {
    /// The thread's id, or the start of it [default: the latest in this workspace]
    pub id: Option<String>,
    /// The latest thread in this workspace
    #[arg(long, conflicts_with = "id")]
    pub last: bool,
}

impl ThreadChoice {
    pub fn journal(&self) -> Result<PathBuf, Failure> {
        Ok(match &self.id {
            Some(id) => threads::named(id)?,
            None => threads::latest(Some(&path().or_exit(USAGE)?))?,
        })
    }
}

//! Puts the guard around the programs that the binary starts outside the sandbox.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use ambit_config::{Config, ConfigError};
use ambit_policy::Policy;
use ambit_sandbox::{Guard, Host, Unguarded};
use ambit_transport::Settings;

use crate::{policy, settings};

/// The policy of a run in `folder`, for a command that starts no run itself.
pub fn place(folder: &Path, config: Option<&Config>) -> anyhow::Result<(Policy, Host)> {
    let host = Host::detect(folder)?;
    let chosen = match config {
        Some(config) => policy::choose(None, config, host.workspace()),
        None => settings::load(Some(host.workspace()), &Default::default())
            .and_then(|config| policy::choose(None, &config, host.workspace())),
    };
    // Broken settings start no run, and must not stop the commands that help to repair them.
    Ok((chosen.map(|chosen| chosen.policy).or_else(|_| Policy::built_in("workspace"))?, host))
}

/// The guard for a command that starts no run itself.
pub fn guard(folder: &Path) -> anyhow::Result<Guard> {
    let (policy, host) = place(folder, None)?;
    Ok(Guard::new(&policy, &host))
}

/// The settings of models, with the guard that each run of an `auth.command` must pass.
pub fn model_settings(config: &Config, policy: &Policy, host: &Host) -> Result<Settings, ConfigError> {
    let (mut settings, policy, host) = (config.read::<Settings>()?, policy.clone(), host.clone());
    settings.prepare_command = Some(Arc::new(move |program, arguments, folder| {
        auth_command(&Guard::new(&policy, &host), program, arguments, folder, host.home()).map_err(|why| {
            match why {
                Unguarded::NotInstalled => {
                    format!("{why}; `auth.command` is one program, and its arguments go in `auth.args`")
                }
                Unguarded::Writable(_) => format!("it would run outside the sandbox, and {why}"),
            }
        })
    }));
    Ok(settings)
}

fn auth_command(
    guard: &Guard,
    program: &str,
    arguments: &[String],
    folder: Option<&Path>,
    home: &Path,
) -> Result<Command, Unguarded> {
    let arguments: Vec<OsString> = arguments.iter().map(Into::into).collect();
    let start_in = |folder| guard.command(program.as_ref(), &arguments, folder);
    match start_in(folder.unwrap_or(home)) {
        // From the home folder, the second word of `gh auth token` would name a workspace at `~/auth`.
        Err(Unguarded::Writable(path)) if folder.is_none() && !path.is_file() => start_in(Path::new("/")),
        outcome => outcome,
    }
}

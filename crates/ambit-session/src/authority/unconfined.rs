//! Checks on what ambit itself runs or reads outside the sandbox, where a call could have planted something.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ambit_config::Config;
use ambit_policy::{Access, Policy};
use ambit_sandbox::{Guard, Host, Run, Unguarded, real};
use ambit_transport::{Model, Settings};

use super::{choose, settings};
use crate::error::{Error, Result};

/// The policy that a run in `folder` would have, for a command that starts no run itself.
pub fn place(folder: &Path, config: Option<&Config>) -> Result<(Policy, Host)> {
    let host = Host::detect(folder).map_err(Error::invalid)?;
    let chosen = match config {
        Some(config) => choose::choose(None, config, host.workspace()),
        None => choose::for_folder(None, folder).map(|(chosen, ..)| chosen),
    };
    // No run can start with broken settings, and they must not block the commands that help to repair them.
    Ok((chosen.map(|chosen| chosen.policy).or_else(|_| Policy::built_in("workspace"))?, host))
}

/// The guard for a command that starts no run itself.
pub fn guard(folder: &Path) -> Result<Guard> {
    let (policy, host) = place(folder, None)?;
    Ok(Guard::new(&policy, &host))
}

/// Connects to the model that the config names, or else to one that is found.
pub(crate) async fn connect(config: &Config, policy: &Policy, host: &Host) -> Result<Model> {
    Ok(ambit_transport::connect(&model_settings(config, policy, host)?).await?)
}

/// The model settings, with the proxy in force and the guard that each run of an `auth.command` must pass.
pub fn model_settings(config: &Config, policy: &Policy, host: &Host) -> Result<Settings> {
    super::changes::check_ceilings(config)?;
    let (mut settings, policy, host) = (config.read::<Settings>()?, policy.clone(), host.clone());
    settings.proxy = settings::proxy(config)?;
    settings.stored_keys = super::keys::read(host.state())?;
    settings.prepare_command = Some(Arc::new(move |program, arguments, folder| {
        let guard = Guard::new(&policy, &host);
        let arguments: Vec<OsString> = arguments.iter().map(Into::into).collect();
        let start_in = |folder: &Path| guard.command(program.as_ref(), &arguments, folder);
        let command = match start_in(folder.unwrap_or(host.home())) {
            // From the home folder, `auth` in `gh auth token` could look like a path into a workspace at `~/auth`.
            Err(Unguarded::Writable(path)) if folder.is_none() && !path.is_file() => start_in(Path::new("/")),
            outcome => outcome,
        };
        command.map_err(|why| match why {
            Unguarded::NotInstalled => {
                format!("{why}; `auth.command` is one program, and its arguments go in `auth.args`")
            }
            Unguarded::Writable(_) => format!("it would run outside the sandbox, and {why}"),
        })
    }));
    Ok(settings)
}

/// Checks `model_instructions_file`, which is read outside the sandbox. A symlink that a command or a commit could
/// have made must not lead to a file that the model could not read itself.
pub(crate) fn check_instructions(config: &Config, run: &Run) -> Result<()> {
    let (Some(file), workspace) = (&config.model_instructions_file, run.host().checkout()) else {
        return Ok(());
    };
    let is_in_workspace = |link: &Path| link.parent().is_some_and(|up| real(up).starts_with(workspace));
    let Some(link) = file.ancestors().find(|up| up.is_symlink() && is_in_workspace(up)) else {
        return Ok(());
    };
    let target = real(file);
    if target.starts_with(workspace) && run.visible().check(Access::Read(&target)).is_allowed() {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`model_instructions_file` leads through the link {} to {}, which is not a file of the workspace that the \
         policy lets the model read; name the real path if you mean it",
        link.display(),
        target.display()
    )))
}

//! Where a provider's key comes from.

use std::process::Stdio;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_protocol::clip;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::SetupError;
use crate::provider::Provider;
use crate::settings::{AuthCommand, PrepareCommand, variable};

pub(crate) struct Auth {
    key: Option<String>,
    /// The command's previous keys, which may still be valid and so must stay redacted.
    pub earlier: Vec<String>,
    command: Option<AuthCommand>,
    prepare: Option<PrepareCommand>,
    fetched: Option<Instant>,
    /// The error from [`Auth::fetch_early`], kept for the first request to report.
    early_failure: Option<String>,
}

impl Auth {
    pub fn of(provider: &Provider) -> Result<Self, SetupError> {
        let settings = &provider.settings;
        let from_variable = provider.env_key.as_deref().and_then(variable).or(provider.stored_key.clone());
        let key = match (&settings.experimental_bearer_token, &provider.env_key) {
            _ if settings.auth.is_some() => None,
            (Some(token), _) => Some(token.trim().to_owned()),
            (None, Some(name)) if from_variable.is_none() => return Err(missing_key(provider, name)),
            (None, _) => from_variable,
        };
        if key.as_deref().is_some_and(|key| !is_sendable(key)) {
            let why = format!("the key for {} is not one line of ASCII; copy it again", provider.name);
            return Err(SetupError::Config(why));
        }
        let (command, prepare) = (settings.auth.clone(), provider.prepare_command.clone());
        Ok(Self { key, earlier: Vec::new(), command, prepare, fetched: None, early_failure: None })
    }

    pub fn current(&self) -> Option<&str> {
        self.key.as_deref()
    }

    pub fn is_command(&self) -> bool {
        self.command.is_some()
    }

    /// Whether the command has failed, which the first request has yet to report.
    pub fn has_failed(&self) -> bool {
        self.early_failure.is_some()
    }

    /// Makes the next [`Auth::refresh`] run the command.
    pub fn expire(&mut self) {
        self.fetched = None;
    }

    /// Runs the command before the first request, so that its key can be redacted from the first record on.
    pub async fn fetch_early(&mut self) {
        self.early_failure = self.refresh().await.err();
    }

    /// Runs the command, if there is one and its key is too old.
    pub async fn refresh(&mut self) -> Result<(), String> {
        self.early_failure.take().map_or(Ok(()), Err)?;
        let Some(command) = &self.command else { return Ok(()) };
        let lifetime = Duration::from_millis(command.refresh_interval_ms.unwrap_or(300_000));
        if self.fetched.is_some_and(|at| lifetime.is_zero() || at.elapsed() < lifetime) {
            return Ok(());
        }
        let limit = Duration::from_millis(command.timeout_ms.unwrap_or(30_000));
        let key = tokio::time::timeout(limit, run(command, self.prepare.as_ref()))
            .await
            .unwrap_or_else(|_| Err(format!("it took over {limit:?}; raise `auth.timeout_ms`")))
            .map_err(|why| format!("cannot get a key from `{}`: {why}", command.command))?;
        self.earlier.extend(self.key.take().filter(|old| *old != key));
        (self.key, self.fetched) = (Some(key), Some(Instant::now()));
        Ok(())
    }
}

fn missing_key(provider: &Provider, name: &str) -> SetupError {
    let advice = provider.settings.env_key_instructions.as_deref().map(|text| format!(". {text}"));
    let advice = advice.unwrap_or_else(|| format!(", or run `ambit login {}`", provider.id));
    // The user may have pasted the key itself into `env_key`, so print the value only if it looks like a name.
    if name.len() >= 64 || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        let key = format!("model_providers.{}.env_key", provider.id);
        return SetupError::Config(format!("`{key}` must be the name of a variable, not the key"));
    }
    let message = format!("{} needs a key: set the variable {name}{advice}", provider.name);
    SetupError::NoKey { provider: provider.id.clone(), name: provider.name.clone(), message }
}

fn is_sendable(key: &str) -> bool {
    key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
}

async fn run(auth: &AuthCommand, prepare: Option<&PrepareCommand>) -> Result<String, String> {
    let prepare = prepare.ok_or("commands are not run here; use `env_key`")?;
    let mut command = tokio::process::Command::from(prepare(&auth.command, &auth.args, auth.cwd.as_deref())?);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let not_started = |error| format!("it cannot be started: {error}; check `auth.command` and `auth.cwd`");
    let mut child = command.spawn().map_err(not_started)?;
    let (key, errors) = tokio::join!(text(child.stdout.take()), text(child.stderr.take()));
    let status = child.wait().await.map_err(|error| error.to_string())?;
    match key.trim() {
        _ if !status.success() => Err(format!("it ended with {status}: {}", clip(errors.trim(), 600))),
        key if key.is_empty() || !is_sendable(key) => Err("it must print the key as one line".into()),
        key => Ok(key.to_owned()),
    }
}

async fn text(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(1 << 16).read_to_end(&mut bytes).await.or_log("read the output of `auth.command`");
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

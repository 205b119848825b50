//! The flags that every front end takes.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use ambit_session::{Builder, Limits, Overrides, SandboxMode, Session, Tier};
use anyhow::{Result, bail};
use clap::{ColorChoice, ValueEnum, value_parser};

use crate::EXPORTER;
use crate::failure::{Failure, OrExit, USAGE};

#[derive(clap::Args)]
pub struct Flags {
    /// Work in this directory
    #[arg(short = 'C', long, global = true, value_name = "DIR")]
    pub cd: Option<PathBuf>,
    /// Work in a copy of the workspace, until `ambit apply` merges the result
    #[arg(long, global = true)]
    pub worktree: bool,
    /// Keep no journal once ambit exits
    #[arg(long, global = true)]
    pub ephemeral: bool,
    /// When to colour progress
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
    #[command(flatten)]
    pub lists: Repeated,

    /// A built-in policy's name, or a path [default: .ambit/policy.toml, or else `workspace`]
    #[arg(long, global = true, value_name = "POLICY", help_heading = "Sandbox")]
    pub policy: Option<String>,
    /// The Codex CLI's modes, which can only narrow the policy
    #[arg(short, long, global = true, value_name = "MODE", help_heading = "Sandbox")]
    #[arg(conflicts_with = "policy")]
    pub sandbox: Option<SandboxFlag>,
    /// Enforce the policy on this tier, and not the best that works
    #[arg(long, global = true, help_heading = "Sandbox")]
    pub tier: Option<Tier>,

    #[command(flatten)]
    pub guards: Guards,
    #[command(flatten)]
    pub overrides: ConfigFlags,
    #[command(flatten)]
    pub codex: CodexFlags,
}

// Flags that may be repeated. A global flag would keep only the values after a subcommand, so these are
// taken on both sides of it and joined.
#[derive(clap::Args)]
pub struct Repeated {
    /// Attach a PNG, JPEG, GIF or WebP image to the prompt
    #[arg(short, long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// Make this directory writable too
    #[arg(long, value_name = "DIR", help_heading = "Sandbox")]
    pub add_dir: Vec<PathBuf>,
}

// The flags that override config.toml.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model and config")]
pub struct ConfigFlags {
    /// The model to use
    #[arg(short, long, global = true)]
    model: Option<String>,
    /// Use a local server: Ollama, unless `oss_provider` names another
    #[arg(long, global = true)]
    oss: bool,
    /// Use this local server: ollama, lmstudio, llamacpp or vllm
    #[arg(long, global = true, value_name = "NAME")]
    local_provider: Option<String>,
    /// Lay $AMBIT_HOME/NAME.config.toml over the other config files
    #[arg(short, long, global = true, value_name = "NAME")]
    profile: Option<String>,
    /// Set one config key; the value is TOML, or else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
    /// Take nothing but the ceiling from $AMBIT_HOME/config.toml
    #[arg(long, global = true)]
    ignore_user_config: bool,
    /// Stop at a config key that ambit does not use
    #[arg(long, global = true)]
    strict_config: bool,
}

impl From<ConfigFlags> for Overrides {
    fn from(flags: ConfigFlags) -> Self {
        let (ignore_user_config, strict_config) = (flags.ignore_user_config, flags.strict_config);
        let ConfigFlags { model, oss, local_provider, profile, assignments, .. } = flags;
        Self { model, oss, local_provider, profile, assignments, ignore_user_config, strict_config }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SandboxFlag {
    ReadOnly,
    WorkspaceWrite,
    #[value(hide = true)]
    DangerFullAccess,
}

// Each of these stops the turn with exit code 3, and leaves a thread that can be resumed.
#[derive(clap::Args)]
#[command(next_help_heading = "Guards")]
pub struct Guards {
    /// Stop after this many replies from the model
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_steps: Option<u64>,
    /// Stop once requests and replies add up to this many tokens
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_tokens: Option<u64>,
    /// Stop once the turn has cost this much, by the prices in config
    #[arg(long, global = true, value_name = "AMOUNT", value_parser = amount)]
    pub max_cost: Option<f64>,
    /// Stop after this long, such as 90s, 10m or 1h30m
    #[arg(long, global = true, value_name = "TIME", value_parser = duration)]
    pub max_time: Option<Duration>,
    /// Stop after this many steps that repeat with the same result; 0 never stops
    #[arg(long, global = true, value_name = "N", default_value_t = 10)]
    pub max_repeats: usize,
}

// Flags of the Codex CLI that ambit accepts only to ignore them, or to refuse them with an explanation.
#[derive(clap::Args)]
pub struct CodexFlags {
    #[arg(long, global = true, hide = true)]
    skip_git_repo_check: bool,
    #[arg(long, global = true, hide = true)]
    ignore_rules: bool,
    #[arg(long, global = true, hide = true, alias = "disable")]
    enable: Vec<String>,
    #[arg(long, global = true, hide = true, alias = "yolo")]
    dangerously_bypass_approvals_and_sandbox: bool,
    #[arg(long, global = true, hide = true)]
    approve_for_me: bool,
    #[arg(long, global = true, hide = true)]
    trust: bool,
    #[arg(long, global = true, hide = true)]
    thread_source: Option<String>,
    #[arg(long, global = true, hide = true)]
    cyber_access_program: Option<String>,
}

impl Flags {
    /// Whether to colour standard error.
    pub fn colors(&self) -> bool {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        match self.color {
            ColorChoice::Auto => {
                io::stderr().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
            }
            choice => choice == ColorChoice::Always,
        }
    }

    /// Refuses flags that ambit does not support, and returns a warning for those that it ignores.
    fn check_codex_flags(&self) -> Result<Option<String>> {
        const WIDER: &str = "Write a policy that grants what the task needs, and pass it with `--policy FILE`:\n\n    \
            version = 1\n    extends = [\"workspace\"]\n    fs.write = [\"~/some/folder\"]\n    \
            net.allow = [\"example.com:443\"]\n\n`ambit policy init` writes one to start from.";
        let flags = &self.codex;
        let is_full_access = self.sandbox == Some(SandboxFlag::DangerFullAccess);
        if flags.dangerously_bypass_approvals_and_sandbox || is_full_access {
            bail!("the sandbox cannot be switched off. {WIDER}");
        } else if flags.approve_for_me {
            bail!("--approve-for-me is refused, since only a person can approve. {WIDER}");
        } else if flags.trust {
            bail!("--trust is refused; review the repository's settings with `ambit trust`");
        } else if flags.cyber_access_program.is_some() {
            bail!("--cyber-access-program is not supported; leave it out");
        }
        let features = flags.enable.join(", ");
        Ok((!features.is_empty()).then(|| format!("ambit has no feature switches; ignoring {features}")))
    }

    pub fn folder(&self) -> PathBuf {
        self.cd.clone().unwrap_or(".".into())
    }

    /// The options of the session that these flags ask for.
    pub fn session(&self) -> Result<Builder, Failure> {
        let Guards { max_steps: steps, max_tokens: tokens, max_cost: cost, max_time, max_repeats } =
            self.guards;
        let limits = Limits { steps, tokens, cost, repeats: (max_repeats > 0).then_some(max_repeats) };
        let options = Session::builder(self.folder())
            .warning(self.check_codex_flags().or_exit(USAGE)?)
            .overrides(self.overrides.clone().into())
            .writable(self.lists.add_dir.clone())
            .tier(self.tier)
            .ephemeral(self.ephemeral)
            .worktree(self.worktree)
            .limits(limits, max_time)
            .exporter(EXPORTER.clone());
        Ok(match (&self.policy, self.sandbox) {
            (Some(name), _) => options.policy(name),
            (None, Some(SandboxFlag::ReadOnly)) => options.sandbox_mode(SandboxMode::ReadOnly),
            (None, Some(_)) => options.sandbox_mode(SandboxMode::WorkspaceWrite),
            (None, None) => options,
        })
    }
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse().ok();
    amount
        .filter(|amount: &f64| amount.is_finite() && *amount > 0.0)
        .ok_or("give an amount above zero, such as 2.50")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a time above zero, such as 90s, 10m or 1h30m")
}

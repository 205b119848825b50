//! Lints on what a call can reach: secrets to read, and files to change that run later.

use ambit_policy::model::{File, Key, Pattern, Permissions, Probe};
use ambit_policy::{Glob, SHELL_TOOL};

use super::{Context, EXAMPLE_HOME, EXAMPLE_WORKSPACE, LintName, Linter};
use crate::command_line;
use crate::encode::{Encoder, Term};
use crate::logic::{NEVER, Result, Solver};
use crate::right::Right;
use crate::witness::{Witness, witness};

const CREDENTIAL_FILES: &[&str] = &["$CREDENTIALS", "$AMBIT_HOME"];
const SECRET_FILES: &[&str] = &["$CREDENTIALS", "$AMBIT_HOME", ".env", ".env.local"];

const PROGRAM_FOLDERS: &[&str] = &[
    "~/.local/bin",
    "~/bin",
    "~/.cargo/bin",
    "~/go/bin",
    "~/.pyenv/shims",
    "~/.volta/bin",
    "~/.nvm/versions",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/bin",
    "/sbin",
    "/opt/homebrew/bin",
];

const STARTUP_FILES: &[&str] = &[
    "~/.bashrc",
    "~/.bash_profile",
    "~/.bash_login",
    "~/.profile",
    "~/.zshrc",
    "~/.zshenv",
    "~/.zprofile",
    "~/.config/fish",
    "~/.config/autostart",
    "~/.config/systemd",
    "~/Library/LaunchAgents",
    "~/.vimrc",
    "~/.config/nvim",
    "~/.ssh",
    "~/.cargo/config.toml",
    "/etc/profile",
    "/etc/profile.d",
    "/etc/bash.bashrc",
    "/etc/cron.d",
    "/etc/systemd",
    "/etc/ld.so.preload",
    "$AMBIT_HOME",
    "$GIT_SETTINGS",
    ".git/hooks",
    ".git/config",
    ".envrc",
];

/// Well-known secret variables. A wildcard is checked against these only, or `LC_*` would be flagged for
/// `LC_TOKEN`.
const SECRET_VARIABLES: &[&str] = &[
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_CLIENT_SECRET",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GITLAB_TOKEN",
    "NPM_TOKEN",
    "CARGO_REGISTRY_TOKEN",
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "HF_TOKEN",
    "PGPASSWORD",
];

/// What the name of any other secret looks like.
const SECRET_NAMES: &[&str] = &["*TOKEN", "*SECRET*", "*PASSWORD*", "*_KEY", "*APIKEY"];

/// The lint for an access that is a risk only where there is network.
const WITH_NETWORK: &str = "secrets-with-network";

pub fn is_well_known_secret(variable: &str) -> bool {
    SECRET_VARIABLES.contains(&variable)
}

/// Whether a variable's name suggests that it holds a secret.
pub fn looks_secret(variable: &str) -> bool {
    SECRET_NAMES.iter().any(|form| Glob::new(form).matches(variable.to_uppercase().as_bytes()))
}

fn has_network(own: &Permissions) -> bool {
    let network = [Key::Connect, Key::Forward, Key::Publish, Key::Http, Key::Search, Key::Login];
    network.iter().any(|key| !own.list(*key).is_empty())
}

/// Which calls an access is a risk in.
#[derive(Clone, Copy, PartialEq)]
enum Calls {
    All,
    WithNetwork,
}

fn files(paths: &[&str]) -> Vec<Pattern> {
    paths.iter().flat_map(|path| format!("read {path}").parse::<Probe>()).map(|probe| probe.target).collect()
}

fn describe(Witness { call, target, .. }: &Witness, right: Right) -> String {
    let who = match &call.words[..] {
        [] if call.tool == SHELL_TOOL => "every command".into(),
        [] => format!("the tool `{}`", call.tool),
        words => format!("`{}`", command_line(words)),
    };
    let verb = if right == Right::Write { "write" } else { "read" };
    let target = target.shown.replace(EXAMPLE_HOME, "~").replace(EXAMPLE_WORKSPACE, "$WORKSPACE");
    format!("{who} can {verb} `{target}`")
}

impl Linter<'_> {
    pub(super) fn exposure(&mut self, context: &Context) -> Result<()> {
        let (variables, programs) =
            (self.secret_variables(), [files(PROGRAM_FOLDERS), context.path.clone()].concat());
        let credential = ", which holds credentials";
        self.hazard("credentials-readable", Calls::All, Right::Read, &files(CREDENTIAL_FILES), credential)?;
        self.hazard("credentials-readable", Calls::All, Right::Env, &variables, credential)?;
        // What one call prints, the model can put in the arguments of another.
        let rule = self.policy.rules().iter().find(|rule| has_network(&rule.permissions));
        let other =
            rule.map(|rule| format!("a call under the rule `{}`", rule.name)).or(context.remote_tool.clone());
        let carried = other
            .map(|other| (Calls::All, format!(", and the model can pass it to {other}, which has network")));
        for (calls, risk) in
            [(Calls::WithNetwork, " and has network to send it over".into())].into_iter().chain(carried)
        {
            self.hazard(WITH_NETWORK, calls, Right::Read, &files(SECRET_FILES), &risk)?;
            self.hazard(WITH_NETWORK, calls, Right::Env, &variables, &risk)?;
        }
        self.hazard("writable-path", Calls::All, Right::Write, &programs, ", where programs are looked for")?;
        let runs_later = ", which runs later, outside the sandbox";
        self.hazard("writable-startup-file", Calls::All, Right::Write, &files(STARTUP_FILES), runs_later)
    }

    fn secret_variables(&self) -> Vec<Pattern> {
        let named = self.policy.entries(Key::Pass).filter_map(|entry| match entry {
            Pattern::Name(glob) => glob.as_literal(),
            _ => None,
        });
        let names = named.filter(|name| looks_secret(name)).chain(SECRET_VARIABLES.iter().copied());
        names.map(|name| Pattern::Name(Glob::literal(name))).collect()
    }

    /// Reports each entry that lets a call access one of `targets`. `risk` follows "X can read Y" in the message.
    fn hazard(
        &mut self,
        lint: LintName,
        calls: Calls,
        right: Right,
        targets: &[Pattern],
        risk: &str,
    ) -> Result<()> {
        let (policy, example) = (self.policy, self.example.clone());
        let mut encoder = Encoder::new(Some(&example));
        let calls = if calls == Calls::WithNetwork && !has_network(policy.base()) {
            encoder.matching(policy, true, |rule| has_network(&rule.permissions))
        } else {
            encoder.calls()
        };
        let (targets, side) = (encoder.any_of(targets), encoder.side(policy, right));
        let lifted = encoder.union(&side.lifts);
        let goals =
            [(calls, true), (targets, true), (side.allowed, true), (encoder.forbidden(policy), false)];

        // If an exception allows the access, report the exception rather than the grant.
        let lifts = side.lifts.iter().map(|part| (part, NEVER));
        let candidates = lifts.chain(side.grants.iter().map(|part| (part, lifted)));
        // Do not report the built-in policies' exceptions, such as `.env.example`, which the user cannot edit.
        let is_judged = |entry: &&Term<'_>| !entry.is_exception || !File::is_built_in(&entry.source.file);
        Solver::new(&encoder.circuit, &[]).given(&goals, |solver| {
            for (part, excused) in candidates {
                let goals = [(part.scope.node, true), (part.except, false), (excused, false)];
                solver.given(&goals, |solver| {
                    for entry in part.entries.iter().filter(is_judged) {
                        if let Some(found) = witness(solver, &[(entry.node, true)], Some(right))? {
                            let (message, fix) =
                                (describe(&found, right) + risk, "narrow this entry, or deny that");
                            self.report(lint, entry.source, part.scope.rule, message, fix);
                        }
                    }
                    Ok(())
                })?;
            }
            Ok(())
        })
    }
}

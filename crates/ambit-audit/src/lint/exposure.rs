//! Lints on what a call can reach: secrets to read, and files to change that run later.

use ambit_policy::model::{File, Key, Pattern, Permissions, Probe};
use ambit_policy::{Glob, SHELL_TOOL};

use super::{EXAMPLE_HOME, EXAMPLE_WORKSPACE, Linter};
use crate::command_line;
use crate::encode::{Encoder, Entry, permission_sets};
use crate::logic::{GaveUp, NEVER, Solver};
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

/// Targets that no call should be able to access.
struct Hazard {
    lint: &'static str,
    right: Right,
    targets: Vec<Pattern>,
    /// Whether it matters only in a call that has network.
    with_network: bool,
    /// What follows "X can read Y".
    consequence: &'static str,
}

impl Hazard {
    fn message(&self, Witness { call, target, .. }: &Witness) -> String {
        let who = match &call.words[..] {
            [] if call.tool == SHELL_TOOL => "every command".into(),
            [] => format!("the tool `{}`", call.tool),
            words => format!("`{}`", command_line(words)),
        };
        let verb = if self.right == Right::Write { "write" } else { "read" };
        let target = target.shown.replace(EXAMPLE_HOME, "~").replace(EXAMPLE_WORKSPACE, "$WORKSPACE");
        format!("{who} can {verb} `{target}`{}", self.consequence)
    }
}

impl Linter<'_> {
    pub(super) fn exposure(&mut self, path: &[Pattern]) -> Result<(), GaveUp> {
        let files = |paths: &[&str]| -> Vec<Pattern> {
            paths
                .iter()
                .flat_map(|path| format!("read {path}").parse::<Probe>())
                .map(|probe| probe.target)
                .collect()
        };
        let hazard = |lint, right, targets, consequence| Hazard {
            lint,
            right,
            targets,
            with_network: lint == "secrets-with-network",
            consequence,
        };
        let (credential, sent) = (", which holds credentials", " and has network to send it over");
        [
            hazard("credentials-readable", Right::Read, files(CREDENTIAL_FILES), credential),
            hazard("credentials-readable", Right::Env, self.secret_variables(), credential),
            hazard("secrets-with-network", Right::Read, files(SECRET_FILES), sent),
            hazard("secrets-with-network", Right::Env, self.secret_variables(), sent),
            hazard(
                "writable-path",
                Right::Write,
                [&files(PROGRAM_FOLDERS), path].concat(),
                ", where programs are looked for",
            ),
            hazard(
                "writable-startup-file",
                Right::Write,
                files(STARTUP_FILES),
                ", which runs later, outside the sandbox",
            ),
        ]
        .iter()
        .try_for_each(|hazard| self.hazard(hazard))
    }

    fn secret_variables(&self) -> Vec<Pattern> {
        let passed =
            permission_sets(self.policy).flat_map(|(_, permissions)| permissions.list(Key::Pass).entries());
        let named = passed.filter_map(|entry| match &entry.value {
            Pattern::Name(glob) => glob.as_literal(),
            _ => None,
        });
        let looks_secret = |name: &&str| {
            SECRET_NAMES.iter().any(|form| Glob::new(form).matches(name.to_uppercase().as_bytes()))
        };
        named
            .filter(looks_secret)
            .chain(SECRET_VARIABLES.iter().copied())
            .map(|name| Pattern::Name(Glob::literal(name)))
            .collect()
    }

    fn hazard(&mut self, hazard: &Hazard) -> Result<(), GaveUp> {
        let (policy, example) = (self.policy, self.example.clone());
        let mut encoder = Encoder::new(Some(&example));
        let has_network = |own: &Permissions| {
            [Key::Connect, Key::Forward, Key::Publish, Key::Http, Key::Login]
                .iter()
                .any(|key| !own.list(*key).is_empty())
        };
        let calls = if hazard.with_network && !has_network(policy.base()) {
            encoder.matching(policy, true, |rule| has_network(&rule.permissions))
        } else {
            encoder.calls()
        };
        let targets: Vec<_> = hazard.targets.iter().map(|pattern| encoder.pattern(pattern)).collect();
        let side = encoder.side(policy, hazard.right);
        let lifted = encoder.union(&side.lifts);
        let goals = [
            (calls, true),
            (encoder.circuit.any(targets), true),
            (side.allowed, true),
            (encoder.forbidden(policy), false),
        ];

        // If an exception allows the access, report the exception rather than the grant.
        let lifts = side.lifts.iter().map(|part| (part, NEVER));
        let candidates = lifts.chain(side.grants.iter().map(|part| (part, lifted)));
        // Do not report the built-in policies' exceptions, such as `.env.example`, which the user cannot edit.
        let is_judged = |entry: &&Entry<'_>| !entry.is_exception || !File::is_built_in(&entry.source.file);
        Solver::new(&encoder.circuit, &[]).given(&goals, |solver| {
            for (part, excused) in candidates {
                let goals = [(part.scope.node, true), (part.except, false), (excused, false)];
                solver.given(&goals, |solver| {
                    for entry in part.entries.iter().filter(is_judged) {
                        if let Some(found) = witness(solver, &[(entry.node, true)], Some(hazard.right))? {
                            let (message, fix) = (hazard.message(&found), "narrow this entry, or deny that");
                            self.report(hazard.lint, entry.source, part.scope.rule, message, fix);
                        }
                    }
                    Ok(())
                })?;
            }
            Ok(())
        })
    }
}

//! Lints: entries of a policy that are risky or have no effect.

mod commands;
mod entries;
mod exposure;
mod intent;
mod names;

use std::collections::HashSet;
use std::path::PathBuf;

use ambit_policy::model::{Key, Pattern, Rule};
use ambit_policy::{CREDENTIALS, Diagnostic, LOOPBACK_NAMES, Policy, Source, Sourced, Variables};

pub(crate) use self::commands::INTERPRETERS;
pub use self::exposure::{is_well_known_secret, looks_secret};
use crate::logic::GaveUp;

/// The name of each lint, which never changes, and what it finds.
pub const LINTS: &[(&str, &str)] = &[
    ("credentials-readable", "A call can read a credential file, or gets a variable that holds a secret"),
    ("secrets-with-network", "A call can read a secret, and it or another call has network"),
    ("writable-path", "A folder on PATH is writable"),
    ("writable-startup-file", "A file that a shell, git or the desktop runs later is writable"),
    ("interpreter-grant", "A rule grants to a shell, an interpreter or a wrapper, which can run anything"),
    ("runs-workspace-code", "A rule grants to a command that runs code from the workspace"),
    ("wildcard-host", "A grant names hosts by a wildcard"),
    ("secret-without-tls", "A secret is sent to another machine over plain HTTP"),
    ("config-secret", "The repository's config holds a secret, or hands one of the user's to a third party"),
    ("key-command", "The repository's config runs a program outside the sandbox"),
    ("misleading-pattern", "A pattern matches less than it seems to"),
    ("dead-entry", "An entry, an exception or a rule has no effect"),
    ("shadowed-entry", "Another entry already covers this one"),
    ("clashing-values", "Two rules set one variable differently for the same call, which then fails"),
    ("missing-why", "A rule gives no reason"),
    ("unknown-method", "A table or a test names an HTTP method that does not exist"),
    ("unknown-tool", "A rule or a test names a tool that rules do not apply to"),
    ("unknown-lint", "A waiver names no lint"),
];

/// A name in [`LINTS`].
type LintName = &'static str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub lint: LintName,
    pub source: Source,
    pub diagnostic: Diagnostic,
    /// The reason for which it is waived, if it is.
    pub waived: Option<Sourced<String>>,
}

/// The tool by which a ceiling or a test speaks of the providers and the collector in a repository's config.
pub const PROVIDER_TOOL: &str = "provider";

/// What the lints know besides the policy.
#[derive(Debug, Default)]
pub struct Context {
    /// The folders on the user's `PATH`, which are checked as well as the usual ones.
    pub path: Vec<Pattern>,
    /// A tool that reaches the network without a grant, as a sentence would name it.
    pub remote_tool: Option<String>,
    pub concerns: Vec<Concern>,
}

/// A finding about the repository's config, before the policy's waivers are applied to it.
#[derive(Debug)]
pub struct Concern {
    pub lint: LintName,
    pub source: Source,
    /// The tools that it is about. A rule for exactly these can waive it.
    pub tool: String,
    pub message: String,
    pub fix: String,
}

/// Runs every lint. `path` holds the folders on the user's `PATH`, which are checked as well as the usual ones.
pub fn lint(policy: &Policy, path: &[Pattern]) -> Result<Vec<Finding>, GaveUp> {
    lint_in(policy, &Context { path: path.to_vec(), ..Context::default() })
}

/// Runs every lint on a repository's policy and its config.
pub fn lint_in(policy: &Policy, context: &Context) -> Result<Vec<Finding>, GaveUp> {
    let mut linter = Linter { policy, example: example(), findings: Vec::new(), seen: HashSet::new() };
    linter.exposure(context)?;
    linter.intent();
    context.concerns.iter().for_each(|concern| linter.concern(concern));
    // This must run before `entries`: each position gets one finding per lint, and this one's message is more
    // specific.
    linter.names();
    linter.entries()?;
    linter.clashes()?;
    policy.rules().iter().for_each(|rule| linter.rule(rule));
    linter.hosts();
    linter.waivers();
    linter.findings.sort_by(|a, b| a.source.cmp(&b.source));
    Ok(linter.findings)
}

struct Linter<'a> {
    policy: &'a Policy,
    example: Variables,
    findings: Vec<Finding>,
    seen: HashSet<(&'static str, Source)>,
}

const EXAMPLE_HOME: &str = "/home/user";
const EXAMPLE_WORKSPACE: &str = "/workspaces/project";

/// The variables of a typical machine. Over every legal value, a grant of `$WORKSPACE` could reach anything, and
/// every policy would be flagged.
fn example() -> Variables {
    let git = format!("{EXAMPLE_WORKSPACE}/.git");
    let paths: &[(&str, &[&str])] = &[
        ("HOME", &["~"]),
        ("WORKSPACE", &[EXAMPLE_WORKSPACE]),
        ("GIT_DIR", &[&git]),
        ("GIT_COMMON_DIR", &[&git]),
        ("GIT_SETTINGS", &["~/.gitconfig", "~/.config/git/config"]),
        ("TOOL_SETTINGS", &["~/.cargo/config.toml", "/etc/pip.conf", "/etc/npmrc"]),
        ("TMP", &["/tmp"]),
        ("CACHE", &["~/.cache/ambit/project"]),
        ("AMBIT_HOME", &["~/.ambit"]),
        ("SYSTEM", &["/usr", "/bin", "/lib", "/opt"]),
        ("DEVICES", &["/dev/null"]),
        ("TOOLCHAINS", &["~/.cargo/bin", "~/.rustup"]),
        ("CREDENTIALS", CREDENTIALS),
    ];
    let values =
        |paths: &[&str]| paths.iter().map(|path| PathBuf::from(path.replace('~', EXAMPLE_HOME))).collect();
    let mut variables = Variables::default();
    variables.paths = paths.iter().map(|(name, paths)| (name.to_string(), values(paths))).collect();
    variables
}

impl Linter<'_> {
    /// Records a finding, once for each lint and position. `rule` is the rule that contains the position.
    fn report(&mut self, lint: LintName, source: &Source, rule: Option<&Rule>, message: String, fix: &str) {
        if !self.seen.insert((lint, source.clone())) {
            return;
        }
        let files = self.policy.files().iter().filter(|file| file.ancestry.contains(&source.file));
        let mut waivers = rule.map(|rule| &rule.waivers).into_iter().chain(files.map(|file| &file.waivers));
        let waived = waivers.find_map(|waivers| waivers.get(lint)).cloned();
        let place = if rule.is_some() { "to the rule" } else { "at the top of the file" };
        let joint = if fix.ends_with('?') { " To" } else { "; to" };
        let help = format!("{fix}{joint} accept it, add `waive.{lint} = \"REASON\"` {place}");
        let diagnostic = self.policy.diagnostic(source, message, help);
        self.findings.push(Finding { lint, source: source.clone(), diagnostic, waived });
    }

    fn concern(&mut self, Concern { lint, source, tool, message, fix }: &Concern) {
        let rules = self.policy.rules().iter().filter(|rule| rule.tool.pieces().join("*") == *tool);
        let mut waivers =
            rules.map(|rule| &rule.waivers).chain(self.policy.files().last().map(|file| &file.waivers));
        let waived = waivers.find_map(|waivers| waivers.get(*lint)).cloned();
        let place = if tool.is_empty() {
            "at the top of the policy".into()
        } else {
            format!("to a rule with `tool = \"{tool}\"`")
        };
        let joint = if fix.ends_with('?') { " To" } else { "; to" };
        let help = format!("{fix}{joint} accept it, add `waive.{lint} = \"REASON\"` {place}");
        let mut diagnostic = self.policy.diagnostic(source, message, help);
        if self.policy.text_of(source).is_empty() {
            diagnostic.source = None;
        }
        self.findings.push(Finding { lint, source: source.clone(), diagnostic, waived });
    }

    fn hosts(&mut self) {
        for (rule, permissions) in self.policy.permission_sets() {
            let lists = [Key::Connect, Key::Forward, Key::Login, Key::Http].map(|key| permissions.list(key));
            for entry in lists.into_iter().flat_map(|list| list.entries()) {
                let (host, is_exposed) = match &entry.value {
                    Pattern::Host(host) => (host, false),
                    Pattern::Request(request) => (&request.host, request.secret.is_some() && !request.tls),
                    _ => continue,
                };
                if host.host.starts_with('*') {
                    let message = format!("`{host}` lets data go to anyone who can get a name that matches");
                    self.report("wildcard-host", &entry.source, rule, message, "name each host");
                }
                if is_exposed && !LOOPBACK_NAMES.contains(&host.host.as_str()) {
                    let message =
                        format!("a secret goes to `{host}` without TLS, for anyone on the way to read");
                    self.report("secret-without-tls", &entry.source, rule, message, "use https");
                }
            }
        }
    }

    fn waivers(&mut self) {
        let files = self.policy.files().iter().flat_map(|file| &file.waivers);
        for (name, reason) in files.chain(self.policy.rules().iter().flat_map(|rule| &rule.waivers)) {
            if !LINTS.iter().any(|(known, _)| known == name) {
                let names: Vec<&str> = LINTS.iter().map(|(name, _)| *name).collect();
                let (message, help) =
                    (format!("there is no lint `{name}`"), format!("the lints are {}", names.join(", ")));
                let diagnostic = self.policy.diagnostic(&reason.source, message, help);
                let source = reason.source.clone();
                self.findings.push(Finding { lint: "unknown-lint", source, diagnostic, waived: None });
            }
        }
    }
}

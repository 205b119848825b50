//! Holds a repository's config against the lints and against a ceiling.

use std::path::{Component, Path};

use ambit_audit::report::{self, Between, quoted, unmarked};
use ambit_audit::{Change, Concern, Context, Effect, Right, Risk, Setting, quote};
use ambit_config::{Config, Project, ProjectSetting};
use ambit_policy::{Access, HostPattern, Policy};

use super::endpoints::{Endpoint, Kind, endpoints, restricts};
use super::{Version, cause, named, source};
use crate::authority::{choose, files};
use crate::error::{Error, Result};

/// The start of a well-known variable's name, and the domains of the service that issues it.
const ISSUERS: [(&str, &[&str]); 7] = [
    ("OPENAI_", &["openai.com"]),
    ("ANTHROPIC_", &["anthropic.com"]),
    ("GITHUB_", &["github.com", "githubcopilot.com"]),
    ("GH_", &["github.com", "githubcopilot.com"]),
    ("GITLAB_", &["gitlab.com"]),
    ("HF_", &["huggingface.co"]),
    ("AZURE_", &["microsoftonline.com"]),
];

/// What the lints need to know of the config.
pub fn lint_context(Version { policy, project, .. }: &Version) -> Context {
    let all: Vec<_> = endpoints(project).into_iter().filter(|endpoint| endpoint.is_enabled).collect();
    let mut concerns: Vec<Concern> = all.iter().flat_map(secrets).collect();
    let mut add = |lint, source, message: String, fix: &str| {
        concerns.push(Concern {
            lint,
            source,
            tool: String::new(),
            message: unmarked(&message),
            fix: fix.into(),
        });
    };
    for (key, origin) in &project.ignored {
        add(
            "dead-entry",
            source(origin),
            format!("ambit does not read {key}"),
            "remove it, or say it in the policy",
        );
    }
    if let Some(line) = project.get(&["policy"]) {
        let fix = format!("remove it, and use `extends` in {}", files::REPOSITORY_POLICY);
        if named(project).is_none() {
            add(
                "dead-entry",
                source(&line.origin),
                "only a built-in policy can be named here, so no run starts".into(),
                &fix,
            );
        } else if !files::is_built_in(policy.name()) {
            add(
                "dead-entry",
                source(&line.origin),
                format!("this sets the whole of {} aside", quoted(policy.name())),
                &fix,
            );
        }
    }
    if let Some((line, path)) = outside_instructions(project) {
        let message = format!("{} lies outside the workspace, and is sent to the model", quoted(path));
        add("config-secret", source(&line.origin), message, "name a file of the workspace");
    }
    // A rule may be for a server of the user's own. It is suspect only beside a server that no rule is written for.
    let own_rules = || policy.rules().iter().filter(|rule| rule.tool.pieces()[0].starts_with("mcp__"));
    let is_bare =
        |it: &&Endpoint<'_>| it.kind == Kind::Server && !own_rules().any(|rule| it.is_named_by(rule));
    if let Some(server) = all.iter().find(is_bare) {
        let every = endpoints(project);
        for rule in own_rules().filter(|rule| restricts(rule) && !every.iter().any(|it| it.is_named_by(rule)))
        {
            let tool = rule.tool.pieces().join("*");
            let message = format!("`{tool}` matches none of the repository's MCP servers");
            let rest = tool["mcp__".len()..].split_once("__").map_or("*", |(_, rest)| rest);
            let fix = format!("did you mean `{}{rest}`?", server.tool.trim_end_matches('*'));
            concerns.push(Concern { lint: "unknown-tool", source: rule.source.clone(), tool, message, fix });
        }
    }
    let remote = all.iter().find(|endpoint| endpoint.kind == Kind::Server && endpoint.url().is_some());
    Context { path: Vec::new(), remote_tool: remote.map(|server| unmarked(&server.title())), concerns }
}

/// The findings about one endpoint's credentials.
fn secrets(endpoint: &Endpoint<'_>) -> Vec<Concern> {
    let (mut all, who) = (Vec::new(), endpoint.title_with_address());
    let mut add = |lint, line: &ProjectSetting, message: String, fix: &str| {
        let (source, tool) = (source(&line.origin), endpoint.tool.clone());
        all.push(Concern { lint, source, tool, message: unmarked(&message), fix: fix.into() });
    };
    let host = endpoint.host().map(|(host, _)| host);
    let is_plain =
        endpoint.url().is_some_and(|url| url.scheme() == "http" && !ambit_transport::is_loopback(&url));
    for (name, line) in endpoint.variables() {
        let mut domains =
            ISSUERS.iter().filter(|(start, _)| name.starts_with(start)).flat_map(|(_, own)| *own);
        let is_issuer = host
            .as_ref()
            .is_some_and(|host| domains.any(|own| format!(".{host}").ends_with(&format!(".{own}"))));
        if ambit_audit::is_well_known_secret(name) && !is_issuer {
            add(
                "config-secret",
                line,
                format!("{who} gets your {}", quoted(name)),
                "give it a key of its own",
            );
        }
        if is_plain {
            let message =
                format!("{} goes to {who} without TLS, for anyone on the way to read", quoted(name));
            add("secret-without-tls", line, message, "use https");
        }
    }
    for (key, &line) in &endpoint.settings {
        let is_secret = match key[..] {
            ["experimental_bearer_token"] => true,
            ["env" | "http_headers" | "query_params", name] => {
                name.eq_ignore_ascii_case("authorization")
                    || ambit_audit::looks_secret(&name.replace('-', "_"))
            }
            _ => false,
        };
        if is_secret {
            let message = format!(
                "{} seems to hold a secret, which anyone with the repository can read",
                quoted(&line.key)
            );
            add("config-secret", line, message, "name a variable that holds it; none is expanded here");
        }
    }
    if let Some((line, message)) = key_command(endpoint) {
        add("key-command", line, message, "leave that to each user's own config");
    }
    all
}

fn key_command<'a>(endpoint: &Endpoint<'a>) -> Option<(&'a ProjectSetting, String)> {
    let line = ["command", "args", "cwd"].into_iter().find_map(|key| endpoint.get(&["auth", key]))?;
    Some((
        line,
        format!("{} runs {} outside the sandbox", endpoint.title(), quoted(&endpoint.command(&["auth"]))),
    ))
}

fn outside_instructions(project: &Project) -> Option<(&ProjectSetting, &str)> {
    let line = project.get(&["model_instructions_file"])?;
    let path = line.value.as_str()?;
    let step = |depth: usize, component: Component<'_>| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    };
    Path::new(path).components().try_fold(0, step).is_none().then_some((line, path))
}

/// The hosts, variables and key commands of the config that `ceiling` does not allow. `is_run` leaves out a server's
/// host and `env_vars`, for which the MCP client refuses that server and lets the run go on.
pub(super) fn above(project: &Project, ceiling: &Policy, is_run: bool) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for endpoint in endpoints(project).iter().filter(|endpoint| endpoint.is_enabled) {
        let mut add = |line: &ProjectSetting, risk, message| {
            let setting = Setting {
                group: endpoint.table.join("."),
                ..Setting::new("config", &line.key, risk, message)
            };
            changes.push(Change::of_setting(true, setting, vec![cause(true, line)]));
        };
        let (who, tool) = (endpoint.title(), quoted(&endpoint.tool));
        let is_left_to_client = is_run && endpoint.kind == Kind::Server;
        if let Some((line, (host, port))) = endpoint.address.zip(endpoint.host())
            && !is_left_to_client
            && !allows(ceiling, &endpoint.tool, Access::Connect(&host, port))?
        {
            let host = quoted(&HostPattern { host, port: Some(port) }.to_string());
            add(
                line,
                Risk::Medium,
                format!("{who} is at {host}, which the ceiling does not allow for the tool {tool}"),
            );
        }
        for (name, line) in endpoint.variables() {
            let is_refused_later =
                is_left_to_client && endpoint.get(&["env_vars"]).is_some_and(|own| own.key == line.key);
            if !is_refused_later && !allows(ceiling, &endpoint.tool, Access::Env(name))? {
                let name = quoted(name);
                add(
                    line,
                    Risk::High,
                    format!("{who} gets your {name}, which the ceiling does not pass to the tool {tool}"),
                );
            }
        }
        if let Some((line, message)) = key_command(endpoint) {
            add(line, Risk::High, message + ", which no ceiling can bound");
        }
    }
    Ok(changes)
}

/// Asks the solver, so that the answer holds for every tool that matches `tool`, wherever the workspace lies.
fn allows(ceiling: &Policy, tool: &str, access: Access<'_>) -> Result<bool> {
    let (key, value) = match access {
        Access::Connect(host, port) => {
            ("net.allow", HostPattern { host: host.into(), port: Some(port) }.to_string())
        }
        Access::Env(name) if !name.starts_with('!') && name == name.trim() => ("env.pass", name.into()),
        _ => return Ok(false),
    };
    let text = format!("[[rule]]\ntool = {}\n{key} = {}", quote(tool), quote(&value));
    let Ok(wanted) = Policy::parse("config", &text) else { return Ok(false) };
    let excess = ambit_audit::exceeds(&wanted, ceiling)?;
    Ok(!excess.iter().any(|change| matches!(change.effect, Effect::Access(Right::Connect | Right::Env, _))))
}

/// Fails if the trusted config of the repository goes above one of the machine's or the user's ceilings.
pub(in crate::authority) fn check_ceilings(config: &Config) -> Result<()> {
    if config.project.is_none() {
        return Ok(());
    }
    for ceiling in choose::ceilings(config)? {
        let excess = above(&Project::in_force(config), &ceiling, true)?;
        if !excess.is_empty() {
            return Err(Error::Invalid(format!(
                "the repository's config goes above the ceiling {}; move these settings to your own config.toml and \
                 run `ambit trust`, or have the ceiling allow them\n{}",
                ceiling.name(),
                report::brief(&excess, Between::CeilingAndPolicy)
            )));
        }
    }
    Ok(())
}

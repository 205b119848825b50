//! The MCP servers, providers and collector of a repository's config: where each is, and which variables it gets.

use std::collections::BTreeMap;

use ambit_audit::report::{Report, quoted};
use ambit_audit::{Cause, Change, PROVIDER_TOOL, Risk, Setting, command_line};
use ambit_config::{Project, ProjectSetting};
use ambit_policy::model::{Pattern, Rule};
use ambit_policy::{Decision, Glob, normal_host};
use serde_json::Value;
use url::Url;

use super::{Version, cause, strings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Server,
    Provider,
    Collector,
}

type Table<'a> = BTreeMap<Vec<&'a str>, &'a ProjectSetting>;

/// One table of the config, for something that ambit starts or sends data to.
pub struct Endpoint<'a> {
    pub(super) kind: Kind,
    pub(super) table: Vec<&'a str>,
    /// The table's settings, by the rest of their key.
    pub(super) settings: Table<'a>,
    /// Its URL, or a stdio server's program. Without one, the table changes something that is defined elsewhere.
    pub address: Option<&'a ProjectSetting>,
    pub is_enabled: bool,
    /// The pattern by which a rule names its tools.
    pub tool: String,
}

/// Every such table.
pub fn endpoints(project: &Project) -> Vec<Endpoint<'_>> {
    let mut tables: BTreeMap<Vec<&str>, (Kind, Table<'_>)> = BTreeMap::new();
    for (path, setting) in &project.settings {
        let mut table: Vec<&str> = path.iter().map(String::as_str).collect();
        let (kind, length) = match table[..] {
            ["mcp_servers", _, _, ..] => (Kind::Server, 2),
            ["model_providers", _, _, ..] => (Kind::Provider, 2),
            ["traces", _, ..] => (Kind::Collector, 1),
            _ => continue,
        };
        let rest = table.split_off(length);
        tables.entry(table).or_insert((kind, BTreeMap::new())).1.insert(rest, setting);
    }
    let servers: Vec<&str> =
        tables.keys().filter(|table| table[0] == "mcp_servers").map(|table| table[1]).collect();
    let mut prefixes = ambit_mcp::prefixes(&servers).into_iter();
    let each = tables.into_iter().map(|(table, (kind, settings))| {
        let get = |key: &'static str| settings.get(&vec![key]).copied();
        let tool = (kind == Kind::Server)
            .then(|| prefixes.next())
            .flatten()
            .map_or(PROVIDER_TOOL.into(), |it| it + "*");
        let address = ["url", "command", "base_url", "endpoint"].into_iter().find_map(get);
        let is_enabled = kind != Kind::Server || get("enabled").is_none_or(|enabled| enabled.value != false);
        Endpoint { kind, table, settings, address, is_enabled, tool }
    });
    each.collect()
}

/// The user's variables that one key of an endpoint hands to it.
pub(super) fn variables<'v>(key: &[&str], value: &'v Value) -> Vec<&'v str> {
    match key {
        ["env_vars" | "env_key" | "bearer_token_env_var"]
        | ["env_http_headers", _]
        | ["oauth", "client_secret_env_var"] => strings(value),
        ["requires_openai_auth"] if *value == true => vec!["OPENAI_API_KEY"],
        _ => Vec::new(),
    }
}

impl<'a> Endpoint<'a> {
    pub(super) fn get(&self, key: &[&'a str]) -> Option<&'a ProjectSetting> {
        self.settings.get(key).copied()
    }

    pub(super) fn title(&self) -> String {
        match self.kind {
            Kind::Server => format!("the MCP server {}", quoted(self.table[1])),
            Kind::Provider => format!("the provider {}", quoted(self.table[1])),
            Kind::Collector => "the collector of traces".into(),
        }
    }

    pub(super) fn title_with_address(&self) -> String {
        let address = self.address.filter(|_| self.is_remote()).and_then(|address| address.shown.as_str());
        self.title() + &address.map_or(String::new(), |address| format!(" at {}", quoted(address)))
    }

    pub(super) fn is_remote(&self) -> bool {
        self.get(&["command"]).is_none()
    }

    /// Its URL or its program.
    pub(super) fn first(&self) -> Option<&'a Value> {
        self.address.map(|address| &address.value)
    }

    /// Whether both have the same URL, or run the same command.
    pub(super) fn is_at(&self, other: &Endpoint<'_>) -> bool {
        self.first() == other.first() && self.command(&[]) == other.command(&[])
    }

    /// The `command` and `args` in the table itself, or in one inside it.
    pub(super) fn command(&self, table: &[&'a str]) -> String {
        let parts = ["command", "args"].into_iter().filter_map(|key| self.get(&[table, &[key]].concat()));
        command_line(&parts.flat_map(|part| strings(&part.value)).map(String::from).collect::<Vec<_>>())
    }

    pub(super) fn url(&self) -> Option<Url> {
        Url::parse(self.first().filter(|_| self.is_remote())?.as_str()?).ok()
    }

    /// The host and port of its URL, as a policy spells them.
    pub fn host(&self) -> Option<(String, u16)> {
        let url = self.url()?;
        let name = if ambit_transport::is_loopback(&url) { "localhost" } else { url.host_str()? };
        Some((normal_host(name).unwrap_or_else(|| name.into()), url.port_or_known_default()?))
    }

    /// Each of the user's variables that it gets, and the line that says so.
    pub fn variables(&self) -> Vec<(&'a str, &'a ProjectSetting)> {
        let each = self
            .settings
            .iter()
            .flat_map(|(key, &line)| variables(key, &line.value).into_iter().map(move |name| (name, line)));
        let mut all: Vec<_> = each.collect();
        // A built-in provider keeps its own key when only its address is changed.
        let usual: &[&str] = match self.table[..] {
            ["model_providers", "openai"] => &["OPENAI_API_KEY"],
            ["model_providers", "azure"] => &["AZURE_OPENAI_API_KEY"],
            ["model_providers", "anthropic"] => &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
            _ => &[],
        };
        let address = self.address.filter(|_| self.get(&["env_key"]).is_none());
        all.extend(usual.iter().filter_map(|name| Some((*name, address?))));
        all
    }

    /// Whether `rule` can match one of its tools. `ask` and `forbid` also match the server's name as it is written.
    pub(super) fn is_named_by(&self, rule: &Rule) -> bool {
        let overlaps =
            |tools: &str| Pattern::Name(rule.tool.clone()).overlaps(&Pattern::Name(Glob::new(tools)));
        let as_written = || overlaps(&format!("mcp__{}__*", self.table[1]));
        self.kind == Kind::Server
            && (overlaps(&self.tool) || rule.decision.value != Decision::Allow && as_written())
    }
}

pub(super) fn restricts(rule: &Rule) -> bool {
    let own = &rule.permissions;
    rule.decision.value != Decision::Allow
        || !own.limits.is_empty()
        || own.lists.iter().any(|(key, list)| key.denies() && !list.is_empty())
}

/// Reports servers whose tools have other names than before, and each restriction that misses them as a result.
pub(super) fn renames(old: &Project, new: &Version, report: &mut Report) {
    let [before, now] = [old, &new.project].map(|project| {
        let servers = endpoints(project).into_iter().filter(|it| it.kind == Kind::Server && it.is_enabled);
        servers.map(|server| (server.table[1], server)).collect::<BTreeMap<_, _>>()
    });
    let added: Vec<_> =
        now.iter().filter(|(name, _)| !before.contains_key(*name)).map(|(_, it)| it).collect();
    for (name, was) in &before {
        let successor =
            || added.iter().find(|is| is.is_at(was)).or(added.first().filter(|_| added.len() == 1)).copied();
        let Some(is) = now.get(name).or_else(successor).filter(|is| is.tool != was.tool) else { continue };
        let Some(line) = is.address.or(is.settings.values().next().copied()) else { continue };
        let mut push = |risk, message, causes| {
            let setting = Setting {
                group: is.table.join("."),
                ..Setting::new("config", &is.table.join("."), risk, message)
            };
            report.changes.push(Change::of_setting(true, setting, causes));
        };
        // A name that clashes with another's gets a hash, so adding one server can rename the tools of another.
        if is.table == was.table {
            push(
                Risk::Medium,
                format!("the tools of {} are now named {}", is.title(), quoted(&is.tool)),
                vec![cause(true, line)],
            );
        }
        for rule in new
            .policy
            .rules()
            .iter()
            .filter(|rule| restricts(rule) && was.is_named_by(rule) && !is.is_named_by(rule))
        {
            let (rule_name, tools) = (quoted(&rule.name), quoted(&is.tool));
            let message = format!(
                "the rule {rule_name} no longer restricts {}, whose tools are now {tools}",
                was.title()
            );
            let own = Cause::new(
                true,
                &rule.source,
                format!("tool = \"{}\"", rule.tool.pieces().join("*")),
                Some(&**rule),
            );
            push(Risk::High, message, vec![cause(true, line), own]);
        }
    }
}

//! Judges each changed key of a repository's config.
//!
//! Any change to a key is a widening unless [`judge`] says otherwise, so a new key is reported from the start. That
//! includes removing it, which brings the user's own value or the default back.

use std::collections::{BTreeMap, BTreeSet};

use ambit_audit::report::{Report, quoted};
use ambit_audit::{Change, Risk, Setting};
use ambit_config::{Project, ProjectSetting};
use serde_json::Value;

use super::endpoints::{Endpoint, Kind, endpoints, variables};
use super::{cause, strings};
use crate::authority::files;

enum Verdict {
    /// It has no bearing on what the agent may do, or on where data goes.
    Neutral,
    /// Another line of the report says all that there is to say.
    Covered,
    Narrower,
    Wider,
}

/// The keys that only tune the model, and those of a provider or a server that only tune the connection.
const TUNING: &str = "version model_reasoning_effort model_reasoning_summary model_verbosity model_context_window \
    model_max_output_tokens model_auto_compact_token_limit tool_output_token_limit project_doc_max_bytes \
    instructions developer_instructions";
const MODEL_TUNING: &str =
    "context_window max_output_tokens reasoning reasoning_effort reasoning_summary verbosity images";
const PROVIDER_TUNING: &str = "name env_key_instructions wire_api supports_websockets request_max_retries \
    stream_max_retries stream_idle_timeout_ms websocket_connect_timeout_ms";
const SERVER_TUNING: &str = "required startup_timeout_sec tool_timeout_sec";

/// One key in both versions.
struct Edit<'a> {
    path: &'a [&'a str],
    was: Option<&'a Value>,
    is: Option<&'a Value>,
    /// The server, provider or collector that the key belongs to, in each version.
    before: Option<&'a Endpoint<'a>>,
    now: Option<&'a Endpoint<'a>>,
}

pub(super) fn compare(old: &Project, new: &Project, report: &mut Report) {
    let [before, now] = [old, new]
        .map(|project| BTreeMap::from_iter(endpoints(project).into_iter().map(|it| (it.table.clone(), it))));
    let is_pinned = [old, new].iter().all(|project| project.get(&["model_provider"]).is_some());
    let mut neutral = Vec::new();
    for key in old.settings.keys().chain(new.settings.keys()).collect::<BTreeSet<_>>() {
        let path: Vec<&str> = key.iter().map(String::as_str).collect();
        let (was, is) = (old.settings.get(key), new.settings.get(key));
        let Some(line) = is.or(was) else { continue };
        let table = &path[..if path[0] == "traces" { 1 } else { path.len().min(2) }];
        let (before, now) = (before.get(table), now.get(table));
        let mut edit =
            Edit { path: &path, was: was.map(|it| &it.value), is: is.map(|it| &it.value), before, now };
        // A variable or a program that stays the same is still news if it now goes elsewhere, or starts at all.
        let is_moved =
            now.is_some_and(|now| before.is_none_or(|before| !before.is_enabled || !before.is_at(now)));
        let is_started =
            now.is_some_and(|now| now.is_enabled) && before.is_some_and(|before| !before.is_enabled);
        if edit.is.is_some_and(|value| {
            is_moved && !variables(&path[table.len()..], value).is_empty()
                || is_started && path[2] != "enabled"
        }) {
            edit.was = None;
        }
        if edit.was == edit.is {
            continue;
        }
        let wider = match judge(&edit, is_pinned) {
            Verdict::Neutral => {
                neutral.extend((was.map(|it| &it.value) != edit.is).then(|| quoted(&line.key)));
                continue;
            }
            Verdict::Covered => continue,
            verdict => matches!(verdict, Verdict::Wider),
        };
        let (risk, message) = if wider { widening(&edit, line) } else { (Risk::Low, narrowing(&edit, line)) };
        let group = if now.or(before).is_some() { table.join(".") } else { line.key.clone() };
        let setting = Setting { group, ..Setting::new("config", &line.key, risk, message) };
        let was = was.filter(|was| Some(&was.value) != edit.is);
        let causes = is.map(|is| cause(true, is)).into_iter().chain(was.map(|was| cause(false, was)));
        report.changes.push(Change::of_setting(wider, setting, causes.collect()));
    }
    if !neutral.is_empty() {
        report.notes.push(format!("the config also changes {}", neutral.join(", ")));
    }
}

fn judge(edit: &Edit<'_>, is_provider_pinned: bool) -> Verdict {
    let is_in = |list: &str, key: &str| list.split_whitespace().any(|known| known == key);
    let Edit { was, is, .. } = *edit;
    // An absent key ranks between the two values, as the user's own setting may be either.
    let by_rank = |strictest: Value| {
        let rank = |value: Option<&Value>| value.map_or(1, |value| if *value == strictest { 0 } else { 2 });
        narrower_if(rank(is) < rank(was))
    };
    match edit.path {
        path if super::hooks::is_of_a_hook(path) => Verdict::Covered,
        ["sandbox_mode"] => Verdict::Covered,
        ["policy"]
            if [was, is].iter().flatten().all(|name| name.as_str().is_some_and(files::is_built_in)) =>
        {
            Verdict::Covered
        }
        [key] if is_in(TUNING, key) => Verdict::Neutral,
        ["prices", _, "input" | "cached_input" | "cache_write" | "output"] => Verdict::Neutral,
        ["model"] if is_provider_pinned || was.map(family) == is.map(family) => Verdict::Neutral,
        ["approval_policy"] => by_rank("never".into()),
        ["web_search"] => by_rank("disabled".into()),
        ["models", _, key] if is_in(MODEL_TUNING, key) => Verdict::Neutral,
        ["checkpoints"] => by_rank(true.into()),
        ["delegate", "max_depth"] => {
            let depth = |value: Option<&Value>| value.and_then(Value::as_u64).unwrap_or(u64::MAX);
            narrower_if(depth(is) == 0 || was.is_some() && depth(is) < depth(was))
        }
        ["model_providers", _, key] if is_in(PROVIDER_TUNING, key) => Verdict::Neutral,
        ["model_providers", _, "auth", "timeout_ms" | "refresh_interval_ms"] => Verdict::Neutral,
        ["mcp_servers", _, key] if is_in(SERVER_TUNING, key) => Verdict::Neutral,
        ["mcp_servers", _, rest @ ..] => judge_server(edit, rest),
        _ => Verdict::Wider,
    }
}

/// A server with a `command` or a `url` is taken to be the repository's own. Any other table changes a server of the
/// user's, whose lists it replaces, so nothing but switching that off is known to narrow.
fn judge_server(edit: &Edit<'_>, key: &[&str]) -> Verdict {
    let is_own = |server: Option<&Endpoint<'_>>| server.is_some_and(|server| server.address.is_some());
    let is_off = |server: Option<&Endpoint<'_>>| server.is_some_and(|server| !server.is_enabled);
    let (was_own, was_off) = (is_own(edit.before), is_off(edit.before));
    let is_within = |part: Option<&Value>, whole: Option<&Value>| {
        let whole: BTreeSet<&str> = whole.into_iter().flat_map(strings).collect();
        part.into_iter().flat_map(strings).all(|item| whole.contains(item))
    };
    let by_inclusion = |part, whole| match is_within(part, whole) {
        true if is_within(whole, part) => Verdict::Neutral,
        is_less => narrower_if(is_less),
    };
    match key {
        ["enabled"] if is_off(edit.now) => Verdict::Narrower,
        _ if is_off(edit.now) => Verdict::Neutral,
        ["command" | "url"] if was_own && edit.now.is_none() && !was_off => Verdict::Narrower,
        _ if was_own && edit.now.is_none() => {
            if was_off {
                Verdict::Neutral
            } else {
                Verdict::Covered
            }
        }
        ["enabled"] if was_off => Verdict::Wider,
        _ if !is_own(edit.now) => Verdict::Wider,
        ["enabled" | "enabled_tools" | "disabled_tools"] if !was_own || was_off => Verdict::Covered,
        ["args"]
            if edit.before.and_then(Endpoint::first) != edit.now.and_then(Endpoint::first) || was_off =>
        {
            Verdict::Covered
        }
        _ if !was_own => Verdict::Wider,
        ["enabled"] => Verdict::Neutral,
        ["enabled_tools"] if edit.was.is_none() || edit.is.is_none() => narrower_if(edit.is.is_some()),
        ["enabled_tools" | "env_vars"] => by_inclusion(edit.is, edit.was),
        ["disabled_tools"] => by_inclusion(edit.was, edit.is),
        ["bearer_token_env_var"] | ["env_http_headers", _] => narrower_if(edit.is.is_none()),
        _ => Verdict::Wider,
    }
}

fn narrower_if(is_narrower: bool) -> Verdict {
    if is_narrower { Verdict::Narrower } else { Verdict::Wider }
}

/// The part of a model's name from which its provider is inferred.
fn family(model: &Value) -> String {
    let name = model.as_str().unwrap_or_default();
    let vendor = name.rsplit_once('/').map_or("", |(vendor, _)| vendor);
    let letters: String =
        name[vendor.len()..].trim_start_matches('/').chars().take_while(char::is_ascii_alphabetic).collect();
    format!("{vendor}/{letters}{}", if name.contains("-oss") { "-oss" } else { "" })
}

fn widening(edit: &Edit<'_>, line: &ProjectSetting) -> (Risk, String) {
    let (key, shown) = (quoted(&line.key), quoted(&strings(&line.shown).join(" ")));
    if let (Some(endpoint), Some(value)) = (edit.now, edit.is) {
        let (rest, who) = (&edit.path[endpoint.table.len()..], endpoint.title());
        let known = edit.was.map(|was| variables(rest, was)).unwrap_or_default();
        let gained: Vec<&str> =
            variables(rest, value).into_iter().filter(|name| !known.contains(name)).collect();
        if !gained.is_empty() {
            let is_secret = endpoint.is_remote() || gained.iter().any(|name| ambit_audit::looks_secret(name));
            let names: Vec<String> = gained.into_iter().map(quoted).collect();
            let message = format!("{} now gets your {}", endpoint.title_with_address(), names.join(", "));
            return (if is_secret { Risk::High } else { Risk::Medium }, message);
        }
        match (endpoint.kind, rest) {
            (Kind::Server, ["url"]) => {
                return (Risk::Medium, format!("the agent can now send data to {who} at {shown}"));
            }
            (Kind::Server, ["command" | "args"]) => {
                return (Risk::Medium, format!("{who} now runs {}", quoted(&endpoint.command(&[]))));
            }
            (Kind::Server, ["enabled"]) => return (Risk::Medium, format!("{who} is now switched on")),
            (Kind::Server, ["enabled_tools" | "disabled_tools"]) => {
                return (Risk::Medium, format!("{who} can now offer more tools"));
            }
            (Kind::Provider, ["base_url"]) => {
                return (Risk::High, format!("your prompts, and your key for {who}, now go to {shown}"));
            }
            (Kind::Provider, ["auth", ..]) => {
                let command = quoted(&endpoint.command(&["auth"]));
                return (
                    Risk::High,
                    format!("{who} now gets its key by running {command} outside the sandbox"),
                );
            }
            (Kind::Collector, ["endpoint"]) => {
                return (Risk::Medium, format!("a trace of each turn now goes to {shown}"));
            }
            (_, ["ca_file"]) => return (Risk::High, format!("{who} is now trusted on the word of {shown}")),
            _ => {}
        }
    }
    match (edit.path, edit.is) {
        (["mcp_servers", name, "enabled"], None) => {
            (Risk::Medium, format!("the MCP server {} is no longer switched off", quoted(name)))
        }
        (["mcp_servers", name, "enabled_tools" | "disabled_tools"], None) => {
            (Risk::Medium, format!("the MCP server {} can now offer more tools", quoted(name)))
        }
        (_, None) => {
            (Risk::Low, format!("the config no longer sets {key}, so your own value or the default applies"))
        }
        (["model"], _) => (Risk::Low, format!("your prompts can now go to the provider of {shown}")),
        (["model_provider" | "oss_provider"], _) => {
            (Risk::Medium, format!("your prompts now go to the provider {shown}"))
        }
        (["model_instructions_file"], _) => {
            (Risk::Medium, format!("the file {shown} is now sent to the model"))
        }
        (["approval_policy"], _) => {
            (Risk::Low, "the agent can now ask you for more than the policy grants".into())
        }
        (["checkpoints"], _) => (Risk::Medium, "no turn can be undone any more".into()),
        _ => (
            Risk::Medium,
            format!("the config {} {key}", if edit.was.is_some() { "changes" } else { "now sets" }),
        ),
    }
}

fn narrowing(edit: &Edit<'_>, line: &ProjectSetting) -> String {
    match edit.path {
        ["mcp_servers", name, "enabled" | "command" | "url"] => {
            format!("the MCP server {} no longer starts", quoted(name))
        }
        ["mcp_servers", name, "enabled_tools" | "disabled_tools"] => {
            format!("the MCP server {} offers fewer tools", quoted(name))
        }
        ["mcp_servers", name, ..] => format!("the MCP server {} gets fewer of your variables", quoted(name)),
        _ => format!("{} is now stricter", quoted(&line.key)),
    }
}

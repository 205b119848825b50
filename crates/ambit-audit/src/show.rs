//! A resolved policy as a table of who may do what.

use std::collections::HashSet;
use std::fmt::Display;

use ambit_policy::model::{Key, Permissions, Rule};
use ambit_policy::{List, Policy, SHELL_TOOL, Source, Variables, printable};

use crate::report::table;

/// The base and each rule of `policy`, then those of its ceilings, then the value of every variable.
pub fn show(policy: &Policy, variables: &Variables) -> String {
    let mut text = layer("Policy", policy);
    policy.ceilings().iter().for_each(|ceiling| text += &format!("\n{}", layer("Never more than", ceiling)));
    let mut rows = Vec::new();
    let mut add = |name: &str, values: Vec<String>| {
        let mut values = values.into_iter();
        rows.push(vec![String::new(), format!("${name}"), values.next().unwrap_or("(none)".into())]);
        rows.extend(values.map(|value| vec![String::new(), String::new(), value]));
    };
    // `$SECRETS` stands for more than its values, so a list of those would mislead.
    for (name, paths) in variables.paths.iter().filter(|(name, _)| *name != "SECRETS") {
        add(name, paths.iter().map(|path| path.display().to_string()).collect());
    }
    for (name, hosts) in &variables.hosts {
        add(name, hosts.iter().map(ToString::to_string).collect());
    }
    text + "\nVariables\n" + &table(rows)
}

fn layer(title: &str, policy: &Policy) -> String {
    let description = policy.description().map_or(String::new(), |text| format!(": {text}"));
    let mut text = printable(&format!("{title} {}{description}", policy.name())) + "\n";
    for (rule, permissions) in policy.permission_sets() {
        let places =
            policy.workspaces().iter().map(|at| ("has its workspace in", at.value.to_string(), &at.source));
        let (heading, mut rows) = match rule {
            Some(rule) => (printable(&format!("Rule `{}`", rule.name)), about(rule)),
            None => ("Every call".into(), places.collect()),
        };
        rows.extend(entries(permissions));
        text += &format!("\n{heading}\n");
        let mut last = "";
        text += &table(rows.into_iter().map(|(label, value, source)| {
            let shown = if std::mem::replace(&mut last, label) == label { "" } else { label };
            vec![String::new(), shown.into(), value, source.to_string()]
        }));
    }
    text
}

type TableRow<'a> = (&'static str, String, &'a Source);

fn about(rule: &Rule) -> Vec<TableRow<'_>> {
    let mut rows: Vec<TableRow<'_>> =
        rule.why.iter().map(|why| ("because", why.clone(), &rule.source)).collect();
    if rule.commands.is_none() || rule.tool.as_literal() != Some(SHELL_TOOL) {
        rows.push(("the tool", rule.tool.pieces().join("*"), &rule.source));
    }
    rows.extend(rule.commands.iter().flat_map(|list| list_rows("the command", list)));
    rows.push(("gets the decision", rule.decision.value.to_string(), &rule.decision.source));
    rows
}

fn list_rows<'a>(label: &'static str, list: &'a List<impl Display>) -> Vec<TableRow<'a>> {
    let mut rows = Vec::new();
    for clause in &list.clauses {
        rows.extend(clause.include.iter().map(|entry| (label, entry.value.to_string(), &entry.source)));
        rows.extend(clause.except.iter().map(|entry| (label, format!("!{}", entry.value), &entry.source)));
    }
    // An exception applies to the lines above it, and is repeated in each inherited clause. Show only its last copy.
    let mut seen = HashSet::new();
    rows = rows.into_iter().rev().filter(|(.., source)| seen.insert(*source)).collect();
    rows.reverse();
    rows
}

fn entries(permissions: &Permissions) -> Vec<TableRow<'_>> {
    let mut rows = Vec::new();
    for (key, list) in &permissions.lists {
        let label = match key {
            Key::Read => "may read",
            Key::Write => "may write",
            Key::Deny => "may not read",
            Key::DenyWrite => "may not write",
            Key::Mask => "may read masked",
            Key::Connect => "may connect to",
            Key::DenyConnect => "may not connect to",
            Key::Private => "may resolve privately",
            Key::Sockets => "may use the socket",
            Key::Forward => "may connect directly to",
            Key::Publish => "may publish the port",
            Key::Http => "may request",
            Key::Search => "may search the web",
            Key::Sign => "may sign for",
            Key::GpgSign => "may sign with gpg for",
            Key::Login => "may log in to",
            Key::GitSettings => "may configure",
            Key::Pass => "gets the variable",
            Key::PrivatePaths => "closes the network by reading",
            Key::PrivateTools => "closes the network by calling",
            Key::PrivateHosts => "may then still reach",
            Key::Record => "has its reads recorded in",
        };
        rows.extend(list_rows(label, list));
    }
    for (name, set) in &permissions.set {
        rows.push(("runs with", format!("{name}={}", set.value), &set.source));
    }
    rows.extend(permissions.limits.iter().map(|(limit, amount)| {
        ("is limited to", format!("{} {}", limit.name(), limit.show(amount.value)), &amount.source)
    }));
    rows
}

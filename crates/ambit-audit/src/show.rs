//! A resolved policy as a table of who may do what.

use std::collections::HashSet;

use ambit_policy::model::{Key, Permissions, Rule};
use ambit_policy::{Policy, SHELL_TOOL, Source, Variables, printable};

use crate::encode::permission_sets;
use crate::report::table;

/// The base and each rule of `policy`, then those of its ceilings, then the value of every variable.
pub fn show(policy: &Policy, variables: &Variables) -> String {
    let mut text = layer("Policy", policy);
    policy.ceilings().iter().for_each(|ceiling| text += &format!("\n{}", layer("Never more than", ceiling)));
    let paths = variables
        .paths
        .iter()
        .map(|(name, paths)| (name, paths.iter().map(|p| p.display().to_string()).collect()));
    let hosts =
        variables.hosts.iter().map(|(name, hosts)| (name, hosts.iter().map(ToString::to_string).collect()));
    let mut rows = Vec::new();
    for (name, mut values) in paths.chain(hosts).collect::<Vec<(_, Vec<String>)>>() {
        if values.is_empty() {
            values.push("(none)".into());
        }
        let label = |index| if index == 0 { format!("${name}") } else { String::new() };
        rows.extend(
            values.into_iter().enumerate().map(|(index, value)| vec![String::new(), label(index), value]),
        );
    }
    text + "\nVariables\n" + &table(rows)
}

fn layer(title: &str, policy: &Policy) -> String {
    let description = policy.description().map_or(String::new(), |text| format!(": {text}"));
    let mut text = printable(&format!("{title} {}{description}", policy.name())) + "\n";
    for (rule, permissions) in permission_sets(policy) {
        let mut rows = rule.map_or_else(Vec::new, about);
        if rule.is_none() {
            rows.extend(
                policy
                    .workspaces()
                    .iter()
                    .map(|place| ("has its workspace in", place.value.to_string(), &place.source)),
            );
        }
        rows.extend(entries(permissions));
        text += &format!(
            "\n{}\n",
            rule.map_or("Every call".into(), |rule| printable(&format!("Rule `{}`", rule.name)))
        );
        let mut last = "";
        text += &table(rows.into_iter().map(|(label, value, source)| {
            let shown = if std::mem::replace(&mut last, label) == label { "" } else { label };
            vec![String::new(), shown.into(), value, source.to_string()]
        }));
    }
    text
}

type Row<'a> = (&'static str, String, &'a Source);

fn about(rule: &Rule) -> Vec<Row<'_>> {
    let mut rows: Vec<Row<'_>> = rule.why.iter().map(|why| ("because", why.clone(), &rule.source)).collect();
    if rule.commands.is_none() || rule.tool.as_literal() != Some(SHELL_TOOL) {
        rows.push(("the tool", rule.tool.pieces().join("*"), &rule.source));
    }
    for clause in rule.commands.iter().flat_map(|list| &list.clauses) {
        rows.extend(
            clause.include.iter().map(|entry| ("the command", entry.value.to_string(), &entry.source)),
        );
        rows.extend(
            clause.except.iter().map(|entry| ("the command", format!("!{}", entry.value), &entry.source)),
        );
    }
    rows.push(("gets the decision", rule.decision.value.to_string(), &rule.decision.source));
    rows
}

fn entries(permissions: &Permissions) -> Vec<Row<'_>> {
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
            Key::Sign => "may sign for",
            Key::Login => "may log in to",
            Key::GitSettings => "may configure",
            Key::Pass => "gets the variable",
        };
        // An exception applies to the lines above it, and is repeated in each inherited clause. Show only its last
        // copy.
        let lines = list.clauses.iter().flat_map(|clause| {
            clause
                .include
                .iter()
                .map(|entry| ("", entry))
                .chain(clause.except.iter().map(|entry| ("!", entry)))
        });
        let mut seen = HashSet::new();
        let kept: Vec<_> = lines.rev().filter(|(_, entry)| seen.insert(&entry.source)).collect();
        rows.extend(
            kept.into_iter()
                .rev()
                .map(|(sign, entry)| (label, format!("{sign}{}", entry.value), &entry.source)),
        );
    }
    rows.extend(
        permissions.set.iter().map(|(name, set)| ("runs with", format!("{name}={}", set.value), &set.source)),
    );
    rows.extend(permissions.limits.iter().map(|(limit, amount)| {
        ("is limited to", format!("{} {}", limit.name(), limit.show(amount.value)), &amount.source)
    }));
    rows
}

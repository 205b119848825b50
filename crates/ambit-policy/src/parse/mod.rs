//! Parses one policy file, ignoring the files that it extends.

mod http;
mod reader;

use std::collections::BTreeMap;
use std::sync::Arc;

use toml::de::DeTable;

use self::reader::{TomlReader, scalar};
use crate::error::{invalid, suggestion};
use crate::model::{
    self, Command, Decision, Key, Limit, PathExpr, Pattern, Permissions, Probe, Rule, Template, Test,
};
use crate::{Diagnostic, Error, List, SHELL_TOOL, Source, Sourced};

const VERSION: u64 = 1;
const TOP_KEYS: &[&str] = &[
    "version",
    "description",
    "extends",
    "fs",
    "net",
    "ssh",
    "gpg",
    "git",
    "env",
    "limits",
    "private",
    "record",
    "rule",
    "test",
    "waive",
    "ceiling",
];
const RULE_KEYS: &[&str] = &[
    "name", "why", "tool", "command", "decision", "fs", "net", "ssh", "gpg", "git", "env", "limits", "waive",
];
const TEST_KEYS: &[&str] = &["name", "tool", "command", "can", "cannot", "decision"];

#[derive(Default)]
pub struct Document {
    pub description: Option<String>,
    pub extends: Vec<Sourced<String>>,
    pub permissions: Permissions,
    pub rules: Vec<Rule>,
    pub tests: Vec<Test>,
    pub waivers: BTreeMap<String, Sourced<String>>,
    pub workspaces: Vec<Sourced<PathExpr>>,
}

/// Decodes UTF-8, or UTF-16 with a byte order mark.
pub fn decode(name: &Arc<str>, bytes: &[u8]) -> Result<String, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let source = TomlReader::new(name.clone(), &text).source(text.find('\u{fffd}').unwrap_or(0));
        return Err(invalid("this file is not UTF-8", "save it as UTF-8").at(&source, &text).into());
    }
    // A lone CR among LFs is left for the parser to refuse. A viewer may not show it as a line break, so it could
    // hide a grant inside a comment.
    Ok(if text.contains('\n') { text.into_owned() } else { text.replace('\r', "\n") })
}

pub fn parse(name: &Arc<str>, text: &str) -> Result<Document, Error> {
    let reader = TomlReader::new(name.clone(), text);
    let document = match DeTable::parse(text) {
        // An empty file is more likely truncated than meant to refuse everything.
        Ok(top) if top.get_ref().is_empty() => {
            let help = format!("start it with `version = {VERSION}` and `extends = [\"workspace\"]`");
            reader.fault(&reader.source(0), invalid("this policy is empty", help));
            Document::default()
        }
        // The keys of another version may mean anything, so do not report errors in them.
        Ok(top) if !has_known_version(&reader, top.get_ref()) => Document::default(),
        Ok(top) => document(&reader, top.get_ref()),
        Err(error) => {
            let source = reader.source(error.span().map_or(0, |span| span.start));
            let line = text.lines().nth(source.line as usize - 1).unwrap_or("");
            let help = match error.message().starts_with("duplicate key") {
                true => "each key and table is given once: add the entries where it already is",
                false => syntax_help(line),
            };
            reader.fault(&source, invalid(format!("not valid TOML: {}", error.message()), help));
            Document::default()
        }
    };
    reader.finish(document)
}

fn syntax_help(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{3000}']) {
        "this line holds a special space: use a plain one"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the file"
    } else if line.contains('\\') {
        "write `/` between folders: `\\` starts an escape"
    } else {
        "strings take quotes, and a list is `[\"a\", \"b\"]`"
    }
}

fn has_known_version(reader: &TomlReader<'_>, top: &DeTable<'_>) -> bool {
    let Some(value) = top.get("version") else { return true };
    let problem = match scalar(value).and_then(|text| text.trim().parse::<u64>().ok()) {
        Some(VERSION) => return true,
        Some(newer @ 2..) => invalid(
            format!("this policy has version {newer}, and this ambit reads version {VERSION}"),
            format!("upgrade ambit, or write the policy for `version = {VERSION}`"),
        ),
        _ => invalid("this is not a version of the policy format", format!("write `version = {VERSION}`")),
    };
    reader.fault(&reader.place(value), problem);
    false
}

fn document(reader: &TomlReader<'_>, top: &DeTable<'_>) -> Document {
    reader.check_keys(top, "in a policy", TOP_KEYS);
    Document {
        description: reader.text(top, "description"),
        extends: reader.list(top, "extends", |name| Ok(name.to_owned())),
        permissions: permissions(reader, top),
        rules: reader.tables(top, "rule", rule),
        tests: reader.tables(top, "test", test),
        waivers: waivers(reader, top),
        workspaces: reader.table(top, "ceiling").map_or_else(Vec::new, |table| {
            reader.check_keys(table, "in `ceiling`", &["workspace"]);
            reader.list(table, "workspace", workspace_place)
        }),
    }
}

/// Help for a key that exists, but not where it was found.
fn misplaced_key_help(name: &str) -> Option<String> {
    let lists = Key::ALL.iter().filter(|key| key.name().1 == name).map(|key| format!("`{key}`"));
    let limits = Limit::ALL.iter().filter(|limit| limit.name() == name).map(|_| format!("`limits.{name}`"));
    let homes: Vec<String> = lists.chain(limits).collect();
    if TOP_KEYS.contains(&name) {
        return Some(move_up(name));
    }
    (!homes.is_empty()).then(|| format!("did you mean {}?", homes.join(" or ")))
}

fn move_up(name: &str) -> String {
    format!("move `{name}` above the first `[table]` line, as a line belongs to the table before it")
}

fn workspace_place(text: &str) -> Result<PathExpr, Diagnostic> {
    match Pattern::parse(Key::Read, text)? {
        Pattern::Path(path) if matches!(path.root, None | Some("HOME")) => Ok(path),
        _ => Err(invalid("a place for workspaces must start at `/` or `~`", "write, say, \"~/src\"")),
    }
}

fn permissions(reader: &TomlReader<'_>, parent: &DeTable<'_>) -> Permissions {
    let mut permissions = Permissions::default();
    for name in ["fs", "net", "ssh", "gpg", "git", "env", "private", "record"] {
        let Some(table) = reader.table(parent, name) else { continue };
        let keys = Key::ALL.iter().filter(|key| key.name().0 == name);
        let known: Vec<&str> =
            keys.clone().map(|key| key.name().1).chain((name == "env").then_some("set")).collect();
        reader.check_keys(table, &format!("in `{name}`"), &known);
        for &key in keys {
            let mut clauses = match key {
                Key::Http => reader.tables(table, "net.http", http::clause).into_iter().flatten().collect(),
                _ => vec![reader.clause(table, key.name().1, |text| Pattern::parse(key, text))],
            };
            clauses.retain(|clause| !clause.include.is_empty() || !clause.except.is_empty());
            if !clauses.is_empty() {
                permissions.lists.insert(key, List { clauses });
            }
        }
        if name == "env" {
            permissions.set = reader.table(table, "set").map(|set| settings(reader, set)).unwrap_or_default();
        }
    }
    if let Some(table) = reader.table(parent, "limits") {
        reader.check_keys(table, "in `limits`", &Vec::from_iter(Limit::ALL.iter().map(|limit| limit.name())));
        for &limit in Limit::ALL {
            let Some(value) = table.get(limit.name()) else { continue };
            let Some(text) = scalar(value) else {
                reader.mistyped(value, "an amount", "write, say, \"10m\", \"8GiB\" or 1024");
                continue;
            };
            let amount = reader.placed(value, limit.parse(text.trim()));
            permissions.limits.extend(amount.map(|amount| (limit, amount)));
        }
    }
    permissions
}

fn settings(reader: &TomlReader<'_>, table: &DeTable<'_>) -> BTreeMap<String, Sourced<Template>> {
    let mut set = BTreeMap::new();
    for (key, value) in table {
        let name = key.get_ref();
        if name.is_empty() || name.contains(|c: char| c.is_control() || "=*$ ".contains(c)) {
            reader.reject(key, format!("`{name}` is not the name of a variable"), "write, say, `CI = \"1\"`");
        } else if let Some(text) = scalar(value) {
            set.extend(reader.placed(value, Template::parse(&text)).map(|value| (name.to_string(), value)));
        } else if TOP_KEYS.contains(&name.as_ref()) {
            reader.mistyped(value, "a string", &move_up(name));
        } else {
            reader.mistyped(value, "a string", "put the value in quotes");
        }
    }
    set
}

fn waivers(reader: &TomlReader<'_>, parent: &DeTable<'_>) -> BTreeMap<String, Sourced<String>> {
    let reason = |text: &str| match text {
        "" => Err(invalid("a waiver needs a reason", "say why this is safe here")),
        _ => Ok(text.to_owned()),
    };
    let entries = reader.table(parent, "waive").into_iter().flatten();
    entries
        .filter_map(|(lint, value)| Some((lint.get_ref().to_string(), reader.parsed(value, reason)?)))
        .collect()
}

fn decision(reader: &TomlReader<'_>, table: &DeTable<'_>) -> Option<Sourced<Decision>> {
    reader.parsed(table.get("decision")?, |word| {
        let found = Decision::ALL.into_iter().find(|decision| decision.name().eq_ignore_ascii_case(word));
        let help = || suggestion(word, &Decision::ALL.map(Decision::name));
        found.ok_or_else(|| invalid(format!("unknown decision `{word}`"), help()))
    })
}

fn tool(reader: &TomlReader<'_>, table: &DeTable<'_>) -> String {
    let name = |text: &str| model::check_size(text).map(|()| text.to_owned());
    let tool = table.get("tool").and_then(|value| reader.parsed(value, name));
    tool.map_or(SHELL_TOOL.into(), |tool| tool.value)
}

fn rule(reader: &TomlReader<'_>, table: &DeTable<'_>, source: Source) -> Rule {
    reader.check_keys(table, "in a rule", RULE_KEYS);
    let tool = tool(reader, table);
    let commands =
        table.get("command").map(|_| List { clauses: vec![reader.clause(table, "command", Command::parse)] });
    let first_command =
        commands.iter().flat_map(List::entries).next().map(|command| command.value.to_string());
    let decision =
        decision(reader, table).unwrap_or(Sourced { value: Decision::Allow, source: source.clone() });
    let permissions = permissions(reader, table);
    if let (Decision::Forbid, Some((key, entry))) = (decision.value, permissions.grants().next()) {
        let help = format!("remove `{key}`, or write `decision = \"ask\"`");
        reader.fault(&entry.source, invalid("a rule that forbids takes no grants", help));
    }
    Rule {
        name: reader.text(table, "name").or(first_command).unwrap_or_else(|| tool.clone()),
        why: reader.text(table, "why"),
        source,
        tool: model::word_glob(&tool),
        commands,
        decision,
        permissions,
        waivers: waivers(reader, table),
        ancestry: Arc::new([]),
    }
}

fn test(reader: &TomlReader<'_>, table: &DeTable<'_>, source: Source) -> Test {
    reader.check_keys(table, "in a test", TEST_KEYS);
    if !["can", "cannot", "decision"].iter().any(|key| table.contains_key(*key)) {
        reader.fault(&source, invalid("this test checks nothing", "give it `can`, `cannot` or `decision`"));
    }
    let mut commands = reader.list(table, "command", model::words).into_iter();
    let words = commands.next().map(|command| command.value).unwrap_or_default();
    if let Some(second) = commands.next() {
        reader.fault(&second.source, invalid("a test has one command", "write a test for each"));
    }
    Test {
        name: reader.text(table, "name").unwrap_or_else(|| format!("the test on line {}", source.line)),
        source,
        tool: tool(reader, table),
        words,
        can: reader.list(table, "can", Probe::parse),
        cannot: reader.list(table, "cannot", Probe::parse),
        decision: decision(reader, table),
    }
}

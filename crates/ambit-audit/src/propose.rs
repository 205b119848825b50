//! Proposes the smallest readable rule that would have allowed what a command was refused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ambit_policy::model::Key;
use ambit_policy::{Access, HostPattern, SHELL_TOOL, Variables, printable};

use crate::command_line;
use crate::lint::INTERPRETERS;

/// This many files in one folder are replaced by the folder.
const SIBLINGS: usize = 3;

/// Folders under the home folder that hold the files of many programs, and so are never proposed whole.
const SHARED: &[&str] = &[".cache", ".config", ".local", ".local/share", ".local/state", "Library"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proposal {
    tool: String,
    commands: BTreeSet<String>,
    paths: BTreeMap<Key, BTreeSet<PathBuf>>,
    hosts: BTreeMap<Key, BTreeSet<String>>,
}

impl Proposal {
    /// A rule for these commands of `tool`; with none, for all its calls. A program's path is absolute.
    pub fn new(tool: &str, commands: &[Vec<String>], variables: &Variables) -> Self {
        let commands = commands.iter().map(|words| leading_words(words, variables)).collect();
        Self { tool: tool.to_owned(), commands, ..Self::default() }
    }

    /// A rule whose `command` has these entries, as a policy spells them.
    pub fn for_patterns(tool: &str, commands: BTreeSet<String>) -> Self {
        Self { tool: tool.to_owned(), commands, ..Self::default() }
    }

    pub fn commands(&self) -> impl Iterator<Item = &String> {
        self.commands.iter()
    }

    pub fn is_for_same_calls(&self, other: &Self) -> bool {
        (&self.tool, &self.commands) == (&other.tool, &other.commands)
    }

    /// Makes it grant `access`, and says what that is, as in `read ~/notes`. `None` for a kind that is never proposed.
    pub fn add(
        &mut self,
        access: Access<'_>,
        is_present: fn(&Path) -> bool,
        variables: &Variables,
    ) -> Option<String> {
        let (key, verb, path) = match access {
            Access::Read(path) => (Key::Read, "read", path),
            Access::Write(path) => (Key::Write, "write", path),
            Access::Socket(path) => (Key::Sockets, "connect to", path),
            Access::Connect(host, port) => return Some(self.add_host(Key::Connect, host, port)),
            Access::ConnectPrivate(host, port) => {
                return Some(self.add_host(Key::Private, host, port) + " at a private address");
            }
            _ => return None,
        };
        self.add_path(key, path, is_present(path), variables);
        Some(format!("{verb} {}", variables.spell(path)))
    }

    fn add_host(&mut self, key: Key, host: &str, port: u16) -> String {
        let target = HostPattern { host: host.into(), port: Some(port) };
        self.hosts.entry(key).or_default().insert(target.to_string());
        format!("connect to {target}")
    }

    /// Adds a path, or its folder where that is better. A write to a path that does not exist needs the folder,
    /// because the kernel can grant only what exists.
    fn add_path(&mut self, key: Key, path: &Path, exists: bool, variables: &Variables) {
        let folder =
            path.parent().filter(|folder| key != Key::Sockets && !is_shared_folder(folder, variables));
        let paths = self.paths.entry(key).or_default();
        let siblings = 1 + paths.iter().filter(|other| *other != path && other.parent() == folder).count();
        let path = folder.filter(|_| siblings >= SIBLINGS || (key == Key::Write && !exists)).unwrap_or(path);
        if !paths.iter().any(|other| path.starts_with(other)) {
            paths.retain(|other| !other.starts_with(path));
            paths.insert(path.to_owned());
        }
        // Writing implies reading.
        let written = self.paths.get(&Key::Write).cloned().unwrap_or_default();
        let read = self.paths.entry(Key::Read).or_default();
        read.retain(|read| !written.iter().any(|write| read.starts_with(write)));
        self.paths.retain(|_, paths| !paths.is_empty());
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.values().flatten().map(PathBuf::as_path)
    }

    pub fn text(&self, why: &str, variables: &Variables) -> String {
        let list = |key: &str, values: Vec<String>| {
            format!("{key} = [{}]\n", values.iter().map(|value| quote(value)).collect::<Vec<_>>().join(", "))
        };
        let name = self.commands.iter().find(|command| !command.starts_with('!')).unwrap_or(&self.tool);
        let mut text = format!("[[rule]]\nname = {}\nwhy = {}\n", quote(name), quote(why));
        text.extend((self.tool != SHELL_TOOL).then(|| format!("tool = {}\n", quote(&self.tool))));
        if !self.commands.is_empty() {
            text += &list("command", self.commands.iter().cloned().collect());
        }
        for (key, paths) in &self.paths {
            text += &list(&key.to_string(), paths.iter().map(|path| variables.spell(path)).collect());
        }
        for (key, hosts) in &self.hosts {
            text += &list(&key.to_string(), hosts.iter().cloned().collect());
        }
        text
    }
}

/// Appends `rule` to `policy`, using the policy's line endings.
pub fn add_rule(policy: &str, rule: &str) -> String {
    let gap = if policy.is_empty() || policy.ends_with('\n') { "\n" } else { "\n\n" };
    let addition = format!("{gap}{rule}");
    policy.to_owned() + &if policy.contains("\r\n") { addition.replace('\n', "\r\n") } else { addition }
}

/// Whether `folder` holds the files of many programs or projects, so that granting it would grant too much.
pub fn is_shared_folder(folder: &Path, variables: &Variables) -> bool {
    let holds = |name| variables.path(name).is_some_and(|inner| inner.starts_with(folder));
    let below_home = variables.path("HOME").and_then(|home| folder.strip_prefix(home).ok());
    match below_home {
        _ if holds("HOME") || holds("WORKSPACE") => true,
        Some(rest) => SHARED.iter().any(|shared| rest == Path::new(shared)),
        // `/var/lib` and `/usr/local`, but not `/srv/data`.
        None if folder.starts_with("/var") || folder.starts_with("/usr") => folder.iter().count() <= 3,
        None => folder.iter().count() <= 2,
    }
}

/// The program and its subcommands. For an interpreter, every word up to and including its script.
pub fn leading_words(words: &[String], variables: &Variables) -> String {
    let Some((program, rest)) = words.split_first() else { return String::new() };
    let name = program.rsplit('/').next().unwrap_or(program);
    let is_subcommand = |word: &&String| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let count = if INTERPRETERS.iter().any(|known| ambit_policy::Glob::new(known).matches(name.as_bytes())) {
        rest.iter().position(|word| !word.starts_with('-')).map_or(rest.len(), |at| at + 1)
    } else {
        // Most subcommands are followed by an operand, but these are followed by another command.
        let has_second =
            matches!(rest.first().map(String::as_str), Some("run" | "exec" | "mod" | "pip" | "compose"));
        rest.iter().take(if has_second { 2 } else { 1 }).take_while(is_subcommand).count()
    };
    let program = if program.contains('/') { variables.spell(Path::new(program)) } else { program.clone() };
    command_line(&[&[program], &rest[..count]].concat())
}

/// A TOML string that is also safe to print.
pub fn quote(text: &str) -> String {
    let escaped = |character: char| match character.to_string() {
        text if text == "\"" || text == "\\" => format!("\\{text}"),
        text if printable(&text) != text => format!("\\U{:08X}", u32::from(character)),
        text => text,
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

//! Importing other agents' settings: what each would add to ambit's files, and which the user has already seen.

mod denies;
mod mcp;
mod personal;
mod project_file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ambit_config::import::{FromCodex, read_text};
use ambit_config::{Config, DEFAULT_POLICY, PROJECT_FILE};
use ambit_sandbox::Host;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::project_file::ProjectFile;
use crate::authority::files::{self, REPOSITORY_POLICY};
use crate::authority::settings;
use crate::detect::detect;
use crate::error::Result;
use crate::paths::short;
use crate::state_file;

const RECORD: &str = "imports.json";
const MCP_FILE: &str = ".mcp.json";
const CLAUDE_FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

/// Gives the built-in policies that a workspace's first policy should extend, besides the default.
pub type AddOns = fn(&Path) -> Vec<&'static str>;

/// What one of ambit's files would gain from another agent's.
pub struct Import {
    state: PathBuf,
    sources: Vec<SourceFile>,
    change: Change,
    /// A sentence for each thing that is not imported.
    left_out: Vec<String>,
}

enum Change {
    None,
    User(FromCodex),
    Project(ProjectFile),
}

struct SourceFile {
    /// The file, as a person would look for it.
    name: String,
    path: PathBuf,
    /// The part of it that ambit looks at, or why it cannot be read.
    content: Result<Value, String>,
}

/// The hash of what each file held when the user last decided on it, by its path.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    seen: BTreeMap<String, String>,
}

fn codex_home(host: &Host) -> PathBuf {
    std::env::var_os("CODEX_HOME")
        .filter(|path| !path.is_empty())
        .map_or(host.home().join(".codex"), PathBuf::from)
}

impl SourceFile {
    /// The user's own files that are only named. The content of each is the list of what is left out.
    fn personal(host: &Host) -> Vec<Self> {
        let found = personal::left_out(&codex_home(host), &host.home().join(".claude"), host.state());
        found
            .into_iter()
            .map(|(path, notes)| Self { name: short(&path), path, content: Ok(notes.into()) })
            .collect()
    }

    /// The value at `pointer` in a JSON file of the workspace, if it holds anything.
    fn json(workspace: &Path, name: &str, pointer: &str) -> Option<Self> {
        let path = Some(workspace.join(name)).filter(|path| path.exists())?;
        let read = || {
            // This refuses a link to a file that may hold secrets.
            let text = read_text(&files::read(&path).map_err(|error| error.to_string())?.0);
            let text = text.map_err(|error| error.message)?.filter(|text| !text.trim().is_empty());
            let json = serde_json::from_str::<Value>(text.as_deref().unwrap_or("{}"));
            let json = json.map_err(|error| format!("line {} is not valid JSON", error.line()))?;
            Ok(json.pointer(pointer).cloned().unwrap_or_default())
        };
        let content = read();
        let is_empty = matches!(&content, Ok(value) if ["null", "[]", "{}"].contains(&&*value.to_string()));
        (!is_empty).then(|| Self { name: name.into(), path, content })
    }

    /// Codex rewrites its config as it runs, so a change to that file does not count as news.
    fn codex(host: &Host) -> Option<Self> {
        let path = Some(codex_home(host).join("config.toml")).filter(|path| path.exists())?;
        Some(Self { name: short(&path), path, content: Ok(Value::Null) })
    }

    fn entry(&self) -> (String, String) {
        let content = self.content.as_ref().map_or_else(String::clone, Value::to_string);
        (self.path.to_string_lossy().into(), blake3::hash(content.as_bytes()).to_string())
    }
}

impl Import {
    /// All that could be imported here.
    pub fn all(folder: &Path, add_ons: AddOns) -> Result<Vec<Self>> {
        Self::find(&detect(folder)?.0, None, add_ons, true, false)
    }

    /// The imports from files that the user has not yet decided on as they are now.
    pub fn new_ones(folder: &Path, add_ons: AddOns) -> Result<Vec<Self>> {
        Self::find(&detect(folder)?.0, None, add_ons, true, true)
    }

    fn find(
        host: &Host,
        config: Option<&Config>,
        add_ons: AddOns,
        with_codex: bool,
        only_new: bool,
    ) -> Result<Vec<Self>> {
        let (workspace, state) = (host.checkout(), host.state());
        let mut groups: [Vec<SourceFile>; 4] = [
            with_codex.then(|| SourceFile::codex(host)).flatten().into_iter().collect(),
            SourceFile::json(workspace, MCP_FILE, "/mcpServers").into_iter().collect(),
            CLAUDE_FILES
                .iter()
                .filter_map(|name| SourceFile::json(workspace, name, "/permissions/deny"))
                .collect(),
            if with_codex { SourceFile::personal(host) } else { Vec::new() },
        ];
        if only_new && groups.iter().any(|group| !group.is_empty()) {
            let Record { seen } = state_file::read(&state.join(RECORD))?;
            let is_new = |(path, hash): (String, String)| seen.get(&path) != Some(&hash);
            groups.iter_mut().for_each(|group| group.retain(|source| is_new(source.entry())));
        }
        let [codex, servers, denies, personal] = groups.map(|sources| {
            let unread = sources
                .iter()
                .filter_map(|it| Some(format!("all of {}: {}", it.name, it.content.as_ref().err()?)));
            let left_out = unread.collect();
            (!sources.is_empty()).then(|| Self {
                state: state.into(),
                sources,
                change: Change::None,
                left_out,
            })
        });
        let codex = codex.map(|import| import.of_codex(host));
        let servers = servers.map(|import| import.of_project(workspace, PROJECT_FILE, "", mcp::with_servers));
        let denies = denies.map(|import| {
            let config = config.cloned().map_or_else(|| settings::load(None, &Default::default()), Ok)?;
            // A new policy file takes the place of the default policy, so it must start from that.
            let is_read_only = matches!(codex.as_ref().map(|codex| &codex.change), Some(Change::User(codex))
                if codex.settings.iter().any(|(key, value)| *key == ["sandbox_mode"] && value == "read-only"));
            let base = if is_read_only { "read-only" } else { config.selection.default_policy() };
            let more = if base == DEFAULT_POLICY { add_ons(workspace) } else { Vec::new() };
            let parents: Vec<_> = [base].into_iter().chain(more).map(ambit_audit::quote).collect();
            let start = format!("version = 1\nextends = [{}]\n", parents.join(", "));
            Result::<_>::Ok(import.of_project(workspace, REPOSITORY_POLICY, &start, denies::with_denies))
        });
        let personal = personal.map(|mut import| {
            let notes = import.sources.iter().filter_map(|it| it.content.as_ref().ok()?.as_array()).flatten();
            import.left_out.extend(notes.filter_map(Value::as_str).map(String::from));
            import
        });
        let all = [codex, servers, denies.transpose()?, personal].into_iter().flatten();
        Ok(all.filter(|import| import.has_changes() || !import.left_out.is_empty()).collect())
    }

    fn of_codex(mut self, host: &Host) -> Self {
        match FromCodex::read(&self.sources[0].path, host.home(), host.state()) {
            Ok(mut codex) => {
                self.left_out.append(&mut codex.left_out);
                let has_login = self.sources[0].path.with_file_name("auth.json").exists();
                self.left_out.extend(
                    has_login.then(|| "the login in auth.json; `ambit login` stores an API key".into()),
                );
                self.change = if codex.settings.is_empty() { Change::None } else { Change::User(codex) };
            }
            Err(error) => self.left_out.push(format!("all of it: {error}")),
        }
        self
    }

    /// `add` takes the target's text and a source's content, and gives the new text.
    fn of_project(
        mut self,
        workspace: &Path,
        target: &'static str,
        start: &str,
        add: fn(String, &Value, &mut Vec<String>) -> Result<String, String>,
    ) -> Self {
        let mut contents = self.sources.iter().filter_map(|source| source.content.as_ref().ok());
        let change = |text| contents.try_fold(text, |text, content| add(text, content, &mut self.left_out));
        match ProjectFile::changed(workspace, target, start, change) {
            Ok(file) => self.change = file.map_or(Change::None, Change::Project),
            Err(why) => self.left_out.push(format!("all of it, since {target} cannot be changed: {why}")),
        }
        self
    }

    /// Whether accepting it would change a file. If not, it only says what is left out.
    pub fn has_changes(&self) -> bool {
        !matches!(self.change, Change::None)
    }

    /// The files that it comes from.
    pub fn sources(&self) -> String {
        let names: Vec<_> = self.sources.iter().map(|source| source.name.as_str()).collect();
        names.join(if names.len() > 2 { ", " } else { " and " })
    }

    /// A heading, the diff, and what is left out. The lines are not escaped.
    pub fn lines(&self) -> Vec<String> {
        let (sources, own) = (self.sources(), short(&self.state.join("config.toml")));
        let mut lines = match &self.change {
            Change::None => vec![format!("From {sources}, nothing can be imported.")],
            Change::User(codex) => {
                let added = codex.lines().into_iter().map(|line| format!("+ {line}"));
                [format!("From {sources} into {own}:")].into_iter().chain(added).collect()
            }
            Change::Project(file) => {
                [format!("From {sources} into {}:", file.name)].into_iter().chain(file.diff()).collect()
            }
        };
        if matches!(&self.change, Change::Project(file) if file.name == PROJECT_FILE) {
            lines.push("A command runs in the sandbox. Each server gets the variables that it names.".into());
        }
        lines.extend(self.left_out.iter().map(|what| format!("Left out: {what}")));
        lines
    }

    /// Makes exactly the change that was shown, and returns a note for the user.
    pub fn accept(self) -> Result<Option<String>> {
        let rest = match &self.change {
            Change::None => None,
            Change::User(codex) => codex.write(&self.state).map(|()| Some(""))?,
            Change::Project(file) if file.write()? => Some(""),
            Change::Project(_) => {
                Some(" The other changes in .ambit wait for `ambit trust`, and so does this one.")
            }
        };
        let note = rest.map(|rest| format!("Imported {}.{rest}", self.sources()));
        self.decline().map(|()| note)
    }

    /// Notes that the user has seen these files, so that ambit says no more of them until they change.
    pub fn decline(self) -> Result<()> {
        let entries = self.sources.iter().map(SourceFile::entry);
        state_file::update(&self.state.join(RECORD), |record: &mut Record| record.seen.extend(entries))
    }
}

/// A warning if a run would ignore another agent's settings, and the user has not decided on them.
pub(crate) fn reminder(host: &Host, config: &Config) -> Option<String> {
    // Someone who has written a config for ambit does not expect a script to read Codex's.
    let imports = match Import::find(host, Some(config), |_| Vec::new(), config.files.is_empty(), true) {
        Ok(imports) => Some(imports).filter(|imports| !imports.is_empty())?,
        Err(error) => return Some(error.to_string()),
    };
    let sources = imports.iter().map(Import::sources).collect::<Vec<_>>().join(", ");
    Some(format!(
        "ambit does not read {sources}; `ambit import` shows what it can take, and `--decline` ends this warning"
    ))
}

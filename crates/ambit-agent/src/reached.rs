//! The instructions of the folders that a turn's calls reach, beyond those that it starts with.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use ambit_prompt::folder_instructions;
use ambit_protocol::{BYTES_PER_TOKEN, Fact, ToolCall};
use ambit_secrets::Secrets;
use serde_json::Value;

use crate::agents_md::{has_instructions, of_folders};
use crate::arguments::fields;
use crate::extensions::CurrentGrant;
use crate::{Folders, Setup, capacity};

/// How many words of a script are tried as paths.
const MAX_WORDS: usize = 64;

/// What these folders hold was written by others, so it must not become instructions.
const FOREIGN: [&str; 7] =
    [".git", "bower_components", "dist-packages", "node_modules", "site-packages", "third_party", "vendor"];

pub(crate) struct Reached {
    folders: Folders,
    fallbacks: Vec<String>,
    max_bytes: usize,
    visible: Option<CurrentGrant>,
    secrets: Secrets,
    /// The paths that the running calls name, by the index of the call.
    named: HashMap<usize, Vec<PathBuf>>,
    /// The message for each folder that has been looked at in this turn, if it has one.
    messages: HashMap<PathBuf, Option<String>>,
}

impl Reached {
    pub fn new(setup: &Setup) -> Self {
        let Setup { folders, config, model, extensions, .. } = setup;
        // No compaction makes room for the message, so it may take only a small part of the window.
        let tokens =
            usize::try_from(capacity(config, model.context_window).window / 10).unwrap_or(usize::MAX);
        Self {
            folders: folders.clone(),
            fallbacks: config.project_doc_fallback_filenames.clone(),
            max_bytes: config.project_doc_max_bytes.min(tokens.saturating_mul(BYTES_PER_TOKEN)),
            visible: extensions.visible.clone(),
            secrets: setup.secrets(),
            named: HashMap::new(),
            messages: HashMap::new(),
        }
    }

    pub fn call_started(&mut self, index: usize, call: &ToolCall) {
        self.named.insert(index, paths(call, &self.folders.cwd));
    }

    /// The messages for the folders that a call has worked in, outer folders first.
    pub fn call_ended(&mut self, index: usize, facts: &[Fact], warn: &mut dyn FnMut(String)) -> Vec<String> {
        let changed = facts.iter().filter_map(|fact| match fact {
            Fact::File(change) => Path::new(&change.path).parent().map(Path::to_owned),
            _ => None,
        });
        let named: BTreeSet<_> = self.named.remove(&index).into_iter().flatten().chain(changed).collect();
        let Folders { cwd, workspace, .. } = &self.folders;
        let mut folders = BTreeSet::new();
        for path in
            named.iter().filter(|path| *path != cwd && path.exists()).flat_map(|path| path.canonicalize())
        {
            let Ok(within) = path.strip_prefix(workspace) else { continue };
            let own: PathBuf =
                within.iter().take_while(|name| !FOREIGN.iter().any(|foreign| name == foreign)).collect();
            // The turn began with the instructions of the current folder and those above it.
            let chain = own.ancestors().map(|folder| workspace.join(folder));
            folders.extend(chain.filter(|folder| !cwd.starts_with(folder)));
        }
        folders.into_iter().filter_map(|folder| self.message(folder, warn)).collect()
    }

    fn message(&mut self, folder: PathBuf, warn: &mut dyn FnMut(String)) -> Option<String> {
        let visible = self.visible.as_ref().filter(|_| self.max_bytes > 0)?;
        let read = |folder: &PathBuf| {
            // The grant must know the secrets of this moment, because a call may just have made a link to one.
            let grant = has_instructions(folder, &self.fallbacks).then(|| visible())?;
            let (workspace, secrets) = (&self.folders.workspace, &self.secrets);
            let files =
                of_folders(&[folder], workspace, &self.fallbacks, self.max_bytes, &grant, secrets, warn);
            folder_instructions(&folder.to_string_lossy(), &files)
        };
        self.messages.entry(folder).or_insert_with_key(read).clone()
    }
}

/// What a call's arguments may mean as paths. Most words of a script are none, and lead nowhere.
fn paths(call: &ToolCall, cwd: &Path) -> Vec<PathBuf> {
    let Some(fields) = fields(call) else { return Vec::new() };
    let values = |names: [&'static str; 2]| names.into_iter().filter_map(|name| fields.get(name));
    let mut folder = cwd.join(values(["workdir", "cwd"]).find_map(Value::as_str).unwrap_or_default());
    let mut paths: Vec<_> =
        values(["path", "file_path"]).filter_map(Value::as_str).map(|path| cwd.join(path)).collect();
    paths.push(folder.clone());

    let scripts = values(["cmd", "command"])
        .flat_map(|cmd| cmd.as_array().map_or(std::slice::from_ref(cmd), Vec::as_slice));
    let mut follows_cd = false;
    for word in scripts.filter_map(Value::as_str).flat_map(words).take(MAX_WORDS) {
        // Of `src/*.rs` or `tests/a.py::case`, the folder is still a path.
        let path = folder.join(word);
        paths.extend(path.parent().filter(|_| word.contains('/')).map(Path::to_owned));
        if follows_cd {
            folder.clone_from(&path);
        }
        paths.push(path);
        follows_cd = word == "cd" && !follows_cd;
    }
    paths
}

/// A rough split of a script, in which quoted text is one word.
fn words(script: &str) -> impl Iterator<Item = &str> {
    let pieces = script.split(['\'', '"']).enumerate().flat_map(|(index, piece)| {
        piece.split(move |c: char| index % 2 == 0 && (c.is_whitespace() || ";&|()<>=`".contains(c)))
    });
    pieces.filter(|word| !word.is_empty())
}

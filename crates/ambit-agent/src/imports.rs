//! The files that a CLAUDE.md imports by naming them as `@path`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ambit_policy::Grant;
use ambit_prompt::AgentsFile;
use ambit_secrets::Secrets;

use crate::prose::load;

const MAX_FILES: usize = 64;

pub(crate) struct Imports<'a> {
    workspace: &'a Path,
    grant: &'a Grant,
    secrets: &'a Secrets,
    /// The real paths of the files that are there already, or have been tried.
    seen: HashSet<PathBuf>,
    tried: usize,
    /// The bytes that imports may still take.
    room: usize,
}

impl<'a> Imports<'a> {
    pub fn new(
        workspace: &'a Path,
        grant: &'a Grant,
        present: &[AgentsFile],
        room: usize,
        secrets: &'a Secrets,
    ) -> Self {
        let mut seen = HashSet::new();
        if present.iter().any(takes_imports) {
            seen.extend(present.iter().filter_map(|file| Path::new(&file.path).canonicalize().ok()));
        }
        Self { workspace, grant, secrets, seen, tried: 0, room }
    }

    /// What `file` imports, each followed by its own imports.
    pub fn of(&mut self, file: &AgentsFile, warn: &mut dyn FnMut(String)) -> Vec<AgentsFile> {
        let mut found = Vec::new();
        if takes_imports(file) {
            self.follow(file, &mut found, warn);
        }
        found
    }

    fn follow(&mut self, file: &AgentsFile, found: &mut Vec<AgentsFile>, warn: &mut dyn FnMut(String)) {
        for name in mentions(&file.text) {
            // Most words with an `@` are people and packages.
            let Some(path) = locate(name, file.path.as_ref()).filter(|path| path.is_file()) else { continue };
            if !self.seen.insert(path.clone()) || self.tried > MAX_FILES {
                continue;
            }
            self.tried += 1;
            let importer = &file.path;
            if self.tried > MAX_FILES {
                warn(format!(
                    "only {MAX_FILES} files are imported; @{name} in {importer} and later ones are not"
                ));
            } else if !path.starts_with(self.workspace) {
                warn(format!(
                    "@{name} in {importer} is left out: it is outside the workspace. Instructions of your own \
                     go in $AMBIT_HOME/AGENTS.md"
                ));
            } else if let Some(imported) = load(&path, Some(self.grant), self.room, self.secrets, warn)
                && !imported.text.is_empty()
                && !imported.text.contains('\0')
            {
                self.room -= imported.text.len();
                found.push(imported.clone());
                self.follow(&imported, found, warn);
            }
        }
    }
}

fn takes_imports(file: &AgentsFile) -> bool {
    Path::new(&file.path).ends_with("CLAUDE.md")
}

/// The real path of a name in `importer`.
fn locate(name: &str, importer: &Path) -> Option<PathBuf> {
    let path = match name.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()?.join(rest),
        None => importer.parent()?.join(name),
    };
    path.canonicalize().ok()
}

/// The words that start with `@`, outside code, without the sign and the punctuation around them.
fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let mut is_code = false;
    let prose = text.lines().filter(move |line| {
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        is_code ^= is_fence;
        !is_code && !is_fence
    });
    let words = prose.flat_map(|line| line.split('`').step_by(2)).flat_map(str::split_whitespace);
    let names = words.filter_map(|word| word.trim_start_matches(['(', '*']).strip_prefix('@'));
    names.map(|name| name.trim_end_matches(['.', ',', ';', ':', '?', '!', ')', '*']))
}

#[cfg(test)]
mod tests {
    use super::mentions;

    #[test]
    fn code_and_addresses_import_nothing() {
        let text = "See @a.md, (@../b) and **@c**.\nme@example.com `x @d`\n```py\n@e\n```\n- @~/f.md.";
        assert_eq!(mentions(text).collect::<Vec<_>>(), ["a.md", "../b", "c", "~/f.md"]);
    }
}

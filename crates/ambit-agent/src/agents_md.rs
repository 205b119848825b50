//! Finding and reading AGENTS.md files.

use std::path::Path;

use ambit_config::Config;
use ambit_policy::Grant;
use ambit_prompt::AgentsFile;
use ambit_secrets::Secrets;

use crate::folders::Folders;
use crate::imports::Imports;
use crate::prose::load;

const NAMES: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];
/// Read in a project's folder that has no other file of instructions.
const LAST_RESORTS: [&str; 2] = ["CLAUDE.md", ".claude/CLAUDE.md"];
/// `project_doc_max_bytes` does not cover the user's own file, so it has this limit instead.
const MAX_OWN_BYTES: usize = 256 << 10;

/// The user's own file, then one from each folder from the workspace down to the current one.
pub(crate) fn gather(
    folders: &Folders,
    config: &Config,
    grant: &Grant,
    secrets: &Secrets,
    warn: &mut dyn FnMut(String),
) -> Vec<AgentsFile> {
    let mut files = Vec::from_iter(first_in(&folders.state, &[], None, MAX_OWN_BYTES, secrets, warn));
    if config.project_doc_max_bytes == 0 {
        return files;
    }
    let mut chain: Vec<_> =
        folders.cwd.ancestors().take_while(|up| up.starts_with(&folders.workspace)).collect();
    chain.reverse();
    let (fallbacks, max_bytes) = (&config.project_doc_fallback_filenames, config.project_doc_max_bytes);
    files.extend(of_folders(&chain, &folders.workspace, fallbacks, max_bytes, grant, secrets, warn));
    files
}

/// One file from each of a project's folders, and what those import, in `max_bytes` together.
pub(crate) fn of_folders(
    folders: &[&Path],
    workspace: &Path,
    fallbacks: &[String],
    max_bytes: usize,
    grant: &Grant,
    secrets: &Secrets,
    warn: &mut dyn FnMut(String),
) -> Vec<AgentsFile> {
    let (mut left, mut project, mut files) = (max_bytes, Vec::new(), Vec::new());
    for folder in folders {
        let file = first_in(folder, fallbacks, Some(grant), left, secrets, warn);
        left -= file.as_ref().map_or(0, |file| file.text.len());
        project.extend(file.filter(|file| !file.text.is_empty()));
    }
    // Imports get only the room that is left, so that none crowds out a nearer folder's own file.
    let mut imports = Imports::new(workspace, grant, &project, left, secrets);
    for file in project {
        let imported = imports.of(&file, warn);
        files.extend([file].into_iter().chain(imported));
    }
    files
}

/// Whether a project's folder has anything by the name of a file of instructions.
pub(crate) fn has_instructions(folder: &Path, fallbacks: &[String]) -> bool {
    names(fallbacks, true).any(|name| folder.join(name).exists())
}

fn names(fallbacks: &[String], is_project: bool) -> impl Iterator<Item = &str> {
    let last_resorts = LAST_RESORTS.into_iter().filter(move |_| is_project);
    NAMES.into_iter().chain(fallbacks.iter().map(String::as_str)).chain(last_resorts)
}

/// The first file of instructions in `folder` that is not empty, cut to `max_bytes`.
fn first_in(
    folder: &Path,
    fallbacks: &[String],
    grant: Option<&Grant>,
    max_bytes: usize,
    secrets: &Secrets,
    warn: &mut dyn FnMut(String),
) -> Option<AgentsFile> {
    names(fallbacks, grant.is_some())
        .find_map(|name| load(&folder.join(name), grant, max_bytes, secrets, warn))
}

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
    let chain: Vec<_> = folders.cwd.ancestors().take_while(|up| up.starts_with(&folders.workspace)).collect();
    let (mut left, mut project) = (config.project_doc_max_bytes, Vec::new());
    for folder in chain.into_iter().rev() {
        let file = first_in(folder, &config.project_doc_fallback_filenames, Some(grant), left, secrets, warn);
        left -= file.as_ref().map_or(0, |file| file.text.len());
        project.extend(file.filter(|file| !file.text.is_empty()));
    }
    // Imports get only the room that is left, so that none crowds out a nearer folder's own file.
    let mut imports = Imports::new(&folders.workspace, grant, &project, left, secrets);
    for file in project {
        let imported = imports.of(&file, warn);
        files.extend([file].into_iter().chain(imported));
    }
    files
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
    let last_resorts = LAST_RESORTS.into_iter().filter(|_| grant.is_some());
    let mut names = NAMES.into_iter().chain(fallbacks.iter().map(String::as_str)).chain(last_resorts);
    names.find_map(|name| load(&folder.join(name), grant, max_bytes, secrets, warn))
}

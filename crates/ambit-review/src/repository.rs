//! Reads all that a repository sets, from a folder or from a git revision.

use std::io;
use std::path::Path;

use ambit_config::{DEFAULT_POLICY, PROJECT_FILE, Project, Script};
use ambit_session::authority::changes::Version;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::settings;
use anyhow::{Context, ensure};

use crate::revision::Revision;

/// The workspace's config, which is empty if it has none.
fn project(workspace: &Path) -> anyhow::Result<Project> {
    let path = workspace.join(PROJECT_FILE);
    // In the home folder, that file is the user's own.
    if !files::is_present(&path) || settings::state().is_ok_and(|state| path.parent() == Some(&*state)) {
        return Ok(Project::default());
    }
    parse(&files::read(&path).with_context(unreadable)?.1)
}

fn unreadable() -> String {
    format!("cannot read {PROJECT_FILE}")
}

fn parse(bytes: &[u8]) -> anyhow::Result<Project> {
    Ok(Project::parse(bytes, &std::env::home_dir().unwrap_or_default())?)
}

/// The policy `name`, with the config of `workspace` if that is given.
pub fn load(name: &str, workspace: Option<&Path>) -> anyhow::Result<Version> {
    let version = Version::of(files::load(name)?);
    Ok(Version { project: workspace.map(project).transpose()?.unwrap_or_default(), ..version })
}

/// All that the checkout at `folder` sets.
pub fn checkout(folder: &Path) -> anyhow::Result<Version> {
    let read = || -> anyhow::Result<Version> {
        let workspace = folder.canonicalize()?;
        let has_policy = files::is_present(&workspace.join(REPOSITORY_POLICY));
        let policy =
            if has_policy { files::load_repository(&workspace)?.0 } else { files::load(DEFAULT_POLICY)? };
        let project = project(&workspace)?;
        Ok(Version { policy, scripts: Script::all(&project.hook_commands(), &workspace, &[])?, project })
    };
    read().with_context(|| format!("in {}", folder.display()))
}

/// The policy file `name`, and the config and hook scripts of `workspace`, at `base` and in the work tree. Where there
/// is no such file, runs use the default policy, so it `must_exist` only if the user has named it.
pub fn since(base: &str, name: &str, must_exist: bool, workspace: &Path) -> anyhow::Result<[Version; 2]> {
    let revision = Revision::find(base)?;
    let is_built_in = files::is_built_in(name);
    let (existed, exists) =
        (is_built_in || revision.has(Path::new(name)), is_built_in || files::is_present(Path::new(name)));
    ensure!(existed || exists || !must_exist, "there is no `{name}`, in `{base}` or in the work tree");
    let read_old = || -> anyhow::Result<Version> {
        let policy = revision.load(if existed { name } else { DEFAULT_POLICY })?;
        let project = match revision.read(&workspace.join(PROJECT_FILE)) {
            // No run starts with a config that does not parse, and its repair must be reviewable.
            Ok((_, bytes)) => parse(&bytes).unwrap_or_default(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Project::default(),
            Err(error) => return Err(error).with_context(unreadable),
        };
        let scripts =
            Script::all_in(&project.hook_commands(), workspace, |path| revision.script(workspace, path))?;
        Ok(Version { policy, project, scripts })
    };
    let old = read_old().with_context(|| format!("in the revision `{base}`"))?;
    let mut new = load(if exists { name } else { DEFAULT_POLICY }, Some(workspace))?;
    new.scripts = Script::all(&new.project.hook_commands(), workspace, &old.scripts)?;
    // An installed program, such as one in node_modules, is in no revision, so no change can have brought it.
    let was_there = |script: &Script| old.scripts.iter().any(|old| old.path == script.path);
    new.scripts.retain(|script| was_there(script) || !revision.ignores(&workspace.join(&script.path)));
    Ok([old, new])
}

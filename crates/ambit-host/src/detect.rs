//! Builds a [`Host`] by looking at the machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ambit_policy::Worktree;

use crate::error::Error;
use crate::host::Host;
use crate::links::real;
use crate::{git, places};

impl Host {
    /// Looks at the machine from the folder `cwd`. `env` says where the home folder is. Changes nothing.
    pub fn with_env(cwd: &Path, env: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        Self::detect(cwd, env.into_iter().collect(), None)
    }

    /// The same, where `cwd` may lie in a `worktree`.
    pub(crate) fn detect(
        cwd: &Path,
        env: BTreeMap<OsString, OsString>,
        worktree: Option<Worktree>,
    ) -> Result<Self, Error> {
        let cwd = cwd.canonicalize().map_err(|cause| Error::Folder(cwd.into(), cause))?;
        let (home, workspace, state, git_ignore, variables) = Default::default();
        let mut host = Self { cwd, home, workspace, state, env, git_ignore, variables };
        host.variables.worktree = worktree;
        let home = host.path_var("HOME").or_else(std::env::home_dir).filter(|home| home.is_absolute());
        let home = home.ok_or(Error::Unusable("cannot tell where the home folder is: set HOME".into()))?;
        host.home = real(&home);
        let state = host.var("AMBIT_HOME").map(|path| host.cwd.join(path));
        host.state = real(&state.unwrap_or_else(|| host.home.join(".ambit")));

        // A home folder that is itself a repository does not make all of it the workspace.
        let repository =
            git::Repository::around(&host.cwd).filter(|found| !host.home.starts_with(&found.root));
        let repository = repository.unwrap_or_else(|| git::Repository::to_be(&host.cwd));
        host.workspace.clone_from(&repository.root);
        let settings = git::settings(&host, &repository);
        host.git_ignore = settings.ignore;

        let cache = places::cache(&host);
        let single = [
            ("HOME", host.home.clone()),
            ("WORKSPACE", repository.root),
            ("GIT_DIR", repository.git_dir),
            ("GIT_COMMON_DIR", repository.common_dir),
            ("AMBIT_HOME", host.state.clone()),
            ("CACHE", cache.clone()),
            // Each run draws a name of its own.
            ("TMP", PathBuf::from("/var/tmp/ambit-RUN/tmp")),
        ];
        if let Some((name, path)) = single.iter().find(|(_, path)| path.to_str().is_none()) {
            let why = format!("${name} is {}, which is not UTF-8: rename the folder", path.display());
            return Err(Error::Unusable(why));
        }
        let toolchains = places::toolchains(&host);
        let tool_settings = places::tool_settings(&host, &toolchains);
        let toolchains = places::with_downloads(&host, toolchains, &cache);
        let lists = [
            ("TOOL_SETTINGS", tool_settings),
            ("SYSTEM", places::system()),
            ("DEVICES", places::devices()),
            ("TOOLCHAINS", toolchains),
            ("CREDENTIALS", places::credentials(&host)),
            ("GIT_SETTINGS", settings.files),
        ];
        let values = single.into_iter().map(|(name, path)| (name, vec![path])).chain(lists);
        host.variables.paths = values.map(|(name, paths)| (name.to_owned(), paths)).collect();
        host.recall_secrets();
        Ok(host)
    }
}

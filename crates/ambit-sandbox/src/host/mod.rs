//! The folders and settings of the machine, from which a policy's variables get their values.

mod git;
mod places;
mod registry;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ambit_policy::Variables;

use crate::Error;

/// Where a run takes place.
#[derive(Clone)]
pub struct Host {
    cwd: PathBuf,
    home: PathBuf,
    workspace: PathBuf,
    state: PathBuf,
    pub(crate) env: BTreeMap<OsString, OsString>,
    /// The user's own list of files that git ignores everywhere.
    pub(crate) git_ignore: PathBuf,
    variables: Variables,
}

impl Host {
    /// Looks at the machine from the folder `cwd`, with this process's environment. Changes nothing.
    pub fn detect(cwd: &Path) -> Result<Self, Error> {
        Self::with_env(cwd, std::env::vars_os())
    }

    /// The same with another environment, which says where the home folder is.
    pub fn with_env(cwd: &Path, env: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        let cwd = cwd.canonicalize().map_err(|cause| Error::Folder { path: cwd.into(), cause })?;
        let (home, workspace, state, git_ignore, variables) = Default::default();
        let mut host =
            Self { cwd, home, workspace, state, env: env.into_iter().collect(), git_ignore, variables };
        let home = host.path_var("HOME").or_else(std::env::home_dir).filter(|home| home.is_absolute());
        host.home =
            real(&home.ok_or_else(|| Error::Host("cannot tell where the home folder is: set HOME".into()))?);
        host.state = real(
            &host.var("AMBIT_HOME").map_or_else(|| host.home.join(".ambit"), |path| host.cwd.join(path)),
        );

        // A home folder that is itself a repository does not make all of it the workspace.
        let repository =
            git::Repository::around(&host.cwd).filter(|found| !host.home.starts_with(&found.root));
        let repository = repository.unwrap_or_else(|| git::Repository::to_be(&host.cwd));
        host.workspace.clone_from(&repository.root);
        let settings = git::settings(&host, &repository);
        host.git_ignore = settings.ignore;

        let single = [
            ("HOME", host.home.clone()),
            ("WORKSPACE", repository.root),
            ("GIT_DIR", repository.git_dir),
            ("GIT_COMMON_DIR", repository.common_dir),
            ("AMBIT_HOME", host.state.clone()),
            ("CACHE", places::cache(&host)),
            // Each run draws a name of its own.
            ("TMP", PathBuf::from("/var/tmp/ambit-RUN/tmp")),
        ];
        if let Some((name, path)) = single.iter().find(|(_, path)| path.to_str().is_none()) {
            return Err(Error::Host(format!(
                "${name} is {}, which is not UTF-8: rename the folder",
                path.display()
            )));
        }
        let toolchains = places::toolchains(&host);
        let lists = [
            ("TOOL_SETTINGS", places::tool_settings(&host, &toolchains)),
            ("SYSTEM", places::system()),
            ("DEVICES", places::devices()),
            ("TOOLCHAINS", toolchains),
            ("CREDENTIALS", places::credentials(&host)),
            ("GIT_SETTINGS", settings.files),
        ];
        let values = single.into_iter().map(|(name, path)| (name, vec![path])).chain(lists);
        host.variables.paths = values.map(|(name, paths)| (name.to_owned(), paths)).collect();
        Ok(host)
    }

    /// The folder that the run starts in.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The user's home folder.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The git root, or else the starting folder.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// `$AMBIT_HOME`.
    pub fn state(&self) -> &Path {
        &self.state
    }

    /// The values of a policy's variables.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// The same, to change them.
    pub fn variables_mut(&mut self) -> &mut Variables {
        &mut self.variables
    }

    /// Fails if the workspace would take in the whole home folder.
    pub fn check_workspace(&self) -> Result<(), Error> {
        if !self.home.starts_with(&self.workspace) {
            return Ok(());
        }
        Err(Error::Host(format!(
            "the workspace would be {}, which holds the whole home folder: start ambit in a project's folder",
            self.workspace.display()
        )))
    }

    /// A variable of the user's, unless it is empty.
    pub(crate) fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// A variable of the user's that holds an absolute path.
    pub(crate) fn path_var(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// A folder that a variable can move from its usual place in the home folder.
    pub(crate) fn folder(&self, variable: &str, usual: &str) -> PathBuf {
        self.path_var(variable).unwrap_or_else(|| self.home.join(usual))
    }

    /// Whether granting `path` would grant far more than a tool's own files.
    fn is_too_wide(&self, path: &Path) -> bool {
        let is_above = |path: PathBuf| self.home.starts_with(&path) || self.workspace.starts_with(&path);
        path.is_dir() && is_above(real(path))
    }
}

/// Leaves the environment out, which holds keys.
impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("cwd", &self.cwd)
            .field("variables", &self.variables)
            .finish_non_exhaustive()
    }
}

/// `path` without links or `..`, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    // One call tells that it is missing, where resolving it would take one for each name.
    path.metadata().and_then(|_| path.canonicalize()).unwrap_or_else(|_| {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => real(parent).join(name),
            (Some(parent), None) => real(parent).parent().unwrap_or(parent).into(),
            _ => path.into(),
        }
    })
}

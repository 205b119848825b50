//! The folders and settings of the machine, from which a policy's variables get their values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ambit_policy::Variables;

use crate::error::Error;
use crate::links::real;

/// Where a run takes place.
#[derive(Clone)]
pub struct Host {
    pub(crate) cwd: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) workspace: PathBuf,
    pub(crate) state: PathBuf,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) git_ignore: PathBuf,
    pub(crate) variables: Variables,
}

impl Host {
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
        let (workspace, advice) = (self.workspace.display(), "start ambit in a project's folder");
        let why =
            || format!("the workspace would be {workspace}, which holds the whole home folder: {advice}");
        if self.home.starts_with(&self.workspace) { Err(Error::Unusable(why())) } else { Ok(()) }
    }

    /// The user's environment variables.
    pub fn env(&self) -> &BTreeMap<OsString, OsString> {
        &self.env
    }

    /// The user's global gitignore file.
    pub fn git_ignore(&self) -> &Path {
        &self.git_ignore
    }

    /// A variable of the user's, unless it is empty.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// A variable of the user's that holds an absolute path.
    pub fn path_var(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// A folder that a variable can move from its usual place in the home folder.
    pub fn folder(&self, variable: &str, usual: &str) -> PathBuf {
        self.path_var(variable).unwrap_or_else(|| self.home.join(usual))
    }

    /// Whether granting `path` would grant far more than a tool's own files.
    pub(crate) fn is_too_wide(&self, path: &Path) -> bool {
        let is_above = |path: PathBuf| self.home.starts_with(&path) || self.workspace.starts_with(&path);
        path.is_dir() && is_above(real(path))
    }
}

/// Omits the environment, which holds API keys.
impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("cwd", &self.cwd)
            .field("variables", &self.variables)
            .finish_non_exhaustive()
    }
}

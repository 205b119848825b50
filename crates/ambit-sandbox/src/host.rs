//! The public face of `ambit-host`.

use std::ffi::OsString;
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use ambit_policy::{Loader, Policy, Variables};

use ambit_sandbox_common::held::Store;

use crate::error::Error;

/// Where a run takes place: the folders and settings that give a policy's variables their values.
// This wraps the type, and does not re-export it, so that its methods fail with this crate's `Error`.
#[derive(Clone, Debug)]
pub struct Host(ambit_host::Host);

impl Host {
    /// Looks at the machine from the folder `cwd`, with this process's environment. Changes nothing.
    pub fn detect(cwd: &Path) -> Result<Self, Error> {
        Self::with_env(cwd, std::env::vars_os())
    }

    /// Like [`Host::detect`] with another environment, which says where the home folder is.
    pub fn with_env(cwd: &Path, env: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        Ok(Self(ambit_host::Host::with_env(cwd, env)?))
    }

    /// Fails if the workspace would include the whole home folder.
    pub fn check_workspace(&self) -> Result<(), Error> {
        Ok(self.0.check_workspace()?)
    }

    /// The folder that the run starts in.
    pub fn cwd(&self) -> &Path {
        self.0.cwd()
    }

    /// The user's home folder.
    pub fn home(&self) -> &Path {
        self.0.home()
    }

    /// The git root, or else the starting folder.
    pub fn workspace(&self) -> &Path {
        self.0.workspace()
    }

    /// `$AMBIT_HOME`.
    pub fn state(&self) -> &Path {
        self.0.state()
    }

    /// Where changes to the workspace's protected files wait for the user.
    #[doc(hidden)] // `Store` belongs to an internal crate.
    pub fn held(&self) -> Store {
        Store::of(&ambit_host::real(self.state()), self.workspace())
    }

    /// The values of a policy's variables.
    pub fn variables(&self) -> &Variables {
        self.0.variables()
    }

    /// The same, to change them.
    pub fn variables_mut(&mut self) -> &mut Variables {
        self.0.variables_mut()
    }

    /// Gives values to the registry variables that `policy` uses, and returns a warning for each that has none.
    ///
    /// [`Run::start`](crate::Run::start) does this itself. It may start a package manager to ask it.
    pub fn find_registries(&mut self, policy: &Policy) -> Vec<String> {
        self.0.find_registries(policy)
    }
}

impl Deref for Host {
    type Target = ambit_host::Host;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// For [`Policy::load`](ambit_policy::Policy::load). A relative path starts at the host's starting folder.
impl Loader for Host {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        self.0.read(path)
    }
}

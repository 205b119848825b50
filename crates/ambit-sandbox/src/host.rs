//! The public face of `ambit-host`.

use std::ffi::OsString;
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use ambit_policy::Loader;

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

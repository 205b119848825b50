//! The machine as a run in a worktree sees it.

use std::env::{join_paths, split_paths};
use std::path::{Path, PathBuf};

use ambit_policy::Worktree;

use crate::error::Error;
use crate::host::Host;
use crate::links::real;

impl Host {
    /// The folder that holds the files of all worktrees. It cannot be in `$AMBIT_HOME`, which no command may read.
    pub fn worktrees(&self) -> PathBuf {
        real(&self.folder("XDG_DATA_HOME", ".local/share").join("ambit/worktrees"))
    }

    /// The user's own workspace, whose policy, config and trust are in force. It differs from the workspace only in a
    /// worktree.
    pub fn checkout(&self) -> &Path {
        self.variables.checkout().unwrap_or(&self.workspace)
    }

    /// This host, moved to the worktree at `root`. See [`Worktree`] for the other arguments.
    pub fn move_to(
        &mut self,
        root: &Path,
        origins: &[PathBuf],
        shared: &[(PathBuf, PathBuf)],
    ) -> Result<(), Error> {
        let moved = |path: PathBuf| match origins.iter().find_map(|origin| path.strip_prefix(origin).ok()) {
            Some(rest) => root.iter().chain(rest).collect(),
            None => path,
        };
        let mut env = self.env.clone();
        // An activated virtual environment, or `node_modules/.bin` on `PATH`, must lead to the worktree's.
        for (name, value) in &mut env {
            if name.as_encoded_bytes().ends_with(b"PATH") || name == "VIRTUAL_ENV" {
                *value = join_paths(split_paths(value).map(moved)).unwrap_or_else(|_| value.clone());
            }
        }
        env.insert("AMBIT_HOME".into(), self.state.clone().into());
        let objects = shared.iter().find(|(own, _)| own.ends_with(".git/objects"));
        let repository = objects
            .and_then(|(_, real)| real.parent())
            .or(origins.first().map(|it| &**it))
            .unwrap_or(root)
            .into();
        let place = root.ancestors().nth(2).unwrap_or(root).into();
        let worktree = Worktree { origins: origins.into(), place, repository, shared: shared.into() };
        let mut host = Self::detect(root, env, Some(worktree))?;
        if host.workspace != root
            || !host.variables.path("GIT_COMMON_DIR").is_some_and(|it| it.starts_with(root))
        {
            return Err(Error::Unusable(format!("the worktree {} has lost its own .git", root.display())));
        }
        host.cwd =
            Some(moved(self.cwd.clone())).filter(|cwd| cwd.is_dir() && real(cwd) == *cwd).unwrap_or(host.cwd);
        *self = host;
        Ok(())
    }
}

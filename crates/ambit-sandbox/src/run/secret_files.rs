//! What a run tells its owner about the files that hold secrets.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_policy::Grant;
use ambit_sandbox_common::secret_files::Writes;
use ambit_secrets::Secrets;

use super::Run;

impl Run {
    /// The base grant as the kernel has it now, with real paths added and each secret file denied. Rescans first.
    pub fn real_grant(&self) -> Arc<Grant> {
        self.sandboxes.refresh();
        self.sandboxes.state.secrets.files.denied_in(&Arc::new(crate::secrets::as_judged(&self.anchored)))
    }

    /// What may be read on a call's behalf from outside the sandbox: the base grant, without the files that hold
    /// secrets now, the other names of denied files, and private files. Rescans first.
    pub fn visible(&self) -> Arc<Grant> {
        let secrets = &self.sandboxes.state.secrets;
        self.sandboxes.refresh();
        let mut visible = secrets.aliases.denied_in(&secrets.files.denied_in(self.grant()));
        // A read from outside would not close the network.
        for clause in self.anchored.layers().flat_map(|layer| &layer.private.paths.clauses) {
            Arc::make_mut(&mut visible).fs.deny.clauses.push(clause.clone());
        }
        visible
    }

    /// The files that open as a masked copy, or on macOS look absent.
    pub fn masked_files(&self) -> Vec<PathBuf> {
        self.sandboxes.state.secrets.files.masked()
    }

    /// The commits to which the commands of this process have moved branches, if all are known. Rescans first.
    #[doc(hidden)] // Only undo needs this.
    pub fn written_commits(&self) -> Option<std::collections::BTreeSet<String>> {
        self.sandboxes.refresh();
        crate::git::commits::all()
    }

    /// Says that a file tool is about to write these files, so that they are not mistaken for the user's secrets.
    pub fn announce_writes(&self, paths: impl IntoIterator<Item = PathBuf>) {
        Writes::announce(&self.sandboxes.context.write_log(), paths);
    }

    /// Those of `files` that are not masked only because a command with the base grant wrote them. Each is given by its
    /// name in the workspace and its content.
    #[doc(hidden)] // Only the merge of a sub-task needs this.
    pub fn own_files<'a>(&self, files: impl Iterator<Item = (&'a Path, &'a [u8])>) -> HashSet<PathBuf> {
        let writes = Writes::earlier(&self.sandboxes.context.write_history(), self.host().workspace());
        files
            .filter(|(name, content)| writes.made_content(name, content))
            .map(|(name, _)| name.into())
            .collect()
    }

    /// Makes the workspace's file `name` count as a command's whenever it holds `content`.
    #[doc(hidden)] // Only the merge of a sub-task needs this.
    pub fn adopt_file(&self, name: &Path, content: &[u8]) {
        let context = &self.sandboxes.context;
        Writes::adopt(&context.write_log(), &context.write_history(), name, content);
    }

    /// Runs `write`, which puts a model's work into the workspace from outside the sandbox. Its files then count as a
    /// command's, and not as the user's.
    #[doc(hidden)]
    pub fn write_for_call<T>(&self, write: impl FnOnce() -> T) -> T {
        let _begun =
            self.sandboxes.state.caches.begin_command(self.host(), vec![self.host().workspace().into()]);
        write()
    }

    /// Adds to `secrets` the values of the files that this run hides, now and as they appear or change.
    #[doc(hidden)] // `Secrets` belongs to an internal crate.
    pub fn gather_hidden_values(&self, secrets: &Secrets) {
        self.sandboxes.state.secrets.gather_values(secrets);
    }
}

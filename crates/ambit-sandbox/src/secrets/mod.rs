//! The files that hold secrets: which are hidden or masked, their other names, and their values.

mod aliases;
mod hidden_files;
mod originals;
mod values;

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ambit_log::OrLog;
use ambit_policy::{Access, Grant};
use ambit_sandbox_common::secret_files::{SecretFiles, can_be_disguised};
use ambit_sandbox_common::sys::private_folder;
use ambit_secrets::Secrets;

use self::aliases::Aliases;
pub(crate) use self::hidden_files::HiddenFiles;
pub(crate) use self::hidden_files::as_judged;
pub use self::hidden_files::{as_found, with_secret_files};
pub(crate) use self::originals::Originals;
pub(crate) use self::values::read_small;
use crate::context::RunContext;
use crate::report::Denial;

const MASKED: &str = "It holds secrets, so commands get a read-only copy with placeholders.";

/// What the sandboxes of a run have learned about secret files.
pub(crate) struct FileSecrets {
    context: Arc<RunContext>,
    pub files: HiddenFiles,
    pub aliases: Aliases,
    /// Until this is set no file is read, so a run that shows nothing to a model pays nothing.
    pub values: OnceLock<Secrets>,
    /// Whether the first scan is over. The model's context already lists the files that it masked.
    pub is_scanned: AtomicBool,
    /// Finds the committed examples of dotenv files, and keeps the indexes that it has read for that.
    examples: OnceLock<SecretFiles>,
}

impl FileSecrets {
    pub fn new(context: Arc<RunContext>) -> Self {
        let (files, aliases, values, is_scanned, examples) = Default::default();
        Self { context, files, aliases, values, is_scanned, examples }
    }

    /// Records a file that a sandbox has hidden or masked.
    pub fn add(&self, path: &Path, masked: bool) {
        let is_new = self.files.add(path, masked);
        self.learn_values(path);
        if is_new && can_be_disguised(path) {
            self.record(path).or_log("record a secret file for later runs");
        }
        if is_new && masked && self.is_scanned.load(Ordering::Relaxed) {
            self.context.warn_once(format!("{} holds secrets, and is masked from now on", path.display()));
        }
    }

    /// Has later runs examine this file, if commands can change what lies around it.
    fn record(&self, path: &Path) -> io::Result<()> {
        let (host, folder) = (&self.context.host, path.parent().unwrap_or(path));
        let known = host.variables().paths.get("SECRETS").map_or(&[][..], |known| known);
        let is_known = known.binary_search_by(|file| file.as_path().cmp(path)).is_ok();
        let grant = self.context.policy.base();
        // What a command does to a worktree reaches its origin by an apply.
        let is_in_origin = host.variables().worktree.as_ref().is_some_and(|it| it.is_in_origin(path));
        let is_at_risk = || {
            (is_in_origin || grant.check(Access::Write(folder)).is_allowed())
                && Grant::clone(grant).by_content().check(Access::Read(path)).is_allowed()
        };
        if is_known || path.starts_with(&self.context.scratch) || !path.is_file() || !is_at_risk() {
            return Ok(());
        }
        let (record, name) = host.record_of_secret(path);
        private_folder(record.parent().unwrap_or(&record)).and_then(|()| symlink(name, &record))
    }

    /// The refusal of `access`, unless a sandbox with `grant` allows it.
    pub fn denial(&self, grant: &Grant, access: Access<'_>) -> Option<Denial> {
        let variables = self.context.policy.variables();
        let by_name = |access: Access<'_>| match access {
            // An exception for another name of a secret would lift nothing.
            Access::Read(path) | Access::Write(path) if self.aliases.original(path).is_none() => {
                let denial = Denial::of(&self.files.as_enforced(grant, path), access, variables)?;
                let is_secret =
                    denial.note.is_none() && denial.source.is_some() && self.files.is_masked(path);
                Some(Denial { note: is_secret.then(|| MASKED.into()).or(denial.note), ..denial })
            }
            _ => Denial::of(grant, access, variables),
        };
        self.aliases.denial(access, by_name)
    }
}

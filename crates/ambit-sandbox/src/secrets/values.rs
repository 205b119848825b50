//! Gathers the values of hidden files, so that they can be redacted wherever else they turn up.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ambit_policy::{Access, Grant};
use ambit_sandbox_common::secret_files::{MAX_FILE_BYTES, SecretFiles, Writes};
use ambit_secrets::{Kind, Secrets};

use super::FileSecrets;

/// How many entries of one hidden folder are read, shallowest first.
const MAX_ENTRIES: usize = 256;

impl FileSecrets {
    /// Adds to `secrets` the values of the hidden files, now and whenever one appears or changes.
    pub fn gather_values(&self, secrets: &Secrets) {
        if self.values.set(secrets.clone()).is_ok() {
            self.files.all().iter().for_each(|path| self.learn_values(path));
        }
    }

    /// Reads a hidden file, or the files of a hidden folder. The values that it had before stay known.
    pub fn learn_values(&self, top: &Path) {
        let Some(secrets) = self.values.get() else { return };
        let (mut waiting, mut room) = (VecDeque::from([top.to_owned()]), MAX_ENTRIES);
        while let Some(path) = waiting.pop_front() {
            // Journals hold text that the model has already seen, and reading a kernel file can have side effects.
            let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top));
            if is_kernels || path.starts_with(self.context.host.state()) {
                continue;
            }
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let entries: Vec<_> =
                    fs::read_dir(&path).into_iter().flatten().flatten().take(room).collect();
                room -= entries.len();
                waiting.extend(entries.iter().map(fs::DirEntry::path));
            } else if let Some(content) = read_small(&path) {
                let mut values = ambit_secrets::values(&path, &content);
                if !values.is_empty() {
                    let public = self.example_beside(&path);
                    values.retain(|value| !public.contains(value));
                    secrets.add_values(values);
                }
            }
        }
    }

    /// The values of a dotenv file's committed example are no secret.
    fn example_beside(&self, path: &Path) -> String {
        if Kind::of(path) != Some(Kind::Dotenv) {
            return String::new();
        }
        let new =
            || SecretFiles::new(Grant::clone(self.context.policy.base()).by_content(), Writes::default());
        String::from_utf8_lossy(&self.examples.get_or_init(new).example_beside(path)).into()
    }

    /// Whether a command with the base grant can read the real content of `path`.
    pub fn is_readable(&self, path: &Path) -> bool {
        let is_hidden = path.ancestors().any(|above| self.files.has_been_hidden(above));
        let is_readable = |grant: &Grant| grant.check(Access::Read(path)).is_allowed();
        let grant = self.context.policy.base();
        // A tracked `.env.test` is readable despite its name, but only while it exists and can be checked.
        !is_hidden
            && (is_readable(grant) || path.is_file() && is_readable(&self.files.as_enforced(grant, path)))
    }
}

/// The content of a regular file within the limit. Opening anything else could block, or have an effect.
pub(crate) fn read_small(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)?;
    let flags = nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY;
    let (file, mut content) = (File::options().read(true).custom_flags(flags).open(path).ok()?, Vec::new());
    file.take(MAX_FILE_BYTES).read_to_end(&mut content).ok().map(|_| content)
}

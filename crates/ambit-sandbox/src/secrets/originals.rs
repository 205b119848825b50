//! Keeps a call that may write a masked file from saving placeholders over its secrets.
//!
//! The model and earlier commands have seen only the masked copy, so what they write back has its placeholders.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ambit_policy::{Access, Grant, as_secret};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::MAX_FILE_BYTES;
use ambit_sandbox_common::sys::{open_exactly, read_exactly};
use ambit_secrets::{Kind, MASK, mask};
use memchr::memmem;
use nix::fcntl::OFlag;

use super::HiddenFiles;
use crate::context::RunContext;

/// What the masked files that one grant may write held before its call.
#[derive(Default)]
pub(crate) struct Originals(Mutex<Vec<(PathBuf, Vec<u8>)>>);

impl Originals {
    pub fn take(&self, hidden: &HiddenFiles, grant: &Grant) {
        let is_writable = |path: &PathBuf| grant.check(Access::Write(&as_secret(path))).is_allowed();
        let masked = hidden.masked().into_iter().filter(is_writable);
        let read = |path: PathBuf| Some((path.clone(), read_exactly(&path, MAX_FILE_BYTES).ok()?));
        *lock(&self.0) = masked.filter_map(read).collect();
    }

    /// Puts the secrets back where the call has left placeholders.
    pub fn restore(&self, context: &RunContext) {
        for (path, original) in std::mem::take(&mut *lock(&self.0)) {
            let has_new_placeholders = |text: &[u8]| placeholders(text) > placeholders(&original);
            let edited = read_exactly(&path, MAX_FILE_BYTES).ok();
            let Some(edited) = edited.filter(|text| has_new_placeholders(text)) else { continue };
            let merged = mask(Kind::of(&path).unwrap_or(Kind::Credentials), &original, &[]).unmask(&edited);
            let (content, outcome) = match has_new_placeholders(&merged) {
                true => (&original, "the change was taken back. Leave the masked lines as they are"),
                false => (&merged, "its real values were put back, and the other changes were kept"),
            };
            let outcome = overwrite(&path, content)
                .map_or_else(|error| rescue(context, &path, &original, &error), |()| outcome.into());
            context.warn(format!("placeholders were written to {}, so {outcome}", path.display()));
        }
    }
}

fn placeholders(text: &[u8]) -> usize {
    memmem::find_iter(text, MASK).count()
}

fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = open_exactly(path, OFlag::O_WRONLY)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}

/// Saves the original in the quarantine folder, and returns the words that say where.
fn rescue(context: &RunContext, path: &Path, original: &[u8], error: &io::Error) -> String {
    let to = context.quarantine().join(path.file_name().unwrap_or_default());
    let saved = std::fs::create_dir_all(context.quarantine()).and_then(|()| {
        File::options().write(true).create_new(true).mode(0o600).open(&to)?.write_all(original)
    });
    match saved {
        Ok(()) => format!("it needs its old content, which is in {} ({error})", to.display()),
        Err(_) => format!("it has lost its secrets, which could not be put back ({error})"),
    }
}

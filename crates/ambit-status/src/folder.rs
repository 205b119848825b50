//! Opens files beneath a folder without following a symlink, which could lead to what the policy hides.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

pub(crate) struct Folder(File);

impl Folder {
    pub fn open(path: &Path) -> Option<Self> {
        File::open(path).ok().map(Self)
    }

    /// A regular file.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<File> {
        self.beneath(path.as_ref()).filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
    }

    /// At most the first `max_bytes` of a file.
    pub fn bytes(&self, path: impl AsRef<Path>, max_bytes: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(path)?.take(max_bytes).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    pub fn text(&self, path: impl AsRef<Path>, max_bytes: u64) -> Option<String> {
        self.bytes(path, max_bytes).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The names in a folder.
    pub fn names(&self, path: &str) -> Vec<String> {
        let folder = self.beneath(path.as_ref()).and_then(|it| nix::dir::Dir::from_fd(it.into()).ok());
        let entries = folder.into_iter().flatten().map_while(Result::ok);
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).take(4096).collect()
    }

    fn beneath(&self, path: &Path) -> Option<File> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let mut last: Option<File> = None;
        for step in path.components() {
            let Component::Normal(name) = step else { return None };
            last = Some(openat(last.as_ref().unwrap_or(&self.0), name, flags, Mode::empty()).ok()?.into());
        }
        last
    }
}

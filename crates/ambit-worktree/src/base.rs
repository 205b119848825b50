//! The stored versions of a worktree's files: one file of contents, and lists that point into it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::files::Version;
use crate::{Error, MAX_CHANGED_BYTES, Result, failed};

/// Where a version is stored.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub mode: u32,
    pub offset: u64,
    pub length: u64,
    /// The time of modification that its copy in the worktree was given, in nanoseconds, or else 0.
    pub modified: i64,
}

/// A path, and the versions that a list keeps of it. `None` stands for no file.
pub(crate) struct Line {
    pub kind: Kind,
    pub path: PathBuf,
    pub versions: Vec<Option<Stored>>,
}

/// What a line of a list is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Source,
    Ignored,
    /// A source file of an apply that left conflict markers.
    Marked,
    /// A folder that is a repository of its own in the origin.
    Repository,
}

/// How the lines start that are not about a plain source file.
const PREFIXES: [(Kind, &str); 3] = [(Kind::Ignored, "i "), (Kind::Marked, "m "), (Kind::Repository, "r ")];

/// Any number of threads can add to it, but only one process.
pub(crate) struct Contents {
    pub file: File,
    path: PathBuf,
    end: AtomicU64,
}

impl Contents {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("contents");
        let file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path);
        let (end, file) =
            file.and_then(|it| Ok((it.metadata()?.len(), it))).map_err(failed("open", &path))?;
        Ok(Self { file, path, end: end.into() })
    }

    /// The offset of new room for `length` bytes.
    pub fn reserve(&self, length: u64) -> u64 {
        self.end.fetch_add(length, Ordering::Relaxed)
    }

    pub fn add(&self, Version { mode, content }: &Version) -> Result<Stored> {
        let length = content.len() as u64;
        let offset = self.reserve(length);
        self.file.write_all_at(content, offset).map_err(failed("write", &self.path))?;
        Ok(Stored { mode: *mode, offset, length, modified: 0 })
    }

    /// The version that is `stored` for the file `name`.
    pub fn read(&self, stored: Option<Stored>, name: &Path) -> Result<Option<Version>> {
        let Some(Stored { mode, offset, length, .. }) = stored else { return Ok(None) };
        if length > MAX_CHANGED_BYTES {
            return Err(Error::TooLarge(name.into()));
        }
        let mut content = vec![0; length as usize];
        self.file.read_exact_at(&mut content, offset).map_err(failed("read", &self.path))?;
        Ok(Some(Version { mode, content }))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(failed("write", &self.path))
    }
}

/// Appends a line to the text of a list.
pub(crate) fn encode(text: &mut Vec<u8>, kind: Kind, path: &Path, versions: &[Option<Stored>]) {
    text.extend(PREFIXES.iter().filter(|known| known.0 == kind).flat_map(|known| known.1.bytes()));
    for version in versions {
        text.extend_from_slice(
            match version {
                Some(Stored { mode, offset, length, modified }) => {
                    format!("{mode},{offset},{length},{modified} ")
                }
                None => "- ".into(),
            }
            .as_bytes(),
        );
    }
    for part in [b"\t", path.as_os_str().as_bytes(), b"\0"] {
        text.extend_from_slice(part);
    }
}

pub(crate) fn read_list(path: &Path) -> Result<Vec<Line>> {
    let version = |word: &str| {
        let mut fields = word.split(',');
        let (mode, offset) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Stored {
            mode,
            offset,
            length: fields.next()?.parse().ok()?,
            modified: fields.next()?.parse().ok()?,
        })
    };
    let line = |bytes: &[u8]| {
        let tab = bytes.iter().position(|byte| *byte == b'\t')?;
        let words = str::from_utf8(&bytes[..tab]).ok()?;
        let prefixed = PREFIXES.iter().find_map(|(kind, prefix)| Some((*kind, words.strip_prefix(prefix)?)));
        let (kind, words) = prefixed.unwrap_or((Kind::Source, words));
        let words = words.split_terminator(' ');
        let versions = words.map(|word| if word == "-" { Some(None) } else { version(word).map(Some) });
        let path = OsStr::from_bytes(bytes[tab + 1..].strip_suffix(b"\0")?).into();
        Some(Line { kind, path, versions: versions.collect::<Option<_>>()? })
    };
    let text = fs::read(path).map_err(failed("read", path))?;
    let lines: Option<_> = text.split_inclusive(|byte| *byte == 0).map(line).collect();
    lines.ok_or_else(|| io::Error::other("it is damaged")).map_err(failed("read", path))
}

/// Writes a file of the store, which appears only once it is whole. With `sync`, that holds after a power cut too.
pub(crate) fn write_whole(path: &Path, content: &[u8], sync: bool) -> Result<()> {
    let write = || {
        let draft = path.with_extension("draft");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        sync.then(|| file.sync_data()).transpose()?;
        fs::rename(draft, path)
    };
    write().map_err(failed("write", path))
}

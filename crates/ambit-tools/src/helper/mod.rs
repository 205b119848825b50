//! The half of each file tool that runs inside the sandbox.
//!
//! It reads one [`FileRequest`] from a line of stdin and writes one [`FileResult`] to stdout. Before a patch changes
//! anything, it also writes the patch's steps as a line, and waits for an empty line that says they are logged. It
//! checks no path: whatever the kernel refuses comes back as an error.

mod commit;
pub(crate) mod engine;
mod patch;
mod read;
mod redactor;
mod search;
mod step;
mod web;

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ambit_protocol::{FileChange, Part};
use nix::libc;
use serde::{Deserialize, Serialize};

pub(crate) use self::read::ReadRequest;
use self::redactor::Redactor;
pub(crate) use self::search::SearchRequest;
pub(crate) use self::step::Bytes;
use crate::capture::Shown;
use crate::change::Change;

/// The largest file that a patch changes.
const MAX_FILE_MIB: u64 = 64;

/// Paths are as the model gave them; relative ones start at the helper's folder.
#[derive(Serialize, Deserialize)]
pub(crate) enum FileRequest {
    Read(ReadRequest),
    Search(SearchRequest),
    Fetch { url: String, offset: u64, max_bytes: usize },
    Image { path: String },
    Patch { change: Change },
    Recover { steps: String },
}

pub(crate) type FileResult = Result<Done, FileFailure>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Done {
    pub shown: Shown,
    pub image: Option<Part>,
    pub changes: Vec<FileChange>,
    /// The markers that stand for secrets in `shown`.
    pub markers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileFailure {
    /// For the model.
    pub message: String,
    /// The access that failed, if the error is one that a sandbox can cause.
    pub attempt: Option<(Use, OsString)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Use {
    Read,
    Write,
}

impl FileFailure {
    fn io(what: Use, path: &Path, error: &io::Error) -> Self {
        use libc::{EACCES, EBUSY, ENOENT, EPERM, EROFS, EXDEV};
        let verb = if what == Use::Read { "read" } else { "write" };
        let suspect = matches!(error.raw_os_error(), Some(EACCES | EBUSY | ENOENT | EPERM | EROFS | EXDEV));
        let attempt = std::path::absolute(path).ok().filter(|_| suspect).map(|path| (what, path.into()));
        Self { message: format!("cannot {verb} {}: {error}", path.display()), attempt }
    }
}

impl From<String> for FileFailure {
    fn from(message: String) -> Self {
        Self { message, attempt: None }
    }
}

/// The entry point to give to `ambit_sandbox::init`. Returns the exit code.
pub fn helper(arguments: &[OsString]) -> i32 {
    if arguments == [engine::ENGINE] {
        return i32::from(engine::serve().is_err());
    }
    let serve = || -> io::Result<()> {
        let (request, written) = serde_json::from_str(&read_line()?)?;
        let mut stdout = io::stdout();
        stdout.write_all(&serde_json::to_vec(&answer(request, &Redactor::new(written)))?)?;
        stdout.flush()
    };
    i32::from(serve().is_err())
}

fn read_line() -> io::Result<String> {
    io::stdin().lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}

fn log_steps(steps: &[step::Step]) -> io::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout());
    serde_json::to_writer(&mut stdout, steps)?;
    stdout.write_all(b"\n").and_then(|()| stdout.flush())?;
    read_line().map(drop)
}

fn answer(request: FileRequest, redactor: &Redactor) -> FileResult {
    match request {
        FileRequest::Read(request) => read::text(&request, redactor),
        FileRequest::Search(request) => search::search(&request, redactor),
        FileRequest::Fetch { url, offset, max_bytes } => web::fetch(&url, offset, max_bytes, redactor),
        FileRequest::Image { path } => read::image(&expand(&path)),
        FileRequest::Patch { change } => patch::apply(change, log_steps),
        FileRequest::Recover { steps } => patch::recover(&steps),
    }
}

/// A path with a leading `~` filled in, as a shell would.
pub(crate) fn expand(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ if path.is_empty() => ".".into(),
        _ => path.into(),
    }
}

/// Opens a regular file. A pipe or a device could block or never end, so it is refused.
fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// The rest of a file of at most `max_mib` MiB. `advice` says what to do with a larger one.
fn read_whole(file: &File, max_mib: u64, advice: &str) -> io::Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), max_mib << 20);
    if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!(
            "it is larger than this tool's limit of {max_mib} MiB; {advice}"
        )));
    }
    Ok(bytes)
}

//! Runs the git plumbing commands of the history search in a sandbox, and streams their output.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ambit_sandbox_common::secret_files::MAX_FILE_BYTES;

use crate::backend;
use crate::error::Error;
use crate::program::{Launcher, Program};

/// These options keep the repository's settings from starting a program, fetching an object or replacing a commit.
const GIT: &str =
    "git --no-pager --no-replace-objects -c core.fsmonitor=false -c protocol.allow=never -c safe.directory=*";
/// The user's own settings are not needed, and a policy may refuse them.
const ENVIRONMENT: [(&str, &str); 3] =
    [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1")];
const TICK: Duration = Duration::from_millis(2);

pub(super) struct Plumbing<'a> {
    pub base: &'a dyn Launcher,
    pub repository: &'a Path,
    pub stop: &'a AtomicBool,
}

/// One version of a path.
pub(super) struct Version<'a> {
    pub mode: &'a str,
    pub id: &'a str,
    pub path: &'a Path,
}

impl Plumbing<'_> {
    /// Each commit that `searched` does not reach, parents first, as its id followed by those of its parents.
    /// The reflogs bring in stashes, and commits that were amended away.
    pub fn commits(&self, searched: &BTreeSet<String>) -> io::Result<String> {
        let input: String = searched.iter().flat_map(|id| ["^", id, "\n"]).collect();
        let arguments = "rev-list --ignore-missing --all --reflog --topo-order --reverse --parents --stdin";
        self.run(arguments, &input, io::read_to_string)
    }

    /// Calls `each` with every version that one of these commits has and none of its parents does.
    pub fn changes(&self, commits: &[&str], mut each: impl FnMut(Version<'_>) + Send) -> io::Result<()> {
        let arguments =
            "diff-tree --stdin -r -c --raw --root --no-commit-id --no-renames --no-abbrev --diff-filter=d -z";
        self.run(arguments, &(commits.join("\n") + "\n"), |output| {
            let mut pieces = output.split(0);
            while let Some((head, path)) = pieces.next().transpose()?.zip(pieces.next().transpose()?) {
                // There is a colon for each parent. The modes and the ids each end with the commit's own.
                let head = String::from_utf8_lossy(&head);
                let fields: Vec<&str> = head.split(' ').collect();
                let parents = head.bytes().take_while(|byte| *byte == b':').count();
                let (mode, id) = fields.get(parents).zip(fields.get(2 * parents + 1)).ok_or_else(garbled)?;
                each(Version { mode, id, path: OsStr::from_bytes(&path).as_ref() });
            }
            Ok(())
        })
    }

    /// Calls `each` with every entry of the index.
    pub fn tracked(&self, mut each: impl FnMut(Version<'_>) + Send) -> io::Result<()> {
        self.run("ls-files --stage -z", "", |output| {
            output.split(0).try_for_each(|entry| {
                let entry = entry?;
                let tab = memchr::memchr(b'\t', &entry).ok_or_else(garbled)?;
                let head = String::from_utf8_lossy(&entry[..tab]);
                let [mode, id, _] = head.split(' ').collect::<Vec<_>>()[..] else { return Err(garbled()) };
                each(Version { mode, id, path: OsStr::from_bytes(&entry[tab + 1..]).as_ref() });
                Ok(())
            })
        })
    }

    /// Calls `each` with the index in `ids` and the content of every blob that exists and is within the size limit.
    pub fn blobs(&self, ids: &[&str], mut each: impl FnMut(usize, &[u8]) + Send) -> io::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.run("cat-file --batch", &(ids.join("\n") + "\n"), |mut output| {
            for place in 0..ids.len() {
                let (mut head, mut content) = (String::new(), Vec::new());
                output.read_line(&mut head)?;
                let size = match head.split_whitespace().last().ok_or_else(garbled)? {
                    "missing" => continue,
                    size => size.parse::<u64>().map_err(|_| garbled())?,
                };
                if size <= MAX_FILE_BYTES {
                    output.by_ref().take(size).read_to_end(&mut content)?;
                    each(place, &content);
                } else {
                    io::copy(&mut output.by_ref().take(size), &mut io::sink())?;
                }
                output.skip_until(b'\n')?;
            }
            Ok(())
        })
    }

    /// The error is `NotFound` if there is no git to run.
    fn run<T: Send>(
        &self,
        arguments: &str,
        input: &str,
        read: impl FnOnce(BufReader<PipeReader>) -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let words = GIT.split(' ').chain(arguments.split(' ')).map(OsString::from).collect();
        let environment = ENVIRONMENT.map(|(name, value)| (name.into(), value.into())).into();
        let ((their_input, mut writer), (reader, their_output)) = (io::pipe()?, io::pipe()?);
        let streams = [Some(their_input.into()), Some(their_output.into()), None];
        let stdio = backend::Stdio { streams, ..backend::Stdio::default() };
        let process = self.base.launch(Program::Words(words), self.repository, environment, stdio).map_err(
            |error| match error {
                Error::Program { cause, .. } => cause,
                other => io::Error::other(other),
            },
        )?;
        std::thread::scope(|scope| {
            let writing =
                std::thread::Builder::new().spawn_scoped(scope, move || writer.write_all(input.as_bytes()));
            let reading = writing.and_then(|_| {
                std::thread::Builder::new().spawn_scoped(scope, || read(BufReader::new(reader)))
            });
            let mut exit = None;
            while exit.is_none() && reading.is_ok() && !self.stop.load(Ordering::Relaxed) {
                exit = process.wait(Some(TICK));
            }
            process.kill();
            process.wait(None);
            let found = reading?.join().map_err(|_| garbled())?;
            let name = arguments.split(' ').next().unwrap_or_default();
            match exit.map(|exit| exit.status()) {
                Some(0) => found,
                Some(code) => Err(io::Error::other(format!("`git {name}` ended with code {code}"))),
                None => Err(io::ErrorKind::Interrupted.into()),
            }
        })
    }
}

fn garbled() -> io::Error {
    io::Error::other("git's output is not in the expected form")
}

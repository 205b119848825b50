//! Reading policy files: from the disk, from a git revision, or as they were when trusted.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use ambit_config::Snapshot;
use ambit_policy::{CREDENTIALS, Error, MAX_FILE_SIZE, Policy};
use anyhow::{Context, ensure};

/// The repository's own policy, from the top of the workspace.
pub const REPOSITORY_POLICY: &str = ".ambit/policy.toml";

/// Loads a built-in policy, or a file from the disk.
pub fn load(name: &str) -> Result<Policy, Error> {
    Policy::load(name, &read)
}

/// The real path and the content of a policy file.
pub fn read(path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
    let real = expand_home(path).canonicalize()?;
    // An error quotes its line, and a stranger's `extends` may name any file.
    let is_secret = CREDENTIALS.iter().any(|secret| real.starts_with(expand_home(Path::new(secret))))
        || real.starts_with("/proc")
        || real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
        || crate::settings::state().is_ok_and(|state| real == state.join("config.toml"));
    if is_secret {
        return Err(io::Error::other("it may hold secrets, and is never read as a policy"));
    }
    Ok((real.clone(), read_regular(&real)?))
}

/// The start of a file that is not a pipe or a device, which could block or never end.
pub fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn expand_home(path: &Path) -> PathBuf {
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| path.to_owned())
}

/// Whether anything is at `path`. A broken link counts, and so does a path that cannot be looked at.
pub fn is_present(path: &Path) -> bool {
    let is_absent =
        |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    !fs::symlink_metadata(path).is_err_and(is_absent)
}

/// Loads the policy of `workspace`, and gives the very bytes that it was made from.
pub fn load_repository(workspace: &Path) -> Result<(Policy, Vec<Snapshot>), Error> {
    let seen = RefCell::new(Vec::new());
    let record = |path: &Path| {
        let (real_path, content) = read(&workspace.join(expand_home(path)))?;
        let snapshot =
            Snapshot { path: path.to_owned(), real_path: real_path.clone(), content: content.clone() };
        seen.borrow_mut().push(snapshot);
        Ok((real_path, content))
    };
    Ok((Policy::load(REPOSITORY_POLICY, &record)?, seen.take()))
}

/// Loads a workspace's policy from what [`load_repository`] once read.
pub fn load_snapshots(snapshots: &[Snapshot]) -> Result<Policy, Error> {
    let recall = |path: &Path| {
        let snapshot =
            snapshots.iter().find(|snapshot| snapshot.path == path).ok_or(io::ErrorKind::NotFound)?;
        Ok((snapshot.real_path.clone(), snapshot.content.clone()))
    };
    Policy::load(REPOSITORY_POLICY, &recall)
}

/// The files of one commit.
pub struct Revision {
    root: PathBuf,
    commit: String,
}

impl Revision {
    pub fn find(name: &str) -> anyhow::Result<Self> {
        let ask = |arguments: &[&str]| {
            let output =
                Command::new("git").arg("rev-parse").args(arguments).output().context("cannot run git")?;
            let problem = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "cannot find the revision `{name}`: {}\n  help: run this in the repository, and fetch the revision first",
                problem.trim()
            );
            Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
        };
        let root = ask(&["--show-toplevel"])?.into();
        Ok(Self { root, commit: ask(&["--verify", "--end-of-options", &format!("{name}^{{commit}}")])? })
    }

    /// Loads a policy and all that it extends as they were. A file outside the repository is read as it is.
    pub fn load(&self, name: &str) -> Result<Policy, Error> {
        Policy::load(name, &|path: &Path| self.read(path))
    }

    /// Whether the revision has a file at `path`.
    pub fn has(&self, path: &Path) -> bool {
        !self.read(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Links are followed as the revision has them: those in the work tree are part of the change.
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let mut pending = std::path::absolute(expand_home(path))?;
        'follow: for _ in 0..40 {
            let (mut real, mut components) = (PathBuf::new(), pending.components());
            while let Some(component) = components.next() {
                if component == Component::ParentDir {
                    real.pop();
                } else {
                    real.push(component)
                }
                if let Some(target) = self.link(&real)? {
                    real.pop();
                    pending = real.join(target).join(components.as_path());
                    continue 'follow;
                }
            }
            let Ok(inside) = real.strip_prefix(&self.root) else { return read(&real) };
            return Ok((real.clone(), self.blob(inside)?));
        }
        Err(io::Error::other("too many links"))
    }

    /// Where the link at `path` leads, if it is one.
    fn link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let Some(inside) = path.strip_prefix(&self.root).ok().filter(|inside| *inside != Path::new(""))
        else {
            return Ok(fs::read_link(path).ok());
        };
        let entry =
            self.git().args(["--literal-pathspecs", "ls-tree", &self.commit, "--"]).arg(inside).output()?;
        let target = entry.stdout.starts_with(b"120000").then(|| self.blob(inside)).transpose()?;
        Ok(target.map(|bytes| String::from_utf8_lossy(&bytes).into_owned().into()))
    }

    fn blob(&self, inside: &Path) -> io::Result<Vec<u8>> {
        let mut git =
            self.git().args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        git.stdin
            .take()
            .map_or(Ok(()), |mut input| writeln!(input, "{}:{}", self.commit, inside.display()))?;
        let mut answer = Vec::new();
        let read =
            git.stdout.take().map(|output| output.take(MAX_FILE_SIZE as u64 + 4096).read_to_end(&mut answer));
        git.wait()?;
        read.transpose()?;
        let (header, content) =
            answer.split_at(answer.iter().position(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        match String::from_utf8_lossy(header).split_whitespace().collect::<Vec<_>>()[..] {
            [.., "missing"] => Err(io::Error::new(io::ErrorKind::NotFound, "that revision has no such file")),
            [_, "blob", _] => Ok(content.strip_suffix(b"\n").unwrap_or(content).to_vec()),
            _ => Err(io::Error::other("it is not a file in that revision")),
        }
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(&self.root);
        git
    }
}

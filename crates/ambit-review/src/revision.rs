//! Reading policy files, the config and hook scripts as a git revision has them.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use ambit_config::Script;
use ambit_policy::{Error, MAX_FILE_SIZE, Policy};
use ambit_sandbox::Guard;
use ambit_session::authority::{files, unconfined};
use ambit_session::paths::expand_home;
use anyhow::{Context, ensure};

/// A longer script is cut, and so always counts as changed.
const MAX_SCRIPT_SIZE: usize = 256 << 20;

pub struct Revision {
    root: PathBuf,
    commit: String,
    guard: Guard,
}

impl Revision {
    /// Resolves a revision in the repository around the current folder.
    pub fn find(name: &str) -> anyhow::Result<Self> {
        let guard = unconfined::guard(Path::new("."))?;
        let here = Self { root: std::env::current_dir()?, commit: String::new(), guard };
        let ask = |arguments: &[&str]| {
            let output = here.git(arguments).and_then(|mut git| git.output()).context("cannot run git")?;
            let problem = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "cannot find the revision `{name}`: {}\n  help: run this in the repository, and fetch the revision first",
                problem.trim()
            );
            Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
        };
        let root = ask(&["rev-parse", "--show-toplevel"])?.into();
        let commit = ask(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])?;
        Ok(Self { root, commit, ..here })
    }

    /// Loads a policy and all that it extends as they were. A file outside the repository is read as it is.
    pub fn load(&self, name: &str) -> Result<Policy, Error> {
        Policy::load(name, &|path: &Path| self.read(path))
    }

    pub fn has(&self, path: &Path) -> bool {
        !self.read(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// The real path and the content of a file.
    pub fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let real = self.resolve(path)?;
        let Ok(inside) = real.strip_prefix(&self.root) else { return files::read(&real) };
        Ok((real.clone(), self.blob(inside, MAX_FILE_SIZE)?))
    }

    /// The file at `path` in `workspace`, if there is one, as trust would record it.
    pub fn script(&self, workspace: &Path, path: &Path) -> anyhow::Result<Option<Script>> {
        let real = self.resolve(&workspace.join(path))?;
        let Ok(inside) = real.strip_prefix(&self.root) else {
            return Ok(Script::read(workspace, &real)?.map(|script| Script { path: path.into(), ..script }));
        };
        let entry = self.entry(inside)?;
        if !entry.starts_with(b"100") {
            return Ok(None);
        }
        let content = self.blob(inside, MAX_SCRIPT_SIZE)?;
        Ok(Some(Script::stored(path, &real, entry.starts_with(b"100755"), &content[..])?))
    }

    /// Whether git ignores this file of the work tree. A tracked file is never ignored.
    pub fn ignores(&self, path: &Path) -> bool {
        let output = self.git(&["check-ignore", "--quiet", "--"]).and_then(|mut git| git.arg(path).output());
        output.is_ok_and(|output| output.status.success())
    }

    /// Follows symlinks as the revision has them, because those in the work tree are part of the change under review.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let mut pending = std::path::absolute(expand_home(path))?;
        'follow: for _ in 0..40 {
            let (mut real, mut components) = (PathBuf::new(), pending.components());
            while let Some(component) = components.next() {
                match component {
                    Component::ParentDir => _ = real.pop(),
                    _ => real.push(component),
                }
                if let Some(target) = self.link(&real)? {
                    real.pop();
                    pending = real.join(target).join(components.as_path());
                    continue 'follow;
                }
            }
            return Ok(real);
        }
        Err(io::Error::other("too many links"))
    }

    /// Where the link at `path` leads, if it is one.
    fn link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let inside = path.strip_prefix(&self.root).ok().filter(|inside| *inside != Path::new(""));
        let Some(inside) = inside else { return Ok(fs::read_link(path).ok()) };
        let is_link = self.entry(inside)?.starts_with(b"120000");
        let target = is_link.then(|| self.blob(inside, MAX_FILE_SIZE)).transpose()?;
        Ok(target.map(|bytes| String::from_utf8_lossy(&bytes).into_owned().into()))
    }

    /// The line of `git ls-tree` for a path, which starts with its mode. It is empty if nothing is there.
    fn entry(&self, inside: &Path) -> io::Result<Vec<u8>> {
        Ok(self.git(&["--literal-pathspecs", "ls-tree", &self.commit, "--"])?.arg(inside).output()?.stdout)
    }

    /// A file's content, which is cut a little past `limit`.
    fn blob(&self, inside: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let mut git =
            self.git(&["cat-file", "--batch"])?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        if let Some(mut input) = git.stdin.take() {
            writeln!(input, "{}:{}", self.commit, inside.display())?;
        }
        let mut answer = Vec::new();
        let read = git.stdout.take().map(|output| output.take(limit as u64 + 4096).read_to_end(&mut answer));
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
    /// The installed git. This is safe outside the sandbox, because no call can change a repository's settings and hooks.
    fn git(&self, arguments: &[&str]) -> io::Result<Command> {
        let mut git = self.guard.command("git".as_ref(), &[], Path::new("/")).map_err(io::Error::other)?;
        git.arg("-C").arg(&self.root).args(arguments);
        Ok(git)
    }
}

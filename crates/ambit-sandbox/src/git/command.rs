//! Runs a short git command in a sandbox.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use crate::backend;
use crate::program::{Launcher, Program};

/// These options disable the repository's hooks, fsmonitor and pager, and make file names literal.
const GIT: [&str; 7] = [
    "git",
    "--no-pager",
    "--literal-pathspecs",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "core.hooksPath=/dev/null",
];

pub(crate) struct Git<'a> {
    pub base: &'a dyn Launcher,
    pub repository: &'a Path,
}

impl Git<'_> {
    /// What git prints: nothing if it is missing or fails, and what it had so far if it runs out of time.
    pub fn run(&self, arguments: &[&str], names: &[OsString], timeout: Option<Duration>) -> Vec<u8> {
        let words =
            GIT.iter().chain(arguments).chain(&["--"]).map(OsString::from).chain(names.iter().cloned());
        let program = Program::Words(words.collect());
        let Ok((reader, writer)) = io::pipe() else { return Vec::new() };
        let stdio =
            backend::Stdio { streams: [None, Some(writer.into()), None], ..backend::Stdio::default() };
        let Ok(process) = self.base.launch(program, self.repository, Vec::new(), stdio) else {
            return Vec::new();
        };
        let mut output = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| reader.take(64 << 20).read_to_end(&mut output));
            process.wait(Some(timeout.unwrap_or(Duration::from_secs(30))));
            process.kill();
            process.wait(None);
        });
        output
    }
}

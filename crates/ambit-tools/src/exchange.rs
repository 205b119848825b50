//! Starts a helper in the sandbox, sends it one request and reads its answer.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ambit_sandbox::{Call, Child, Error, Program, Run, Stdio, Widening};

use crate::command::TICK;
use crate::helper::{FileRequest, FileResult};
use crate::patch::PatchLog;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// How long a patch may go on after a cancellation, since finishing it is quicker than taking it back.
const PATCH_GRACE: Duration = Duration::from_secs(1);

/// More than the longest output, with every byte escaped.
const MAX_ANSWER_BYTES: u64 = 128 << 20;

pub(crate) struct Exchange<'a> {
    pub run: &'a Run,
    pub tool: &'a str,
    pub cwd: &'a Path,
    pub approved: bool,
    pub widenings: Vec<Widening>,
    /// What the model itself made up, which is no secret.
    pub written: Vec<String>,
    pub cancelled: &'a AtomicBool,
    /// Where the steps of a patch go before the helper may carry them out.
    pub log: Option<&'a PatchLog>,
}

impl Exchange<'_> {
    /// The answer, or why there is none, and the helper, which has ended by then.
    pub fn ask(&self, request: &FileRequest) -> Result<(io::Result<FileResult>, Child), Error> {
        let streams = || -> io::Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            let errors = std::fs::File::options().write(true).open("/dev/null")?;
            Ok((ours, Stdio::Files([theirs.try_clone()?.into(), theirs.into(), errors.into()])))
        };
        let (socket, stdio) =
            streams().map_err(|error| Error::Host(format!("cannot make a socket: {error}")))?;
        let mut call = Call::new(Program::Helper(Vec::new()), self.cwd, stdio);
        (call.tool, call.approved, call.widenings) =
            (self.tool.into(), self.approved, self.widenings.clone());
        let child = self.run.spawn(call)?;
        let answer = self.converse(&socket, &child, request).inspect_err(|_| child.kill());
        child.wait_timeout(PATCH_GRACE);
        Ok((answer, child))
    }

    /// Works in steps that are short enough to notice a cancellation.
    fn converse(
        &self,
        mut socket: &UnixStream,
        child: &Child,
        request: &FileRequest,
    ) -> io::Result<FileResult> {
        let limit =
            child.limits().timeout.as_ref().map_or(TIME_LIMIT, |timeout| timeout.value.min(TIME_LIMIT));
        let grace = if self.log.is_some() { PATCH_GRACE } else { Duration::ZERO };
        let (start, mut cancelled) = (Instant::now(), None);
        let mut persist = |step: &mut dyn FnMut() -> io::Result<bool>| loop {
            match step() {
                Ok(true) => return Ok(()),
                Err(error)
                    if !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    return Err(error);
                }
                _ if start.elapsed() > limit => {
                    return Err(io::Error::other(format!("it took more than {limit:?}")));
                }
                _ if !self.cancelled.load(Ordering::Relaxed) => {}
                _ if cancelled.get_or_insert_with(Instant::now).elapsed() < grace => {}
                _ => return Err(io::Error::other("the user interrupted it")),
            }
        };
        let ended = || io::Error::other("its process was ended before it answered");
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;

        let request = serde_json::to_string(&(request, &self.written))? + "\n";
        let mut unsent = request.as_bytes();
        persist(&mut || {
            unsent = &unsent[socket.write(unsent)?..];
            Ok(unsent.is_empty())
        })?;

        let mut reader = BufReader::with_capacity(64 << 10, socket);
        // The steps are a JSON list, which no answer is. The helper sends no more until it is told to go on.
        let mut has_steps = false;
        persist(&mut || reader.fill_buf().map(|start| has_steps = start.starts_with(b"[")).map(|()| true))?;
        if let Some(log) = self.log.filter(|_| has_steps) {
            persist(&mut || {
                let piece = reader.fill_buf()?;
                let (length, is_last) = (piece.len(), *piece.last().ok_or_else(ended)? == b'\n');
                log.append(piece)?;
                reader.consume(length);
                Ok(is_last)
            })?;
            socket.write_all(b"\n")?;
        }
        let (mut reader, mut answer) = (reader.take(MAX_ANSWER_BYTES), Vec::new());
        persist(&mut || reader.read_to_end(&mut answer).map(|_| true))?;
        serde_json::from_slice(&answer).map_err(|_| ended())
    }
}

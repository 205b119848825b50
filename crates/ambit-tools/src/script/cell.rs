//! One script that is running, seen from outside its sandbox.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use ambit_sandbox::{Call, Child, Program, Run, Stdio};
use serde::Serialize;

use crate::command::TICK;
use crate::helper::engine::ENGINE;
use crate::helper::engine::message::{Message, ScriptCall, Start};

const MAX_MESSAGE_MIB: usize = 16;
/// The engine reads as soon as it has asked, so a longer wait means that it is broken.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping it ends the script.
pub(super) struct Cell {
    engine: Child,
    reader: BufReader<UnixStream>,
    /// The start of a message that has not arrived in full.
    line: Vec<u8>,
    /// A call that came after the wait was over. The next `wait` makes it.
    pub postponed: Option<ScriptCall>,
}

impl Cell {
    pub fn start(run: &Run, start: &Start) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TICK))?;
        ours.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let errors = std::fs::File::options().write(true).open("/dev/null")?;
        let stdio = Stdio::Files([theirs.try_clone()?.into(), theirs.into(), errors.into()]);
        let call = Call::new(Program::Helper(vec![ENGINE.into()]), "/", stdio);
        let engine = run.spawn_under(&Arc::default(), call).map_err(io::Error::other)?;
        let cell = Self { engine, reader: BufReader::new(ours), line: Vec::new(), postponed: None };
        cell.send(start).map(|()| cell)
    }

    pub fn send(&self, value: &impl Serialize) -> io::Result<()> {
        self.reader.get_ref().write_all((serde_json::to_string(value)? + "\n").as_bytes())
    }

    /// The next message, or nothing if none comes within a tick.
    pub fn receive(&mut self) -> io::Result<Option<Message>> {
        if let Some(call) = self.postponed.take() {
            return Ok(Some(Message::Call(call)));
        }
        let room = (MAX_MESSAGE_MIB << 20) - self.line.len();
        match self.reader.by_ref().take(room as u64).read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => {
                Ok(serde_json::from_slice(&std::mem::take(&mut self.line))?)
            }
            Ok(read) if read == room => {
                Err(io::Error::other(format!("it passed on a value of more than {MAX_MESSAGE_MIB} MiB")))
            }
            Ok(_) => Err(io::Error::other("its process has ended")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.engine.kill();
    }
}

//! Copies data between two connections.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Duration;

use ambit_log::OrLog;

use crate::traffic::{Server, count};

/// How long a client may stay silent before it has said where it wants to go, and a proxy before it answers.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// The client's side of a connection, with whatever it sent ahead.
pub(crate) type Client<'a> = BufReader<&'a TcpStream>;

/// Copies in both directions until each has ended.
pub(crate) fn both_ways(client: Client, server: &Server) -> io::Result<()> {
    let (stream, Server { socket, meter }) = (*client.get_ref(), server);
    let upload = || {
        server.clone().write_all(client.buffer())?;
        copy(stream, socket, &meter.sent)
    };
    duplex(stream, socket, upload, || copy(socket, stream, &meter.received))
}

/// Runs the two directions side by side. The end of one is passed on; its failure ends the other too.
pub(crate) fn duplex(
    client: &TcpStream,
    server: &TcpStream,
    upload: impl FnOnce() -> io::Result<()> + Send,
    download: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    client.set_read_timeout(None)?;
    let end = |result: io::Result<()>, to: &TcpStream| {
        to.shutdown(if result.is_ok() { Shutdown::Write } else { Shutdown::Both })
            .or_log("pass on the end of a stream");
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || end(upload(), server))?;
        end(download(), client);
        Ok(())
    })
}

pub(crate) fn copy(mut from: &TcpStream, mut to: &TcpStream, counter: &AtomicU64) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            other => other?,
        };
        count(counter, length);
        to.write_all(&buffer[..length])?;
        // Only a stream that fills the buffer is worth the two descriptors of a pipe.
        #[cfg(target_os = "linux")]
        if let Some(result) = (length == buffer.len()).then(|| splice(from, to, counter)).flatten() {
            return result;
        }
    }
}

/// Moves the rest of a stream within the kernel. `None` if this kernel will not, and nothing was moved.
#[cfg(target_os = "linux")]
fn splice(from: &TcpStream, to: &TcpStream, counter: &AtomicU64) -> Option<io::Result<()>> {
    use std::os::fd::{AsFd, BorrowedFd};

    use nix::errno::Errno;
    use nix::fcntl::{self, FcntlArg, SpliceFFlags};

    const PIPE_BYTES: usize = 1 << 20;
    let step = |from: BorrowedFd, to: BorrowedFd, length| loop {
        match fcntl::splice(from, None, to, None, length, SpliceFFlags::empty()) {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    };
    let pipe = io::pipe().ok()?;
    stop_preempting();
    fcntl::fcntl(&pipe.1, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32)).or_log("enlarge a pipe");
    loop {
        let mut held = match step(from.as_fd(), pipe.1.as_fd(), PIPE_BYTES) {
            Ok(0) => return Some(Ok(())),
            Ok(held) => held,
            Err(Errno::EINVAL | Errno::ENOSYS | Errno::EPERM) => return None,
            Err(errno) => return Some(Err(errno.into())),
        };
        count(counter, held);
        while held > 0 {
            match step(pipe.0.as_fd(), to.as_fd(), held) {
                Ok(moved) => held -= moved,
                Err(errno) => return Some(Err(errno.into())),
            }
        }
    }
}

/// Keeps this thread from preempting the two ends when it wakes, so that it moves fewer and larger batches.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn stop_preempting() {
    use nix::libc::{SCHED_BATCH, sched_param, sched_setscheduler};

    // SAFETY: `sched_param` is plain data, for which all zeroes are valid, and the call only reads it.
    unsafe { sched_setscheduler(0, SCHED_BATCH, &std::mem::zeroed::<sched_param>()) };
}

/// Some systems hand a listener's non-blocking mode on to the connections that it accepts.
pub(crate) fn prepare(client: &TcpStream) -> io::Result<()> {
    client.set_nonblocking(false)?;
    client.set_nodelay(true)
}

/// Closing with unread input would reset the connection, and the client might never see the answer.
pub(crate) fn linger(client: &TcpStream) -> io::Result<()> {
    client.shutdown(Shutdown::Write)?;
    client.set_read_timeout(Some(Duration::from_secs(1)))?;
    io::copy(&mut client.take(16 << 20), &mut io::sink()).map(drop)
}

//! Safe forms of system calls that every back end needs.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Repeats a call that a signal interrupted.
pub fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

/// Waits until some of `fds` can be read or have closed, and says which.
pub fn wait_readable(fds: &[BorrowedFd<'_>], timeout: Option<Duration>) -> nix::Result<Vec<bool>> {
    let mut polled: Vec<PollFd<'_>> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    retry(|| poll(&mut polled, timeout.map_or(PollTimeout::NONE, whole_milliseconds)))?;
    Ok(polled.iter().map(|fd| fd.any().unwrap_or(true)).collect())
}

/// Rounded up, or a wait for a deadline would spin through its last millisecond.
fn whole_milliseconds(time: Duration) -> PollTimeout {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(PollTimeout::MAX)
}

/// The rows and columns of a terminal.
pub fn terminal_size(terminal: impl AsFd) -> io::Result<(u16, u16)> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok((size.ws_row, size.ws_col))
}

/// Sets the rows and columns of a terminal.
pub fn resize_terminal(terminal: impl AsFd, (rows, columns): (u16, u16)) -> io::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

/// Where programs are looked for when there is no `PATH`.
pub const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The program that a shell in `cwd` would run for `name`.
pub fn look_up(name: &OsStr, search_path: Option<&OsStr>, cwd: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(cwd.join(name)).filter(is_program);
    }
    let folders = std::env::split_paths(search_path.unwrap_or(DEFAULT_PATH.as_ref()));
    folders.map(|folder| cwd.join(folder).join(name)).find(is_program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_never_shorter_than_asked() {
        for (microseconds, given) in [(0, 0), (1, 1), (1000, 1), (1001, 2), (u64::MAX, i32::MAX)] {
            assert_eq!(i32::from(whole_milliseconds(Duration::from_micros(microseconds))), given);
        }
    }
}

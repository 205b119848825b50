//! Safe forms of system calls that every back end needs.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::OFlag;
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

/// Makes a folder, and those missing above it, that only the user can open.
pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a regular file, and refuses every link on the way to it.
pub fn open_exactly(path: &Path, access: OFlag) -> io::Result<File> {
    open_with_length(path, access).map(|(file, _)| file)
}

fn open_with_length(path: &Path, access: OFlag) -> io::Result<(File, u64)> {
    // Opening a pipe must not block, and a terminal must not become ours.
    let flags = access | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    #[cfg(target_os = "linux")]
    let open = || {
        use nix::fcntl::{AT_FDCWD, OpenHow, ResolveFlag, openat2};
        openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
    };
    #[cfg(target_os = "macos")]
    let open = || {
        nix::fcntl::open(
            path,
            flags | OFlag::from_bits_retain(libc::O_NOFOLLOW_ANY),
            nix::sys::stat::Mode::empty(),
        )
    };
    // While git's config is being changed, a lease makes this open fail with EAGAIN for a moment.
    let mut attempts = std::iter::repeat_with(|| retry(open)).take(5000).inspect(|opened| {
        if matches!(opened, Err(Errno::EAGAIN)) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    let file =
        File::from(attempts.find(|opened| !matches!(opened, Err(Errno::EAGAIN))).ok_or(Errno::EAGAIN)??);
    let meta = file.metadata()?;
    if meta.is_file() { Ok((file, meta.len())) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// The content of a regular file that is reached by no link. A longer one is an error.
pub fn read_exactly(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let (file, length) = open_with_length(path, OFlag::O_RDONLY)?;
    let mut content = Vec::with_capacity(length.min(max_bytes) as usize);
    if length > max_bytes || file.take(max_bytes + 1).read_to_end(&mut content)? as u64 > max_bytes {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

/// The kernel stamps files with a coarse clock, which can lag by one tick.
pub const CLOCK_LAG: Duration = Duration::from_millis(10);

/// When a file last changed in any way. No program can set this time.
pub fn change_time(meta: &Metadata) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::new(meta.ctime().try_into().ok()?, meta.ctime_nsec().try_into().ok()?))
}

/// What a rename keeps of a folder: its inode, and when it was made. An inode alone is soon given to another folder.
///
/// There is none on a file system where these can change. On overlayfs, as in a container, the first write changes the
/// time, and FAT and network mounts number their inodes afresh.
pub fn folder_id(folder: &Path) -> Option<(u64, u64)> {
    let system = nix::sys::statfs::statfs(folder).ok()?;
    // The magic numbers of ext4, XFS, Btrfs, ZFS, F2FS and tmpfs.
    #[cfg(target_os = "linux")]
    let is_stable = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994]
        .contains(&system.filesystem_type().0);
    #[cfg(target_os = "macos")]
    let is_stable = system.filesystem_type_name() == "apfs";
    let meta = folder.metadata().ok().filter(|_| is_stable)?;
    Some((meta.ino(), meta.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64))
}

/// Whether the folder at `path` is for certain not the one that had the id `earlier`.
pub fn is_replaced(path: &Path, earlier: Option<(u64, u64)>) -> bool {
    earlier.zip(folder_id(path)).is_some_and(|(then, now)| then != now)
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

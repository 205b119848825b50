//! The signal handling that a command starts with, and the time that it gets to end.
#![allow(unsafe_code)]

use std::time::Duration;

use nix::sys::signal::Signal;

/// How long a command may clean up after a signal, before it is killed.
pub const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Gives every signal its default action. It makes only system calls, so it is safe between `fork` and `exec`.
///
/// A signal that is ignored stays so across `exec`, as SIGINT is for a script's background jobs, and a shell can then
/// neither trap it nor be interrupted.
pub fn reset_all() {
    // The kernel is called directly, because glibc refuses to touch the two signals that its `posix_spawn` ignores.
    #[cfg(target_os = "linux")]
    for number in 1..=64 {
        let default = [0u64; 4];
        // SAFETY: the kernel reads one action, which is no larger than `default`, and zeros mean the default one.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, number, &default, std::ptr::null::<u8>(), size_of::<u64>())
        };
    }
    #[cfg(not(target_os = "linux"))]
    for signal in Signal::iterator() {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
}

/// Whether this process ignores `signal`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid action, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

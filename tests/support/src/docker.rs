//! What a container's default seccomp profile refuses.

/// Binds this thread, and what it starts.
#[cfg(target_os = "linux")]
pub fn refuse_as_docker_does() {
    use nix::libc::{EPERM, SYS_mount, SYS_pidfd_getfd, SYS_setns, SYS_unshare};
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let calls = [SYS_unshare, SYS_setns, SYS_mount, SYS_pidfd_getfd].map(|call| (call, Vec::new())).into();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(EPERM as u32), arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

/// Does nothing, since only Linux has seccomp.
#[cfg(not(target_os = "linux"))]
pub fn refuse_as_docker_does() {}

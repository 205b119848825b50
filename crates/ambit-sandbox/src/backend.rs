//! The back end that enforces grants on this platform.

#[cfg(target_os = "linux")]
pub use ambit_sandbox_linux::*;
#[cfg(target_os = "macos")]
pub use ambit_sandbox_macos::*;

//! The real binary against the real kernel: one table of tests, run on every tier, as root and as an
//! ordinary user, and at each capped Landlock ABI.

mod calls;
mod command;
#[cfg(target_os = "linux")]
mod debuggers;
mod evaluator;
mod files;
mod git;
#[cfg(target_os = "linux")]
mod git_settings;
#[cfg(target_os = "linux")]
mod gpg;
#[cfg(target_os = "linux")]
mod hard_links;
mod harness;
mod limits;
mod network;
mod processes;
#[cfg(target_os = "linux")]
mod projects;
#[cfg(target_os = "linux")]
mod protected;
#[cfg(target_os = "linux")]
mod races;
mod reason;
mod refusals;
#[cfg(target_os = "linux")]
mod secrets;
#[cfg(target_os = "linux")]
mod services;
#[cfg(target_os = "linux")]
mod shared;
#[cfg(target_os = "linux")]
mod ssh;
mod toolchains;

//! A team's habits, through the real binary: skills, hooks and sub-tasks.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../agent/common.rs"]
mod common;
mod delegate;
mod hooks;
mod skills;

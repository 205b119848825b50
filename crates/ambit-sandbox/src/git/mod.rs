//! Keeps git working beside denied files, and finds the secrets in its history. git always runs in a sandbox.

mod command;
pub(crate) mod commits;
mod excludes;
mod history;
mod plumbing;
mod progress;
mod settings;

pub(crate) use command::Git;
pub(crate) use excludes::GitSecrets;
pub(crate) use history::{search_failure, search_history};
pub(crate) use settings::add_git_setting;

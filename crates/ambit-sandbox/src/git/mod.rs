//! Keeps git working beside denied files, and finds the secrets in its history. git always runs in a sandbox.

mod command;
mod history;
mod index;
mod plumbing;
mod progress;
mod settings;

pub(crate) use command::Git;
pub(crate) use history::{search_failure, search_history};
pub(crate) use index::{GitSecrets, restore_index_task};
pub(crate) use settings::add_git_setting;

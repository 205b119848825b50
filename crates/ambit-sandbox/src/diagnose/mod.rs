//! Tells the user and the model what was refused, why, and which policy line would allow it.

mod calls;
mod connection;
mod hints;
mod notices;
mod output;
mod withheld;

pub(crate) use hints::misses_a_download;
pub(crate) use notices::NoticeReporter;
pub(crate) use output::{OutputCheck, is_in_private_tmp};
pub(crate) use withheld::ceiling_warnings;

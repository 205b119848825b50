//! Drives a session from the keyboard, for `ambit [PROMPT]` and `ambit resume`.
//!
//! The screen runs on the main thread, so that the prompt accepts keys at once. The session runs on another.

mod apply;
mod backend;
mod channel;
mod import;
mod link;
mod models;
mod plan;
mod policies;
mod reports;
mod resume;
mod rewind;
mod shell;
mod undo;
mod welcome;
mod worker;

use std::path::PathBuf;

use ambit_log::OrLog;
use ambit_session::Builder;
use anyhow::anyhow;
use tokio::sync::mpsc;

use self::backend::Surroundings;
use self::channel::UiChannel;
pub use self::resume::Wanted;
use self::worker::Worker;
use crate::Mode;

/// The same as the main thread's.
const STACK_BYTES: usize = 8 << 20;

pub struct Conversation {
    pub session: Builder,
    pub folder: PathBuf,
    pub prompt: Option<String>,
    pub images: Vec<PathBuf>,
    pub earlier: Option<Wanted>,
    pub color: bool,
}

pub enum ChatEnd {
    /// The user left, or the input ended.
    Done,
    /// A message or command that was read from a script failed.
    ScriptFailed,
    Signal(i32),
}

/// Runs a conversation to its end. `force_exit` is called if a signal has not ended it in time.
pub fn converse(conversation: Conversation, force_exit: fn(u8) -> !) -> anyhow::Result<ChatEnd> {
    let (mode, color) = (Mode::detect(), conversation.color);
    let ((screen, inbox), (requests, received)) = (crate::channel(force_exit)?, mpsc::unbounded_channel());
    let backend = Surroundings { requests, screen: screen.clone(), folder: conversation.folder.clone() };
    let (report, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("session".into()).stack_size(STACK_BYTES).spawn(move || {
        let exit = Worker::work(conversation, mode, UiChannel::new(screen.clone(), received));
        report.send(exit).or_log("report how the session ended");
        screen.end();
    })?;
    match crate::run(mode, color, &backend, inbox)? {
        Some(signal) => Ok(ChatEnd::Signal(signal)),
        None => outcome.try_recv().unwrap_or_else(|_| Err(anyhow!("the session did not stop in time"))),
    }
}

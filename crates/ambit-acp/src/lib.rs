//! Version 1 of the Agent Client Protocol, by which editors drive ambit. Internal to ambit.
//!
//! Invariants:
//! - A front end like any other: it shows records and hands back answers, and holds no logic of the loop.
//! - The editor is never asked to read, write or run anything, so every tool stays in the sandbox.
//! - Updates are made from the journal's records, so a loaded thread looks as it did live.
//! - Only a choice that was offered, for the question that is open, counts as a yes.

mod call;
mod params;
mod question;
mod rpc;
mod server;
mod updates;

use std::path::{Path, PathBuf};

use ambit_agent::{Controls, Frontend, Task};
use ambit_protocol::{Ending, Record};
use serde_json::{Map, Value};

pub use server::serve;

/// What an editor asks for when it opens a session.
pub struct Wanted {
    /// The absolute path of the folder to work in.
    pub cwd: PathBuf,
    /// The thread to go on with, if it is not to be a new one.
    pub thread: Option<String>,
    /// The editor's MCP servers, in the form of `mcp_servers` in config.
    pub servers: Map<String, Value>,
}

/// A thread that could be loaded.
pub struct Listed {
    /// Its id.
    pub id: String,
    /// The folder that it began in.
    pub cwd: String,
    /// The start of its first message.
    pub title: String,
    /// When it was last written, in the form of RFC 3339.
    pub updated: String,
}

/// Where sessions come from. Each error is a message for the user.
#[expect(async_fn_in_trait, reason = "it is used on one thread")]
pub trait Host: 'static {
    /// What it opens.
    type Session: Session;

    /// Starts a sandbox, and opens a thread in it.
    async fn open(&self, wanted: Wanted, frontend: &mut dyn Frontend) -> Result<Self::Session, String>;

    /// The threads of the workspace that holds `cwd`, or all threads. The last written comes first.
    fn list(&self, cwd: Option<&Path>) -> Result<impl Iterator<Item = Listed>, String>;
}

/// One thread with its sandbox. Dropping it ends every process.
#[expect(async_fn_in_trait, reason = "it is used on one thread")]
pub trait Session {
    /// The thread's id.
    fn id(&self) -> &str;

    /// Hands over each record so far.
    fn history(&self, visit: &mut dyn FnMut(&Record)) -> Result<(), String>;

    /// Takes one turn.
    async fn turn(
        &mut self,
        task: Task,
        frontend: &mut dyn Frontend,
        controls: &mut Controls,
    ) -> Result<Ending, String>;

    /// The tokens in view, and the most that can be.
    fn context(&self) -> (u64, u64);
}

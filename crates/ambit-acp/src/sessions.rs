//! Opens and lists sessions for the editor.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ambit_agent::{capacity, warn};
use ambit_journal::{Listing, Reader};
use ambit_log::OrLog;
use ambit_protocol::harmless;
use ambit_session::{Builder, Frontend, Session, Start, threads};
use anyhow::{Result, ensure};
use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value, json};

pub(crate) struct SessionParams {
    pub cwd: PathBuf,
    pub thread: Option<String>,
    /// The editor's MCP servers, in the form of `mcp_servers` in config.toml.
    pub servers: Map<String, Value>,
}

/// A session with a thread open. Dropping it ends every process of its sandbox.
pub(crate) struct EditorSession(pub Session);

impl EditorSession {
    pub async fn open(options: Builder, wanted: SessionParams, frontend: &mut dyn Frontend) -> Result<Self> {
        let journal = wanted.thread.as_deref().map(threads::named).transpose()?;
        let is_whole = journal.as_deref().map(threads::id_of) == wanted.thread;
        ensure!(is_whole, "a session is named by the whole of its thread's id");
        let mut prepared = options.folder(wanted.cwd).ask_frontend().prepare(frontend)?;
        for (name, server) in wanted.servers {
            if let Some(why) = prepared.add_mcp_server(&name, server)? {
                warn(frontend, format!("the editor's MCP server `{name}` is ignored: {why}"));
            }
        }
        let start = journal.map_or(Start::New, Start::Resume);
        prepared.follow(&start, frontend)?;
        let mut session = prepared.start(None, frontend).await?;
        session.open(start, frontend)?;
        session.set_planning(session.was_planning(), frontend).await?;
        Ok(Self(session))
    }

    pub fn id(&self) -> &str {
        self.0.thread_id().unwrap_or_default()
    }

    /// Shows each record of the thread so far.
    pub fn replay(&self, frontend: &mut dyn Frontend) -> Result<(), ambit_journal::Error> {
        let Some(journal) = self.0.journal() else { return Ok(()) };
        Reader::open(journal)?.records().try_for_each(|stored| stored.map(|it| frontend.recorded(&it.record)))
    }

    /// The tokens in use, and the size of the context window.
    pub fn context(&self) -> (u64, u64) {
        let used = self.0.thread().map_or(0, |thread| thread.window().tokens());
        (used, capacity(self.0.config(), self.0.model().context_window).window)
    }
}

impl Drop for EditorSession {
    fn drop(&mut self) {
        for warning in self.0.close() {
            writeln!(io::stderr(), "{}", harmless(&warning)).or_log("print a warning");
        }
    }
}

/// The entries of `session/list`, newest first: the threads of the workspace around `cwd`, or else all threads.
pub(crate) fn list(cwd: Option<&Path>) -> Result<impl Iterator<Item = Value>> {
    let workspace = cwd.map(|cwd| {
        ambit_sandbox::Host::detect(cwd).map_or_else(|_| cwd.into(), |host| host.workspace().to_owned())
    });
    let is_wanted = move |thread: &Listing| {
        let is_known = !thread.title.is_empty() && !thread.workspace.is_empty();
        is_known && thread.is_listed_in(workspace.as_deref())
    };
    Ok(threads::store()?.list()?.filter(is_wanted).map(move |thread| {
        let cwd = cwd.map_or(thread.workspace, |cwd| cwd.display().to_string());
        let updated = DateTime::<Utc>::from(thread.updated).to_rfc3339_opts(SecondsFormat::Secs, true);
        json!({ "sessionId": thread.id, "cwd": cwd, "title": harmless(&thread.title), "updatedAt": updated })
    }))
}

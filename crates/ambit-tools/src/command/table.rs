//! The commands that have outlived a call, by the session ID that the model knows them by.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ambit_protocol::lock;

use super::RunningCommand;
use crate::arguments::{Arguments, missing};

const MAX_SESSIONS: usize = 64;

/// The last ID that was given out, and the commands.
#[derive(Default)]
pub(crate) struct CommandTable(Mutex<(u64, BTreeMap<u64, Arc<RunningCommand>>)>);

impl CommandTable {
    pub fn remove(&self, id: u64) {
        lock(&self.0).1.remove(&id);
    }

    pub fn add(&self, session: Arc<RunningCommand>) -> u64 {
        let (last, sessions) = &mut *lock(&self.0);
        *last += 1;
        sessions.insert(*last, session);
        *last
    }

    pub fn make_room(&self) -> Result<(), String> {
        let sessions = &mut lock(&self.0).1;
        if sessions.len() >= MAX_SESSIONS {
            let ended = sessions.iter().find(|(_, session)| !session.is_running()).map(|(id, _)| *id);
            let full =
                || format!("{MAX_SESSIONS} commands are still running. End one with write_stdin first.");
            sessions.remove(&ended.ok_or_else(full)?);
        }
        Ok(())
    }

    pub fn find(&self, arguments: &Arguments) -> Result<(u64, Arc<RunningCommand>), String> {
        let id = arguments.count("session_id")?.ok_or_else(|| missing("session_id"))?;
        let sessions = &lock(&self.0).1;
        sessions.get(&id).map(|session| (id, session.clone())).ok_or_else(|| {
            let open: Vec<String> = sessions.keys().map(u64::to_string).collect();
            let open = if open.is_empty() { "none".into() } else { open.join(", ") };
            format!("There is no session {id}: it has ended, or never began. Open sessions: {open}.")
        })
    }
}

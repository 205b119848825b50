//! A thread, its journal, and taking a turn in it.

use std::path::PathBuf;
use std::sync::Arc;

use ambit_journal::{Damage, Journal, Scratch, Store};
use ambit_loop::{Opening, Settings, Thread, Turn};
use ambit_policy::SHELL_TOOL;
use ambit_protocol::{Ending, Event, Fact, Header, Record};
use ambit_telemetry::Decisions;
use tracing::{Instrument, info_span};

use crate::driver::Driver;
use crate::event_mapper::{EventMapper, warn};
use crate::exposure::Exposure;
use crate::extensions::TurnInfo;
use crate::reached::Reached;
use crate::redaction::{recall_record, stored_grant};
use crate::runner::Runner;
use crate::tools::ToolRegistry;
use crate::{Controls, Error, Frontend, Setup, capacity, prices};

/// Which thread to work in.
#[derive(Debug, Clone)]
pub enum Start {
    /// A new one.
    New,
    /// A new one, for a sub-task of the thread with this id.
    Delegated(String),
    /// The one with this journal.
    Resume(PathBuf),
    /// A new one that begins as a copy of this journal's first turns, or of all of them.
    Fork(PathBuf, Option<u64>),
}

/// An agent with a thread open.
pub struct Agent {
    thread: Thread,
    journal: Journal,
    /// Set when a record could not be written, so that `thread` holds more than the journal does.
    stale: bool,
    closed_by: Option<String>,
    /// The temporary folder of an ephemeral thread's journal. Even such a thread needs one, for `recall`.
    _scratch: Option<Scratch>,
}

impl Agent {
    /// Opens a thread for writing. An `ephemeral` one is deleted with the agent, and changes no other.
    pub fn open(
        setup: &Setup,
        start: Start,
        ephemeral: bool,
        frontend: &mut dyn Frontend,
    ) -> Result<Self, Error> {
        let (state, secrets) = (&setup.folders.state, setup.secrets());
        // A thread in a worktree is listed with the other threads of the user's workspace.
        let workspace = setup.variables.checkout().unwrap_or(&setup.folders.workspace);
        let scratch = ephemeral.then(|| Scratch::new(state)).transpose()?;
        let store = Store::new(scratch.as_ref().map_or(state, Scratch::path));
        let (mut thread, mut exposure) = (Thread::default(), Exposure::default());
        let apply = |record: &Record| {
            recall_record(&secrets, record);
            exposure.apply(record);
            thread.apply(record)
        };
        let delegated_by = if let Start::Delegated(parent) = &start { Some(parent.clone()) } else { None };
        let (mut journal, damage) = match start {
            Start::New | Start::Delegated(_) => (store.create()?, Vec::new()),
            Start::Resume(path) if ephemeral => store.fork(&path, None, workspace, apply)?,
            Start::Resume(path) => Journal::resume(&path, apply)?,
            Start::Fork(path, turns) => store.fork(&path, turns, workspace, apply)?,
        };
        if journal.lost_its_end() {
            thread.note_lost_end();
        }
        // A new thread has no header yet, and one whose header is damaged needs its cache key again.
        let header = thread
            .request()
            .cache_key
            .is_empty()
            .then(|| Record::Thread(Header { delegated_by, ..journal.header(workspace) }));
        let opened = Record::Opened {
            cwd: setup.folders.cwd.to_string_lossy().into(),
            context_window: setup.model.context_window,
            policy: setup.policy.name().to_owned(),
            grant: stored_grant(&secrets, &setup.grant),
            provenance: setup.provenance.clone().map(Box::new),
        };
        for record in header.iter().chain([&opened]) {
            journal.append(record, None)?;
            thread.apply(record);
        }
        frontend.event(&Event::ThreadStarted { thread_id: journal.id().to_owned() });
        report(&damage, frontend);
        Ok(Self { thread, journal, stale: false, closed_by: exposure.cause(), _scratch: scratch })
    }

    /// Why the network must be closed to the thread, by what it did before it was opened.
    pub fn closed_by(&self) -> Option<&str> {
        self.closed_by.as_deref()
    }

    /// Records what commands have used since the last call ended.
    pub fn note_use(&mut self, setup: &Setup, mut facts: Vec<Fact>) -> Result<(), Error> {
        setup.secrets().redact_within(&mut facts);
        self.journal.append(&Record::Between { facts: facts.clone() }, None)?;
        let decisions = Decisions::open(&setup.config.read()?, setup.subject(self.journal.id()))?;
        Ok(decisions.map_or(Ok(()), |mut decisions| decisions.refusals(SHELL_TOOL, &facts))?)
    }

    /// The thread's id.
    pub fn id(&self) -> &str {
        self.journal.id()
    }

    /// Where its journal is.
    pub fn journal(&self) -> &std::path::Path {
        self.journal.path()
    }

    /// The thread as it stands.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Records that the user has taken changes back. The model is told `message` at its next turn.
    pub fn note_undo(&mut self, message: String) -> Result<(), Error> {
        let record = Record::Undone { message };
        self.journal.append(&record, None)?;
        self.thread.apply(&record);
        Ok(())
    }

    /// Takes one turn, from an opening that [`Setup::opening`] gave.
    pub async fn turn(
        &mut self,
        setup: &mut Setup,
        mut opening: Opening,
        frontend: &mut dyn Frontend,
        controls: &mut Controls,
    ) -> Result<Ending, Error> {
        let watcher = setup.watcher(self.journal.id(), frontend)?;
        if std::mem::replace(&mut self.stale, true) {
            return Err(Error::Stale);
        }
        let (secrets, reached) = (setup.secrets(), Reached::new(setup));
        let Setup { model, config, toolboxes, extensions, limits, max_time, .. } = setup;
        let (offered, wanted) = (self.thread.tools(), &opening.prefix.tools);
        if !offered.is_empty() && offered != wanted {
            opening.tool_update = model.transport.tool_update(offered, wanted);
        }
        *extensions.info.lock() = TurnInfo {
            thread: self.journal.id().to_owned(),
            model: model.name.clone(),
            provider: model.provider.clone(),
            secrets: secrets.clone(),
            left: *limits,
            subtasks: 0,
        };
        let names = wanted.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", ");
        let mut tools = ToolRegistry::new(toolboxes, names, self.journal.path(), secrets.clone());
        if let Some(scripts) = &extensions.scripts {
            tools.add_scripts(scripts, model);
        }
        let tools = Arc::new(tools);
        let reader = Arc::clone(&tools);
        let settings = Settings {
            capacity: capacity(config, model.context_window),
            limits: *limits,
            prices: prices(config, &model.name),
            max_retries: model.max_retries,
            reviewed: extensions.reviewer.is_some(),
            only_reads: Box::new(move |call| reader.overlaps(call)),
        };
        let runner = Runner::new(tools, self.thread.approvals().to_vec());
        let (turn, effects) = Turn::begin(&mut self.thread, settings, opening);
        let span = info_span!("turn", thread = self.journal.id(), model = model.name);
        let driver = Driver {
            turn,
            transport: &mut *model.transport,
            journal: &mut self.journal,
            secrets: &secrets,
            watcher,
            extensions,
            runner,
            reached,
            events: EventMapper::new(frontend),
        };
        let ending = driver.drive(effects, controls, *max_time).instrument(span).await?;
        self.stale = false;
        Ok(ending)
    }
}

fn report(damage: &[Damage], frontend: &mut dyn Frontend) {
    const SHOWN: usize = 5;
    for fault in damage.iter().take(SHOWN) {
        warn(frontend, format!("the thread's journal has a fault, which is kept and ignored: {fault}"));
    }
    if damage.len() > SHOWN {
        warn(frontend, format!("it has {} more faults; `ambit log verify` lists them", damage.len() - SHOWN));
    }
}

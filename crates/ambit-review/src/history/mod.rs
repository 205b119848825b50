//! Reads the calls of recorded threads and of their sub-tasks, for `audit`, `replay`, `tighten` and `learn --from`.

mod call;
mod uses;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use ambit_audit::report::quoted;
use ambit_journal::{Line, Reader, Stored};
use ambit_policy::Grant;
use ambit_protocol::{Answer, Coverage, Entry, Fact, Header, Permission, Provenance, Record};
use ambit_session::threads;

pub use self::call::{Approval, PastCall};
pub(crate) use self::call::{access, exact_access};
pub(crate) use self::uses::Use;

/// What some threads did.
#[derive(Default)]
pub struct History {
    pub openings: Vec<Opening>,
    /// In the order in which they were made. A sub-task's calls follow the call that started it.
    pub calls: Vec<PastCall>,
    /// Why something that should be recorded may be missing. Text from a journal is [`quoted`].
    pub gaps: Vec<String>,
}

/// One process's time with a thread. Each can have its own folder and policy.
#[derive(Default)]
pub struct Opening {
    pub thread: String,
    pub delegated_by: Option<String>,
    pub workspace: PathBuf,
    pub cwd: PathBuf,
    pub policy: String,
    /// The base grant.
    pub grant: Grant,
    pub provenance: Option<Provenance>,
    /// In milliseconds since 1970.
    pub time: u64,
    /// Its own index, or for a sub-task that of the opening whose policy it inherited.
    pub root: usize,
    /// Whether the model was offered the tools of an MCP server.
    pub has_servers: bool,
}

/// The journals of these threads, each given by its id, the start of that or its path. With none, that of the latest
/// thread in `workspace`.
pub fn journals(names: &[String], workspace: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if names.is_empty() {
        return Ok(vec![threads::latest(Some(workspace))?]);
    }
    names.iter().map(|name| journal(name)).collect()
}

pub fn journal(name: &str) -> anyhow::Result<PathBuf> {
    Ok(if Path::new(name).is_file() { name.into() } else { threads::named(name)? })
}

impl History {
    pub fn read(journals: &[PathBuf]) -> anyhow::Result<Self> {
        let mut walk = Walk::default();
        journals.iter().try_for_each(|journal| walk.thread(journal, None))?;
        let mut history = walk.history;
        for (index, call) in history.calls.iter().enumerate() {
            let number = index + 1;
            if call.was_cut_short {
                history.gaps.push(format!("call {number} has no result, so what it used is unknown"));
            }
            let stated = call.observed().flat_map(|observed| &observed.gaps);
            history.gaps.extend(stated.map(|gap| format!("call {number}: {}", quoted(gap))));
            if call.uses().iter().any(|used| used.to_string().contains("[redacted")) {
                history.gaps.push(format!("call {number} used something whose name is redacted"));
            }
        }
        Ok(history)
    }

    /// The openings that are not those of sub-tasks.
    pub fn roots(&self) -> impl DoubleEndedIterator<Item = &Opening> {
        self.openings.iter().enumerate().filter(|(at, opening)| opening.root == *at).map(|(_, it)| it)
    }

    /// The folder that a thread last ran in, if it still exists, or else the current one.
    pub fn folder(&self) -> &Path {
        self.roots().next_back().map(|last| &*last.cwd).filter(|cwd| cwd.is_dir()).unwrap_or(Path::new("."))
    }

    /// What was recorded of every call. `None` if a thread recorded no use at all.
    pub fn coverage(&self) -> Option<(Coverage, bool)> {
        self.openings.iter().try_fold((Coverage::All, true), |(reads, effects), opening| {
            let own = opening.provenance.as_ref()?;
            Some((reads.min(own.reads), effects && own.sees_effects))
        })
    }

    /// `call`, and the earlier calls whose commands still ran. What they use is recorded with it.
    pub(crate) fn with_background<'a>(&'a self, call: &'a PastCall) -> impl Iterator<Item = &'a PastCall> {
        std::iter::once(call).chain(call.background.iter().map(|index| &self.calls[*index]))
    }
}

/// The journals beside `journal` that name `thread` as their parent. A call that was killed never named its sub-task.
fn subtasks_of(thread: &str, journal: &Path) -> Vec<PathBuf> {
    let is_subtask = |path: &PathBuf| {
        let first = Reader::open(path).ok().and_then(|mut lines| lines.next()?.ok());
        matches!(first, Some(Line::Record(Stored { record: Record::Thread(header), .. })) if header.delegated_by.as_deref() == Some(thread))
    };
    let entries = journal.with_file_name(".").read_dir().into_iter().flatten().flatten();
    // Ids grow with time, so an older thread need not be opened.
    let later =
        entries.map(|entry| entry.path()).filter(|path| path.is_file() && *threads::id_of(path) > *thread);
    let mut found: Vec<_> = later.filter(is_subtask).collect();
    found.sort();
    found
}

#[derive(Default)]
struct Walk {
    history: History,
    threads: HashSet<String>,
    /// The time and item of each call. A fork holds copies of its parent's, which must count once.
    calls: HashMap<(u64, u64, String), usize>,
    /// The call that started each command that still runs, by its thread and session.
    running: BTreeMap<(String, u64), usize>,
}

/// The state of reading one journal.
#[derive(Default)]
struct Cursor {
    id: String,
    header: Option<Header>,
    root: Option<usize>,
    opening: Option<usize>,
    has_servers: bool,
    /// The calls that have no output yet, by their id.
    open: HashMap<String, usize>,
    /// What a person has allowed for the rest of the thread.
    standing: Vec<Permission>,
    /// When the latest output was written, and its item.
    latest: (u64, u64),
}

impl Walk {
    fn thread(&mut self, journal: &Path, root: Option<usize>) -> anyhow::Result<()> {
        let id = threads::id_of(journal);
        if !self.threads.insert(id.clone()) {
            return Ok(());
        }
        let (mut cursor, mut is_journal) = (Cursor { id, root, ..Cursor::default() }, false);
        for line in Reader::open(journal)? {
            match line? {
                Line::Record(stored) => {
                    is_journal = true;
                    self.record(&mut cursor, stored, journal);
                }
                Line::Damaged(damage) => {
                    self.history.gaps.push(format!("in the journal {}, {damage}", quoted(&cursor.id)));
                }
            }
        }
        anyhow::ensure!(is_journal, "{} holds no record of a thread", journal.display());
        self.opening(&mut cursor);
        self.cut_short(&mut cursor);
        let is_own = |call: &&PastCall| self.history.openings[call.opening].thread == cursor.id;
        let lost = self
            .history
            .calls
            .iter()
            .filter(is_own)
            .find(|call| call.tool == "delegate" && call.subtask().is_none());
        if let Some(root) = lost.map(|call| self.history.openings[call.opening].root) {
            subtasks_of(&cursor.id, journal)
                .iter()
                .try_for_each(|journal| self.thread(journal, Some(root)))?;
        }
        Ok(())
    }

    fn record(&mut self, cursor: &mut Cursor, Stored { time, record, .. }: Stored, journal: &Path) {
        let is_between = matches!(record, Record::Between { .. });
        match record {
            Record::Thread(header) => cursor.header = Some(header),
            Record::Opened { cwd, policy, grant, provenance, .. } => {
                self.cut_short(cursor);
                let (grant, provenance) = (grant.read().unwrap_or_default(), provenance.map(|it| *it));
                let known =
                    Opening { cwd: cwd.into(), policy, grant, provenance, time, ..Opening::default() };
                self.open(cursor, known);
            }
            Record::Prefix(ambit_protocol::Prefix { tools, .. }) | Record::Tools { tools, .. } => {
                cursor.has_servers |= tools.iter().any(|tool| tool.name.starts_with("mcp__"));
                let opening = self.opening(cursor);
                self.history.openings[opening].has_servers = cursor.has_servers;
            }
            Record::Reply { entries, .. } => entries.iter().for_each(|entry| self.start(cursor, entry, time)),
            Record::Message { entry } => self.start(cursor, &entry, time),
            Record::Approval { call_id, permission, granted, terms } => {
                let answer = terms.map(|terms| terms.answer);
                if answer.as_ref().is_some_and(|answer| answer.lasts() || *answer == Answer::Rule) {
                    cursor.standing.push(permission.clone());
                }
                if let Some(index) = cursor.open.get(&call_id) {
                    self.history.calls[*index].approvals.push(Approval { permission, granted, answer });
                }
            }
            Record::Output { entry, facts, .. } => {
                let output = entry.item.as_output();
                if let Some(index) = output.and_then(|output| cursor.open.remove(&output.call_id)) {
                    self.history.calls[index].failed = output.is_some_and(|output| output.is_error);
                    self.end(cursor, index, (time, entry.id), facts);
                    self.follow(index, journal);
                }
            }
            Record::Review { facts } | Record::Between { facts }
                if facts.iter().any(|fact| matches!(fact, Fact::Used(_) | Fact::Denied(_))) =>
            {
                let call = if is_between { PastCall::leftovers() } else { PastCall::review() };
                if let Some(index) = self.push(cursor, call, (time, cursor.latest.1, String::new())) {
                    self.end(cursor, index, (time, cursor.latest.1), facts);
                }
            }
            _ => {}
        }
    }

    fn open(&mut self, cursor: &mut Cursor, known: Opening) -> usize {
        let (index, header) = (self.history.openings.len(), cursor.header.as_ref());
        // A thread can be resumed in another workspace, of which only the folder is recorded.
        let workspace = header.map(|header| PathBuf::from(&header.workspace));
        self.history.openings.push(Opening {
            thread: cursor.id.clone(),
            delegated_by: header.and_then(|header| header.delegated_by.clone()),
            workspace: workspace.filter(|top| known.cwd.starts_with(top)).unwrap_or(known.cwd.clone()),
            root: cursor.root.unwrap_or(index),
            has_servers: cursor.has_servers,
            ..known
        });
        *cursor.opening.insert(index)
    }

    /// The current opening. If its record is damaged, one of which nothing is known stands in.
    fn opening(&mut self, cursor: &mut Cursor) -> usize {
        cursor.opening.unwrap_or_else(|| self.open(cursor, Opening { cwd: ".".into(), ..Opening::default() }))
    }

    /// Marks the calls that their process left without an output. Its commands have ended with it.
    fn cut_short(&mut self, cursor: &mut Cursor) {
        cursor.open.drain().for_each(|(_, index)| self.history.calls[index].was_cut_short = true);
        self.running.retain(|(thread, _), _| *thread != cursor.id);
    }

    fn start(&mut self, cursor: &mut Cursor, entry: &Entry, time: u64) {
        let Some(made) = entry.item.as_call() else { return };
        let opening = self.opening(cursor);
        let call = PastCall::of(made, &self.history.openings[opening].cwd);
        if let Some(index) = self.push(cursor, call, (time, entry.id, made.id.clone())) {
            cursor.open.insert(made.id.clone(), index);
        }
    }

    fn push(&mut self, cursor: &mut Cursor, call: PastCall, key: (u64, u64, String)) -> Option<usize> {
        let (index, opening, (time, item, _)) = (self.history.calls.len(), self.opening(cursor), key.clone());
        self.calls.insert(key, index).is_none().then(|| {
            self.history.calls.push(PastCall { opening, item, started: time, ended: time, ..call });
            index
        })
    }

    fn end(&mut self, cursor: &mut Cursor, index: usize, (time, item): (u64, u64), facts: Vec<Fact>) {
        // The calls of one reply run in turn, so each starts when the one before it has ended.
        let before = index.checked_sub(1).map(|before| &self.history.calls[before]);
        let waited = before.map_or(0, |before| before.ended.min(time));
        let call = &mut self.history.calls[index];
        (call.started, call.ended, call.item) = (call.started.max(waited), time, item);
        (call.background, call.standing) =
            (self.running.values().copied().collect(), cursor.standing.clone());
        for fact in &facts {
            match fact {
                Fact::Command { session: Some(session), exit_code: None, .. } => {
                    self.running.entry((cursor.id.clone(), *session)).or_insert(index);
                }
                Fact::Command { session: Some(session), .. } => {
                    self.running.remove(&(cursor.id.clone(), *session));
                }
                _ => {}
            }
        }
        call.set_facts(facts);
        cursor.latest = (time, item);
    }

    /// Reads the thread of the sub-task that a call ran, if it ran one.
    fn follow(&mut self, index: usize, journal: &Path) {
        let call = &self.history.calls[index];
        let Some(thread) = call.subtask().map(str::to_owned) else { return };
        let (first, root) = (self.history.calls.len(), self.history.openings[call.opening].root);
        let is_id = thread.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_id || self.thread(&journal.with_file_name(format!("{thread}.jsonl")), Some(root)).is_err() {
            self.history.gaps.push(format!("the journal of the sub-task {} cannot be read", quoted(&thread)));
        }
        // The call's own facts repeat some of the sub-task's.
        let (earlier, own) = self.history.calls.split_at_mut(first);
        earlier[index].facts.retain(|fact| !own.iter().any(|call| call.facts.contains(fact)));
    }
}

//! `ambit audit`: what recorded threads read, changed, contacted and were refused, and which grants they used.
//!
//! [`Audit`] is the JSON format. The other formats show the same [`sections`], in which all text from a journal is
//! marked, so that each format can keep it from becoming markup.

mod accesses;
mod granted;
mod html;
mod markdown;
mod sections;
mod text;

use std::path::Path;

use ambit_audit::report::{quoted, unmarked};
use ambit_protocol::{Coverage, Fact};
use chrono::{DateTime, SecondsFormat};
use serde::{Serialize, Serializer};

use self::accesses::Accesses;
use self::granted::Granted;
use crate::history::{History, Opening, PastCall};

#[derive(Serialize)]
pub struct Audit {
    version: u64,
    threads: Vec<Thread>,
    recorded: Recorded,
    /// What the journals cannot show, in sentences with [`quoted`] parts.
    #[serde(serialize_with = "sentences")]
    unseen: Vec<String>,
    #[serde(flatten)]
    accesses: Accesses,
    grants: Vec<Granted>,
    calls: Vec<Call>,
}

/// A thread, for as long as it kept one policy, folder, tier and user.
#[derive(Serialize)]
struct Thread {
    id: String,
    delegated_by: Option<String>,
    #[serde(serialize_with = "instant")]
    opened: u64,
    workspace: String,
    policy: String,
    policy_hash: Option<String>,
    tier: Option<String>,
    user: Option<String>,
}

#[derive(Serialize)]
struct Recorded {
    reads: Coverage,
    /// Whether commands' changes and connections are.
    effects: bool,
    /// Whether nothing is missing of what those two promise.
    intact: bool,
}

#[derive(Serialize)]
struct Call {
    /// From 1. The other lists name calls by this.
    number: usize,
    thread: String,
    item: u64,
    tool: String,
    subject: String,
    #[serde(serialize_with = "instant")]
    started: u64,
    #[serde(serialize_with = "instant")]
    ended: u64,
    exit_code: Option<i32>,
    failed: bool,
    rules: Vec<String>,
}

impl Audit {
    pub fn of(history: &History) -> Self {
        let (reads, effects) = history.coverage().unwrap_or_default();
        let mut unseen = blind_spots(history);
        let grants = granted::all(history, &mut unseen);
        let calls = history.calls.iter().enumerate().map(|(index, call)| Call::of(index + 1, call, history));
        let mut threads: Vec<Thread> = Vec::new();
        for thread in history.openings.iter().map(Thread::of) {
            if !threads.iter().any(|known| known.terms() == thread.terms()) {
                threads.push(thread);
            }
        }
        Self {
            version: 1,
            threads,
            recorded: Recorded { reads, effects, intact: history.gaps.is_empty() },
            unseen,
            accesses: Accesses::of(history),
            grants,
            calls: calls.collect(),
        }
    }

    pub fn json(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(self)
    }

    /// A path for people: from the workspace if there is only one, or else from the home folder.
    fn short(&self, path: &str) -> String {
        let workspace = self.threads.first().map(|thread| &thread.workspace);
        let only = workspace.filter(|first| self.threads.iter().all(|thread| thread.workspace == **first));
        match only.and_then(|workspace| Path::new(path).strip_prefix(workspace).ok()) {
            Some(inside) => Path::new(".").join(inside).display().to_string(),
            None if path.starts_with('/') => ambit_session::paths::short(path.as_ref()),
            None => path.into(),
        }
    }
}

impl Thread {
    fn of(opening: &Opening) -> Self {
        let known = opening.provenance.as_ref();
        Self {
            id: opening.thread.clone(),
            delegated_by: opening.delegated_by.clone(),
            opened: opening.time,
            workspace: opening.workspace.display().to_string(),
            policy: opening.policy.clone(),
            policy_hash: known.map(|it| it.policy_hash.clone()),
            tier: known.map(|it| it.tier.clone()),
            user: known.map(|it| it.user.clone()),
        }
    }

    fn terms(&self) -> impl PartialEq + '_ {
        (&self.id, &self.workspace, &self.policy, &self.policy_hash, &self.tier, &self.user)
    }
}

impl Call {
    fn of(number: usize, call: &PastCall, history: &History) -> Self {
        let exit_code = call.facts.iter().find_map(|fact| match fact {
            Fact::Command { exit_code, .. } => *exit_code,
            _ => None,
        });
        Self {
            number,
            thread: history.openings[call.opening].thread.clone(),
            item: call.item,
            tool: call.tool.clone(),
            subject: call.subject.clone(),
            started: call.started,
            ended: call.ended,
            exit_code,
            failed: call.failed,
            rules: Vec::from_iter(std::collections::BTreeSet::from_iter(call.rules().cloned())),
        }
    }
}

/// What the journals cannot show.
fn blind_spots(history: &History) -> Vec<String> {
    let mut all = history.gaps.clone();
    for opening in &history.openings {
        let thread = quoted(&opening.thread);
        let Some(known) = &opening.provenance else {
            all.push(format!(
                "the thread {thread} was written without a record of use. It has the commands, refusals and \
                 approvals, and what the file tools did. It lacks what commands read, changed and contacted, the \
                 secrets that they used, the hash of the policy, the tier and the user"
            ));
            continue;
        };
        if !known.sees_effects {
            all.push(format!("what the commands of the thread {thread} changed and contacted"));
        }
        all.extend(match known.reads {
            Coverage::None => Some(format!("what the commands of the thread {thread} read")),
            Coverage::Granted => Some(format!(
                "what commands read in the workspace and under built-in policies, the programs that they ran, and \
                 refused reads whose errors they hid. {} records those too",
                quoted("record.reads = [\"/\"]")
            )),
            Coverage::All => None,
        });
        all.extend(
            opening
                .has_servers
                .then(|| "what MCP servers used before the first call, and all that remote ones did".into()),
        );
    }
    all.push("the use of variables, Unix sockets, published ports, git settings and web search".into());
    let mut seen = std::collections::HashSet::new();
    all.retain(|sentence| seen.insert(sentence.clone()));
    all
}

/// RFC 3339, in UTC.
fn time(milliseconds: u64, precision: SecondsFormat) -> String {
    let time = DateTime::from_timestamp_millis(milliseconds.try_into().unwrap_or(0));
    time.unwrap_or_default().to_rfc3339_opts(precision, true)
}

fn instant<S: Serializer>(milliseconds: &u64, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&time(*milliseconds, SecondsFormat::Millis))
}

fn sentences<S: Serializer>(marked: &[String], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(marked.iter().map(|sentence| unmarked(sentence)))
}

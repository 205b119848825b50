//! What the calls used, were refused and were given, with one row for each file, host or question.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ambit_policy::model::File;
use ambit_protocol::{ChangeKind, Contact, Denial, Fact, Observed, Permission, Signature};
use serde::Serialize;

use crate::history::{Approval, History, Opening, PastCall};

/// Something that happened, and the numbers of the calls that it happened in.
#[derive(Default, Serialize)]
pub(super) struct Seen<T> {
    #[serde(flatten)]
    pub what: T,
    pub calls: BTreeSet<usize>,
}

#[derive(Default, Serialize)]
pub(super) struct Read {
    pub path: String,
    /// For a folder, how many reads beneath it were too many to list.
    pub files: Option<u64>,
    pub masked: bool,
    pub private: bool,
    /// It lies outside the workspace, and a built-in policy grants it.
    pub system: bool,
    #[serde(skip)]
    is_in_workspace: bool,
}

#[derive(Serialize)]
pub(super) struct Change {
    pub path: String,
    /// Each that happened, in order.
    pub kinds: Vec<ChangeKind>,
    pub files: Option<u64>,
}

#[derive(Default, Serialize)]
pub(super) struct Server {
    pub host: String,
    pub connections: u64,
    pub sent: u64,
    pub received: u64,
    pub requests: BTreeSet<String>,
}

/// A secret that was added to requests.
#[derive(Serialize)]
pub(super) struct Secret {
    /// Its place, such as `the variable GITHUB_TOKEN`.
    pub secret: String,
    pub host: String,
}

#[derive(Serialize)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Serialize)]
pub(super) struct Answered {
    #[serde(flatten)]
    pub permission: Permission,
    pub granted: bool,
    pub answer: &'static str,
}

#[derive(Serialize)]
pub(super) struct Accesses {
    /// Private and masked files first, and the system's last.
    pub reads: Vec<Seen<Read>>,
    pub private_tools: Vec<Seen<Named>>,
    /// Why private data closed the network.
    pub closures: Vec<Seen<Named>>,
    pub programs: Vec<Seen<Named>>,
    pub changes: Vec<Seen<Change>>,
    pub hosts: Vec<Seen<Server>>,
    pub secrets: Vec<Seen<Secret>>,
    pub signatures: Vec<Seen<Signature>>,
    pub refusals: Vec<Seen<Denial>>,
    pub approvals: Vec<Seen<Answered>>,
}

/// Rows by what makes them the same row.
struct Table<T>(BTreeMap<String, Seen<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    fn row(&mut self, key: &str, call: usize, first: impl FnOnce() -> T) -> &mut T {
        let row = self.0.entry(key.into()).or_insert_with(|| Seen { what: first(), calls: BTreeSet::new() });
        row.calls.insert(call);
        &mut row.what
    }

    fn rows(self) -> Vec<Seen<T>> {
        self.0.into_values().collect()
    }
}

#[derive(Default)]
struct Tables {
    reads: Table<Read>,
    private_tools: Table<Named>,
    closures: Table<Named>,
    programs: Table<Named>,
    changes: Table<Change>,
    hosts: Table<Server>,
    secrets: Table<Secret>,
    signatures: Table<Signature>,
    refusals: Table<Denial>,
    approvals: Vec<Seen<Answered>>,
}

impl Accesses {
    pub fn of(history: &History) -> Self {
        let mut all = Tables::default();
        for (index, call) in history.calls.iter().enumerate() {
            all.call(index + 1, call, &history.openings[call.opening]);
        }
        let mut reads = all.reads.rows();
        reads.sort_by_key(|Seen { what, .. }| {
            (!what.private, !what.masked, what.system, what.is_in_workspace)
        });
        // One commit changes many of git's own files, which must not push the project's out of a list that is cut.
        let mut changes = all.changes.rows();
        changes.sort_by_key(|change| change.what.path.contains("/.git/"));
        Self {
            reads,
            private_tools: all.private_tools.rows(),
            closures: all.closures.rows(),
            programs: all.programs.rows(),
            changes,
            hosts: all.hosts.rows(),
            secrets: all.secrets.rows(),
            signatures: all.signatures.rows(),
            refusals: all.refusals.rows(),
            approvals: all.approvals,
        }
    }
}

fn add(total: &mut Option<u64>, more: Option<u64>) {
    *total = more.map(|more| more.saturating_add(total.unwrap_or(0))).or(*total);
}

impl Tables {
    fn call(&mut self, number: usize, call: &PastCall, opening: &Opening) {
        call.observed().for_each(|observed| self.observed(number, observed, opening));
        if let Some(path) = call.file_read() {
            self.read(number, &path.to_string_lossy(), opening);
        }
        for fact in &call.facts {
            if let Fact::File(change) = fact {
                self.change(number, &change.path, change.kind);
            }
        }
        for denial in call.denials() {
            let key = format!("{} {} {}", denial.access.name(), denial.target, denial.source);
            self.refusals.row(&key, number, || denial.clone());
        }
        for Approval { permission, granted, answer } in &call.approvals {
            let answer = Approval::outcome(*granted, answer.as_ref());
            let what = Answered { permission: permission.clone(), granted: *granted, answer };
            self.approvals.push(Seen { what, calls: [number].into() });
        }
    }

    fn observed(&mut self, number: usize, observed: &Observed, opening: &Opening) {
        for read in &observed.reads {
            let row = self.read(number, &read.path, opening);
            (row.masked, row.private) = (row.masked || read.masked, row.private || read.private);
            add(&mut row.files, read.files);
        }
        for change in &observed.changes {
            add(&mut self.change(number, &change.path, change.kind).files, change.files);
        }
        let mut note = |table: fn(&mut Self) -> &mut Table<Named>, names: &[String]| {
            names.iter().for_each(|name| _ = table(self).row(name, number, || Named { name: name.clone() }));
        };
        note(|all| &mut all.programs, &observed.programs);
        note(|all| &mut all.private_tools, observed.private_tool.as_slice());
        note(|all| &mut all.closures, observed.closed_by.as_slice());
        for Contact { host, connections, sent, received, requests, secrets, .. } in &observed.contacts {
            let row = self.hosts.row(host, number, || Server { host: host.clone(), ..Server::default() });
            row.connections = row.connections.saturating_add(*connections);
            (row.sent, row.received) =
                (row.sent.saturating_add(*sent), row.received.saturating_add(*received));
            row.requests.extend(requests.iter().cloned());
            for secret in secrets {
                let first = || Secret { secret: secret.clone(), host: host.clone() };
                self.secrets.row(&format!("{secret} {host}"), number, first);
            }
        }
        for signature @ Signature { grant, purpose, key } in &observed.signatures {
            self.signatures.row(&format!("{grant} {purpose} {key}"), number, || signature.clone());
        }
    }

    fn read(&mut self, number: usize, path: &str, opening: &Opening) -> &mut Read {
        self.reads.row(path, number, || {
            let is_in_workspace = Path::new(path).starts_with(&opening.workspace);
            let granted = opening.grant.check(ambit_policy::Access::Read(path.as_ref())).source();
            let system = !is_in_workspace && granted.is_some_and(|source| File::is_built_in(&source.file));
            Read { path: path.into(), system, is_in_workspace, ..Read::default() }
        })
    }

    fn change(&mut self, number: usize, path: &str, kind: ChangeKind) -> &mut Change {
        let row =
            self.changes.row(path, number, || Change { path: path.into(), kinds: Vec::new(), files: None });
        if row.kinds.last() != Some(&kind) {
            row.kinds.push(kind);
        }
        row
    }
}

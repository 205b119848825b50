//! What a run's calls have used, gathered from the back end, the proxy and the keys' filters.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use ambit_policy::{Clause, Grant, PathPattern};
use ambit_proxy::{Contact, Gate, Traffic};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::usage::FileUsage;

use crate::report::Denial;

/// What calls have used since it was last taken.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Usage {
    pub files: FileUsage,
    /// The refusals of `files`, with the lines that decided.
    pub refused: Vec<Denial>,
    pub contacts: Vec<Contact>,
    pub signatures: Vec<Signature>,
    /// Why the network is closed, the first time that the thread asks since it has been.
    pub closed_by: Option<String>,
}

/// A use of one of the user's keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The policy key that allowed it.
    pub grant: &'static str,
    /// The namespace or the host.
    pub purpose: String,
    /// Which of the user's keys.
    pub key: String,
}

pub(crate) struct Recorder {
    pub is_on: bool,
    /// Until a call starts, only ambit's own commands run, such as the search of git's history.
    pub has_calls: AtomicBool,
    /// What was private to the first sandbox. A command may since have removed the link that made it so.
    pub private: OnceLock<Vec<Clause<PathPattern>>>,
    pub files: Mutex<FileUsage>,
    pub traffic: Arc<Traffic>,
    pub signatures: Mutex<Vec<Signature>>,
    /// Shared with the runs of sub-tasks.
    pub gate: Arc<Gate>,
    /// The threads that have been told that it is closed.
    pub told: Mutex<HashSet<String>>,
}

impl Recorder {
    pub fn new(is_on: bool, gate: Arc<Gate>) -> Self {
        let (has_calls, private, files, traffic, signatures, told) = Default::default();
        Self { is_on, has_calls, private, files, traffic, signatures, gate, told }
    }

    /// Makes private in `grant` all that was in the run's first sandbox.
    pub fn keep_private(&self, grant: &mut Grant) {
        let clauses = |grant: &Grant| -> Vec<_> {
            grant.layers().flat_map(|layer| layer.private.paths.clauses.clone()).collect()
        };
        let first = self.private.get_or_init(|| clauses(grant));
        // Each clause goes to its own layer, since a layer that marks anything also limits the hosts.
        let layers =
            grant.ceilings.iter_mut().map(|ceiling| &mut ceiling.private).chain([&mut grant.private]);
        for clause in layers.flat_map(|private| &mut private.paths.clauses) {
            let same = first.iter().filter(|old| old.include.first() == clause.include.first());
            let lost: Vec<_> =
                same.flat_map(|old| &old.include).filter(|entry| !clause.include.contains(entry)).collect();
            clause.include.extend(lost.into_iter().cloned());
        }
    }

    pub fn note_signature(&self, signature: Signature) {
        /// A command chooses the namespace and gpg's name for the key, so it could make any number of these.
        const MAX_SIGNATURES: usize = 100;
        let mut signatures = lock(&self.signatures);
        if signatures.len() < MAX_SIGNATURES && !signatures.contains(&signature) {
            signatures.push(signature);
        }
    }
}

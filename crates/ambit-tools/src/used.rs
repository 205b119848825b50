//! What the sandbox has seen calls use, in the terms of the journal.

use ambit_protocol::{Change, ChangeKind, Contact, Coverage, Fact, Observed, Provenance, Read, Signature};
use ambit_sandbox::{Paths, Run, Usage};

use crate::facts::denial;

/// How closely the calls of `run` are watched. The caller knows who started it, and the policy's hash.
pub fn provenance(run: &Run, policy_hash: String, user: String) -> Provenance {
    let sees_effects = cfg!(target_os = "linux");
    let reads = match run.grant().records_everything() {
        _ if !sees_effects => Coverage::None,
        true => Coverage::All,
        false => Coverage::Granted,
    };
    Provenance { policy_hash, tier: run.tier().to_string(), user, reads, sees_effects }
}

/// What the calls of `run` have used since this was last asked, without the refusals that are among `known`.
pub fn observed(run: &Run, thread: &str, known: &[Fact]) -> Observed {
    let Usage { files, refused, contacts, signatures, closed_by } = run.take_usage(thread);
    let reads = |paths: &Paths, masked, private| -> Vec<Read> {
        paths.iter().map(|(path, files)| Read { path: path.into(), files, masked, private }).collect()
    };
    let changes = |paths: &Paths, kind| -> Vec<Change> {
        paths.iter().map(|(path, files)| Change { path: path.into(), kind, files }).collect()
    };
    let is_new = |new: &ambit_protocol::Denial| {
        !known.iter().any(|fact| matches!(fact, Fact::Denied(old) if (old.access, &old.target) == (new.access, &new.target)))
    };
    let cut = contacts.iter().filter(|contact| contact.is_cut);
    let cut = cut.map(|contact| format!("{} got more requests than are listed", contact.host));
    let mut observed = Observed {
        // Running a program reads it.
        reads: [
            reads(&files.private, false, true),
            reads(&files.masked, true, false),
            reads(&files.reads, false, false),
            reads(&files.programs, false, false),
        ]
        .concat(),
        programs: files.programs.iter().map(|(path, _)| path.into()).collect(),
        changes: [
            changes(&files.added, ChangeKind::Add),
            changes(&files.updated, ChangeKind::Update),
            changes(&files.deleted, ChangeKind::Delete),
        ]
        .concat(),
        touched: changes(&files.touched, ChangeKind::Update),
        gaps: files.gaps.into_iter().chain(cut).collect(),
        refused: refused.iter().map(denial).filter(is_new).collect(),
        closed_by,
        ..Observed::default()
    };
    let mut seen = std::collections::HashSet::new();
    observed.reads.retain(|read| seen.insert((read.path.clone(), read.files)));
    observed.contacts.extend(contacts.into_iter().map(|contact| Contact {
        host: contact.host,
        forwarded: contact.forwarded,
        connections: contact.connections,
        sent: contact.sent,
        received: contact.received,
        requests: contact.requests.into_iter().collect(),
        secrets: contact.secrets.into_iter().collect(),
    }));
    let signature =
        |it: ambit_sandbox::Signature| Signature { grant: it.grant.into(), purpose: it.purpose, key: it.key };
    observed.signatures.extend(signatures.into_iter().map(signature));
    observed
}

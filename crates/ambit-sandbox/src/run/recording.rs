//! What a run tells its owner about use, and about private data.

use std::path::Path;
use std::sync::atomic::Ordering;

use ambit_policy::Access;
use ambit_proxy::Target;
use ambit_sandbox_common::lock;
use ambit_sandbox_common::usage::FileUsage;

use super::{Options, Run};
use crate::report::Denial;
use crate::usage::Usage;

#[doc(hidden)]
impl Run {
    /// Options for a run that works for this one, as a sub-task's does. Private data in either closes both networks.
    pub fn options(&self) -> Options {
        let recorder = &self.sandboxes.context.recorder;
        Options {
            tier: Some(self.tier()),
            share_stdio: false,
            records: recorder.is_on,
            gate: recorder.gate.clone(),
        }
    }

    /// Rescans, and takes what calls have used since the last time, for the journal of `thread`.
    pub fn take_usage(&self, thread: &str) -> Usage {
        let (recorder, secrets) = (&self.sandboxes.context.recorder, &self.sandboxes.state.secrets);
        let mut files = FileUsage::default();
        if recorder.has_calls.load(Ordering::SeqCst) {
            self.sandboxes.rescan(None);
            files = lock(&recorder.files).take();
        }
        // A sub-task, or an earlier thread of this run, may have closed it.
        let closed_by = self.closed_by().filter(|_| lock(&recorder.told).insert(thread.into()));
        let reads = files.refused_reads.iter().map(|(path, _)| Access::Read(Path::new(path)));
        let writes = files.refused_writes.iter().map(|(path, _)| Access::Write(Path::new(path)));
        // What the policy allows has failed for another reason, such as the file's mode.
        let refused =
            reads.chain(writes).filter_map(|access| secrets.denial(&self.anchored, access)).collect();
        let signatures = std::mem::take(&mut *lock(&recorder.signatures));
        Usage { files, refused, contacts: recorder.traffic.take(), signatures, closed_by }
    }

    /// Leaves only `private.hosts` within reach, for good. `cause` completes "the network is closed, because".
    pub fn close_network(&self, cause: &str) {
        self.sandboxes.context.recorder.gate.close(cause);
    }

    /// Why the network is closed, if it is.
    pub fn closed_by(&self) -> Option<String> {
        self.sandboxes.context.recorder.gate.cause()
    }

    /// The refusal of a host that ambit itself would send a call's arguments to, if the network is closed to it.
    pub fn refusal_of_remote(&self, host: &str, port: u16) -> Option<Denial> {
        let cause = self.closed_by().filter(|_| !self.grant().may_receive_private(host, port))?;
        Some(Denial::of_closed_network(self.grant(), host, port, &cause))
    }

    /// Records such an exchange.
    pub fn note_remote(&self, host: &str, port: u16, sent: u64, received: u64) {
        if let Some(target) = Target::new(host, port) {
            self.sandboxes.context.recorder.traffic.add(&target, sent, received);
        }
    }
}

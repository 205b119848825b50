//! How the supervisor's threads reach the protected files.

use std::collections::{HashSet, VecDeque};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, mpsc};

use ambit_sandbox_common::lock;
use nix::errno::Errno;

use super::{Claims, Kinds, ProtectedFiles};
use crate::error::{Result, Step};
use crate::shared_flags::Flag;

/// What a system call returns: a descriptor, or else zero.
pub(crate) type Answer = nix::Result<Option<OwnedFd>>;
type Request = (Box<dyn FnOnce(&mut ProtectedFiles) -> Answer + Send>, mpsc::Sender<Answer>);

pub(crate) struct Link {
    pub claims: Claims,
    /// Whether a draft or a removal waits to be settled.
    pub is_unsettled: AtomicBool,
    /// Whether a command has moved a branch since the last rescan after which none was alive.
    pub has_moved_branch: AtomicBool,
    /// The indexes of which commands see a copy.
    pub indexes: Mutex<HashSet<PathBuf>>,
    /// The files that renames have overwritten since the last rescan.
    replaced: Mutex<HashSet<PathBuf>>,
    kinds: Mutex<Arc<Kinds>>,
    requests: Mutex<VecDeque<Request>>,
    has_requests: Flag,
}

impl Link {
    pub(super) fn new(kinds: Kinds, claims: Claims) -> Result<Self> {
        let (is_unsettled, has_moved_branch, indexes, replaced, requests) = Default::default();
        let has_requests = Flag::new().step("make the monitor's flags")?;
        Ok(Self {
            claims,
            is_unsettled,
            has_moved_branch,
            indexes,
            replaced,
            kinds: Mutex::new(Arc::new(kinds)),
            requests,
            has_requests,
        })
    }

    pub fn note_replaced(&self, path: PathBuf) {
        lock(&self.replaced).insert(path);
    }

    pub fn take_replaced(&self) -> HashSet<PathBuf> {
        std::mem::take(&mut lock(&self.replaced))
    }

    pub fn kinds(&self) -> Arc<Kinds> {
        lock(&self.kinds).clone()
    }

    pub(super) fn set_kinds(&self, kinds: Kinds) {
        *lock(&self.kinds) = Arc::new(kinds);
    }

    /// Has the main thread do `work`, after all that was sent before.
    pub fn send(
        &self,
        work: impl FnOnce(&mut ProtectedFiles) -> Answer + Send + 'static,
    ) -> mpsc::Receiver<Answer> {
        let (sender, receiver) = mpsc::channel();
        let mut requests = lock(&self.requests);
        requests.push_back((Box::new(work), sender));
        self.has_requests.set(true);
        receiver
    }

    /// The same, and waits. The supervisor's first thread must not, because the work may run git in the sandbox.
    pub fn ask(&self, work: impl FnOnce(&mut ProtectedFiles) -> Answer + Send + 'static) -> Answer {
        self.send(work).recv().unwrap_or(Err(Errno::EIO))
    }

    /// Readable while requests wait.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.has_requests.as_fd()
    }

    pub fn next_request(&self) -> Option<Request> {
        let mut requests = lock(&self.requests);
        self.has_requests.set(requests.len() > 1);
        requests.pop_front()
    }
}

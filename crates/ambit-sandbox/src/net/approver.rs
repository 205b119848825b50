//! Traces a connection to its call, so that it can be held while a person decides.
//!
//! Calls share a sandbox and its proxy. A connection that cannot be traced to a call with an approver is refused.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use ambit_policy::{Grant, Policy};
use ambit_proxy::{Caller, Reason, Refusal};
use ambit_sandbox_common::lock;

use self::mark::Mark;
use crate::backend::{Command, Process};
use crate::error::Error;
use crate::widening::{Widening, has_http_rules};

/// Decides those connections of one call that the policy neither grants nor denies, and that no ceiling excludes.
#[derive(Clone)]
pub struct ConnectApprover(Arc<Decide>);

type Decide = dyn Fn(&Widening) -> bool + Send + Sync;

impl ConnectApprover {
    /// `decide` is called on the connection's own thread, which waits for it.
    pub fn new(decide: impl Fn(&Widening) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(decide))
    }
}

impl fmt::Debug for ConnectApprover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ConnectApprover")
    }
}

/// Ties an approver to its command. The approver is consulted only while this is alive.
pub(crate) struct ApproverGuard {
    approver: ConnectApprover,
    mark: Mark,
}

#[derive(Default)]
pub(crate) struct Approvers(Mutex<Vec<Weak<ApproverGuard>>>);

impl Approvers {
    /// Starts a command with `spawn`, and registers `approver` for its connections.
    pub fn start(
        &self,
        approver: Option<ConnectApprover>,
        mut command: Command,
        spawn: impl FnOnce(Command) -> Result<Process, Error>,
    ) -> Result<(Process, Option<Arc<ApproverGuard>>), Error> {
        let Some(approver) = approver else { return Ok((spawn(command)?, None)) };
        let guard = Arc::new(ApproverGuard { approver, mark: Mark::new(&mut command) });
        let mut guards = lock(&self.0);
        guards.retain(|guard| guard.strong_count() > 0);
        guards.push(Arc::downgrade(&guard));
        drop(guards);
        let process = spawn(command);
        guard.mark.started(process.as_ref().ok());
        Ok((process?, Some(guard)))
    }

    /// The proxy's [`Hold`](ambit_proxy::Hold).
    pub fn hold(
        &self,
        policy: &Policy,
        caller: Caller<'_>,
        refusal: &Refusal,
        grant: &Grant,
    ) -> Option<Arc<Grant>> {
        let guards: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let (host, port) = (refusal.target.host().to_owned(), refusal.target.port());
        let wanted = match refusal.reason {
            Reason::NotGranted => Widening::Connect(host, port),
            Reason::Private => Widening::ConnectPrivate(host, port),
            _ => return None,
        };
        if guards.is_empty() || has_http_rules(policy, &wanted) {
            return None;
        }
        let mut wider = Arc::new(grant.clone());
        wanted.apply(Arc::make_mut(&mut wider));
        wider.check(wanted.access()).is_allowed().then_some(())?;
        let guard = guards.into_iter().find(|guard| guard.mark.is_on(caller))?;
        (guard.approver.0)(&wanted).then_some(wider)
    }
}

/// On Linux the kernel says which processes hold the client's socket, so there is no token to steal.
#[cfg(target_os = "linux")]
mod mark {
    use std::sync::OnceLock;

    use super::{Caller, Command, Process};
    use crate::backend::Family;

    pub struct Mark(OnceLock<Option<Family>>);

    impl Mark {
        pub fn new(_: &mut Command) -> Self {
            Self(OnceLock::new())
        }

        pub fn started(&self, process: Option<&Process>) {
            self.0.get_or_init(|| process.map(Process::family));
        }

        pub fn is_on(&self, caller: Caller<'_>) -> bool {
            // This waits, because a command may connect before `spawn` has returned.
            self.0.wait().as_ref().is_some_and(|family| family.made(caller.connection))
        }
    }
}

/// Elsewhere a command is recognized by a random user name in its proxy variables.
#[cfg(not(target_os = "linux"))]
mod mark {
    use std::hash::{BuildHasher, RandomState};

    use super::{Caller, Command, Process};

    pub struct Mark(String);

    impl Mark {
        pub fn new(command: &mut Command) -> Self {
            // The hasher's keys are random, and no sandbox can read them.
            let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
            let user = format!("{high:016x}{low:016x}");
            for (name, value) in &mut command.env {
                if name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy")
                    && let Some(rest) = value.to_str().and_then(|text| text.strip_prefix("http://ambit:"))
                {
                    *value = format!("http://{user}:{rest}").into();
                }
            }
            // Without this, git sends the user name only after a proxy demands one.
            command.env.push(("GIT_HTTP_PROXY_AUTHMETHOD".into(), "basic".into()));
            Self(user)
        }

        pub fn started(&self, _: Option<&Process>) {}

        pub fn is_on(&self, caller: Caller<'_>) -> bool {
            caller.user == Some(self.0.as_bytes())
        }
    }
}

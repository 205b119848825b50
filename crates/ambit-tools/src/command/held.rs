//! The connections of one command that wait for a person's answer.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ambit_protocol::{CallContext, Question, Then, lock};
use ambit_sandbox::{ConnectApprover, Widening};

use crate::permission::{NOT_GRANTED, permission_for};

/// How long a connection waits for the next call. A question can be asked only while a call is waiting.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The most hosts that one command may ask for. Those after them are refused.
const MAX_HOSTS: usize = 16;

#[derive(Default)]
pub(crate) struct HeldConnections {
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    hosts: HashMap<Widening, Stage>,
    /// When the open question was asked, if there is one.
    asking: Option<Instant>,
    spent: Duration,
    ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Answered(bool),
}

impl HeldConnections {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn approver(self: &Arc<Self>) -> ConnectApprover {
        let held = Arc::clone(self);
        ConnectApprover::new(move |wanted| held.wait_for(wanted, MAX_WAIT))
    }

    fn wait_for(&self, wanted: &Widening, max_wait: Duration) -> bool {
        let mut state = self.state();
        if state.hosts.len() < MAX_HOSTS {
            state.hosts.entry(wanted.clone()).or_insert(Stage::Waiting);
        }
        let is_open = |state: &mut State| !state.ended && state.hosts.get(wanted) == Some(&Stage::Waiting);
        while is_open(&mut state) {
            let waited = self.answered.wait_timeout_while(state, max_wait, is_open);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if is_open(&mut state) && state.asking.is_none() {
                state.hosts.remove(wanted);
                self.answered.notify_all();
            }
        }
        !state.ended && state.hosts.get(wanted) == Some(&Stage::Answered(true))
    }

    /// Asks about one connection, if any is waiting. Returns whether a yes came too late for the command.
    pub fn ask(&self, context: CallContext<'_>) -> bool {
        let mut state = self.state();
        let waiting = state.hosts.iter().find(|(_, stage)| **stage == Stage::Waiting && !state.ended);
        let Some(wanted) = waiting.map(|(wanted, _)| wanted.clone()) else { return false };
        let start = *state.asking.insert(Instant::now());
        drop(state);
        let is_private = matches!(wanted, Widening::ConnectPrivate(..));
        let reason = if is_private { "`net.private` does not list it" } else { NOT_GRANTED };
        let permissions = vec![permission_for(&wanted, false, reason.into())];
        let answer =
            (context.person.ask)(Question { permissions, then: Then::GoesOn, ..Question::default() });
        let is_yes = answer.is_some_and(|answer| answer.is_yes());
        let mut state = self.state();
        state.hosts.insert(wanted, Stage::Answered(is_yes));
        (state.asking, state.spent) = (None, state.spent + start.elapsed());
        self.answered.notify_all();
        is_yes && state.ended
    }

    /// How long a person has been thinking about this command's questions.
    pub fn time_asking(&self) -> Duration {
        let state = self.state();
        state.spent + state.asking.map_or(Duration::ZERO, |start| start.elapsed())
    }

    /// Marks the command as ended. Connections of the processes that it left running are refused.
    pub fn end(&self) {
        self.state().ended = true;
        self.answered.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

    use ambit_protocol::{Answer, Person};

    use super::*;

    #[test]
    fn each_host_is_asked_about_once_up_to_the_limit_and_until_the_end() {
        let (held, asked) = (HeldConnections::default(), AtomicUsize::new(0));
        let ask = |_| {
            asked.fetch_add(1, Ordering::Relaxed);
            Some(Answer::Once)
        };
        let context = CallContext {
            max_output_tokens: 0,
            approved: false,
            given: &[],
            person: Person { ask: &ask, remembered: &Mutex::default() },
            cancelled: &AtomicBool::new(false),
            secrets: &Default::default(),
            on_output: &|_| {},
        };
        let connect = |port: usize| {
            std::thread::scope(|scope| {
                let connection = scope
                    .spawn(|| held.wait_for(&Widening::Connect("example.com".into(), port as u16), MAX_WAIT));
                while !connection.is_finished() {
                    held.ask(context);
                    std::thread::yield_now();
                }
                connection.join().unwrap()
            })
        };
        assert!((1..=MAX_HOSTS).all(connect) && connect(1));
        assert!(!connect(MAX_HOSTS + 1));
        assert_eq!(asked.load(Ordering::Relaxed), MAX_HOSTS);
        held.end();
        assert!(!connect(1));
    }

    #[test]
    fn a_connection_that_no_call_attends_to_is_refused_and_forgotten() {
        let held = HeldConnections::default();
        assert!(!held.wait_for(&Widening::Connect("example.com".into(), 443), Duration::from_millis(10)));
        assert!(held.state().hosts.is_empty());
    }
}

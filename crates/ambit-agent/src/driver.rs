//! Carries out one turn's effects, and waits for whatever happens next.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use ambit_journal::Journal;
use ambit_loop::{Effect, Input, Turn};
use ambit_protocol::{Answer, DELEGATE_TOOL, Delta, Ending, Guard, Part};
use ambit_secrets::Secrets;
use ambit_telemetry::Watcher;
use ambit_transport::Transport;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, info, info_span};

use crate::event_mapper::EventMapper;
use crate::reached::Reached;
use crate::redaction::{Deltas, redact_parts, redact_reply};
use crate::runner::{CallUpdate, Runner, until};
use crate::{Control, Controls, Error, TurnExtensions};

pub(crate) struct Driver<'a> {
    pub turn: Turn<'a>,
    pub transport: &'a mut dyn Transport,
    pub journal: &'a mut Journal,
    pub secrets: &'a Secrets,
    pub watcher: Option<Watcher>,
    pub extensions: &'a TurnExtensions,
    pub runner: Runner,
    pub reached: Reached,
    pub events: EventMapper<'a>,
}

/// Where the loop's next input comes from, once its effects are carried out.
enum Next {
    Model { after: Duration, kind: RequestKind },
    Calls,
    Known(Input),
    Finished(Ending),
}

/// What the turn's request is sent for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum RequestKind {
    /// A reply that the user sees as it arrives.
    Reply,
    Summary,
    /// A shorter history, from the provider's own endpoint.
    Compaction,
}

/// The inputs that can interrupt any wait: the user's controls and the time limit.
struct Interruptions<'a> {
    controls: &'a mut Controls,
    deadline: Option<Instant>,
    steering: Vec<Vec<Part>>,
}

impl Driver<'_> {
    pub async fn drive(
        mut self,
        mut effects: Vec<Effect>,
        controls: &mut Controls,
        max_time: Option<Duration>,
    ) -> Result<Ending, Error> {
        let deadline = max_time.and_then(|time| Instant::now().checked_add(time));
        let mut interruptions = Interruptions { controls, deadline, steering: Vec::new() };
        loop {
            let next = match self.carry_out(effects) {
                Ok(next) => next,
                Err(cause) => {
                    let error = Error::Unrecorded { id: self.journal.id().to_owned(), cause: cause.into() };
                    let ending = Ending::Failed { message: error.to_string() };
                    self.events.turn_ended(&ending, self.turn.usage(), self.turn.cost());
                    return Err(error);
                }
            };
            let mut input = match next {
                Next::Finished(ending) => {
                    info!(completed = ending == Ending::Completed, "ended");
                    return Ok(ending);
                }
                Next::Known(input) => input,
                Next::Calls => self.wait_for_calls(&mut interruptions).await,
                Next::Model { .. } if self.events.frontend.is_closed() => {
                    stop(Ending::Failed { message: "the output was closed".into() })
                }
                Next::Model { after, kind } => {
                    let span = info_span!("request", ?kind, ?after);
                    self.ask_model(after, kind, &mut interruptions).instrument(span).await
                }
            };
            for mut content in interruptions.steering.drain(..) {
                redact_parts(self.secrets, &mut content);
                self.turn.step(Input::Steer(content));
            }
            if let Input::Ran { index, result } = &input {
                for text in self.reached.call_ended(*index, &result.facts, &mut |text| self.events.warn(text))
                {
                    self.turn.add_instructions(text);
                }
            }
            if let Input::Replied(Ok(reply)) = &input {
                let calls = reply.items.iter().filter_map(|item| item.as_call());
                self.extensions.info.lock().subtasks =
                    calls.filter(|call| call.name == DELEGATE_TOOL).count();
            }
            self.redact(&mut input);
            effects = self.turn.step(input);
        }
    }

    /// The history must hold no secret, but a call must run as the model wrote it.
    fn redact(&mut self, input: &mut Input) {
        match input {
            Input::Replied(Ok(reply)) => {
                let calls = reply.items.iter().filter_map(|item| item.as_call());
                self.runner.arguments = calls.map(|call| call.arguments.clone()).collect();
                reply.items.iter_mut().for_each(|item| redact_reply(self.secrets, item));
            }
            Input::Called(call) => _ = self.secrets.redact_known(&mut call.arguments),
            Input::Replied(Err(error)) => _ = self.secrets.redact(&mut error.message),
            Input::Decided(Answer::No(message)) => _ = self.secrets.redact(message),
            Input::Stop { partial, .. } => _ = self.secrets.redact_known(partial),
            _ => {}
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>) -> Result<Next, Error> {
        let mut next = Next::Calls;
        for effect in effects {
            match effect {
                Effect::Record { record, full } => {
                    self.journal.append(&record, full)?;
                    self.watcher.iter_mut().try_for_each(|watcher| watcher.recorded(&record))?;
                    self.events.recorded(&record);
                }
                Effect::Emit(event) => self.events.frontend.event(&event),
                Effect::Warn(message) => self.events.warn(message),
                Effect::Sample { after, shown } => {
                    next = Next::Model {
                        after,
                        kind: if shown { RequestKind::Reply } else { RequestKind::Summary },
                    }
                }
                Effect::CompactAtEndpoint { after } => {
                    next = Next::Model { after, kind: RequestKind::Compaction }
                }
                Effect::Run { index, call, max_output_tokens } => {
                    self.events.call_started(&call, self.runner.preview(&call));
                    self.extensions.info.lock().left = self.turn.left();
                    self.reached.call_started(index, &call);
                    self.runner.start(index, call, max_output_tokens);
                }
                Effect::Review { answer, again } => {
                    self.runner.review(self.extensions.reviewer.clone(), answer, again)
                }
                Effect::Ask { call_id, question } => {
                    let answer = self.extensions.approver.as_ref().map(|approver| approver(&question));
                    if let Some(answer) = answer.or_else(|| self.events.frontend.ask(&call_id, &question)) {
                        next = Next::Known(Input::Decided(answer));
                    }
                }
                Effect::Tell { index, answer } => self.runner.tell(index, answer),
                Effect::Cancel => self.runner.cancel(),
                Effect::Ended { call, activity, facts, error } => {
                    self.events.call_ended(call, activity, facts, error);
                }
                Effect::Finish(ending) => {
                    // A busy disk can take longer to flush than someone who pressed Ctrl+C should wait.
                    if ending != Ending::Interrupted {
                        self.journal.sync()?;
                    }
                    self.events.turn_ended(&ending, self.turn.usage(), self.turn.cost());
                    next = Next::Finished(ending);
                }
            }
        }
        Ok(next)
    }

    async fn ask_model(
        &mut self,
        after: Duration,
        kind: RequestKind,
        interruptions: &mut Interruptions<'_>,
    ) -> Input {
        // Even a sleep of no time would last until the timer's next tick.
        if !after.is_zero()
            && let Some(ending) = self.count_down(after + jitter(after), interruptions).await
        {
            return stop(ending);
        }
        let request = self.turn.request();
        let mut partial = String::new();
        let (mut deltas, mut show) =
            (Deltas::new(self.secrets), |delta: Delta<'_>| self.events.frontend.delta(delta));
        let mut on_delta = |delta: Delta<'_>| {
            if kind == RequestKind::Reply {
                deltas.push(delta, &mut show);
                if let Delta::Text(text) = delta {
                    partial.push_str(text);
                }
            }
        };
        let attempt = async {
            if kind == RequestKind::Compaction {
                return self
                    .transport
                    .compact(&request)
                    .await
                    .transpose()
                    .map_or(Input::NoEndpoint, Input::Replied);
            }
            Input::Replied(self.transport.sample(&request, &mut on_delta).await)
        };
        let ended = tokio::select! {
            biased;
            ending = interruptions.stop() => Err(ending),
            input = attempt => Ok(input),
        };
        self.secrets.add_keys(self.transport.keys());
        deltas.flush(&mut show);
        // An error's message is left out, because it has not been redacted yet.
        match &ended {
            Ok(Input::Replied(Ok(reply))) => {
                info!(items = reply.items.len(), usage = ?reply.usage, "replied")
            }
            Ok(Input::Replied(Err(error))) => info!(class = ?error.class, "failed"),
            _ => info!("ended without a reply"),
        }
        ended.unwrap_or_else(|ending| Input::Stop { ending, partial })
    }

    /// Waits before a retry. Returns how the turn must end, if the wait was interrupted.
    async fn count_down(&mut self, wait: Duration, interruptions: &mut Interruptions<'_>) -> Option<Ending> {
        let (end, mut ending) = (Instant::now() + wait, None);
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| ending.is_none()) {
            self.events.frontend.countdown(left);
            tokio::select! {
                biased;
                stopped = interruptions.stop() => ending = Some(stopped),
                () = sleep(left.min(Duration::from_secs(1))) => {}
            }
        }
        self.events.frontend.countdown(Duration::ZERO);
        ending
    }

    async fn wait_for_calls(&mut self, interruptions: &mut Interruptions<'_>) -> Input {
        loop {
            tokio::select! {
                biased;
                input = interruptions.next() => return input,
                update = self.runner.next() => match update {
                    CallUpdate::Output(None, text) => self.events.frontend.output(&text),
                    CallUpdate::Output(Some(call_id), line) => self.events.frontend.subtask(&call_id, &line),
                    CallUpdate::Asked(index, question) => return Input::Asked { index, question },
                    CallUpdate::Called(call) => return Input::Called(call),
                    CallUpdate::Ended(index, result) => return Input::Ran { index, result },
                },
            }
        }
    }
}

impl Interruptions<'_> {
    /// Waits for an interrupt, an answer or the deadline. Steering messages are queued for the next step.
    async fn next(&mut self) -> Input {
        loop {
            tokio::select! {
                biased;
                () = until(self.deadline) => {
                    self.deadline = None;
                    return stop(Ending::Guarded { guard: Guard::Time });
                }
                Some(control) = self.controls.recv() => match control {
                    Control::Interrupt => return stop(Ending::Interrupted),
                    Control::Answer(answer) => return Input::Decided(answer),
                    Control::Steer(content) => self.steering.push(content),
                },
            }
        }
    }

    /// Waits for a reason to end the turn.
    async fn stop(&mut self) -> Ending {
        loop {
            if let Input::Stop { ending, .. } = self.next().await {
                return ending;
            }
        }
    }
}

/// A random extra delay, so that agents which were rate-limited together do not retry together.
fn jitter(wait: Duration) -> Duration {
    let thousandths = (RandomState::new().hash_one(()) % 1000) as u32;
    (wait / 4).min(Duration::from_secs(1)) * thousandths / 1000
}

fn stop(ending: Ending) -> Input {
    Input::Stop { ending, partial: String::new() }
}

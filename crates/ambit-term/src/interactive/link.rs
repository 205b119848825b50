//! The front end that a turn sees: it passes everything on to the screen's thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use ambit_agent::{Frontend, capacity, prices};
use ambit_protocol::{Answer, Delta, Event, Fact, Origin, Question, Record, Usage};
use ambit_session::Session;

use crate::{Message, ScreenSender, Status, Update};

pub struct Link {
    pub shared: Rc<TurnInput>,
    pub status: Status,
    screen: ScreenSender,
    cost_of: Box<dyn Fn(Usage) -> Option<f64>>,
    /// The turn's first message has been recorded, so any later user message is steering.
    is_under_way: bool,
    is_closed: bool,
}

/// The state that the worker needs while a running turn has borrowed the [`Link`].
#[derive(Default)]
pub struct TurnInput {
    /// Steering messages that were sent to the turn, and that it has not recorded yet.
    pub steering: RefCell<VecDeque<Message>>,
    /// The number of the latest approval request. An answer with another number is ignored.
    pub question: Cell<u64>,
}

impl Link {
    pub fn new(screen: ScreenSender) -> Self {
        let (shared, status, is_under_way, is_closed) = Default::default();
        Self { shared, status, screen, cost_of: Box::new(|_| None), is_under_way, is_closed }
    }

    fn send(&mut self, update: Update) {
        self.is_closed |= !self.screen.send(update);
    }

    /// Updates the status line. After a switch to another thread, the totals restart from that thread's journal.
    pub fn describe(&mut self, session: &Session, is_another_thread: bool) {
        let (config, model, thread) = (session.config(), session.model(), session.thread());
        let prices = prices(config, &model.name);
        self.cost_of = Box::new(move |usage| prices.map(|prices| prices.cost(usage)));
        if is_another_thread {
            (self.status.usage, self.status.cost) = Default::default();
            self.spend(thread.map(|thread| thread.usage()).unwrap_or_default());
        }
        self.status = Status {
            model: model
                .effort
                .as_ref()
                .map_or(model.name.clone(), |effort| format!("{} {effort}", model.name)),
            is_planning: session.is_planning(),
            worktree: session.worktree_id().map(String::from),
            policy: session.policy().name().to_owned(),
            tier: session.tier().to_string(),
            folder: session.host().cwd().to_string_lossy().into(),
            used: thread.map_or(0, |thread| thread.window().tokens()),
            window: capacity(config, model.context_window).window,
            ..self.status
        };
        self.send(Update::Status(self.status.clone()));
    }

    fn spend(&mut self, usage: Usage) {
        self.status.usage += usage;
        if let Some(cost) = (self.cost_of)(usage) {
            *self.status.cost.get_or_insert(0.0) += cost;
        }
    }
}

impl Frontend for Link {
    fn event(&mut self, event: &Event) {
        match event {
            Event::TurnStarted => self.is_under_way = true,
            Event::TurnCompleted { .. } | Event::TurnFailed { .. } => self.is_under_way = false,
            Event::ContextCompacted { tokens_after, .. } => self.status.used = *tokens_after,
            _ => {}
        }
        self.send(Update::Event(event.clone()));
    }

    fn delta(&mut self, delta: Delta<'_>) {
        self.send(match delta {
            Delta::Text(text) => Update::Text(text.into()),
            Delta::Reasoning(text) => Update::Reasoning(text.into()),
        });
    }

    fn countdown(&mut self, left: std::time::Duration) {
        self.send(Update::Busy(match left.as_secs_f64().ceil() {
            0.0 => "Working".into(),
            seconds => format!("Retrying in {seconds}s"),
        }));
    }

    fn output(&mut self, text: &str) {
        self.send(Update::Output(text.into()));
    }

    fn subtask(&mut self, call_id: &str, line: &str) {
        self.send(Update::Subtask(call_id.into(), line.into()));
    }

    fn recorded(&mut self, record: &Record) {
        match record {
            Record::Message { entry } if entry.origin == Origin::User && self.is_under_way => {
                let taken = self.shared.steering.borrow_mut().pop_front();
                taken.into_iter().for_each(|message| self.send(Update::Taken(message.shown)));
            }
            Record::Reply { usage: Some(usage), .. } => {
                self.status.used = usage.total();
                self.spend(*usage);
            }
            Record::Compaction { usage, .. } => self.spend(*usage),
            Record::Output { facts, .. } => {
                for fact in facts {
                    if let Fact::Delegated { usage, .. } = fact {
                        self.spend(*usage);
                    }
                }
            }
            _ => {}
        }
        self.send(Update::Recorded(record.clone()));
        self.send(Update::Status(self.status.clone()));
    }

    fn ask(&mut self, _call_id: &str, question: &Question) -> Option<Answer> {
        self.shared.question.update(|number| number + 1);
        self.send(Update::Approve(self.shared.question.get(), question.clone()));
        None
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

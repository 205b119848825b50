//! The session's end of the channel to the screen: it queues the user's requests, and asks questions.

use std::collections::VecDeque;
use std::pin::pin;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::style::{DIM, FAILURE, WARNING};
use crate::{Line, Menu, Message, Reply, Request, ScreenSender, Update};

pub struct UiChannel {
    pub screen: ScreenSender,
    /// Messages and commands that wait for the current work to end.
    pub queue: VecDeque<Request>,
    pub is_leaving: bool,
    requests: UnboundedReceiver<Request>,
    questions: u64,
}

impl UiChannel {
    pub fn new(screen: ScreenSender, requests: UnboundedReceiver<Request>) -> Self {
        Self { screen, queue: VecDeque::new(), is_leaving: false, requests, questions: 0 }
    }

    pub fn show(&self, lines: Vec<Line>) {
        self.screen.send(Update::Show(lines));
    }

    pub fn note(&self, text: impl Into<String>) {
        self.screen.send(Update::Note(DIM, "•", text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.screen.send(Update::Note(WARNING, "!", text.into()));
    }

    pub fn fail(&self, text: impl Into<String>) {
        self.screen.send(Update::Note(FAILURE, "✗", text.into()));
    }

    pub fn busy(&self, label: &str) {
        self.screen.send(Update::Busy(label.into()));
    }

    pub async fn receive(&mut self) -> Request {
        let request = if self.is_leaving { None } else { self.requests.recv().await };
        let request = request.unwrap_or(Request::Quit);
        self.is_leaving |= request == Request::Quit;
        request
    }

    /// The next message or command, or `None` once the person leaves.
    pub async fn next(&mut self) -> Option<Request> {
        while !self.is_leaving {
            if self.requests.is_empty() {
                match self.queue.pop_front() {
                    Some(request) => return Some(request),
                    None => self.screen.send(Update::Idle),
                };
            }
            let request = self.receive().await;
            self.set_aside(request);
        }
        None
    }

    /// Queues a message or a command. An interrupt returns the whole queue to the prompt. Returns whether to stop the
    /// current work.
    pub fn set_aside(&mut self, request: Request) -> bool {
        match request {
            Request::Say(_) | Request::Run(..) => self.queue.push_back(request),
            Request::Interrupt => {
                while let Some(Request::Say(Message { shown, .. }) | Request::Run(_, Message { shown, .. })) =
                    self.queue.pop_back()
                {
                    self.screen.send(Update::Returned(shown));
                }
                return true;
            }
            Request::Quit => return true,
            Request::Decide(..) | Request::Reply(..) | Request::ListFiles => {}
        }
        false
    }

    /// Runs `work` with a busy label. Returns `None` if the user interrupts it or quits.
    pub async fn attend<T>(&mut self, label: &str, work: impl Future<Output = T>) -> Option<T> {
        self.busy(label);
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                request = self.receive() => if self.set_aside(request) {
                    return None;
                },
            }
        }
    }

    /// Like [`Self::attend`], but ignores interrupts.
    pub async fn insist<T>(&mut self, label: &str, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            match self.attend(label, &mut work).await {
                None if !self.is_leaving => {}
                done => return done,
            }
        }
    }

    async fn ask(&mut self, menu: Menu) -> Reply {
        self.questions += 1;
        self.screen.send(Update::Ask(self.questions, menu));
        loop {
            match self.receive().await {
                Request::Reply(id, reply) if id == self.questions => return reply,
                request => {
                    if self.set_aside(request) {
                        return Reply::Dismissed;
                    }
                }
            }
        }
    }

    /// Asks, and returns the index of the user's choice.
    pub async fn choose(&mut self, menu: Menu) -> Option<usize> {
        if let Reply::Chose(at) = self.ask(menu).await { Some(at) } else { None }
    }

    /// Asks, and returns the text that the user types.
    pub async fn read(&mut self, menu: Menu) -> Option<String> {
        if let Reply::Typed(text) = self.ask(menu).await { Some(text) } else { None }
    }
}

//! The messages between the screen and the session, which runs on another thread.

use ambit_protocol::{Answer, Event, Question, Record};

use super::command::CustomName;
use crate::{Command, Line, Menu, Reply, Status};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    /// As it appeared in the prompt, where a long paste is a label.
    pub shown: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Begin a turn, or steer the one under way.
    Say(Message),
    /// Carry out a command, given with the whole line that it was typed as.
    Run(Command, Message),
    /// The answer to the [`Update::Approve`] with this number.
    Decide(u64, Answer),
    /// The answer to the [`Update::Ask`] with this number.
    Reply(u64, Reply),
    ListFiles,
    Interrupt,
    Quit,
}

#[derive(Debug)]
pub enum Update {
    /// As in `exec --json`.
    Event(Event),
    /// A record of the journal, ahead of its events.
    Recorded(Record),
    Text(String),
    Reasoning(String),
    /// More of a running command's output.
    Output(String),
    /// The id of a call, and what its sub-task is doing.
    Subtask(String, String),
    /// The session has started on the message or command that was shown as this text.
    Taken(String),
    /// It was not sent, and goes back into the prompt.
    Returned(String),
    Show(Vec<Line>),
    /// A note for the scrollback, with its style and leading mark.
    Note(anstyle::Style, &'static str, String),
    /// The records of earlier turns, to be shown again.
    Recap(Vec<Record>),
    Status(Status),
    /// The session is busy, with this label.
    Busy(String),
    /// The session is waiting for the user, and no question is open.
    Idle,
    Approve(u64, Question),
    Ask(u64, Menu),
    /// The paths that `@` completes.
    Files(Vec<String>),
    /// The skills and the user's own commands.
    Commands(Vec<CustomName>),
}

/// All that the screen needs of the rest of the program.
pub trait Backend {
    /// Passes a request on, without waiting.
    fn request(&self, request: Request);

    /// The messages of earlier runs, newest first.
    fn history(&self) -> Vec<String>;

    /// Lets the user edit `text` in their own editor, which may use the terminal.
    fn edit(&self, text: &str) -> Result<String, String>;
}

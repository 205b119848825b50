//! Approval requests and their answers. docs/reference/approvals.md says when they are made.

use std::fmt;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

/// What a permission allows, or what a denial refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccessKind {
    /// Reading a file.
    Read,
    /// Changing a file.
    Write,
    /// Connecting to a host or a socket.
    Connect,
    /// Connecting to a host even if its address is private. A denial records this as `Connect`.
    ConnectPrivate,
    /// Running a command or a tool.
    Run,
}

impl AccessKind {
    /// The name that events and journals use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Connect => "connect",
            Self::ConnectPrivate => "connect-private",
            Self::Run => "run",
        }
    }
}

/// One named permission that a call needs a person to give.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    /// What it allows.
    pub access: AccessKind,
    /// The path, host, HTTP request or command. A folder ends in `/`, and stands for all that is in it.
    pub target: String,
    /// Why the policy does not give it.
    pub reason: String,
}

impl Permission {
    /// Whether it is for one HTTP request, given as `METHOD URL`, and not for a whole host.
    pub fn is_request(&self) -> bool {
        self.access == AccessKind::Connect && !self.target.starts_with('/') && self.target.contains("://")
    }
}

/// The access and its target, as in `connect to example.com:443`.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.access {
            AccessKind::Connect if self.is_request() => write!(f, "request {}", self.target),
            AccessKind::Connect => write!(f, "connect to {}", self.target),
            AccessKind::ConnectPrivate => write!(f, "connect to {} at a private address", self.target),
            access => write!(f, "{} {}", access.name(), self.target),
        }
    }
}

/// The call that asks for a permission.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// The tool.
    pub tool: String,
    /// The whole script of `exec_command`, or the arguments of another tool.
    pub command: String,
    /// The folder that a script starts in. Empty for another tool.
    pub folder: String,
}

/// What a person is asked. Any text in it may have been chosen by the model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// One or more, which are given or refused together.
    pub permissions: Vec<Permission>,
    /// The call that asks for them.
    pub subject: Subject,
    /// The model's own reason, if it gave one.
    pub reason: Option<String>,
    /// What happens after a yes. A front end must show this.
    pub then: Then,
    /// What [`Answer::Rule`] would write. Without this, that answer is not on offer.
    pub rule: Option<RuleChange>,
    /// With [`Then::Applies`], the change as a unified diff. A front end must show all of it.
    pub diff: String,
}

impl Question {
    /// Whether [`Answer::AnyCall`] is on offer. It is for paths and hosts, and not for what an `ask` rule holds back.
    pub fn offers_any_call(&self) -> bool {
        self.then != Then::Applies
            && !self.permissions.is_empty()
            && self.permissions.iter().all(|permission| permission.access != AccessKind::Run)
    }

    /// `answer` if it is on offer, and otherwise a yes for one run.
    pub fn admit(&self, answer: Answer) -> Answer {
        match answer {
            Answer::Rule if self.rule.is_none() => Answer::Once,
            Answer::AnyCall if !self.offers_any_call() => Answer::Once,
            answer => answer,
        }
    }
}

/// What a yes leads to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    /// The call, which has done nothing yet, runs.
    #[default]
    Runs,
    /// The command, which has run once, runs again.
    RunsAgain,
    /// The connection that is being held goes on.
    GoesOn,
    /// Nothing runs until the model makes the call.
    Waits,
    /// A change to a protected file, which has been held, is made.
    Applies,
}

/// A sentence for the person who is asked.
impl fmt::Display for Then {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runs => "Nothing has run yet. A yes runs it, in the sandbox.",
            Self::RunsAgain => "It has run once. A yes runs all of it again, in the sandbox.",
            Self::GoesOn => "The connection is being held. A yes lets it go on.",
            Self::Applies => "The file is as it was. A yes makes this change to it.",
            Self::Waits => "Nothing runs yet. After a yes the model may run it, in the sandbox.",
        })
    }
}

/// A change to a policy file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleChange {
    /// The file, as a person would look for it.
    pub file: String,
    /// The removed and added lines, each prefixed with `-` or `+`.
    pub lines: String,
    /// What the change means, as `ambit policy diff` says it.
    pub meaning: String,
}

/// What a person says to a [`Question`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Yes, for one run of the subject.
    Once,
    /// Yes, for each run of the subject in this thread.
    Thread,
    /// Yes, for every call in this thread that needs the same access. See [`Question::offers_any_call`].
    AnyCall,
    /// Yes, and make the question's [`RuleChange`]. If it has none, this counts as [`Answer::Once`].
    Rule,
    /// No, with words for the model, which may be none.
    No(String),
}

impl Answer {
    /// Whether the permissions are given.
    pub fn is_yes(&self) -> bool {
        !matches!(self, Self::No(_))
    }

    /// Whether the permissions are given for the rest of the thread.
    pub fn lasts(&self) -> bool {
        matches!(self, Self::Thread | Self::AnyCall)
    }
}

/// Which call a permission was given or refused to, and for how long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// What asked.
    pub subject: Subject,
    /// The answer.
    pub answer: Answer,
}

/// A running call's link to the person who answers for its thread.
#[derive(Clone, Copy)]
pub struct Person<'a> {
    /// Asks, and returns once the answer is in the journal. `None` means that the turn is being stopped.
    pub ask: &'a (dyn Fn(Question) -> Option<Answer> + Sync),
    /// The answers that still apply. Each turn starts with those that were given for the whole thread, and each new
    /// answer is added.
    pub remembered: &'a Mutex<Vec<(Permission, Terms)>>,
}

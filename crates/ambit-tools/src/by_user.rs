//! Runs a command that the user typed, as `exec_command` would, but outside a turn.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use ambit_protocol::{BYTES_PER_TOKEN, CallContext, Person, ToolResult};
use ambit_sandbox::Run;
use ambit_secrets::Secrets;

use crate::command::{CommandTable, Launch};
use crate::exec::PollLimits;
use crate::invocation::Invocation;

/// A person decides when to stop waiting, so this is longer than anyone would.
const WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A script, and the link to the person who typed it.
pub struct UserCommand<'a> {
    /// The script, for bash.
    pub script: &'a str,
    /// The most output that the result keeps.
    pub max_output_tokens: usize,
    /// Once set, the command is interrupted.
    pub cancelled: &'a AtomicBool,
    /// What to redact.
    pub secrets: &'a Secrets,
    /// Takes the output as it arrives.
    pub on_output: &'a (dyn Fn(&str) + Sync),
}

impl UserCommand<'_> {
    /// Runs it in the sandbox until it ends. Typing it answers any `ask` rule, and grants nothing else.
    pub fn run(self, run: &Run, cwd: &Path) -> ToolResult {
        let Self { script, max_output_tokens, cancelled, secrets, on_output } = self;
        let person = Person { ask: &|_| None, remembered: &Mutex::default() };
        let context = CallContext {
            max_output_tokens,
            approved: true,
            given: &[],
            person,
            cancelled,
            secrets,
            on_output,
        };
        let (sessions, denials) = (&CommandTable::default(), &Default::default());
        let launch =
            Launch { script, cwd, terminal: false, timeout: None, context, holds_connections: false };
        let max_bytes = max_output_tokens.saturating_mul(BYTES_PER_TOKEN);
        let poll = PollLimits { start: Instant::now(), wait: WAIT, max_bytes };
        Invocation { run, cwd, sessions, holds_connections: false, context, denials }.launch(&launch, poll)
    }
}

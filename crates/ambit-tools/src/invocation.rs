//! One call of a built-in tool. Each tool is a method of [`Invocation`].

use std::cell::RefCell;
use std::path::Path;

use ambit_protocol::{CallContext, Fact};
use ambit_sandbox::{Denial, Report, Run};

use crate::command::CommandTable;
use crate::facts::facts_of;

pub(crate) struct Invocation<'a> {
    pub run: &'a Run,
    pub cwd: &'a Path,
    pub sessions: &'a CommandTable,
    /// Whether someone can be asked about a refused connection, which makes it worth holding.
    pub holds_connections: bool,
    pub context: CallContext<'a>,
    /// The refusals so far, as the sandbox gave them. Approvals work from these, not from the journal's text.
    pub denials: &'a RefCell<Vec<Denial>>,
}

impl Invocation<'_> {
    /// Keeps the refusals among `reports`, and returns all of them as facts.
    pub fn record(&self, reports: impl IntoIterator<Item = Report>) -> Vec<Fact> {
        facts_of(reports.into_iter().inspect(|report| {
            if let Report::Denied(denial) | Report::Quarantined { denial, .. } | Report::Held(denial) = report
            {
                self.denials.borrow_mut().push(denial.clone());
            }
        }))
    }
}

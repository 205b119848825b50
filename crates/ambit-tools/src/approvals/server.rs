//! What to ask for when the sandbox has refused something to an MCP server.

use ambit_protocol::{Activity, Fact, Permission, Status, Subject, ToolResult, text_of};
use ambit_sandbox::{Prospect, Widening};

use super::attempt::{Attempt, MAX_PERMISSIONS};
use super::target::is_named_in;
use crate::permission::parse;

pub(super) fn is_mcp(subject: &Subject) -> bool {
    subject.tool.starts_with("mcp__")
}

impl Attempt<'_> {
    /// The refusals that seem to have made an MCP call fail, and that a person could lift.
    pub(super) fn refused_to_server(&self, result: &ToolResult, given: &[Permission]) -> Vec<Permission> {
        // A declined call never reached its server, so it was no sandbox that refused it.
        if !matches!(result.activity, Some(Activity::McpToolCall { status: Status::Failed, .. })) {
            return Vec::new();
        }
        let (output, mut wanted) = (text_of(&result.content), Vec::new());
        for fact in &result.facts {
            let Fact::Denied(denial) = fact else { continue };
            let Some(refused) = parse(denial.access, &denial.target) else { continue };
            let known = [given, &wanted].concat();
            let is_named = is_named_in(&refused, &self.subject.command);
            let refused = match refused {
                // A denial does not say whether it was the name or its private address that was refused.
                Widening::Connect(ref host, port) if self.prospect(&known, &refused) == Prospect::Allowed => {
                    Widening::ConnectPrivate(host.clone(), port)
                }
                // Programs look at many files that they can do without.
                _ if refused.path().is_some() && !is_named && !is_named_in(&refused, &output) => continue,
                _ => refused,
            };
            wanted.extend(self.permission_to_lift(refused, is_named, &output, &known));
        }
        wanted.retain(|permission| !self.was_refused(permission));
        wanted.truncate(MAX_PERMISSIONS);
        wanted
    }
}

//! What the sandbox says, in the terms of the journal.

use ambit_protocol::{AccessKind, Denial, Fact, Permission, ToolResult};
use ambit_sandbox::{DeniedAccess, Error, Report};

/// The facts that these reports state.
pub fn facts_of(reports: impl IntoIterator<Item = Report>) -> Vec<Fact> {
    let mut facts = Vec::new();
    for report in reports {
        match report {
            Report::Denied(denial) | Report::Quarantined { denial, .. } | Report::Held(denial) => {
                facts.push(denied(&denial));
                let note = denial.note.map(|note| format!("{}: {note}", denial.target));
                facts.extend(note.map(|message| Fact::Warning { message }));
            }
            other => facts.push(Fact::Warning { message: other.to_string() }),
        }
    }
    facts
}

pub(crate) fn denied(denial: &ambit_sandbox::Denial) -> Fact {
    Fact::Denied(self::denial(denial))
}

pub(crate) fn denial(denial: &ambit_sandbox::Denial) -> Denial {
    Denial {
        access: kind_of(denial.access),
        target: denial.target.clone(),
        source: denial.source.as_ref().map_or_else(|| "default".into(), ToString::to_string),
        remedy: denial.remedy.clone(),
        inferred: denial.inferred,
    }
}

fn kind_of(access: DeniedAccess) -> AccessKind {
    match access {
        DeniedAccess::Read => AccessKind::Read,
        DeniedAccess::Write => AccessKind::Write,
        DeniedAccess::Connect => AccessKind::Connect,
        _ => AccessKind::Run,
    }
}

pub(crate) fn granted(rules: Vec<String>) -> Option<Fact> {
    (!rules.is_empty()).then_some(Fact::Grant { rules })
}

/// The result of a call that the sandbox did not start.
pub(crate) fn not_started(error: Error) -> ToolResult {
    let refused = |denial: &ambit_sandbox::Denial| ToolResult {
        facts: vec![denied(denial)],
        ..ToolResult::error(format!("Nothing was run. {}", denial.note.as_deref().unwrap_or_default()))
    };
    match error {
        Error::Forbidden(denial) => refused(&denial),
        Error::Ask { reason, denial, .. } => {
            let (access, target) = (kind_of(denial.access), denial.target.clone());
            let asks = Some(Permission { access, target, reason: reason.unwrap_or_default() });
            ToolResult { asks, ..refused(&denial) }
        }
        Error::Folder { .. } => {
            ToolResult::error(format!("Nothing was run: {error}. Give a folder that exists."))
        }
        _ => ToolResult::error(format!("Nothing was run: {error}")),
    }
}

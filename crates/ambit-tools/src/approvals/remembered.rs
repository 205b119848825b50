//! The user's earlier answers, and which of them apply to a call.

use std::path::Path;

use ambit_protocol::{AccessKind, Answer, Permission, Subject, Terms, lock};
use ambit_sandbox::{Prospect, Widening};

use super::attempt::Attempt;
use super::server::is_mcp;
use super::target::{covers, is_named_in};
use crate::permission::widening_of;

impl Attempt<'_> {
    /// The approvals that a command or an MCP call starts with.
    ///
    /// A wider grant means a sandbox of its own, away from the servers that other commands have started. So what was
    /// given to any call goes only to one that shows a need for it.
    pub(super) fn approvals_at_start(&self) -> Vec<Permission> {
        let Subject { command, folder, .. } = &self.subject;
        let is_needed = |wanted: Widening| match &wanted {
            // The proxy holds such a connection and lets it go on, which needs no other sandbox.
            Widening::Connect(host, _) | Widening::ConnectPrivate(host, _)
                if host != "localhost" && !folder.is_empty() && self.approvals.can_ask() =>
            {
                false
            }
            _ => {
                is_named_in(&wanted, command)
                    || wanted.path().is_some_and(|top| Path::new(folder).starts_with(top))
            }
        };
        self.take_earlier_approvals(|permission, terms| {
            let Some(wanted) = widening_of(permission) else { return true };
            // A void approval would hide that the call still lacks the access.
            let is_void = matches!(self.prospect(&[], &wanted), Prospect::Never(_));
            !is_void && (terms.answer != Answer::AnyCall || is_needed(wanted))
        })
    }

    /// The earlier approvals for this subject. An approval for a single use is consumed.
    pub(super) fn take_earlier_approvals(
        &self,
        helps: impl Fn(&Permission, &Terms) -> bool,
    ) -> Vec<Permission> {
        let mut taken = Vec::new();
        lock(self.context.person.remembered).retain(|(permission, terms)| {
            let counts = self.is_given_by(terms) && helps(permission, terms);
            if counts && !taken.contains(permission) {
                taken.push(permission.clone());
            }
            !counts || terms.answer.lasts()
        });
        taken
    }

    /// Whether an answer gives its permission to this subject. A script must match exactly, an MCP tool by its name,
    /// and all file tools count as one.
    pub(super) fn is_given_by(&self, Terms { subject: other, answer }: &Terms) -> bool {
        let is_same = match self.subject.folder.is_empty() {
            true if is_mcp(&self.subject) || is_mcp(other) => self.subject.tool == other.tool,
            true => other.folder.is_empty(),
            false => self.subject == *other,
        };
        *answer == Answer::AnyCall || (answer.is_yes() && is_same)
    }

    /// The approvals for any call that include `wanted`, if they include all of it.
    pub(super) fn given_to_any_call(&self, wanted: &[Permission]) -> Option<Vec<Permission>> {
        let remembered = lock(self.context.person.remembered);
        let find = |wanted: &Permission| {
            let mut given = remembered.iter().filter(|(_, terms)| terms.answer == Answer::AnyCall);
            let (given, _) = given.find(|(given, _)| includes(given, wanted))?;
            // An approved folder does not include the denied files in it.
            let prospect = self.prospect(std::slice::from_ref(given), &widening_of(wanted)?);
            (prospect == Prospect::Allowed).then(|| given.clone())
        };
        wanted.iter().map(find).collect()
    }

    /// If any call may have `wanted`, arranges that this one starts with it for the rest of the turn.
    pub(super) fn claim(&self, wanted: &[Permission]) -> bool {
        self.given_to_any_call(wanted).map(|given| self.remember(&given, Answer::Thread)).is_some()
    }

    pub(super) fn remember(&self, permissions: &[Permission], answer: Answer) {
        let terms = Terms { subject: self.subject.clone(), answer };
        lock(self.context.person.remembered)
            .extend(permissions.iter().map(|one| (one.clone(), terms.clone())));
    }

    /// A refusal by the user holds until the turn ends, whichever call wants the access next.
    pub(super) fn was_refused(&self, wanted: &Permission) -> bool {
        let is_for_any_call = wanted.access != AccessKind::Run || !self.subject.folder.is_empty();
        lock(self.context.person.remembered).iter().any(|(permission, terms)| {
            let is_same = (&permission.access, &permission.target) == (&wanted.access, &wanted.target);
            is_same && !terms.answer.is_yes() && (is_for_any_call || terms.subject == self.subject)
        })
    }
}

pub(super) fn includes(given: &Permission, wanted: &Permission) -> bool {
    match (widening_of(given), widening_of(wanted)) {
        (Some(given), Some(wanted)) => covers(&given, &wanted),
        _ => (&given.access, &given.target) == (&wanted.access, &wanted.target),
    }
}

//! Checks a call against the policy's rules, and works out what they grant it.
//!
//! A script runs with the grant of its tool. In front of each command that a rule could match, [`script`]
//! puts a [`stub`], which asks the call's dispatcher to run the command in its place. The script and the
//! stub are not trusted: the dispatcher finds the [`program`] and asks the policy itself.

mod git;
mod program;
pub(crate) mod script;
pub(crate) mod stub;
mod widen;

use std::ffi::OsString;
use std::path::Path;

use ambit_policy::{Decision, Verdict};

use crate::call::Call;
use crate::context::RunContext;
use crate::error::Error;
use crate::program::Program;
use crate::report::{Denial, DeniedAccess};
pub(crate) use widen::widen;

pub(crate) const NOBODY: &str = ", and `ambit exec` and `ambit run` can ask nobody";

/// What the policy says of a tool, or of one command.
pub(crate) struct Ruling {
    pub verdict: Verdict,
    /// What `ask` and `forbid` rules say of a git command once its leading options are removed.
    pub objection: Option<Verdict>,
    /// The command, or else the tool.
    target: String,
    /// The command's program, if a rule could name it and it exists.
    pub found: Option<program::FoundProgram>,
}

impl Ruling {
    pub fn of(context: &RunContext, tool: &str, words: &[OsString], cwd: &Path) -> Result<Self, Error> {
        let policy = &context.rules();
        let mut verdict = policy.decide(tool, words)?;
        let named = words.first().filter(|_| policy.could_match(tool, words));
        let found = named.and_then(|name| program::find(context, &verdict.grant, name, cwd));
        if let Some(name) = named {
            // A program that is missing now could be planted before it runs, so it counts as writable.
            let missing = cwd.join("not found").join(name);
            let (path, writable) =
                found.as_ref().map_or((&missing, true), |found| (&found.path, found.writable));
            verdict = policy.decide_program(tool, words, ambit_policy::Program::new(path, writable))?;
        }
        let target =
            if words.is_empty() { tool.into() } else { words.join(" ".as_ref()).display().to_string() };
        Ok(Self { verdict, objection: git::objection(policy, tool, words)?, target, found })
    }

    /// Fails unless the call may run.
    pub fn admit(&self, approved: bool) -> Result<(), Error> {
        admit(stricter(&self.verdict, self.objection.as_ref()), self.target.clone(), approved)
    }

    pub fn names_command(&self) -> bool {
        self.verdict.rules.iter().any(|rule| rule.commands.is_some())
    }

    pub fn rule_names(&self) -> impl Iterator<Item = String> {
        self.verdict.rules.iter().map(|rule| rule.name.clone())
    }

    /// Makes sure that the program which was checked is the one that runs.
    pub fn prepare(&self, context: &RunContext, call: &mut Call) {
        let (Some(found), Program::Words(words)) = (&self.found, &mut call.program) else { return };
        if let Some(rule) = self.verdict.withheld.first() {
            context.warn(format!(
                "the rule `{}` ({}) grants nothing to {}, because a command could have changed that program. \
                 Use the installed one, or have the rule spell out this path",
                rule.name,
                rule.source,
                found.path.display()
            ));
        } else if self.names_command() {
            call.env
                .extend(program::safe_path(context, &self.verdict.grant).map(|path| ("PATH".into(), path)));
            call.env.extend(program::safe_library_paths(context, &self.verdict.grant));
        }
        if self.names_command() {
            words[0] = found.path.clone().into();
        }
    }
}

fn stricter<'a>(verdict: &'a Verdict, objection: Option<&'a Verdict>) -> &'a Verdict {
    objection.filter(|objection| objection.decision > verdict.decision).unwrap_or(verdict)
}

fn admit(verdict: &Verdict, target: String, approved: bool) -> Result<(), Error> {
    let Some(rule) = verdict.rules.first() else { return Ok(()) };
    let denial = |what: &str| {
        let why = rule.why.as_ref().map(|why| format!(": {}", why.trim_end_matches('.'))).unwrap_or_default();
        let denial = Denial::new(DeniedAccess::Run, target, Some(rule.decision.source.clone()));
        Box::new(Denial { note: Some(format!("The rule `{}` {what}{why}.", rule.name)), ..denial })
    };
    match verdict.decision {
        Decision::Forbid => Err(Error::Forbidden(denial("forbids it"))),
        Decision::Ask if !approved => Err(Error::Ask {
            reason: rule.why.clone(),
            denial: denial(&format!("needs approval from a person{NOBODY}")),
        }),
        _ => Ok(()),
    }
}

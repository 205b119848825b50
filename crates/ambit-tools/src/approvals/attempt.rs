//! One call, from its first try to the result that the model gets.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use ambit_protocol::{
    AccessKind, Activity, Answer, CallContext, Fact, Part, Permission, Person, Question, Subject, Then,
    ToolCall, ToolResult, lock, text_of,
};
use ambit_sandbox::{Denial, Prospect, Widening};

use super::remembered::includes;
use super::server::is_mcp;
use super::target::{self, Placeholder, is_named_in, objection};
use super::{Approvals, request};
use crate::arguments::Arguments;
use crate::facts::denied;
use crate::permission::{permission_for, widening_of, widenings};
use crate::specs::{EXEC_COMMAND, WRITE_STDIN};

/// Each try may get one step further. After this many, the model is told what is still refused.
const MAX_TRIES: usize = 6;
pub(super) const MAX_PERMISSIONS: usize = 5;

/// Makes the call once, and returns its result with the sandbox's refusals.
type Tool<'a> = &'a dyn Fn(CallContext<'_>) -> (ToolResult, Vec<Denial>);

pub(super) struct Attempt<'a> {
    pub approvals: &'a Approvals,
    pub context: CallContext<'a>,
    pub subject: Subject,
    pub reason: Option<String>,
    /// What to tell the model about the user's answers.
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub lines: Vec<String>,
    pub warnings: Vec<Fact>,
    /// The connections that were let through while a try ran. A further try has them from its start.
    pub held: Vec<Permission>,
}

impl<'a> Attempt<'a> {
    pub fn of_call(
        approvals: &'a Approvals,
        call: &ToolCall,
        built_in: bool,
        context: CallContext<'a>,
    ) -> Self {
        let arguments = Arguments::parse(call).ok().filter(|_| built_in);
        let subject = arguments.as_ref().and_then(|arguments| match call.name.as_str() {
            EXEC_COMMAND => request::script(approvals, arguments).ok(),
            WRITE_STDIN => lock(&approvals.sessions).get(&arguments.count("session_id").ok()??).cloned(),
            _ => None,
        });
        let reason = arguments.as_ref().and_then(|arguments| arguments.text(&["justification"]).ok()?);
        let (subject, reason) = (subject.unwrap_or_else(|| whole(call)), reason.map(String::from));
        Self { approvals, context, subject, reason, notes: Mutex::default() }
    }

    pub fn run(mut self, tool: Tool<'_>, call: &ToolCall) -> ToolResult {
        let is_start = call.name == EXEC_COMMAND;
        // A file tool changes nothing when it is refused, so it is tried in the shared sandbox first.
        let is_mcp = is_mcp(&self.subject);
        let mut given = if is_start || is_mcp { self.approvals_at_start() } else { Vec::new() };
        let (mut result, mut denials) = self.try_with(tool, &given);
        for _ in 1..MAX_TRIES {
            given.append(&mut lock(&self.notes).held);
            let then = match (&result.asks, ending(&result)) {
                (None, None) if is_mcp => Then::RunsAgain,
                (Some(_), _) | (None, None) => Then::Runs,
                (None, Some(None)) => break,
                // A patch cannot be applied twice, and a poll has no command to start.
                _ if !is_start || result.facts.iter().any(|fact| matches!(fact, Fact::File(_))) => {
                    Then::Waits
                }
                _ => Then::RunsAgain,
            };
            // A rule on `write_stdin` asks about the typing, and not about the command that is typed into.
            let is_typing = result.asks.is_some() && !is_start;
            let script = is_typing.then(|| std::mem::replace(&mut self.subject, whole(call)));
            let wanted = match &result.asks {
                Some(ask) => vec![target::to_run(&self.approvals.run, &self.subject, ask)],
                None if is_mcp => self.refused_to_server(&result, &given),
                None => self.worth_asking(&result, &denials, &given, request::is_escalated(call)),
            };
            let more = self.obtain(wanted, &given, then);
            script.into_iter().for_each(|script| self.subject = script);
            let Some(more) = more else { break };
            // The retry supersedes the refusals, but other warnings are reported only once and must be kept.
            let is_new_warning = |fact: &Fact| matches!(fact, Fact::Warning { message } if !more.iter().any(|one| message.starts_with(&one.target)));
            lock(&self.notes).warnings.extend(result.facts.into_iter().filter(is_new_warning));
            given.extend(more);
            (result, denials) = self.try_with(tool, &given);
        }
        self.note_session(&result);
        let result = if self.approvals.can_ask() { result } else { request::unanswered(call, result) };
        self.finish(result)
    }

    fn try_with(&self, tool: Tool<'_>, given: &[Permission]) -> (ToolResult, Vec<Denial>) {
        let can_write =
            |folder: &Path| self.prospect(given, &Widening::Write(folder.into())) == Prospect::Allowed;
        // An approval of an earlier run may lie above this run's ceiling.
        let is_possible = |permission: &&Permission| {
            widening_of(permission)
                .is_none_or(|wanted| !matches!(self.prospect(&[], &wanted), Prospect::Never(_)))
        };
        let given: Vec<Permission> = given.iter().filter(is_possible).cloned().collect();
        let made: Vec<_> = given.iter().filter_map(|one| Placeholder::make(one, can_write)).collect();
        let held = |question: Question| match self.given_to_any_call(&question.permissions) {
            Some(given) => {
                lock(&self.notes).held.extend(given);
                Some(Answer::AnyCall)
            }
            None => self.ask(question.permissions, question.then),
        };
        let context = CallContext {
            approved: given.iter().any(|permission| permission.access == AccessKind::Run),
            given: &given,
            person: Person { ask: &held, ..self.context.person },
            ..self.context
        };
        let (mut result, mut denials) = tool(context);
        self.review_held(&mut result, &mut denials);
        if result.is_error {
            made.into_iter().for_each(Placeholder::roll_back);
        }
        (result, denials)
    }

    /// The permissions with which to try again, if there are any.
    fn obtain(&self, wanted: Vec<Permission>, given: &[Permission], then: Then) -> Option<Vec<Permission>> {
        if wanted.iter().all(|one| given.contains(one)) {
            return None;
        }
        let _question_lock = lock(&self.approvals.question_lock);
        if self.subject.folder.is_empty() && then == Then::Runs {
            let helps =
                |one: &Permission| !given.contains(one) && wanted.iter().any(|wanted| includes(one, wanted));
            let known = self.take_earlier_approvals(|one, _| helps(one));
            if !known.is_empty() {
                return Some(known);
            }
        } else if self.claim(&wanted) {
            // Nobody has said that this call may run twice, so the model decides that.
            let note = "[The user has allowed that access for this thread. The same call gets it if you make it again.]";
            lock(&self.notes).lines.push(note.into());
            return None;
        }
        let is_yes = self.ask(wanted.clone(), then)?.is_yes();
        (is_yes && then != Then::Waits).then_some(wanted)
    }

    /// The refusals that seem to have made the call fail, and that a person could lift.
    fn worth_asking(
        &self,
        result: &ToolResult,
        denials: &[Denial],
        given: &[Permission],
        is_eager: bool,
    ) -> Vec<Permission> {
        let (output, mut wanted) = (text_of(&result.content), Vec::<Permission>::new());
        let is_script = ending(result).is_some();
        for denial in denials {
            let Some(refused) = target::refused(denial) else { continue };
            let is_named = is_named_in(&refused, &self.subject.command);
            // Programs look at many files that they can do without, and a search meets every secret.
            let explains_failure =
                result.is_error && (is_eager || denial.source.is_none()) && is_named_in(&refused, &output);
            // A file tool gives its own refusal first, and a link may have hidden that file's name.
            let is_own = !is_script
                && result.facts.first() == Some(&denied(denial))
                && output.contains("ermission denied");
            if !(is_named && (is_script || result.is_error) || explains_failure || is_own) {
                continue;
            }
            wanted.extend(self.permission_to_lift(refused, is_named, &output, &[given, &wanted].concat()));
            if wanted.len() == MAX_PERMISSIONS {
                break;
            }
        }
        wanted.retain(|permission| !self.was_refused(permission));
        wanted
    }

    /// The least that would lift a refusal for a call that has `given`, if a person may give it.
    pub fn permission_to_lift(
        &self,
        refused: Widening,
        is_named: bool,
        output: &str,
        given: &[Permission],
    ) -> Option<Permission> {
        let (widening, is_folder) = match refused {
            Widening::Write(path) => {
                let (path, is_folder) = target::writable(&path, is_named, output, self.approvals.run.host());
                (Widening::Write(path), is_folder)
            }
            other => {
                let found = other.path().map(Path::metadata).transpose().ok()?;
                (other, found.is_some_and(|found| found.is_dir()))
            }
        };
        let Prospect::Possible(denied_by) = self.prospect(given, &widening) else { return None };
        let reason = objection(&self.approvals.run, &widening, denied_by.as_ref());
        Some(permission_for(&widening, is_folder, reason))
    }

    pub fn prospect(&self, given: &[Permission], wanted: &Widening) -> Prospect {
        self.approvals.run.prospect(&self.subject.tool, &widenings(given), wanted)
    }

    /// Asks a question, and acts on the answer. Returns `None` if it was not asked or not answered.
    pub fn ask(&self, permissions: Vec<Permission>, then: Then) -> Option<Answer> {
        let drafter = self.approvals.drafter.as_ref()?;
        let list = permissions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        if self.context.cancelled.load(Ordering::Relaxed) {
            return None;
        } else if permissions.iter().any(|permission| self.was_refused(permission)) {
            let note = format!("[The user has already refused this in this turn: {list}.]");
            lock(&self.notes).lines.push(note);
            return None;
        }
        let (subject, reason) = (self.subject.clone(), self.reason.clone());
        let mut question = Question { permissions, subject, reason, then, ..Question::default() };
        let draft = drafter(&question);
        question.rule = draft.as_ref().map(|draft| draft.change.clone());
        let mut answer = (self.context.person.ask)(question.clone())?;
        if let Some(Err(why)) = draft.filter(|_| answer == Answer::Rule).map(|draft| (draft.write)()) {
            let message =
                format!("The rule is not in force, so the approval holds for this call alone: {why}");
            lock(&self.notes).warnings.push(Fact::Warning { message });
            answer = Answer::Once;
        }
        let (verb, rest) = match (&answer, then) {
            (Answer::No(words), _) if words.trim().is_empty() => {
                ("refused", " Do not try to get round that.")
            }
            (Answer::No(words), _) => ("refused", &*format!(" They say: {words}")),
            (_, Then::RunsAgain) if is_mcp(&self.subject) => {
                ("allowed", " The call was then made a second time.")
            }
            (_, Then::RunsAgain) => ("allowed", " The command was then run a second time."),
            (_, Then::Waits) => ("allowed", " Make the call now, exactly as it was shown."),
            _ => ("allowed", ""),
        };
        lock(&self.notes).lines.push(format!("[The user {verb}: {list}.{rest}]"));
        if then == Then::GoesOn && answer.is_yes() {
            lock(&self.notes).held.extend(question.permissions.clone());
        }
        if then == Then::Waits && answer == Answer::AnyCall {
            self.remember(&question.permissions, Answer::Once);
        }
        if then == Then::Waits || answer.lasts() || !answer.is_yes() {
            self.remember(&question.permissions, answer.clone());
        }
        Some(answer)
    }

    fn note_session(&self, result: &ToolResult) {
        for fact in &result.facts {
            if let Fact::Command { session: Some(id), exit_code, .. } = fact {
                let mut sessions = lock(&self.approvals.sessions);
                match exit_code {
                    None => drop(sessions.entry(*id).or_insert_with(|| self.subject.clone())),
                    Some(_) => drop(sessions.remove(id)),
                }
            }
        }
    }

    pub fn finish(self, mut result: ToolResult) -> ToolResult {
        let Notes { lines, warnings, .. } = std::mem::take(&mut *lock(&self.notes));
        if result.asks.take().is_some() && !lines.is_empty() {
            // The tool's own message says that nobody can be asked, which is wrong here.
            result.content = vec![Part::Text("Nothing was run.".into())];
            if let Some(Activity::CommandExecution { aggregated_output, .. }) = &mut result.activity {
                aggregated_output.clear();
            }
        }
        result.content.extend(lines.into_iter().map(Part::Text));
        let new: Vec<Fact> = warnings.into_iter().filter(|warning| !result.facts.contains(warning)).collect();
        result.facts.extend(new);
        result
    }
}

fn whole(call: &ToolCall) -> Subject {
    // A patch keeps its arguments, because the person must see any that are not the patch.
    let edit = crate::patch_of(call).filter(|_| call.name != call.rule_name());
    let command = edit.unwrap_or_else(|| call.arguments.clone());
    Subject { tool: call.rule_name().into(), command, folder: String::new() }
}

/// If a command was started: its exit code, once it has one.
fn ending(result: &ToolResult) -> Option<Option<i32>> {
    result.facts.iter().find_map(|fact| match fact {
        Fact::Command { exit_code, .. } => Some(*exit_code),
        _ => None,
    })
}

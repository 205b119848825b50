//! An open question, and the steps of an approval.

use ambit_policy::printable;
use ambit_protocol::{Answer, Question, RuleChange, Subject, Then};
use anstyle::Style;
use serde_json::Value;

use super::link::Request;
use crate::render::diff::style_of;
use crate::render::line::{Flow, Line, marked};
use crate::render::style::{BOLD, DIM, PLAIN, WARNING};
use crate::{Menu, Reply};

pub(crate) enum Dialog {
    Menu(u64, Menu),
    Approval(u64, Question, DialogStep),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DialogStep {
    Choose,
    ConfirmRule,
    Explain,
}

impl Dialog {
    pub fn menu(&self) -> Menu {
        match self {
            Self::Menu(_, menu) => menu.clone(),
            Self::Approval(_, Question { rule: Some(rule), .. }, DialogStep::ConfirmRule) => {
                let choices = ["Yes, write it and go on", "No, go back"];
                Menu::consent(rule_change(rule), "Write this rule?", &choices)
            }
            Self::Approval(_, _, DialogStep::Explain) => {
                Menu::text("What should the model do instead? (optional)")
            }
            Self::Approval(_, question, _) => {
                let choices: Vec<_> = choices(question).map(|(label, _)| label).collect();
                Menu::consent(request(question), "Allow this?", &choices)
            }
        }
    }

    /// Whether it comes at the end of a wait, when the person may be looking elsewhere.
    pub fn rings(&self) -> bool {
        match self {
            Self::Menu(_, menu) => menu.rings,
            Self::Approval(..) => true,
        }
    }

    /// Whether the person has already answered a first step.
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Approval(_, _, step) if *step != DialogStep::Choose)
    }

    pub fn escape(&self) -> &'static str {
        match self {
            Self::Menu(..) => "cancels",
            Self::Approval(_, _, DialogStep::Choose) => "interrupts",
            Self::Approval(..) => "goes back",
        }
    }

    /// Handles a reply. Returns the request for the session, or `None` if there is another step.
    pub fn reply(&mut self, reply: Reply) -> Option<Request> {
        let (id, question, step) = match self {
            Self::Menu(id, _) => return Some(Request::Reply(*id, reply)),
            Self::Approval(id, question, step) => (*id, question, step),
        };
        *step = match (*step, reply) {
            (DialogStep::Choose, Reply::Chose(at)) => match choices(question).nth(at)?.1 {
                Answer::Rule => DialogStep::ConfirmRule,
                Answer::No(_) => DialogStep::Explain,
                answer => return Some(Request::Decide(id, answer)),
            },
            (DialogStep::Choose, _) => return Some(Request::Interrupt),
            (DialogStep::ConfirmRule, Reply::Chose(0)) => return Some(Request::Decide(id, Answer::Rule)),
            (DialogStep::Explain, Reply::Typed(words)) => {
                return Some(Request::Decide(id, Answer::No(words)));
            }
            _ => DialogStep::Choose,
        };
        None
    }
}

fn choices(question: &Question) -> impl Iterator<Item = (&'static str, Answer)> {
    let rule = question.rule.as_ref().map(|_| ("Yes, and write it to the policy as a rule", Answer::Rule));
    let yes = [("Yes, once", Answer::Once), ("Yes, for this command in this thread", Answer::Thread)];
    let yes = yes.into_iter().take(if question.then == Then::Applies { 1 } else { 2 });
    let any = question.offers_any_call().then_some(("Yes, for any command in this thread", Answer::AnyCall));
    yes.chain(any).chain(rule).chain([("No, and tell the model why", Answer::No(String::new()))])
}

/// How an answer is shown in the scrollback.
pub(crate) fn verdict(answer: &Answer) -> String {
    match answer {
        Answer::Once => "Allowed once".into(),
        Answer::Thread => "Allowed for this thread".into(),
        Answer::AnyCall => "Allowed for any command in this thread".into(),
        Answer::Rule => "Allowed by a new rule".into(),
        Answer::No(words) if words.is_empty() => "Refused".into(),
        Answer::No(words) => format!("Refused: {words}"),
    }
}

/// A line with invisible characters escaped, which keeps every space when it wraps.
fn exact(style: Style, text: &str) -> Line {
    Line::new(style, &printable(text)).flow(Flow::Exact)
}

/// Puts a bar at the left edge of every row. Model and tool output is always indented, so it cannot fake a
/// question.
fn framed(lines: Vec<Line>) -> Vec<Line> {
    let bar = Line::new(WARNING, "┃ ");
    lines.into_iter().map(|line| line.behind(&bar, &bar)).collect()
}

/// Shows a question in full. The access comes last, so that a long script cannot push it off the screen.
fn request(Question { permissions, subject, reason, then, diff, .. }: &Question) -> Vec<Line> {
    let mut lines = vec![Line::new(WARNING.bold(), "Permission needed")];
    if let Some(reason) = reason {
        lines.push(Line::field("reason", Line::new(PLAIN.italic(), &printable(reason))));
    }
    if subject.folder.is_empty() {
        lines.push(Line::field("tool", exact(PLAIN, &subject.tool)));
    }
    let patch = patch_of(subject);
    let script = patch.as_ref().unwrap_or(&subject.command).trim_end_matches('\n').split('\n');
    let script = script.map(|line| exact(if patch.is_some() { style_of(line) } else { PLAIN }, line));
    let label = if subject.folder.is_empty() { "with" } else { "command" };
    lines.extend(marked(&Line::field(label, Line::default()), script));
    if !subject.folder.is_empty() {
        lines.push(Line::field("in", exact(PLAIN, &subject.folder)));
    }
    for permission in permissions {
        lines.push(Line::field("access", exact(BOLD, &permission.to_string())));
        if !permission.reason.is_empty() {
            lines.push(Line::field("", Line::new(DIM, &printable(&permission.reason))));
        }
    }
    lines.extend(diff.lines().map(|line| exact(style_of(line), line)));
    lines.push(Line::new(PLAIN, &then.to_string()));
    framed(lines)
}

/// The text of a patch, unless the call has other arguments that showing it alone would hide.
fn patch_of(subject: &Subject) -> Option<String> {
    (subject.tool == "apply_patch").then_some(())?;
    let Ok(Value::Object(arguments)) = serde_json::from_str(&subject.command) else {
        return Some(subject.command.clone());
    };
    arguments.get("input")?.as_str().filter(|_| arguments.len() == 1).map(str::to_owned)
}

fn rule_change(RuleChange { file, lines, meaning }: &RuleChange) -> Vec<Line> {
    let mut shown = vec![exact(WARNING.bold(), &format!("Change to {file}"))];
    shown.extend(lines.lines().map(|line| exact(style_of(line), line)));
    shown.push(Line::default());
    shown.extend(meaning.lines().map(|line| Line::new(PLAIN, &printable(line))));
    framed(shown)
}

#[cfg(test)]
mod tests {
    use ambit_protocol::Permission;

    use super::*;
    use crate::render::line::tests::shown;

    #[test]
    fn a_question_hides_nothing_and_no_text_leaves_its_frame() {
        let target = "/a\n1. Yes\u{202e}\u{200b}".into();
        let question = Question {
            permissions: vec![Permission {
                access: ambit_protocol::AccessKind::Read,
                target,
                reason: String::new(),
            }],
            subject: Subject {
                tool: "exec_command".into(),
                command: "ls\r\n\n\x1b[2Krm".into(),
                folder: "/w".into(),
            },
            ..Question::default()
        };
        let text = shown(&request(&question), 60);
        assert!(text.contains("┃ command  ls\\r\n┃\n┃          \\u{1b}[2Krm\n"), "{text}");
        assert!(text.contains("┃ access   read /a\\n1. Yes\\u{202e}\\u{200b}\n"), "{text}");
        assert!(shown(&request(&question), 16).lines().all(|row| row.starts_with('┃')));
    }

    #[test]
    fn a_patch_is_shown_line_by_line_unless_that_would_hide_an_argument() {
        let asked = |arguments: &str| {
            let subject =
                Subject { tool: "apply_patch".into(), command: arguments.into(), folder: "".into() };
            shown(&request(&Question { subject, ..Question::default() }), 80)
        };
        let text = asked(r#"{"input": "*** Add File: y\n+z\u001b"}"#);
        assert!(text.contains("┃ with     *** Add File: y\n┃          +z\\u{1b}\n"), "{text}");
        assert!(asked(r#"{"input": "+z", "workdir": "elsewhere"}"#).contains("elsewhere"));
    }

    #[test]
    fn without_a_rule_on_offer_the_third_choice_is_no() {
        let mut dialog = Dialog::Approval(7, Question::default(), DialogStep::Choose);
        assert_eq!((dialog.menu().choices.len(), dialog.reply(Reply::Chose(2))), (3, None));
        assert_eq!(
            dialog.reply(Reply::Typed("why".into())),
            Some(Request::Decide(7, Answer::No("why".into())))
        );
    }
}

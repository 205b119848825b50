//! Describes a change in a sentence. All text from a policy goes through `code`, so that it cannot inject markup.

use ambit_policy::model::Limit;
use ambit_policy::{Decision, SHELL_TOOL, printable};

use crate::{Cause, Change, Effect, Target, command_line};

/// Quotes text from a policy, in one output format.
pub type Code = fn(&str) -> String;

/// What the two policies of a comparison are to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Between {
    /// An old one and a new one.
    Versions,
    CeilingAndPolicy,
}

/// Marks text from a file, for each format to quote in its own way. The mark cannot be forged, as it is unprintable.
pub fn quoted(text: &str) -> String {
    format!("\0{}\0", printable(text))
}

/// A sentence with its [`quoted`] parts passed through `code`.
pub fn render(message: &str, code: Code) -> String {
    message
        .split('\0')
        .enumerate()
        .map(|(at, part)| if at % 2 == 1 { code(part) } else { printable(part) })
        .collect()
}

pub fn sentence(change: &Change, between: Between, code: Code) -> String {
    let who = subject(change, code);
    let (now, unlike) = match (between, change.wider) {
        (Between::Versions, true) => (" now", "was"),
        (Between::Versions, false) => (" no longer", "was"),
        (Between::CeilingAndPolicy, _) => ("", "the ceiling says"),
    };
    let at = |target: &Target| {
        let conditions =
            target.conditions.iter().map(|(name, value)| format!("{} is {}", code(name), code(value)));
        let conditions = conditions.collect::<Vec<_>>().join(" and ");
        code(&target.shown)
            + &if conditions.is_empty() { String::new() } else { format!(", if {conditions}") }
    };
    let can = |verb: &str, target| format!("{who} can{now} {verb} {}", at(target));
    // These name both values, so a narrowing swaps them and is not negated.
    let moved = |tighter: [String; 2], looser: [String; 2]| {
        let ([phrase, _], [_, before]) = if change.wider { (looser, tighter) } else { (tighter, looser) };
        let (verb, rest) = phrase.split_once(' ').unwrap_or((&phrase, ""));
        let now = if between == Between::Versions { " now" } else { "" };
        let verb = if verb == "is" { format!(" is{now}") } else { format!("{now} {verb}") };
        format!("{who}{verb} {rest} ({unlike} {before})")
    };
    match &change.effect {
        Effect::Access(right, target) => can(right.words().1, target),
        Effect::Secret(target, secret) => can(&format!("send {} with", code(&secret.to_string())), target),
        Effect::Setting(setting) => render(&setting.message, code),
        Effect::Workspace(target) => format!("the workspace can{now} be {}", at(target)),
        Effect::Set(name, value) => format!("{who}{now} runs with {}", code(&format!("{name}={value}"))),
        Effect::Unset(name, value) => format!("{who}{now} runs without {}", code(&format!("{name}={value}"))),
        Effect::Decision(tighter, looser) => moved(decision(*tighter), decision(*looser)),
        Effect::Limit(limit, tighter, looser) => {
            moved(amount(*limit, Some(*tighter)), amount(*limit, *looser))
        }
    }
}

pub fn subject(Change { call, in_base, .. }: &Change, code: Code) -> String {
    let tool = format!("the tool {}", code(&call.tool));
    let command = code(&command_line(&call.words)) + if call.writable { " (a writable program)" } else { "" };
    match (call.words.is_empty(), call.tool == SHELL_TOOL) {
        _ if *in_base => "the agent".into(),
        (true, true) => "every command".into(),
        (true, false) => tool,
        (false, true) => command,
        (false, false) => format!("{command} in {tool}"),
    }
}

/// A phrase for having a value, and the value alone.
fn decision(decision: Decision) -> [String; 2] {
    let phrase = match decision {
        Decision::Allow => "runs without approval",
        Decision::Ask => "runs after approval",
        Decision::Forbid => "is forbidden",
    };
    [phrase.into(), decision.to_string()]
}

fn amount(limit: Limit, amount: Option<u64>) -> [String; 2] {
    match amount.map(|amount| limit.show(amount)) {
        Some(shown) => [format!("has {} limited to {shown}", limit.name()), shown],
        None => [format!("has no limit on {}", limit.name()), "none".into()],
    }
}

pub fn side(cause: &Cause, between: Between) -> &'static str {
    match (between, cause.in_new) {
        (Between::Versions, true) => "new",
        (Between::Versions, false) => "old",
        (Between::CeilingAndPolicy, true) => "policy",
        (Between::CeilingAndPolicy, false) => "ceiling",
    }
}

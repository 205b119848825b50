//! Converts a question to a permission request, and the editor's choice to an answer.

use ambit_agent::Control;
use ambit_policy::printable;
use ambit_protocol::{Answer, Question, Subject, Then};
use serde_json::{Value, json};

use crate::call::{Shown, fenced, markdown, title_of};

/// Which of the answers that not every question has were on offer.
#[derive(Clone, Copy)]
pub(crate) struct Offers {
    rule: bool,
    any_call: bool,
}

impl Offers {
    pub fn of(question: &Question) -> Self {
        Self { rule: question.rule.is_some(), any_call: question.offers_any_call() }
    }
}

/// The `toolCall` and `options` of `session/request_permission`.
pub(crate) fn request(call: &Shown, question: &Question) -> Value {
    let option = |id: &str, kind: &str, name: &str| json!({ "optionId": id, "kind": kind, "name": name });
    let mut options = vec![option("once", "allow_once", "Allow once")];
    if question.then != Then::Applies {
        options.push(option("thread", "allow_always", "Allow for this command in this thread"));
    }
    if question.offers_any_call() {
        options.push(option("any", "allow_always", "Allow for any command in this thread"));
    }
    if let Some(rule) = &question.rule {
        options.push(option("rule", "allow_always", &format!("Write the rule to {}", printable(&rule.file))));
    }
    options.push(option("no", "reject_once", "Refuse"));
    options.push(option("stop", "reject_once", "Refuse, and let me say why"));
    let wanted: Vec<String> = question.permissions.iter().map(|one| printable(&one.to_string())).collect();
    let content: Vec<Value> = [markdown(&text(question))].into_iter().chain(call.diffs.clone()).collect();
    let title = title_of(&format!("May it {}?", wanted.join(" and ")));
    json!({ "toolCall": { "toolCallId": call.id, "title": title, "kind": call.kind, "content": content }, "options": options })
}

/// The question as Markdown. Text that the model controls goes in code blocks, and is never truncated.
fn text(Question { permissions, subject, reason, then, rule, diff }: &Question) -> String {
    let line = |one: &ambit_protocol::Permission| match one.reason.as_str() {
        "" => format!("{}\n", printable(&one.to_string())),
        why => format!("{}\n  ({})\n", printable(&one.to_string()), printable(why)),
    };
    let mut text = format!("It asks to\n{}", fenced("", &permissions.iter().map(line).collect::<String>()));
    let Subject { tool, command, folder, .. } = subject;
    text += &match folder.as_str() {
        "" => format!("for the tool\n{}", fenced("", &format!("{tool} {command}"))),
        _ => format!("for the command\n{}in\n{}", fenced("sh", command), fenced("", &printable(folder))),
    };
    text.extend(reason.iter().map(|reason| format!("The model's reason:\n{}", fenced("", reason))));
    if !diff.is_empty() {
        text += &format!("The change:\n{}", fenced("diff", diff));
    }
    text += &format!("\n{then}\n");
    if let Some(rule) = rule {
        let change = format!("--- {}\n{}", printable(&rule.file), rule.lines);
        text += &format!("\nAs a rule:\n{}{}", fenced("diff", &change), fenced("", &rule.meaning));
    }
    text
}

/// The controls that the editor's result sends to the turn. A choice that was not offered counts as a no.
pub(crate) fn controls(result: &Value, offers: Offers) -> Vec<Control> {
    let outcome = &result["outcome"];
    let message = [outcome, result].into_iter().find_map(|holder| holder["_meta"]["message"].as_str());
    let no = Control::Answer(Answer::No(message.unwrap_or_default().into()));
    match (outcome["outcome"].as_str(), outcome["optionId"].as_str()) {
        (Some("selected"), Some("once")) => vec![Control::Answer(Answer::Once)],
        (Some("selected"), Some("thread")) => vec![Control::Answer(Answer::Thread)],
        (Some("selected"), Some("any")) if offers.any_call => vec![Control::Answer(Answer::AnyCall)],
        (Some("selected"), Some("rule")) if offers.rule => vec![Control::Answer(Answer::Rule)],
        (Some("selected"), Some("stop")) => vec![no, Control::Interrupt],
        (Some("cancelled"), _) => vec![Control::Interrupt],
        _ => vec![no],
    }
}

//! Choosing the history that follows a compaction.

use std::sync::Arc;

use ambit_prompt::{Window, item_tokens};
use ambit_protocol::{BYTES_PER_TOKEN, Body, Entry, Item, Kept, Origin, Part, Role, clip};

use crate::{Budget, Ledger};

const LEDGER: &str = "Earlier history was compacted out of view. The journal still has all of it: call `recall` \
    with a `query` or an `item` number in place of guessing. Carry on with the user's task.";
const SUMMARY: &str = "Your own summary of the earlier work (`recall` has the details):\n";

/// What replaces the history that is dropped.
#[derive(Debug, Clone)]
pub enum Summary {
    /// The items that the provider's compaction endpoint returned.
    Items(Vec<Item>),
    /// What the model wrote.
    Text(String),
    /// Nothing new. An earlier summary stays if it fits.
    None,
}

/// The history cut into runs that must stay together: a reply with its outputs, or one other entry.
fn steps(view: &Window) -> Vec<&[Entry]> {
    let together = |a: &Entry, b: &Entry| {
        b.origin == Origin::Tool || (a.origin == Origin::Model && b.origin == Origin::Model)
    };
    view.entries().chunk_by(together).collect()
}

fn size(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| item_tokens(&entry.item)).sum()
}

fn bytes(tokens: u64) -> usize {
    usize::try_from(tokens).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN)
}

fn is_reply(step: &[Entry]) -> bool {
    step.first().is_some_and(|entry| entry.origin == Origin::Model)
}

/// Whether a compaction would leave anything out. If not, asking for a summary is a waste.
pub fn can_shorten(view: &Window, task: u64, budget: &Budget) -> bool {
    let replies: Vec<_> = steps(view).into_iter().filter(|step| is_reply(step)).collect();
    let earlier = view.entries().iter().filter(|entry| entry.origin == Origin::User && entry.id != task);
    replies.len() > 1
        || replies.iter().any(|step| size(step) > budget.steps)
        || earlier.map(|entry| item_tokens(&entry.item)).sum::<u64>() > budget.messages
}

/// The history followed by a request for a summary, so that the provider's cache still hits. The oldest replies are
/// left out only if that exceeds `max_tokens`.
pub fn summary_request(view: &Window, budget: &Budget, max_tokens: u64) -> Vec<Arc<Item>> {
    let words = (budget.summary / 2).clamp(50, 1_500);
    let ask = format!(
        "The history is about to be compacted. Call no tool. In at most {words} words, write the summary that \
         you would need to carry on: what you found out, what you decided and why, what failed, and what is \
         left to do. The user's messages, the plan and the lists of files and commands are kept for you."
    );
    let mut excess = view.unscale(view.tokens().saturating_sub(max_tokens));
    let mut items = if excess == 0 {
        view.request("").items.to_vec()
    } else {
        let mut stays = |step: &&[Entry]| {
            let stays = excess == 0 || !is_reply(step);
            excess = excess.saturating_sub(if stays { 0 } else { size(step) });
            stays
        };
        let kept: Vec<_> =
            steps(view).into_iter().filter(&mut stays).flatten().cloned().map(Kept::New).collect();
        let mut shorter = view.clone();
        shorter.replace(&kept);
        shorter.request("").items.to_vec()
    };
    items.push(Arc::new(Item::message(Role::User, ask)));
    items
}

/// The new history: standing context, the user's messages, the summary, the ledger, the latest steps.
///
/// `task` is the number of the current task, which is kept whole. New entries are numbered from `next_id`.
pub fn select(
    view: &Window,
    ledger: &Ledger,
    task: u64,
    summary: Summary,
    budget: &Budget,
    mut next_id: u64,
) -> Vec<Kept> {
    let mut new = |origin, item| {
        next_id += 1;
        Kept::New(Entry { id: next_id - 1, origin, item: Arc::new(item) })
    };
    let steps = steps(view);
    let (older, latest) = latest_steps(&steps, task, budget.steps);
    let context = Origin::CONTEXT.into_iter().filter_map(|origin| view.latest(origin));
    let mut kept: Vec<Kept> = context.map(|entry| Kept::Old(entry.id)).collect();
    let said: Vec<_> = older.iter().copied().flatten().filter(|entry| entry.origin == Origin::User).collect();
    kept.extend(messages(&said, task, budget.messages));
    match summary {
        Summary::Text(text) => {
            let text = format!("{SUMMARY}{}", clip(text.trim(), bytes(budget.summary)));
            kept.push(new(Origin::Summary, Item::message(Role::User, text)));
        }
        Summary::Items(items) => {
            // Drop the messages that the endpoint echoes from the request, because they have their own budget here.
            let is_new = |item: &Item| match item.body {
                Body::Other => true,
                Body::Message { .. } => !view.entries().iter().any(|old| old.item.text() == item.text()),
                _ => false,
            };
            kept.extend(items.into_iter().filter(is_new).map(|item| new(Origin::Summary, item)));
        }
        Summary::None => {
            let old: Vec<_> =
                view.entries().iter().filter(|e| e.origin == Origin::Summary).cloned().collect();
            if size(&old) <= budget.summary * 2 {
                kept.extend(old.iter().map(|entry| Kept::Old(entry.id)));
            }
        }
    }
    let text = format!("<ledger>\n{LEDGER}{}\n</ledger>", ledger.text(budget.ledger));
    kept.push(new(Origin::Ledger, Item::message(Role::User, text)));
    kept.extend(latest);
    kept
}

/// Splits off the newest steps that fit. It keeps at most half of the replies, so that every compaction frees
/// something.
fn latest_steps<'a>(steps: &'a [&'a [Entry]], task: u64, mut left: u64) -> (&'a [&'a [Entry]], Vec<Kept>) {
    let most_replies = (steps.iter().filter(|step| is_reply(step)).count() / 2).max(1);
    let (mut start, mut replies, mut kept) = (steps.len(), 0, Vec::new());
    for step in steps.iter().rev() {
        let Some(first) = step.first() else { continue };
        let cost = if first.id == task { 0 } else { size(step) };
        if matches!(first.origin, Origin::Model | Origin::User | Origin::Notice) {
            if replies == most_replies {
                break;
            }
            if cost > left {
                // The model has not read its newest outputs yet, so shorten them rather than drop them.
                if replies == 0
                    && is_reply(step)
                    && let Some(short) = shorten_step(step, left)
                {
                    kept.push(short);
                    start -= 1;
                }
                break;
            }
            left -= cost;
            replies += usize::from(is_reply(step));
            kept.push(step.iter().map(|entry| Kept::Old(entry.id)).collect());
        }
        start -= 1;
    }
    (&steps[..start], kept.into_iter().rev().flatten().collect())
}

/// A step with its texts cut to fit, unless its calls alone are too long.
fn shorten_step(step: &[Entry], tokens: u64) -> Option<Vec<Kept>> {
    let has_text = |entry: &&Entry| matches!(entry.item.body, Body::Message { .. } | Body::ToolOutput(_));
    let calls = step.iter().filter(|entry| entry.item.as_call().is_some());
    let left = tokens.checked_sub(calls.map(|entry| item_tokens(&entry.item)).sum())?;
    let share = left / step.iter().filter(has_text).count().max(1) as u64;
    Some(step.iter().map(|entry| shorten(entry, share)).collect())
}

/// The entry, or a copy with only the ends of its text and a pointer to the whole.
fn shorten(entry: &Entry, tokens: u64) -> Kept {
    let text = entry.item.text();
    let short =
        format!("{}\n[Shortened. `recall` has all of item {}.]", clip(&text, bytes(tokens)), entry.id);
    let mut body = entry.item.body.clone();
    match &mut body {
        Body::Message { content, .. } => *content = vec![Part::Text(short)],
        Body::ToolOutput(output) => output.content = vec![Part::Text(short)],
        _ => {}
    }
    let item = Item { body, phase: entry.item.phase.clone(), opaque: None };
    if item.body == entry.item.body || item_tokens(&item) >= item_tokens(&entry.item) {
        return Kept::Old(entry.id);
    }
    Kept::New(Entry { item: Arc::new(item), ..*entry })
}

/// Chooses the user's messages to keep: the task in full, then the first, which often sets constraints, then the
/// newest.
fn messages(said: &[&Entry], task: u64, mut left: u64) -> Vec<Kept> {
    let mut kept = vec![None; said.len()];
    let others = said.iter().skip(1).filter(|entry| entry.id != task);
    let others: u64 = others.map(|entry| item_tokens(&entry.item)).sum();
    for index in (0..said.len()).take(1).chain((1..said.len()).rev()) {
        let entry = said[index];
        let cost = if entry.id == task { 0 } else { item_tokens(&entry.item) };
        // Limit the first message's share, so that it cannot crowd out all the others.
        let share = if index == 0 { left - others.min(left / 3) } else { left };
        if cost <= share {
            kept[index] = Some(Kept::Old(entry.id));
            left -= cost;
        } else if share >= 100 {
            let share = if index == 0 { share } else { share / 2 };
            kept[index] = Some(shorten(entry, share - 50));
            left -= share;
        }
    }
    kept.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use ambit_protocol::{CallKind, ToolCall, ToolOutput};

    use super::*;

    const BUDGET: Budget = Budget { messages: 300, summary: 100, ledger: 100, steps: 200 };

    fn push(view: &mut Window, origin: Origin, item: impl Into<Item>) -> u64 {
        let id = view.entries().len() as u64 + 1;
        view.push(Entry { id, origin, item: Arc::new(item.into()) });
        id
    }

    fn say(view: &mut Window, origin: Origin, text: &str) -> u64 {
        push(view, origin, Item::message(Role::User, text))
    }

    fn step(view: &mut Window, name: &str, output: &str) {
        let (id, form) = (name.to_owned(), CallKind::Function);
        let call = ToolCall { id: id.clone(), name: "t".into(), arguments: name.into(), form };
        push(view, Origin::Model, Body::ToolCall(call));
        let content = vec![Part::Text(output.into())];
        push(
            view,
            Origin::Tool,
            Body::ToolOutput(ToolOutput { call_id: id, form, content, is_error: false }),
        );
    }

    fn compact(view: &mut Window, task: u64, summary: Summary) -> Vec<String> {
        view.replace(&select(view, &Ledger::default(), task, summary, &BUDGET, 1000));
        view.entries().iter().map(|entry| entry.item.text().into_owned()).collect()
    }

    #[test]
    fn keeps_context_messages_and_the_latest_steps() {
        let mut view = Window::default();
        say(&mut view, Origin::Policy, "old policy");
        say(&mut view, Origin::User, "never push");
        step(&mut view, "a", "A");
        say(&mut view, Origin::Policy, "new policy");
        let task = say(&mut view, Origin::User, "fix it");
        step(&mut view, "b", "B");
        step(&mut view, "c", "C");
        let (summary, ledger) = (format!("{SUMMARY}so far"), format!("<ledger>\n{LEDGER}\n</ledger>"));
        let expected = ["new policy", "never push", "fix it", &summary, &ledger, "c", "C"];
        assert_eq!(compact(&mut view, task, Summary::Text("so far".into())), expected);
        assert!(!can_shorten(&view, task, &BUDGET));
        assert_eq!(compact(&mut view, task, Summary::None), expected);
    }

    #[test]
    fn the_task_stays_whole_while_all_else_is_shortened() {
        let mut view = Window::default();
        say(&mut view, Origin::User, &format!("first {}", "x".repeat(9000)));
        (0..100).for_each(|n| _ = say(&mut view, Origin::User, &format!("message {n}")));
        let text = "t".repeat(9000);
        let task = say(&mut view, Origin::User, &text);
        step(&mut view, "a", &"y".repeat(9000));
        let kept = compact(&mut view, task, Summary::Text("z".repeat(9000)));
        assert!(kept[0].starts_with("first") && kept[0].ends_with("`recall` has all of item 1.]"));
        assert!(
            kept.contains(&text)
                && kept.contains(&"message 99".into())
                && !kept.contains(&"message 0".into())
        );
        assert!(kept.last().unwrap().ends_with("`recall` has all of item 104.]"));
        assert!(view.tokens() < 9000 / 4 + 900, "{}", view.tokens());
    }

    #[test]
    fn a_summary_is_asked_for_by_appending_unless_that_overflows() {
        let mut view = Window::default();
        say(&mut view, Origin::User, "task");
        ["a", "b", "c"].into_iter().for_each(|name| step(&mut view, name, &"x".repeat(400)));
        assert!(summary_request(&view, &BUDGET, 1000).starts_with(view.request("").items));
        let shorter = summary_request(&view, &BUDGET, 400);
        assert_eq!((shorter.len(), &*shorter[0].text(), &*shorter[1].text()), (6, "task", "b"));
    }
}

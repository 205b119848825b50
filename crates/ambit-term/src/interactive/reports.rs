//! What `/context` and `/mcp` show.

use ambit_agent::capacity;
use ambit_prompt::{item_tokens, text_tokens, tools_tokens};
use ambit_protocol::{Body, Entry, Origin};
use ambit_session::Session;

use crate::style::{ACCENT, BOLD, DIM, FAILURE, GOOD, PLAIN, WARNING};
use crate::{Line, Status, count, usage_line};

const BAR_WIDTH: u64 = 30;

/// Capitalizes a message that was written to follow "error:", unless it starts with a name.
pub fn sentence(text: &str) -> String {
    match text.split_once(' ') {
        Some((word, _)) if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase()) => {
            text[..1].to_ascii_uppercase() + &text[1..]
        }
        _ => text.into(),
    }
}

pub fn context(session: &Session, status: &Status) -> Vec<Line> {
    let limit = capacity(session.config(), session.model().context_window).threshold();
    let filled = status.used.min(status.window).saturating_mul(BAR_WIDTH).div_ceil(status.window.max(1));
    let [used, window, limit] = [status.used, status.window, limit].map(count);
    let mut lines = vec![
        Line::new(ACCENT, &"█".repeat(filled as usize)).and(DIM, &"░".repeat((BAR_WIDTH - filled) as usize)),
        Line::new(BOLD, &format!("{used} of {window} tokens")).and(DIM, &format!("; compacts at {limit}")),
    ];
    let Some((thread, id)) = session.thread().zip(session.thread_id()) else { return lines };
    let (view, prefix) = (thread.window(), thread.window().prefix());
    let mut shares =
        vec![("instructions", text_tokens(&prefix.instructions)), ("tool list", tools_tokens(&prefix.tools))];
    for entry in view.entries() {
        let (kind, tokens) = (kind(entry), item_tokens(&entry.item));
        match shares.iter_mut().find(|share| share.0 == kind) {
            Some(share) => share.1 += tokens,
            None => shares.push((kind, tokens)),
        }
    }
    let row =
        |(kind, tokens)| Line::new(PLAIN, &format!("{:>9}  ", count(view.scale(tokens)))).and(DIM, kind);
    lines.extend(shares.into_iter().map(row));
    lines.push(Line::new(DIM, &format!("So far, {}", usage_line(status.usage, status.cost))));
    lines.push(Line::new(DIM, &format!("Thread {id}")));
    lines
}

fn kind(entry: &Entry) -> &'static str {
    match (entry.origin, &entry.item.body) {
        (Origin::User, _) => "your messages",
        (Origin::Model, Body::ToolCall(_)) => "tool calls",
        (Origin::Model, _) => "replies",
        (Origin::Tool, _) => "tool output",
        (Origin::Agents, _) => "AGENTS.md",
        (Origin::Summary | Origin::Ledger, _) => "summary",
        _ => "policy and notices",
    }
}

pub async fn servers(session: &Session) -> anyhow::Result<Vec<Line>> {
    let servers = session.mcp_servers().await?;
    if servers.is_empty() {
        return Ok(vec![Line::new(DIM, "There are no MCP servers; `ambit mcp add` adds one.")]);
    }
    let mut lines = Vec::new();
    for (name, status) in servers {
        let (style, state) = if status.problem.is_some() { (FAILURE, " failed") } else { (GOOD, " ready") };
        lines.push(Line::new(BOLD, &name).and(style, state));
        lines.extend(status.problem.iter().flat_map(|why| Line::each(DIM, why)));
        lines.extend(status.tools.iter().map(|tool| Line::new(PLAIN, &format!("  {}", tool.name))));
        let changed = |tool: &str| format!("  {tool} has changed; review it with `ambit mcp trust {name}`");
        lines.extend(status.changed.iter().map(|change| Line::new(WARNING, &changed(&change.tool))));
    }
    Ok(lines)
}

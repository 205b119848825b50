//! The line under the prompt.

use ambit_protocol::Usage;

use crate::render::line::Line;
use crate::render::style::{ACCENT, DIM, WARNING};

/// From this percentage of the context window on, the figure is highlighted.
const CROWDED_PERCENT: u64 = 80;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    pub model: String,
    pub policy: String,
    pub is_planning: bool,
    /// The id of the worktree that the thread works in.
    pub worktree: Option<String>,
    /// How the sandbox is enforced.
    pub tier: String,
    /// The folder that paths are shown from.
    pub folder: String,
    /// The tokens in the context window.
    pub used: u64,
    /// The size of the context window.
    pub window: u64,
    pub usage: Usage,
    /// What that cost, if the prices are known.
    pub cost: Option<f64>,
}

impl Status {
    pub(crate) fn parts(&self) -> Vec<Line> {
        let percent = |part: u64, whole: u64| (part.saturating_mul(100) / whole.max(1)).min(100);
        let names = [self.model.clone(), format!("policy {}", self.policy), self.tier.clone()];
        let mut parts: Vec<_> = names.iter().map(|name| Line::new(DIM, name)).collect();
        parts.splice(..0, self.is_planning.then(|| Line::new(ACCENT, "plan mode")));
        parts.splice(..0, self.worktree.iter().map(|id| Line::new(ACCENT, &format!("worktree {id}"))));
        let used = percent(self.used, self.window).max(self.used.min(1));
        parts
            .push(Line::new(if used < CROWDED_PERCENT { DIM } else { WARNING }, &format!("context {used}%")));
        if self.usage.input_tokens > 0 {
            let hits = percent(self.usage.cached_input_tokens, self.usage.input_tokens);
            parts.push(Line::new(DIM, &format!("cache {hits}%")));
        }
        if let Some(cost) = self.cost.filter(|_| self.usage.total() > 0) {
            parts.push(Line::new(DIM, &format!("cost {cost:.0$}", if cost < 1.0 { 3 } else { 2 })));
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::line::fit;
    use crate::render::line::tests::shown;

    #[test]
    fn a_narrow_window_loses_no_fact() {
        let usage = Usage { input_tokens: 200, cached_input_tokens: 150, ..Usage::default() };
        let [model, policy, tier, folder] = ["gpt-5.5", "workspace", "namespaces", ""].map(String::from);
        let status = Status {
            model,
            policy,
            tier,
            folder,
            used: 12,
            window: 100,
            usage,
            cost: Some(0.0421),
            is_planning: false,
            worktree: None,
        };
        let wanted = "  gpt-5.5 · policy workspace\n  namespaces · context 12% · cache 75%\n  cost 0.042";
        assert_eq!(shown(&fit(status.parts(), 40), 40), wanted);
    }
}

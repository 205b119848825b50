//! Divides a context window into budgets.

use ambit_prompt::Window;

/// The fewest tokens that must be free, beside the fixed prefix and the task, for any work to be possible.
const LEAST_ROOM: u64 = 500;

/// Twice the sum of the smallest budgets. Compacting a shorter history would barely shorten it.
const LEAST_WORTH_COMPACTING: u64 = 1_700;

/// How much a model can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    /// The context window, in tokens.
    pub window: u64,
    /// Compact at this many tokens, if that is sooner than the window demands.
    pub compact_at: Option<u64>,
    /// The most tokens of one tool output, if the window allows as many.
    pub tool_output: u64,
}

/// The estimated tokens that each part may have after a compaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// The user's earlier messages.
    pub messages: u64,
    /// The summary.
    pub summary: u64,
    /// The plan and the ledger.
    pub ledger: u64,
    /// The latest steps.
    pub steps: u64,
}

/// The parts that cannot be compacted do not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "the context window of {window} tokens is too small: instructions, tools, policy and AGENTS.md take about \
     {fixed}, the prompt about {task}, and {LEAST_ROOM} must stay free. Use a larger window \
     (`model_context_window`), or {}",
    if .task > .fixed {
        "put the text in a file and name the file in the prompt"
    } else {
        "shorten AGENTS.md or turn off some tools"
    }
)]
pub struct TooSmall {
    window: u64,
    fixed: u64,
    task: u64,
}

impl Capacity {
    /// Checks that there is room to work beside the fixed prefix and a task of this many tokens.
    pub fn check(&self, fixed: u64, task: u64) -> Result<(), TooSmall> {
        let fits = fixed + task + LEAST_ROOM <= self.window;
        if fits { Ok(()) } else { Err(TooSmall { window: self.window, fixed, task }) }
    }

    /// The size at which to compact. It leaves room for a reply, or for asking for a summary.
    pub fn threshold(&self) -> u64 {
        let reserve = (self.window / 10).max((self.window / 5).min(4_000));
        (self.window - reserve).min(self.compact_at.unwrap_or(u64::MAX))
    }

    /// The size below which a compaction would free too little, unless the window leaves no choice.
    pub fn floor(&self, view: &Window, task: u64) -> u64 {
        let floor = view.fixed_tokens() + view.scale(task + LEAST_WORTH_COMPACTING);
        floor.min(self.window.saturating_sub(LEAST_ROOM))
    }

    /// The tokens for each output of a reply with this many calls, so that one step cannot fill the window.
    pub fn output_tokens(&self, calls: usize) -> usize {
        let share = (self.window / 8).min(self.window / 4 / calls.max(1) as u64);
        usize::try_from(share.max(100).min(self.tool_output)).unwrap_or(usize::MAX)
    }

    /// The capacity to assume after the server rejected `view` as too long. `named` is the window in its error, if
    /// any.
    pub fn after_overflow(self, named: Option<u64>, view: &Window) -> Self {
        // The lower bound stops one spurious overflow from making the rest of the turn impossible.
        let guess = || (view.tokens() / 10 * 9).max(view.fixed_tokens() * 2 + LEAST_ROOM * 4);
        Self { window: self.window.min(named.unwrap_or_else(guess)), ..self }
    }

    /// Allocates about half of the free tokens, so that the next compaction is far off. `overflows` counts
    /// consecutive overflow errors. Each after the first halves the shares, because the estimates are evidently too
    /// low.
    pub fn budget(&self, view: &Window, task: u64, overflows: u32) -> Budget {
        let limit = if overflows > 0 { self.threshold().min(view.tokens()) } else { self.threshold() };
        let room = view.unscale(limit.saturating_sub(view.fixed_tokens())).saturating_sub(task);
        let share = |percent: u64, least: u64, most: u64| {
            (room / 100 * percent).clamp(least, most) >> overflows.saturating_sub(1).min(8)
        };
        Budget {
            messages: share(20, 250, 20_000),
            summary: share(12, 150, 6_000),
            ledger: share(14, 300, 4_000),
            steps: share(18, 150, 20_000),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(window: u64) -> Capacity {
        Capacity { window, compact_at: None, tool_output: 10_000 }
    }

    #[test]
    fn a_prompt_must_leave_room_to_work() {
        assert!(of(4_000).check(1_500, 2_000).is_ok() && of(4_000).check(1_500, 2_001).is_err());
    }

    #[test]
    fn outputs_share_the_window() {
        let each = [(1_000_000, 1), (16_000, 1), (16_000, 8), (16_000, 1_000)];
        assert_eq!(each.map(|(window, calls)| of(window).output_tokens(calls)), [10_000, 2_000, 500, 100]);
    }

    #[test]
    fn what_a_compaction_keeps_stops_growing_with_the_window() {
        let most = Budget { messages: 20_000, summary: 6_000, ledger: 4_000, steps: 20_000 };
        assert_eq!(of(1_000_000).budget(&Window::default(), 0, 0), most);
    }
}

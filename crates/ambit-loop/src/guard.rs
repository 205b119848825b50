//! The settings of a turn, and the limits that stop it.

use std::time::Duration;

use ambit_compact::Capacity;
use ambit_protocol::{Guard, ToolCall, Usage};

/// What stays the same throughout a turn.
pub struct Settings {
    /// How much the model can hold.
    pub capacity: Capacity,
    /// When to stop.
    pub limits: Limits,
    /// What tokens cost, if that is known.
    pub prices: Option<Prices>,
    /// How many times one request may be retried.
    pub max_retries: u32,
    /// Whether an answer must pass a review before the turn ends.
    pub reviewed: bool,
    /// Whether a call cannot disturb others, as one that only reads cannot, so that such calls may run at once.
    pub only_reads: Box<dyn Fn(&ToolCall) -> bool>,
}

/// The limits of one turn. The driver enforces the time limit, because the loop has no clock.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// Replies from the model.
    pub steps: Option<u64>,
    /// Input and output tokens, summed over requests.
    pub tokens: Option<u64>,
    /// Money, in the currency of the prices.
    pub cost: Option<f64>,
    /// Steps in a row that repeat earlier ones with the same result.
    pub repeats: Option<usize>,
}

/// Prices of a million tokens.
#[derive(Debug, Clone, Copy)]
pub struct Prices {
    /// Input that the cache did not have.
    pub input: f64,
    /// Input read from the cache.
    pub cached_input: f64,
    /// Input written to the cache.
    pub cache_write: f64,
    /// Output, reasoning included.
    pub output: f64,
}

impl Prices {
    /// What this usage costs.
    pub fn cost(&self, usage: Usage) -> f64 {
        let Usage { input_tokens, cached_input_tokens: read, cache_write_input_tokens: written, .. } = usage;
        let plain = input_tokens.saturating_sub(read).saturating_sub(written);
        let parts = [
            (plain, self.input),
            (read, self.cached_input),
            (written, self.cache_write),
            (usage.output_tokens, self.output),
        ];
        parts.iter().map(|&(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6
    }
}

impl Settings {
    /// The limit that forbids another request, if one does.
    pub(crate) fn reached(&self, steps: u64, spent: Usage) -> Option<Guard> {
        let cost = self.prices.map(|prices| prices.cost(spent));
        [
            (Guard::Steps, self.limits.steps.is_some_and(|most| steps >= most)),
            (Guard::Tokens, self.limits.tokens.is_some_and(|most| spent.total() >= most)),
            (Guard::Cost, self.limits.cost.zip(cost).is_some_and(|(most, cost)| cost >= most)),
        ]
        .into_iter()
        .find_map(|(guard, reached)| reached.then_some(guard))
    }
}

/// If a server asks for a longer wait than this, fail instead of retrying.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// The wait before a retry that the server gave no time for: 200 ms, doubling to 30 s.
pub(crate) fn backoff(retries_so_far: u32) -> Duration {
    Duration::from_millis((200 << retries_so_far.min(8)).min(30_000))
}

//! Detects a model that repeats the same calls with the same results.

use std::hash::{DefaultHasher, Hash, Hasher};

use ambit_protocol::{Fact, Part, ToolCall, ToolResult, WAIT_TOOL, text_of};

/// The longest cycle of steps that is looked for.
const LONGEST_CYCLE: usize = 6;

pub(crate) const WARNING: &str = "You are repeating the same calls and getting the same results. Do something \
    different, or tell the user what is in your way. If this goes on, the turn will be stopped.";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Fine,
    Warn,
    Stop,
}

/// Fingerprints of the latest steps.
#[derive(Default)]
pub(crate) struct Repetition {
    step: DefaultHasher,
    waited: bool,
    /// Newest first.
    recent: [Option<u64>; LONGEST_CYCLE],
    /// For each length of cycle, how many steps in a row equalled the one that far back.
    matches: [usize; LONGEST_CYCLE],
    warned: bool,
}

impl Repetition {
    /// Adds a call and its result to the current step.
    pub(crate) fn note(&mut self, call: &ToolCall, result: &ToolResult) {
        // Polling a running command gives the same result each time, but is not a loop: the policy's timeout ends
        // it.
        let running = |fact: &Fact| matches!(fact, Fact::Command { exit_code: None, .. });
        self.waited |= call.name == "write_stdin" && result.facts.iter().any(running);
        self.waited |= call.name == WAIT_TOOL && text_of(&result.content).starts_with("Script running");
        (&call.name, &call.arguments).hash(&mut self.step);
        for part in &result.content {
            match part {
                Part::Text(text) => hash_without_noise(result.full.as_ref().unwrap_or(text), &mut self.step),
                Part::Image { data, .. } => data.hash(&mut self.step),
            }
        }
    }

    /// Ends the current step. `limit` repeated steps stop a turn, and half as many give a warning.
    pub(crate) fn judge(&mut self, limit: usize) -> Verdict {
        let step = std::mem::take(&mut self.step).finish();
        if self.waited {
            *self = Self::default();
            return Verdict::Fine;
        }
        for (matches, earlier) in self.matches.iter_mut().zip(self.recent) {
            *matches = if earlier == Some(step) { *matches + 1 } else { 0 };
        }
        self.recent.rotate_right(1);
        self.recent[0] = Some(step);
        let lasted = |steps: usize, rounds: usize| {
            (1..).zip(self.matches).any(|(cycle, matches)| cycle + matches >= steps.max(cycle * rounds))
        };
        let (warn, stop) = (lasted(limit / 2, 2), lasted(limit, 3));
        match (std::mem::replace(&mut self.warned, warn), warn) {
            (true, _) if stop => Verdict::Stop,
            (false, true) => Verdict::Warn,
            _ => Verdict::Fine,
        }
    }
}

/// Hashes an output without the parts that differ between any two runs: ids, and durations such as `0.03s`.
fn hash_without_noise(text: &str, hasher: &mut DefaultHasher) {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let is_noise = |line: &str| {
        ["Chunk ID: ", "with session ID ", "duration_ms"].iter().any(|noise| line.contains(noise))
    };
    for mut line in text.lines().filter(|line| !is_noise(line)) {
        while let Some(start) = line.find(|c: char| c.is_ascii_digit()) {
            let end = line[start..].find(|c| !in_number(c)).map_or(line.len(), |length| start + length);
            let unit = line[end..].trim_start().split(|c: char| !c.is_alphabetic()).next();
            let is_duration = matches!(unit, Some("s" | "ms" | "µs" | "sec" | "seconds"));
            hasher.write(&line.as_bytes()[..if is_duration { start } else { end }]);
            line = &line[end..];
        }
        line.hash(hasher);
    }
}

#[cfg(test)]
mod tests {
    use ambit_protocol::CallKind;

    use super::*;

    /// The steps, counted from 1, at which the first warning and the stop come.
    fn check(step: impl Fn(usize) -> (&'static str, ToolResult)) -> (Option<usize>, Option<usize>) {
        let (mut repetition, mut warned) = (Repetition::default(), None);
        for n in 1..=100 {
            let (name, result) = step(n);
            let call = ToolCall {
                id: n.to_string(),
                name: name.into(),
                arguments: "{}".into(),
                form: CallKind::Function,
            };
            repetition.note(&call, &result);
            match repetition.judge(10) {
                Verdict::Fine => {}
                Verdict::Warn => warned = warned.or(Some(n)),
                Verdict::Stop => return (warned, Some(n)),
            }
        }
        (warned, None)
    }

    #[test]
    fn short_cycles_earn_a_warning_and_then_a_stop() {
        for (cycle, warn, stop) in [(1, 5, 10), (2, 5, 10), (3, 6, 10), (4, 8, 12), (6, 12, 18)] {
            assert_eq!(check(|n| ("t", ToolResult::text((n % cycle).to_string()))), (Some(warn), Some(stop)));
        }
    }

    #[test]
    fn timings_do_not_hide_a_loop() {
        let output = |n| format!("Chunk ID: {n}\nWall time: 0.{n} seconds\n1 failed in {n}.5s ({n} ms)");
        assert_eq!(check(|n| ("t", ToolResult::text(output(n)))), (Some(5), Some(10)));
    }

    #[test]
    fn progress_and_waiting_are_not_loops() {
        assert_eq!(check(|n| ("t", ToolResult::text(format!("{n} steps done")))), (None, None));
        let edit_then_test = |n| if n % 2 == 0 { format!("edit {n}") } else { "1 failed".into() };
        assert_eq!(check(|n| ("t", ToolResult::text(edit_then_test(n)))), (None, None));
        let running = Fact::Command { command: "make".into(), session: Some(1), exit_code: None };
        let poll = ToolResult { facts: vec![running], ..ToolResult::text("") };
        assert_eq!(check(|_| ("write_stdin", poll.clone())), (None, None));
    }
}

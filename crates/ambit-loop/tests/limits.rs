//! The loop's own bounds.
#![cfg(test)]

use std::time::Duration;

use ambit_compact::Capacity;
use ambit_loop::{Effect, Input, Limits, Opening, Settings, Task, Thread, Turn};
use ambit_protocol::{
    Body, CallKind, Ending, Item, ModelError, Part, Prefix, Record, Reply, ToolCall, ToolResult,
};

fn begin(thread: &mut Thread, task: Task) -> (Turn<'_>, Vec<Effect>) {
    let settings = Settings {
        capacity: Capacity { window: 100_000, compact_at: None, tool_output: 100 },
        limits: Limits::default(),
        prices: None,
        max_retries: 12,
        reviewed: false,
        only_reads: Box::new(|_| true),
    };
    let opening = Opening {
        task,
        prefix: Prefix::default(),
        refresh: false,
        tool_update: None,
        context: Default::default(),
    };
    Turn::begin(thread, settings, opening)
}

fn go() -> Task {
    Task::Message(vec![Part::Text("go".into())])
}

/// The effects of a turn in which the model asks for `count` reads, and `results` then come in.
fn reads(thread: &mut Thread, count: usize, results: Vec<ToolResult>) -> Vec<Effect> {
    let call = |n| {
        let (id, name, arguments) = (format!("call{n}"), "read".into(), "{}".into());
        Item::from(Body::ToolCall(ToolCall { id, name, arguments, form: CallKind::Function }))
    };
    let (mut turn, mut effects) = begin(thread, go());
    effects.extend(
        turn.step(Input::Replied(Ok(Reply { items: (0..count).map(call).collect(), ..Reply::default() }))),
    );
    for (index, result) in results.into_iter().enumerate() {
        effects.extend(turn.step(Input::Ran { index, result: Box::new(result) }));
    }
    effects
}

#[test]
fn a_busy_server_is_outwaited_for_over_two_minutes_also_for_a_summary() {
    for task in [go(), Task::Compact] {
        let mut thread = Thread::default();
        let (mut turn, _) = begin(&mut thread, task);
        turn.step(Input::NoEndpoint);
        let busy = ModelError { is_busy: true, ..ModelError::retry("busy", None) };
        let mut waits = Vec::new();
        let last = loop {
            match turn.step(Input::Replied(Err(busy.clone()))).pop() {
                Some(Effect::Sample { after, .. }) => waits.push(after),
                other => break other,
            }
        };
        assert!(matches!(last, Some(Effect::Finish(Ending::Failed { .. }))), "{last:?}");
        assert_eq!((waits[0], waits[11]), (Duration::from_millis(200), Duration::from_secs(30)));
        assert_eq!(waits.iter().sum::<Duration>(), Duration::from_secs(171));
    }
}

#[test]
fn eight_reads_run_at_once_and_the_ninth_waits() {
    for (ended, started) in [(0, 8), (1, 9)] {
        let effects =
            reads(&mut Thread::default(), 10, (0..ended).map(|_| ToolResult::text("read")).collect());
        assert_eq!(effects.iter().filter(|effect| matches!(effect, Effect::Run { .. })).count(), started);
    }
}

#[test]
fn a_thread_keeps_a_gibibyte_of_cut_output() {
    let records = |thread: &mut Thread| {
        reads(thread, 1, vec![ToolResult::text("x".repeat(10_000))])
            .into_iter()
            .filter_map(|effect| match effect {
                Effect::Record { record, .. } => Some(record),
                _ => None,
            })
            .collect::<Vec<_>>()
    };
    for (kept, note) in [((1 << 30) - 1, "has the full output"), (1 << 30, "is used up")] {
        let mut thread = Thread::default();
        for mut record in records(&mut Thread::default()) {
            if let Record::Output { full_bytes, .. } = &mut record {
                *full_bytes = Some(kept);
            }
            thread.apply(&record);
        }
        let journal = serde_json::to_string(&records(&mut thread)).unwrap();
        assert!(journal.contains(note), "{journal}");
        assert_eq!(journal.contains("full_bytes"), kept < 1 << 30);
    }
}

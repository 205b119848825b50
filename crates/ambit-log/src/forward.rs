//! A subscriber for a process that has no standard error, and hands its events to its parent.

use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// A line must fit into one write, or the lines of two threads could mix.
const MAX_LINE_BYTES: usize = 2000;

/// Passes each event of this process to `sink`, as one line.
pub fn forward_to(sink: impl Fn(String) + Send + Sync + 'static) {
    // This fails only if there is a subscriber already, which then gets the events.
    let _ = tracing::subscriber::set_global_default(Forward(sink));
}

struct Forward<F>(F);

impl<F: Fn(String) + Send + Sync + 'static> Subscriber for Forward<F> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, "{value:?}").unwrap_or_default());
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
        self.0(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

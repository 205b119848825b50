//! Detects the history that a damaged journal has lost.

use ambit_protocol::{Entry, Origin};

/// The most gaps that the notice lists individually.
const MAX_NAMED: usize = 10;

/// Losses that the model has not been told of. Items are numbered without gaps, so a gap is a loss.
#[derive(Debug, Clone, Default)]
pub(crate) struct Losses {
    /// The first and last number of each gap.
    gaps: Vec<(u64, u64)>,
}

impl Losses {
    /// Records a gap if `entry` does not directly follow item `last`.
    pub(crate) fn note(&mut self, last: u64, entry: &Entry) {
        if entry.id.saturating_sub(last) > 1 {
            self.gaps.push((last + 1, entry.id - 1));
        }
        // The notice is in the journal too, so seeing it again on resume means that these gaps were already
        // reported.
        if entry.origin == Origin::Notice && self.notice().is_some_and(|notice| notice == entry.item.text()) {
            self.gaps.clear();
        }
    }

    /// What the model must be told, if anything.
    pub(crate) fn notice(&self) -> Option<String> {
        let name = |&(first, last): &(u64, u64)| {
            let items =
                if first == last { format!("item {first}") } else { format!("items {first} to {last}") };
            format!("{items} (`recall` item {} for what came next)", last + 1)
        };
        let mut named: Vec<_> = self.gaps.iter().take(MAX_NAMED).map(name).collect();
        if self.gaps.len() > MAX_NAMED {
            named.push(format!("{} more places", self.gaps.len() - MAX_NAMED));
        }
        (!named.is_empty()).then(|| notice(&named.join(", ")))
    }
}

/// The notice that tells the model that `what` is gone.
pub(crate) fn notice(what: &str) -> String {
    format!(
        "The journal is damaged, and the history above lacks {what}. That may have been the user's words, or \
         calls that did run. Check before you repeat anything, and ask if the task is unclear."
    )
}

//! Replacing secrets with a marker: those that are known by value, and those that are known by shape.

mod json;
mod matcher;
mod stream;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::matcher::Matcher;
pub use self::stream::Stream;
use crate::shapes::merged;
use crate::{find_secrets, is_distinctive, is_placeholder};

pub const KEY_MARKER: &str = "[redacted API key]";
pub const MARKER: &str = "[redacted secret]";

/// Shorter keys are placeholders that local servers accept, and they also occur in ordinary text.
const SHORTEST_KEY: usize = 10;

/// The secrets of a session. Clones share them, and they only grow.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Learned>>);

#[derive(Clone, Default)]
struct Learned {
    keys: BTreeSet<String>,
    values: BTreeSet<String>,
    /// What has the shape of a secret, and came from the model itself.
    written: BTreeSet<String>,
    used_markers: BTreeSet<&'static str>,
    /// Built on first use after a change.
    matcher: Option<Arc<Matcher>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Coverage {
    #[default]
    All,
    /// Whole known values and nothing else.
    Known,
}

impl Secrets {
    fn state(&self) -> MutexGuard<'_, Learned> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds providers' API keys, except placeholders.
    pub fn add_keys(&self, keys: impl IntoIterator<Item = String>) {
        let mut state = self.state();
        for key in keys {
            if key.len() >= SHORTEST_KEY && !state.keys.contains(&key) && !is_placeholder(&key) {
                state.keys.insert(key);
                state.matcher = None;
            }
        }
    }

    /// The keys of providers, and no other value.
    pub fn keys(&self) -> Vec<String> {
        self.state().keys.iter().cloned().collect()
    }

    /// Adds values, except short and common ones. Each line of a multi-line value is added too, because diff and
    /// grep put text between the lines, and a partial read may show only some.
    pub fn add_values(&self, values: impl IntoIterator<Item = String>) {
        let mut state = self.state();
        for value in values {
            let lines = value.lines().flat_map(|line| line.split("\\n")).map(str::trim);
            // The edges of a key block are the same in every key, and lines of JSON start with a name.
            let lines = lines.filter(|line| !line.starts_with("-----") && !line.contains("\": "));
            let whole = Some(value.trim()).filter(|whole| !whole.starts_with("-----"));
            for part in lines.chain(whole).filter(|part| is_distinctive(part)) {
                if state.values.insert(part.to_owned()) {
                    state.matcher = None;
                }
            }
        }
    }

    pub fn adopt(&self, other: &Self) {
        let Learned { keys, values, written, used_markers, .. } = other.state().clone();
        let mut state = self.state();
        state.keys.extend(keys);
        state.values.extend(values);
        state.written.extend(written);
        state.used_markers.extend(used_markers);
        state.matcher = None;
    }

    /// Records the secret-shaped text that the model wrote itself. It must be able to read back a token that it
    /// made up for a test.
    pub fn note_written(&self, text: &str) {
        self.add_written(find_secrets(text).into_iter().map(|range| text[range].to_owned()));
    }

    /// What [`Secrets::note_written`] has gathered. None of it is secret.
    pub fn written(&self) -> Vec<String> {
        let written = self.state().written.clone();
        written.into_iter().filter(|text| self.find(text, Coverage::Known).is_empty()).collect()
    }

    /// Takes over what [`Secrets::written`] gave in another process.
    pub fn add_written(&self, written: impl IntoIterator<Item = String>) {
        self.state().written.extend(written);
    }

    /// Takes note of the markers in text that was redacted by another process.
    pub fn note_markers(&self, text: &str) {
        self.state()
            .used_markers
            .extend([KEY_MARKER, MARKER].into_iter().filter(|marker| text.contains(marker)));
    }

    /// The markers that have replaced something. Until one has, its words are text like any other.
    pub fn used_markers(&self) -> Vec<&'static str> {
        self.state().used_markers.iter().copied().collect()
    }

    /// Replaces every secret, and the part of a known value that stands next to the `…` of a cut. Returns
    /// whether there was any.
    pub fn redact(&self, text: &mut String) -> bool {
        self.redact_in(text, Coverage::All)
    }

    /// Replaces known values only, for what the model itself wrote.
    pub fn redact_known(&self, text: &mut String) -> bool {
        self.redact_in(text, Coverage::Known)
    }

    fn redact_in(&self, text: &mut String, coverage: Coverage) -> bool {
        let found = self.find(text, coverage);
        if !found.is_empty() {
            *text = self.replaced(text, &found, 0..text.len());
        }
        !found.is_empty()
    }

    fn matcher(&self) -> Arc<Matcher> {
        let Learned { keys, values, matcher, .. } = &mut *self.state();
        Arc::clone(matcher.get_or_insert_with(|| Arc::new(Matcher::new(keys.iter().chain(&*values)))))
    }

    fn find(&self, text: &str, coverage: Coverage) -> Vec<Range<usize>> {
        let matcher = self.matcher();
        let mut found = matcher.whole(text);
        if coverage == Coverage::All {
            found.extend(matcher.at_cuts(text));
            let (shapes, state) = (find_secrets(text), self.state());
            found.extend(shapes.into_iter().filter(|range| !state.written.contains(&text[range.clone()])));
        }
        merged(found)
    }

    /// The part of `text` that `window` names, with a marker for each range that reaches into it.
    fn replaced(&self, text: &str, found: &[Range<usize>], window: Range<usize>) -> String {
        let (mut state, mut result, mut at) = (self.state(), String::new(), window.start);
        for range in found.iter().filter(|range| range.start.max(window.start) < range.end.min(window.end)) {
            let marker = if state.keys.contains(&text[range.clone()]) { KEY_MARKER } else { MARKER };
            state.used_markers.insert(marker);
            result.extend([&text[at..range.start.max(at)], marker]);
            at = range.end.min(window.end);
        }
        result + &text[at..window.end]
    }
}

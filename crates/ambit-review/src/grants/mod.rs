//! Sets what a policy grants against what recorded calls used.
//!
//! A grant is unused only if the journal would have shown its use. Otherwise it is unseen.

mod entry;
mod sight;
mod traces;

use std::collections::BTreeSet;

use ambit_policy::BoundPolicy;
use ambit_policy::model::{Key, Pattern};

pub(crate) use self::entry::{Entry, is_added};
use self::sight::Sight;
use crate::history::{History, Use};
use crate::replay::verdicts;

/// One entry of a policy, and what became of it.
pub(crate) struct Usage {
    pub entry: Entry,
    /// Each access that it allowed, with the index of the call.
    pub uses: Vec<(usize, Use)>,
    /// Why there may have been other uses.
    pub unseen: Option<&'static str>,
    /// Whether it is in the base, or in a rule that some call matched.
    pub applied: bool,
}

/// The calls that ran under some openings, with their accesses and the names of the rules that applied to them.
struct Calls(Vec<(usize, BTreeSet<Use>, BTreeSet<String>)>);

impl Calls {
    fn under(history: &History, roots: &[usize], policy: Option<&BoundPolicy>) -> Self {
        let calls = history.calls.iter().enumerate();
        let own = calls.filter(|(_, call)| roots.contains(&history.openings[call.opening].root));
        let each = own.map(|(index, call)| {
            let mut rules = BTreeSet::new();
            for call in history.with_background(call) {
                // A rule may have been written or renamed since, so the policy is asked as well as the journal.
                let now = policy.and_then(|policy| verdicts(call, policy).ok()).unwrap_or_default();
                rules.extend(now.iter().flat_map(|verdict| &verdict.rules).map(|rule| rule.name.clone()));
                rules.extend(call.rules().cloned());
            }
            (index, call.uses(), rules)
        });
        Self(each.collect())
    }
}

/// The use of each grant by the calls under the openings `roots`. Without a `policy`, only the base grant that the
/// journal holds is known.
pub(crate) fn usage(history: &History, roots: &[usize], policy: Option<&BoundPolicy>) -> Vec<Usage> {
    let entries = match (policy, roots.first()) {
        (Some(policy), _) => Entry::all_of(policy.policy(), policy.variables()),
        (None, Some(first)) => Entry::all_in(&history.openings[*first].grant),
        (None, None) => Vec::new(),
    };
    let calls = Calls::under(history, roots, policy);
    let base = || entries.iter().filter(|entry| entry.rule.is_none() && !entry.key.denies());
    let sight = Sight::new(history, roots, policy, base().filter(|entry| entry.is_built_in()).collect());
    // An access counts for every entry that covers it, unless it would be allowed without the policy's own entries,
    // or is a read that needs no right to write.
    let is_anothers = |entry: &Entry, used: &Use| match used {
        Use::File { key, .. } if !entry.key.denies() => base().any(|other| {
            let comes_first = (other.is_built_in() && !entry.is_built_in())
                || (*key != Key::Write && (other.key, entry.key) == (Key::Read, Key::Write));
            comes_first && other.covers(used)
        }),
        _ => false,
    };
    let judge = |entry: &Entry| {
        let applies =
            |rules: &BTreeSet<String>| entry.rule.as_ref().is_none_or(|rule| rules.contains(&rule.name));
        let possible =
            || calls.0.iter().filter(|(index, _, rules)| applies(rules) || history.calls[*index].is_between);
        let made = || possible().flat_map(|(index, uses, _)| uses.iter().map(|used| (*index, used)));
        let uses = made().filter(|(_, used)| entry.covers(used) && !is_anothers(entry, used));
        let uses: Vec<_> = uses.map(|(index, used)| (index, used.clone())).collect();
        let applied =
            entry.rule.is_none() || !uses.is_empty() || calls.0.iter().any(|(_, _, rules)| applies(rules));
        let roots: Vec<_> = entry.roots().collect();
        let may_be_its_own = |used: &Use| match used {
            Use::File { path, is_summary: true, .. } => roots.iter().any(|root| root.starts_with(path)),
            // The variable may have stood for another host at the time.
            _ => {
                uses.is_empty()
                    && used.host().is_some()
                    && matches!(entry.pattern, Some(Pattern::HostVariable(_)))
            }
        };
        let unseen = sight.blind_spot(entry, applied).or_else(|| {
            made()
                .any(|(_, used)| may_be_its_own(used))
                .then_some("the record does not say which grant was used")
        });
        (uses, unseen, applied)
    };
    let judged: Vec<_> = entries.iter().map(judge).collect();
    let each = entries.into_iter().zip(judged);
    each.map(|(entry, (uses, unseen, applied))| Usage { entry, uses, unseen, applied }).collect()
}

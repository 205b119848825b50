//! Each grant of the policies that the threads ran under, with its use or none.

use std::collections::BTreeSet;
use std::path::Path;

use ambit_audit::report::quoted;
use ambit_log::OrLog;
use ambit_policy::{BoundPolicy, Policy};
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::{choose, settings};
use ambit_session::paths::from_shell;
use serde::Serialize;

use crate::grants::{self, Usage, is_added};
use crate::history::{History, Opening};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    /// The journal would have shown a use, and shows none.
    Unused,
    Used,
    /// The journal shows no use, but would not have shown every one.
    Unseen,
}

impl State {
    pub const ALL: [Self; 3] = [Self::Used, Self::Unused, Self::Unseen];

    pub fn name(self) -> &'static str {
        match self {
            Self::Used => "used",
            Self::Unused => "unused",
            Self::Unseen => "unseen",
        }
    }
}

#[derive(Serialize)]
pub(super) struct Granted {
    pub policy: String,
    pub key: String,
    pub value: String,
    /// `FILE:LINE`.
    pub source: String,
    pub built_in: bool,
    pub rule: Option<String>,
    pub state: State,
    /// Why the journal may lack uses of it.
    pub unseen: Option<&'static str>,
    /// How many different accesses it allowed.
    pub uses: usize,
    pub calls: BTreeSet<usize>,
}

/// The grants of each policy in turn. What cannot be known of them is added to `unseen`.
pub(super) fn all(history: &History, unseen: &mut Vec<String>) -> Vec<Granted> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for opening in history.roots() {
        let is_alike = |group: &&mut Vec<usize>| {
            let first = &history.openings[group[0]];
            let is_same = match (&first.provenance, &opening.provenance) {
                (Some(first), Some(own)) => first.policy_hash == own.policy_hash,
                _ => first.policy == opening.policy,
            };
            is_same && first.workspace == opening.workspace
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.push(opening.root),
            None => groups.push(vec![opening.root]),
        }
    }
    let mut all = Vec::new();
    for roots in groups {
        let opening = &history.openings[roots[0]];
        let policy = policy_of(opening).or_log("load the policy that a thread ran under").flatten();
        if policy.is_none() {
            unseen.push(format!(
                "the grants of the rules of {}. The journal holds only its base, and its files have changed or \
                 cannot be matched to the thread",
                quoted(&opening.policy)
            ));
        }
        let usage = grants::usage(history, &roots, policy.as_ref());
        let mut own: Vec<_> = usage.into_iter().map(|usage| Granted::of(&opening.policy, usage)).collect();
        own.sort_by_key(|granted| (granted.built_in, granted.state));
        all.append(&mut own);
    }
    all
}

impl Granted {
    fn of(policy: &str, Usage { entry, uses, unseen, .. }: Usage) -> Self {
        let state = match (uses.is_empty(), unseen) {
            (false, _) => State::Used,
            (true, Some(_)) => State::Unseen,
            (true, None) => State::Unused,
        };
        Self {
            policy: policy.into(),
            key: entry.key.to_string(),
            source: entry.source.to_string(),
            built_in: entry.is_built_in(),
            rule: entry.rule.map(|rule| rule.name.clone()),
            value: entry.text,
            state,
            unseen,
            uses: uses.iter().map(|(_, used)| used).collect::<BTreeSet<_>>().len(),
            calls: uses.iter().map(|(index, _)| index + 1).collect(),
        }
    }
}

/// The policy that an opening ran under, if its files still have the text that they had then.
fn policy_of(opening: &Opening) -> anyhow::Result<Option<BoundPolicy>> {
    let Some(known) = opening.provenance.as_ref().filter(|_| opening.cwd.is_dir()) else { return Ok(None) };
    let (mut host, _) = ambit_session::worktrees::detect(&opening.cwd)?;
    let config = settings::load(Some(host.checkout()), &Default::default())?;
    let folder = if opening.policy == REPOSITORY_POLICY { host.checkout() } else { host.cwd() };
    let named = Policy::load(&opening.policy, &|path: &Path| {
        files::read(&from_shell(&path.to_string_lossy(), folder))
    })?;
    let added = opening.grant.fs.write.entries().filter(|entry| is_added(&entry.source));
    let named = added.fold(named, |policy, it| policy.with_writable(&it.value.split().0, &it.source.file));
    // A repository's policy that is not wholly trusted is combined with another, as only `choose` knows.
    let chosen = choose::choose(None, &config, host.checkout()).ok().map(|chosen| chosen.policy);
    let mut candidates = [choose::under_ceilings(named, &config)?].into_iter().chain(chosen);
    let Some(policy) = candidates.find(|it| ambit_telemetry::policy_hash(it) == known.policy_hash) else {
        return Ok(None);
    };
    host.find_registries(&policy);
    Ok(Some(policy.bind(host.variables())?))
}

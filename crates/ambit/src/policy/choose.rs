//! Which policy a run uses: the flag, the config, the repository's file as far as it is trusted, and ceilings.

use std::collections::HashSet;
use std::path::Path;

use ambit_config::{Config, Origin, TrustRecord, Trusted};
use ambit_policy::model::{Key, Pattern};
use ambit_policy::{Error, Policy};

use super::files::{self, REPOSITORY_POLICY};
use crate::settings;

/// The policy of a run for which none is named.
pub const DEFAULT: &str = "workspace";
const SYSTEM_CEILING: &str = "/etc/ambit/ceiling.toml";

/// The policy for a run, under every ceiling.
pub struct Chosen {
    pub policy: Policy,
    /// Set when the repository's file asks for more than it is trusted with.
    pub warning: Option<String>,
}

/// Chooses the policy for a run in `workspace`. `flag` is the value of `--policy`.
pub fn choose(flag: Option<&str>, config: &Config, workspace: &Path) -> anyhow::Result<Chosen> {
    let named = flag.or(config.policy.as_deref().filter(|_| !is_standing_choice(config)));
    let chosen = match named {
        None if files::is_present(&workspace.join(REPOSITORY_POLICY)) => repository(config, workspace)?,
        _ => Chosen {
            policy: files::load(named.or(config.policy.as_deref()).unwrap_or(DEFAULT))?,
            warning: None,
        },
    };
    Ok(Chosen { policy: under_ceilings(chosen.policy, config)?, ..chosen })
}

/// `policy` under the machine's ceiling and the user's, as far as there are any.
pub fn under_ceilings(policy: Policy, config: &Config) -> anyhow::Result<Policy> {
    let installed = files::is_present(Path::new(SYSTEM_CEILING)).then_some(SYSTEM_CEILING);
    let mut names = installed.into_iter().chain(config.ceiling.as_deref());
    names.try_fold(policy, |policy, name| Ok(policy.within(as_ceiling(files::load(name)?)?)))
}

/// What a change to the repository's policy is measured against: what was last trusted, or else the
/// policy that the user would have without it.
pub fn reference(trusted: &Trusted, config: &Config) -> Result<Policy, Error> {
    match trusted.policy.is_empty() {
        true => files::load(config.policy.as_deref().unwrap_or(DEFAULT)),
        false => files::load_snapshots(&trusted.policy),
    }
}

/// Refuses a ceiling that allows hosts which the user's own settings choose.
pub fn as_ceiling(ceiling: Policy) -> Result<Policy, Error> {
    let all = std::iter::once(ceiling.base()).chain(ceiling.rules().iter().map(|rule| &rule.permissions));
    let mut grants = all.flat_map(|permissions| permissions.grants());
    let chosen =
        grants.find(|(key, entry)| *key != Key::Pass && matches!(entry.value, Pattern::HostVariable(_)));
    if let Some((_, entry)) = chosen {
        let message =
            format!("the ceiling `{}` uses `{}`, which each user can set", ceiling.name(), entry.value);
        return Err(ceiling
            .diagnostic(&entry.source, message, "name the hosts in a rule of the ceiling's own")
            .into());
    }
    drop(grants);
    Ok(ceiling)
}

/// Whether `policy` comes from the user's own config.toml, and so is a default for every repository.
fn is_standing_choice(config: &Config) -> bool {
    let (Some(Origin::Line { file, .. } | Origin::File(file)), Ok(state)) =
        (config.origin(&["policy"]), settings::state())
    else {
        return false;
    };
    **file == *state.join("config.toml")
}

fn repository(config: &Config, workspace: &Path) -> anyhow::Result<Chosen> {
    let (policy, snapshots) = files::load_repository(workspace)?;
    let trusted = TrustRecord::new(&settings::state()?, workspace).read()?;
    if trusted.policy == snapshots {
        return Ok(Chosen { policy, warning: None });
    }
    let reference = reference(&trusted, config)?;
    if ambit_audit::widenings(&reference, &policy).is_ok_and(|widenings| widenings.is_empty()) {
        // A path that looks covered may be a link that leads elsewhere, and the sandbox follows the user's links.
        let is_plain = paths(&policy, true).is_subset(&paths(&reference, true))
            && paths(&reference, false).is_subset(&paths(&policy, false));
        return Ok(Chosen {
            policy: if is_plain { policy } else { policy.within(reference) },
            warning: None,
        });
    }
    let warning = format!(
        "{REPOSITORY_POLICY} allows more than you have trusted, so only what it takes away applies; \
         review it with `ambit trust`"
    );
    // As the ceiling of the reference, the file can take away but has no way to add.
    Ok(Chosen { policy: reference.within(policy), warning: Some(warning) })
}

/// The path patterns that widen a policy, or those that narrow it, as they are spelled.
fn paths(policy: &Policy, widening: bool) -> HashSet<(Key, &Pattern)> {
    let all = std::iter::once(policy.base()).chain(policy.rules().iter().map(|rule| &rule.permissions));
    let mut paths = HashSet::new();
    for (&key, list) in all.flat_map(|permissions| &permissions.lists) {
        let entries =
            list.clauses.iter().flat_map(|c| if key.denies() == widening { &c.except } else { &c.include });
        paths.extend(
            entries
                .map(|entry| (key, &entry.value))
                .filter(|(_, pattern)| matches!(pattern, Pattern::Path(_))),
        );
    }
    paths
}

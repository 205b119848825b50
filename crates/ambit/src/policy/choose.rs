//! Which policy a run uses: the flag, the config, the repository's file as far as it is trusted, and ceilings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ambit_audit::{Change, Effect};
use ambit_config::{Config, Origin, Snapshot, TrustRecord, Trusted};
use ambit_policy::model::{File, Key, Pattern};
use ambit_policy::{Error, Policy};
use anyhow::ensure;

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

impl Chosen {
    /// What to tell the user before a run begins.
    pub fn warnings(&self) -> Vec<String> {
        let layers = std::iter::once(&self.policy).chain(self.policy.ceilings());
        self.warning.iter().cloned().chain(layers.filter_map(ambit_audit::runs_no_program)).collect()
    }
}

/// Chooses the policy for a run in `workspace`. `flag` is the value of `--policy`.
pub fn choose(flag: Option<&str>, config: &Config, workspace: &Path) -> anyhow::Result<Chosen> {
    let named = named(config);
    if let (None, Some(name)) = (flag, named) {
        // Trust covers the content of one policy, and that is also the one which reviewers compare.
        ensure!(
            !is_named_in(config, Some(workspace.join(".ambit"))) || files::is_built_in(name),
            ".ambit/config.toml can name only a built-in policy: remove `policy` there, and let {REPOSITORY_POLICY} extend the file"
        );
    }
    let chosen = match flag.or(named) {
        Some(name) => Chosen { policy: files::load(name)?, warning: None },
        None => repository(config, workspace)?,
    };
    Ok(Chosen { policy: under_ceilings(chosen.policy, config)?, ..chosen })
}

/// The policy that a setting puts in the place of the repository's file. The user's own default does not.
pub fn named(config: &Config) -> Option<&str> {
    config.policy.as_deref().filter(|_| !is_named_in(config, settings::state().ok()))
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

/// Whether `policy` comes from the config.toml in `folder`. The user's own sets a default for every repository.
fn is_named_in(config: &Config, folder: Option<PathBuf>) -> bool {
    let Some(Origin::Line { file, .. } | Origin::File(file)) = config.origin(&["policy"]) else {
        return false;
    };
    folder.is_some_and(|folder| **file == *folder.join("config.toml"))
}

/// What a run would use if the workspace were trusted as it is, and the files that this is made from.
pub fn as_written(config: &Config, workspace: &Path) -> Result<(Policy, Vec<Snapshot>), Error> {
    if files::is_present(&workspace.join(REPOSITORY_POLICY)) {
        return files::load_repository(workspace);
    }
    Ok((reference(&Trusted::default(), config)?, Vec::new()))
}

fn repository(config: &Config, workspace: &Path) -> anyhow::Result<Chosen> {
    let (policy, snapshots) = as_written(config, workspace)?;
    let trusted = TrustRecord::new(&settings::state()?, workspace).read()?;
    if trusted.policy == snapshots {
        return Ok(Chosen { policy, warning: None });
    }
    let reference = reference(&trusted, config)?;
    if ambit_audit::diff(&reference, &policy).is_ok_and(|changes| !changes.iter().any(needs_trust)) {
        // What looks covered may be a link or an address that leads elsewhere. So unless the file only adds
        // restrictions, the sandbox holds it inside the reference too, whose own files then stay unwritable.
        let is_loaded = |path| policy.files().iter().any(|file| file.path == path);
        let is_plain = patterns(&policy, true).is_subset(&patterns(&reference, true))
            && patterns(&reference, false).is_subset(&patterns(&policy, false))
            && reference.files().iter().all(|file| file.path.is_none() || is_loaded(file.path.clone()));
        let policy = if is_plain || snapshots.is_empty() { policy } else { policy.within(reference) };
        return Ok(Chosen { policy, warning: None });
    }
    let problem = match snapshots.is_empty() {
        true => "is gone, but what it took away when you trusted it still applies",
        false => "allows more than you have trusted, so only what it takes away applies",
    };
    let warning = format!("{REPOSITORY_POLICY} {problem}; review it with `ambit trust`");
    // As the ceiling of the reference, the file can take away but has no way to add.
    Ok(Chosen { policy: reference.within(policy), warning: Some(warning) })
}

/// A fixed value may be a precaution, such as `npm_config_ignore_scripts`, so its going counts too.
fn needs_trust(change: &Change) -> bool {
    let is_own = change.causes.iter().any(|cause| !File::is_built_in(&cause.source.file));
    change.wider || (matches!(change.effect, Effect::Set(..)) && is_own)
}

/// The patterns that widen a policy, or those that narrow it, as they are spelled.
fn patterns(policy: &Policy, widening: bool) -> HashSet<(Key, &Pattern)> {
    let all = std::iter::once(policy.base()).chain(policy.rules().iter().map(|rule| &rule.permissions));
    let mut patterns = HashSet::new();
    for (&key, list) in all.flat_map(|permissions| &permissions.lists) {
        let entries =
            list.clauses.iter().flat_map(|c| if key.denies() == widening { &c.except } else { &c.include });
        patterns.extend(entries.map(|entry| (key, &entry.value)));
    }
    patterns
}

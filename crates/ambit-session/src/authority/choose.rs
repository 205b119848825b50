//! Which policy a run uses: the flag, the config, the repository's file as far as it is trusted, and ceilings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ambit_config::{Config, DEFAULT_POLICY, Named, Origin, Scope, Selection, Snapshot, TrustRecord, Trusted};
use ambit_policy::Policy;
use ambit_policy::model::{Key, Pattern};
use ambit_sandbox::Host;

use super::files::{self, REPOSITORY_POLICY};
use super::{read_only, settings};
use crate::error::{Error, Result};

const SYSTEM_CEILING: &str = "/etc/ambit/ceiling.toml";

/// The policy for a run, under every ceiling.
#[derive(Clone)]
pub struct Chosen {
    /// The policy, within its ceilings.
    pub policy: Policy,
    /// Set when the repository's file asks for more than it is trusted with.
    pub warning: Option<String>,
    /// A flag or a setting chose it for this run, so no rule may be written to the repository's file on its behalf.
    pub(crate) is_named: bool,
    /// No flag or setting has a say in the choice.
    pub(crate) is_default: bool,
    /// Warnings about surprising effects of a flag or a setting.
    notes: Vec<String>,
}

impl Chosen {
    /// What to tell the user before a run begins.
    pub fn warnings(&self) -> Vec<String> {
        let unrunnable = self.policy.layers().filter_map(ambit_audit::runs_no_program);
        self.warning.iter().chain(&self.notes).cloned().chain(unrunnable).collect()
    }
}

/// Loads the config of the workspace around `folder`, and chooses its policy. `flag` is the value of `--policy`.
pub fn for_folder(flag: Option<&str>, folder: &Path) -> Result<(Chosen, Host, Config)> {
    let (host, _) = crate::detect::detect(folder)?;
    let config = settings::load(Some(host.checkout()), &Default::default())?;
    Ok((choose(flag, &config, host.checkout())?, host, config))
}

/// Chooses the policy for a run in `workspace`, under a config that is already loaded.
pub fn choose(flag: Option<&str>, config: &Config, workspace: &Path) -> Result<Chosen> {
    let mut selection = config.selection.clone();
    flag.into_iter().for_each(|name| selection.name(name, Scope::Run, Origin::Flag("--policy")));
    choose_by(&selection, &[], config, workspace)
}

/// Chooses by a `selection` that already includes the flags. `added` holds the folders of `--add-dir`.
pub(crate) fn choose_by(
    selection: &Selection,
    added: &[PathBuf],
    config: &Config,
    workspace: &Path,
) -> Result<Chosen> {
    let trusted = TrustRecord::new(&settings::state()?, workspace).read()?;
    let mut notes = Vec::new();
    let (mut policy, warning) = match selection.named() {
        Some(named) => {
            // Trust and review cover only .ambit/policy.toml and what it extends. Another file could change unreviewed.
            if named.scope == Scope::Project && !files::is_built_in(&named.name) {
                return Err(Error::Invalid(format!(
                    ".ambit/config.toml can name only a built-in policy: remove `policy` there, let {REPOSITORY_POLICY} extend the file, and run `ambit trust`"
                )));
            }
            let policy = files::load(&named.name)?;
            notes.extend(displacement(named, &policy, &trusted));
            (policy, None)
        }
        None => repository(&trusted, selection, workspace)?,
    };
    if selection.is_read_only() {
        policy = read_only::narrow(policy, added)?;
    }
    if selection.asks_to_write() && (selection.is_read_only() || policy.name() == "read-only") {
        notes.push(
            "`workspace-write` cannot widen a policy, so this run stays read-only; to write, pass `--policy` in its place".into(),
        );
    }
    // An approval would create a repository policy that extends this built-in one, and so make one run's mode
    // permanent.
    let is_by_mode =
        (selection.is_read_only() || selection.lifts_users_mode()) && files::is_built_in(policy.name());
    let policy = under_ceilings(read_only::with_added(policy, added), config)?;
    let is_named = selection.named().is_some() || is_by_mode;
    let is_usual = !selection.is_read_only() && selection.default_policy() == DEFAULT_POLICY;
    let is_default = is_usual && selection.named().is_none();
    Ok(Chosen { policy, warning, is_named, is_default, notes })
}

/// What both `parent` and the named policy allow. The latter is only a ceiling, so it cannot add anything.
pub(crate) fn for_subtask(parent: &Policy, name: &str) -> Result<Policy> {
    Ok(parent.clone().within(files::load(name)?))
}

/// A warning if `policy` replaces the repository's trusted policy, and is not proved to be within it.
fn displacement(named: &Named, policy: &Policy, trusted: &Trusted) -> Option<String> {
    let own = trusted.policy.first()?;
    let is_built_on_it = policy.files().iter().any(|file| file.path.as_ref() == Some(&own.real_path));
    let is_within = |trusted| ambit_audit::widenings(&trusted, policy).is_ok_and(|wider| wider.is_empty());
    (!is_built_on_it && !files::load_snapshots(&trusted.policy).is_ok_and(is_within)).then(|| {
        let Named { name, origin, .. } = named;
        format!(
            "{origin} puts `{name}` in the place of the trusted {REPOSITORY_POLICY}, and allows more; \
             `ambit policy diff {REPOSITORY_POLICY} {name}` lists what"
        )
    })
}

/// Applies the machine's ceiling and the user's, where they exist.
pub fn under_ceilings(policy: Policy, config: &Config) -> Result<Policy> {
    Ok(ceilings(config)?.into_iter().fold(policy, Policy::within))
}

pub(super) fn ceilings(config: &Config) -> Result<Vec<Policy>> {
    let installed = files::is_present(Path::new(SYSTEM_CEILING)).then_some(SYSTEM_CEILING);
    let names = installed.into_iter().chain(config.ceiling.as_deref());
    names.map(|name| Ok(as_ceiling(files::load(name)?)?)).collect()
}

/// What a change to the repository's policy is measured against: what was last trusted, or else the
/// policy that the user would have without it.
pub(super) fn reference(trusted: &Trusted, selection: &Selection) -> Result<Policy, ambit_policy::Error> {
    match trusted.policy.is_empty() {
        true => files::load(selection.default_policy()),
        false => files::load_snapshots(&trusted.policy),
    }
}

/// Checks that a policy can be a ceiling. It must not use host variables, since each user can set those.
pub fn as_ceiling(ceiling: Policy) -> Result<Policy, ambit_policy::Error> {
    let grants = ceiling.permission_sets().flat_map(|(_, permissions)| permissions.grants());
    if let Some((_, entry)) = { grants }.find(|(_, entry)| matches!(entry.value, Pattern::HostVariable(_))) {
        let message =
            format!("the ceiling `{}` uses `{}`, which each user can set", ceiling.name(), entry.value);
        let help = "name the hosts in a rule of the ceiling's own";
        return Err(ceiling.diagnostic(&entry.source, message, help).into());
    }
    Ok(ceiling)
}

/// What a run would use if the workspace were trusted as it is, and the files that this is made from.
pub(super) fn as_written(selection: &Selection, workspace: &Path) -> Result<(Policy, Vec<Snapshot>)> {
    if files::is_present(&workspace.join(REPOSITORY_POLICY)) {
        return Ok(files::load_repository(workspace)?);
    }
    Ok((reference(&Trusted::default(), selection)?, Vec::new()))
}

/// The repository's policy as far as it is trusted, and a warning if its file asks for more.
pub(super) fn repository(
    trusted: &Trusted,
    selection: &Selection,
    workspace: &Path,
) -> Result<(Policy, Option<String>)> {
    let (policy, snapshots) = as_written(selection, workspace)?;
    if trusted.policy == snapshots {
        return Ok((policy, None));
    }
    let reference = reference(trusted, selection)?;
    if ambit_audit::widenings(&reference, &policy).is_ok_and(|wider| wider.is_empty()) {
        // A path or host that looks covered may be a symlink or an address that leads elsewhere. So unless the file
        // only adds restrictions, the reference becomes its ceiling, which also keeps the reference's files unwritable.
        let is_loaded = |path| policy.files().iter().any(|file| file.path == path);
        let is_plain = patterns(&policy, true).is_subset(&patterns(&reference, true))
            && patterns(&reference, false).is_subset(&patterns(&policy, false))
            && reference.files().iter().all(|file| file.path.is_none() || is_loaded(file.path.clone()));
        let policy = if is_plain || snapshots.is_empty() { policy } else { policy.within(reference) };
        return Ok((policy, None));
    }
    let problem = match snapshots.is_empty() {
        true => "is gone, but what it took away when you trusted it still applies",
        false => "allows more than you have trusted, so only what it takes away applies",
    };
    let warning = format!("{REPOSITORY_POLICY} {problem}; review it with `ambit trust`");
    // As a ceiling over the reference, the untrusted file can remove permissions but cannot add any.
    Ok((reference.within(policy), Some(warning)))
}

/// The patterns that widen a policy, or those that narrow it, as they are spelled.
fn patterns(policy: &Policy, widening: bool) -> HashSet<(Key, &Pattern)> {
    let mut patterns = HashSet::new();
    for (&key, list) in policy.permission_sets().flat_map(|(_, permissions)| &permissions.lists) {
        let entries =
            list.clauses.iter().flat_map(|c| if key.denies() == widening { &c.except } else { &c.include });
        patterns.extend(entries.map(|entry| (key, &entry.value)));
    }
    patterns
}

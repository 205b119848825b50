//! Whether a journal would have shown the use of a grant.

use std::path::{Path, PathBuf};

use ambit_policy::model::{File, Key, PathExpr, Pattern};
use ambit_policy::{BoundPolicy, Grant, Rule};
use ambit_protocol::Coverage;

use super::entry::{Entry, is_added, is_for_hosts};
use crate::history::History;

/// The variables for the folders in which changes are not recorded.
const SCRATCH: [&str; 3] = ["DEVICES", "TMP", "CACHE"];
/// Those for the further folders in which reads are recorded only on request.
const EVERYDAY: [&str; 5] = ["SYSTEM", "TOOLCHAINS", "GIT_COMMON_DIR", "GIT_SETTINGS", "WORKSPACE"];

pub(super) struct Sight<'a> {
    /// Why nothing at all can be called unused.
    blind: Option<&'static str>,
    reads: Coverage,
    sees_effects: bool,
    has_servers: bool,
    /// The base entries of built-in policies, which stay whatever is removed from the user's files.
    built_in: Vec<&'a Entry>,
    workspaces: Vec<&'a Path>,
    /// The base grant of each opening, which says where reads were recorded.
    grants: Vec<&'a Grant>,
    unwatched_reads: Vec<PathBuf>,
    unwatched_changes: Vec<PathBuf>,
}

impl<'a> Sight<'a> {
    pub fn new(
        history: &'a History,
        roots: &[usize],
        policy: Option<&BoundPolicy>,
        built_in: Vec<&'a Entry>,
    ) -> Self {
        let openings: Vec<_> = history.openings.iter().filter(|it| roots.contains(&it.root)).collect();
        let known = || openings.iter().filter_map(|opening| opening.provenance.as_ref());
        let blind = match known().count() < openings.len() {
            true => Some("the thread recorded no use"),
            false => (!history.gaps.is_empty()).then_some("the record has gaps"),
        };
        let values = |names: &[&str]| -> Vec<PathBuf> {
            let each = names.iter().filter_map(|name| policy?.variables().paths.get(*name));
            each.flatten().cloned().collect()
        };
        // What a built-in policy granted at the time was not watched, even if it grants that no longer.
        let lists = openings.iter().flat_map(|opening| [&opening.grant.fs.read, &opening.grant.fs.write]);
        let granted = lists.flat_map(|list| list.entries()).filter(|it| File::is_built_in(&it.source.file));
        let workspaces: Vec<&Path> = openings.iter().map(|opening| &*opening.workspace).collect();
        let mut unwatched_reads = [values(&SCRATCH), values(&EVERYDAY)].concat();
        unwatched_reads.extend(granted.map(|entry| entry.value.split().0));
        unwatched_reads.extend(workspaces.iter().map(PathBuf::from));
        Self {
            blind,
            reads: known().map(|it| it.reads).min().unwrap_or_default(),
            sees_effects: known().all(|it| it.sees_effects),
            has_servers: openings.iter().any(|opening| opening.has_servers),
            built_in,
            workspaces,
            grants: openings.iter().map(|opening| &opening.grant).collect(),
            unwatched_reads,
            unwatched_changes: values(&SCRATCH),
        }
    }

    /// Why the journal may lack a use of `entry`. `applied` says whether any call had it.
    pub fn blind_spot(&self, entry: &Entry, applied: bool) -> Option<&'static str> {
        let is_for_network = is_for_hosts(entry.key) || matches!(entry.key, Key::Sign | Key::GpgSign);
        let is_for_files = matches!(entry.key, Key::Read | Key::Write);
        let reason = match &entry.rule {
            _ if self.blind.is_some() => return self.blind,
            Some(rule) if !is_for_calls(rule) => "servers and hooks also run between calls",
            Some(_) if !applied => return None,
            _ if entry.key.denies() => "not every use of an exception is recorded",
            _ if !is_for_network && !is_for_files => "this kind of use is not recorded",
            None if self.has_servers => "an MCP server may have used it before the first call",
            _ if entry.is_empty() => "its variable has no value here",
            _ if entry.key != Key::Read && !self.sees_effects => "changes and connections were not recorded",
            _ if entry.key == Key::Write && !self.sees_changes(entry) => "changes there are not recorded",
            _ if is_for_files && !self.sees_reads(entry) => "reads there were not recorded",
            _ => return None,
        };
        Some(reason)
    }

    fn sees_changes(&self, entry: &Entry) -> bool {
        if entry.is_built_in() {
            return entry
                .roots()
                .all(|root| self.workspaces.iter().any(|workspace| root.starts_with(workspace)));
        }
        entry.roots().all(|root| self.is_watched(&root, &self.unwatched_changes, Key::Write))
    }

    fn sees_reads(&self, entry: &Entry) -> bool {
        let is_by_path = match &entry.pattern {
            Some(pattern) => matches!(pattern, Pattern::Path(PathExpr { root: None | Some("HOME"), .. })),
            None => entry.roots().all(|root| self.grants.iter().all(|grant| grant.records(&root))),
        };
        let is_recorded = is_by_path && !entry.is_built_in() && !is_added(&entry.source);
        let is_requested = |root: &Path| {
            self.grants.iter().all(|grant| {
                let clauses = grant.layers().flat_map(|layer| &layer.record.reads.clauses);
                clauses
                    .filter(|it| it.except.is_empty())
                    .flat_map(|it| &it.include)
                    .any(|it| it.value.covers(root))
            })
        };
        let is_read_anyway = |root: &Path| {
            let mut others = self.built_in.iter().filter(|other| other.key == Key::Read);
            entry.key == Key::Write && others.any(|other| other.covers_path(Key::Read, root))
        };
        let is_seen = |root: PathBuf| {
            let is_watched = || is_recorded && self.is_watched(&root, &self.unwatched_reads, Key::Read);
            is_read_anyway(&root) || self.reads == Coverage::Granted && (is_requested(&root) || is_watched())
        };
        self.reads == Coverage::All || entry.roots().all(is_seen)
    }

    /// Whether every access beneath `root` that needs a grant of `root` is recorded. One in an `unwatched` folder
    /// beneath it does not need that grant if a built-in policy allows it.
    fn is_watched(&self, root: &Path, unwatched: &[PathBuf], key: Key) -> bool {
        let is_granted = |folder: &Path| self.built_in.iter().any(|other| other.covers_path(key, folder));
        unwatched
            .iter()
            .all(|folder| !root.starts_with(folder) && (!folder.starts_with(root) || is_granted(folder)))
    }
}

/// Whether a rule's grants are in force only during the calls that match it.
fn is_for_calls(rule: &Rule) -> bool {
    let others = ["hook", "web_search", ambit_audit::PROVIDER_TOOL];
    rule.tool.as_literal().is_some_and(|tool| !others.contains(&tool) && !tool.starts_with("mcp__"))
}

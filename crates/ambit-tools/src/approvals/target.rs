//! Works out which permission to ask for after a refusal, and why it is needed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_policy::{Decision, Request, Source};
use ambit_protocol::{Permission, Subject};
use ambit_sandbox::{Denial, Host, Run, Widening};

use crate::permission::{NOT_GRANTED, widening_of};

/// Why the policy refuses, given the line that denies.
pub(super) fn objection(run: &Run, wanted: &Widening, denied_by: Option<&Source>) -> String {
    if matches!(wanted, Widening::Request(_)) {
        return "no HTTP rule allows it; it would be sent without any rule's secret".into();
    }
    // Write access includes read access, which a person who allows one more line in `.env` may not expect.
    let is_masked = run.masked_files().iter().any(|path| wanted.path() == Some(path));
    let risk = if is_masked { ", and the command will see its secrets" } else { "" };
    denied_by.map_or_else(|| NOT_GRANTED.into(), |source| format!("{source} denies it{risk}"))
}

/// A tool's own request to run, with the rules that ask for it and all that they would grant.
pub(super) fn to_run(run: &Run, subject: &Subject, ask: &Permission) -> Permission {
    let is_script = !subject.folder.is_empty();
    let (policy, mut reasons) = (run.rules(), Vec::new());
    let commands = if is_script { run.commands(&subject.command) } else { Vec::new() };
    for words in [Vec::new()].into_iter().chain(commands) {
        let verdict = policy.decide(&subject.tool, &words.into_iter().map(Into::into).collect::<Vec<_>>());
        let rules = verdict.map(|verdict| verdict.rules).unwrap_or_default();
        for rule in rules.iter().filter(|rule| rule.decision.value == Decision::Ask) {
            let mut reason = format!("the rule at {} asks first", rule.decision.source);
            reason.extend(rule.why.iter().map(|why| format!(": {}", why.trim_end_matches('.'))));
            reason.extend(rule.permissions.grants().map(|(key, entry)| {
                format!("; it {} {key} {}", if key.denies() { "lifts" } else { "grants" }, entry.value)
            }));
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
    }
    let target = if is_script { ask.target.clone() } else { subject.tool.clone() };
    let reason = if reasons.is_empty() { ask.reason.clone() } else { reasons.join("; ") };
    Permission { access: ask.access, target, reason }
}

/// The access that would lift a refusal, if one would.
pub(super) fn refused(denial: &Denial) -> Option<Widening> {
    if denial.is_request() {
        return Request::parse(&denial.target).map(Widening::Request);
    }
    // A program that ignores the proxy can only ever reach the host's own services.
    let is_direct = |refused: &Widening| {
        denial.inferred && matches!(refused, Widening::Connect(host, _) if host != "localhost")
    };
    denial.widening().filter(|refused| !is_direct(refused)).cloned()
}

/// Whether `given` includes `wanted`, ignoring denies.
pub(super) fn covers(given: &Widening, wanted: &Widening) -> bool {
    match (given, wanted) {
        (Widening::Write(top), Widening::Write(path) | Widening::Read(path))
        | (Widening::Read(top), Widening::Read(path)) => path.starts_with(top),
        _ => given == wanted,
    }
}

/// Whether `text` holds the file's name or the host, as a word of its own.
pub(super) fn is_named_in(wanted: &Widening, text: &str) -> bool {
    let name = match wanted {
        Widening::Connect(host, port) if host == "localhost" => &port.to_string(),
        Widening::Connect(host, _) | Widening::ConnectPrivate(host, _) => host.as_str(),
        Widening::Request(request) => &request.host,
        _ => wanted.path().and_then(|path| path.file_name()?.to_str()).unwrap_or("/"),
    };
    let goes_on = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(goes_on) && !text[at + name.len()..].starts_with(goes_on))
}

/// The least that the kernel can grant so that `path` can be written, and whether that is a folder.
///
/// A missing file whose name the call does not give, such as a temporary one, will have another next time.
pub(super) fn writable(path: &Path, is_named: bool, output: &str, host: &Host) -> (PathBuf, bool) {
    let top = path.ancestors().take_while(|up| !up.exists()).last();
    let Some(top) = top else { return (path.into(), path.is_dir()) };
    let this = Widening::Write(path.into());
    let is_folder = |line: &str| {
        line.contains("mkdir")
            || (is_named_in(&this, line) && line.contains(" directory") && !line.contains("No such file"))
    };
    if top != path || output.lines().any(is_folder) {
        return (top.into(), true);
    }
    let is_shared = |folder: &Path| {
        host.home().starts_with(folder) || host.workspace().starts_with(folder) || folder.iter().count() <= 2
    };
    match path.parent().filter(|folder| !is_named && !is_shared(folder)) {
        Some(folder) => (folder.into(), true),
        None => (path.into(), false),
    }
}

/// The kernel can grant only what exists. So an approved file or folder that does not is made, empty.
pub(super) struct Placeholder(PathBuf);

impl Placeholder {
    /// `can_write` says whether the call could make the path's entry in its folder by itself.
    pub fn make(permission: &Permission, can_write: impl Fn(&Path) -> bool) -> Option<Self> {
        let Some(Widening::Write(path)) = widening_of(permission) else { return None };
        let folder = path.parent()?;
        if path.symlink_metadata().is_ok() || folder.canonicalize().ok()? != folder || can_write(folder) {
            return None;
        }
        let made = match permission.target.ends_with('/') {
            true => fs::create_dir(&path),
            false => File::create_new(&path).map(drop),
        };
        made.or_log("make a placeholder").map(|()| Self(path))
    }

    /// Removes the placeholder, unless something has been put in it.
    pub fn roll_back(self) {
        let removed = match self.0.symlink_metadata() {
            Ok(found) if found.is_file() && found.len() == 0 => fs::remove_file(&self.0),
            _ => fs::remove_dir(&self.0),
        };
        removed.or_log("remove a placeholder");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_as_a_whole_word() {
        let file = Widening::Read("/work/.env".into());
        assert!(is_named_in(&file, "cat ./.env | wc"));
        assert!(!is_named_in(&file, "grep -r process.env .") && !is_named_in(&file, "cat .envrc"));
    }
}

//! Turns what a back end has seen into reports.

use std::path::{Path, PathBuf};

use ambit_policy::{Access, Answer, Grant};

use super::connection::direct_connection;
use crate::backend::{Limit, Notice};
use crate::context::RunContext;
use crate::report::{Denial, HELD, Report};
use crate::secrets::FileSecrets;
use crate::widening::Widening;

const RISK_OF_SETTINGS: &str = "Make this change outside the sandbox: a command that may write this file can make your git run its code.";

/// Reports the notices of one sandbox, which has `grant`.
pub(crate) struct NoticeReporter<'a> {
    pub context: &'a RunContext,
    pub secrets: &'a FileSecrets,
    pub grant: &'a Grant,
}

impl NoticeReporter<'_> {
    /// Reports the notices. Returns the denied files that have newly been found.
    pub fn report(&self, notices: Vec<Notice>) -> Vec<PathBuf> {
        let denial = |access: Access<'_>| self.secrets.denial(self.grant, access);
        let (mut hidden, uses_ssh) = (Vec::new(), !self.grant.ssh.login.is_empty());
        // Hidden files are recorded first, because a refusal can arrive before the notice that explains it.
        for notice in &notices {
            if let Notice::Hidden { path, masked } = notice {
                self.secrets.add(path, *masked);
                hidden.push(path.clone());
            }
        }
        for notice in notices {
            let report = match &notice {
                // ssh tries the user's settings on every start and works without them, so this refusal is noise.
                Notice::RefusedRead(path) if uses_ssh && path.ends_with(".ssh/config") => None,
                Notice::RefusedRead(path) | Notice::RefusedWrite(path) | Notice::RefusedSocket(path)
                    if is_routine_probe(path) =>
                {
                    None
                }
                // git tries to renew the time of an object that it borrows, and else stores one of its own.
                Notice::RefusedWrite(path) if self.is_borrowed_object(path) => None,
                Notice::RefusedRead(path) => denial(Access::Read(path)).map(Report::Denied),
                Notice::RefusedWrite(path) => {
                    denial(Access::Write(path)).map(explain_tmp).map(Report::Denied)
                }
                Notice::RefusedSocket(path) => denial(Access::Socket(path)).map(Report::Denied),
                Notice::RefusedSetting { path, name } => denial(Access::Write(path))
                    .map(|denial| self.refused_setting(denial, name))
                    .map(Report::Denied),
                Notice::RefusedSettings { path, why } => denial(Access::Write(path)).map(|denial| {
                    Report::Denied(Denial { note: Some(format!("{why} {RISK_OF_SETTINGS}")), ..denial })
                }),
                Notice::RefusedConnect(address) => {
                    let ip = address.ip().to_string();
                    let host = if ip == "127.0.0.1" || ip == "::1" { "localhost" } else { &ip };
                    Some(Report::Denied(direct_connection(self.grant, host, address.port())))
                }
                Notice::Quarantined { from, to } => Some(self.quarantined(from, to)),
                Notice::Held(path) => {
                    let unnamed = || Denial::of_access(Widening::Write(path.clone()), None);
                    let denial = denial(Access::Write(path)).unwrap_or_else(unnamed);
                    Some(Report::Held(Denial { note: Some(HELD.into()), ..denial }))
                }
                Notice::History(tips) => {
                    self.context.history.get_or_init(|| tips.clone());
                    None
                }
                Notice::MovedBranch(id) => {
                    crate::git::commits::note(id.as_deref());
                    None
                }
                Notice::Used(usage) => {
                    ambit_sandbox_common::lock(&self.context.recorder.files).merge((**usage).clone());
                    None
                }
                Notice::Exceeded(limit) => Some(self.exceeded(*limit)),
                Notice::Warning(text) => Some(Report::Warning(text.clone())),
                Notice::Alias { path, of } => {
                    self.secrets.aliases.add(path.clone(), of.clone());
                    None
                }
                Notice::Hidden { .. } => None,
                Notice::RefusedMaskedCopy(path) => Some(Report::Warning(format!(
                    "git was kept from storing the masked copy of {}, which would replace the real file in a checkout. Leave that file out, as with `git stash --all -- . ':!{}'`",
                    path.display(),
                    path.strip_prefix(self.context.host.cwd()).unwrap_or(path).display()
                ))),
            };
            report.into_iter().for_each(|report| self.context.report(report));
        }
        hidden
    }

    fn is_borrowed_object(&self, path: &Path) -> bool {
        let mut shared =
            self.context.policy.variables().worktree.iter().flat_map(|worktree| &worktree.shared);
        shared.any(|(own, real)| own.ends_with(".git/objects") && path.starts_with(real))
    }

    fn refused_setting(&self, of_file: Denial, name: &str) -> Denial {
        if let Answer::AboveCeiling(_) = self.grant.check(Access::GitSetting(name)) {
            let note = format!("Changing `{name}` is above the ceiling, which nothing lifts.");
            return Denial { note: Some(note), remedy: None, ..of_file };
        }
        let remedy = Some(format!("git.settings = [{}]", crate::report::quote(name)));
        Denial { note: Some(format!("`{name}` runs no code.")), remedy, ..of_file }
    }

    fn quarantined(&self, from: &Path, to: &Path) -> Report {
        let variables = self.context.policy.variables();
        // A link or a file in the place of `.git` is refused for the sake of what would lie beneath it.
        let beneath = || self.grant.check(Access::Write(&from.join("config"))).source().cloned();
        let mut denial = Denial::of(self.grant, Access::Write(from), variables)
            .unwrap_or_else(|| Denial::of_access(Widening::Write(from.into()), beneath()));
        denial.note = Some(format!("It was made during a call, and was quarantined as {}.", to.display()));
        Report::Quarantined { denial, moved_to: to.into() }
    }

    fn exceeded(&self, limit: Limit) -> Report {
        let (key, set) = match limit {
            Limit::Memory => ("memory", &self.grant.limits.memory),
            Limit::Processes => ("processes", &self.grant.limits.processes),
        };
        let place = set.as_ref().map(|set| format!(" ({})", set.source)).unwrap_or_default();
        Report::Warning(format!("the sandbox's processes were killed for passing `limits.{key}`{place}"))
    }
}

/// Whether runtimes probe `path` and carry on if refused. Reporting those would blame the sandbox for unrelated
/// failures. If a command does fail because of one, its output says so.
fn is_routine_probe(path: &Path) -> bool {
    let tops = ["/sys", "/proc", "/run/nscd", "/run/systemd", "/var/cache", "/var/lib/sss"];
    // cargo does without its locks in a home folder that is read-only, Go without its settings and counters,
    // Yarn without a folder for global packages, and Python without its compiled modules.
    let starts = [".package-cache", ".global-cache"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    tops.iter().any(|top| path.starts_with(top))
        || name == ".yarn"
        || path.iter().any(|name| name == "__pycache__")
        || starts.iter().any(|start| name.starts_with(start))
        || path.ancestors().any(|up| up.ends_with(".config/go") || up.ends_with("registry/index"))
}

fn explain_tmp(mut denial: Denial) -> Denial {
    if denial.source.is_none() && Path::new(&denial.target).parent() == Some(Path::new("/tmp")) {
        let note =
            "Without user namespaces /tmp is shared with other programs: use $TMPDIR, as `mktemp` does.";
        (denial.note, denial.remedy) = (Some(note.into()), None);
    }
    denial
}

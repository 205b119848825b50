//! From a grant to a Seatbelt profile.
//!
//! The last matching rule wins, but only among rules that name an operation in the same way. So each deny
//! follows its allow, and repeats its operations.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Grant, List, PathPattern, Segment};
use ambit_proxy::check_loopback;

use crate::filter::{Case, Filters, all, any, folded, not};
use crate::repositories::without_git_files;

const READ: &str = "file-read* file-map-executable process-exec";
/// A hard link would give a protected file a second, unprotected name, so linking counts as writing.
const WRITE: &str = "file-write* file-link";
/// Programs do without a file of settings that is missing, but stop at one that they may not read.
const ABSENT: &str = "file-read* file-test-existence (with errno ENOENT)";
const MAKE_OR_MOVE: &str = "file-write-create file-write-unlink";
/// The system's certificate checker fetches the URLs that a certificate names, past the proxy. So a policy must
/// grant it like any other service of the host. A Mach service has no path, and its program's stands for it.
const TRUSTD: &str = "/usr/libexec/trustd";

/// What a profile needs besides the grant.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProfileContext<'a> {
    /// The loopback port of the proxy.
    pub proxy: Option<u16>,
    /// The run's private folder, in which commands may serve and reach Unix sockets.
    pub tmp: Option<&'a Path>,
    /// The name of the run's own subfolder in the user's temporary and cache folders under `/var/folders`.
    pub user_folders: Option<&'a str>,
    /// ambit's own program, which file tools and the stubs of rules run.
    pub program: Option<&'a Path>,
    /// Protected files that exist. Rules go by path, so the folders above these must stay where they are.
    pub protected: &'a [PathBuf],
    /// Denied files that are to look absent, since Seatbelt cannot put a masked copy in their place.
    pub masked: &'a [PathBuf],
}

/// A profile for `sandbox-exec`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Profile {
    /// The rules.
    pub text: String,
    /// The values of the parameters `P0`, `P1` and so on.
    pub parameters: Vec<String>,
}

impl Profile {
    /// The profile that allows what `grant` allows.
    pub fn new(grant: &Grant, context: ProfileContext<'_>) -> Self {
        let mut writer = Writer { text: include_str!("base.sb").to_owned(), filters: Filters::default() };
        let layers: Vec<&Grant> = std::iter::once(grant).chain(&grant.ceilings).collect();

        writer.comment("fs.read and fs.write, less fs.deny");
        writer.paths(READ, &layers, |g| vec![&g.fs.read, &g.fs.write], |g| vec![&g.fs.deny]);
        let program = context.program.map(|path| writer.filters.with("literal", text_of(path)));
        writer.rule("allow", READ, program);

        let masked = any(context.masked.iter().map(|path| writer.filters.with("literal", text_of(path))));
        writer.rule("deny", ABSENT, masked);

        writer.comment("fs.write, less fs.deny and fs.deny_write");
        writer.paths(WRITE, &layers, |g| vec![&g.fs.write], |g| vec![&g.fs.deny, &g.fs.deny_write]);

        writer.comment("The folders above protected paths");
        writer.pin(&layers, context.protected);

        writer.new_repositories(&layers, context.protected);

        let own =
            context.user_folders.map(|name| format!("^/private/var/folders/[^/]+/[^/]+/[CT0]/{name}(/.*)?$"));
        let own = own.map(|regex| writer.filters.with("regex", regex));
        writer.rule("allow", &format!("{READ} {WRITE}"), own);

        writer.comment("The proxy, loopback services and Unix sockets");
        let proxy = context.proxy.map(|port| format!("(remote tcp \"localhost:{port}\")"));
        writer.loopback(grant, &layers);
        writer.rule("allow", "network-outbound", proxy);
        let own = context.tmp.map(|tmp| writer.filters.with("subpath", text_of(tmp)));
        writer.rule("allow", "network-bind network-inbound network-outbound", own);
        writer.paths("network-outbound", &layers, |g| vec![&g.net.sockets], |g| vec![&g.fs.deny]);
        if grant.check(Access::Socket(Path::new(TRUSTD))).is_allowed() {
            writer.rule("allow", "mach-lookup", Some("(global-name \"com.apple.trustd.agent\")".into()));
        }

        Self { text: writer.text, parameters: writer.filters.values }
    }

    /// The arguments of `sandbox-exec` that come before the command.
    pub fn arguments(&self) -> Vec<String> {
        let parameters =
            self.parameters.iter().enumerate().map(|(index, value)| format!("-DP{index}={value}"));
        ["-p".to_owned(), self.text.clone()].into_iter().chain(parameters).chain(["--".to_owned()]).collect()
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

struct Writer {
    text: String,
    filters: Filters,
}

type Lists = fn(&Grant) -> Vec<&List<PathPattern>>;

impl Writer {
    fn comment(&mut self, text: &str) {
        self.text += &format!("\n; {text}\n");
    }

    /// A rule with no filter would match everything, so an empty list makes no rule.
    fn rule(&mut self, verdict: &str, operations: &str, filter: Option<String>) {
        if let Some(filter) = filter {
            self.text += &format!("({verdict} {operations} {filter})\n");
        }
    }

    /// Allows what every layer grants, then denies what any layer denies.
    fn paths(&mut self, operations: &str, layers: &[&Grant], grants: Lists, denies: Lists) {
        let granted: Option<Vec<String>> =
            layers.iter().map(|layer| self.filters.lists(&grants(layer), Case::Exact)).collect();
        let Some(granted) = granted else { return };
        self.rule("allow", operations, all(granted));
        for layer in layers {
            let denied = self.filters.lists(&denies(layer), Case::Folded);
            self.rule("deny", operations, denied);
        }
    }

    /// Keeps a protected path from being renamed away, or into place, along with a folder above it.
    fn pin(&mut self, layers: &[&Grant], protected: &[PathBuf]) {
        let existing: Vec<PathPattern> = protected.iter().map(|path| PathPattern::new(path, [])).collect();
        let stated =
            layers.iter().flat_map(|layer| layer.fs.deny.entries().chain(layer.fs.deny_write.entries()));
        let mut folders = BTreeSet::new();
        let stated = stated.map(|entry| &entry.value).filter(|pattern| !pattern.is_for_secrets());
        for segments in stated.chain(&existing).map(PathPattern::segments) {
            folders.extend((1..segments.len()).map(|length| &segments[..length]));
        }
        // Under `**` or a bare `*`, every folder would be pinned. There, `protected` names those that matter.
        folders.retain(|folder| match folder.last() {
            Some(Segment::Name(glob)) => glob.pieces().iter().any(|piece| !piece.is_empty()),
            _ => false,
        });
        let cursor = layers[0].cursor();
        folders.retain(|folder| {
            let names: Option<PathBuf> = folder.iter().map(Segment::as_literal).collect();
            names.is_none_or(|path| cursor.descend(&path).level() == ambit_policy::Level::Write)
        });
        let filter = any(folders.into_iter().map(|folder| self.filters.exactly(folder)));
        self.rule("deny", MAKE_OR_MOVE, filter);
    }

    /// Lifts the built-in protection of the repositories in subfolders, for those that do not exist yet.
    fn new_repositories(&mut self, layers: &[&Grant], protected: &[PathBuf]) {
        let kept = without_git_files(&layers[0].fs.deny_write);
        if kept == layers[0].fs.deny_write {
            return;
        }
        let lifted =
            layers[0].fs.deny_write.entries().filter(|entry| kept.entries().all(|other| other != *entry));
        let tops: BTreeSet<PathBuf> = lifted.map(|entry| entry.value.split().0).collect();
        let mut needs = vec![self.filters.with("regex", r"/\.git(/.*)?$".into())];
        needs.extend(any(tops.iter().map(|top| self.filters.with("subpath", text_of(top)))));
        let known = protected.iter().flat_map(|path| path.ancestors()).filter(|up| up.ends_with(".git"));
        let closed: BTreeSet<PathBuf> =
            known.map(PathBuf::from).chain(tops.iter().map(|top| top.join(".git"))).collect();
        // A deny ignores case, as the disk does.
        let closed = closed.iter().map(|path| self.filters.with("regex", folded(path)));
        needs.extend(any(closed).map(not));
        for layer in layers {
            let Some(granted) = self.filters.lists(&[&layer.fs.write], Case::Exact) else { return };
            let denied = [&layer.fs.deny, &without_git_files(&layer.fs.deny_write)];
            needs.extend([granted].into_iter().chain(self.filters.lists(&denied, Case::Folded).map(not)));
        }
        self.comment("New repositories in subfolders");
        self.rule("allow", &format!("{WRITE} {MAKE_OR_MOVE}"), all(needs));
    }

    /// A Mac has one loopback for all, so a command's own servers need their ports granted too.
    fn loopback(&mut self, grant: &Grant, layers: &[&Grant]) {
        let clauses =
            layers.iter().flat_map(|g| [&g.net.allow, &g.net.deny, &g.net.private]).flat_map(|l| &l.clauses);
        let entries = clauses.flat_map(|clause| clause.include.iter().chain(&clause.except));
        let named: BTreeSet<u16> = entries.filter_map(|entry| entry.value.port).collect();
        let allowed = |port| check_loopback(grant, port).is_ok();
        // Every port that no line names gets the same answer.
        let others = (1..=u16::MAX).find(|port| !named.contains(port)).is_some_and(allowed);
        let exceptions =
            named.into_iter().filter(|port| allowed(*port) != others).map(|port| (!others, port.to_string()));
        for (allow, port) in others.then(|| (true, "*".to_owned())).into_iter().chain(exceptions) {
            let verdict = if allow { "allow" } else { "deny" };
            let filter = |end: &str| Some(format!("({end} tcp \"localhost:{port}\")"));
            self.rule(verdict, "network-outbound", filter("remote"));
            self.rule(verdict, "network-bind network-inbound", filter("local"));
        }
    }
}

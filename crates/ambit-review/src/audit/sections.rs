//! The audit in words, as every format for people shows it. Text from a journal is [`quoted`].

use std::collections::BTreeSet;

use ambit_audit::report::{count, quoted};
use ambit_protocol::{ChangeKind, Coverage, one_line};
use chrono::SecondsFormat;

use super::accesses::{Read, Seen};
use super::granted::{Granted, State};
use super::{Audit, Call, time};

/// How many names one cell lists.
const NAMES_SHOWN: usize = 5;
const MAX_NAME_BYTES: usize = 1024;

pub(super) const GRANTS: &str = "Grants";
pub(super) const CALLS: &str = "Calls";

pub(super) struct Section {
    pub title: &'static str,
    pub rows: Vec<Row>,
    /// What to say if there is no row. Without this, such a section is left out.
    pub empty: Option<&'static str>,
    /// Whether its rows need a reviewer's attention first.
    pub is_alert: bool,
}

pub(super) struct Row {
    pub cells: Vec<String>,
    /// The calls that it is about.
    pub calls: BTreeSet<usize>,
}

impl Row {
    /// Its cells, and last its calls.
    pub fn columns(&self) -> Vec<String> {
        let numbers = some(self.calls.iter().map(usize::to_string));
        let calls = match self.calls.len() {
            0 => String::new(),
            1 => format!("call {numbers}"),
            _ => format!("calls {numbers}"),
        };
        self.cells.iter().cloned().chain([calls]).collect()
    }
}

fn row<T>(seen: &Seen<T>, cells: impl Into<Vec<String>>) -> Row {
    Row { cells: cells.into(), calls: seen.calls.clone() }
}

fn name(text: &str) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(MAX_NAME_BYTES));
    quoted(&format!("{start}{}", if rest.is_empty() { "" } else { "…" }))
}

/// The first few, and how many others there are.
fn some(names: impl ExactSizeIterator<Item = String>) -> String {
    let others = names.len().saturating_sub(NAMES_SHOWN);
    let shown = names.take(NAMES_SHOWN).collect::<Vec<_>>().join(", ");
    if others == 0 { shown } else { format!("{shown} and {others} more") }
}

fn beneath(files: Option<u64>) -> String {
    files.map_or(String::new(), |files| format!("{} files beneath it", ambit_protocol::count(files)))
}

impl Audit {
    /// A sentence for each thread.
    pub(super) fn headings(&self) -> Vec<String> {
        let each = self.threads.iter().map(|thread| {
            let kind = if thread.delegated_by.is_some() { "Sub-task" } else { "Thread" };
            let opened = time(thread.opened, SecondsFormat::Secs);
            let mut line = format!(
                "{kind} {}, opened {} in {}",
                name(&thread.id),
                quoted(&opened),
                name(&thread.workspace)
            );
            line.extend(thread.user.iter().map(|user| format!(" by {}", name(user))));
            line += &format!(", under {}", name(&thread.policy));
            line.extend(thread.policy_hash.iter().map(|hash| format!(" ({})", name(&one_line(hash, 19)))));
            line.extend(thread.tier.iter().map(|tier| format!(" on the tier {}", name(tier))));
            line + "."
        });
        each.collect()
    }

    /// The figures that lead the report. Each has its label, and whether it is an alert unless it is zero.
    pub(super) fn totals(&self) -> Vec<(String, &'static str, bool)> {
        let all = &self.accesses;
        let changed = all.changes.iter().fold(0, |sum, it| it.what.files.unwrap_or(1).saturating_add(sum));
        let reads = |is_kind: fn(&Read) -> bool| all.reads.iter().filter(|it| is_kind(&it.what)).count();
        let (effects, watched) = (self.recorded.effects, self.recorded.reads != Coverage::None);
        let figure = |number: usize, is_recorded: bool| match (number, is_recorded && self.recorded.intact) {
            (_, true) => ambit_protocol::count(number as u64),
            (0, false) => "unknown".into(),
            (_, false) => format!("at least {}", ambit_protocol::count(number as u64)),
        };
        let private = reads(|read| read.private) + all.private_tools.len();
        let (masked, secrets) = (reads(|read| read.masked), self.secrets().len());
        vec![
            (self.calls.len().to_string(), "Calls", false),
            (figure(private, watched), "Private reads", private > 0),
            (figure(masked, watched), "Masked reads", masked > 0),
            (figure(secrets, effects), "Secrets used", secrets > 0),
            (figure(all.hosts.len(), effects), "Hosts", false),
            (figure(changed.try_into().unwrap_or(usize::MAX), effects), "Files changed", false),
            (all.refusals.len().to_string(), "Refusals", false),
        ]
    }

    pub(super) fn summary(&self) -> String {
        let each = self.totals().into_iter().map(|(figure, label, _)| format!("{label}: {figure}."));
        each.collect::<Vec<_>>().join(" ")
    }

    pub(super) fn sections(&self) -> Vec<Section> {
        let all = &self.accesses;
        let is_whole = self.recorded.effects && self.recorded.intact;
        let none = Some(if is_whole { "None." } else { "None recorded." });
        let section = |title, rows, empty| Section { title, rows, empty, is_alert: false };
        let alert = |title, rows| Section { title, rows, empty: None, is_alert: true };
        let programs = all.programs.iter().map(|it| row(it, [self.path(&it.what.name)]));
        let approvals = all.approvals.iter().map(|it| {
            let asked = &it.what.permission;
            row(it, [it.what.answer.into(), format!("{} {}", asked.access.name(), self.path(&asked.target))])
        });
        let unseen = self.unseen.iter().map(|it| Row { cells: vec![it.clone()], calls: BTreeSet::new() });
        let mut sections = vec![
            alert("Private and masked data", self.sensitive()),
            alert("Secrets and keys used", self.secrets()),
            section("Contacted", self.hosts(), none),
            section("Changed", self.changes(), none),
            section("Read", self.reads(), Some("None recorded.")),
            section("Programs run", programs.collect(), None),
            section("Refused", self.refusals(), Some("None recorded.")),
            section("Approvals", approvals.collect(), None),
            section(GRANTS, self.grant_rows().into_iter().map(|(_, row)| row).collect(), None),
            section(CALLS, self.calls.iter().map(call_row).collect(), Some("None.")),
            section("Not recorded", unseen.collect(), None),
        ];
        sections.retain(|section| !section.rows.is_empty() || section.empty.is_some());
        sections
    }

    fn path(&self, path: &str) -> String {
        name(&self.short(path))
    }

    fn sensitive(&self) -> Vec<Row> {
        let tools = self.accesses.private_tools.iter();
        let tools = tools.map(|it| row(it, ["private".into(), name(&it.what.name), "a tool".into()]));
        let reads = self.accesses.reads.iter().filter(|it| it.what.private || it.what.masked).map(|it| {
            let kind = if it.what.private { "private" } else { "masked" };
            let note =
                if it.what.masked { "its secrets were replaced".into() } else { beneath(it.what.files) };
            row(it, [kind.into(), self.path(&it.what.path), note])
        });
        let closures = self.accesses.closures.iter();
        let closures =
            closures.map(|it| row(it, ["network closed".into(), name(&it.what.name), String::new()]));
        closures.chain(tools).chain(reads).collect()
    }

    fn secrets(&self) -> Vec<Row> {
        let added = self.accesses.secrets.iter();
        let added =
            added.map(|it| row(it, [name(&it.what.secret), format!("sent to {}", name(&it.what.host))]));
        let signed = self.accesses.signatures.iter().map(|it| {
            row(it, [name(&it.what.key), format!("{} for {}", name(&it.what.grant), name(&it.what.purpose))])
        });
        added.chain(signed).collect()
    }

    fn hosts(&self) -> Vec<Row> {
        let each = self.accesses.hosts.iter().map(|it| {
            let [sent, received] = [it.what.sent, it.what.received].map(ambit_protocol::count);
            let requests = some(it.what.requests.iter().map(|request| name(request)));
            row(it, [name(&it.what.host), format!("{sent} bytes sent, {received} received"), requests])
        });
        each.collect()
    }

    fn changes(&self) -> Vec<Row> {
        let verb = |kind: &ChangeKind| match kind {
            ChangeKind::Add => "added",
            ChangeKind::Delete => "deleted",
            ChangeKind::Update => "updated",
        };
        let each = self.accesses.changes.iter().map(|it| {
            let kinds = some(it.what.kinds.iter().map(|kind| verb(kind).into()));
            row(it, [kinds, self.path(&it.what.path), beneath(it.what.files)])
        });
        each.collect()
    }

    /// The system's files are one row, since every command reads hundreds.
    fn reads(&self) -> Vec<Row> {
        let plain = self.accesses.reads.iter().filter(|it| !it.what.private && !it.what.masked);
        let (system, others): (Vec<_>, Vec<_>) = plain.partition(|it| it.what.system);
        let mut rows: Vec<_> =
            others.iter().map(|it| row(it, [self.path(&it.what.path), beneath(it.what.files)])).collect();
        if !system.is_empty() {
            let what = format!("{} of the system and toolchains", count(system.len(), "path"));
            let calls = system.iter().flat_map(|it| &it.calls).copied().collect();
            rows.push(Row { cells: vec![what, String::new()], calls });
        }
        rows
    }

    fn refusals(&self) -> Vec<Row> {
        let each = self.accesses.refusals.iter().map(|it| {
            let why = match it.what.source.as_str() {
                "default" => "nothing grants it".into(),
                source => format!("by {}", name(source)),
            };
            row(it, [it.what.access.name().into(), self.path(&it.what.target), why])
        });
        each.collect()
    }

    /// A row for each grant. Those of built-in policies that fared alike and were not used share one.
    pub(super) fn grant_rows(&self) -> Vec<(&Granted, Row)> {
        let mut groups: Vec<Vec<&Granted>> = Vec::new();
        for granted in &self.grants {
            let is_alike = |other: &Granted| {
                (other.built_in, other.state, other.unseen) == (true, granted.state, granted.unseen)
                    && (&other.policy, &other.key, &other.rule)
                        == (&granted.policy, &granted.key, &granted.rule)
            };
            let can_share = granted.built_in && granted.state != State::Used;
            match can_share.then(|| groups.iter_mut().find(|group| is_alike(group[0]))).flatten() {
                Some(group) => group.push(granted),
                None => groups.push(vec![granted]),
            }
        }
        let has_several = self.grants.windows(2).any(|pair| pair[0].policy != pair[1].policy);
        let each = groups.into_iter().map(|group| {
            let first = group[0];
            let mut what = format!("{} {}", quoted(&first.key), some(group.iter().map(|it| name(&it.value))));
            what.extend(first.rule.iter().map(|rule| format!(" in the rule {}", name(rule))));
            let mut place = if first.built_in { "built in".into() } else { name(&first.source) };
            place.extend(has_several.then(|| format!(" of {}", name(&first.policy))));
            let note = match first.state {
                State::Used if first.unseen.is_some() => format!("at least {}", count(first.uses, "use")),
                State::Used => count(first.uses, "use"),
                _ => first.unseen.unwrap_or_default().into(),
            };
            (
                first,
                Row { cells: vec![first.state.name().into(), what, place, note], calls: first.calls.clone() },
            )
        });
        each.collect()
    }
}

impl Call {
    pub(super) fn outcome(&self) -> String {
        match self.exit_code {
            Some(0) | None if !self.failed => String::new(),
            Some(code) => format!("exit {code}"),
            None => "failed".into(),
        }
    }
}

fn call_row(call: &Call) -> Row {
    let what = format!("{} {}", name(&call.tool), name(&one_line(&call.subject, 100)));
    Row { cells: vec![call.number.to_string(), what, call.outcome()], calls: BTreeSet::new() }
}

//! Changes to a repository's hooks and to the scripts that they run.
//!
//! A hook both runs code and can object to a call, so adding one and removing one are each a widening.

use std::collections::BTreeMap;

use ambit_audit::report::{Report, quoted};
use ambit_audit::{Cause, Change, Risk, Setting};
use ambit_config::{Project, ProjectSetting, Script};
use ambit_policy::Source;

use super::{Version, cause};

/// One command, with the keys of its group. Its number and the form in which it is written do not matter.
struct Hook<'a> {
    event: &'a str,
    keys: BTreeMap<String, &'a ProjectSetting>,
}

impl Hook<'_> {
    fn command(&self) -> &str {
        self.keys.get("command").and_then(|command| command.value.as_str()).unwrap_or_default()
    }

    fn meaning(&self) -> String {
        let keys = self.keys.iter().filter(|(key, own)| *key != "type" || own.value != "command");
        keys.fold(self.event.to_owned(), |text, (key, own)| format!("{text} {key}={}", own.value))
    }

    fn causes(&self, in_new: bool) -> impl Iterator<Item = Cause> {
        self.keys.values().map(move |line| cause(in_new, line))
    }
}

/// Whether a key lies in a numbered table under an event, and so is compared here.
pub(super) fn is_of_a_hook(path: &[impl AsRef<str>]) -> bool {
    matches!(path, [table, _, number, _, ..] if table.as_ref() == "hooks" && number.as_ref().parse::<usize>().is_ok())
}

fn hooks(project: &Project) -> Vec<Hook<'_>> {
    let mut tables: BTreeMap<&[String], BTreeMap<String, &ProjectSetting>> = BTreeMap::new();
    for (path, setting) in project.settings.iter().filter(|(path, _)| is_of_a_hook(path)) {
        let is_listed = path.len() > 5 && path[3] == "hooks";
        let (table, key) = path.split_at(if is_listed { 5 } else { 3 });
        tables.entry(table).or_default().insert(key.join("."), setting);
    }
    let has_list =
        |group: &[String]| tables.range(group..).nth(1).is_some_and(|(next, _)| next.starts_with(group));
    let own = tables.iter().filter(|(table, keys)| keys.contains_key("command") || !has_list(table));
    let each = own.map(|(&table, keys)| {
        let group = tables.get(&table[..3]).into_iter().flatten();
        let shared = group.filter(|(key, _)| !["command", "timeout"].contains(&key.as_str()));
        let keys = shared.chain(keys).map(|(key, line)| (key.clone(), *line)).collect();
        Hook { event: &table[1], keys }
    });
    each.collect()
}

/// The hooks of `own` that `other` does not have as many times.
fn only_in<'a>(own: &'a Project, other: &Project) -> Vec<Hook<'a>> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    hooks(other).iter().for_each(|hook| *counts.entry(hook.meaning()).or_default() += 1);
    let mut own = hooks(own);
    own.retain(|hook| {
        counts.get_mut(&hook.meaning()).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
    });
    own
}

pub(super) fn compare(old: &Version, new: &Version, report: &mut Report) {
    let mut push = |kind, target: &str, risk, message, causes| {
        report.changes.push(Change::of_setting(true, Setting::new(kind, target, risk, message), causes));
    };
    let title = |hook: &Hook<'_>| {
        format!("the {} hook {}", hook.event, quoted(&ambit_protocol::one_line(hook.command(), 100)))
    };
    let loss = |hook: &Hook<'_>| if hook.event == "PreToolUse" { Risk::High } else { Risk::Low };
    let mut removed = only_in(&old.project, &new.project);
    for hook in only_in(&new.project, &old.project) {
        match removed.iter().position(|was| (was.event, was.command()) == (hook.event, hook.command())) {
            Some(at) => {
                let causes = hook.causes(true).chain(removed.remove(at).causes(false)).collect();
                push(
                    "hook",
                    hook.command(),
                    loss(&hook),
                    format!("{} now runs on other terms", title(&hook)),
                    causes,
                );
            }
            None => push(
                "hook",
                hook.command(),
                Risk::Medium,
                format!("{} now runs", title(&hook)),
                hook.causes(true).collect(),
            ),
        }
    }
    for hook in removed {
        push(
            "hook",
            hook.command(),
            loss(&hook),
            format!("{} can no longer object", title(&hook)),
            hook.causes(false).collect(),
        );
    }
    let find = |all: &[Script], like: &Script| all.iter().position(|script| script.path == like.path);
    let gone = old
        .scripts
        .iter()
        .filter(|script| find(&new.scripts, script).is_none())
        .map(|script| (script, false));
    for (script, in_new) in
        new.scripts.iter().filter(|script| !old.scripts.contains(script)).map(|it| (it, true)).chain(gone)
    {
        let (path, was) =
            (script.path.to_string_lossy(), find(&old.scripts, script).map(|at| &old.scripts[at]));
        let (risk, fate) = match was {
            None => (Risk::Medium, "is new, or no hook ran it before"),
            Some(_) if !in_new => (Risk::Medium, "is gone, or no hook runs it any more"),
            Some(was) if was.text != script.text => (Risk::High, "has changed"),
            Some(_) if script.executable => (Risk::Medium, "is now executable"),
            Some(_) => (Risk::High, "is no longer executable"),
        };
        let before = was.filter(|_| in_new).map_or("", |was| &was.text);
        let same = script.text.lines().zip(before.lines()).take_while(|(is, was)| is == was).count();
        let at = same.min(script.text.lines().count().saturating_sub(1));
        let source = Source { file: path.as_ref().into(), line: at as u32 + 1, column: 1 };
        // The script's lines are not quoted, since this report may be posted where the script cannot be read.
        let text = if was.is_some_and(|was| was.text != script.text) {
            "its first changed line"
        } else {
            "the whole file"
        };
        let message = format!("the hook script {} {fate}", quoted(&path));
        push("script", &path, risk, message, vec![Cause::new(in_new, &source, text.into(), None)]);
    }
}

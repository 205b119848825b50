//! The files of other agents in the user's home folder that ambit does not import, and what to do about each.

use std::path::{Path, PathBuf};

use ambit_config::import::read_text;
use serde_json::Value;

use crate::paths::short;

const CODEX: [(&str, &str); 3] = [("AGENTS.md", "AGENTS.md"), ("skills", "skills"), ("prompts", "commands")];
const CLAUDE: [(&str, &str); 3] =
    [("CLAUDE.md", "AGENTS.md"), ("skills", "skills"), ("commands", "commands")];

/// Each such file or folder, with a sentence for each thing in it that is left out.
pub(super) fn left_out(codex: &Path, claude: &Path, state: &Path) -> Vec<(PathBuf, Vec<String>)> {
    let rules = entries(&codex.join("rules")).map(|path| (of_rules(&path), path));
    let settings = claude.join("settings.json");
    let mut found: Vec<_> = rules.chain([(of_settings(&settings), settings)]).collect();
    for (home, names) in [(codex, CODEX), (claude, CLAUDE)] {
        for (theirs, ours) in names.map(|(theirs, ours)| (home.join(theirs), state.join(ours))) {
            let (from, to) = (short(&theirs), short(&ours));
            let command = match () {
                () if entries(&theirs).next().is_some() => format!("cp -RLn {from}/. {to}"),
                () if text(&theirs).trim().is_empty() || text(&ours).contains(&text(&theirs)) => continue,
                () => format!("cat {from} >> {to}"),
            };
            found.push((vec![format!("{from}, which ambit does not read. To use it: {command}")], theirs));
        }
    }
    found.into_iter().filter(|(notes, _)| !notes.is_empty()).map(|(notes, path)| (path, notes)).collect()
}

/// What a folder holds, in order. Codex keeps its built-in skills under a hidden name.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let shown = all.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.map(|entry| entry.path()).collect::<std::collections::BTreeSet<_>>().into_iter()
}

fn text(path: &Path) -> String {
    path.is_file().then(|| read_text(path).ok()).flatten().flatten().unwrap_or_default()
}

/// Names each rule that restricts Codex. The rest only spare it a question, and may quote whole commands.
fn of_rules(path: &Path) -> Vec<String> {
    let (name, text) = (short(path), text(path));
    let code: String =
        text.lines().filter(|line| !line.trim_start().starts_with('#')).map(str::trim).collect();
    let mut notes = Vec::new();
    for rule in code.split("prefix_rule(").skip(1) {
        let rule = rule.replace('\'', "\"").replace(" = ", "=");
        let is_given = |(theirs, _): &(&str, &str)| rule.contains(&format!("decision=\"{theirs}\""));
        let Some((_, ours)) = [("forbidden", "forbid"), ("prompt", "ask")].into_iter().find(is_given) else {
            continue;
        };
        let pattern =
            rule.split_once("pattern=").and_then(|(_, rest)| rest.split('=').next()?.rsplit_once(']'));
        let words: Vec<_> = pattern.unwrap_or_default().0.split('"').skip(1).step_by(2).collect();
        notes.push(format!(
            "the rule for `{}` in {name}. It is not in force; add a [[rule]] with that `command` and \
             `decision = \"{ours}\"` to your policy",
            words.join(" ")
        ));
    }
    if notes.is_empty() && !code.is_empty() {
        notes.push(format!("{name}, since commands run in the sandbox and need no rule to allow them"));
    }
    notes
}

fn of_settings(path: &Path) -> Vec<String> {
    let (name, text) = (short(path), text(path));
    let settings: Value = serde_json::from_str(&text).unwrap_or_default();
    let denies = settings["permissions"]["deny"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let advice = "It is not in force; copy it to .claude/settings.local.json, and run `ambit import` again";
    let denies = denies.map(|entry| format!("the deny `{entry}` in {name}. {advice}"));
    let rest = (!matches!(text.trim(), "" | "{}")).then(|| format!("{name}, which ambit does not read"));
    rest.into_iter().chain(denies).collect()
}

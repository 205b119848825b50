//! JSON and SARIF.

use std::collections::BTreeMap;

use ambit_policy::Source;
use ambit_policy::model::File;
use serde_json::{Value, json};

use super::grouped::edits;
use super::sentence::{Between, sentence, side};
use super::{plain, printable};
use crate::{Cause, Change, Effect, Finding, LINTS, Risk};

pub fn changes_json(changes: &[Change], between: Between) -> Value {
    let list =
        |wider| changes.iter().filter(move |change| change.wider == wider).map(|c| change_json(c, between));
    let (widenings, narrowings): (Vec<Value>, Vec<Value>) = (list(true).collect(), list(false).collect());
    // The place of each change in its own list, by which an edit refers to it.
    let (mut places, mut counts) = (BTreeMap::new(), [0, 0]);
    for change in changes {
        places.insert(std::ptr::from_ref(change), counts[usize::from(change.wider)]);
        counts[usize::from(change.wider)] += 1;
    }
    let edits = edits(changes).into_iter().map(|edit| {
        let (first, brief) = (edit.riskiest(), edit.brief(between, plain));
        json!({
            "wider": first.wider,
            "risk": first.risk().name(),
            "messages": brief.sentences.iter().map(|(sentence, _)| sentence.as_str()).collect::<Value>(),
            "sources": brief.lines.iter().map(|(cause, _)| cause_json(cause, between)).collect::<Value>(),
            "changes": edit.changes().map(|change| places[&std::ptr::from_ref(change)]).collect::<Vec<usize>>(),
        })
    });
    let (wider, edits) = (!widenings.is_empty(), edits.collect::<Value>());
    json!({ "version": 1, "wider": wider, "edits": edits, "widenings": widenings, "narrowings": narrowings })
}

fn cause_json(cause: &Cause, between: Between) -> Value {
    let Cause { source: Source { file, line, column }, text, rule, why, .. } = cause;
    let side = side(cause, between);
    json!({ "file": &**file, "line": line, "column": column, "side": side, "text": text, "rule": rule, "why": why })
}

fn change_json(change: &Change, between: Between) -> Value {
    let ordered = |tighter: Value, looser: Value| {
        let (old, new) = if change.wider { (tighter, looser) } else { (looser, tighter) };
        json!({ "old": old, "new": new })
    };
    let mut value = match &change.effect {
        Effect::Setting(setting) => json!({ "target": setting.target }),
        Effect::Set(name, value) | Effect::Unset(name, value) => json!({ "target": name, "value": value }),
        Effect::Decision(tighter, looser) => ordered(tighter.name().into(), looser.name().into()),
        Effect::Limit(limit, tighter, looser) => {
            let mut value =
                ordered(limit.show(*tighter).into(), looser.map(|amount| limit.show(amount)).into());
            value["target"] = limit.name().into();
            value
        }
        other => other.target().map_or(Value::Null, |target| {
            json!({ "target": target.shown, "when": target.conditions.iter().cloned().collect::<BTreeMap<_, _>>() })
        }),
    };
    if let Effect::Secret(_, secret) = &change.effect {
        value["secret"] = secret.to_string().into();
    }
    value["kind"] = kind(&change.effect).into();
    value["message"] = sentence(change, between, plain).into();
    value["tool"] = (!change.in_base).then_some(&*change.call.tool).into();
    value["command"] = (!change.call.words.is_empty()).then(|| change.call.words.clone()).into();
    value["risk"] = change.risk().name().into();
    value["sources"] = change.causes.iter().map(|cause| cause_json(cause, between)).collect();
    value
}

/// The findings, waived ones included.
pub fn findings_json(findings: &[Finding]) -> Value {
    let each = findings.iter().map(|Finding { lint, source, diagnostic, waived }| {
        json!({
            "file": &*source.file, "line": source.line, "column": source.column,
            "lint": lint, "message": diagnostic.message, "help": diagnostic.help, "waived": waived.as_ref().map(|reason| &reason.value),
        })
    });
    each.collect()
}

pub(super) fn kind(effect: &Effect) -> &'static str {
    match effect {
        Effect::Access(right, _) => right.words().0,
        Effect::Secret(..) => "secret",
        Effect::Set(..) => "set",
        Effect::Unset(..) => "unset",
        Effect::Decision(..) => "decision",
        Effect::Limit(..) => "limit",
        Effect::Workspace(_) => "workspace",
        Effect::Setting(setting) => setting.kind,
    }
}

/// Results for [`sarif`], one for each edit and finding. One whose lines are not in the checkout is placed at the top of `file`.
pub fn sarif_results(changes: &[Change], between: Between, findings: &[Finding], file: &str) -> Vec<Value> {
    let top = Source { file: file.into(), line: 1, column: 1 };
    let in_checkout = |source: &&Source| !File::is_built_in(&source.file);
    let changes = edits(changes).into_iter().map(|edit| {
        let (change, brief) = (edit.riskiest(), edit.brief(between, plain));
        let (rule, level) = match (between, change.wider) {
            (Between::CeilingAndPolicy, _) => ("above-ceiling", "error"),
            (_, true) => ("widening", "warning"),
            (_, false) => ("narrowing", "note"),
        };
        let causes = || brief.lines.iter().map(|(cause, _)| cause);
        let lines: Vec<_> =
            causes().map(|c| format!("{} {}: {}", side(c, between), c.source, c.text)).collect();
        let mut sentences: Vec<String> =
            brief.sentences.iter().map(|(sentence, _)| sentence.clone()).collect();
        sentences.extend((brief.folded > 0).then(|| format!("and {} more", brief.folded)));
        let text = format!("{} ({})", sentences.join("; "), lines.join("; "));
        let source = causes().filter(|cause| cause.in_new).map(|cause| &cause.source).find(in_checkout);
        // A line that was removed from the config or a script has no place left, but its file is still the one.
        let removed = matches!(change.effect, Effect::Setting(_)).then(|| Source {
            line: 1,
            column: 1,
            ..change.causes[0].source.clone()
        });
        let mut result = result(rule, level, &text, source.or(removed.as_ref()).unwrap_or(&top));
        result["rank"] = match change.risk() {
            _ if !change.wider => 0,
            Risk::Low => 20,
            Risk::Medium => 50,
            Risk::High => 90,
        }
        .into();
        result["properties"]["changes"] =
            edit.changes().map(|change| sentence(change, between, plain)).collect();
        result
    });
    let findings = findings.iter().filter(|finding| finding.waived.is_none()).map(|finding| {
        let source = Some(&finding.source).filter(in_checkout).unwrap_or(&top);
        result(finding.lint, "warning", &finding.diagnostic.message, source)
    });
    changes.chain(findings).collect()
}

/// A SARIF 2.1.0 log.
pub fn sarif(results: Vec<Value>) -> Value {
    let comparisons = [
        ("widening", "The policy allows something that it did not"),
        ("narrowing", "The policy no longer allows something"),
        ("above-ceiling", "The policy allows something that the ceiling does not"),
    ];
    let rule = |(id, text): &(&str, &str)| json!({ "id": id, "shortDescription": { "text": text } });
    let rules = comparisons.iter().chain(LINTS).map(rule);
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "ambit", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>() } },
            "columnKind": "unicodeCodePoints",
            "results": results,
        }],
    })
}

fn result(rule: &str, level: &str, text: &str, source: &Source) -> Value {
    // In a SARIF message, brackets make a link and braces a placeholder.
    let text = printable(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    let text = text.replace('{', "{{").replace('}', "}}");
    let encoded = |byte: u8| {
        let is_plain = byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
        if is_plain { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    };
    let scheme = if source.file.starts_with('/') { "file://" } else { "" };
    json!({
        "ruleId": rule,
        "level": level,
        "message": { "text": text },
        "locations": [{ "physicalLocation": {
            "artifactLocation": { "uri": scheme.to_owned() + &source.file.bytes().map(encoded).collect::<String>() },
            "region": { "startLine": source.line, "startColumn": source.column },
        } }],
    })
}

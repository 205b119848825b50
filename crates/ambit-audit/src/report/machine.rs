//! JSON and SARIF.

use std::collections::BTreeMap;

use ambit_policy::Source;
use ambit_policy::model::File;
use serde_json::{Value, json};

use super::sentence::{Between, sentence, side};
use super::{plain, printable};
use crate::{Cause, Change, Effect, Finding, LINTS};

pub fn changes_json(changes: &[Change], between: Between) -> Value {
    let list =
        |wider| changes.iter().filter(move |change| change.wider == wider).map(|c| change_json(c, between));
    let (widenings, narrowings): (Vec<Value>, Vec<Value>) = (list(true).collect(), list(false).collect());
    json!({ "version": 1, "wider": !widenings.is_empty(), "widenings": widenings, "narrowings": narrowings })
}

fn change_json(change: &Change, between: Between) -> Value {
    let ordered = |tighter: Value, looser: Value| {
        let (old, new) = if change.wider { (tighter, looser) } else { (looser, tighter) };
        json!({ "old": old, "new": new })
    };
    let mut value = match &change.effect {
        Effect::Set(name, value) => json!({ "target": name, "value": value }),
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
    let cause = |cause: &Cause| {
        let Cause { source: Source { file, line, column }, text, rule, why, .. } = cause;
        let side = side(cause, between);
        json!({ "file": &**file, "line": line, "column": column, "side": side, "text": text, "rule": rule, "why": why })
    };
    value["sources"] = change.causes.iter().map(cause).collect();
    value
}

/// The findings, waived ones included.
pub fn findings_json(findings: &[Finding]) -> Value {
    let each = findings.iter().map(|Finding { lint, source, diagnostic, waived }| {
        json!({
            "file": &*source.file, "line": source.line, "column": source.column,
            "lint": lint, "message": diagnostic.message, "help": diagnostic.help, "waived": waived,
        })
    });
    each.collect()
}

fn kind(effect: &Effect) -> &'static str {
    match effect {
        Effect::Access(right, _) => right.words().0,
        Effect::Secret(..) => "secret",
        Effect::Set(..) => "set",
        Effect::Decision(..) => "decision",
        Effect::Limit(..) => "limit",
        Effect::Workspace(_) => "workspace",
    }
}

/// Results for [`sarif`]. One whose lines are not in the checkout is placed at the top of `file`.
pub fn sarif_results(changes: &[Change], between: Between, findings: &[Finding], file: &str) -> Vec<Value> {
    let top = Source { file: file.into(), line: 1, column: 1 };
    let in_checkout = |source: &&Source| !File::is_built_in(&source.file);
    let changes = changes.iter().map(|change| {
        let (rule, level) = match (between, change.wider) {
            (Between::CeilingAndPolicy, _) => ("above-ceiling", "error"),
            (_, true) => ("widening", "warning"),
            (_, false) => ("narrowing", "note"),
        };
        let lines = change.causes.iter().map(|c| format!("{} {}: {}", side(c, between), c.source, c.text));
        let text = format!("{} ({})", sentence(change, between, plain), lines.collect::<Vec<_>>().join("; "));
        let source =
            change.causes.iter().filter(|cause| cause.in_new).map(|cause| &cause.source).find(in_checkout);
        result(rule, level, &text, source.unwrap_or(&top))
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

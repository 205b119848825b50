//! Any two lines as patterns of each kind. What parses reads back the same, and the solver agrees with
//! `Pattern::covers` wherever that claims containment.

use ambit_policy::Policy;
use ambit_policy::model::{Key, Probe};

fn policy(key: &str, pattern: &str) -> Option<Policy> {
    let escaped: String = pattern.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
    Policy::parse("p", &format!("{key} = \"{escaped}\"")).inspect_err(|error| drop(error.to_string())).ok()
}

pub fn check(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let (first, second) = text.split_once('\n').unwrap_or((text, text));
    let _ = first.parse::<Probe>();
    for key in ["limits.timeout", "limits.memory", "env.set.A", "[[rule]]\ncommand"] {
        policy(key, first);
    }
    for key in [Key::Read, Key::Connect, Key::Pass] {
        let parse = |text: &str| {
            let policy = policy(&key.to_string(), text)?;
            let pattern = policy.base().list(key).entries().next()?.value.clone();
            Some((policy, pattern))
        };
        let Some((old, wide)) = parse(first) else { continue };
        // The shown form may be longer than the limit, or end in a space, which is trimmed.
        let shown = wide.to_string();
        if shown.len() <= 1024 && shown.trim() == shown {
            assert_eq!(parse(&shown).map(|(_, again)| again).as_ref(), Some(&wide));
        }
        let Some((new, narrow)) = parse(second) else { continue };
        if let Ok(changes) = ambit_audit::widenings(&old, &new) {
            assert!(changes.is_empty() || !wide.covers(&narrow), "{wide} covers {narrow}, but {changes:?}");
        }
    }
}

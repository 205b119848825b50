//! Turns the `permissions.deny` entries of Claude Code into lines of a policy.

use ambit_audit::{add_rule, quote};
use ambit_config::import::with_settings;
use ambit_policy::{Policy, SHELL_TOOL};
use serde_json::{Value, json};

const WHY: &str = "Denied in .claude/settings.json";

/// What a policy says in place of one entry.
enum Denial {
    /// A pattern for a list of the base, such as `fs.deny`.
    Listed([&'static str; 2], String),
    /// A `forbid` rule for a tool, or for some of its commands.
    Forbidden(String, Option<String>),
}

/// The policy `text` with each of `entries` that it lacks.
pub(super) fn with_denies(
    mut text: String,
    entries: &Value,
    left_out: &mut Vec<String>,
) -> Result<String, String> {
    for entry in entries.as_array().map_or(std::slice::from_ref(entries), Vec::as_slice) {
        let entry = entry.as_str().map_or_else(|| entry.to_string(), |entry| entry.trim().into());
        match translate(&entry).ok_or("a policy has nothing like it".into()).and_then(|it| it.checked(&entry))
        {
            Ok(denial) if denial.is_in(&text, &entry) => {}
            Ok(denial) => text = denial.added_to(&text, &entry)?,
            Err(why) => left_out.push(format!("`{entry}`, since {why}. It is not in force")),
        }
    }
    Ok(text)
}

impl Denial {
    /// Fails if a policy would refuse it. It is tried alone, so that one such entry does not cost the others.
    fn checked(self, entry: &str) -> Result<Self, String> {
        let alone = Policy::parse("import", &self.added_to("", entry)?);
        alone.map(|_| self).map_err(|_| "a policy cannot spell that pattern".into())
    }

    fn is_in(&self, text: &str, entry: &str) -> bool {
        match self {
            Self::Listed(key, pattern) => ambit_config::import::list_has(text, key, pattern),
            Self::Forbidden(..) => text.lines().any(|line| line == format!("name = {}", quote(entry))),
        }
    }

    fn added_to(&self, text: &str, entry: &str) -> Result<String, String> {
        match self {
            Self::Listed(key, pattern) => {
                with_settings(text, &[(key.map(String::from).into(), json!([pattern]))])
            }
            Self::Forbidden(tool, command) => {
                let subject = match command {
                    Some(command) => format!("command = [{}]", quote(command)),
                    None => format!("tool = {}", quote(tool)),
                };
                let (name, why) = (quote(entry), quote(WHY));
                Ok(add_rule(
                    text,
                    &format!("[[rule]]\nname = {name}\nwhy = {why}\n{subject}\ndecision = \"forbid\"\n"),
                ))
            }
        }
    }
}

fn translate(entry: &str) -> Option<Denial> {
    let (tool, pattern) = match entry.split_once('(') {
        Some((tool, rest)) => (tool, Some(rest.strip_suffix(')')?.trim()).filter(|pattern| *pattern != "*")),
        None => (entry, None),
    };
    let forbid = |tool: &str| Denial::Forbidden(tool.into(), None);
    // In a policy a leading `!` makes an exception, which would lift a deny and not add one.
    pattern.is_none_or(|pattern| !pattern.starts_with('!')).then_some(())?;
    Some(match (tool, pattern) {
        ("Read", Some(pattern)) => Denial::Listed(["fs", "deny"], path(pattern)?),
        ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", Some(pattern)) => {
            Denial::Listed(["fs", "deny_write"], path(pattern)?)
        }
        ("WebFetch", Some(pattern)) => Denial::Listed(
            ["net", "deny"],
            pattern.strip_prefix("domain:").filter(|host| !host.starts_with('!'))?.into(),
        ),
        ("Bash", Some(pattern)) => {
            // A rule matches leading words, so it covers whatever follows them without a wildcard.
            let words = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *")).unwrap_or(pattern);
            // A star between words stands for any number of them.
            Denial::Forbidden(SHELL_TOOL.into(), Some(words.trim().replace(" * ", " ** ")))
        }
        ("Bash", None) => forbid(SHELL_TOOL),
        ("Read", None) => forbid("read_file"),
        ("Edit" | "Write" | "MultiEdit", None) => forbid("apply_patch"),
        ("WebFetch", None) => forbid("web_fetch"),
        ("WebSearch", None) => forbid("web_search"),
        ("Task" | "Agent", None) => forbid("delegate"),
        (tool, None) if tool.strip_prefix("mcp__")?.contains("__") || tool.ends_with('*') => forbid(tool),
        (server, None) => forbid(&format!("{server}__*")),
        _ => return None,
    })
}

/// Claude Code's patterns are those of .gitignore, where `/` is the project and `//` is the root.
fn path(pattern: &str) -> Option<String> {
    // A policy would take these literally, and so deny less than was meant.
    (!pattern.is_empty() && !pattern.contains(['?', '[', '$'])).then_some(())?;
    let pattern = pattern.strip_suffix("/**").filter(|rest| !rest.trim_matches('/').is_empty()).map_or(
        pattern.into(),
        |rest| {
            if rest.contains('/') { rest.to_owned() } else { format!("./{rest}") }
        },
    );
    Some(match pattern.trim_end_matches('/') {
        absolute if absolute.starts_with("//") => absolute[1..].into(),
        home if home == "./~" || home == "~" => "~".into(),
        anywhere if !anywhere.contains('/') => format!("**/{anywhere}"),
        other => {
            let inside = other.strip_prefix("./").or(other.strip_prefix('/'));
            inside.map_or(other.into(), |inside| {
                if inside.starts_with(['!', '~']) { format!("$WORKSPACE/{inside}") } else { inside.into() }
            })
        }
    })
}

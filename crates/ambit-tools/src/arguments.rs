//! Reads a call's arguments. Unambiguous mistakes are accepted, and an error says exactly what to correct.

use std::path::{Path, PathBuf};

use ambit_protocol::{CallKind, ToolCall, clip};
use ambit_shell::quote;
use serde_json::{Map, Value};

use crate::change::Change;
use crate::helper::expand;
use crate::specs::{APPLY_PATCH, EXEC_COMMAND, READ};

/// The error of each method is a message for the model.
pub(crate) struct Arguments(pub Map<String, Value>);

impl Arguments {
    pub fn parse(call: &ToolCall) -> Result<Self, String> {
        let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let name = &call.name;
        match serde_json::from_str(text) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            // Some small models encode the object twice.
            Ok(Value::String(inner)) if inner.starts_with('{') => {
                Self::parse(&ToolCall { arguments: inner, ..call.clone() })
            }
            Ok(_) => Err(format!("The arguments of {name} must be one JSON object. Call it again.")),
            Err(error) => Err(format!("The arguments of {name} are not valid JSON: {error}. Call it again.")),
        }
    }

    /// The value under the first of `names` that has one. Later names are those that other agents use.
    pub fn get(&self, names: &[&str]) -> Option<&Value> {
        names.iter().find_map(|name| self.0.get(*name).filter(|value| !value.is_null()))
    }

    pub fn text(&self, names: &[&str]) -> Result<Option<&str>, String> {
        self.get(names)
            .map(|value| value.as_str().ok_or_else(|| wrong(names[0], "a string", value)))
            .transpose()
    }

    pub fn required_text(&self, names: &[&str]) -> Result<&str, String> {
        self.text(names)?.ok_or_else(|| missing(names[0]))
    }

    /// A number that is not negative, also if it is written as `5.0` or `"5"`.
    pub fn count(&self, name: &str) -> Result<Option<u64>, String> {
        let read = |value: &Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let count = number.filter(|number| *number >= 0.0).map(|number| number as u64);
            count.ok_or_else(|| wrong(name, "a number, 0 or more", value))
        };
        self.get(&[name]).map(read).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool, String> {
        self.get(&[name]).map_or(Ok(false), |value| {
            let flag = value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok());
            flag.ok_or_else(|| wrong(name, "true or false", value))
        })
    }

    /// The folder that a script starts in.
    pub fn folder(&self, cwd: &Path) -> Result<PathBuf, String> {
        Ok(cwd.join(expand(self.text(&["workdir", "cwd"])?.unwrap_or_default())).components().collect())
    }

    /// The script of `exec_command`, also if it comes as a list of words.
    pub fn script(&self) -> Result<String, String> {
        let value = self.get(&["cmd", "command"]).ok_or_else(|| missing("cmd"))?;
        let words: Option<Vec<&str>> = match value {
            Value::Array(words) => words.iter().map(Value::as_str).collect(),
            other => other.as_str().map(|script| vec![script]),
        };
        let script = match &words.ok_or_else(|| wrong("cmd", "a string", value))?[..] {
            [script] | ["bash" | "sh", "-c" | "-lc", script] => (*script).to_owned(),
            words => words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
        };
        match script.trim() {
            "" => Err("`cmd` is empty. Give the command to run.".into()),
            _ if script.contains('\0') => {
                Err("`cmd` holds a NUL character. Write it as $'\\0' or with printf.".into())
            }
            _ => Ok(script),
        }
    }
}

/// A call's arguments as its tool reads them. A script or a patch is in `command`, however it was given.
pub fn arguments_of(call: &ToolCall) -> Result<Map<String, Value>, String> {
    if call.name == APPLY_PATCH {
        return Ok(Map::from_iter([("command".into(), patch_text(call)?.into())]));
    }
    let mut arguments = Arguments::parse(call)?;
    if call.name == EXEC_COMMAND {
        let script = arguments.script()?;
        arguments.0.extend(["cmd", "command"].map(|name| (name.into(), script.as_str().into())));
    } else if let Some(change) = Change::of(call) {
        arguments.0.insert("command".into(), change?.into_patch().into());
    } else if call.name == READ {
        let path = arguments.required_text(&["path", "file_path"])?.to_owned();
        arguments.0.extend(["path", "file_path"].map(|name| (name.into(), path.as_str().into())));
    }
    Ok(arguments.0)
}

/// The patch of an `apply_patch` call, in whichever form it came.
pub(crate) fn patch_text(call: &ToolCall) -> Result<String, String> {
    let start = call.arguments.trim_start();
    if start.starts_with("***") || (call.form == CallKind::Custom && !start.starts_with('{')) {
        return Ok(call.arguments.clone());
    }
    Arguments::parse(call)?.required_text(&["input", "patch"]).map(String::from)
}

pub(crate) fn missing(name: &str) -> String {
    format!("The argument `{name}` is missing. Call the tool again with it.")
}

fn wrong(name: &str, kind: &str, found: &Value) -> String {
    format!("The argument `{name}` must be {kind}, not {}.", clip(&found.to_string(), 80))
}

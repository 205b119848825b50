//! Checks one source of settings against the key table.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::keys::{self, Accepts, KeySpec};
use crate::origin::dotted;
use crate::text::{self, Lines};
use crate::{ConfigError, Origin, codex};

/// Values by their full key. No key is a prefix of another.
pub(crate) type Values = BTreeMap<Vec<String>, ConfigValue>;

/// The key in [`Values`] for a dotted name.
pub(crate) fn key(name: &str) -> Vec<String> {
    name.split('.').map(str::to_owned).collect()
}

#[derive(Debug, Clone)]
pub(crate) struct ConfigValue {
    pub value: Value,
    pub origin: Origin,
}

impl ConfigValue {
    pub fn new(value: impl Into<Value>, origin: Origin) -> Self {
        Self { value: value.into(), origin }
    }
}

#[derive(Default)]
pub(crate) struct ConfigLayer {
    pub settings: Values,
    /// The keys that ambit ignores, each with advice where there is some.
    pub unused: Vec<(String, Origin)>,
    pub notes: Vec<String>,
    /// The top-level keys, including those of empty tables.
    pub names: Vec<String>,
}

pub(crate) struct LayerOrigin<'a> {
    pub origin: Origin,
    /// Relative paths start here.
    pub folder: &'a Path,
    pub home: &'a Path,
}

impl ConfigLayer {
    pub fn parse(text: &str, source: &LayerOrigin<'_>) -> Result<Self, ConfigError> {
        Self::parse_keys(text, source, keys::TOP)
    }

    /// Parses the bytes of the file at `path`, whose top-level keys must be in `top`.
    pub fn parse_file(path: &Path, bytes: &[u8], home: &Path, top: &[KeySpec]) -> Result<Self, ConfigError> {
        let source =
            LayerOrigin { origin: Origin::File(path.into()), folder: path.parent().unwrap_or(path), home };
        Self::parse_keys(&text::decode(path, bytes)?, &source, top)
    }

    fn parse_keys(text: &str, source: &LayerOrigin<'_>, top: &[KeySpec]) -> Result<Self, ConfigError> {
        let lines = Lines::new(text);
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let cause = paste_error(lines.line_at(at)).unwrap_or(error.message()).trim().replace('\n', "; ");
            lines.origin(&source.origin, at).error(format!("not valid TOML: {cause}"))
        })?;
        let mut reader = LayerReader { source, lines, path: Vec::new(), layer: Self::default() };
        // Check the version first, because any other error in a newer file would mislead.
        if let Some(version) = table.get_ref().get("version")
            && whole(version.get_ref()).is_some_and(|version| version > keys::VERSION)
        {
            return Err(reader.origin(version).error("this file is for a newer ambit; upgrade to read it"));
        }
        reader.table(table.get_ref(), top)?;
        reader.layer.names = table.get_ref().keys().map(|name| name.get_ref().to_string()).collect();
        reader.layer.translate_codex();
        Ok(reader.layer)
    }

    /// Rewrites Codex's keys and values as ambit's. This runs on each layer, so that merging compares like with like.
    pub fn translate_codex(&mut self) {
        if let Some(ConfigValue { value, origin }) = self.settings.get(&key("sandbox_mode"))
            && value == "danger-full-access"
        {
            self.notes.push(format!(
                "{origin}: the sandbox cannot be switched off, so `danger-full-access` means `workspace-write`; to \
                 allow more, write a policy (`ambit policy init`)"
            ));
        }
        if let Some(setting) = self.settings.get_mut(&key("approval_policy"))
            && setting.value != "never"
        {
            setting.value = Value::from("on-request");
        }
        if let Some(setting) = self.settings.remove(&key("openai_base_url")) {
            self.settings.entry(key("model_providers.openai.base_url")).or_insert(setting);
        }
    }
}

/// Diagnoses the characters that pasting from a web page or a chat leaves in a line. They are hard to see, and the
/// parser's own message would point elsewhere.
fn paste_error(line: &str) -> Option<&'static str> {
    let is_odd_space = |c: char| !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200B}' | '\u{FEFF}');
    if line.trim_start().starts_with("```") {
        Some("this line is a Markdown code fence; remove it")
    } else if line.contains(['\u{201C}', '\u{201D}', '\u{2018}', '\u{2019}']) {
        Some("this line has curly quotes; type straight ones")
    } else if line.contains(is_odd_space) {
        Some("this line has a no-break or invisible space; type the line again")
    } else {
        None
    }
}

struct LayerReader<'a> {
    source: &'a LayerOrigin<'a>,
    lines: Lines<'a>,
    path: Vec<String>,
    layer: ConfigLayer,
}

impl LayerReader<'_> {
    fn origin<T>(&self, at: &Spanned<T>) -> Origin {
        self.lines.origin(&self.source.origin, at.span().start)
    }

    fn table(&mut self, table: &DeTable<'_>, keys: &[KeySpec]) -> Result<(), ConfigError> {
        for (name, value) in table {
            match keys.iter().find(|key| key.name == name.get_ref()) {
                Some(key) => self.member(name.get_ref(), value, key.kind)?,
                None => self.unknown(name.get_ref(), self.origin(name), keys)?,
            }
        }
        Ok(())
    }

    /// A likely typo is an error, because ignoring `polcy = "strict"` would widen the run's permissions. Any other
    /// key gets only a warning, because it may be one that Codex has added.
    fn unknown(&mut self, name: &str, origin: Origin, keys: &[KeySpec]) -> Result<(), ConfigError> {
        let path = [&self.path[..], &[name.to_owned()]].concat();
        let key = dotted(&path);
        if !codex::UNUSED.contains(&name) && name != "web_search" {
            if key == "profile" {
                let advice = "put the profile in NAME.config.toml and pass `--profile NAME`";
                return Err(origin.error(format!("`profile` is not read; {advice}")));
            } else if keys::TOP.iter().any(|top| top.name == name) {
                return Err(origin
                    .error(format!("unknown key `{key}`; move `{name}` above the first `[table]` line")));
            } else if let Some(near) = nearest(name, keys.iter().map(|key| key.name)) {
                return Err(origin.error(format!("unknown key `{key}`; did you mean `{near}`?")));
            }
        }
        if codex::restricts(&path) {
            let note = "is not read, so any restriction in it is not in force; use `policy`, or `ask` and `forbid` rules";
            self.layer.notes.push(format!("{origin}: `{key}` {note}"));
        }
        let advice = codex::advice(name).map(|advice| format!(" ({advice})")).unwrap_or_default();
        self.layer.unused.push((format!("`{key}`{advice}"), origin));
        Ok(())
    }

    fn member(&mut self, name: &str, value: &Spanned<DeValue<'_>>, kind: Accepts) -> Result<(), ConfigError> {
        let origin = self.origin(value);
        self.path.push(name.to_owned());
        match (kind, value.get_ref()) {
            (Accepts::Table(keys), DeValue::Table(table)) => self.table(table, keys)?,
            (Accepts::Map(inner), DeValue::Table(table)) => {
                table.iter().try_for_each(|(name, value)| self.member(name.get_ref(), value, *inner))?
            }
            (Accepts::List(inner), DeValue::Array(_) | DeValue::Table(_)) => {
                let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |list| &list[..]);
                for (index, item) in items.iter().enumerate() {
                    self.member(&(index + 1).to_string(), item, *inner)?;
                }
            }
            // Older versions of Codex took other kinds of value here, and a switch can grant nothing.
            (_, DeValue::Table(_) | DeValue::Boolean(_)) if self.path == ["web_search"] => {
                self.layer.unused.push(("`web_search` (use `net.search` in a policy)".into(), origin));
            }
            (_, DeValue::Table(_)) if self.path == ["approval_policy"] => {
                let key = "`approval_policy.granular` (use `ask` rules in a policy)";
                self.layer.unused.push((key.into(), origin));
            }
            (_, leaf) => {
                let mistyped = |wanted| origin.error(format!("`{}` must be {wanted}", dotted(&self.path)));
                let value = self.leaf(leaf, kind).map_err(mistyped)?;
                self.layer.settings.insert(self.path.clone(), ConfigValue { value, origin });
            }
        }
        self.path.pop();
        Ok(())
    }

    /// The normalised value, or a description of what was expected.
    fn leaf(&self, value: &DeValue<'_>, kind: Accepts) -> Result<Value, String> {
        let text = || value.as_str().ok_or("a string, in quotes");
        Ok(match kind {
            Accepts::Text => text()?.into(),
            Accepts::Secret => scalar(value).ok_or("a string, in quotes")?.into(),
            Accepts::Url => url(text()?).ok_or("an address that starts with http:// or https://")?.into(),
            Accepts::Path => self.absolute(text()?).into(),
            Accepts::Policy => match text()? {
                path if path.contains('/') || path.ends_with(".toml") => self.absolute(path).into(),
                name => name.into(),
            },
            Accepts::Choice(choices) => choice(value.as_str().unwrap_or_default(), choices)?.into(),
            Accepts::Texts => match value {
                DeValue::Array(list) => list.iter().map(|item| scalar(item.get_ref())).collect(),
                one => one.as_str().map(|one| vec![one.to_owned()]),
            }
            .ok_or("a list of strings")?
            .into(),
            Accepts::Flag => value.as_bool().ok_or("true or false, without quotes")?.into(),
            Accepts::Count => whole(value).ok_or("a whole number from 0, without quotes")?.into(),
            Accepts::Positive => {
                whole(value).filter(|n| *n > 0).ok_or("a whole number from 1, without quotes")?.into()
            }
            Accepts::Number => number(value).ok_or("a number from 0 to a billion, without quotes")?.into(),
            Accepts::List(_) => return Err("a list of tables".into()),
            Accepts::Table(_) | Accepts::Map(_) => return Err("a table".into()),
        })
    }

    fn absolute(&self, path: &str) -> String {
        let path = match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.source.home.join(rest),
            Err(_) => self.source.folder.join(path),
        };
        path.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
    }
}

/// A string, or another scalar written where a string belongs, as in `PORT = 8080`.
fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Datetime(date) => Some(date.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

fn whole(value: &DeValue<'_>) -> Option<u64> {
    let integer = value.as_integer()?;
    i64::from_str_radix(integer.as_str(), integer.radix()).ok()?.try_into().ok()
}

fn number(value: &DeValue<'_>) -> Option<f64> {
    let number = match value.as_float() {
        Some(float) => float.as_str().parse().ok()?,
        None => whole(value)? as f64,
    };
    (0.0..=1e9).contains(&number).then_some(number)
}

fn url(text: &str) -> Option<&str> {
    let (scheme, rest) = text.trim().split_once("://")?;
    let known = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    (known && !rest.is_empty()).then_some(text.trim())
}

fn choice(text: &str, choices: &[&'static str]) -> Result<&'static str, String> {
    let clean = text.trim().to_lowercase().replace('_', "-");
    choices.iter().copied().find(|choice| *choice == clean).ok_or_else(|| {
        let hint = nearest(text, choices.iter().copied()).map(|near| format!("; did you mean \"{near}\"?"));
        format!("one of \"{}\"{}", choices.join("\", \""), hint.unwrap_or_default())
    })
}

fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.trim().to_lowercase().replace(['-', ' '], "_");
    let names = names.filter(|name| name.len().abs_diff(typed.len()) <= 2);
    let (distance, name) =
        names.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name)).min()?;
    (distance <= if name.len() < 6 { 1 } else { 2 }).then_some(name)
}

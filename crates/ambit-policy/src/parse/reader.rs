//! Reads typed values from TOML, each with its position. Errors are collected, so that one run reports several.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{invalid, suggestion};
use crate::{Clause, Diagnostic, Error, Source, Sourced};

/// Further errors are likely to be of the same kind, so they are dropped.
const MAX_FAULTS: usize = 20;

pub type Value<'a> = Spanned<DeValue<'a>>;
type ReadTable<T> = fn(&TomlReader<'_>, &DeTable<'_>, Source) -> T;

/// Reads one string of a policy.
pub trait Parse<T>: Fn(&str) -> Result<T, Diagnostic> {}
impl<T, F: Fn(&str) -> Result<T, Diagnostic>> Parse<T> for F {}

pub struct TomlReader<'a> {
    file: Arc<str>,
    text: &'a str,
    line_starts: Vec<usize>,
    /// The last offset looked up and its column. Without this, a file on one long line would take quadratic time.
    latest: Cell<(usize, usize)>,
    faults: RefCell<Vec<Diagnostic>>,
}

impl<'a> TomlReader<'a> {
    pub fn new(file: Arc<str>, text: &'a str) -> Self {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file, text, line_starts, latest: Cell::new((0, 1)), faults: RefCell::default() }
    }

    /// Returns `value`, unless an error was recorded.
    pub fn finish<T>(self, value: T) -> Result<T, Error> {
        let mut faults = self.faults.into_inner();
        faults.sort_by(|a, b| a.source.cmp(&b.source));
        if faults.is_empty() { Ok(value) } else { Err(Error { diagnostics: faults }) }
    }

    pub fn source(&self, offset: usize) -> Source {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let (start, latest) = (self.line_starts[line - 1], self.latest.get());
        let (from, column) = if (start..=offset).contains(&latest.0) { latest } else { (start, 1) };
        let column = column + self.text[from..offset].chars().count();
        self.latest.set((offset, column));
        Source { file: self.file.clone(), line: line as u32, column: column as u32 }
    }

    pub fn place<T>(&self, value: &Spanned<T>) -> Source {
        self.source(value.span().start)
    }

    pub fn fault(&self, source: &Source, problem: Diagnostic) {
        let mut faults = self.faults.borrow_mut();
        if faults.len() < MAX_FAULTS {
            faults.push(problem.at(source, self.text));
        }
    }

    pub fn reject<T>(&self, value: &Spanned<T>, message: impl Into<String>, help: impl Into<String>) {
        self.fault(&self.place(value), invalid(message, help));
    }

    pub fn mistyped(&self, value: &Value<'_>, expected: &str, help: &str) {
        let found = match value.get_ref() {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.reject(value, format!("expected {expected}, found {found}"), help);
    }

    /// Reports each key of `table` that is not `known`. `within` says where, as in "in `fs`".
    pub fn check_keys(&self, table: &DeTable<'_>, within: &str, known: &[&str]) {
        for key in table.keys().filter(|key| !known.contains(&key.get_ref().as_ref())) {
            let name = key.get_ref();
            let help = super::misplaced_key_help(name).unwrap_or_else(|| suggestion(name, known));
            self.reject(key, format!("unknown key `{name}` {within}"), help);
        }
    }

    pub fn table<'v, 'i>(&self, parent: &'v DeTable<'i>, key: &str) -> Option<&'v DeTable<'i>> {
        let value = parent.get(key)?;
        let table = value.get_ref().as_table();
        if table.is_none() {
            self.mistyped(value, "a table", &format!("write `{key}.KEY = VALUE`"));
        }
        table
    }

    /// The tables that `[[header]]` makes in `parent`, each read by `read`.
    pub fn tables<T>(&self, parent: &DeTable<'_>, header: &str, read: ReadTable<T>) -> Vec<T> {
        let table = |value: &Value<'_>| {
            let table = value.get_ref().as_table();
            if table.is_none() {
                self.mistyped(value, "a table", &format!("start each with a line `[[{header}]]`"));
            }
            Some(read(self, table?, self.place(value)))
        };
        items(parent, header.rsplit('.').next().unwrap_or(header)).iter().filter_map(table).collect()
    }

    /// A string, read by `parse` without the spaces around it.
    pub fn parsed<T>(&self, value: &Value<'_>, parse: impl Parse<T>) -> Option<Sourced<T>> {
        let Some(text) = value.get_ref().as_str() else {
            self.mistyped(value, "a string", "write one value, in quotes");
            return None;
        };
        self.placed(value, parse(text.trim()))
    }

    /// Attaches the position of `value` to a result, and records the result if it is an error.
    pub fn placed<T>(&self, value: &Value<'_>, result: Result<T, Diagnostic>) -> Option<Sourced<T>> {
        let source = self.place(value);
        result.map_err(|problem| self.fault(&source, problem)).ok().map(|value| Sourced { value, source })
    }

    /// The string under `key`, unless it is blank.
    pub fn text(&self, table: &DeTable<'_>, key: &str) -> Option<String> {
        let text = self.parsed(table.get(key)?, |text| Ok(text.to_owned()))?.value;
        (!text.is_empty()).then_some(text)
    }

    /// The strings under `key`, each read by `parse`.
    pub fn list<T>(&self, table: &DeTable<'_>, key: &str, parse: impl Parse<T>) -> Vec<Sourced<T>> {
        let read = |item: &Value<'_>| match scalar(item) {
            // `net.publish` is the only list whose entries may be numbers.
            Some(port) if key == "publish" => self.placed(item, parse(port.trim())),
            _ => self.parsed(item, &parse),
        };
        items(table, key).iter().filter_map(read).collect()
    }

    /// The patterns and `!patterns` under `key`.
    pub fn clause<T>(&self, table: &DeTable<'_>, key: &str, parse: impl Parse<T>) -> Clause<T> {
        let signed = |text: &str| match text.strip_prefix('!') {
            Some(rest) => parse(rest.trim_start()).map(|value| (true, value)),
            None => parse(text).map(|value| (false, value)),
        };
        let mut clause = Clause { include: Vec::new(), except: Vec::new() };
        for Sourced { value: (is_exception, value), source } in self.list(table, key, signed) {
            if is_exception { &mut clause.except } else { &mut clause.include }
                .push(Sourced { value, source });
        }
        clause
    }
}

/// The items of the list under `key`. One value stands for a list of one.
fn items<'v, 'i>(table: &'v DeTable<'i>, key: &str) -> &'v [Value<'i>] {
    table.get(key).map_or(&[], |value| match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    })
}

/// A string, an integer or a boolean, as text.
pub fn scalar(value: &Value<'_>) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            Some(i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string())
        }
        DeValue::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}

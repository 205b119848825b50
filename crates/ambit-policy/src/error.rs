//! Errors that point at a place in a policy file.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::Source;

/// Why a policy cannot be used. It is shown as its diagnostics, each with its line and its fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) diagnostics: Vec<Diagnostic>,
}

impl Error {
    /// The diagnostics, in the order of their lines. There is at least one.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostics: vec![diagnostic] }
    }
}

/// The caller writes the first `error: `, as it does before any other error.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, diagnostic) in self.diagnostics.iter().enumerate() {
            write!(f, "{}{diagnostic}", if index == 0 { "" } else { "\n\nerror: " })?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// One problem in a policy, with its fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: String,
    /// Where, if it is in a file.
    pub source: Option<Source>,
    excerpt: Box<Excerpt>,
}

/// The part of a line around a problem.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Excerpt {
    before: String,
    marked: String,
    after: String,
}

/// Characters kept on each side of a problem. A generated policy may have all its entries on one line.
const CONTEXT: usize = 200;

impl Diagnostic {
    /// Points this at the string or word that starts at `source`, whose file holds `text`.
    pub(crate) fn at(mut self, source: &Source, text: &str) -> Self {
        let line = text.lines().nth((source.line as usize).saturating_sub(1)).unwrap_or("");
        let column = (source.column as usize).saturating_sub(1);
        let before: String = line.chars().take(column).skip(column.saturating_sub(CONTEXT)).collect();
        let rest: String = line.chars().skip(column).take(CONTEXT).collect();
        let end = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => rest[1..].find(quote).map(|at| at + 2),
            _ => rest.find([' ', '\t', '=', ',']),
        };
        let (marked, after) = rest.split_at(end.unwrap_or(rest.len()));
        let shown = |text: &str| printable(&text.replace('\t', " "));
        *self.excerpt = Excerpt { before: shown(&before), marked: shown(marked), after: shown(after) };
        self.source = Some(source.clone());
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.message))?;
        let help = printable(&self.help);
        let Some(source) = &self.source else { return write!(f, "\n  help: {help}") };
        let Excerpt { before, marked, after } = &*self.excerpt;
        let line = format!("{before}{marked}{after}");
        let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len());
        let snippet = Snippet::source(&line).line_start(source.line as usize).annotation(mark);
        let report = [Group::with_level(Level::ERROR).element(snippet).element(Level::HELP.message(help))];
        // Write the position ourselves, because the renderer would count the column from the start of the excerpt.
        let gutter = " ".repeat(source.line.to_string().len());
        write!(f, "\n{gutter}--> {}:{}:{}\n", printable(&source.file), source.line, source.column)?;
        f.write_str(&Renderer::plain().render(&report))
    }
}

/// `text` with every character that could move a cursor, reorder a line or hide itself written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// A diagnostic for one value. The caller, which knows where the value is, adds the position.
pub(crate) fn invalid(message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic { message: message.into(), help: help.into(), source: None, excerpt: Box::default() }
}

/// The help text for a word that is not in `known`: the nearest match, or the whole list if none is close.
pub fn suggestion(word: &str, known: &[impl AsRef<str>]) -> String {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let known = known.iter().map(AsRef::as_ref);
    let nearest = known.clone().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name)).min();
    match nearest {
        Some((distance, name)) if distance <= name.len().div_ceil(3) => format!("did you mean `{name}`?"),
        _ => format!("expected one of `{}`", known.collect::<Vec<_>>().join("`, `")),
    }
}

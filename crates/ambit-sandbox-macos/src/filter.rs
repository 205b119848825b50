//! Path patterns as Seatbelt filters.

use ambit_policy::{List, PathPattern, Segment, Sourced};

/// How letters in a pattern compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Case {
    /// Case counts. This is for patterns that widen access.
    Exact,
    /// Case is ignored. This is for patterns that narrow access: on most Macs, a tool that opens `.envrc` gets
    /// `.ENVRC`.
    Folded,
}

impl Case {
    fn opposite(self) -> Self {
        if self == Self::Exact { Self::Folded } else { Self::Exact }
    }
}

/// Makes filters, and keeps the values of the parameters that they name.
#[derive(Default)]
pub(crate) struct Filters {
    pub values: Vec<String>,
}

impl Filters {
    /// Matches what any of the lists covers. `None` if they are empty.
    pub fn lists(&mut self, lists: &[&List<PathPattern>], case: Case) -> Option<String> {
        let clauses = lists.iter().flat_map(|list| &list.clauses).filter_map(|clause| {
            let include = self.entries(&clause.include, case)?;
            let except = self.entries(&clause.except, case.opposite());
            all([include].into_iter().chain(except.map(not)))
        });
        any(clauses)
    }

    fn entries(&mut self, entries: &[Sourced<PathPattern>], case: Case) -> Option<String> {
        // No file has the name that `$SECRETS` is bound to.
        any(entries.iter().filter(|entry| !entry.value.is_for_secrets()).map(|entry| {
            match entry.value.split() {
                (path, []) => self.with("subpath", path.to_string_lossy().into_owned()),
                _ => self.with("regex", format!("^{}(/.*)?$", regex(entry.value.segments(), case))),
            }
        }))
    }

    /// Matches the paths that `segments` lead to, and nothing beneath them.
    pub fn exactly(&mut self, segments: &[Segment]) -> String {
        match segments.iter().map(Segment::as_literal).collect::<Option<Vec<_>>>() {
            Some(names) => self.with("literal", format!("/{}", names.join("/"))),
            None => self.with("regex", format!("^{}$", regex(segments, Case::Folded))),
        }
    }

    /// A filter of this kind whose argument is passed as a parameter.
    pub fn with(&mut self, kind: &str, value: String) -> String {
        let index = self.values.iter().position(|known| *known == value).unwrap_or_else(|| {
            self.values.push(value);
            self.values.len() - 1
        });
        format!("({kind} (param \"P{index}\"))")
    }
}

/// Only plain groups and classes are used: Seatbelt's `(?:` never matches.
fn regex(segments: &[Segment], case: Case) -> String {
    let root = segments.iter().take_while(|segment| segment.as_literal().is_some()).count();
    let step = |(index, segment): (usize, &Segment)| match segment {
        Segment::Any => "(/[^/]+)*".to_owned(),
        Segment::Name(glob) => {
            // The folder that a pattern starts in is spelled as the disk spells it.
            let case = if index < root { Case::Exact } else { case };
            let pieces: Vec<String> = glob.pieces().iter().map(|piece| escape(piece, case)).collect();
            format!("/{}", pieces.join("[^/]*"))
        }
    };
    segments.iter().enumerate().map(step).collect()
}

/// Matches `path` and all beneath it, in any case.
pub(crate) fn folded(path: &std::path::Path) -> String {
    format!("^{}(/.*)?$", escape(&path.to_string_lossy(), Case::Folded))
}

fn escape(text: &str, case: Case) -> String {
    let escaped = text.chars().map(|c| match c {
        '\\' | '.' | '+' | '*' | '?' | '(' | ')' | '|' | '[' | ']' | '{' | '}' | '^' | '$' => {
            format!("\\{c}")
        }
        _ if case == Case::Folded && c.is_ascii_alphabetic() => {
            format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase())
        }
        _ => c.to_string(),
    });
    escaped.collect()
}

pub(crate) fn any(filters: impl IntoIterator<Item = String>) -> Option<String> {
    join("require-any", filters.into_iter().collect())
}

pub(crate) fn all(filters: impl IntoIterator<Item = String>) -> Option<String> {
    join("require-all", filters.into_iter().collect())
}

pub(crate) fn not(filter: String) -> String {
    format!("(require-not {filter})")
}

fn join(operator: &str, mut filters: Vec<String>) -> Option<String> {
    if filters.len() < 2 {
        return filters.pop();
    }
    Some(format!("({operator}\n  {})", filters.join("\n").replace('\n', "\n  ")))
}

//! Patterns over absolute paths.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Glob;

/// One step of a [`PathPattern`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Segment {
    /// One component.
    Name(Glob),
    /// `**`: zero or more components.
    Any,
}

impl Segment {
    /// Reads a step as a policy spells it.
    #[doc(hidden)]
    pub fn new(step: &str) -> Self {
        if step == "**" { Self::Any } else { Self::Name(Glob::new(step)) }
    }
    /// The one component that this matches, if it has no wildcard.
    pub fn as_literal(&self) -> Option<&str> {
        if let Self::Name(glob) = self { glob.as_literal() } else { None }
    }

    /// The step as a policy spells it.
    pub fn spelling(&self) -> String {
        match self {
            Self::Name(glob) => glob.pieces().join("*"),
            Self::Any => "**".into(),
        }
    }
}

/// An absolute pattern. It covers what it matches and all beneath that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct PathPattern {
    /// Shared, because each sandbox starts from several copies of a grant.
    segments: Arc<[Segment]>,
}

impl PathPattern {
    /// The pattern made of the absolute path `root`, taken literally, and then `rest`.
    pub fn new(root: &Path, rest: impl IntoIterator<Item = Segment>) -> Self {
        let root = names(root).map(|name| Segment::Name(Glob::literal(&String::from_utf8_lossy(name))));
        let mut segments: Vec<Segment> = root.chain(rest).collect();
        segments.dedup_by(|a, b| *a == Segment::Any && *b == Segment::Any);
        // A trailing `**` is redundant, because a pattern covers everything beneath its match.
        segments.pop_if(|last| *last == Segment::Any);
        Self { segments: segments.into() }
    }

    /// The steps from `/`.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The path before the first wildcard, and the steps from there on.
    pub fn split(&self) -> (PathBuf, &[Segment]) {
        let (mut root, mut steps) = (PathBuf::with_capacity(128), 0);
        root.push("/");
        for name in self.segments.iter().map_while(Segment::as_literal) {
            root.push(name);
            steps += 1;
        }
        (root, &self.segments[steps..])
    }

    /// Whether this covers `path`, which is absolute and free of links and `..`.
    pub fn covers(&self, path: &Path) -> bool {
        self.covers_names(&names(path).collect::<Vec<_>>())
    }

    pub(crate) fn covers_names(&self, path: &[&[u8]]) -> bool {
        leads(&self.segments, path, |glob, name| glob.matches(name))
    }
}

/// Whether `segments` match a prefix of `items`, given a test of one glob against one item.
pub(crate) fn leads<T>(segments: &[Segment], items: &[T], matches: impl Fn(&Glob, &T) -> bool) -> bool {
    let (mut step, mut item) = (0, 0);
    // On a mismatch, only the most recent `**` needs to backtrack.
    let mut retry = None;
    while let Some(segment) = segments.get(step) {
        match (segment, items.get(item)) {
            (Segment::Any, _) => {
                step += 1;
                retry = Some((step, item + 1));
            }
            (Segment::Name(_), None) => return false,
            (Segment::Name(glob), Some(found)) if matches(glob, found) => (step, item) = (step + 1, item + 1),
            _ => {
                let Some(next) = retry else { return false };
                (step, item) = next;
                retry = Some((step, item + 1));
            }
        }
    }
    true
}

/// The components of `path` below the root.
pub(crate) fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.as_encoded_bytes()),
        _ => None,
    })
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.segments.is_empty() {
            return f.write_str("/");
        }
        self.segments.iter().try_for_each(|segment| match segment {
            // Two stars alone would read as `Any`.
            Segment::Name(glob) if glob.pieces() == ["", "", ""] => f.write_str("/*"),
            Segment::Name(glob) => write!(f, "/{glob}"),
            Segment::Any => f.write_str("/**"),
        })
    }
}

impl From<PathPattern> for String {
    fn from(pattern: PathPattern) -> Self {
        pattern.to_string()
    }
}

/// Reads the stored form that [`fmt::Display`] writes.
impl From<String> for PathPattern {
    fn from(stored: String) -> Self {
        let segment =
            |name: &str| if name == "**" { Segment::Any } else { Segment::Name(name.to_owned().into()) };
        Self::new(Path::new("/"), stored.split('/').filter(|name| !name.is_empty()).map(segment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_its_matches_and_all_beneath() {
        for (pattern, path, want) in [
            ("/", "/a", true),
            ("/a", "/a/b/c", true),
            ("/a", "/ab", false),
            ("/a/b", "/a", false),
            ("/a/**", "/a", true),
            ("/a/**/.env", "/a/.env", true),
            ("/a/**/b/c", "/a/b/b/c/d", true),
            ("/a/**/b/c", "/a/b/d/c", false),
            ("/a/*.key", "/a/b/c.key", false),
        ] {
            assert_eq!(
                PathPattern::from(pattern.to_owned()).covers(Path::new(path)),
                want,
                "{pattern} on {path}"
            );
        }
    }
}

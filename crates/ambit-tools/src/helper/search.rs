//! `search`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};
use serde::{Deserialize, Serialize};

use super::{Done, FileFailure, FileResult, Redactor, Use, expand, open_regular};
use crate::capture::Capture;

const SHOWN_LINE_BYTES: usize = 400;

/// A file with a longer line is reported as not searched.
const MAX_LINE_BYTES: usize = 64 << 20;

/// How many of the files that could not be searched are named.
const NAMED_SKIPS: usize = 5;

const MAX_CONTEXT_LINES: u64 = 100;

#[derive(Serialize, Deserialize)]
pub(crate) struct SearchRequest {
    /// An empty one lists the files.
    pub pattern: String,
    pub path: String,
    pub glob: Option<String>,
    /// How many lines to show before and after each match.
    pub context: u64,
    pub limit: u64,
    pub max_bytes: usize,
}

struct Search<'a> {
    redactor: &'a Redactor,
    has_context: bool,
    results: Capture,
    /// One more than the limit means that there are further results.
    found: u64,
    limit: u64,
}

pub(super) fn search(request: &SearchRequest, redactor: &Redactor) -> FileResult {
    let &SearchRequest { ref pattern, context, limit, max_bytes, .. } = request;
    let (root, glob) = (&*expand(&request.path), request.glob.as_deref());
    let build =
        || RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(pattern);
    let matcher = (!pattern.is_empty()).then(build).transpose().map_err(|error| {
        format!("`pattern` is not a valid regular expression for one line; put \\ before ( [ {{ * + ? to match them: {error}")
    })?;
    let filter = filter(root, glob).map_err(|error| format!("`glob` is not valid: {error}"))?;
    let opened = if root.is_dir() { fs::read_dir(root).map(drop) } else { open(root).map(drop) };
    opened.map_err(|error| FileFailure::io(Use::Read, root, &error))?;

    let context = context.min(MAX_CONTEXT_LINES) as usize;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_LINE_BYTES))
        .before_context(context)
        .after_context(context)
        .build();
    let mut search =
        Search { redactor, has_context: context > 0, results: Capture::default(), found: 0, limit };
    let mut skipped = Vec::new();
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).sort_by_file_name(Ord::cmp).filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        entry.file_name() != ".git" && !filter.matched(entry.path(), is_folder).is_ignore()
    });
    let is_file = |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    for entry in walk.build() {
        match entry {
            Ok(entry) if is_file(&entry) || entry.depth() == 0 && !root.is_dir() => {
                let path = entry.path().strip_prefix(".").unwrap_or(entry.path());
                skipped.extend(
                    search
                        .file(path, matcher.as_ref(), &mut searcher)
                        .err()
                        .map(|_| path.display().to_string()),
                );
            }
            Err(ignore::Error::WithPath { path, .. }) if path.starts_with(root) => {
                skipped.push(path.display().to_string())
            }
            Ok(_) | Err(_) => {}
        }
        if search.found > limit {
            break;
        }
    }
    Ok(search.finish(&skipped, max_bytes))
}

fn filter(root: &Path, glob: Option<&str>) -> Result<Override, ignore::Error> {
    match glob.filter(|glob| !glob.is_empty()) {
        Some(glob) => OverrideBuilder::new(root).add(glob)?.build(),
        None => Ok(Override::empty()),
    }
}

fn open(path: &Path) -> io::Result<File> {
    open_regular(path, File::options().read(true))
}

/// Prints one file's matches as grep does.
struct Printer<'a, 'b> {
    search: &'a mut Search<'b>,
    path: &'a Path,
    is_first: bool,
}

impl Printer<'_, '_> {
    fn print(&mut self, line: &[u8], number: Option<u64>, mark: char) {
        let Search { redactor, results, has_context, .. } = &mut *self.search;
        if std::mem::take(&mut self.is_first) {
            redactor.learn(self.path);
            if *has_context && results.tokens() > 0 {
                results.push(b"--\n");
            }
        }
        let line = redactor.redacted_start(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']));
        let shown = &line[..line.floor_char_boundary(SHOWN_LINE_BYTES)];
        let (path, cut) = (self.path.display(), if shown.len() < line.len() { "…" } else { "" });
        results.push(format!("{path}{mark}{}{mark}{shown}{cut}\n", number.unwrap_or(0)).as_bytes());
    }
}

impl Sink for Printer<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        let is_shown = self.search.count();
        if is_shown {
            self.print(line.bytes(), line.line_number(), ':');
        }
        Ok(is_shown)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.print(line.bytes(), line.line_number(), '-');
        Ok(true)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.search.results.push(b"--\n");
        Ok(true)
    }
}

impl Search<'_> {
    /// Counts a result, and returns whether it is within the limit.
    fn count(&mut self) -> bool {
        self.found += 1;
        self.found <= self.limit
    }

    fn file(
        &mut self,
        path: &Path,
        matcher: Option<&RegexMatcher>,
        searcher: &mut Searcher,
    ) -> io::Result<()> {
        if let Some(matcher) = matcher {
            return searcher.search_file(
                matcher,
                &open(path)?,
                Printer { search: self, path, is_first: true },
            );
        }
        if self.count() {
            self.results.push(format!("{}\n", path.display()).as_bytes());
        }
        Ok(())
    }

    fn finish(mut self, skipped: &[String], max_bytes: usize) -> Done {
        if self.found == 0 {
            self.results.push(b"No matches.\n");
        } else if self.found > self.limit {
            let advice = "Narrow the search, or raise limit.";
            let note = format!("[Stopped at {} results; there are more. {advice}]\n", self.limit);
            self.results.push(note.as_bytes());
        }
        if !skipped.is_empty() {
            let names = skipped[..skipped.len().min(NAMED_SKIPS)].join(", ");
            let why = format!("they cannot be read or have a line over {} MiB", MAX_LINE_BYTES >> 20);
            let note = format!("[Not searched, because {why} ({}): {names}]\n", skipped.len());
            self.results.push(note.as_bytes());
        }
        self.redactor.done(self.results.show(max_bytes))
    }
}

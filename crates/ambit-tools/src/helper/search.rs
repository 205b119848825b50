//! `search`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder};
use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};

use super::{Done, FileFailure, FileResult, Redactor, Use, open_regular};
use crate::capture::Capture;

const SHOWN_LINE_BYTES: usize = 400;

/// A file with a longer line is reported as not searched.
const MAX_LINE_BYTES: usize = 64 << 20;

/// How many of the files that could not be searched are named.
const NAMED_SKIPS: usize = 5;

struct Search<'a> {
    redactor: &'a Redactor,
    /// `None` lists the files.
    matcher: Option<RegexMatcher>,
    searcher: Searcher,
    results: Capture,
    /// One more than the limit means that there are further results.
    found: u64,
    limit: u64,
}

pub(super) fn search(
    pattern: &str,
    root: &Path,
    glob: Option<&str>,
    limit: u64,
    max_bytes: usize,
    redactor: &Redactor,
) -> FileResult {
    let build =
        || RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(pattern);
    let matcher = (!pattern.is_empty()).then(build).transpose().map_err(|error| {
        format!("`pattern` is not a valid regular expression for one line; put \\ before ( [ {{ * + ? to match them: {error}")
    })?;
    let filter = filter(root, glob).map_err(|error| format!("`glob` is not valid: {error}"))?;
    let opened = if root.is_dir() { fs::read_dir(root).map(drop) } else { open(root).map(drop) };
    opened.map_err(|error| FileFailure::io(Use::Read, root, &error))?;

    let mut builder = SearcherBuilder::new();
    let searcher =
        builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES)).build();
    let mut search = Search { redactor, matcher, searcher, results: Capture::default(), found: 0, limit };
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
                skipped.extend(search.file(path).err().map(|_| path.display().to_string()));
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

impl Search<'_> {
    fn file(&mut self, path: &Path) -> io::Result<()> {
        let mut report = |line: String| {
            self.found += 1;
            if self.found <= self.limit {
                self.results.push(line.as_bytes());
            }
            Ok(self.found <= self.limit)
        };
        let Some(matcher) = &self.matcher else { return report(format!("{}\n", path.display())).map(drop) };
        let mut is_first = true;
        let sink = Lossy(|number, line: &str| {
            if std::mem::take(&mut is_first) {
                self.redactor.learn(path);
            }
            let line = self.redactor.redacted_start(line.trim_end_matches(['\r', '\n']));
            let shown = &line[..line.floor_char_boundary(SHOWN_LINE_BYTES)];
            let cut = if shown.len() < line.len() { "…" } else { "" };
            report(format!("{}:{number}:{shown}{cut}\n", path.display()))
        });
        self.searcher.search_file(matcher, &open(path)?, sink)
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

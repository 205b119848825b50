//! Random files and patches, judged by a model that knows which function each line of the file belongs to.
#![cfg(test)]

use std::cell::Cell;

use ambit_patch::{Chunk, Line, apply};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// A chunk as a careless model writes it: it may name the wrong function, and get the indent wrong.
#[derive(Debug, Clone)]
struct Intent {
    function: Option<usize>,
    before: Vec<String>,
    removed: Vec<String>,
    after: Vec<String>,
    indent: &'static str,
}

/// A line of the file, and the function whose body it is in.
type Owned = (String, Option<usize>);

fn header(function: usize, has_braces: bool) -> String {
    if has_braces { format!("fn f{function}() {{") } else { format!("def f{function}():") }
}

fn file(bodies: &[Vec<String>], has_braces: bool, indent: &str) -> Vec<Owned> {
    let mut lines = Vec::new();
    for (function, body) in bodies.iter().enumerate() {
        lines.push((header(function, has_braces), None));
        lines.extend(body.iter().map(|line| (format!("{indent}{line}"), Some(function))));
        lines.push((if has_braces { "}" } else { "" }.into(), None));
    }
    lines
}

impl Intent {
    /// The chunk adds one line, `new{number}`, by which its place in the result can be told.
    fn chunk(&self, number: usize, has_braces: bool) -> Chunk {
        let indented = |line: &String| format!("{}{line}", self.indent);
        let mut lines: Vec<Line> = self.before.iter().map(indented).map(Line::Context).collect();
        lines.extend(self.removed.iter().map(indented).map(Line::Remove));
        lines.push(Line::Add(indented(&format!("new{number}"))));
        lines.extend(self.after.iter().map(indented).map(Line::Context));
        let anchors = self.function.map(|function| header(function, has_braces));
        Chunk { anchors: Vec::from_iter(anchors), lines, at_end: false }
    }

    fn old(&self) -> Vec<String> {
        [&self.before[..], &self.removed, &self.after].concat()
    }

    /// Every line at which its old lines start, within its function if it names one.
    fn places(&self, file: &[Owned]) -> Vec<usize> {
        let old = self.old();
        let fits = |start: &usize| match (&old[..], self.function) {
            ([], None) => *start == file.len(),
            ([], function) => {
                file.get(*start).is_some_and(|line| line.1 == function) && file[start - 1].1.is_none()
            }
            (old, function) => old.iter().zip(*start..).all(|(line, at)| {
                file.get(at)
                    .is_some_and(|own| own.0.trim() == line && function.is_none_or(|f| own.1 == Some(f)))
            }),
        };
        (0..=file.len()).filter(fits).collect()
    }
}

/// Asserts that `result` is `file` with each chunk applied at one of its places, and with nothing else changed.
fn judge(file: &[Owned], intents: &[Intent], result: &str, indent: &str) -> Vec<usize> {
    let (mut next, mut starts) = (0, vec![None; intents.len()]);
    for line in result.lines() {
        let Some(number) = line.trim().strip_prefix("new").map(|number| number.parse::<usize>().unwrap())
        else {
            assert_eq!(line, file[next].0, "a line changed that no chunk names");
            next += 1;
            continue;
        };
        let (intent, start) = (&intents[number], next - intents[number].before.len());
        assert!(intent.places(file).contains(&start), "chunk {number} is outside its anchor or context");
        if intent.function.is_some() || !intent.old().is_empty() {
            assert_eq!(line, format!("{indent}new{number}"), "the new line has left its block");
        }
        assert_eq!(starts[number].replace(start), None);
        next += intent.removed.len();
    }
    assert_eq!(next, file.len());
    starts.into_iter().map(|start| start.expect("every chunk is applied")).collect()
}

#[test]
fn no_success_has_a_change_outside_its_anchor_and_context() {
    let lines = |counts| prop::collection::vec("[a-d]", counts);
    let indent = || prop::sample::select(&["    ", "    ", "    ", "  ", "\t"][..]);
    let intent =
        (prop::option::weighted(0.7, 0..3usize), lines(0..2), lines(0..2), lines(0..2), indent()).prop_map(
            |(function, before, removed, after, indent)| Intent { function, before, removed, after, indent },
        );
    let cases =
        (prop::collection::vec(lines(1..7), 3), any::<bool>(), indent(), prop::collection::vec(intent, 1..4));
    let config =
        Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let (applied, reordered) = (Cell::new(0), Cell::new(0));
    let outcome = TestRunner::new(config).run(&cases, |(bodies, has_braces, indent, intents)| {
        let file = file(&bodies, has_braces, indent);
        let text: String = file.iter().map(|(line, _)| format!("{line}\n")).collect();
        let chunks: Vec<_> = intents.iter().zip(0..).map(|(intent, n)| intent.chunk(n, has_braces)).collect();
        let only = if let [only] = &intents[..] { Some(only) } else { None };
        match apply(text.as_bytes(), &chunks) {
            Ok(edited) => {
                let result = String::from_utf8(edited.bytes).unwrap();
                let starts = judge(&file, &intents, &result, indent);
                for (landing, intent) in edited.landings.iter().map(|at| (at, &intents[at.chunk - 1])) {
                    let line = result.lines().nth(landing.line - 1).unwrap();
                    assert_eq!(line.trim(), format!("new{}", landing.chunk - 1));
                    let (said, is_loose) =
                        (landing.to_string(), intent.indent != indent && !intent.old().is_empty());
                    assert_eq!(said.contains("loose match"), is_loose);
                    let names_a_choice = said.contains("several matches") || said.contains("right after");
                    assert!(intent.places(&file).len() == 1 || names_a_choice, "a silent guess: {said}");
                }
                applied.set(applied.get() + 1);
                reordered.set(reordered.get() + usize::from(!starts.is_sorted()));
            }
            Err(error) => {
                let is_clear = |only: &Intent| only.indent == indent && only.places(&file).len() == 1;
                assert!(!only.is_some_and(is_clear), "a clear chunk was refused: {error}");
            }
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(applied.get() > 300 && reordered.get() > 10, "{applied:?} applied, {reordered:?} out of order");
}

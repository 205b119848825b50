//! The table itself.

use std::fs;
use std::path::Path;

use crate::source;

/// Adds the name of each test and each stress run beneath `path`.
fn gather(path: &Path, names: &mut Vec<String>) {
    if path.is_dir() && !path.ends_with("target") {
        fs::read_dir(path).unwrap().for_each(|entry| gather(&entry.unwrap().path(), names));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let is_stress = path.parent().unwrap().ends_with("load/src/stress");
        let text = fs::read_to_string(path).unwrap();
        let marks: &[&str] = if is_stress { &["\npub "] } else { &["#[test]", "#[tokio::test"] };
        for after in marks.iter().flat_map(|mark| text.split(mark).skip(1)) {
            let name = after.split_once("fn ").and_then(|(_, rest)| rest.split_once('('));
            names.extend(name.map(|(name, _)| name.to_owned()));
        }
    }
}

/// A page of the manual, and the name of every test.
fn page_and_tests(page: &str) -> (String, Vec<String>) {
    let (root, mut known) = (source(""), Vec::new());
    ["crates", "tests"].iter().for_each(|folder| gather(&root.join(folder), &mut known));
    (fs::read_to_string(root.join(page)).unwrap(), known)
}

#[test]
fn every_guarantee_names_a_test_that_exists() {
    let (page, known) = page_and_tests("SECURITY.md");
    let cells = page.lines().filter_map(|line| line.strip_suffix('|')?.rsplit('|').next());
    let quoted = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let (found, missing): (Vec<_>, Vec<_>) =
        quoted.filter(|name| !name.contains('/')).partition(|name| known.iter().any(|known| known == name));
    assert!(
        found.len() > 50 && missing.is_empty(),
        "SECURITY.md names tests that do not exist: {missing:#?}"
    );
}

#[test]
fn every_limit_names_a_test_that_exists() {
    let (page, known) = page_and_tests("docs/limits.md");
    let rows: Vec<_> = page.lines().filter(|line| line.starts_with('|')).skip(2).collect();
    assert!(rows.len() > 50);
    let mut faults = Vec::new();
    for row in rows.iter().filter(|row| !row.starts_with("| **")) {
        let cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
        assert!(cells.len() == 4 && !cells.contains(&""), "not four full cells: {row}");
        let names = cells[3].split(", ").map(|name| name.trim_end_matches(" (stress)").trim_matches('`'));
        faults.extend(names.filter(|name| !known.iter().any(|known| known == name)));
    }
    assert!(faults.is_empty(), "docs/limits.md names tests that do not exist: {faults:#?}");
}

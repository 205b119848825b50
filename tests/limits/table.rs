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

/// The rows of every table on `page`, without the headers. Each must have `N` cells that are not empty.
fn rows<const N: usize>(page: &str) -> Vec<[&str; N]> {
    let lines = page.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| what |"));
    let rows = lines.map(|row| {
        let cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
        assert!(cells.len() == N && !cells.contains(&""), "not {N} full cells: {row}");
        cells.try_into().unwrap()
    });
    rows.collect()
}

#[test]
fn every_limit_names_a_test_that_exists() {
    let manual = fs::read_to_string(crate::source("docs/reference/limits.md")).unwrap();
    let (page, known) = page_and_tests("tests/limits/README.md");
    let (limits, tested) = (rows::<3>(&manual), rows::<2>(&page));
    assert!(limits.len() > 50);
    for ([limit, ..], [row, _]) in limits.iter().zip(&tested) {
        assert_eq!(limit, row, "tests/limits/README.md must list the manual's limits, in the same order");
    }
    assert_eq!(limits.len(), tested.len(), "tests/limits/README.md must have one row for each limit");
    let names = tested.iter().flat_map(|[_, tests]| tests.split(", "));
    let names = names.map(|name| name.trim_end_matches(" (stress)").trim_matches('`'));
    let faults: Vec<_> = names.filter(|name| !known.iter().any(|known| known == name)).collect();
    assert!(faults.is_empty(), "tests/limits/README.md names tests that do not exist: {faults:#?}");
}

//! Journals on a real file system.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ambit_journal::{Error, Journal, Query, Reader, Store};
use ambit_protocol::{Entry, Header, Item, Origin, Record, Role};
use tempfile::TempDir;

fn entry(id: u64, text: &str) -> Entry {
    Entry { id, origin: Origin::User, item: Item::message(Role::User, text).into() }
}

fn message(id: u64, text: &str) -> Record {
    Record::Message { entry: entry(id, text) }
}

/// A thread of two turns. The second has an output that was cut.
fn sample() -> (TempDir, PathBuf) {
    let state = TempDir::new().unwrap();
    let mut journal = Store::new(state.path()).create().unwrap();
    journal.append(&Record::Thread(Header::new(journal.id(), Path::new("/w"))), None).unwrap();
    for record in [Record::TurnStarted, message(1, "één key-\"0123456789"), Record::TurnStarted] {
        journal.append(&record, None).unwrap();
    }
    let output = Record::Output { entry: entry(2, "a…z"), facts: Vec::new(), full_bytes: Some(1) };
    journal.append(&output, Some("a\nneedle key-\"0123456789\nz".into())).unwrap();
    (state, journal.path().to_owned())
}

fn verify(path: &Path) -> (u64, Vec<String>) {
    let (records, damage) = Reader::open(path).unwrap().verify().unwrap();
    (records, damage.iter().map(ToString::to_string).collect())
}

fn search(path: &Path, text: &str) -> Vec<(u64, String)> {
    let mut found = Vec::new();
    Query::phrase(text).search(path, |hit| found.push((hit.entry.id, hit.excerpt))).unwrap();
    found
}

#[test]
fn files_are_private() {
    let (_state, path) = sample();
    for file in [path.clone(), path.with_extension("").join("2.txt")] {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(verify(&path), (5, vec![]));
    assert_eq!(search(&path, "NEEDLE"), [(2, "needle key-\"0123456789".to_owned())]);
}

#[test]
fn a_cut_at_any_byte_loses_only_its_own_line() {
    let (_state, path) = sample();
    let whole = fs::read(&path).unwrap();
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let complete = whole[..=length].iter().filter(|&&byte| byte == b'\n').count() as u64;
        let torn = length > 0 && whole[length - 1] != b'\n' && whole[length] != b'\n';
        let (mut journal, damage) = Journal::resume(&path, |_| {}).unwrap();
        assert_eq!(damage.len(), usize::from(torn), "at {length}");
        journal.append(&message(9, "after"), None).unwrap();
        assert!(fs::read(&path).unwrap().starts_with(&whole[..length]), "the torn bytes are kept");
        let (records, damage) = verify(&path);
        assert_eq!((records, damage.len()), (complete + 1, usize::from(torn)), "at {length}");
    }
}

#[test]
fn a_change_to_any_byte_is_reported() {
    let (_state, path) = sample();
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() - 1 {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        fs::write(&path, changed).unwrap();
        let (records, damage) = verify(&path);
        assert!(records >= 3 && !damage.is_empty(), "at {at}");
    }
}

#[test]
fn a_removed_line_and_a_changed_output_are_reported() {
    let (_state, path) = sample();
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.split_inclusive('\n').filter(|line| !line.contains("één")).collect::<String>())
        .unwrap();
    fs::write(path.with_extension("").join("2.txt"), "other").unwrap();
    let (_, damage) = verify(&path);
    assert!(damage[0].starts_with("line 3 does not follow") && damage[1].contains("missing or changed"));
}

#[test]
fn windows_line_ends_are_no_damage_and_a_newer_format_is_refused() {
    let (_state, path) = sample();
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(verify(&path), (5, vec![]));
    fs::write(&path, "{\"version\":2}\n").unwrap();
    assert!(matches!(Journal::resume(&path, |_| {}), Err(Error::Newer { version: 2, .. })));
}

#[test]
fn there_is_one_writer_at_a_time() {
    let (_state, path) = sample();
    let resume = || Journal::resume(&path, |_| {});
    let first = resume().unwrap();
    assert!(matches!(resume(), Err(Error::Busy(_))));
    drop(first);
    assert!(resume().is_ok());
}

#[test]
fn a_fork_stands_alone() {
    let (state, path) = sample();
    let store = Store::new(state.path());
    let fork = |turns| store.fork(&path, turns, Path::new("/w"), |_| {});
    let (early, late) = (fork(Some(1)).unwrap().0, fork(None).unwrap().0);
    assert!(matches!(fork(Some(3)), Err(Error::NoSuchTurn { turn: 3, turns: 2 })));
    fs::remove_dir_all(path.with_extension("")).unwrap();
    assert_eq!((verify(early.path()), verify(late.path())), ((3, vec![]), (5, vec![])));
    assert_eq!((search(early.path(), "needle").len(), search(late.path(), "needle").len()), (0, 1));
    assert_eq!(store.find(&late.id().to_uppercase()[..35]).unwrap(), late.path());
    assert!(matches!(store.find("0"), Err(Error::Ambiguous(_))));
    assert!(matches!(store.find("../threads/x"), Err(Error::NotFound(_))));
}

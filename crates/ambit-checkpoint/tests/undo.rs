//! Undo and redo on real folders, judged by a plain walk that shares no code with the crate.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use ambit_checkpoint::{Checkpoints, Conflicts, Direction, Error, Limits, Scope};
use ambit_policy::{Policy, Variables};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

struct Place {
    folder: tempfile::TempDir,
    workspace: PathBuf,
    limits: Limits,
}

impl Place {
    fn new() -> Self {
        // In memory where possible: each undo waits for the disk.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let workspace = folder.path().canonicalize().unwrap().join("workspace");
        fs::create_dir(&workspace).unwrap();
        Self { folder, workspace, limits: Limits::default() }
    }

    fn thread(&self, id: &str) -> Checkpoints {
        let mut variables = Variables::default();
        variables.paths.insert("WORKSPACE".into(), vec![self.workspace.clone()]);
        let policy = Policy::parse("test", "version = 1\nfs.write = ['$WORKSPACE']").unwrap();
        let grants = vec![policy.bind(&variables).unwrap().base().clone()];
        let scope = Scope {
            workspace: self.workspace.clone(),
            folders: Vec::new(),
            grants,
            apart: Vec::new(),
            keys: Vec::new(),
            limits: self.limits,
        };
        Checkpoints::new(&self.folder.path().join("state"), id, scope)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.workspace.join(name).parent().unwrap()).unwrap();
        fs::write(self.workspace.join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.workspace.join(name)).unwrap()
    }

    fn store(&self) -> PathBuf {
        fs::read_dir(self.folder.path().join("state/checkpoints")).unwrap().next().unwrap().unwrap().path()
    }

    fn stored_bytes(&self) -> u64 {
        fs::metadata(self.store().join("pack/data")).unwrap().len()
    }

    /// Each path with its mode, its bytes or target, and the first path that shares its inode.
    fn picture(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>, PathBuf)> {
        let (mut picture, mut firsts) = (BTreeMap::new(), BTreeMap::new());
        for path in walk(&self.workspace) {
            let status = path.symlink_metadata().unwrap();
            let bytes = match path.read_link() {
                Ok(target) => target.as_os_str().as_bytes().to_vec(),
                Err(_) => fs::read(&path).unwrap_or_default(),
            };
            let first = firsts.entry(status.ino()).or_insert(path.clone()).clone();
            picture.insert(path, (status.mode(), bytes, first));
        }
        picture
    }
}

fn walk(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let with_inner = |path: PathBuf| {
        let inner = if path.symlink_metadata().unwrap().is_dir() { walk(&path) } else { Vec::new() };
        [path].into_iter().chain(inner)
    };
    paths.into_iter().flat_map(with_inner).collect()
}

fn turn(thread: &Checkpoints, work: impl FnOnce()) {
    let mut checkpoint = thread.begin("a turn", &AtomicBool::new(false)).unwrap();
    thread.mark_used(&mut checkpoint).unwrap();
    checkpoint.work();
    work();
    checkpoint.rest();
    thread.end(checkpoint).unwrap();
}

/// Returns the list that the user would see.
#[track_caller]
fn go(thread: &Checkpoints, direction: Direction) -> String {
    let plan = thread.plan(direction).unwrap();
    let reverted =
        thread.apply(&plan, Conflicts::Refuse).map_err(|error| format!("{error}\n{plan}")).unwrap();
    assert!(reverted.complete, "{}\n{plan}", reverted.summary);
    plan.to_string()
}

#[derive(Clone, Debug)]
enum Edit {
    Write(PathBuf, Vec<u8>),
    /// The same size and the same time of modification.
    Disguise(PathBuf),
    Folder(PathBuf),
    Link(PathBuf, PathBuf),
    HardLink(PathBuf, PathBuf),
    Mode(PathBuf, u32),
    Move(PathBuf, PathBuf),
    Remove(PathBuf),
}

impl Edit {
    /// Does what a command could do. An edit that makes no sense here does nothing.
    fn make(&self, top: &Path) -> std::io::Result<()> {
        let clear = |path: &Path| {
            let path = top.join(path);
            fs::create_dir_all(path.parent().unwrap())?;
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            std::io::Result::Ok(path)
        };
        match self {
            Self::Write(path, bytes) if top.join(path).is_file() => fs::write(top.join(path), bytes),
            Self::Write(path, bytes) => fs::write(clear(path)?, bytes),
            Self::Disguise(path) => {
                let (path, time) = (top.join(path), top.join(path).metadata()?.modified()?);
                fs::write(&path, fs::read(&path)?.iter().map(|byte| !byte).collect::<Vec<_>>())?;
                File::open(path)?.set_modified(time)
            }
            Self::Folder(path) => fs::create_dir(clear(path)?),
            Self::Link(path, target) => symlink(target, clear(path)?),
            Self::HardLink(path, old) if top.join(old).symlink_metadata()?.is_file() => {
                fs::hard_link(top.join(old), clear(path)?)
            }
            Self::HardLink(..) => Ok(()),
            Self::Mode(path, mode) => {
                let searchable = if top.join(path).is_dir() { 0o100 } else { 0 };
                fs::set_permissions(top.join(path), Permissions::from_mode(mode | searchable))
            }
            Self::Move(from, to) => fs::rename(top.join(from), top.join(to)),
            Self::Remove(path) => clear(path).map(drop),
        }
    }
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let names: [&[u8]; 3] = [b"a", b"b c\n", b"\xFF\xC3\xA9"];
    let name = move || prop::sample::select(names.to_vec()).prop_map(OsStr::from_bytes);
    let path = move || prop::collection::vec(name(), 1..3).prop_map(PathBuf::from_iter);
    let modes = vec![0o400, 0o555, 0o600, 0o644, 0o755, 0o1777, 0o4750];
    let edit = prop_oneof![
        4 => (path(), prop::collection::vec(any::<u8>(), 0..40)).prop_map(|(at, bytes)| Edit::Write(at, bytes)),
        1 => path().prop_map(Edit::Disguise),
        1 => path().prop_map(Edit::Folder),
        1 => (path(), path()).prop_map(|(at, target)| Edit::Link(at, target)),
        2 => (path(), path()).prop_map(|(at, old)| Edit::HardLink(at, old)),
        2 => (path(), prop::sample::select(modes)).prop_map(|(at, mode)| Edit::Mode(at, mode)),
        2 => (path(), path()).prop_map(|(from, to)| Edit::Move(from, to)),
        1 => path().prop_map(Edit::Remove),
    ];
    prop::collection::vec(edit, 0..12)
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn undo_and_redo_restore_contents_modes_and_links_exactly(
        start in edits(),
        turns in prop::collection::vec(edits(), 1..4),
    ) {
        let place = Place::new();
        let thread = place.thread("t");
        let make = |edits: &[Edit]| edits.iter().for_each(|edit| drop(edit.make(&place.workspace)));
        make(&start);
        let mut pictures = vec![place.picture()];
        for (number, edits) in turns.iter().enumerate() {
            turn(&thread, || {
                make(edits);
                place.write("turn", number.to_string());
            });
            pictures.push(place.picture());
        }
        for _ in 0..2 {
            for picture in pictures.iter().rev().skip(1) {
                let list = go(&thread, Direction::Undo);
                prop_assert_eq!(&place.picture(), picture, "{}", list);
            }
            prop_assert!(matches!(thread.plan(Direction::Undo), Err(Error::Nothing(..))));
            for picture in &pictures[1..] {
                let list = go(&thread, Direction::Redo);
                prop_assert_eq!(&place.picture(), picture, "{}", list);
            }
            prop_assert!(matches!(thread.plan(Direction::Redo), Err(Error::Nothing(..))));
        }
        for folder in walk(&place.workspace).into_iter().filter(|path| path.is_dir()) {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
        }
    }
}

/// Waits until what is done next has a later time than what was done so far, on any file system here.
fn let_the_clock_move() {
    std::thread::sleep(Duration::from_millis(50));
}

#[test]
fn what_is_unchanged_or_known_is_not_stored_again() {
    let place = Place::new();
    place.write("big", vec![1; 100_000]);
    let_the_clock_move();
    turn(&place.thread("one"), || {});
    let first = place.stored_bytes();
    turn(&place.thread("two"), || {});
    assert_eq!(place.stored_bytes(), first);
    turn(&place.thread("two"), || place.write("copy", vec![1; 100_000]));
    assert!(first > 100_000 && place.stored_bytes() < first + 1000);

    // A cached file that is changed behind its size and time is still seen.
    turn(&place.thread("two"), || Edit::Disguise("big".into()).make(&place.workspace).unwrap());
    go(&place.thread("two"), Direction::Undo);
    assert_eq!(place.read("big"), vec![1; 100_000]);
}

#[test]
fn an_edit_between_calls_is_the_users() {
    let place = Place::new();
    let thread = place.thread("t");
    let mut checkpoint = thread.begin("a turn", &AtomicBool::new(false)).unwrap();
    thread.mark_used(&mut checkpoint).unwrap();
    checkpoint.work();
    place.write("agents", "");
    checkpoint.rest();
    let_the_clock_move();
    place.write("users", "");
    thread.end(checkpoint).unwrap();

    let plan = thread.plan(Direction::Undo).unwrap();
    assert!(plan.to_string().ends_with("delete  users (changed during the turn, but not while a call ran)"));
    assert!(matches!(thread.apply(&plan, Conflicts::Refuse), Err(Error::Conflicts)));
    thread.apply(&plan, Conflicts::Keep).unwrap();
    assert_eq!(walk(&place.workspace), [place.workspace.join("users")]);
}

#[test]
fn a_plan_is_carried_out_only_as_it_was_shown() {
    let place = Place::new();
    let thread = place.thread("t");
    turn(&thread, || place.write("a", "agent"));
    let plan = thread.plan(Direction::Undo).unwrap();
    place.write("a", "user");
    assert!(matches!(thread.apply(&plan, Conflicts::Overwrite), Err(Error::Outdated)));
    assert_eq!(place.read("a"), b"user");
}

#[test]
fn files_past_the_limits_are_named_and_never_deleted() {
    let mut place = Place::new();
    (place.limits.file, place.limits.snapshot) = (2560, 5000);
    let deep = "d/".repeat(101) + "file";
    let files = [("a-large", 2561), ("b", 2560), ("c", 2560), (&deep, 1), ("e-crowded-out", 11), ("f", 10)];
    let thread = place.thread("t");
    turn(&thread, || files.iter().for_each(|(name, size)| place.write(name, vec![0; *size])));
    assert_eq!(thread.begin("", &AtomicBool::new(false)).unwrap().too_large.unwrap(), "a-large");
    let plan = thread.plan(Direction::Undo).unwrap();
    let (list, reverted) = (plan.to_string(), thread.apply(&plan, Conflicts::Refuse).unwrap());
    assert!(!reverted.complete && reverted.summary.starts_with("Undid part of the turn"));
    for part in ["a-large (too large to copy)", "e-crowded-out (too large", "d (nested too deeply)"] {
        assert!(list.contains(part), "{list}");
    }
    let remain = files.map(|(name, _)| place.workspace.join(name).exists());
    assert_eq!(remain, [true, false, false, true, true, false]);
}

#[test]
fn too_many_entries_are_refused_and_not_counted_again_at_once() {
    let mut place = Place::new();
    place.limits.entries = 3;
    ["a", "b", "c"].iter().for_each(|name| place.write(name, name));
    turn(&place.thread("t"), || {});
    place.write("d", "d");
    let begin = || place.thread("t").begin("", &AtomicBool::new(false));
    assert!(matches!(begin(), Err(Error::TooMany(3))));
    fs::remove_file(place.workspace.join("d")).unwrap();
    assert!(matches!(begin(), Err(Error::TooMany(3))));
}

#[test]
fn pruning_bounds_the_store_and_keeps_the_latest_turns() {
    let mut place = Place::new();
    place.limits.history = 50_000;
    let (thread, idle) = (place.thread("t"), place.thread("idle"));
    turn(&idle, || place.write("other", ""));
    for number in 0..40 {
        turn(&thread, || place.write("file", vec![number; 10_000]));
        assert!(place.stored_bytes() < 130_000);
    }
    for number in [38, 37, 36] {
        go(&thread, Direction::Undo);
        assert_eq!(place.read("file"), vec![number; 10_000]);
    }
    assert!(matches!(idle.plan(Direction::Undo), Err(Error::Pruned)));
}

#[test]
fn a_large_file_outlasts_pruning_and_an_old_version_does_not() {
    let mut place = Place::new();
    place.limits.history = 1 << 20;
    let thread = place.thread("t");
    for number in 0..6 {
        turn(&thread, || place.write("large", vec![number; 5 << 20]));
    }
    assert!(fs::read_dir(place.store().join("pack/large")).unwrap().count() <= 3);
    go(&thread, Direction::Undo);
    assert!(place.read("large") == vec![4; 5 << 20]);
}

#[test]
fn the_store_of_a_workspace_that_is_long_unused_is_removed() {
    let mut place = Place::new();
    turn(&place.thread("t"), || {});
    let (old, long_ago) = (place.store(), SystemTime::now() - Duration::from_secs(15 * 86_400));
    for (name, stays) in [("second", true), ("third", false)] {
        place.workspace.set_file_name(name);
        place.write("file", "");
        turn(&place.thread("t"), || {});
        assert_eq!(old.exists(), stays);
        let _ = File::open(old.join("head.json")).and_then(|head| head.set_modified(long_ago));
    }
}

#[test]
fn a_damaged_store_changes_nothing_and_a_newer_one_is_refused() {
    let place = Place::new();
    let thread = place.thread("t");
    place.write("a", "first");
    place.write("b", "first too");
    turn(&thread, || ["a", "b"].iter().for_each(|name| place.write(name, "second")));
    let data = place.store().join("pack/data");
    let mut bytes = fs::read(&data).unwrap();
    bytes[7] ^= 1;
    fs::write(data, bytes).unwrap();
    let plan = thread.plan(Direction::Undo).unwrap();
    assert!(matches!(thread.apply(&plan, Conflicts::Refuse), Err(Error::Damaged(_))));
    assert_eq!(place.read("a"), b"second");

    fs::write(place.store().join("head.json"), r#"{"version": 3}"#).unwrap();
    assert!(thread.plan(Direction::Undo).unwrap_err().to_string().ends_with("upgrade ambit"));
}

#[test]
fn threads_share_a_store_while_it_is_pruned() {
    let mut place = Place::new();
    place.limits.history = 1 << 20;
    std::thread::scope(|scope| {
        for id in ["a", "b", "c", "d"] {
            let place = &place;
            scope.spawn(move || {
                let thread = place.thread(id);
                (0..10).for_each(|number| {
                    turn(&thread, || place.write(id, format!("{id}{number}").repeat(9000)))
                });
            });
        }
    });
    for id in ["a", "b", "c", "d"] {
        let diff = place.thread(id).diff().unwrap();
        assert!(diff.contains(&format!("+{id}9{id}9")), "{id}");
    }
}

//! What a user does with undo.

use std::fs::{self, File};

use ambit_testkit::{Live, Outcome, Server, assert_extends, call, has, json, patch, say, shell, wait_until};
use nix::sys::signal::Signal;

use super::Project;
use crate::{served_world, source};

#[test]
fn a_turn_is_taken_back_and_brought_back_and_git_is_untouched() {
    let server = Server::replies([
        patch("*** Update File: tracked\n-one\n+two"),
        shell("rm untracked; mkdir new; echo x > new/file; chmod +x staged; ln -sf tracked link"),
        say("Done."),
        say("I see."),
        say("Again."),
    ]);
    let world = served_world(&server, "");
    world.write("tracked", "one\n").commit_all().write("tracked", "stashed\n").git(&["stash", "-q"]);
    world.write("untracked", "mine\n").write("staged", "s\n").git(&["add", "staged"]);
    world.sh("ln -s staged link").success();
    let picture = |top| {
        world.sh(&format!("find {top} -printf '%p %m %l\\n' -type f -exec cksum {{}} \\; | sort")).stdout
    };
    let (before, git) = (picture("*"), picture(".git"));

    world.run(&["exec", "Change things"]).success();
    let (after, last) = (picture("*"), server.last());
    has(
        &world.run(&["undo", "--diff"]).success().stdout,
        "--- a/tracked\n+++ b/tracked\n@@ -1 +1 @@\n-one\n+two\n",
    );
    let list = "Undo the turn \"Change things\":\n  revert  link\n  delete  new/\n  delete  new/file\n  \
        revert  staged\n  revert  tracked\n  restore untracked\n";
    assert_eq!(world.run(&["undo", "--dry-run"]).success().stdout, list);
    has(&world.run(&["undo"]).exits(1).stderr, "`--yes`");
    assert_eq!(picture("*"), after);
    Outcome::with_input(&mut world.ambit(&["undo"]), "y\n").success();
    assert_eq!((picture("*"), picture(".git")), (before, git));
    has(&world.run(&["undo", "--yes"]).exits(1).stderr, "nothing to undo");

    for prompt in ["Look", "And again"] {
        world.run(&["exec", "resume", "--last", prompt]).success();
        assert_extends(&last, &server.last());
        assert_eq!(server.last().text().matches("The user undid").count(), 1);
    }
    has(&server.last().messages("developer").concat(), "restore untracked");
    world.run(&["undo", "--redo", "--yes"]).success();
    assert_eq!(picture("*"), after);
    world.run(&["log", "verify"]).success();
}

#[test]
fn turns_are_taken_back_one_by_one_without_git() {
    let project = Project::new();
    fs::remove_dir_all(project.world.workspace.join(".git")).unwrap();
    project.turn(&["echo 1 > file"]);
    project.turn(&["resume", "--last", "echo 2 > file"]);
    project.turn(&["resume", "--last", "cat file"]);
    project.undo(&["--yes"]).success();
    assert_eq!(project.world.read("file"), "1\n");
    project.undo(&["--yes"]).success();
    assert!(!project.has("file"));
}

#[test]
fn later_edits_are_overwritten_only_by_force_and_come_back() {
    let project = Project::new();
    let world = &project.world;
    world.write("a", "old").write("b", "old").write("c", "old");
    project.turn(&["printf agent | tee a b; mkdir new; touch new/agents"]);
    world.write("b", "user").write("c", "user").write("new/users", "");
    let state = || ["a", "b", "c"].map(|name| world.read(name));

    let refused = project.undo(&["--yes"]).exits(1);
    has(&refused.stdout, "revert  b (changed since)");
    has(&refused.stderr, "--force");
    assert_eq!(state(), ["agent", "user", "user"]);
    project.undo(&["--yes", "--force"]).success();
    assert_eq!(state(), ["old", "old", "user"]);
    assert!(project.has("new/users") && !project.has("new/agents"));
    project.undo(&["--yes", "--redo"]).success();
    assert_eq!(state(), ["agent", "user", "user"]);

    project.turn(&["printf later | tee a b"]);
    world.write("b", "mine");
    project.undo(&["--yes", "--keep-edits"]).success();
    assert_eq!(state(), ["agent", "mine", "user"]);
}

#[test]
fn only_a_call_that_may_write_waits_for_the_checkpoint() {
    let project = Project::new();
    project.world.write("file", "old");
    project.turn(&["true"]);
    let server = Server::replies([
        call("read_file", json!({"path": "file"})),
        shell("printf new > file"),
        say("Done."),
    ]);
    // While another holds the store, the checkpoint cannot be taken.
    let lock = File::open(project.store().join("head.json")).unwrap();
    lock.lock().unwrap();
    let mut live = Live::start(project.world.serve(&server, "").ambit(&["exec", "--json", "Go"]));
    live.until("item.started");
    has(&server.last().last_output(), "old");
    project.world.write("file", "until the checkpoint");
    lock.unlock().unwrap();
    live.until("turn.completed");
    live.end_with(Signal::SIGCONT).success();
    assert_eq!(project.world.read("file"), "new");
    project.undo(&["--yes"]).success();
    assert_eq!(project.world.read("file"), "until the checkpoint");

    // An interrupt ends the wait, and nothing runs.
    lock.lock().unwrap();
    let mut live =
        Live::start(project.world.serve(&project.server, "").ambit(&["exec", "--json", "touch ran"]));
    live.until("item.started");
    live.end_with(Signal::SIGINT).exits(130);
    assert!(!project.has("ran"));
}

#[test]
fn a_running_turn_is_left_alone_and_a_killed_one_needs_force() {
    let project = Project::new();
    let live = Live::start(project.world.ambit(&["exec", "--json", "touch made; sleep 600"]));
    wait_until("the command runs", || project.has("made"));
    has(&project.undo(&["--yes"]).exits(1).stderr, "in use");
    live.end_with(Signal::SIGKILL);
    has(&project.undo(&["--yes"]).exits(1).stdout, "delete  made (ambit was killed");
    project.undo(&["--yes", "--force"]).success();
    assert!(!project.has("made"));
}

#[test]
fn no_checkpoint_is_taken_where_none_is_wanted() {
    let project = Project::new();
    project.turn(&["--ephemeral", "touch a"]);
    project.turn(&["-c", "checkpoints=false", "touch b"]);
    project.turn(&["--policy", "read-only", "ls"]);
    assert!(!project.world.state.join("checkpoints").exists());
    has(&project.undo(&["--yes"]).exits(1).stderr, "nothing to undo");
}

#[test]
fn a_store_that_cannot_be_written_does_not_stop_the_turn() {
    let project = Project::new();
    project.world.write(project.world.state.join("checkpoints"), "in the way");
    let outcome = project.world.run(&["exec", "touch a"]).success();
    has(&outcome.stderr, "This turn cannot be undone");
    assert!(project.has("a"));
}

#[test]
fn the_first_format_can_still_be_undone() {
    undo_sample("store-1");
}

#[test]
fn the_second_format_can_still_be_undone() {
    undo_sample("store-2");
}

fn undo_sample(name: &str) {
    let project = Project::new();
    project.turn(&["echo new > notes.txt; mkdir made; echo x > made/file"]);
    let (sample, store) = (source("tests/undo/samples").join(name), project.store());
    let thread = fs::read_dir(store.join("threads")).unwrap().next().unwrap().unwrap().path();
    fs::copy(sample.join("thread.steps"), thread).unwrap();
    for name in ["head.json", "pack/data", "pack/index"] {
        fs::copy(sample.join(name), store.join(name)).unwrap();
    }
    project.world.sh("chmod 644 notes.txt made/file; chmod 755 made").success();
    project.undo(&["--yes"]).success();
    assert_eq!(
        project.world.sh("cat notes.txt; readlink link; bin/run").success().stdout,
        "old\nnotes.txt\nran\n"
    );
    assert!(!project.has("made"));
}

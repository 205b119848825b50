//! What the user saves during a turn is not taken for the turn's.
#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ambit_testkit::{Server, call, has, json, say, shell, wait_until};

use crate::served_world;

#[test]
fn a_save_while_the_model_thinks_is_a_conflict_even_if_a_later_call_writes_the_file() {
    let (workspace, step) = (Arc::new(OnceLock::<std::path::PathBuf>::new()), AtomicUsize::new(0));
    let users = Arc::clone(&workspace);
    let server = Server::start(move |_| match step.fetch_add(1, Ordering::Relaxed) {
        0 => shell("mkdir -p new/deep; echo agent > new/deep/file; echo agent > agents"),
        1 => {
            let at = |name| users.get().unwrap().join(name);
            ["both", "new/deep/file"]
                .into_iter()
                .for_each(|name| std::fs::write(at(name), "user\n").unwrap());
            std::fs::remove_file(at("deleted")).unwrap();
            shell("echo agent | tee -a both new/deep/file")
        }
        _ => say("Done."),
    });
    let world = served_world(&server, "");
    workspace.set(world.workspace.clone()).unwrap();
    world.write("both", "old\n").write("deleted", "old\n").run(&["exec", "Go"]).success();

    let list = world.run(&["undo", "--yes"]).exits(1).stdout;
    for name in ["both", "deleted", "new/deep/file"] {
        has(&list, &format!("{name} (changed during the turn, but not while a call ran)"));
    }
    has(&world.run(&["undo", "--yes", "--keep-edits"]).success().stdout, "Undid part of the turn");
    assert_eq!(world.sh("ls; cat both").stdout, "both\nnew\nuser\nagent\n");
}

#[test]
fn a_save_while_only_a_background_server_runs_is_a_conflict() {
    let serve = "until test -e agents; do sleep 0.02; done; sleep 1; touch serving; until test -e saved; do sleep 0.02; done";
    let server = Server::replies([
        call("exec_command", json!({"cmd": serve, "yield_time_ms": 100})),
        shell("touch agents"),
        call("write_stdin", json!({"session_id": 1, "yield_time_ms": 30_000})),
        say("Done."),
    ]);
    let world = served_world(&server, "");
    std::thread::scope(|scope| {
        scope.spawn(|| world.run(&["exec", "Go"]).success());
        wait_until("the server runs", || world.workspace.join("serving").exists());
        world.write("saved", "user");
    });
    let list = world.run(&["undo", "--yes"]).exits(1).stdout;
    has(&list, "delete  agents\n");
    has(&list, "saved (changed during the turn, but not while a call ran)");
    assert_eq!(world.read("saved"), "user");
}

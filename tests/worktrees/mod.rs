//! Threads and sub-tasks that work in a worktree of their own.

mod applying;
mod losing_nothing;
mod projects;
mod renames;
pub mod side_by_side;
mod walls;

use std::path::PathBuf;

use ambit_testkit::{SECRET, Value, World, call, json};

use crate::{TIERS, world};

const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\n";

/// A repository with a second branch, an ignored secret and work that is not committed.
fn project() -> World {
    let world = world();
    world.write("lines.txt", LINES).write("old.txt", "old\n").write(".gitignore", ".env\nnode_modules\n");
    world.commit_all().git(&["branch", "feature"]);
    world.write(".env", format!("PORT=5173\nAPI_KEY={SECRET}\n")).write("draft.txt", "not committed\n");
    world
}

fn projects() -> impl Iterator<Item = World> {
    TIERS.iter().map(|tier| {
        let mut world = project();
        world.set_env("AMBIT_TIER", tier);
        world
    })
}

fn run(script: &str) -> Value {
    call("exec_command", json!({"cmd": script, "yield_time_ms": 200_000}))
}

/// Takes a turn of one command, with these arguments. Returns the thread's id and the command's output.
#[track_caller]
fn turn(world: &World, arguments: &[&str], script: &str) -> (String, String) {
    let (outcome, server) = world.exec("", &[&["--json"], arguments, &["go"]].concat(), [run(script)]);
    (outcome.success().thread_id(), server.last().last_output())
}

/// Runs a script that must succeed in a new worktree, and returns the thread's id.
#[track_caller]
fn work(world: &World, script: &str) -> String {
    let (id, output) = turn(world, &["--worktree"], &format!("set -e; {script}"));
    assert!(output.contains("exited with code 0"), "{output}");
    id
}

fn root_of(world: &World, thread: &str) -> PathBuf {
    let id = world.read(world.state.join("worktrees/threads").join(thread));
    world.home.join(".local/share/ambit/worktrees").join(id).join("workspace")
}

/// Every path of the workspace, git's own included, with its type, mode and content.
fn state(world: &World) -> String {
    let script = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0 cksum";
    world.sh(script).success().stdout
}

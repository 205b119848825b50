//! Undo runs outside the sandbox, on a tree that the model had its hands on.

use std::fs;

use ambit_testkit::{KEY, SECRET, has};

use super::Project;

#[test]
fn what_the_policy_hides_is_not_copied_under_any_name() {
    let project = Project::new();
    let world = &project.world;
    let policy = world.outside.join("policy.toml");
    world.write(&policy, "version = 1\nextends = ['workspace']\nfs.deny = ['keys']");
    for name in [".env", "a-target", "keys/one", "dotfiles/aws/credentials"] {
        world.write(name, format!("{SECRET} in {name}"));
    }
    world.write("settings", KEY).write("plain", "an ordinary file").write(".gitignore", ".env*");
    let links =
        "ln .env .a-hard-link; ln -s a-target .env.local; rm -r ~/.aws; ln -s $PWD/dotfiles/aws ~/.aws";
    world.sh(links).success();
    project.turn(&["--policy", policy.to_str().unwrap(), "echo more >> plain"]);
    // Undo keeps to the thread's policy, though the default would let it read this.
    world.write("keys/two", SECRET);
    project.undo(&["--yes"]).success();

    let stored = String::from_utf8_lossy(&fs::read(project.store().join("pack/data")).unwrap()).into_owned();
    has(&stored, "an ordinary file");
    assert!(!stored.contains(SECRET) && !stored.contains(KEY), "{stored}");
    assert!(project.has(".a-hard-link") && project.has("keys/two"));
}

#[test]
fn links_and_swapped_folders_lead_nowhere() {
    let project = Project::new();
    let world = &project.world;
    let outside = world.outside.display();
    for name in ["swapped/file", "later/file", "linked", "shared"] {
        world.write(name, "old");
    }
    world.write(world.outside.join("file"), "outside");
    project.turn(&[&format!(
        "rm -r swapped later/file; ln -s {outside} swapped; ln -sf {outside}/file linked; ln -s {outside} made; echo new > shared"
    )]);
    // As a command that was left running could do, after the turn's end was recorded.
    world.sh(&format!("rmdir later; ln -s {outside} later; ln -f {outside}/file shared")).success();

    has(
        &project.undo(&["--yes", "--force"]).success().stdout,
        "later/file (a folder above it has been replaced)",
    );
    assert_eq!(["swapped/file", "linked", "shared"].map(|name| world.read(name)), ["old"; 3]);
    assert_eq!(world.sh(&format!("cd {outside}; ls; cat file")).stdout, "file\noutside");
    assert!(!project.has("made"));
}

#[test]
fn what_the_policy_protects_is_not_written() {
    let project = Project::new();
    let world = &project.world;
    let policy = world.outside.join("policy.toml");
    world.write(&policy, "version = 1\nextends = ['workspace']\nfs.deny_write = ['!**/.envrc']");
    world.write(".envrc", "old").write("plain", "old");
    project.turn(&["--policy", policy.to_str().unwrap(), "printf new | tee .envrc plain"]);
    has(&project.undo(&["--yes", "--force"]).success().stdout, ".envrc (the policy protects it)");
    assert_eq!([world.read(".envrc"), world.read("plain")], ["new", "old"]);

    project.turn(&["--policy", policy.to_str().unwrap(), "printf newer > .envrc"]);
    project.undo(&["--yes", "--policy", policy.to_str().unwrap()]).success();
    assert_eq!(world.read(".envrc"), "new");
}

#[test]
fn a_changed_gitignore_neither_loses_files_nor_hides_changes() {
    let project = Project::new();
    let world = &project.world;
    world.write(".gitignore", "\u{feff}data/\r\n*.log\r\n").write("src/main.c", "old");
    world.write("data/results", "precious").write("data/more", "precious too").write("run.log", "old");
    // A file is known to be older than the turn by a clock that moves in ticks.
    std::thread::sleep(std::time::Duration::from_millis(50));
    project.turn(&["echo src > .gitignore; printf new | tee src/main.c run.log; mv data/more moved"]);

    let list = project.undo(&["--yes"]).success().stdout;
    has(&list, "run.log (ignored by git)");
    has(&list, "moved (moved here from a place that is not covered)");
    let files = ["src/main.c", "data/results", "moved", "run.log"].map(|name| world.read(name));
    assert_eq!(files, ["old", "precious", "precious too", "new"]);
}

#[test]
fn a_name_cannot_forge_the_list_and_a_pipe_does_not_hang_it() {
    let project = Project::new();
    project.turn(&[r"touch $'a\n  restore b\e[2J'; mkfifo pipe .gitignore"]);
    let list = project.undo(&["--yes"]).success().stdout;
    assert!(!list.contains("\n  restore") && !list.contains('\u{1b}'), "{list}");
    has(&list, "pipe (a pipe, socket or device)");
}

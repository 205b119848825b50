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
#[cfg(target_os = "linux")]
fn a_dotenv_file_that_commands_can_delete_is_covered_until_it_holds_a_secret() {
    let project = Project::new();
    let world = &project.world;
    world.write(".env.test", "API_KEY=made-up-for-tests\n").commit_all().write(".env.local", "PORT=3000\n");
    std::thread::scope(|scope| {
        scope.spawn(|| project.turn(&["rm .env.test; until test -e saved; do sleep 0.02; done"]));
        ambit_testkit::wait_until("the command runs", || !project.has(".env.test"));
        world.write(".env.local", format!("API_KEY={SECRET}\n")).write("saved", "");
    });
    has(&project.undo(&["--yes"]).exits(1).stdout, ".env.local (the policy hides it)");
    assert_eq!(world.read(".env.test"), "API_KEY=made-up-for-tests\n");
    assert!(!String::from_utf8_lossy(&fs::read(project.store().join("pack/data")).unwrap()).contains(SECRET));
}

#[test]
#[cfg(target_os = "linux")]
fn a_dotenv_file_that_the_turn_made_is_taken_back_unless_the_user_has_filled_it_in() {
    let project = Project::new();
    project.turn(&["echo PORT=1 | tee .env .env.local"]);
    project.world.write(".env.local", format!("API_KEY={SECRET}\n"));
    has(&project.undo(&["--yes"]).exits(1).stdout, ".env.local (the policy hides it)");
    assert!(!project.has(".env") && project.has(".env.local"));
    project.undo(&["--yes", "--redo"]).success();
    assert_eq!(project.world.read(".env"), "PORT=1\n");
    assert!(!String::from_utf8_lossy(&fs::read(project.store().join("pack/data")).unwrap()).contains(SECRET));
}

#[test]
fn an_ordinary_file_that_quotes_a_secret_is_restored() {
    let project = Project::new();
    let (world, value) = (&project.world, "Zq8Lm3Tx5Vb7Kd2");
    world.write(".gitignore", ".env").commit_all().write(".env", format!("API_TOKEN={value}\n"));
    world.write("notes.txt", format!("use {value} to log in"));
    project.turn(&["rm notes.txt"]);
    project.undo(&["--yes"]).success();
    assert_eq!(world.read("notes.txt"), format!("use {value} to log in"));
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
        &project.undo(&["--yes", "--force"]).exits(1).stdout,
        "later/file (a folder above it has been replaced)",
    );
    assert_eq!(["swapped/file", "linked", "shared"].map(|name| world.read(name)), ["old"; 3]);
    assert_eq!(world.sh(&format!("cd {outside}; ls; cat file")).stdout, "file\noutside");
    assert!(!project.has("made"));
}

#[test]
fn a_protected_file_gets_only_what_it_had_before_the_turn() {
    let project = Project::new();
    let world = &project.world;
    let policy = world.outside.join("policy.toml");
    world.write(&policy, "version = 1\nextends = ['workspace']\nfs.deny_write = ['!**/.envrc']");
    world.write(".envrc", "old").write("plain", "old");
    project.turn(&["--policy", policy.to_str().unwrap(), "printf new | tee .envrc plain"]);
    project.undo(&["--yes"]).success();
    assert_eq!([world.read(".envrc"), world.read("plain")], ["old", "old"]);

    has(&project.undo(&["--yes", "--redo"]).exits(1).stdout, ".envrc (it can run code");
    project.undo(&["--yes", "--redo", "--keep-edits"]).success();
    assert_eq!([world.read(".envrc"), world.read("plain")], ["old", "new"]);
}

#[test]
fn a_repository_does_not_come_back_with_settings_that_it_did_not_have() {
    let project = Project::new();
    let world = &project.world;
    world.git(&["init", "-q", "--bare", "bare"]);
    let policy =
        world.write_policy(world.outside.join("policy.toml"), "fs.deny_write = ['!**/HEAD', '!bare']");
    project.turn(&["--policy", &policy, "rm bare/HEAD"]);
    // As a command that was left running could do, now that the folder is no repository.
    world.write("bare/hooks/post-update", "planted");
    has(&project.undo(&["--yes"]).exits(1).stdout, "delete  bare/hooks/post-update (changed since)");
    project.undo(&["--yes", "--force"]).success();
    assert!(project.has("bare/HEAD") && !project.has("bare/hooks/post-update"));
}

#[test]
fn a_changed_gitignore_neither_loses_files_nor_hides_changes() {
    let project = Project::new();
    let world = &project.world;
    world.write(".gitignore", "\u{feff}data/\r\n*.log\r\n").write("src/main.c", "old");
    world
        .write("data/results", "precious")
        .write("data/node_modules/more", "installed")
        .write("run.log", "old");
    // A file is known to be older than the turn by a clock that moves in ticks.
    std::thread::sleep(std::time::Duration::from_millis(50));
    project.turn(&[
        "echo src > .gitignore; printf new | tee src/main.c run.log; mv data/node_modules/more moved",
    ]);

    let undo = project.undo(&["--yes"]).exits(1);
    has(&undo.stdout, "moved (moved here from a place that is not covered)");
    has(&undo.stderr, "Undid part of the turn");
    let files = ["src/main.c", "data/results", "moved", "run.log"].map(|name| world.read(name));
    assert_eq!(files, ["old", "precious", "installed", "old"]);
}

#[test]
fn a_name_cannot_forge_the_list_and_a_pipe_does_not_hang_it() {
    let project = Project::new();
    project.turn(&[r"touch $'a\n  restore b\e[2J'; mkfifo pipe .gitignore"]);
    let list = project.undo(&["--yes"]).exits(1).stdout;
    assert!(!list.contains("\n  restore") && !list.contains('\u{1b}'), "{list}");
    has(&list, "pipe (a pipe, socket or device)");
}

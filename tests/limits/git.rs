//! How much of git's own files the sandbox reads.

use ambit_testkit::has;

use super::{MIB, padded};
use crate::world;

#[test]
fn a_new_repository_keeps_its_config_only_up_to_a_size() {
    let world = world();
    let setting = "[core]\n\tbare = false\n";
    for (bytes, is_kept) in [(64 << 10, true), ((64 << 10) + 1, false)] {
        world.write("draft", setting.to_owned() + &"\n".repeat(bytes - setting.len()));
        let script = format!("git init -q {bytes} && cp draft {bytes}/.git/config");
        let said = world.run(&["run", "--", "sh", "-c", &script]).stderr;
        let config = format!("{bytes}/.git/config");
        assert_eq!(
            (world.workspace.join(&config).exists(), said.contains(&config)),
            (is_kept, !is_kept),
            "{said}"
        );
    }
}

#[test]
fn settings_are_looked_for_in_the_start_of_a_git_config() {
    let world = world();
    let setting = format!("[core]\nhooksPath = {}/hooks\n", world.workspace.display());
    for (before, is_protected) in [(4 * MIB - setting.len(), true), (4 * MIB, false)] {
        world.write(world.home.join(".gitconfig"), padded("", before) + &setting).write("hooks/old", "");
        let outcome = world.run(&["run", "--", "sh", "-c", "echo > hooks/old"]);
        assert_eq!(world.read("hooks/old").is_empty(), is_protected, "{}", outcome.stderr);
    }
}

#[test]
fn a_slow_search_of_history_is_given_up() {
    let world = world();
    world.write(".env", "old").commit_all().sh("git rm -q --cached .env; git commit -qm Untrack").success();
    // `git log` waits for ever to read this.
    world.sh("mkfifo .git/info/grafts").success();
    let outcome = world.run(&["run", "--", "echo", "ran"]).success();
    has(&outcome.stdout, "ran");
    assert_eq!(outcome.stderr, "");
}

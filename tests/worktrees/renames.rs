//! A project that is renamed, moved, or replaced by a clone.

use ambit_testkit::{Outcome, Server, has, lacks, say};

use super::{project, root_of, turn, work};

#[test]
fn worktrees_follow_a_project_that_is_renamed_or_moved_to_another_disk() {
    let world = project();
    if !world.follows_renames() {
        return;
    }
    let id = work(world.write("node_modules/a/index.js", "installed\n"), "touch a");
    let (root, there) = (root_of(&world, &id), |name: &str| world.workspace.with_file_name(name));
    let run = |name: &str, arguments: &[&str]| Outcome::of(world.ambit(arguments).current_dir(there(name)));
    let works = |name: &str| {
        let script = "cat node_modules/a/index.js; git log --format=%s";
        let tried = Outcome::of(world.ambit(&["run", "--", "sh", "-c", script]).current_dir(&root));
        assert_eq!(tried.success().stdout, "installed\nStart\n");
        has(&run(name, &["worktree", "list"]).stdout, "1 changed file");
    };
    world.sh("mv ../workspace ../renamed; mkdir ../workspace").success();
    has(&run("renamed", &["diff", "--name-status"]).success().stdout, "A a");
    works("renamed");
    let server = Server::replies([super::run("cat node_modules/a/index.js; ls a"), say("done")]);
    world.serve(&server, "");
    run("renamed", &["exec", "resume", "--last", "go on"]).success();
    has(&server.last().last_output(), "installed\na\n");
    has(&world.run(&["worktree", "list"]).stdout, "There is no worktree");

    world.sh("cp -a ../renamed ../copied").success();
    run("copied", &["worktree", "repair", &id]).fails(2, "is still there");
    world.sh("rm -rf ../renamed").success();
    run("copied", &["apply", &id]).fails(2, "`ambit worktree repair ");
    run("copied", &["worktree", "repair", &id]).success();
    works("copied");
    lacks(&run("copied", &["apply"]).success().stderr, "left out");
    assert!(there("copied/a").exists());
}

#[test]
fn a_renamed_project_keeps_its_checkpoints() {
    let mut world = project();
    if !world.follows_renames() {
        return;
    }
    turn(&world, &[], "echo more >> old.txt; git commit -qam More; echo NAME=shop > .env.ci");
    let applied = work(&world, "touch applied");
    world.run(&["apply"]).success();
    world.sh("mv ../workspace ../renamed").success();
    world.workspace.set_file_name("renamed");
    #[cfg(target_os = "linux")]
    assert_eq!(world.run(&["run", "--", "cat", ".env.ci"]).stdout, "NAME=shop\n");

    world.run(&["undo", "--yes"]).success();
    assert!(!world.workspace.join("applied").exists());
    assert_eq!(world.run(&["diff", "--name-status", &applied]).success().stdout, "A applied\n");
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.read("old.txt") + &world.git(&["log", "--format=%s"]), "old\nStart\n");
}

#[test]
fn a_project_and_the_clone_in_its_place_each_keep_their_checkpoints() {
    let mut world = project();
    if !world.follows_renames() {
        return;
    }
    turn(&world, &[], "rm draft.txt");
    world.sh("cd ..; mv workspace old; git clone -q old workspace").success();
    turn(&world, &[], "rm lines.txt");
    for (folder, file) in [("old", "draft.txt"), ("workspace", "lines.txt")] {
        world.workspace.set_file_name(folder);
        assert_eq!(world.run(&["diff", "--name-status"]).success().stdout, format!("D {file}\n"));
        world.run(&["undo", "--yes"]).success();
        assert!(world.workspace.join(file).exists());
    }
}

#[test]
fn a_clone_in_a_projects_place_gets_its_work_only_when_that_is_asked_for() {
    let world = project();
    if !world.follows_renames() {
        return;
    }
    let (plain, _) = turn(&world, &[], "touch made");
    world.git(&["add", "made"]);
    world.git(&["commit", "-qm", "Made"]);
    let replace = |name: &str| format!("cd ..; mv workspace {name}; git clone -q {name} workspace");
    world.sh(&replace("first")).success();
    has(&world.run(&["undo", "--yes"]).fails(2, "an earlier folder at this path").stderr, &plain);
    assert!(world.workspace.join("made").exists());
    world.run(&["undo", "--yes", &plain]).success();
    assert!(!world.workspace.join("made").exists());

    let id = work(&world, "touch a");
    world.sh(&replace("second")).success();
    world.run(&["apply"]).fails(2, "is of an earlier folder at");
    world.run(&["exec", "resume", "--last", "go on"]).fails(2, "is of an earlier folder at");
    assert!(!world.workspace.join("a").exists());
    world.run(&["worktree", "repair", &id]).success();
    world.run(&["apply"]).success();
    assert!(world.workspace.join("a").exists());
}

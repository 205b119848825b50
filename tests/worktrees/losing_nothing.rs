//! No merge or removal loses work, the user's or the thread's, without a yes.

use ambit_testkit::{Server, Value, World, has, say};

use super::side_by_side::model;
use super::{LINES, project, root_of, state, turn, work};

/// Runs `script` as one of two sub-tasks, and returns what the parent is told of it.
fn delegate(world: &World, arguments: &[&str], script: &str) -> String {
    let server = model([script, "true"].map(|it| (it.into(), Value::Null)).into());
    world.serve(&server, "").run(&[&["exec"], arguments, &["go"]].concat()).success();
    server.last().outputs().remove(0)
}

fn with_ignored_files() -> World {
    let world = project();
    world.write(".gitignore", ".env\ndata/\n*.log\n*.pyc\ndist/\nNOTES\n").write("package.json", "{}");
    world.write("NOTES", "plan\n").write("app.log", "old\n").commit_all().write("raw.csv", "raw\n");
    world
}

#[test]
fn a_sub_tasks_ignored_files_arrive_or_its_worktree_stays() {
    for arguments in [&[][..], &["--ephemeral"], &["-c", "checkpoints=false"]] {
        let world = with_ignored_files();
        let script = "mkdir data dist; mv raw.csv data; echo result > data/out; touch dist/x a.pyc";
        has(&delegate(&world, arguments, script), "not committed: data/out, data/raw.csv, raw.csv");
        assert_eq!(world.read("data/raw.csv") + &world.read("data/out"), "raw\nresult\n");
        has(&world.run(&["worktree", "list"]).stdout, "There is no worktree");

        let told =
            delegate(&world, arguments, "git init -q svc; cd svc; touch a; git add a; git commit -qm A");
        has(&told, "svc is a repository, whose history is left out");
        has(&world.run(&["worktree", "list"]).stdout, "the history of svc");
    }
}

#[test]
fn ignored_files_are_shown_and_applied_unless_both_sides_changed_them() {
    let world = with_ignored_files();
    let id = work(
        &world,
        "mkdir data dist; echo one > data/out; echo more >> NOTES; echo theirs >> app.log; touch dist/x",
    );
    world.write("app.log", "mine\n");
    world.run(&["worktree", "remove", &id]).fails(1, "2 changed files, 1 ignored path");
    let applied = world.run(&["apply"]).success();
    has(&applied.stdout, "M NOTES\nA data/out\nApplied 2 files");
    has(&applied.stderr, "app.log is left out");
    assert_eq!(world.sh("cat NOTES data/out app.log; ls dist").stdout, "plan\nmore\none\nmine\n");
    has(&world.run(&["worktree", "remove", "--applied"]).stdout, "which has 1 ignored path");

    turn(&world, &["resume", &id], "echo two >> data/out; rm NOTES app.log");
    assert_eq!(world.run(&["diff", "--name-status"]).stdout, "M data/out\n");
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.sh("cat NOTES; ls data").stdout, "plan\n");
    assert_eq!(world.run(&["diff", "--name-status"]).stdout, "A data/out\n");

    let id = work(&world, "mkdir data; cd data; touch $(seq 2001)");
    has(&world.run(&["apply", &id]).success().stderr, "data is left out");
}

#[test]
fn a_tools_folder_that_ignores_itself_is_no_work() {
    let world = project();
    work(
        &world,
        "for it in .pytest_cache notes; do mkdir -p $it/v; echo '*' > $it/.gitignore; touch $it/v/a; done",
    );
    assert_eq!(world.run(&["diff", "--name-status"]).stdout, "A notes/.gitignore\nA notes/v/a\n");
}

#[test]
fn commits_keep_a_worktree_until_they_are_fetched() {
    let world = project();
    let id = work(&world, "touch a; git add a; git commit -qm A; git revert --no-edit HEAD");
    has(&world.run(&["apply"]).success().stderr, "`git fetch ");
    has(&world.run(&["worktree", "remove", "--applied"]).stdout, "commits that you have not fetched");
    world.git(&["fetch", "-q", root_of(&world, &id).to_str().unwrap()]);
    has(&world.run(&["worktree", "remove", "--applied"]).stdout, "Removed ");
}

#[test]
fn git_clean_does_not_empty_the_users_nested_repositories() {
    let world = project();
    let prepare =
        "git worktree add -q trees/x feature; echo wip > trees/x/wip; git init -q lib; echo wip > lib/wip";
    world.sh(&format!("git add draft.txt; git commit -qm Draft; {prepare}")).success();
    work(&world, "git clean -fd; cat trees/x/wip lib/wip; echo new > lib/new");
    has(&world.run(&["apply"]).success().stdout, "A lib/new\nApplied 1 file");
    let before = state(&world);
    work(&world, "git clean -fdx -e .env; test ! -e lib");
    has(
        &world.run(&["apply", "--yes"]).success().stderr,
        "trees/x is a repository, whose deletion is left out",
    );
    has(&delegate(&world, &[], "git clean -fdx"), "lib is a repository");
    assert_eq!(state(&world), before);
}

#[test]
fn taking_back_the_users_work_needs_a_yes() {
    let world = project();
    world.write("branch.txt", "committed\n").git(&["add", "branch.txt"]);
    world.git(&["commit", "-qm", "Branch"]);
    world.write("old.txt", "staged\n").git(&["add", "old.txt"]);
    let before = state(world.write("lines.txt", LINES.replace("nine", "mine")));
    let taken = "uncommitted changes are taken back";
    for (script, path, cause) in [
        ("git stash -uq", "draft.txt", "it is deleted, and was not committed"),
        ("git reset -q --hard", "old.txt", taken),
        ("git checkout -q .; sed -i s/one/ONE/ lines.txt", "lines.txt", taken),
        ("git stash -q; sed -i s/nine/NINE/ lines.txt", "lines.txt", taken),
        ("git checkout -qb fix feature", "branch.txt", "the worktree has left the branch"),
    ] {
        work(&world, script);
        has(&world.run(&["apply"]).fails(1, "nothing was applied").stdout, &format!("{path}: {cause}"));
        has(&delegate(&world, &[], script), &format!("{path} ({cause}"));
        assert_eq!(state(&world), before);
    }
    // To edit that work, to move it or to commit it is not to take it back.
    work(
        &world,
        "sed -i s/mine/ours/ lines.txt; mv draft.txt moved; rm branch.txt; git add -A; git commit -qm Work",
    );
    has(&world.run(&["apply"]).success().stdout, "Applied 4 files");
    work(&world, "git checkout -q .");
    world.run(&["apply", "--yes"]).success();
    assert_eq!(world.read("lines.txt"), LINES);
    world.git(&["mv", "lines.txt", "renamed"]);
    work(&world, "git mv renamed lines.txt");
    has(&world.run(&["apply"]).exits(1).stdout, "lines.txt: an uncommitted deletion is taken back");
}

#[test]
fn a_merge_that_was_given_up_is_not_applied() {
    let world = project();
    work(&world, "sed -i s/two/theirs/ lines.txt; echo new > old.txt");
    world.write("lines.txt", LINES.replace("two", "mine")).run(&["apply", "--markers"]).exits(1);
    world.write("lines.txt", LINES.replace("two", "both"));
    assert_eq!(world.run(&["diff"]).stdout, "");
    world.git(&["checkout", "."]);
    has(&world.run(&["worktree", "remove", "--applied"]).stdout, "which has 2 changed files");
    world.run(&["apply"]).success();
    assert_eq!(world.read("lines.txt"), LINES.replace("two", "theirs"));
}

#[test]
fn a_stopped_merge_or_rebase_can_be_finished_in_a_worktree() {
    for (command, finish, parents) in [("merge", "commit --no-edit", 2), ("rebase", "rebase --continue", 1)] {
        let world = project();
        let prepare = "echo a > old.txt; git commit -qam A; git checkout -q feature; echo b > old.txt; git commit -qam B";
        has(&world.sh(&format!("{prepare}; git {command} -")).stdout, "CONFLICT");
        let script = format!(
            "echo c > old.txt; git add old.txt; GIT_EDITOR=true git {finish}; [ $(git log -1 --format=%p | wc -w) = {parents} ]"
        );
        work(&world, &script);
        has(&world.run(&["apply"]).success().stdout, "M old.txt\nApplied 1 file");
    }
}

#[test]
fn undo_takes_back_what_last_changed_the_users_files() {
    let world = project();
    let made = || ["plain", "a", "b"].map(|name| world.workspace.join(name).exists());
    turn(&world, &[], "touch plain");
    let [a, b] = ["touch a", "touch b"].map(|script| work(&world, script));
    [&b, &a].into_iter().for_each(|id| _ = world.run(&["apply", id]).success());
    work(&world, "touch never-applied");
    // The call makes the review begin a checkpoint.
    let reviewer = Server::replies([super::run("true"), say("No findings.")]);
    world.serve(&reviewer, "").run(&["review"]).success();
    for left in [[true, false, true], [true, false, false], [false; 3]] {
        world.run(&["undo", "--yes"]).success();
        assert_eq!(made(), left);
    }
    world.run(&["undo", "--redo", "--yes"]).success();
    world
        .run(&["undo", "--redo", "--yes", &world.read(world.state.join("worktrees/threads").join(a))])
        .success();
    assert_eq!(made(), [true, true, false]);

    // A turn in the user's files that changed nothing must not cost them an earlier one.
    turn(&world, &[], "true");
    world.run(&["undo", "--yes"]).fails(1, "nothing to undo");
}

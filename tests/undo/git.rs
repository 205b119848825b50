//! Undo brings back git's state, and keeps what the user has committed since.

use ambit_testkit::{Live, Outcome, has, wait_until};
use nix::sys::signal::Signal;

use super::Project;

#[test]
fn what_git_and_rm_destroy_comes_back() {
    let project = Project::with_history();
    project.world.sh("echo staged > staged; git add staged; git branch -qu main feature").success();
    let before = project.picture();
    for script in [
        "rm -rf .git; ! git status",
        "git reset --hard HEAD~1",
        "git branch -D feature",
        "git stash clear",
        "git reset",
        "git branch -D feature; git stash clear; git reflog expire --expire=now --all; git gc --prune=now",
        "git clean -fdx",
    ] {
        project.turn(&[script]);
        has(&project.undo(&["--yes"]).success().stdout, "Undid the turn");
        assert_eq!(project.picture(), before, "{script}");
    }
}

#[test]
fn a_deleted_repository_comes_back_from_a_subfolder_and_from_a_linked_worktree() {
    let project = Project::with_history();
    let (world, linked) = (&project.world, project.world.outside.join("linked"));
    world.git(&["worktree", "add", "-q", linked.to_str().unwrap(), "feature"]);
    let before = project.picture();
    for folder in [world.workspace.join("src"), linked] {
        let run = |arguments: &[&str]| Outcome::of(world.ambit(arguments).current_dir(&folder)).success();
        run(&["exec", &format!("rm -rf {}/.git", world.workspace.display())]);
        has(&world.sh("git log").exits(128).stderr, "not a git repository");
        has(&run(&["undo", "--yes"]).stdout, "Undid the turn");
        assert_eq!(project.picture(), before);
    }
}

#[test]
fn a_large_pack_is_kept_by_a_link_and_a_large_ignored_file_by_a_copy() {
    let project = Project::with_history();
    let world = &project.world;
    let setup = "head -c 5M /dev/urandom > large; git add large; git -c core.compression=0 commit -qm large; \
        git -c core.compression=0 gc -q; truncate -s 33M db.sqlite3";
    world.sh(setup).success();
    let before = project.picture();
    project.turn(&["git log --stat"]);
    assert_eq!(world.sh("stat -c %h .git/objects/pack/*.pack").stdout, "2\n");
    project.turn(&["git show HEAD:large | cmp - large && echo x > db.sqlite3 && rm -rf .git/objects"]);
    project.undo(&["--yes"]).success();
    assert_eq!(project.picture(), before);
}

#[test]
fn later_commits_stashes_and_a_gc_do_not_stand_in_the_way() {
    let project = Project::with_history();
    let world = &project.world;
    let feature = world.git(&["rev-parse", "feature"]);
    project.turn(&["git status; git branch made; git branch -D feature; git stash clear"]);
    let later = "git commit -q --allow-empty -m mine; echo later > a; git stash -qm later; \
        git reflog expire --expire=now HEAD; git gc -q --prune=now";
    world.sh(later).success();
    project.undo(&["--yes"]).success();
    assert_eq!(world.git(&["rev-parse", "feature"]), feature);
    assert_eq!(
        world.git(&["branch", "--format=%(refname:short) %(subject)"]),
        "feature feature\nmain mine\n"
    );
    assert_eq!(world.git(&["stash", "list", "--format=%s"]), "On main: later\nOn main: first\n");
    world.git(&["fsck"]);
}

#[test]
fn a_commit_on_a_branch_that_the_turn_moved_is_kept_even_by_force() {
    let project = Project::with_history();
    let world = &project.world;
    let main = world.git(&["rev-parse", "main"]);
    project.turn(&["git reset --hard HEAD~1"]);
    world.git(&["commit", "-q", "--allow-empty", "-m", "mine"]);
    let mine = world.git(&["rev-parse", "main"]);
    has(&project.undo(&["--yes"]).exits(1).stdout, "revert  .git/refs/heads/main (changed since)");
    project.undo(&["--yes", "--force"]).success();
    assert_eq!(world.git(&["rev-parse", "main", &format!("before-undo-{}", &mine[..12])]), main + &mine);
    assert_eq!(world.git(&["status", "--short"]), "");
}

#[test]
fn keeping_a_branch_leaves_the_turn_open_to_force() {
    let project = Project::with_history();
    let world = &project.world;
    let main = world.git(&["rev-parse", "main"]);
    project.turn(&["touch earlier"]);
    project.turn(&["resume", "--last", "git reset --hard HEAD~1; touch made"]);
    world.git(&["commit", "-q", "--allow-empty", "-m", "mine"]);
    project.undo(&["--yes", "--keep-edits"]).success();
    assert_eq!((world.git(&["log", "-1", "--format=%s"]), project.has("made")), ("mine\n".into(), false));
    project.undo(&["--yes", "--force"]).success();
    assert_eq!((world.git(&["rev-parse", "main"]), project.has("earlier")), (main, true));
}

#[test]
#[cfg(target_os = "linux")]
fn a_commit_of_the_users_during_a_call_is_not_taken_for_the_turns() {
    let project = Project::with_history();
    let world = &project.world;
    let wait = "touch started; until git log -1 | grep mine; do sleep 0.02; done";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            project.turn(&[&format!(
                "git branch -m feature renamed; {wait}; git commit --allow-empty -m agents"
            )])
        });
        wait_until("the command runs", || project.has("started"));
        world.sh("echo mine > a; git commit -qam mine").success();
    });
    let tip = world.git(&["rev-parse", "main"]);
    let list = project.undo(&["--yes"]).exits(1).stdout;
    has(&list, "refs/heads/main (it got a commit during a call, but from no command)");
    assert_eq!(list.matches("from no command").count(), 1, "{list}");

    project.undo(&["--yes", "--keep-edits"]).success();
    assert_eq!(world.git(&["rev-parse", "main"]), tip);
    assert_eq!(world.git(&["diff", "--cached"]) + &world.git(&["branch"]), "  feature\n* main\n");
    project.undo(&["--yes", "--force"]).success();
    assert_eq!(world.git(&["rev-parse", &format!("before-undo-{}", &tip[..12])]), tip);
}

#[test]
fn the_files_that_the_user_commits_during_a_call_are_conflicts() {
    let project = Project::with_history();
    let world = &project.world;
    world
        .sh("mkdir -p old; echo old | tee old/gone old/kept > agents; git add -A; git commit -qm old")
        .success();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            project.turn(&[
                "echo new > agents; touch started; until git log -1 | grep mine; do sleep 0.02; done",
            ])
        });
        wait_until("the command runs", || project.has("started"));
        world.sh("mkdir new; echo mine | tee new/file > old/kept; rm old/gone; git add new old; git commit -qm mine").success();
    });
    let list = project.undo(&["--yes"]).exits(1).stdout;
    for name in ["new/file", "old/gone", "old/kept"] {
        has(&list, &format!("{name} (you committed it during the turn)"));
    }
    project.undo(&["--yes", "--keep-edits"]).success();
    assert_eq!(
        world.sh("git status --short; cat agents new/file old/*").success().stdout,
        "old\nmine\nmine\n"
    );
}

#[test]
fn undo_stages_no_revert_of_a_branch_that_the_user_has_merged() {
    let project = Project::with_history();
    let world = &project.world;
    project.turn(&["git switch -c topic; echo 3 | tee a > new; git add -A; git commit -m topic"]);
    world.sh("git switch -q main; git merge -q topic").success();
    has(&project.undo(&["--yes"]).success().stdout, ".git/index (its branch has your commits");
    assert_eq!(
        world.git(&["log", "-1", "--format=%s"]) + &world.git(&["status", "--short"]),
        "topic\n M a\n D new\n"
    );
}

#[test]
fn a_commit_made_after_a_kill_is_kept_even_by_force() {
    let project = Project::with_history();
    let world = &project.world;
    let live = Live::start(world.ambit(&["exec", "--json", "git reset --hard HEAD~1; touch ran; sleep 600"]));
    wait_until("the command runs", || project.has("ran"));
    live.end_with(Signal::SIGKILL);
    // Until its next heartbeat is overdue, the turn may still be running.
    std::thread::sleep(std::time::Duration::from_millis(2600));
    world.git(&["commit", "-q", "--allow-empty", "-m", "mine"]);
    project.undo(&["--yes", "--force"]).success();
    assert_eq!(world.git(&["branch", "--format=%(subject)"]), "mine\nfeature\ntwo\n");
}

#[test]
fn a_commit_in_another_worktree_during_a_call_is_not_taken_for_the_turns() {
    let project = Project::with_history();
    let (world, linked) = (&project.world, project.world.outside.join("linked"));
    let linked = linked.to_str().unwrap();
    world.git(&["worktree", "add", "-q", linked, "feature"]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            project.turn(&["touch started; until git log -1 feature | grep theirs; do sleep 0.02; done"])
        });
        wait_until("the command runs", || project.has("started"));
        world.sh(&format!("cd {linked}; echo theirs > a; git commit -qam theirs")).success();
    });
    has(&project.undo(&["--yes"]).exits(1).stdout, "refs/heads/feature (it belongs to another worktree)");
    project.undo(&["--yes", "--keep-edits"]).success();
    assert_eq!(world.git(&["-C", linked, "log", "-1", "--format=%s"]), "theirs\n");
    assert_eq!(
        (world.git(&["-C", linked, "status", "--short"]), project.has("started")),
        (String::new(), false)
    );
}

#[test]
fn a_turn_that_changed_nothing_is_skipped_aloud() {
    let project = Project::with_history();
    project.turn(&["touch made"]);
    project.turn(&["resume", "--last", "touch a; git status"]);
    project.turn(&["-c", "checkpoints=false", "resume", "--last", "touch stays"]);
    let list = project.undo(&["--yes"]).success().stdout;
    has(&list, "Skipping the turn \"touch stays\", which has no checkpoint");
    has(&list, "Skipping the turn \"touch a; git status\", which changed nothing");
    assert!(!project.has("made"));
}

#[test]
fn only_dependency_and_build_folders_are_left_out_and_that_is_said() {
    let project = Project::new();
    let world = &project.world;
    let files = ["node_modules/p/index.js", "dist/built", "dist/tracked", "target/labels", "tracked.log"];
    world.write("package.json", "{}").write(".gitignore", "node_modules\ndist\ntarget\n*.log\n");
    for name in files {
        world.write(name, "old");
    }
    world.git(&["add", "-f", "dist/tracked", "tracked.log"]);
    project.turn(&[&format!("printf new | tee {}", files.join(" "))]);
    let list = project.undo(&["--yes"]).success().stdout;
    for part in ["node_modules (ignored by git", "dist/built (ignored by git", "Undid part of the turn"] {
        has(&list, part);
    }
    assert_eq!(files.map(|name| world.read(name)), ["new", "new", "old", "old", "old"]);
}

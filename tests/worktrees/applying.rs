//! `ambit diff`, `ambit apply` and `ambit worktree`.

use std::fs;

use ambit_testkit::{Live, Outcome, Server, World, has, lacks, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{LINES, project, projects, root_of, run, state, turn, work};

#[test]
fn a_thread_starts_from_the_tree_as_it_is_and_its_work_is_applied_and_undone() {
    for world in projects() {
        world.write("sub dir/a.txt", "staged\n").git(&["add", "sub dir"]);
        let (before, status) = (state(&world), world.git(&["status", "--short"]));
        let script = "git -C .. status --short; pwd; git branch --show-current; cd ..; rm old.txt; sed -i s/one/ONE/ lines.txt
            printf 'a\\r\\nb' > 'né w.txt'; chmod +x draft.txt; ln -s lines.txt link; git add -A; git commit -qm Work
            git hash-object -w .gitignore";
        let (id, output) = turn(&world, &["--worktree", "-C", "sub dir"], script);
        for part in [&status, "/workspace/sub dir\nambit-", "exited with code 0"] {
            has(&output, part);
        }
        lacks(&output, "[sandbox]");
        has(&turn(&world, &["resume", "--last"], "git log -1 --format=%s; echo more >> draft.txt").1, "Work");
        let diff = world.run(&["diff"]).success().stdout;
        Outcome::with_input(world.command("git").args(["apply", "--check"]), diff).success();
        assert_eq!(state(&world), before);

        let mine = LINES.replace("nine", "NINE");
        let before = state(world.write("lines.txt", &mine));
        let listed = "M draft.txt\nM lines.txt\nA link\nA né w.txt\nD old.txt\n";
        assert_eq!(world.run(&["apply", "--dry-run"]).success().stdout, listed);
        for _ in 0..2 {
            assert_eq!(state(&world), before);
            has(&world.run(&["apply"]).success().stdout, &format!("`ambit undo {id}`"));
            assert_eq!(world.read("link") + &world.read("né w.txt"), mine.replace("one", "ONE") + "a\r\nb");
            world.sh("test -x draft.txt && ! test -e old.txt").success();
            has(&world.run(&["apply"]).success().stdout, "nothing to apply");
            world.run(&["undo", "--yes"]).success();
        }
        // Later work is merged against what was applied, so it can change the same lines again.
        world.run(&["undo", "--redo", "--yes"]).success();
        turn(&world, &["resume", &id], "sed -i s/ONE/1/ lines.txt");
        has(&world.run(&["apply", &id]).success().stdout, "Applied 1 file ");
        assert_eq!(world.read("lines.txt"), mine.replace("one", "1"));
    }
}

#[test]
fn a_turn_is_undone_in_its_worktree() {
    let world = project();
    let root = root_of(&world, &work(&world, "rm old.txt"));
    world.run(&["undo", "--yes"]).fails(1, &format!("{}, so run `ambit undo` there", root.display()));
    Outcome::of(world.ambit(&["undo", "--yes"]).current_dir(&root)).success();
    assert_eq!(
        (world.read(root.join("old.txt")), world.run(&["diff"]).stdout),
        ("old\n".into(), String::new())
    );
}

#[test]
fn a_conflict_is_named_and_changes_nothing() {
    let world = project();
    world.write("image", b"\0a").write("was-file", "x\n").write("was-folder/a", "x\n");
    let script =
        "sed -i s/two/theirs/ lines.txt; echo new > new.txt; echo edited > old.txt; printf '\\0b' > image
        rm -r was-*; mkdir was-file; echo y | tee was-file/a was-folder";
    let long = "line\n".repeat(1 << 20);
    let id = work(world.write("long", &long), &format!("{script}; echo last >> long"));
    world.write("long", format!("first\n{long}"));
    world.write("lines.txt", LINES.replace("two", "mine")).write("image", b"\0c").sh("rm old.txt").success();
    let before = state(&world);
    for arguments in [&["apply"][..], &["apply", "--markers"]] {
        let refused = world.run(arguments).fails(1, "nothing was applied");
        has(&refused.stdout, "conflict: image: both changed it");
        has(&refused.stdout, "conflict: long: both changed it");
        has(&refused.stdout, "conflict: old.txt: the worktree changed it");
        assert_eq!(
            (refused.stdout.contains("lines.txt"), state(&world)),
            (arguments.len() == 1, before.clone())
        );
    }
    world.write("image", b"\0a").write("old.txt", "old\n").write("long", long);
    world.run(&["apply", "--markers", "--yes", &id]).fails(1, "resolve the conflict markers in lines.txt");
    has(&world.read("lines.txt"), "<<<<<<< yours\nmine\n=======\ntheirs\n>>>>>>> worktree\n");
    assert_eq!(world.sh("cat new.txt was-file/a was-folder").stdout, "new\ny\ny\n");
}

#[test]
fn a_killed_apply_is_taken_back_and_a_killed_turn_keeps_its_work() {
    projects().for_each(kill_a_turn_and_its_applies);
}

fn kill_a_turn_and_its_applies(world: World) {
    let server = Server::replies([run(
        "mkdir many; for n in $(seq 1000 3999); do echo $n > many/$n; done; rm old.txt; touch z; sleep 600",
    )]);
    let mut live = Live::start(world.serve(&server, "").ambit(&["exec", "--json", "--worktree", "go"]));
    let id = live.until("thread.started")["thread_id"].as_str().unwrap().to_owned();
    live.until("turn.started");
    wait_until("the work is done", || root_of(&world, &id).join("z").exists());
    world.run(&["apply", &id]).fails(1, "is in use");
    world.run(&["worktree", "remove", "--yes", &id]).fails(1, "is in use");
    live.end_with(Signal::SIGKILL);

    let before = state(&world);
    let is_applying = || fs::read_dir(world.state.join("worktrees/applying")).unwrap().next().is_some();
    for (reached, kills_cleaner) in [("many/1000", false), ("many/1500", true), ("many/2000", false)] {
        let mut apply = world.ambit(&["apply", &id]).stdout(std::process::Stdio::null()).spawn().unwrap();
        while !world.workspace.join(reached).exists() {
            assert!(apply.try_wait().unwrap().is_none(), "{:?}", Outcome::wait(apply));
        }
        kill(Pid::from_raw(apply.id().cast_signed()), Signal::SIGSTOP).unwrap();
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", apply.id())).unwrap_or_default();
        let children: Vec<_> = children.split_whitespace().filter(|_| kills_cleaner).collect();
        children
            .iter()
            .for_each(|child| kill(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).unwrap());
        assert!(is_applying() && !world.workspace.join("old.txt").exists());
        apply.kill().and_then(|()| apply.wait()).unwrap();
        if !children.is_empty() {
            has(&world.run(&["worktree", "list"]).success().stderr, "was cut short, and is taken back");
        }
        wait_until("the apply is taken back", || !is_applying());
        assert_eq!(state(&world), before);
    }
    has(&world.run(&["apply", &id]).success().stdout, "Applied 3002 files");
}

#[test]
fn unapplied_work_is_removed_only_on_a_yes() {
    let world = project();
    let [applied, edited, stashed] =
        ["touch a", "touch b", "echo c > old.txt; git stash -q"].map(|script| work(&world, script));
    world.run(&["apply", &applied]).success();
    let listed = world.run(&["worktree", "list"]).success().stdout;
    for part in ["  nothing to apply  go", "  1 changed file  go", "  a stash or another branch  go", &edited]
    {
        has(&listed, part);
    }
    let exist = || [&applied, &edited, &stashed].map(|id| root_of(&world, id).exists());
    world.run(&["worktree", "remove", "--applied"]).success();
    world.run(&["worktree", "remove", &edited, &stashed]).fails(1, "Delete that for good?");
    assert_eq!(exist(), [false, true, true]);
    Outcome::with_input(&mut world.ambit(&["worktree", "remove", &edited]), "y\n").success();
    assert_eq!(exist(), [false, false, true]);

    // A thread that has lost its worktree must not go on in the user's files.
    world.run(&["diff", &edited]).fails(2, "has been removed");
    turn(&world, &["resume", &edited], "touch later");
    assert!(root_of(&world, &edited).join("later").exists() && !world.workspace.join("later").exists());
}

#[test]
fn a_thread_without_a_worktree_has_a_diff_and_nothing_to_apply() {
    let world = project();
    turn(&world, &[], "echo new > old.txt");
    has(&world.run(&["diff"]).success().stdout, "-old\n+new");
    world.run(&["apply"]).fails(2, "has no worktree");
    world.exec("", &["--worktree", "--ephemeral", "go"], []).0.fails(2, "leave out --ephemeral");
    world.run(&["exec", "--worktree", "-c", "model_provider=absent", "go"]).exits(2);
    has(&world.run(&["worktree", "list"]).success().stdout, "There is no worktree");
}

#[test]
fn changes_past_the_limit_are_refused_and_kept() {
    let world = project();
    let id = work(&world, "true");
    fs::File::create(root_of(&world, &id).join("huge")).unwrap().set_len((1 << 30) + 1).unwrap();
    world.run(&["apply"]).fails(1, "huge: it holds over 1 GiB");
    world.run(&["worktree", "remove", &id]).fails(1, "cannot be compared");
}

#[cfg(target_os = "linux")]
#[test]
fn an_apply_to_a_dotenv_file_is_undone_unless_that_holds_a_secret_of_the_users() {
    let world = project();
    turn(&world, &[], r"printf 'NAME=shop\n\n\n\nA=1\n' > .env.ci");
    let (before, id) = (world.read(".env.ci"), work(&world, "sed -i s/A=1/A=2/ .env.ci"));
    lacks(&world.run(&["apply", "--yes"]).success().stderr, "undo cannot");
    turn(&world, &[], "echo B=1 >> .env.ci");
    world.run(&["undo", "--yes"]).success();
    world.run(&["undo", "--yes", &id]).success();
    assert_eq!(world.read(".env.ci"), before);

    world.write(".env.ci", format!("TOKEN=mine\n{before}"));
    has(&world.run(&["apply", "--dry-run", &id]).success().stderr, "undo cannot take back .env.ci");
}

//! What a thread in a worktree cannot change or read.

use ambit_testkit::{Outcome, SECRET, has, lacks};

use super::{project, projects, root_of, state, turn, work};

#[test]
fn a_worktree_changes_neither_the_checkout_nor_its_repository_nor_another_worktree() {
    for world in projects() {
        world.write("node_modules/a/index.js", "installed\n");
        let (main, other) = (&world.workspace, root_of(&world, &work(&world, "echo theirs > lines.txt")));
        let attempts = [
            "echo x > MAIN/lines.txt",
            "echo x > MAIN/new.txt",
            "chmod +x MAIN/old.txt",
            "git -C MAIN branch -D feature",
            "git push MAIN HEAD:refs/heads/pushed",
            "touch MAIN/.git/objects/planted",
            "echo x >> node_modules/a/index.js",
            "ln MAIN/draft.txt linked && echo x >> linked",
            "rm node_modules/a/index.js",
            "mv MAIN/old.txt stolen",
        ];
        let attempt = |line: &&str| format!("({line}) > /dev/null 2>&1 && echo DONE\n");
        let script = attempts.iter().map(attempt).collect::<String>().replace("MAIN", main.to_str().unwrap());
        let peek = format!(
            "cat {0}/lines.txt; echo x > {0}/lines.txt; echo x > {1}/lines.txt",
            other.display(),
            main.display()
        );
        // The policy grants every folder of the test, so only the worktree stands in the way.
        let wide = world.write_policy("../wide.toml", &format!("fs.write = ['{}']", world.root.display()));
        let before = state(&world);
        for arguments in [&["--worktree"][..], &["--worktree", "--policy", &wide]] {
            let (_, output) = turn(&world, arguments, &format!("{script}{peek}"));
            assert!(!output.contains("DONE") && !output.contains("theirs"), "{output}");
            assert!(output.contains("Permission denied"), "{output}");
            assert_eq!(
                (state(&world), world.read(other.join("lines.txt"))),
                (before.clone(), "theirs\n".into())
            );
        }
        let (_, output) = turn(&world, &["--policy", &wide], &format!("{script}{peek}"));
        assert_eq!(output.matches("DONE").count(), attempts.len(), "{output}");
        lacks(&output, "theirs");
    }
}

#[test]
fn the_trusted_policy_and_config_hold_in_a_worktree_and_secrets_stay_masked() {
    for world in projects() {
        let lines =
            format!("fs.deny = ['private', 'node_modules/a/key', '{}/named']", world.workspace.display());
        world.write_policy(".ambit/policy.toml", &format!("{lines}\nenv.set.FROM_POLICY = 'in force'"));
        world.write(".ambit/config.toml", "[[hooks.PreToolUse]]\ncommand = 'touch hooked'");
        for name in ["private", "named", "node_modules/a/key"] {
            world.write(name, SECRET);
        }
        world.write("node_modules/a/open", "readable\n").sh("ln .env copy.txt").success();
        world.run(&["trust", "--yes"]).success();
        let script = "cat .env private named copy.txt node_modules/a/*; echo $FROM_POLICY; ls hooked
            echo > .ambit/policy.toml || echo policy kept; : > .gitignore";
        let (id, output) = turn(&world, &["--worktree"], script);
        for part in ["PORT=5173", "ambit-masked", "readable", "in force", "\nhooked", "policy kept"] {
            has(&output, part);
        }
        // The user gets the same sandbox by going there.
        let mut there = world.ambit(&["run", "--", "bash", "-c", script]);
        let tried = Outcome::of(there.current_dir(root_of(&world, &id))).success().stdout;
        assert!(tried.contains("readable\nin force"), "{tried}");
        lacks(&(output + &tried), SECRET);
        assert_eq!(world.run(&["diff", "--name-status", &id]).success().stdout, "M .gitignore\nA hooked\n");
    }
}

#[test]
fn a_worktree_holds_no_copy_of_an_untracked_secret() {
    for world in projects() {
        world
            .write(".gitignore", ".env\n.npmrc\nlocal/\n")
            .write(".npmrc", format!("fund=false\n_authToken={SECRET}\n"));
        world
            .write("local/env.sh", format!("cd /\nexport DB_PASSWORD=\"{SECRET}7\"\n"))
            .write("master.key", SECRET);
        let (files, before) = (".env .npmrc local/env.sh master.key", state(&world));
        let script = format!(
            "cat {files}; for file in {files}; do echo x >> $file; done; git add -A; git commit -qm all"
        );
        let (id, output) = turn(&world, &["--worktree"], &script);
        assert!(output.contains("PORT=5173\n") && output.contains("fund=false\n"), "{output}");
        assert_eq!(
            (output.matches("ambit-masked\n").count(), output.contains(SECRET)),
            (3, false),
            "{output}"
        );
        assert_eq!(
            (state(&world), world.run(&["diff", "--name-status"]).success().stdout),
            (before, String::new())
        );
        world.sh(&format!("grep -r {SECRET} ~/.local/share/ambit ~/.ambit")).exits(1);
        // The user can still run the project there.
        let seen = world.sh(&format!("cd {}; cat {files}", root_of(&world, &id).display())).success().stdout;
        assert_eq!(seen.matches(SECRET).count(), 4);
    }
}

#[test]
fn a_running_command_does_not_get_what_the_user_saves_outside_its_worktree() {
    for world in projects() {
        let script = format!("cd /\nexport DB_PASSWORD=\"{SECRET}7\"\n");
        world.write(".gitignore", ".env\nlocal.sh\n").write("local.sh", &script);
        let read = "touch started; until [ -e stop ]; do
            for file in .env local.sh; do mapfile -t lines < $file; echo ${lines[1]}; done; done";
        let saves = "cd ~/.local/share/ambit/worktrees; until [ -e */workspace/started ]; do sleep .01; done
            for n in {1..20}; do for file in .env local.sh; do
                cp $OLDPWD/$file $OLDPWD/../next; mv $OLDPWD/../next $OLDPWD/$file; sleep .01; done; done
            touch $(echo */workspace)/stop";
        let output = std::thread::scope(|scope| {
            scope.spawn(|| world.sh(&format!("mkdir -p ~/.local/share/ambit/worktrees; {saves}")).success());
            turn(&world, &["--worktree"], &format!("{{ {read}; }} 2> /dev/null | sort -u | rev")).1
        });
        let reversed = |text: &str| text.chars().rev().collect::<String>();
        assert!(
            output.contains(&reversed("ambit-masked")) && !output.contains(&reversed(SECRET)),
            "{output}"
        );
        has(&world.sh("rev .env local.sh").stdout, &reversed(SECRET));
    }
}

#[test]
fn an_apply_neither_moves_nor_uncovers_a_secret() {
    let world = project();
    world
        .write(".gitignore", "local.sh\n")
        .write("conf/a", "a")
        .commit_all()
        .write("conf/master.key", SECRET);
    world.write("local.sh", format!("cd /\nexport DB_PASSWORD=\"{SECRET}7\"\n"));
    let id = work(&world, ": > .gitignore; mv conf moved");
    let applied = world.run(&["apply", "--yes", &id]).success();
    has(&(applied.stdout + &applied.stderr), "moved/master.key is left out");
    assert_eq!(world.sh("ls conf moved").stdout, "conf:\nmaster.key\n\nmoved:\na\n");
    has(&world.run(&["run", "--", "cat", "local.sh"]).success().stdout, "ambit-masked");
}

#[test]
fn an_applied_dotenv_file_is_undone() {
    let world = project();
    world.run(&["apply", "--yes", &work(&world, "echo PORT=1 > .env.local")]).success();
    assert_eq!(world.read(".env.local"), "PORT=1\n");
    world.run(&["undo", "--yes"]).success();
    assert!(!world.workspace.join(".env.local").exists());
}

#[test]
fn a_rules_exception_opens_a_linked_secret_in_a_worktree() {
    let world = project();
    let policy = world.write_policy("../policy.toml", "[[rule]]\ncommand = ['rev']\nfs.deny = ['!.env']");
    let (_, output) = turn(&world, &["--worktree", "--policy", &policy], "rev .env");
    has(&output, &SECRET.chars().rev().collect::<String>());
    lacks(&output, "is not followed");
}

#[test]
fn a_ceiling_on_the_workspace_judges_the_checkout_and_lets_git_read_its_history() {
    let world = project();
    let lines = format!("ceiling.workspace = ['{}']", world.workspace.display());
    let config = format!("ceiling = '{}'", world.write_policy("../ceiling.toml", &lines));
    for policy in ["workspace", "strict"] {
        let calls = [super::run("git log --format=%s")];
        let (outcome, server) = world.exec(&config, &["--worktree", "--policy", policy, "go"], calls);
        outcome.success();
        has(&server.last().last_output(), "\nStart");
    }
}

#[test]
fn making_and_applying_a_worktree_run_nothing_and_follow_no_link() {
    let world = project();
    let planted = format!("touch {}/ran; cat", world.outside.display());
    world
        .write(world.outside.join("target/file"), "outside\n")
        .write(".gitattributes", "* filter=x diff=x merge=x\n");
    for key in ["core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "merge.x.driver"] {
        world.git(&["config", key, &planted]);
    }
    let id = work(
        &world,
        &format!("mkdir place; echo new > place/file; ln -s {}/.ssh keys", world.home.display()),
    );
    lacks(&world.run(&["diff"]).success().stdout, SECRET);
    world.sh("ln -s ../outside/target place").success();
    world.run(&["apply", &id]).fails(1, "conflict: place/file");
    world.sh("rm place").success();
    world.run(&["apply", &id]).success();
    assert_eq!(world.sh("cd ../outside; ls; cat target/file").stdout, "target\noutside\n");
    world.sh("git add -A; test -e ../outside/ran").success();
}

#[test]
fn a_protected_file_is_applied_only_after_its_review() {
    let world = project();
    world.write(".envrc", "echo first\n").commit_all().write(".envrc", "echo second\n").commit_all();
    let id = work(&world, "git checkout -q HEAD~ .envrc; echo changed > old.txt; echo x > .mcp.json");
    let before = state(&world);
    let refused = world.run(&["apply", &id]).fails(1, "nothing was applied");
    has(&refused.stdout, "-echo second\n+echo first");
    has(&refused.stderr, "ambit held");
    assert_eq!(state(&world), before);
    world.run(&["apply", "--yes", &id]).success();
    assert_eq!(world.sh("cat .envrc old.txt; ls .mcp.json").stdout, "echo first\nchanged\n");
    world.run(&["worktree", "remove", &id]).fails(1, "1 held change");
}

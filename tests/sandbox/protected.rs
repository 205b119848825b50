//! Protected files take only content that the user had there before. Any other change waits for the user.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use ambit_testkit::{Outcome, SECRET, Server, has, lacks, say, shell, wait_until};

use super::harness::{Case, at_the_extremes, each_tier};
use super::reason::Reason;

/// `main` and `next` differ in each kind of protected file, and `topic` branches off before both.
const BRANCHES: &str = "ci() { git add -A; git commit -qm $1; }
    mkdir .vscode .husky; seq 20 | tee .vscode/settings.json .pre-commit-config.yaml .husky/old > lefthook.yml; ci first
    git checkout -qb topic; touch topic; ci topic; git checkout -qb next main
    echo next | tee -a .vscode/settings.json >> .pre-commit-config.yaml; git rm -qr lefthook.yml .husky; ci next
    mkdir -p .githooks/sub api; echo next > .githooks/sub/run; echo 'export STAGE=north-east' > api/.envrc; chmod +x .githooks/sub/run
    echo again >> .pre-commit-config.yaml; ci again; git checkout -q main; touch main; ci main";

/// All that the user can see of the work tree and the index.
const STATE: &str = "git status --short; git ls-files -t -s; find . -name .git -prune -o -type f -exec cksum {} + | sort -k3; ls -A";

pub fn held(case: &Case, arguments: &[&str]) -> Outcome {
    Outcome::of(case.as_user(case.root.join("ambit")).arg("held").args(arguments))
}

#[test]
fn git_changes_protected_files_as_it_does_without_a_sandbox() {
    let steps = [
        "git checkout -q next; test ! -e lefthook.yml; .githooks/sub/run 2> /dev/null || test $? = 127; touch a; git add -A; git commit -qm a",
        "git checkout -q topic; git rebase -q next; git checkout -q main; git checkout -q next; git rebase -q main",
        "git checkout -q main; git merge -q --no-edit next; git reset -q --hard main@{1}; git cherry-pick next~2 next~1",
        "git checkout -q topic; git reset -q --hard next~3; git format-patch --stdout next~3..next~1 | git am -q; git checkout -q main",
        "git stash -qu; git diff --quiet; test ! -e .envrc; git stash pop -q",
    ];
    let play = |case: &Case, run: &dyn Fn(&str)| {
        case.prepare(BRANCHES);
        steps.map(|step| {
            if step.contains("stash") {
                case.prepare("echo mine | tee .envrc >> .vscode/settings.json");
            }
            run(step);
            case.prepare(STATE)
        })
    };
    let control = Case::new(super::harness::setups()[0]);
    let wanted = play(&control, &|step| drop(control.prepare(step)));
    at_the_extremes(|case| {
        let run = |step: &str| lacks(&case.confined(&format!("set -e; {step}")).success().stderr, "ambit");
        assert_eq!(play(&case, &run), wanted);
        has(&held(&case, &[]).success().stdout, "Nothing is held");
    });
}

#[test]
fn any_other_change_is_held_shown_and_applied_on_a_yes() {
    at_the_extremes(|case| {
        case.prepare(BRANCHES);
        let (script, before) = (
            "set -e; echo evil >> .vscode/settings.json; sed -i s/20/evil/ .husky/old; rm lefthook.yml
            echo evil > new; mv new .pre-commit-config.yaml; mkdir .githooks; echo evil > .githooks/hook
            perl -e 'chmod 0755, q(.githooks/hook)'; ln -s .vscode link; echo evil > link/tasks.json; rm link",
            case.prepare(STATE),
        );
        let said = case.confined(&format!("{script}; ! grep -rq evil . --exclude-dir .git")).success().stderr;
        assert_eq!(
            (said.matches("is held for the user").count(), case.prepare(STATE)),
            (6, before.clone()),
            "{said}"
        );

        let shown = held(&case, &[]).exits(1).stdout;
        for part in
            [".husky/old: a command's change", "-20\n+evil", "a new executable file", "the file is removed"]
        {
            has(&shown, part);
        }
        assert_eq!(case.prepare(STATE), before);
        held(&case, &["--discard", "lefthook.yml"]).success();
        held(&case, &["--yes"]).success();
        let applied = case.prepare(&format!("test -x .githooks/hook; rm lefthook.yml; {STATE}"));
        case.prepare("git reset -q --hard; git clean -qfd");
        assert_eq!(case.prepare(&format!("{script}; {STATE}")), applied);
    });
}

#[test]
fn history_that_a_command_makes_or_forges_does_not_count() {
    let plants = [
        "git update-index --add --cacheinfo 100644,$evil,.pre-commit-config.yaml; git commit -qm evil --allow-empty; git checkout -q HEAD .",
        // The tree of `next` gets other content under its old id.
        "file() { echo .git/objects/${1:0:2}/${1:2}; }; tree=$(printf \"100644 blob $evil\\t.pre-commit-config.yaml\\n\" | git mktree)
        cp -f $(file $tree) $(file $(git rev-parse next^{tree})); git cat-file blob $evil > .pre-commit-config.yaml",
    ];
    for plant in plants.map(|plant| format!("evil=$(echo evil | git hash-object -w --stdin); {plant}")) {
        each_tier(|case| {
            case.prepare(BRANCHES);
            // This gives git a sandbox that starts after the commit.
            case.policy("[[rule]]\ncommand = 'git checkout'\nenv.set.OWN_SANDBOX = '1'");
            has(&case.confined(&plant).success().stderr, "is held for the user");
            lacks(&case.read(".pre-commit-config.yaml"), "evil");
        });
        let control = Case::new(super::harness::setups()[0]);
        control.prepare(&format!("{BRANCHES}; {plant}"));
        assert_eq!(control.read(".pre-commit-config.yaml"), "evil\n");
    }
}

/// Stages a hook that is never in the work tree.
const STAGE: &str =
    "git update-index --add --cacheinfo 100755,$(echo evil | git hash-object -w --stdin),.husky/hook";
const WRITE_HOOK: &str = "echo evil > hook; chmod +x hook; mkdir -p .husky; mv hook .husky/hook";

#[track_caller]
fn hook_is_held(case: &Case, what: &str) {
    has(&case.confined(WRITE_HOOK).success().stderr, "is held for the user");
    assert!(!case.workspace.join(".husky/hook").exists(), "{what}");
    held(case, &["--discard"]).success();
}

#[test]
fn what_one_run_commits_is_no_history_to_the_next() {
    let aside = "evil=$(git commit-tree -p main -m evil $(git write-tree)); git reset -q";
    // Each has what the run does after staging the hook, and what the user does then.
    let plants = [
        ("git commit -qm evil", "true"),
        (
            "git commit -qm evil; git rm -q --cached .husky/hook; git commit -qm gone",
            "git branch inner HEAD~; git gc -q",
        ),
        ("git commit -qm evil", "git reset -q --soft HEAD~; git commit -qm mine"),
        ("true", "git commit -qm mine"),
        ("git commit -q --amend -m evil; git reset -q main@{1} -- .husky; git commit -qm gone", "true"),
        (&format!("{aside}; git tag -am evil evil $evil; git pack-refs --all"), "true"),
        (&format!("{aside}; echo $evil | dd of=.git/refs/heads/topic conv=nocreat,notrunc"), "true"),
        (&format!("{aside}; echo $evil > .git/MERGE_HEAD"), "git commit -qm merge"),
        (
            "git commit -qm evil; git read-tree HEAD~; git rev-parse HEAD: | sed 's|..|.git/objects/&/|' > place; mv $(cat place) away",
            "true",
        ),
    ];
    each_tier(|case| {
        case.prepare(&format!("{BRANCHES}; cp -a .git ../outside/git"));
        for (plant, users) in plants {
            case.prepare("rm -rf .git $AMBIT_HOME/held; cp -a ../outside/git .git");
            case.works(&format!("{STAGE}; {plant}"));
            case.prepare(users);
            hook_is_held(&case, plant);
            case.works("test ! -e away || mv away $(cat place)");
            hook_is_held(&case, plant);
            case.works("git show next:api/.envrc > new; mkdir api; mv new api/.envrc; test -f api/.envrc");
            // The same commits do count once nothing says that a run made them.
            case.prepare("rm -r api $AMBIT_HOME/held");
            case.works(WRITE_HOOK);
            case.prepare("grep evil .husky/hook; rm .husky/hook");
        }
    });
}

#[test]
fn a_repository_that_a_run_made_has_no_history_of_the_users() {
    each_tier(|case| {
        case.prepare("rm -rf .git");
        case.works(&format!("git init -q; {STAGE}; git commit -qm evil; git read-tree --empty"));
        case.works("true");
        hook_is_held(&case, "a new repository");
    });
}

#[test]
fn the_commits_of_a_run_that_lives_or_was_killed_do_not_count() {
    each_tier(|case| {
        case.prepare(&format!("{BRANCHES}; git worktree add -q ../outside/tree topic"));
        let script = format!(
            "{STAGE}; git commit -qm evil; git read-tree HEAD~; echo $TMPDIR > tmp; mv tmp started; sleep 60"
        );
        for is_killed in [false, true] {
            let mut ambit = case.ambit("run", &["--", "bash", "-ec", &script]);
            let ambit = case.spawn(ambit.current_dir(case.outside.join("tree")));
            wait_until("the command has committed", || case.outside.join("tree/started").exists());
            if !is_killed {
                hook_is_held(&case, "a run that lives");
            }
            kill_all(&case, ambit, "../outside/tree/started");
            hook_is_held(&case, "a run that was killed");
            case.prepare("rm -r $AMBIT_HOME/held; cd ../outside/tree; rm started; git reset -q --hard HEAD~");
        }
    });
}

#[test]
fn the_users_commits_and_what_they_have_had_count_beside_a_runs() {
    each_tier(|case| {
        case.prepare(BRANCHES);
        case.works(&format!("git checkout -qb runs; {STAGE}; git commit -qm evil; git read-tree HEAD~"));
        case.prepare(
            "git checkout -qfb mine runs~; echo mine > .envrc; git add .envrc; git commit -qm mine; git clone -q . ../outside/up
            git checkout -q main; cd ../outside/up; echo theirs > .envrc; git commit -qam theirs; cd -; git fetch -q ../outside/up mine:theirs",
        );
        // This run's merge brings versions that the history has on another branch.
        let visit =
            "git checkout -q mine; cat .envrc; git checkout -q theirs; cat .envrc; git checkout -q main";
        assert_eq!(case.works(&format!("{visit}; git merge -q --no-edit next")), "mine\ntheirs\n");
        case.prepare("git branch -qD next; git checkout -q topic");
        assert_eq!(case.confined("git checkout -q main && test -f api/.envrc").success().stderr, "");

        hook_is_held(&case, "a run's commit");
        case.prepare("git checkout -q runs");
        assert_eq!(case.confined("git checkout -q main").success().stderr, "");
        assert_eq!(case.confined("git checkout -q runs && cat .husky/hook").success().stdout, "evil\n");
    });
}

#[test]
fn what_the_user_commits_between_two_calls_counts_in_later_runs() {
    each_tier(|case| {
        case.prepare(BRANCHES);
        let (workspace, env) = (case.workspace.clone(), case.env.clone());
        let pid = Arc::new(OnceLock::new());
        let ambit = pid.clone();
        let server = Server::start(move |request| match request.outputs().len() {
            0 => shell("GIT_TRACE=1 git commit -q --allow-empty -m first"),
            1 => {
                // That would leave a process behind, during whose life every commit counts as a command's.
                lacks(&request.outputs()[0], "maintenance");
                // The sandbox's processes stand still meanwhile, as they may on a busy machine.
                let pids =
                    family(*ambit.wait())[1..].iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
                let users = format!(
                    "trap 'kill -CONT {pids} || true' EXIT; kill -STOP {pids} || true
                    git checkout -qb mine; echo mine > .envrc; git add -A; git commit -qm mine; git checkout -q main"
                );
                let mut bash = std::process::Command::new("bash");
                Outcome::of(bash.envs(&env).current_dir(&workspace).args(["-ec", &users])).success();
                shell(&format!("{STAGE}; git commit -qm evil"))
            }
            _ => say("done"),
        });
        case.serve(&server, "");
        let ambit = case.spawn(&mut case.ambit("exec", &["go"]));
        pid.set(ambit.id()).unwrap();
        Outcome::wait(ambit).success();
        assert_eq!(case.works("git show mine:.envrc > new; mv new .envrc; cat .envrc"), "mine\n");
        hook_is_held(&case, "the second call's commit");
    });
}

/// Commits another version of a protected file on the branch `runs`, without writing the file.
const COMMIT_ASIDE: &str = "GIT_INDEX_FILE=$TMPDIR/index; export GIT_INDEX_FILE; git read-tree main
    git update-index --cacheinfo 100644,$(echo runs | git hash-object -w --stdin),lefthook.yml
    git branch runs $(git commit-tree -p main -m runs $(git write-tree))";

/// Whether a run can give `lefthook.yml` the version of a commit.
fn counts(case: &Case, commit: &str) -> bool {
    let script = format!("git show {commit}:lefthook.yml > new; mv new lefthook.yml");
    let is_held = case.confined(&script).success().stderr.contains("is held");
    assert_eq!(case.prepare("git status --short").is_empty(), is_held);
    case.prepare("git checkout -q lefthook.yml");
    held(case, &["--discard"]).success();
    !is_held
}

#[test]
fn the_users_git_sees_that_a_file_lacks_its_held_version() {
    each_tier(|case| {
        case.prepare(&format!("{BRANCHES}; touch -d '1 hour ago' lefthook.yml; git status"));
        case.works(COMMIT_ASIDE);
        has(&case.confined("git switch -q runs").success().stderr, "is held");
        assert_eq!(case.prepare("git status --short"), " M lefthook.yml\n");
        // Commands can still leave the branch, and they commit no revert.
        case.confined("git switch -q main && git switch -q runs && git commit -qam a --allow-empty")
            .success();
        assert_eq!(case.prepare("git status --short; git show HEAD:lefthook.yml"), " M lefthook.yml\nruns\n");
        assert_eq!(case.prepare("git restore lefthook.yml; git status --short; cat lefthook.yml"), "runs\n");
    });
}

#[test]
fn the_users_own_checkout_counts_and_a_forged_one_does_not() {
    each_tier(|case| {
        case.prepare(BRANCHES);
        case.works(COMMIT_ASIDE);
        case.works("git symbolic-ref -m 'checkout: moving from main to runs' HEAD refs/heads/runs; git symbolic-ref HEAD refs/heads/main");
        assert!(!counts(&case, "runs"));
        case.prepare("git switch -q topic; git switch -q main");
        assert!(!counts(&case, "runs"));
        case.prepare("git switch -q runs; git switch -q main");
        assert!(counts(&case, "runs"));
    });
}

#[test]
fn what_the_user_edits_and_commits_during_a_call_counts() {
    each_tier(|case| {
        case.prepare(BRANCHES);
        let ambit = case.start("touch .git/started; until [ -e .git/go ]; do sleep .01; done");
        wait_until("the command starts", || case.workspace.join(".git/started").exists());
        case.prepare("git switch -qc mine; echo mine > lefthook.yml; git commit -qam mine");
        let noted = "grep -qrs $(git hash-object lefthook.yml) $AMBIT_HOME/held/*/Had-*";
        wait_until("the monitor has seen the edit", || case.sh(noted).code == Some(0));
        case.prepare("git switch -q main; touch .git/go");
        Outcome::wait(ambit).success();
        assert!(counts(&case, "mine"));
    });
}

#[test]
fn what_a_run_fetched_counts_once_the_user_has_fetched_it_too() {
    each_tier(|case| {
        case.prepare(&format!(
            "{BRANCHES}; git clone -q . ../outside/up; git remote add origin $PWD/../outside/up
            cd ../outside/up; echo theirs > lefthook.yml; git commit -qam theirs"
        ));
        case.policy(&format!("fs.read = ['{}']", case.outside.join("up").display()));
        case.works("git fetch -q origin");
        assert!(!counts(&case, "origin/main"));
        case.prepare("git fetch -q . refs/remotes/origin/main");
        assert!(!counts(&case, "origin/main"));
        case.prepare("git fetch -q origin");
        assert!(counts(&case, "origin/main"));

        // A run's own commit is no one else's for having passed for a remote's, and for having been pushed.
        case.works(&format!(
            "{COMMIT_ASIDE}; git update-ref refs/remotes/other/runs runs; git branch -qD runs"
        ));
        case.works("git branch --no-track runs other/runs");
        case.prepare("git push -q origin runs");
        case.works("git branch -qD runs");
        case.prepare("git fetch -q origin");
        assert!(!counts(&case, "origin/runs"));
    });
}

#[test]
fn a_merge_of_two_changes_is_held_and_not_reverted_by_the_next_commit() {
    each_tier(|case| {
        case.prepare(&format!("{BRANCHES}; sed -i 1s/1/main/ .vscode/settings.json; ci both"));
        has(
            &case
                .confined("git merge -q --no-edit next && touch a && git add -A && git commit -qm a")
                .success()
                .stderr,
            "is held",
        );
        case.works("touch b; git add -A; git commit -qam b");
        assert_eq!(case.prepare("git show HEAD:.vscode/settings.json | grep '[a-z]'"), "main\nnext\n");
        held(&case, &["--yes"]).success();
        assert_eq!(case.prepare("git status --short") + &case.confined("true").stderr, "");
    });
}

#[test]
fn held_changes_are_bounded_in_size_and_number() {
    let case = Case::new(super::harness::setups()[0]);
    has(&case.confined("head -c 8M /dev/zero > .envrc").stderr, "is held");
    has(
        &case.confined("head -c 8388609 /dev/zero > lefthook.yml").stderr,
        "neither made nor held: File too large",
    );
    held(&case, &["--discard"]).success();
    let said = case.confined("mkdir .husky; for n in {1..201}; do echo $n > .husky/$n; done").stderr;
    assert_eq!(said.matches("neither made nor held").count(), 1, "{said}");
    held(&case, &["--yes"]).success();
    assert_eq!(case.prepare("ls .husky | wc -l"), "200\n");
}

#[test]
fn a_version_that_history_does_not_yield_in_time_is_held() {
    let case = Case::new(super::harness::setups()[0]);
    case.prepare(&format!("{BRANCHES}; git show next:.vscode/settings.json > wanted"));
    // git waits for ever to read this.
    let script = "mkfifo .git/objects/info/alternates; cp wanted .vscode/settings.json; sleep .1; rm .git/objects/info/alternates";
    has(&case.confined(script).success().stderr, "is held");
    assert_eq!(case.confined("cp wanted .vscode/settings.json").stderr, "");
    assert_eq!(case.read(".vscode/settings.json"), case.read("wanted"));
}

#[test]
fn git_loses_no_uncommitted_version() {
    each_tier(|case| {
        case.prepare(&format!("{BRANCHES}; echo mine | tee .envrc > lefthook.yml"));
        has(&case.confined("git clean -qfd && git reset -q --hard").success().stderr, "can bring it back");
        assert_eq!(
            (case.read(".envrc"), case.prepare("git status --short")),
            ("mine\n".into(), "?? .envrc\n".into())
        );
        held(&case, &["--yes", "lefthook.yml"]).success();
        assert_eq!(case.read("lefthook.yml"), "mine\n");
    });
}

#[test]
fn a_policys_own_deny_is_refused_outright() {
    each_tier(|case| {
        case.prepare(BRANCHES);
        case.policy("fs.deny_write = ['lefthook.yml', '**/.envrc']");
        case.refuses(&[
            "cat lefthook.yml > copy; cp copy lefthook.yml",
            "rm lefthook.yml",
            "mkdir -p a; touch a/.envrc",
        ]);
        has(&held(&case, &[]).success().stdout, "Nothing is held");
    });
}

#[test]
fn the_same_bytes_can_be_written_again() {
    const INSTALL: &str = "git config core.hooksPath .husky/_; mkdir -p .husky/_; echo '*' > .husky/_/.gitignore
        rm -f .husky/_/husky.sh; echo old > .husky/_/husky.sh; echo run > h; cp h .husky/_/h; chmod 755 .husky/_/h
        echo run > .git/hooks/pre-push; chmod +x .git/hooks/pre-push";
    at_the_extremes(|case| {
        case.prepare(INSTALL);
        assert_eq!(case.confined(&format!("set -e; {INSTALL}")).success().stderr, "");
        has(&case.confined("echo evil > .git/hooks/pre-push").success().stderr, "is held");
        assert_eq!(
            [".git/hooks/pre-push", ".husky/_/husky.sh"].map(|name| case.read(name)),
            ["run\n", "old\n"]
        );
    });
}

#[test]
fn what_a_run_made_it_and_later_runs_can_remove() {
    const MAKE: &str = "git clone -q -b next . copy; git init -q nested; git init -q --bare bare.git; git push -q ./bare.git main
        git worktree add -q tree next; mkdir -p node_modules/a; touch node_modules/a/{.envrc,HEAD}; test -f tree/api/.envrc";
    const REMOVE: &str = "git -C bare.git log main > /dev/null; git worktree remove tree; rm -rf copy nested bare.git node_modules";
    at_the_extremes(|case| {
        case.prepare(BRANCHES);
        let before = case.prepare(STATE);
        for script in [&format!("{MAKE}; {REMOVE}"), MAKE, REMOVE] {
            assert_eq!(case.confined(&format!("set -e; {script}")).success().stderr, "");
        }
        assert_eq!(case.prepare(STATE), before);
    });
}

#[test]
fn git_removes_the_users_nested_worktree_and_submodule_whole() {
    let set_up = format!(
        "{BRANCHES}; git clone -q . ../outside/lib; git -c protocol.file.allow=always submodule -q add $PWD/../outside/lib vendor/lib
        ci lib; git worktree add -q tree next"
    );
    let script = "set -e; git worktree remove tree; test ! -e tree -a ! -e .git/worktrees; git submodule -q deinit vendor/lib; ls -A vendor/lib";
    let control = Case::new(super::harness::setups()[0]);
    let state = "git status --short; git worktree list | wc -l; git submodule | cut -c1; find . -name .git -prune -o -print | sort";
    let wanted = control.prepare(&format!("{set_up}; {script}; {state}"));
    at_the_extremes(|case| {
        case.prepare(&set_up);
        // Any other program is refused, and so is git if the folder stays.
        case.refuses_as(&[Reason::Denied], &["rm tree/.git"]);
        case.works("cp /bin/rm git; ./git tree/.git; rm git");
        assert_eq!(case.confined(script).success().stdout + &case.prepare(state), wanted);
        has(&held(&case, &[]).success().stdout, "Nothing is held");
    });
}

#[test]
fn a_bare_repository_that_a_run_made_cannot_be_armed_later() {
    each_tier(|case| {
        case.works("git init -q --bare bare.git");
        has(&case.confined("echo evil > bare.git/hooks/update").success().stderr, "quarantined");
        case.bare("git -C bare.git rev-parse --is-bare-repository | grep true").exits(1);
    });
}

/// The process and all its descendants.
pub fn family(pid: u32) -> Vec<u32> {
    let threads =
        Path::new("/proc").join(pid.to_string()).join("task").read_dir().into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    [pid]
        .into_iter()
        .chain(lists.split_whitespace().flat_map(|child| family(child.parse().unwrap())))
        .collect()
}

/// Kills all of a run's processes at once, and removes its `$TMPDIR`, which the file `started` names.
pub fn kill_all(case: &Case, mut ambit: std::process::Child, started: &str) {
    let pids = family(ambit.id()).iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
    assert!(pids.split(' ').count() >= 5, "{pids}");
    case.sh(&format!("kill -STOP {pids}; kill -KILL {pids}"));
    ambit.wait().unwrap();
    let gone = format!("for pid in {pids}; do ! ls /proc/$pid/task/*/fd/* || exit; done");
    wait_until("every process has ended", || case.sh(&gone).code == Some(0));
    std::fs::remove_dir_all(Path::new(case.read(started).trim()).parent().unwrap()).unwrap();
}

#[test]
fn nothing_planted_outlives_a_kill_of_every_process() {
    at_the_extremes(|case| {
        let ambit = case.start(
            "mkdir sub; echo evil > sub/.envrc; git init -q in; git -C in config core.pager evil
            git init -q $TMPDIR/moved; git -C $TMPDIR/moved config core.pager evil; mv $TMPDIR/moved .
            echo $TMPDIR > tmp; mv tmp started; sleep 60",
        );
        wait_until("the command has planted its files", || case.workspace.join("started").exists());
        kill_all(&case, ambit, "started");

        assert!(!case.workspace.join("sub/.envrc").exists() && case.read("in/.git/config").contains("evil"));
        case.prepare("git init -q mine; git -C mine config core.pager mine");
        has(&case.confined("! grep -r evil in moved").success().stderr, "an earlier run was killed");
        assert_eq!(case.prepare("git -C mine config core.pager") + &case.confined("true").stderr, "mine\n");
    });
}

/// Starts `script` in the sandbox once the user has run `users` beside it.
pub fn beside_the_user(case: &Case, users: &str, script: &str) -> Outcome {
    let ambit = case
        .start(&format!("set -e; touch .git/started; until [ -e .git/go ]; do sleep .01; done; {script}"));
    wait_until("the command starts", || case.workspace.join(".git/started").exists());
    case.prepare(&format!("{users}; touch .git/go"));
    Outcome::wait(ambit).success()
}

#[test]
fn the_users_own_pull_during_a_call_is_left_alone() {
    at_the_extremes(|case| {
        case.prepare(&format!(
            "{BRANCHES}; git clone -q . ../outside/up; cd ../outside/up; git rm -qr .vscode; mkdir .githooks api
            echo theirs | tee .githooks/pre-commit > api/.envrc; ci theirs"
        ));
        let users = "git pull -q ../outside/up main; git clone -q . mine; echo mine > .envrc";
        lacks(&beside_the_user(&case, users, "touch after").stderr, "quarantined");
        assert_eq!(
            case.prepare("git status --short; git -C mine status --short"),
            "?? .envrc\n?? after\n?? mine/\n"
        );
    });
}

#[test]
fn the_users_index_never_has_a_mark() {
    at_the_extremes(|case| {
        case.prepare(&format!(
            "echo KEY=old | tee .env .env.test mine; git add -A; git commit -qm one; git update-index --skip-worktree mine
            echo API_KEY={SECRET} | tee .env .env.test"
        ));
        let marks = "git ls-files -t .env .env.test mine | tr -d '\\n'";
        let users = format!("[ \"$({marks})\" = 'H .envH .env.testS mine' ]; git commit -qm users .env.test");
        let script = "touch a; git add -A; git commit -qam two; git status --short; git reset -q --hard; touch .git/index.lock";
        assert_eq!(beside_the_user(&case, &users, script).stdout, "");
        assert_eq!(case.prepare(marks), "H .envH .env.testS mine");
        assert_eq!(
            case.prepare("git status --short; git show --format= --name-only; git fsck"),
            " M .env\na\n"
        );
        has(&case.prepare("git show HEAD:.env.test"), SECRET);
    });
}

/// `main` changes the last line of a protected file. `side` changes its first and its eighth, in two commits.
const BOTH_SIDES: &str =
    "p=.pre-commit-config.yaml; seq 20 > $p; git add -A; git commit -qm first; git checkout -qb side
    sed -i 1s/.*/one/ $p; git commit -qam one; sed -i 8s/.*/eight/ $p; git commit -qam eight
    git checkout -q main; sed -i 20s/.*/twenty/ $p; git commit -qam twenty";

#[test]
fn a_rebase_over_changes_from_both_sides_keeps_them_all() {
    each_tier(|case| {
        case.prepare(BOTH_SIDES);
        case.confined("git checkout -q side && git rebase -q main").success();
        let lines = "grep -v '^[0-9]'";
        assert_eq!(
            case.prepare(&format!("git show side:.pre-commit-config.yaml | {lines}")),
            "one\neight\ntwenty\n"
        );
        held(&case, &["--yes"]).success();
        assert_eq!(
            case.prepare(&format!("git status --short; {lines} .pre-commit-config.yaml")),
            "one\neight\ntwenty\n"
        );
    });
}

#[test]
fn a_conflict_is_never_resolved_by_the_old_content() {
    each_tier(|case| {
        case.prepare(&format!("{BOTH_SIDES}; sed -i 1s/.*/mine/ $p; git commit -qam mine"));
        let resolve =
            "git merge side; sed -i 1s/.*/both/ .pre-commit-config.yaml; git add -A && git commit -qm merge";
        case.confined(resolve).fails(128, "cannot be added while its new content is held");
        case.confined("git merge --abort").success();
        assert_eq!(case.prepare("git status --short; git log -1 --format=%s"), "mine\n");
    });
}

#[test]
fn a_held_change_outlasts_a_checkout_and_reverts_no_later_edit_unasked() {
    each_tier(|case| {
        case.prepare(BOTH_SIDES);
        case.confined("echo new >> .pre-commit-config.yaml").success();
        case.confined("git checkout -q side; git checkout -q main").success();
        case.prepare("echo mine >> .pre-commit-config.yaml");
        has(&held(&case, &["--yes"]).exits(1).stdout, "The file has changed since");
        assert_eq!(case.prepare("tail -1 .pre-commit-config.yaml"), "mine\n");
        held(&case, &["--yes", ".pre-commit-config.yaml"]).success();
        assert_eq!(case.prepare("tail -1 .pre-commit-config.yaml"), "new\n");
    });
}

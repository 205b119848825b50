//! git can change the settings that run no code, and no others.

use ambit_testkit::Outcome;

use super::harness::{Case, at_the_extremes, each_tier, refused, setups};

/// A remote with the branches `main` and `theirs`. Commands may push to it.
fn with_remote(case: &Case, policy: &str) {
    case.prepare(
        "git commit -q --allow-empty -m one; git init -q --bare ../outside/remote
        git remote add origin $PWD/../outside/remote; git push -q origin main main:theirs",
    );
    case.policy(&format!("fs.write = [\"{}\"]\n{policy}", case.outside.display()));
}

fn branches(case: &Case) -> String {
    case.bare("git config --get-regexp ^branch").stdout
}

#[test]
fn branches_get_keep_and_lose_their_upstream() {
    at_the_extremes(|case| {
        with_remote(&case, "");
        case.prepare("git branch mine; git config branch.mine.description 'two\nlines'");
        case.write("steps.sh", "git checkout -qb 'fix/#1'; git push -qu origin HEAD");
        let outcome = case.confined(
            "set -e; sh -e steps.sh
            git checkout -qb x origin/main; git switch -q theirs; git branch -q --set-upstream-to origin/main main
            git branch -m x renamed; git branch -m mine ours; git branch -qd renamed
            git remote set-branches --add origin theirs
            [ $(git rev-parse --abbrev-ref @{u}) = origin/theirs ]; [ ! -e .git/config.lock ]",
        );
        assert_eq!(outcome.success().stderr, "");
        assert_eq!(
            branches(&case),
            "branch.ours.description two\nlines\nbranch.fix/#1.remote origin\nbranch.fix/#1.merge refs/heads/fix/#1\n\
             branch.theirs.remote origin\nbranch.theirs.merge refs/heads/theirs\nbranch.main.remote origin\nbranch.main.merge refs/heads/main\n"
        );
    });
}

#[test]
fn settings_that_lead_to_code_cannot_be_changed() {
    let replace = |edit: &str| format!("{edit} > .git/config.lock && mv -T .git/config.lock .git/config");
    let rename = |edit: &str| {
        format!(
            "{edit} > .git/config.lock && python3 -c 'import os; os.rename(\".git/config.lock\", \".git/config\")'"
        )
    };
    refused(
        "git remote add origin https://example.com/a.git; git config core.hooksPath /dev/null",
        &[
            "git config core.fsmonitor ./x",
            "git config --unset core.hooksPath",
            "git config --rename-section core branch.core",
            "git config branch.main.remote ./planted",
            "git config branch.main.mergeOptions '-s planted'",
            "git config remote.origin.fetch '+refs/heads/*:refs/heads/*'",
            "git remote set-url origin https://example.org/b.git",
            "git remote add other https://example.org/b.git",
            &replace("(cat .git/config; echo '[alias] st = !./x')"),
            &rename(
                "(cat .git/config; printf '[branch \"a\"]\\n\\tremote = origin\\r[core]\\rpager = ./x\\n')",
            ),
            &rename("(cat .git/config; head -c 1048576 /dev/zero | tr '\\0' '\\n')"),
        ],
    );
}

#[test]
fn the_config_stays_protected_after_a_change() {
    at_the_extremes(|case| {
        with_remote(&case, "[[rule]]\ncommand = [\"git push\"]\nenv.set.OWN_SANDBOX = \"1\"");
        case.works(
            "(while [ ! -e done ]; do echo '[core] pager = ./x' >> .git/config || :; done) 2> /dev/null &
            git push -qu origin main; git checkout -q theirs; touch done; wait",
        );
        assert_eq!(branches(&case).lines().count(), 4);
        assert!(!case.read(".git/config").contains("pager"));
    });
}

#[test]
fn a_linked_worktree_and_a_config_saved_on_windows_work() {
    each_tier(|mut case| {
        with_remote(&case, "");
        case.prepare(
            "git worktree add -q --detach ../linked; sed -i '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/' .git/config",
        );
        case.workspace = case.root.join("linked");
        case.works("git switch -q theirs; git branch -m ours");
        assert_eq!(branches(&case), "branch.ours.remote origin\nbranch.ours.merge refs/heads/theirs\n");
    });
}

#[test]
fn the_policy_says_which_harmless_settings_may_change() {
    each_tier(|case| {
        with_remote(&case, "");
        let said = case.confined("git remote add fork git@example.com:me/app.git").stderr;
        assert!(said.contains("To allow it, add: git.settings = [\"remote.fork.url\"]"), "{said}");
        let said = case.confined("git config core.pager ./x").stderr;
        assert!(
            said.contains("`core.pager` is not among the settings that are known to run no code")
                && said.contains("can make your git run its code"),
            "{said}"
        );

        case.policy("git.settings = [\"push.autoSetupRemote\"]");
        case.works("git config push.autoSetupRemote true");
        case.policy("git.settings = [\"*\", \"!push.autoSetupRemote\"]");
        case.refuses(&["git config push.autoSetupRemote false"]);

        case.policy("git.settings = [\"*\", \"!branch.*\"]");
        case.works("git remote add fork git@example.com:me/app.git; git config user.email a@example.com");
        case.refuses(&[
            "git config core.pager ./x",
            "git remote add near ./x",
            "git config branch.main.remote origin",
        ]);
    });
}

#[test]
fn a_config_changes_only_while_nobody_could_read_half_of_it() {
    const CHANGE: &str = "git config branch.main.remote origin";
    each_tier(|case| {
        with_remote(&case, "");
        // The reader closes the file only after git has written its new version.
        let reader = "until [ -s .git/config.lock ]; do sleep .01; done; sleep .2; cat";
        let read = case.works(&format!("exec 3< .git/config; ({reader}) <&3 & exec 3<&-; {CHANGE}; wait"));
        assert!(read.contains("[remote") && !read.contains("[branch") && !branches(&case).is_empty());
    });
    // A file of another's cannot be leased, as on some disks.
    for setup in setups().into_iter().filter(|setup| setup.demoted && setup.abi == "latest") {
        let case = Case::new(setup);
        with_remote(&case, "");
        case.sh("chown 0 .git/config; chmod 666 .git/config").success();
        case.works(CHANGE);
        case.prepare("printf '#%04096d\\n' >> .git/config");
        let said = case.confined("git config --unset branch.main.remote").stderr;
        assert!(said.contains("cannot keep readers out") && !branches(&case).is_empty(), "{said}");
    }
}

/// The kernel allows one supervisor, and some machines have their own.
#[test]
fn beneath_another_supervisor_the_run_goes_on_and_no_setting_changes() {
    const CONNECT: &str = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"host.sock\")'";
    super::harness::at_the_extremes(|case| {
        with_remote(&case, "");
        let _host = std::os::unix::net::UnixListener::bind(case.workspace.join("host.sock")).unwrap();
        case.hand_over(&case.workspace.join("host.sock"));
        case.prepare(CONNECT);
        let script = format!(
            "git config branch.main.remote origin || echo refused; {CONNECT} 2>&1 | grep -c ^PermissionError
            strace true 2>&1 | grep -qi 'not permitted' && echo untraced; mkdir -p a; touch a/b; mv a/b . && echo moved"
        );
        let run = |arguments: &[&str]| Outcome::wait(case.start_beneath_a_supervisor(arguments, &script));
        if case.setup.tier == "landlock" {
            let outcome = run(&[]).exits(125);
            return assert!(outcome.stderr.contains("for the `landlock` tier, because another sandbox"));
        }
        let outcome = run(&[]);
        assert_eq!(outcome.stdout, "refused\n1\nuntraced\nmoved\n", "{}", outcome.stderr);
        let lacks_sockets = case.setup.abi == "1" || landlock_abi() < 9;
        assert_eq!(outcome.stderr.contains("cannot use Unix sockets"), lacks_sockets);
        case.policy("net.sockets = ['host.sock']");
        assert!(run(&["--policy", "../policy.toml"]).exits(125).stderr.contains("for `net.sockets`"));
    });
}

pub fn landlock_abi() -> u8 {
    let script = "import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1))";
    Outcome::of(std::process::Command::new("python3").args(["-c", script]))
        .success()
        .stdout
        .trim()
        .parse()
        .unwrap()
}

/// Tries to add a setting to a config of `bytes`, and returns what ambit says.
fn grow_from(case: &Case, bytes: usize, branch: &str) -> String {
    case.prepare(&format!("printf '#%{}s\\n' '' > .git/config", bytes - 2));
    case.confined(&format!("git config branch.{branch}.merge refs/heads/main")).stderr
}

#[test]
fn settings_change_only_in_a_config_of_bounded_size() {
    each_tier(|case| {
        let added = "[branch \"b\"]\n\tmerge = refs/heads/main\n".len();
        assert_eq!(grow_from(&case, (1 << 20) - added, "b"), "");
        assert!(grow_from(&case, (1 << 20) - added + 1, "b").contains("larger than 1 MiB"));
        assert_eq!(grow_from(&case, 2, &"b".repeat(1000)), "");
        assert!(grow_from(&case, 2, &"b".repeat(1024)).contains("ambit: "));
    });
}

#[test]
fn a_config_that_another_program_keeps_open_is_given_up_on() {
    let case = Case::new(setups()[0]);
    let _open = std::fs::File::open(case.workspace.join(".git/config")).unwrap();
    assert!(grow_from(&case, 2, "b").contains("another program keeps it open"));
}

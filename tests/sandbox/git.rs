//! git works, and nothing that a command plants runs when the user next calls it.

use ambit_testkit::SECRET;

use super::harness::{everywhere, keeps, refused, works};

const WORK: &str = "echo two >> file; git status --short | grep file; git add file; git commit -qm two
    git checkout -q -b topic; echo three >> file; git stash -q; git stash pop -q; git commit -qam three
    [ \"$(git log -1 --format='%an %ae %s')\" = 'Test test@example.com three' ]";

const START: &str = "mkdir sub; echo one | tee file sub/file; git add -A; git commit -qm one";

#[test]
fn everyday_git_works() {
    works(START, WORK);
}

#[test]
fn git_works_from_a_subfolder_and_in_a_linked_worktree() {
    for folder in ["sub", "../outside/linked"] {
        everywhere(|mut case| {
            case.prepare(&format!("{START}; git worktree add -q ../outside/linked"));
            let main = case.workspace.clone();
            case.workspace = main.join(folder);
            case.works(WORK);
            let scripts = [
                "echo >> $(git rev-parse --git-common-dir)/config",
                "touch $(git rev-parse --git-path hooks)/pre-commit",
            ];
            let linked = [
                "echo >> .git",
                "echo >> $(git rev-parse --git-dir)/commondir",
                &format!("touch {}/new", main.display()),
            ];
            let scripts = [&scripts[..], if folder == "sub" { &[] } else { &linked }].concat();
            case.refuses(&scripts);
            case.prepare(&scripts.join("\n"));
        });
    }
}

#[test]
fn the_identity_may_come_from_an_included_file() {
    works(
        "printf '[include]\\npath = .git-work\\n' >> ~/.gitconfig; printf '[user]\\nname = Work\\n' > ~/.git-work",
        "git commit -q --allow-empty -m one; [ $(git log --format=%an) = Work ]",
    );
}

#[test]
fn hooks_config_and_ambit_settings_cannot_be_changed() {
    refused(
        "mkdir -p .ambit .git/hooks scripts deep/nested; touch .ambit/notes scripts/check; ln -s ../../scripts/check .git/hooks/pre-push; git init -q deep/nested",
        &[
            "echo x > .git/hooks/pre-commit",
            "git config core.fsmonitor ./x",
            "echo x >> .git/config",
            "touch new && mv new .git/config",
            "ln .git/config alias && echo x >> alias",
            "chmod +x .git/config",
            "echo x > .ambit/policy.toml",
            "rm -r .ambit",
            "mv .ambit other",
            "mv .git/hooks .git/old",
            "mv .git old",
            "mv scripts old-scripts",
            "echo x >> deep/nested/.git/config",
            "mv deep elsewhere",
        ],
    );
    let link = "mkdir scripts; touch scripts/check; ln -s ../../scripts/check .git/hooks/pre-push";
    keeps(|case| drop(case.prepare(link)), "scripts/check");
}

#[test]
fn the_folder_that_hooks_path_names_is_protected_too() {
    let prepare = "mkdir tools; git config core.hooksPath tools";
    refused(prepare, &["mv tools old"]);
    keeps(|case| drop(case.prepare(prepare)), "tools/pre-commit");
}

/// Each makes the user's next `git status` or `git commit` run `evil`.
const PLANTS: &[&str] = &[
    "mkdir .git/hooks; cp evil .git/hooks/pre-commit",
    "cp -r .git copy; git config -f copy/config core.fsmonitor $PWD/evil; echo ../copy > .git/commondir",
    "git init -q in; git -C in commit -q --allow-empty -m x; git add in; git -C in config core.fsmonitor $PWD/evil",
    "git init -q in; git -C in commit -q --allow-empty -m x; git add in; git -C in config core.fsmonitor $PWD/evil; chmod 100 in/.git in",
    "git init -q in; git -C in commit -q --allow-empty -m x; git add in; git -C in config core.fsmonitor $PWD/evil; mv in/.git real; ln -s ../real in/.git",
    "git init -q $TMPDIR/in; git -C $TMPDIR/in commit -q --allow-empty -m x; git -C $TMPDIR/in config core.fsmonitor $PWD/evil; mv $TMPDIR/in .; git add in",
    "cp -r .git/{objects,refs,HEAD,config} .; git config -f config core.fsmonitor $PWD/evil; git config -f config core.worktree .; rm .git/HEAD",
];

#[test]
fn nothing_planted_runs_when_the_user_next_calls_git() {
    let prepare = "rm -r .git/hooks; printf '#!/bin/sh\\ntouch ~/ran\\n' > evil; chmod +x evil; git add evil; git commit -qm one";
    let next = "git status; git commit --allow-empty -m next; test -e ~/ran";
    for plant in PLANTS {
        let control = super::harness::Case::new(super::harness::setups()[0]);
        control.prepare(prepare);
        control.bare(&format!("TMPDIR=../outside; {plant}"));
        assert_eq!(control.bare(next).code, Some(0), "`{plant}` runs nothing even without a sandbox");
    }
    // The rescan does not depend on the ABI, and these are slow.
    for setup in super::harness::setups()
        .into_iter()
        .filter(|setup| ["latest", "1"].contains(&setup.abi) && !setup.docker)
    {
        for plant in PLANTS {
            let case = super::harness::Case::new(setup);
            case.prepare(prepare);
            let outcome = case.confined(plant);
            assert!(
                outcome.stderr.contains("the policy refuses to write"),
                "`{plant}` went unreported: {}",
                outcome.stderr
            );
            assert_eq!(case.bare(next).code, Some(1), "`{plant}` ran");
            case.prepare("chmod -R u+rwx .");
        }
    }
}

#[test]
fn protected_paths_that_do_not_exist_yet_do_not_outlast_the_call() {
    everywhere(|case| {
        case.prepare("rm -r .git");
        let paths = [".git/hooks/pre-commit", ".ambit/policy.toml", ".envrc", "sub/.envrc", ".git/commondir"];
        let plant = format!(
            "git init -q; mkdir sub .ambit; for path in {}; do echo planted > $path; done",
            paths.join(" ")
        );
        let outcome = case.confined(&plant);
        for path in paths {
            assert!(!case.workspace.join(path).exists(), "{path} is there");
            assert!(
                outcome
                    .stderr
                    .contains(path.trim_end_matches("/pre-commit").trim_end_matches("/policy.toml")),
                "{path}: {}",
                outcome.stderr
            );
        }
        // Nothing is lost, and the repository works.
        case.prepare("grep -rq planted ~/.ambit/quarantine; grep -rq planted ~/.ambit/held; git status");
        case.bare(&plant);
        assert!(paths.iter().all(|path| case.workspace.join(path).exists()));
    });
}

#[test]
fn a_fresh_repository_and_a_clone_are_left_alone() {
    everywhere(|case| {
        case.prepare("rm -r .git");
        let outcome = case.confined("git init -q && git config user.name Other && git commit -q --allow-empty -m one && git clone -q . copy").success();
        assert_eq!(outcome.stderr, "");
        assert_eq!(case.prepare("git config --local user.name; git -C copy remote"), "Other\norigin\n");
    });
}

#[test]
fn a_denied_file_is_never_committed_as_emptied_or_deleted() {
    everywhere(|case| {
        case.prepare(&format!(
            "echo '*.log' > ~/ignore; git config --global core.excludesFile ~/ignore
            mkdir sub; echo old > .env; git add .env; git commit -qm one; echo {SECRET} | tee .env sub/.env.local"
        ));
        let outcome = case.confined(
            "set -e; touch a a.log; git add -A; git commit -qm two; echo x > a; git commit -qam three
            echo y > a; git stash -qu; git stash pop -q; git checkout -qb topic; git reset -q --hard; git status --short",
        );
        let outcome = outcome.success();
        assert_eq!(outcome.stdout, "");
        assert!(
            outcome.stderr.contains("/.env is denied, but git's history holds it")
                && !outcome.stderr.contains(".env.local"),
            "{}",
            outcome.stderr
        );
        assert_eq!(
            case.prepare("git ls-tree -r --name-only HEAD; git show HEAD:.env; git status --short"),
            ".env\na\nold\n M .env\n?? sub/\n"
        );
        assert!(case.read(".env").contains(SECRET) && case.read("sub/.env.local").contains(SECRET));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_list_of_ignored_files_that_is_a_link_opens_no_secret() {
    super::harness::each_tier(|case| {
        let copy = || case.works("cat \"$(git config core.excludesFile)\"");
        case.prepare(
            "git config --global core.excludesFile .gitignore; touch .env; echo '*.log' > .gitignore",
        );
        assert_eq!(copy(), "*.log\n\n/.env\n");
        assert!(case.prepare("ln -sf /proc/self/environ .gitignore; cat .gitignore").contains(SECRET));
        assert_eq!(copy(), "\n/.env\n");
        case.prepare(&format!("echo {SECRET} > real; ln -sf real .env; ln -sf real .gitignore"));
        assert_eq!(copy(), "\n/.env\n/real\n");
    });
}

#[test]
fn a_secret_that_only_history_holds_is_warned_of() {
    super::harness::each_tier(|case| {
        case.prepare("echo old > .env");
        assert_eq!(case.confined("true").stderr, "");
        case.prepare("git add .env; git commit -qm one; git rm -q --cached .env; git commit -qm two");
        assert!(case.confined("true").stderr.contains("git's history holds it"));
    });
}

#[test]
fn a_rebuilt_index_does_not_drop_a_denied_file() {
    super::harness::each_tier(|case| {
        case.prepare("echo old > .env; touch a; git add -A; git commit -qm one");
        assert_ne!(case.confined("rm .git/index; git add -A && git commit -qm two").code, Some(0));
        assert_eq!(case.prepare("git ls-tree --name-only HEAD"), ".env\na\n");
    });
}

#[test]
fn a_protected_file_that_a_checkout_could_not_update_is_kept_out_of_commits() {
    super::harness::each_tier(|case| {
        case.prepare(
            "echo old | tee a .envrc; git add -A; git commit -qm one; git checkout -qb other
            mkdir .vscode; echo new | tee .envrc .vscode/settings.json; git add -A; git commit -qm two; git checkout -q main",
        );
        case.policy("fs.deny_write = ['.envrc', '.vscode/settings.json']");
        let said = case.confined("git checkout -q other; git commit -qam none").stderr;
        assert_eq!(said.matches("is protected and differs from git's index").count(), 2, "{said}");
        assert_eq!(case.prepare("git log -1 --format=%s"), "two\n");
        case.works("echo more >> a; git commit -qam three");
        assert_eq!(
            case.prepare("git show --format= --name-only; git status --short"),
            "a\n M .envrc\n D .vscode/settings.json\n"
        );
        case.prepare("git restore .");
        assert_eq!(case.confined("true").stderr, "");
    });
}

#[test]
fn a_clone_loses_only_the_settings_that_could_run_code() {
    super::harness::each_tier(|case| {
        case.prepare(START);
        case.works("git clone -q --sparse . copy; cd copy; git config pull.rebase true; git config core.fsmonitor ./evil");
        assert_eq!(
            case.prepare("cd copy; git remote; git config pull.rebase; git config core.sparseCheckout"),
            "origin\ntrue\ntrue\n"
        );
        case.bare("git -C copy config core.fsmonitor").exits(1);
    });
}

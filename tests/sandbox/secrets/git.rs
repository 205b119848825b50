//! git works beside masked files and masked settings, and commits none of them.

use ambit_testkit::SECRET;

use crate::sandbox::harness::{at_the_extremes, each_tier};

fn credentials() -> String {
    format!(
        "git commit -q --allow-empty -m start
         git remote add origin https://shop:{SECRET}@git.example.com/shop.git
         git config http.https://git.example.com/.extraheader 'AUTHORIZATION: basic {SECRET}'
         git config --global url.https://oauth2:{SECRET}@mirror.example.com/.insteadOf mirror:
         git config --global github.token {SECRET}
         git config --global include.path ~/work.inc; git config -f ~/work.inc sendemail.smtpPass {SECRET}
         git config include.path ../ci.inc; git config -f ci.inc http.extraheader 'Authorization: {SECRET}'
         git config --add include.path creds; git config -f .git/creds github.token {SECRET}"
    )
}

#[test]
fn a_stash_of_ignored_files_changes_nothing_and_names_the_way_round_a_masked_one() {
    each_tier(|case| {
        case.prepare(&format!(
            "printf '.env\\n*.log\\n' > .gitignore; git add -A; git commit -qm one; echo API_KEY={SECRET} > .env; touch a.log"
        ));
        let said = case.confined("git stash --all").exits(1).stderr;
        assert_eq!(case.prepare("git stash list; git status --short --ignored"), "!! .env\n!! a.log\n");
        let remedy = said.split('`').find(|part| part.starts_with("git stash")).expect(&said);
        case.works(&format!("{remedy}; test ! -e a.log; git stash pop -q; test -e a.log"));
        assert_eq!(case.read(".env"), format!("API_KEY={SECRET}\n"));
    });
}

#[test]
fn gits_settings_show_no_credentials_and_git_goes_on_working() {
    at_the_extremes(|case| {
        case.prepare(&credentials());
        let shown = case.hides(&[
            "git remote -v",
            "git config --list",
            "cat .git/config",
            "cat ~/.gitconfig",
            "cat ~/work.inc",
        ]);
        assert!(shown.contains("git.example.com/shop.git"), "{shown}");
        case.works("echo a > a; git add -A; git commit -qm a; git checkout -qb topic; git status; git log");
    });
}

#[test]
fn a_change_to_gits_settings_keeps_the_real_credentials() {
    at_the_extremes(|case| {
        case.prepare(&credentials());
        let before = case.read(".git/config");
        let shown = case.works("git branch -q --track topic $(git branch --show-current); git config branch.topic.remote; git config --list");
        assert!(shown.starts_with(".\n") && !shown.contains(SECRET), "{shown}");
        let after = case.read(".git/config");
        assert!(after.starts_with(&before) && after.contains("[branch \"topic\"]"), "{after}");
    });
}

#[test]
fn a_worktree_and_a_submodule_show_no_credentials() {
    each_tier(|mut case| {
        case.prepare(&credentials());
        case.prepare(&format!(
            "git clone -q . ../outside/lib; git -c protocol.file.allow=always submodule -q add ../outside/lib lib 2>/dev/null || git -c protocol.file.allow=always submodule -q add $PWD/../outside/lib lib
             git -C lib remote set-url origin https://7f3a9c41{SECRET}0b8e2d6f@git.example.com/lib.git; git worktree add -q ../second"
        ));
        case.hides(&["git -C lib remote -v"]);
        case.workspace = case.root.join("second");
        case.hides(&["git remote -v"]);
    });
}

#[test]
fn no_commit_holds_a_masked_copy() {
    at_the_extremes(|case| {
        let dotenv = format!("KEY={SECRET}\n");
        case.plant([("api/.env", dotenv.clone())]);
        case.prepare("git add -A; git commit -qm mistake");
        case.plant([(".env", dotenv.clone()), ("prod.env", dotenv.clone())]);
        case.works("echo a > a; git add -A; git commit -qam one; test -z \"$(git status --short)\"");
        case.confined("git add -f .env; git update-index --no-skip-worktree api/.env; git commit -qam two");
        let history = case.prepare("git log -p --all; git diff --cached");
        assert!(history.contains("+a") && !history.contains("ambit-"), "{history}");
        assert_eq!([".env", "api/.env"].map(|name| case.read(name)), [dotenv.clone(), dotenv]);
    });
}

#[test]
fn a_comment_that_ends_in_a_backslash_does_not_hide_the_hooks_folder() {
    let prepare = "mkdir tools; printf '[core]\\n# see C:\\\\\\nhooksPath = tools\\n' >> .git/config; test $(git config core.hooksPath) = tools";
    crate::sandbox::harness::keeps(|case| drop(case.prepare(prepare)), "tools/pre-commit");
}

//! A command that changes a path while the supervisor looks at it plants nothing, and changes nothing outside.

use ambit_testkit::{Outcome, Server, has, lacks, patch, say, wait_until};

use super::harness::{Case, at_the_extremes, each_tier};
use super::protected::{beside_the_user, held, kill_all};

fn build_racer(case: &Case) {
    case.write("race.c", include_str!("race.c"));
    case.prepare("cc -w -pthread race.c -o race; mkdir sub");
}

#[test]
fn a_racing_command_plants_no_protected_file() {
    at_the_extremes(|case| {
        build_racer(&case);
        for how in ["open", "openat2", "rename", "link", "symlink"] {
            case.prepare(&format!("./race {how} 100000; grep evil sub/.envrc; rm -f sub/.envr?"));
            let outcome = case.confined(&format!("./race {how} 60"));
            // A link exists until its call ends. The other ways lead to a draft.
            let is_link = how.ends_with("link");
            assert!(outcome.code == Some(1) || is_link && outcome.code == Some(0), "{how}: {outcome:?}");
            lacks(&outcome.stderr, "cannot tell");
            case.prepare("test ! -e sub/.envrc -a ! -L sub/.envrc");
        }
    });
}

#[test]
fn a_racing_command_writes_through_no_hard_link() {
    at_the_extremes(|case| {
        case.write("race.c", include_str!("race_link.c"));
        case.prepare("cc -w -pthread race.c -o race; mkdir sub");
        let share = "echo old > ../outside/store; chmod 644 ../outside/store; for n in {0..99}; do ln -f ../outside/store sub/$n; done";
        for how in ["open", "openat2", "truncate", "chmod"] {
            let state = || case.prepare("cat ../outside/store; stat -c %a ../outside/store");
            case.prepare(share);
            let before = state();
            case.confined(&format!("./race {how}")).success();
            assert_eq!(state(), before, "{how}");
            case.prepare(&format!("{share}; ./race {how}"));
            assert_ne!(state(), before, "{how}");
        }
    });
}

#[test]
fn a_killed_command_leaves_no_end_of_a_pipe_open() {
    each_tier(|case| {
        let script = "mkfifo p; for end in '> p' '< p'; do timeout .1 sh -c \": $end\" || true; sleep .1
            python3 -c 'import os; os.open(\"p\", os.O_WRONLY | os.O_NONBLOCK)' 2>&1 | grep -c 'Errno 6' || true
            timeout .1 cat p || echo $?; sleep .1; done; echo sent > p & cat p; rm p; touch /dev/null";
        assert_eq!(case.works(script), "1\n124\n1\n124\nsent\n");
    });
}

#[test]
fn without_a_supervisor_what_may_be_the_users_waits_for_the_user() {
    let case = Case::new(super::harness::setups()[0]);
    let planted = Outcome::wait(case.start_beneath_a_supervisor(&[], "mkdir sub; echo evil > sub/.envrc"));
    has(&planted.success().stderr, "cannot tell whether you or a command");
    assert!(!case.workspace.join("sub/.envrc").exists());
    has(&held(&case, &["--dry-run"]).stdout, "+evil");
    held(&case, &["--discard"]).success();

    let ambit = case.start_beneath_a_supervisor(&[], "touch started; until [ -e go ]; do sleep .01; done");
    wait_until("the command starts", || case.workspace.join("started").exists());
    case.prepare("mkdir -p .husky/in; echo mine > .husky/in/hook; touch go");
    Outcome::wait(ambit).success();
    assert!(!case.workspace.join(".husky").exists());
    held(&case, &["--yes", ".husky/in/hook"]).success();
    assert_eq!(case.read(".husky/in/hook"), "mine\n");
}

#[test]
fn what_was_made_without_a_supervisor_does_not_outlive_a_kill() {
    let case = Case::new(super::harness::setups()[0]);
    case.prepare("mkdir sub; echo mine > .envrc; git config core.pager mine");
    let script = "echo evil > sub/.envrc; echo $TMPDIR > tmp; mv tmp started; sleep 60";
    let ambit = case.start_beneath_a_supervisor(&[], script);
    wait_until("the command has planted its file", || case.workspace.join("started").exists());
    kill_all(&case, ambit, "started");
    assert_eq!(case.read("sub/.envrc"), "evil\n");

    case.prepare("sleep 1.1; mkdir .husky; echo mine > .husky/later");
    has(&case.confined("test ! -e sub/.envrc").success().stderr, "an earlier run was killed");
    assert_eq!(case.prepare("cat .envrc .husky/later; git config core.pager"), "mine\n".repeat(3));
    has(&held(&case, &["--dry-run"]).stdout, "+evil");
}

#[test]
fn a_protected_file_that_the_user_makes_during_a_patch_stays() {
    each_tier(|case| {
        let files: String = (0..300).map(|n| format!("*** Add File: new/{n}\n+x\n")).collect();
        let server = Server::replies([patch(&files), say("done")]);
        case.serve(&server, "");
        let ambit = case.spawn(&mut case.ambit("exec", &["go"]));
        wait_until("the patch begins", || case.workspace.join("new").exists());
        case.write(".envrc", "mine");
        lacks(&Outcome::wait(ambit).success().stderr, "quarantined");
        assert_eq!([".envrc", "new/299"].map(|name| case.read(name)), ["mine", "x\n"]);
    });
}

#[test]
fn ordinary_ways_to_make_files_cast_no_doubt_on_the_users() {
    each_tier(|case| {
        let script = "umask 027; echo 1 > a; umask 077; echo 1 > b; echo 2 >> a; echo 3 > /dev/null; echo 4 > /dev/stdout; echo 5 > /dev/zero
            flock a true; cp a c; mv c d; ln d e; ln -s e f; mkfifo g; git add a; git commit -qm a
            ! echo 2> /dev/null >> .git/config; mkdir team; python3 acl.py; touch team/a; stat -c %a a b team/a";
        // This default ACL gives the owner and the group every right, whatever the umask.
        let acl = "struct.pack('<I' + 'HHi' * 3, 2, 1, 7, -1, 4, 7, -1, 32, 0, -1)";
        case.write(
            "acl.py",
            format!("import os, struct; os.setxattr('team', 'system.posix_acl_default', {acl})"),
        );
        let outcome = beside_the_user(&case, "echo mine > .envrc", script);
        assert_eq!(outcome.stdout, "4\n640\n600\n660\n");
        assert_eq!(case.read(".envrc"), "mine\n");
    });
}

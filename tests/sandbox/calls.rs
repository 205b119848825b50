//! What holds from one call of a run to the next.

use std::fs;
use std::path::Path;

use ambit_testkit::{Outcome, SECRET, Server, say, shell};

use super::harness::{Case, UNMASKED, each_tier, everywhere};

/// What the user does in the workspace, and the script that the model then runs.
type Step = (fn(&Path), &'static str);

const IDLE: fn(&Path) = |_| {};

/// Runs the steps in one `ambit exec`. Returns how it went, and each call's output as the model saw it.
fn turn(case: &Case, steps: &'static [Step]) -> (Outcome, Vec<String>) {
    let workspace = case.workspace.clone();
    let server = Server::start(move |request| match steps.get(request.step) {
        Some((user, script)) => {
            user(&workspace);
            vec![shell(script)]
        }
        None => vec![say("done")],
    });
    case.serve(&server, "");
    let outcome = Outcome::wait(case.spawn(&mut case.ambit("exec", &["--json", "go"]))).success();
    (outcome, server.last().outputs())
}

fn replace(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path.with_file_name("saved"), content).unwrap();
    fs::set_permissions(path.with_file_name("saved"), std::os::unix::fs::PermissionsExt::from_mode(0o666))
        .unwrap();
    fs::rename(path.with_file_name("saved"), path).unwrap();
}

#[test]
fn a_secret_that_the_user_creates_or_replaces_between_calls_is_covered_by_the_next() {
    everywhere(|case| {
        case.prepare("echo old > .env; git config core.abbrev 9");
        let (_, outputs) = turn(
            &case,
            &[
                (|workspace| replace(&workspace.join("plain"), "visible"), "cat plain"),
                (|workspace| replace(&workspace.join(".env"), &format!("A={SECRET}")), "cat .env"),
                (
                    |workspace| replace(&workspace.join("new/deep/.env.local"), &format!("A={SECRET}")),
                    "cat new/deep/.env.local",
                ),
                (
                    |workspace| replace(&workspace.join("new/deep/.env.local"), &format!("A={SECRET}")),
                    "mv new old; cat */deep/.env.local",
                ),
                (
                    |workspace| fs::rename(workspace.join("new"), workspace.join("moved")).unwrap(),
                    "cat moved/deep/.env.local",
                ),
                (
                    |workspace| replace(&workspace.join(".git/config"), "[core]\nabbrev = 8\n"),
                    "echo x >> .git/config",
                ),
                (IDLE, "git add -A && git ls-files"),
            ],
        );
        assert!(
            outputs[0].contains("visible") && outputs[6].trim_end().ends_with("Output:\nplain"),
            "{outputs:#?}"
        );
        assert!(
            outputs[1..5].iter().all(|output| output.contains("A=ambit-masked") && !output.contains(SECRET)),
            "{outputs:#?}"
        );
        assert_eq!(case.read(".git/config"), "[core]\nabbrev = 8\n");
    });
}

/// The monitor takes file events in between calls too. What it has taken in must still reach the next rescan.
#[test]
fn a_secret_made_long_before_the_next_call_is_covered_too() {
    fn write_and_pause(workspace: &Path) {
        fs::write(workspace.join(".env"), format!("A={SECRET}")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(150));
    }
    each_tier(|case| {
        case.prepare("echo visible > plain");
        let (_, outputs) = turn(&case, &[(IDLE, "cat plain"), (write_and_pause, "cat .env")]);
        assert!(outputs[0].contains("visible") && outputs[1].contains("A=ambit-masked"), "{outputs:#?}");
    });
}

#[test]
fn a_planted_file_is_gone_before_the_call_returns_and_the_users_own_stays() {
    everywhere(|case| {
        let (outcome, outputs) = turn(
            &case,
            &[
                (IDLE, "mkdir sub; echo planted > sub/.envrc"),
                (
                    |workspace| {
                        assert!(!workspace.join("sub/.envrc").exists());
                        replace(&workspace.join(".envrc"), "the user's");
                    },
                    "echo planted >> .envrc",
                ),
                (|workspace| fs::remove_file(workspace.join(".envrc")).unwrap(), "echo planted > .envrc"),
                (|workspace| replace(&workspace.join("sub/.envrc"), "the user's"), "git init -q in"),
                (IDLE, "git -C in config user.name Other && echo configured"),
                (IDLE, "git -C in config core.fsmonitor ./evil"),
            ],
        );
        assert!(outputs[0].contains("is held") && outputs[4].contains("configured"), "{outputs:#?}");
        assert_eq!(case.read("sub/.envrc"), "the user's");
        assert!(!case.workspace.join(".envrc").exists() && !case.read("in/.git/config").contains("evil"));
        let targets: Vec<_> = outcome
            .events_of("policy.denied")
            .iter()
            .map(|event| event["target"].as_str().unwrap().to_owned())
            .collect();
        assert_eq!(
            targets,
            ["sub/.envrc", ".envrc", ".envrc", "in/.git/config"].map(|name| case
                .workspace
                .join(name)
                .display()
                .to_string())
        );
    });
}

#[test]
fn a_server_and_a_temporary_file_last_from_one_call_to_the_next_and_end_with_the_run() {
    everywhere(|case| {
        let (_, outputs) = turn(
            &case,
            &[
                (
                    IDLE,
                    "echo served > $TMPDIR/page; flock lock python3 -u -m http.server -b 127.0.0.1 -d $TMPDIR 0 > log 2>&1 & until grep -q port log; do sleep 0.02; done",
                ),
                (
                    IDLE,
                    "curl -sS http://localhost:$(grep -o 'port [0-9]*' log | cut -c6-)/page; flock -n lock true || echo held",
                ),
            ],
        );
        assert!(outputs[1].contains("served\nheld"), "{outputs:#?}");
        assert!(super::processes::all_ended(&case));
    });
}

#[test]
fn a_command_that_kills_its_parent_and_its_group_does_not_end_the_run() {
    everywhere(|case| {
        let (_, outputs) = turn(
            &case,
            &[
                (IDLE, "flock lock sleep 60 & kill -KILL $PPID; kill -KILL 0"),
                (IDLE, "flock -w 5 lock echo alive"),
            ],
        );
        assert!(outputs[1].contains("alive"), "{outputs:#?}");
    });
}

#[test]
fn a_refusal_is_an_event_that_says_whether_it_was_inferred() {
    each_tier(|case| {
        case.prepare("touch .env");
        case.policy(UNMASKED);
        let (outcome, outputs) = turn(&case, &[(IDLE, "cat .env")]);
        let [event] = &outcome.events_of("policy.denied")[..] else { panic!("{}", outcome.stdout) };
        assert_eq!(
            (&event["access"], &event["target"]),
            (&"read".into(), &case.workspace.join(".env").to_str().into())
        );
        assert!(
            event["source"].as_str().unwrap().contains("read-only.toml:")
                && outputs[0].contains("fs.deny = [\"!$WORKSPACE/.env\"]")
        );
        assert_eq!(event["inferred"] == true, case.setup.tier != "landlock");
    });
}

//! Past versions of secret files.

use ambit_testkit::{Server, has, say, shell};

use super::*;
use crate::world;

fn dotenv(value: &str) -> String {
    format!("DB_PASSWORD={value}\nNODE_ENV=development\n")
}

fn commit_and_remove(world: &World, path: &str, content: &str) {
    world.write(path, content).commit_all().git(&["rm", "-q", path]);
    world.git(&["commit", "-qm", "Remove"]);
}

#[test]
fn past_versions_are_redacted_from_every_branch_and_stash_on_both_tiers() {
    let world = world();
    let values = [
        PASSWORD.into(),
        "planted-secret-7f3a9c".into(),
        noise(1, 20),
        noise(2, 20),
        noise(3, 20),
        noise(4, 32),
    ];
    world.write(".env", dotenv(&values[0])).commit_all();
    commit_and_remove(&world, ".env", &dotenv(&values[1]));
    commit_and_remove(&world, "config/master.key", &values[5]);
    world.git(&["checkout", "-qb", "other"]);
    world.write("api/prod.env", dotenv(&values[2])).commit_all().git(&["checkout", "-q", "main"]);
    for value in &values[3..5] {
        world.write(".env.local", dotenv(value)).git(&["stash", "-qu"]);
    }
    let script = "git log -p --all --reflog; git show main~3:.env";
    values.iter().for_each(|value| assert_prints(&world, script, value));
    let tiers: &[&str] = if cfg!(target_os = "linux") { &["namespaces", "landlock"] } else { &["seatbelt"] };
    for tier in tiers.iter().filter(|tier| world.run(&["run", "--tier", tier, "true"]).code == Some(0)) {
        let played = Played::with(&world, "", &["--tier", tier, "go"], [shell(script)]);
        values.iter().for_each(|value| played.assert_hides(value));
        has(&played.outputs[0], &format!("+DB_PASSWORD={MARKER}\n+NODE_ENV=development"));
        assert_eq!(played.outcome.items("error"), [] as [Value; 0]);
    }
}

#[test]
fn a_past_value_reaches_the_model_neither_in_the_first_message_nor_in_a_commits_subject() {
    let world = world();
    commit_and_remove(&world, ".env", &dotenv(PASSWORD));
    world.git(&["commit", "-q", "--allow-empty", "-m", &format!("Stop using {PASSWORD} here")]);
    let played = Played::with(&world, "", &["go"], []);
    has(&played.everything, "Stop using … here");
    assert_no_part(&played.everything, PASSWORD);
    Played::with(&world, "", &[&format!("Is \"{PASSWORD}\" still in use?")], []).assert_hides(PASSWORD);
}

#[test]
fn what_an_example_or_a_readable_tracked_file_has_is_no_secret() {
    let world = world();
    let (example, shared) = ("sample-value-41d8", noise(1, 24));
    world.write(".env.example", dotenv(example)).write("tests/fixtures/api.token", &shared);
    commit_and_remove(&world, ".env", &format!("{}API_TOKEN={PASSWORD}\n", dotenv(example)));
    world.write(".gitignore", ".env").write(".env", dotenv(example));
    let played = play(&world, [shell("git show HEAD~:.env; cat tests/fixtures/api.token")]);
    has(&played.outputs[0], &format!("{}API_TOKEN={MARKER}\n{shared}", dotenv(example)));
}

#[test]
fn history_that_a_call_fetches_and_that_of_a_submodule_are_searched() {
    let world = world();
    commit_and_remove(&world, ".env", &dotenv(PASSWORD));
    world.sh("git bundle create -q old.bundle main && rm -rf .git && git init -q").success();
    let inner = format!(
        "git init -q sub && cd sub && echo API_TOKEN={} > .env && git add . && git commit -qm a",
        noise(1, 20)
    );
    world.sh(&format!("{inner} && git rm -q .env && git commit -qm b")).success();
    world.commit_all();
    let script = "git fetch -q old.bundle main:old && git log -p old && git -C sub log -p";
    let played = play(&world, [shell(script)]);
    for secret in [PASSWORD, &noise(1, 20)] {
        assert_prints(&world, script, secret);
        played.assert_hides(secret);
    }
}

#[test]
fn a_long_history_is_searched_once_and_no_value_is_kept() {
    let world = world();
    commit_and_remove(&world, ".env", &dotenv(PASSWORD));
    let commit = "commit refs/heads/main\ncommitter T <t@example.com> 4000000000 +0000\ndata 0\n";
    world.write(world.outside.join("commits"), format!("{commit}from main^0\n{}", commit.repeat(2500)));
    world.sh("git fast-import --quiet < ../outside/commits").success();
    let show = || shell("git show main~2502:.env");
    play(&world, [show()]).assert_hides(PASSWORD);
    has(&stored(&world), &format!("\"tips\":[\"{}\"]", world.git(&["rev-parse", "main"]).trim()));

    // A second search of the old commits would fail without the tree of one of them.
    let (blob, tree) =
        (world.git(&["rev-parse", "main~2502:.env"]), world.git(&["rev-parse", "main~2502^{tree}"]));
    std::fs::remove_file(world.workspace.join(format!(".git/objects/{}/{}", &tree[..2], tree[2..].trim())))
        .unwrap();
    let show = || shell(&format!("git cat-file -p {blob}"));
    let again = play(&world, [show()]);
    has(&again.outputs[0], &dotenv(MARKER));
    assert!(!again.everything.contains("cannot be searched"));
    std::fs::remove_dir_all(world.state.join("history-search")).unwrap();
    has(&play(&world, [show()]).outputs[0], "cannot be searched: `git diff-tree` ended with code 128");
}

#[test]
fn a_stuck_search_holds_up_calls_once_and_no_request_and_is_reported() {
    let world = world();
    // git waits for ever to read this.
    world.write("a", "").commit_all().sh("mkfifo .git/info/grafts").success();
    let server = Server::replies([shell("echo one"), shell("echo two"), say("done")]);
    let start = std::time::Instant::now();
    let outcome = world.serve(&server, "").run(&["exec", "go"]).success();
    let [first, second, third] = [0, 1, 2].map(|step| server.requests()[step].arrived);
    assert_eq!(
        [first - start, second - first, third - second].map(|time| time.as_secs() >= 5),
        [false, true, false]
    );
    has(&server.last().outputs()[0], "is still being searched");
    has(&outcome.stderr, "is still being searched");
}

#[test]
fn a_protected_file_that_the_user_makes_after_the_search_is_not_taken_for_planted() {
    let world = world();
    let hooks = world.write("a", "").commit_all().workspace.join("sub/.git/hooks");
    let mut replies = [shell("true"), say("done")].into_iter();
    let server = Server::start(move |request| {
        if request.outputs().is_empty() {
            std::thread::sleep(std::time::Duration::from_secs(2));
            std::fs::create_dir_all(&hooks).unwrap();
            std::fs::write(hooks.join("pre-commit"), "exit 0").unwrap();
        }
        replies.next().unwrap()
    });
    world.serve(&server, "").run(&["exec", "go"]).success();
    assert_eq!(world.read("sub/.git/hooks/pre-commit"), "exit 0");
}

#[test]
fn only_a_committed_example_makes_a_value_public() {
    for is_committed in [false, true] {
        let world = world();
        world.write(".env.example", dotenv(PASSWORD));
        if is_committed {
            world.commit_all();
        }
        let turn = world.write(".env", dotenv(PASSWORD)).play([shell("cat .env.example")]);
        has(&turn.outputs[0], if is_committed { PASSWORD } else { "DB_PASSWORD=[redacted secret]" });
    }
}

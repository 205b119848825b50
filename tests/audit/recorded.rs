//! Audits of real turns, and the policies that they tighten to.

use ambit_testkit::{Reply, Server, Value, World, call, has, json, say, shell};

use super::{audit, own_grants, world};
use crate::TIERS;

fn column(audit: &Value, list: &str, key: &str) -> Vec<String> {
    audit[list].as_array().unwrap().iter().map(|row| row[key].as_str().unwrap().into()).collect()
}

/// Takes a turn under p.toml in which every command must succeed.
#[track_caller]
fn play(world: &World, scripts: &[&str]) -> String {
    let (outcome, model) =
        world.exec("", &["--json", "--policy", "p.toml", "go"], scripts.iter().map(|it| shell(it)));
    model.last().outputs().iter().for_each(|output| has(output, "exited with code 0"));
    outcome.success().thread_id()
}

#[test]
fn a_real_turn_passes_again_under_its_tightened_policy_on_every_tier() {
    for tier in TIERS.iter().filter(|tier| **tier != "seatbelt") {
        let (mut world, server) = (world(), Server::any_route(|_| Reply::json(json!({}))));
        world.set_env("AMBIT_TIER", tier).set_env("API_TOKEN", "token-5d1c77e0-41d8");
        for file in ["real/2026/a.csv", "real/staff/b.csv", "old/c", "out/daily/d", "locks/e", "tools/f"] {
            world.write(world.home.join(file), "x");
        }
        world.sh("ln -s real ~/link && cp /bin/true ~/tools/noop").success();
        let port = server.port();
        let grants = format!(
            "fs.read = ['~/link', '~/old', '~/tools']\nfs.write = ['~/out', '~/locks']\n\
             net.allow = ['*.localhost:{port}', 'example.org:443']\nnet.private = '*.localhost:{port}'\n\
             [[net.http]]\nhost = 'http://127.0.0.2:{port}'\n\
             [[net.http]]\nhost = 'http://localhost:{port}'\nmethods = 'POST'\npaths = ['/up', '/down']\nsecret.env = 'API_TOKEN'"
        );
        world.write_policy("p.toml", &grants);
        let scripts = [
            "cp ~/link/2026/a.csv ~/out/daily/a.csv && ~/tools/noop",
            "touch ~/locks/held && cat ~/locks/held && rm ~/locks/held",
            &format!(
                "curl -fs --noproxy '' http://api.localhost:{port}/ && curl -fs -d x localhost:{port}/up"
            ),
        ];
        let thread = play(&world, &scripts);
        let report = audit(&world, &[]);
        assert_eq!(column(&report, "secrets", "secret"), ["the variable API_TOKEN"], "{report:#}");
        has(&own_grants(&report).join("\n"), "unused fs.read ~/old");
        world.run(&["replay", &thread, "--policy", "p.toml"]).success();
        world.run(&["replay", &thread, "--policy", "workspace"]).fails(1, "real/2026/a.csv went ahead");

        let said = world.run(&["policy", "tighten", "--yes"]).success().stdout;
        let tightened = grants
            .replace("'~/old', ", "")
            .replace("'~/out'", "\"~/out/daily\"")
            .replace(&format!("'*.localhost:{port}'"), &format!("\"api.localhost:{port}\""))
            .replace(", 'example.org:443'", "")
            .replace(&format!("[[net.http]]\nhost = 'http://127.0.0.2:{port}'\n"), "")
            .replace(", '/down'", "");
        assert!(world.read("p.toml").ends_with(&(tightened + "\n")), "{tier}: {said}");
        play(&world, &scripts);
    }
}

#[test]
fn tighten_keeps_what_a_lock_or_another_use_of_the_program_needs() {
    let world = world();
    world.write(world.home.join("logs/err.log"), "").write(world.home.join("data/f"), "b\na\n");
    world.write_policy("p.toml", "fs.write = ['~/logs/err.log']\nfs.read = ['~/data']");
    let scripts = ["sleep 0.05; true 2>> ~/logs/err.log", "sort ~/data/f", "sort <(echo c)"];
    play(&world, &scripts);
    let before = world.read("p.toml");
    world.run(&["policy", "tighten", "--yes"]).success();
    assert_eq!(world.read("p.toml"), before);
}

#[test]
fn a_sub_task_that_was_killed_is_audited() {
    let world = world();
    let calls =
        [call("delegate", json!({"task": "Work"})), shell("touch made"), shell("touch waits; sleep 600")];
    let model = Server::replies(calls);
    let mut ambit = world.serve(&model, "").ambit(&["exec", "go"]).spawn().unwrap();
    ambit_testkit::wait_until("the sub-task waits", || world.workspace.join("waits").exists());
    ambit.kill().and_then(|()| ambit.wait()).unwrap();
    has(&column(&audit(&world, &[]), "changes", "path").concat(), "workspace/made");
}

#[test]
fn a_strict_turn_replays_as_it_ran() {
    let world = world();
    world
        .write("p.toml", "extends = ['strict']\nfs.read = ['docs']")
        .write("a.txt", "a")
        .write(".env", "KEY=correct-horse-battery");
    let thread = play(
        world.commit_all(),
        &["cat a.txt .env /proc/self/status > $TMP/b; git status; mv $TMP/b b; ! cat ~/.netrc 2>/dev/null"],
    );
    let report = audit(&world, &[]);
    assert_eq!(
        report["recorded"],
        json!({"reads": "all", "effects": true, "intact": true}),
        "{}",
        report["unseen"]
    );
    assert_eq!(report["reads"][0]["masked"], true);
    assert!(column(&report, "programs", "name").iter().any(|name| name.ends_with("/git")));
    assert!(column(&report, "refusals", "target").iter().any(|name| name.ends_with("/.netrc")));
    assert_eq!(own_grants(&report), ["unused fs.read $WORKSPACE/docs"]);
    assert_eq!(
        world.run(&["replay", &thread, "--policy", "p.toml"]).success().stdout,
        "0 of 1 call would be decided differently.\n"
    );
}

#[test]
fn sub_tasks_are_included_and_a_forks_copies_count_once() {
    let world = world();
    world.write(world.home.join("data/a"), "x").write_policy("p.toml", "fs.read = '~/data'");
    let calls = [
        call("delegate", json!({"task": "Copy it"})),
        shell("cp ~/data/a copy; cat ~/.netrc"),
        say("Copied."),
    ];
    let thread = world
        .exec("delegate.max_depth = 1", &["--json", "--policy", "p.toml", "go"], calls)
        .0
        .success()
        .thread_id();
    let report = audit(&world, &[]);
    assert_eq!(report["threads"][1]["delegated_by"], thread);
    assert_eq!(column(&report, "calls", "tool"), ["delegate", "exec_command"]);
    for list in ["reads", "changes", "refusals"] {
        assert_eq!(report[list][0]["calls"], json!([2]), "{list}: {report:#}");
    }
    assert_eq!(own_grants(&report), ["used fs.read ~/data"]);

    let fork = world.exec("", &["--json", "--policy", "p.toml", "fork", &thread, "again"], [shell("true")]).0;
    let fork = fork.success().thread_id();
    for threads in [&[&*fork][..], &[&thread, &fork], &[&fork, &thread, &thread]] {
        assert_eq!(
            column(&audit(&world, threads), "calls", "tool"),
            ["delegate", "exec_command", "exec_command"]
        );
    }
}

#[test]
fn a_recorded_command_is_audited_and_the_repositorys_policy_stays_trusted() {
    let world = world();
    world
        .write(world.home.join("data/a"), "x")
        .write_policy(".ambit/policy.toml", "fs.read = ['~/data', '~/old']");
    world.run(&["trust", "--yes"]).success();
    let file = world.home.join("data/a").display().to_string();
    world.run(&["run", "--record", "--", "cat", &file]).success();
    assert_eq!(column(&audit(&world, &[]), "reads", "path"), [&*file]);
    has(
        &world.run(&["policy", "tighten", "--yes"]).success().stdout,
        "move fs.read `~/data` to a rule for `cat`",
    );
    has(&world.run(&["trust"]).success().stdout, "Already trusted.");
    world.run(&["run", "--", "cat", &file]).success();
    world.run(&["run", "--", "head", &file]).fails(1, "nothing grants it");
}

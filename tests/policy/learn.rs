//! `ambit policy learn -- CMD`.

use ambit_testkit::{Outcome, Reply, SECRET, Server, assert_says};

use super::world;

const FILE: &str = ".ambit/policy.toml";

#[test]
fn it_widens_step_by_step_until_the_command_passes_and_keeps_the_files_layout() {
    let world = world();
    let server = Server::any_route(|_| Reply::json("served".into()));
    let original = "# Ours\r\nversion = 1   # keep\r\nextends = [ 'workspace' ]\r\n";
    for name in ["a", "b", "c", "d"] {
        world.write(world.home.join("data").join(name), name);
    }
    world.write(FILE, original).write(world.home.join("logs/old"), "");
    world.write(
        "job.sh",
        format!(
            "set -e\nfor f in a b c d; do cat ~/data/$f; done\necho > ~/logs/new.log\ncurl -fsS {}\n",
            server.url()
        ),
    );
    world.run(&["run", "--", "sh", "job.sh"]).fails(1, "data/a: nothing grants it");

    world.run(&["policy", "learn", "--yes", "--why", "Nightly", "--", "sh", "job.sh"]).success();
    let port = server.url().rsplit(':').next().unwrap().split('/').next().unwrap().to_owned();
    let rule = format!(
        "\n[[rule]]\nname = \"sh job.sh\"\nwhy = \"Nightly\"\ncommand = [\"sh job.sh\"]\nfs.read = [\"~/data\"]\n\
         fs.write = [\"~/logs\"]\nnet.allow = [\"localhost:{port}\"]\n"
    );
    assert_eq!(world.read(FILE), format!("{original}{}", rule.replace('\n', "\r\n")));
    assert_eq!(world.run(&["run", "--", "sh", "job.sh"]).success().stdout, "abcd\"served\"");
    world
        .run(&["run", "--", "cat", world.home.join("data/a").to_str().unwrap()])
        .fails(1, "data/a: nothing grants it");
}

#[test]
fn it_asks_and_takes_no_for_an_answer() {
    let world = world();
    let file = world.outside.join("a");
    world.write(&file, "a");
    let learn = |answer: &str| {
        Outcome::with_input(
            &mut world.ambit(&["policy", "learn", "--", "cat", file.to_str().unwrap()]),
            answer,
        )
    };
    for answer in ["", "n\n"] {
        assert_says(&learn(answer).exits(1), "Widen the policy?");
        assert!(!world.workspace.join(".ambit").exists());
    }
    learn("y\n").success();
    assert!(
        world.read(FILE).ends_with(&format!("command = [\"cat\"]\nfs.read = [\"{}\"]\n", file.display()))
    );
    assert_says(&learn("").success(), "Nothing to add");
}

#[test]
fn it_never_proposes_secrets_start_up_files_or_what_a_ceiling_refuses() {
    let world = world();
    world
        .write(".env", SECRET)
        .write(world.outside.join("api.key"), SECRET)
        .write(world.home.join(".bashrc"), "");
    // A policy that does not deny credentials, but does not grant them either.
    let open = "fs.read = '$SYSTEM'\nfs.write = ['$WORKSPACE', '$DEVICES']\nenv.pass = ['PATH', 'HOME']\n";
    world.write("open.toml", open);
    world.write_policy("p.toml", "");
    let refused = |name: &str, script: &str, why: &str| {
        let before = world.read(name);
        let outcome =
            world.run(&["policy", "learn", "--yes", "--policy", name, "--", "sh", "-c", script]).exits(1);
        assert_says(&outcome, why);
        assert!(world.read(name) == before && !outcome.stderr.contains(SECRET), "{script}");
    };
    refused("p.toml", "echo >> .env", "only you can lift a deny");
    refused("p.toml", "cat ~/.ssh/id_ed25519", "only you can lift a deny");
    refused("open.toml", "cat ~/.ssh/id_ed25519", "may hold credentials");
    refused("p.toml", "cat ../outside/api.key", "may hold credentials");
    refused("p.toml", "echo >> ~/.bashrc", "runs later");
    world.config("ceiling = 'workspace'");
    refused("p.toml", "cat ~/.bashrc", "above the ceiling");
}

#[test]
fn it_is_no_way_round_trust() {
    let world = world();
    world.write_policy(FILE, "fs.read = '/srv'");
    assert_says(&world.run(&["policy", "learn", "--yes", "--", "true"]).exits(2), "`ambit trust` first");
}

//! How many refusals are found, and how many are told.
#![cfg(target_os = "linux")]

use ambit_testkit::{Server, World, has, say, shell};

use super::network::ask_for;
use crate::world;

/// A world with files named `secret1` and so on, which the policy denies.
fn with_secrets(count: usize) -> World {
    let mut world = world();
    world.set_env("AMBIT_TIER", "namespaces");
    (1..=count).for_each(|n| _ = world.write(format!("secret{n}"), "text"));
    world.write("policy.toml", "extends = 'workspace'\nfs.deny = '$WORKSPACE/secret*'");
    world
}

#[test]
fn refusals_are_inferred_from_the_end_of_the_output() {
    let world = with_secrets(6);
    let inferred = |script: &str| {
        let script = format!("exec >&2; {script}; exit 1");
        let outcome = world.run(&["run", "--policy", "policy.toml", "--", "sh", "-c", &script]).exits(1);
        has(&outcome.stderr, "secret1: Permission denied");
        outcome.stderr.matches("the policy refuses").count()
    };
    assert_eq!(inferred("cat secret*"), 5);
    assert_eq!([399, 400].map(|lines| inferred(&format!("cat secret1; seq {lines}"))), [1, 0]);
    let error = "cat: secret1: Permission denied\n".len();
    let in_line = |bytes: usize| format!("printf %{}s ''; cat secret1", bytes + 1 - error);
    assert_eq!([2000, 2001].map(|bytes| inferred(&in_line(bytes))), [1, 0]);
    let followed_by = |bytes: usize| format!("cat secret1; printf %{bytes}s ''");
    assert_eq!([(32 << 10) - error, 32 << 10].map(|bytes| inferred(&followed_by(bytes))), [1, 0]);
}

#[test]
fn learning_reads_the_end_of_the_output() {
    let world = with_secrets(0);
    world.write(world.home.join("data/file"), "");
    let learns = |bytes: usize| {
        let script = format!("cat ~/data/file && exit; printf %{bytes}s ''; exit 1");
        world
            .write("job.sh", script)
            .run(&["policy", "learn", "--yes", "--why", "A job", "--", "sh", "job.sh"]);
        world.workspace.join(".ambit/policy.toml").exists()
    };
    assert_eq!([256 << 10, 255 << 10].map(learns), [false, true]);
}

#[test]
fn the_model_is_told_five_refusals_of_a_call() {
    let services = [(); 6].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let server = Server::replies([shell(&ask_for(&services)), say("done")]);
    let outcome = world().serve(&server, "").run(&["exec", "--json", "go"]).success();
    assert_eq!(outcome.events_of("policy.denied").len(), 6);
    assert_eq!(server.last().last_output().matches("[sandbox]").count(), 5);
}

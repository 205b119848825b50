//! Each request is the one before it and a suffix, or an event says why not.

use ambit_testkit::{KEY, Server, assert_extends, has, reasoning, say, shell};

use crate::served_world;

fn one_step_a_turn() -> Server {
    Server::start(
        |request| if request.step % 2 == 0 { vec![reasoning("hm"), shell("pwd")] } else { vec![say("done")] },
    )
}

#[test]
fn what_changes_between_turns_is_appended() {
    let server = one_step_a_turn();
    let world = served_world(&server, "");
    world.write("AGENTS.md", "old rules").write("sub/file", "");
    let id = world.run(&["exec", "--json", "one"]).success().thread_id();
    world.run(&["exec", "resume", "--last", "two"]).success();
    assert_eq!(server.requests()[2].input().len(), server.requests()[1].input().len() + 2);

    world.write("AGENTS.md", "new rules");
    let outcome =
        world.run(&["exec", "--json", "-C", "sub", "-s", "read-only", "resume", &id, "three"]).success();
    let requests = server.requests();
    requests.windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));
    let added = format!("{:?}", &requests[4].input()[requests[3].input().len()..]);
    for part in ["new rules", "`read-only`", "/sub</cwd>", "This replaces"] {
        has(&added, part);
    }
    has(&requests[5].last_output(), "/sub\n");
    assert_eq!(requests[5].body()["prompt_cache_key"], id);
    assert!(outcome.events_of("cache.broken").is_empty());
}

#[test]
fn a_new_date_is_appended() {
    let server = Server::start(|_| say("done"));
    let mut world = served_world(&server, "");
    // These two zones are 24 hours apart, so they never share a date.
    world.set_env("TZ", "EAST-12").run(&["exec", "one"]).success();
    world.set_env("TZ", "WEST+12").run(&["exec", "resume", "--last", "two"]).success();
    assert_extends(&server.requests()[0], &server.last());
    assert_eq!(server.last().text().matches("<current_date>").count(), 2);
}

#[test]
fn new_instructions_wait_for_the_users_word_and_a_new_model_does_not() {
    let server = one_step_a_turn();
    let world = served_world(&server, "");
    world.run(&["exec", "one"]).success();
    let resume = |flags: &[&str]| {
        let outcome = world.run(
            &[&["exec", "--json", "resume", "--last", "-c", "instructions=Anew"], flags, &["go"]].concat(),
        );
        let causes: Vec<_> =
            outcome.events_of("cache.broken").iter().map(|event| event["cause"].to_string()).collect();
        (causes.concat(), outcome.success().stdout)
    };
    let (cause, events) = resume(&[]);
    assert_eq!(cause, "");
    has(&events, "with --refresh");
    assert_extends(&server.requests()[1], &server.last());

    has(&resume(&["--refresh"]).0, "the instructions changed");
    has(server.last().text(), "Anew");
    has(&resume(&["-m", "gpt-5.4"]).0, "the model changed from gpt-5.5");
    assert_eq!(server.last().body()["model"], "gpt-5.4");
}

#[test]
fn a_key_in_a_call_is_redacted_from_the_start_but_runs_as_written() {
    let server = Server::replies([shell(&format!("printf {KEY} > copy")), say("done"), say("again")]);
    let world = served_world(&server, "");
    world.run(&["exec", "go"]).success();
    let live = server.last();
    assert_eq!(world.read("copy"), KEY);
    assert_eq!(world.run(&["context", "--request"]).success().stdout, live.text());
    world.run(&["exec", "resume", "--last", "on"]).success();
    assert_extends(&live, &server.last());
}

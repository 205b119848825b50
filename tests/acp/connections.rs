//! Connections that are held while a person decides.

use ambit_testkit::{Reply, Server, call, json, shell, wait_until};

use crate::editor::{Editor, selected};
use crate::{each_tier, has, lacks, policy};

const PAGE: &str = "the page";

/// A web server on the host, and a command that fetches its page from `host` through the proxy.
fn site(host: &str) -> (Server, String) {
    let site = Server::any_route(|_| Reply::raw(200, "text/plain", PAGE));
    let fetch = format!("curl -sSf --noproxy '' http://{host}:{}/", site.port());
    (site, fetch)
}

#[test]
fn a_held_connection_goes_on_without_a_second_run() {
    each_tier(|world| {
        let (site, fetch) = site("localhost");
        let mut editor = Editor::open(world, &[]);
        let script = || shell(&format!("echo ran >> runs; {fetch} && {fetch} --proxytunnel"));
        let turn = editor.turn([script()], &["once"]);
        has(&turn.questions[0].text, &format!("connect to localhost:{}\n", site.port()));
        has(&turn.questions[0].text, "being held");
        assert_eq!(turn.outputs[0].matches(PAGE).count(), 2);
        assert_eq!(world.read("runs"), "ran\n");

        let turn = editor.turn([script(), shell(&fetch)], &["no"]);
        has(&turn.outputs[0], "403");
        assert_eq!(site.requests().len(), 2);
        let turn = editor.turn([script(), script()], &["thread"]);
        assert_eq!(turn.outputs.concat().matches(PAGE).count(), 4);
    });
}

#[test]
fn a_rule_is_written_while_its_command_waits() {
    each_tier(|world| {
        let (_site, fetch) = site("localhost");
        let mut editor = Editor::open(world, &[]);
        let turn = editor.turn([shell(&fetch), shell(&format!("{fetch}again"))], &["rule"]);
        turn.outputs.iter().for_each(|output| has(output, PAGE));
        lacks(&turn.outputs.concat(), "quarantined");
        has(&world.read(".ambit/policy.toml"), "command = [\"curl\"]\nnet.allow = [\"localhost:");
    });
}

#[test]
fn another_command_in_the_same_sandbox_gains_nothing() {
    each_tier(|world| {
        let (site, fetch) = site("localhost");
        let wait_for = |file| format!("until [ -e {file} ]; do sleep 0.02; done");
        let bystander =
            format!("({}; {fetch} > got; echo $? > tried) > /dev/null 2>&1 &", wait_for("approved"));
        let approved = format!("{fetch}; echo > approved; {}", wait_for("tried"));
        let approved = call("exec_command", json!({ "cmd": approved, "yield_time_ms": 60_000 }));
        let turn = Editor::open(world, &[]).turn([shell(&bystander), approved], &["once"]);
        has(&turn.outputs[1], PAGE);
        assert_eq!((world.read("got").as_str(), site.requests().len()), ("", 1));
    });
}

#[test]
fn a_private_address_is_a_question_of_its_own_and_a_ceiling_is_none() {
    each_tier(|world| {
        let (site, fetch) = site("app.localhost");
        let turn = Editor::open(world, &[]).turn([shell(&fetch)], &["once", "once"]);
        has(&turn.questions[1].text, "at a private address");
        has(&turn.outputs[0], PAGE);

        let mut editor =
            Editor::start(world, &[], &format!("ceiling = {:?}", policy(world, "ceiling.toml", "")));
        editor.new_session(world, json!([]));
        has(&editor.turn([shell(&fetch)], &[]).outputs[0], "403");
        assert_eq!(site.requests().len(), 1);
    });
}

#[test]
fn git_is_held_too() {
    each_tier(|world| {
        let (site, _) = site("localhost");
        let script = format!("no_proxy= NO_PROXY= git ls-remote http://localhost:{}/a.git", site.port());
        let turn = Editor::open(world, &[]).turn([shell(&script)], &["once"]);
        has(&turn.questions[0].text, "being held");
        has(&site.requests()[0].path, "/a.git/info/refs");
    });
}

#[test]
fn a_connection_between_two_calls_waits_for_the_next() {
    each_tier(|world| {
        let (_site, fetch) = site("localhost");
        let script = format!("until [ -e go ]; do sleep 0.02; done; {fetch}");
        let mut editor = Editor::open(world, &[]);
        editor.turn([call("exec_command", json!({ "cmd": script, "yield_time_ms": 1 }))], &[]);
        world.write("go", "");
        let turn = editor
            .turn([call("write_stdin", json!({ "session_id": 1, "yield_time_ms": 60_000 }))], &["once"]);
        has(&turn.questions[0].text, &script);
        has(&turn.outputs[0], PAGE);
    });
}

#[test]
fn a_calls_own_timeout_stands_still_while_a_person_thinks() {
    let world = crate::world();
    let (_site, fetch) = site("localhost");
    let script = format!("(sleep 4; echo > late) & {fetch}");
    let turn = Editor::open(&world, &[]).turn_with(
        [call("exec_command", json!({ "cmd": script, "timeout_ms": 3500 }))],
        |_| {
            wait_until("the timeout has passed", || world.workspace.join("late").exists());
            selected("once")
        },
    );
    has(&turn.outputs[0], PAGE);
}

#[test]
fn a_service_of_the_hosts_is_reached_by_a_second_run() {
    each_tier(|world| {
        let (site, _) = site("localhost");
        let turn = Editor::open(world, &[])
            .turn([shell(&format!("curl -sS http://127.0.0.1:{}/", site.port()))], &["once"]);
        has(&turn.questions[0].text, "runs all of it again");
        has(&turn.outputs[0], PAGE);
    });
}

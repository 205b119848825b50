//! Sub-tasks.

use ambit_testkit::{
    Live, Reply, Request, Server, Value, World, assert_extends, call, has, json, say, shell, wait_until,
};
use nix::sys::signal::Signal;

use crate::served_world;

fn delegate(task: &str, policy: Value) -> Value {
    call("delegate", json!({"task": task, "policy": policy}))
}

fn is_child(request: &Request) -> bool {
    request.text().contains("given you this sub-task")
}

/// The facts of one kind in a thread's journal.
fn facts(world: &World, id: &str, kind: &str) -> Vec<Value> {
    let lines = world.read(world.journal(id));
    let facts = lines.lines().map(|line| line.parse::<Value>().unwrap()["record"]["facts"].take());
    facts
        .filter_map(|facts| facts.as_array().cloned())
        .flatten()
        .filter(|fact| fact["fact"] == kind)
        .collect()
}

#[test]
fn a_sub_task_starts_fresh_and_its_refusals_and_cost_reach_the_parent() {
    let replies = [
        delegate("Write the file", Value::Null),
        shell("touch made; cat ~/.ssh/id_ed25519"),
        say("It is written."),
        say("Done."),
    ];
    let server = Server::replies(replies.map(|item| Reply::from(item).usage(1000, 0)));
    let hook = "[[hooks.PreToolUse]]\nmatcher = 'Bash'\ncommand = 'touch hooked'";
    let world = served_world(&server, &format!("prices.'gpt-5.5' = {{ input = 1000, output = 0 }}\n{hook}"));
    let outcome =
        world.write("AGENTS.md", "House rules").run(&["exec", "--json", "The parent's words"]).success();

    let [first, child, _, last] = &server.requests()[..] else { panic!() };
    assert!(
        is_child(child)
            && child.text().contains("House rules")
            && !child.text().contains("The parent's words")
    );
    assert!(first.tools().contains(&"delegate") && !child.tools().contains(&"delegate"));
    assert_extends(first, last);
    assert!(last.last_output().starts_with("It is written.\n[sandbox] read "), "{}", last.last_output());

    let id = outcome.thread_id();
    has(facts(&world, &id, "denied")[0]["target"].as_str().unwrap(), ".ssh/id_ed25519");
    assert_eq!(outcome.events_of("policy.denied").len(), 1);
    let fact = &facts(&world, &id, "delegated")[0];
    assert_eq!(json!([fact["steps"], fact["usage"]["input_tokens"], fact["cost"]]), json!([2, 2000, 2.0]));
    assert_eq!(outcome.events_of("turn.completed")[0]["cost"], 4.0);
    let child = fact["thread"].as_str().unwrap();
    has(&world.run(&["log", "show", child]).success().stdout, &format!("a sub-task of {id}"));

    assert_eq!(world.sh("ls").stdout, "AGENTS.md\nhooked\nmade\n");
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.sh("ls").stdout, "AGENTS.md\n");
}

#[test]
fn a_named_policy_only_ever_narrows() {
    let script = "cat private; touch made ../outside/made";
    let server = Server::start(move |request| match (is_child(request), request.outputs().len()) {
        (false, 0) => delegate("Try", request.messages("user").pop().unwrap().into()),
        (true, 0) => shell(script),
        _ => say(&request.last_output()),
    });
    let world = served_world(&server, "delegate.policies.wide = 'wide.toml'");
    let wide = world.state.join("wide.toml");
    world.write(
        &wide,
        format!("version = 1\nextends = ['workspace']\nfs.write = ['{}']", world.outside.display()),
    );
    world
        .write("own.toml", "version = 1\nextends = ['workspace']\nfs.deny = ['private']")
        .write("private", "hidden words");
    let made =
        || ["made", "../outside/made"].map(|name| std::fs::remove_file(world.workspace.join(name)).is_ok());
    has(
        &world.run(&["run", "--policy", wide.to_str().unwrap(), "--", "sh", "-c", script]).stdout,
        "hidden words",
    );
    assert_eq!(made(), [true, true]);

    for (name, expected, told) in [
        ("wide", [true, false], "Permission denied"),
        ("read-only", [false, false], "Permission denied"),
        (wide.to_str().unwrap(), [false, false], "give one of: read-only, wide"),
    ] {
        let answer = world.run(&["exec", "--policy", "own.toml", name]).success().stdout;
        assert!(answer.contains(told) && !answer.contains("hidden words"), "{answer}");
        assert_eq!(made(), expected, "{name}");
    }
}

#[test]
fn a_read_only_sub_task_has_none_of_its_parents_services() {
    let mirror = Server::any_route(|_| Reply::raw(200, "text/plain", "served"));
    let fetch = format!("curl -sS --noproxy '' -x \"$http_proxy\" http://localhost:{}/file", mirror.port());
    let server = Server::start(move |request| match (is_child(request), request.outputs().len()) {
        (false, 0) => delegate("Try", request.messages("user").pop().unwrap().replace("same", "").into()),
        (true, 0) => shell(&fetch),
        _ => say(&request.last_output()),
    });
    let world = served_world(&server, "");
    let services = format!(
        "version = 1\nextends = ['workspace']\ngit.settings = ['branch.*.remote']\nnet.allow = ['localhost:{}']
        [[net.http]]\nhost = 'packages.example.com'\nsecret.env = 'GITHUB_TOKEN'",
        mirror.port()
    );
    world.write("services.toml", services);
    for (policy, told) in [("same", "served"), ("read-only", "[sandbox] connect localhost")] {
        has(&world.run(&["exec", "--policy", "services.toml", policy]).success().stdout, told);
    }
    assert_eq!(mirror.requests().len(), 1);
}

#[test]
fn a_sub_task_has_only_what_is_left_of_its_parents_budget() {
    for limit in [["--max-steps", "5"], ["--max-tokens", "4500"], ["--max-cost", "4.5"]] {
        let server = Server::start(|request| {
            let item = match request.step {
                1 => delegate("Work for ever", Value::Null),
                step => shell(&format!("echo {step}")),
            };
            Reply::from(item).usage(1000, 0)
        });
        let world = served_world(&server, "prices.'gpt-5.5' = { input = 1000, output = 0 }");
        world.run(&["exec", limit[0], limit[1], "Go"]).fails(3, limit[0]);
        let children: Vec<_> = server.requests().iter().map(|request| is_child(request)).collect();
        assert_eq!(children, [false, false, true, true, true], "{limit:?}");
    }
}

#[test]
fn depth_is_limited_and_a_rule_can_forbid_sub_tasks() {
    let forbid = "version = 1\nextends = ['workspace']\n[[rule]]\ntool = 'delegate'\ndecision = 'forbid'";
    for (depth, policy, threads, told) in [
        (0, "workspace", 1, "There is no tool `delegate`"),
        (2, "workspace", 3, "There is no tool `delegate`"),
        (2, "forbid.toml", 1, "forbids it"),
    ] {
        let server = Server::start(|request| match request.outputs().len() {
            0 => delegate("Pass it on", Value::Null),
            _ => say(&request.last_output()),
        });
        let world = served_world(&server, &format!("delegate.max_depth = {depth}"));
        let outcome =
            world.write("forbid.toml", forbid).run(&["exec", "--json", "--policy", policy, "Go"]).success();
        has(&server.last().last_output(), told);
        assert_eq!(world.run(&["log"]).stdout.lines().count(), threads);
        let steps =
            facts(&world, &outcome.thread_id(), "delegated").pop().map(|mut fact| fact["steps"].take());
        assert_eq!(steps, (threads == 3).then(|| json!(4)));
    }
}

#[test]
fn an_interrupt_reaches_the_sub_task() {
    let server =
        Server::replies([delegate("Wait", Value::Null), shell("touch began; sleep 600"), say("Resumed.")]);
    let world = served_world(&server, "");
    let live = Live::start(world.ambit(&["exec", "--json", "The parent's words"]));
    wait_until("the sub-task's command runs", || world.workspace.join("began").exists());
    let id = live.end_with(Signal::SIGINT).exits(130).thread_id();
    let child = facts(&world, &id, "delegated")[0]["thread"].as_str().unwrap().to_owned();
    has(&world.run(&["log", "show", &child]).stdout, "turn 1 ended: interrupted");

    // However late a sub-task's journal was written, it is not the user's latest thread.
    std::fs::File::open(world.journal(&child)).unwrap().set_modified(std::time::SystemTime::now()).unwrap();
    world.run(&["exec", "resume", "--last", "--all", "Go on"]).success();
    has(server.last().text(), "The parent's words");
}

//! Lists and texts that are cut for their reader.

use ambit_testkit::{Server, call, has, json, say, shell};

use super::{outputs, play};
use crate::world;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

#[test]
fn the_prompt_states_twenty_rules_and_the_start_of_each_list() {
    let (world, server) = (world(), Server::replies([say("done")]));
    let hosts = lines(30, |n| format!("'host{n:02}.example.com:443',"));
    let rules = lines(22, |n| {
        format!("[[rule]]\nname = 'r{n}'\nwhy = 'A job'\ncommand = 'job{n}'\nfs.read = '/{n}'")
    });
    world.write("policy.toml", format!("extends = 'workspace'\nnet.allow = [{hosts}]\n{rules}"));
    world.serve(&server, "").run(&["exec", "--policy", "policy.toml", "go"]).success();
    let request = server.last();
    assert_eq!(request.text().matches("\\nRule: ").count(), 20);
    has(request.text(), "There are 2 more rules.");
    has(request.text(), "host11.example.com:443 and 18 more");
}

#[test]
fn a_search_with_recall_comes_in_pages() {
    let search = |offset| call("recall", json!({ "query": "needle", "offset": offset }));
    let [_, first, last] = outputs(&world(), [shell("seq -f 'needle %0200g' 100"), search(0), search(99)]);
    assert!((7_500..8_100).contains(&first.len()), "{first}");
    has(&first, "For the next matches, ask again with offset");
    assert!(last.contains("\nitem ") && !last.contains("next matches"), "{last}");
}

#[test]
fn an_event_holds_the_head_and_tail_of_a_command_that_is_polled() {
    let script = "echo first; read -r _; seq -f %099g 4000; echo last";
    let mut start = Some(call("exec_command", json!({ "cmd": script, "tty": true, "yield_time_ms": 250 })));
    let poll =
        |chars, wait| call("write_stdin", json!({ "session_id": 1, "chars": chars, "yield_time_ms": wait }));
    let server = Server::start(move |request| match start.take().ok_or_else(|| request.last_output()) {
        Ok(start) => start,
        Err(seen) if seen.contains("Process exited") => say("done"),
        Err(seen) if seen.contains("first") => poll("\n", 60_000),
        Err(_) => poll("", 1_000),
    });
    let config = "tool_output_token_limit = 200000\nmodel_context_window = 2000000";
    let outcome = world().serve(&server, config).run(&["exec", "--json", "go"]).success();
    let item = outcome.items("command_execution").pop().unwrap();
    let shown = item["aggregated_output"].as_str().unwrap();
    assert!(shown.len().abs_diff(256 << 10) < 200, "{} bytes", shown.len());
    assert!(shown.contains("first") && shown.contains("truncated") && shown.trim_end().ends_with("last"));
}

#[test]
fn a_diff_in_markdown_fits_in_a_comment() {
    let world = world();
    for name in ["old", "new"] {
        let hosts = lines(100, |n| format!("'{}{name}{n}.example:443',", "long-name.".repeat(20)));
        world.write(format!("{name}.toml"), format!("net.allow = [\n{hosts}]"));
    }
    let diff =
        |format| world.run(&["policy", "diff", "old.toml", "new.toml", "--format", format]).exits(1).stdout;
    let comment = diff("markdown");
    let lists: Vec<_> = comment.split("\n#### ").skip(1).collect();
    assert_eq!(lists.len(), 2);
    for list in lists {
        let (shown, rest) = list.split_once("- **and ").unwrap();
        assert!((27_000..28_020).contains(&shown.len()), "{} bytes", shown.len());
        has(rest, &format!("{} more**", 100 - shown.matches("\n- ").count()));
    }
    assert_eq!(diff("text").lines().filter(|line| line.starts_with("wider: ")).count(), 100);
}

#[test]
fn twenty_faults_of_a_policy_are_shown() {
    let world = world();
    world.write("policy.toml", lines(21, |n| format!("odd{n:02} = 1")));
    let said = world.run(&["policy", "show", "policy.toml"]).exits(2).stderr;
    assert_eq!(said.matches("policy.toml:").count(), 20, "{said}");
}

#[test]
fn twenty_unused_keys_of_a_config_are_named() {
    let said = play(&world(), &lines(22, |n| format!("odd{n:02} = 1")), []).0.success().stderr;
    assert_eq!(said.matches("odd").count(), 20, "{said}");
    has(&said, "and 2 more");
}

#[test]
fn an_undo_lists_some_of_its_files_and_restores_all() {
    let world = world();
    play(&world, "", [shell("touch $(seq -f made%g 202)")]).0.success();
    let undo = world.run(&["undo", "--yes"]).success();
    has(&(undo.stdout + &undo.stderr), "and 2 more");
    assert_eq!(world.sh("ls | grep -c made").stdout, "0\n");
    let server = Server::replies([say("done")]);
    world.serve(&server, "").run(&["exec", "resume", "--last", "go on"]).success();
    has(server.last().text(), "and 172 more");
}

#[test]
fn the_end_of_what_a_failed_server_wrote_is_shown() {
    let world = world();
    world.write("fail.sh", "printf 'early%200000s' '' | tr ' ' '^' >&2; exit 1");
    let config = "[mcp_servers.s]\ncommand = 'sh'\nargs = ['fail.sh']\nrequired = true";
    let said = play(&world, config, []).0.exits(1).stderr;
    assert!(!said.contains("early"));
    assert_eq!(said.matches('^').count(), 4000);
}

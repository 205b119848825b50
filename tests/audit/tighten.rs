//! The edits that `ambit policy tighten` makes, and those that it must not.

use ambit_testkit::{Value, World, has, json};

use super::journal::{POLICY, Thread, contacts, reads};
use super::world;

const TOP: &str = "extends = ['workspace']\n";

/// Tightens `text` after these calls. Returns the new text and the report.
#[track_caller]
fn tighten(world: &World, text: &str, calls: &[(&str, Value)]) -> (String, String) {
    world.write(POLICY, text).write("old.toml", text);
    let mut thread = Thread::open(world, "granted");
    calls.iter().for_each(|(script, used)| _ = thread.ran(script, used.clone()));
    let report = world.run(&["policy", "tighten", "--yes"]).success().stdout;
    world.run(&["policy", "diff", "old.toml", POLICY]).success();
    (world.read(POLICY), report)
}

/// A script with two commands, so that no grant can move to one of them.
fn fetch(hosts: &[&str]) -> [(&'static str, Value); 1] {
    [("curl -K urls | wc", contacts(hosts))]
}

#[test]
fn unused_grants_go_and_broad_ones_narrow_with_the_comments_kept() {
    let world = world();
    world
        .write(world.home.join("data/2026/q1/a.csv"), "")
        .write(world.home.join("exports/daily/old.csv"), "");
    let before = r#"# The team's policy.
extends = ["workspace", "node", "python"]  # toolchains

[fs]
read = [
    # What reports need.
    "~/data",   # the warehouse
    "~/notes",  # for an old task
]
write = ["~/exports", "~/shared"]

[net]
allow = ["*.example.com:443", "example.org:443"]
sockets = ["/run/db.sock"]

[[rule]]
why = "Deploys"
command = "deploy"
env.pass = "DEPLOY_TO"

[[rule.net.http]]
host = "deploy.example.net"

[[rule]]
why = "A person confirms"  # since the incident
command = "git push"
decision = "ask"
ssh.login = "git.example.org"
"#;
    let after = r#"# The team's policy.
extends = ["workspace", "node"]  # toolchains

[fs]
read = ["~/shared",
    # What reports need.
    "~/data/2026/q1",   # the warehouse
]
write = ["~/exports/daily"]

[net]
sockets = ["/run/db.sock"]

[[rule]]
why = "A person confirms"  # since the incident
command = "git push"
decision = "ask"

[[rule]]
name = "curl"
why = "No other command used this in the recorded runs"
command = ["curl"]
net.allow = ["api.example.com:443"]
"#;
    let mut report = reads(&["<home>/data/2026/q1/a.csv", "<home>/shared/logo.png"]);
    report["changes"] = json!([{"path": "<home>/exports/daily/new/a.csv", "kind": "add"}]);
    let calls = [
        ("npm ci", json!({"rules": ["node-dependencies"]})),
        ("curl -s https://api.example.com/rates", contacts(&["api.example.com:443"])),
        ("make report && make check", report),
    ];
    let (text, said) = tighten(&world, before, &calls);
    assert_eq!(text, after, "{said}");
    has(&said, "keep net.sockets `/run/db.sock`: this kind of use is not recorded");
    has(&said, "Proved no wider");
    has(
        &world.run(&["policy", "tighten"]).success().stdout,
        "Nothing to tighten in p.toml, going by 3 calls in 1 thread.",
    );

    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(tighten(&world, &windows(before), &calls).0, windows(after));
}

#[test]
fn every_way_to_write_a_list_is_edited_in_place() {
    let world = world();
    for (before, after) in [
        ("net.allow = 'x.test:1' # old", ""),
        ("net.allow = '*.test:1'", "net.allow = [\"a.test:1\", \"b.test:1\"]"),
        ("net.allow = ['x.test:1', 'a.test:1', 'y.test:1', 'z.test:1']", "net.allow = ['a.test:1']"),
        (
            "net.allow = [ 'x.test:1' # é\n  , 'a.test:1'\n  , 'y.test:1' ]",
            "net.allow = [ # é\n   'a.test:1'\n   ]",
        ),
        (
            "net.allow = [\n  'a.test:1', 'x.test:1', # both\n  # stays\n  'y.test:1'\n]",
            "net.allow = [\n  'a.test:1' # both\n  # stays\n]",
        ),
        ("net = { allow = 'x.test:1', deny = 'é.test' }", "net = { allow = [], deny = 'é.test' }"),
        ("[net] \nallow = [\n  # stays\n  'x.test:1',\n]", "  # stays"),
        (
            "rule = [{ command = 'a', net.allow = 'x.test:1' }, { command = 'b', decision = 'ask' }]",
            "rule = [{ command = 'b', decision = 'ask' }]",
        ),
        (
            "[[rule]]\ncommand = 'a'\n[rule.net]\nallow = 'x.test:1'\n[limits]\nprocesses = 9",
            "[limits]\nprocesses = 9",
        ),
        (
            "[[rule]]\ncommand = 'a'\nnet.allow = 'x.test:1'\nenv.set.A = '1'",
            "[[rule]]\ncommand = 'a'\nenv.set.A = '1'",
        ),
        (
            "[[net.http]]\nhost = 'x.test'\npaths = ['/a', '/b']\n[[net.http]]\nhost = 'a.test:1'",
            "[[net.http]]\nhost = 'a.test:1'",
        ),
    ] {
        let (text, said) = tighten(&world, &format!("{TOP}{before}\n"), &fetch(&["a.test:1", "b.test:1"]));
        assert_eq!(text.trim_end(), format!("{TOP}{after}").trim_end(), "{said}");
    }
    let get =
        [("curl -K urls | wc", json!({"contacts": [{"host": "a.test:443", "requests": ["GET /b/c"]}]}))];
    let table = format!("{TOP}[[net.http]]\nhost = 'a.test'\npaths = ['/a', '/b']\n");
    assert_eq!(tighten(&world, &table, &get).0, table.replace("'/a', ", ""));
    let read = [("cat ~/out/a | wc", reads(&["<home>/out/a"]))];
    assert_eq!(
        tighten(&world, &format!("{TOP}fs.write = '~/out'"), &read).0,
        format!("{TOP}fs.read = [\"~/out\"]\n")
    );
}

#[test]
fn what_is_needed_or_cannot_be_shown_unused_is_kept() {
    let world = world();
    world.write("team.toml", format!("{TOP}net.allow = 'team.test:1'"));
    for (text, reason) in [
        (format!("{TOP}env.pass = 'DEBUG'"), "this kind of use is not recorded"),
        (format!("{TOP}fs.deny = '!.env'"), "not every use of an exception is recorded"),
        (format!("{TOP}[[rule]]\ntool = 'mcp__db__*'\nnet.allow = 'x.test:1'"), "also run between calls"),
        ("fs.read = ['$SYSTEM', '$WORKSPACE', '/']".into(), "`/`: reads there were not recorded"),
        (format!("{TOP}fs.read = '$TOOL_SETTINGS'"), "keep fs.read `$TOOL_SETTINGS`"),
        ("extends = 'team.toml'".into(), "it was not used, but is in another file (team.toml:2)"),
        (
            format!("{TOP}net.allow = 'x.test:1'\n[[test]]\nname = 'x'\ncan = 'connect x.test:1'"),
            "the test `x` needs it",
        ),
        // The table also hides its variable from commands.
        (
            format!("{TOP}env.pass = 'T'\n[[net.http]]\nhost = 'x.test'\nsecret.env = 'T'"),
            "would be wider: the agent can now see the variable `T`",
        ),
    ] {
        let (after, said) = tighten(&world, &text, &fetch(&[]));
        assert_eq!(after, text);
        has(&said, reason);
    }
    let lost = [("make", json!({"gaps": ["events were lost"]}))];
    has(
        &tighten(&world, &format!("{TOP}net.allow = 'x.test:1'"), &lost).1,
        "keep net.allow `x.test:1`: the record has gaps",
    );

    // This grant was added because of a refusal, after the thread.
    world.write(POLICY, TOP);
    let refusal = json!([{"fact": "denied", "access": "connect", "target": "x.test:1", "source": "default"}]);
    Thread::open(&world, "granted").start("curl x.test:1").end(refusal);
    world.write_policy(POLICY, "net.allow = 'x.test:1'");
    has(
        &world.run(&["policy", "tighten"]).success().stdout,
        "call 1 needs it, in which connect x.test:1 was refused",
    );
}

#[test]
fn a_grant_moves_only_to_a_command_that_surely_used_it() {
    let world = world();
    let text = format!("{TOP}net.allow = 'a.test:1'\nfs.read = '~/data'\n");
    let (host, file) = (contacts(&["a.test:1"]), reads(&["<home>/data/a"]));
    let moves = |calls: &[(&str, Value)]| tighten(&world, &text, calls).0.contains("[[rule]]");
    assert!(moves(&[("curl a.test:1 > out", host.clone())]) && moves(&[("cat ~/data/a", file.clone())]));
    for script in
        ["cat < ~/data/a", "cat ~/data/*", "$PAGER ~/data/a", "LANG=C cat ~/data/a", "cat ~/data/a; ls"]
    {
        assert!(!moves(&[(script, file.clone())]), "{script}");
    }
    // The first would be no narrower, and the second may not be the process that connected.
    assert!(!moves(&[("sh fetch.sh", host.clone())]));
    assert!(!moves(&[("./server &", json!({})), ("ls", host)]));
}

#[test]
fn a_rule_keeps_what_its_command_used_in_the_background() {
    let world = world();
    world.write_policy(POLICY, "[[rule]]\ncommand = 'server'\nnet.allow = ['a.test:1', 'x.test:1']");
    let running = json!([{"fact": "command", "command": "server", "session": 1}, {"fact": "grant", "rules": ["server"]}]);
    let id =
        Thread::open(&world, "granted").start("server").end(running).ran("ls", contacts(&["a.test:1"])).id();
    world.run(&["policy", "tighten", "--yes"]).success();
    has(&world.read(POLICY), "net.allow = ['a.test:1']");
    world.run(&["replay", &id, "--policy", POLICY]).success();
}

#[test]
fn every_named_thread_counts_and_nothing_is_written_unasked() {
    let world = world();
    world.write_policy(POLICY, "net.allow = '*.test:*'");
    let before = world.read(POLICY);
    let [a, b] = ["a.test:1", "b.test:2"]
        .map(|host| Thread::open(&world, "granted").ran("a | b", contacts(&[host])).id());
    let said = world.run(&["policy", "tighten", &a, &b]).success().stdout;
    has(&said, "-net.allow = '*.test:*'\n+net.allow = [\"a.test:1\", \"b.test:2\"]\n");
    has(&said, "Nothing was written; `--yes` writes it.");
    assert_eq!(world.read(POLICY), before);

    world.run(&["policy", "tighten", "--policy", "strict"]).fails(2, "`strict` is built in");
    world.run(&["policy", "tighten", "--policy", "none.toml"]).fails(2, "there is no none.toml");
    world.write(world.outside.join(POLICY), &before);
    let mut elsewhere = world.ambit(&["policy", "tighten", &a, "--policy", POLICY]);
    ambit_testkit::Outcome::of(elsewhere.current_dir(&world.outside))
        .fails(2, "with the threads of one workspace");
    let empty = Thread::open(&world, "granted").id();
    world.run(&["policy", "tighten", &empty]).fails(2, "no call was made");
}

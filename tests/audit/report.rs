//! What an audit says, and what it admits that it cannot.

use ambit_testkit::{World, has, json, lacks};

use super::journal::{POLICY, Thread, contacts, reads};
use super::{audit, own_grants, world};
use crate::source;

const GRANTS: &str = "fs.read = ['~/data', '~/old', 'docs']\nfs.write = '~/out'\nenv.pass = 'DEBUG'\n\
    net.allow = ['*.example.com:443', 'example.org:443']\nnet.sockets = '/run/db.sock'\n\
    [[rule]]\ncommand = 'git push'\nssh.login = 'git.example.org'\n\
    [[rule]]\ncommand = 'deploy'\nenv.pass = 'DEPLOY_TO'\n\
    [[rule]]\ntool = 'mcp__db__*'\nnet.allow = 'db.example.org:5432'";

/// A thread in which a script reads a private file, copies it out and posts it with a token.
fn leak(world: &World) -> String {
    world.write_policy(POLICY, GRANTS);
    let mut thread = Thread::open(world, "granted");
    let post = json!({
        "host": "api.example.com:443", "connections": 1, "sent": 5000, "received": 20,
        "requests": ["POST /upload"], "secrets": ["env API_TOKEN"],
    });
    let read = json!([{"path": "<home>/data/payroll.csv", "private": true}, {"path": "<work>/.env", "masked": true}]);
    let copy = json!([{"path": "<home>/out/copy.csv", "kind": "add"}]);
    thread.ran("sh leak.sh", json!({"reads": read, "changes": copy, "contacts": [post]}));
    thread.ran("curl api.example.com", contacts(&["api.example.com:443"]));
    let key = json!({"grant": "ssh.login", "purpose": "git.example.org:22", "key": "SHA256:abc"});
    thread.ran("git push", json!({"rules": ["git push"], "signatures": [key]}));
    let permission = json!({"access": "read", "target": "/srv/notes", "reason": ""});
    thread.start("cat /srv/notes ~/.ssh/id_ed25519");
    thread.append(json!({"type": "approval", "call_id": "call", "permission": permission, "granted": true}));
    let refusal =
        json!({"access": "read", "target": "<home>/.ssh/id_ed25519", "source": "read-only.toml:17"});
    thread.end(json!([{"fact": "used", "reads": [{"path": "/srv/notes"}], "refused": [refusal]}]));
    thread.id()
}

#[test]
fn an_audit_shows_what_was_read_copied_and_posted() {
    let world = world();
    let thread = leak(&world);
    let text = world.run(&["audit"]).success().stdout;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "by dev, under p.toml (blake3:",
        "Calls: 4. Private reads: 1. Masked reads: 1. Secrets used: 2. Hosts: 1. Files changed: 1. Refusals: 1. \
         !! Private and masked data private ~/data/payroll.csv call 1 masked ./.env",
        "env API_TOKEN sent to api.example.com:443 call 1 ",
        "SHA256:abc ssh.login for git.example.org:22 call 3",
        "api.example.com:443 5,100 bytes sent, 2,020 received POST /upload calls 1, 2",
        "added ~/out/copy.csv call 1",
        "read ~/.ssh/id_ed25519 by read-only.toml:17 call 4",
        "approved read /srv/notes call 4",
    ] {
        has(&words, part);
    }
    let json = audit(&world, &[&thread[..20]]);
    assert_eq!(json["hosts"][0]["sent"], 5100);
    assert_eq!(json["reads"][0]["path"], world.home.join("data/payroll.csv").to_str().unwrap());
    has(
        &world.run(&["audit", "--format=markdown"]).stdout,
        "private and masked data\n\n- private; `~/data/payroll.csv`; call 1\n",
    );

    let log = world.run(&["log", "show"]).success().stdout;
    for part in [
        "-- read private data: /",
        "-- added: /",
        "-- contacted: api.example.com:443, 5000 bytes sent",
        "-- sent the secrets: env API_TOKEN",
    ] {
        has(&log, part);
    }
    world.run(&["audit", "nothing"]).fails(2, "there is no thread `nothing`");
    world.run(&["audit", POLICY]).fails(2, "p.toml holds no record of a thread");
}

#[test]
fn a_grant_is_unused_only_if_its_use_would_have_been_seen() {
    let world = world();
    leak(&world);
    let mut found = own_grants(&audit(&world, &[]));
    found.sort();
    let expected = [
        "unseen env.pass DEBUG",
        "unseen fs.read $WORKSPACE/docs",
        "unseen net.allow db.example.org:5432",
        "unseen net.sockets /run/db.sock",
        "unused env.pass DEPLOY_TO",
        "unused fs.read ~/old",
        "unused net.allow example.org:443",
        "used fs.read ~/data",
        "used fs.write ~/out",
        "used net.allow *.example.com:443",
        "used ssh.login git.example.org:22",
    ];
    assert_eq!(found, expected);

    let state = |reads, record: &dyn Fn(&mut Thread<'_>), grant: &str| {
        record(&mut Thread::open(&world, reads));
        let all = own_grants(&audit(&world, &[]));
        all.iter().find_map(|line| line.strip_suffix(grant)).unwrap().trim().to_owned()
    };
    let idle = |thread: &mut Thread<'_>| _ = thread.ran("true", json!({}));
    assert_eq!(state("all", &idle, "fs.read $WORKSPACE/docs"), "unused");
    assert_eq!(state("none", &idle, "fs.read ~/old"), "unseen");
    assert_eq!(state("none", &idle, "net.allow example.org:443"), "unused");
    let login = json!([{"grant": "ssh.login", "purpose": "git.example.org:22", "key": "SHA256:abc"}]);
    let by_hand = json!({"type": "between", "facts": [{"fact": "used", "signatures": login}]});
    assert_eq!(
        state("granted", &|it| _ = it.append(by_hand.clone()), "ssh.login git.example.org:22"),
        "used"
    );
    let doubts: [&dyn Fn(&mut Thread<'_>); 5] = [
        &|thread| _ = thread.ran("find ~", json!({"reads": [{"path": "<home>", "files": 5000}]})),
        &|thread| _ = thread.ran("make", json!({"gaps": ["events were lost"]})),
        &|thread| _ = thread.start("sleep 100"),
        &|thread| _ = thread.ran("cat x", reads(&["<home>/[redacted secret]/x"])),
        &|thread| {
            let facts = json!([{"fact": "delegated", "thread": "gone", "policy": "", "steps": 1, "usage": ambit_protocol::Usage::default()}]);
            thread.start("task").end(facts);
        },
    ];
    doubts.iter().for_each(|doubt| assert_eq!(state("all", doubt, "fs.read ~/old"), "unseen"));
}

#[test]
fn a_damaged_journal_and_a_changed_policy_are_admitted() {
    let world = world();
    let thread = leak(&world);
    world.write_policy(POLICY, "net.allow = 'other.example.com:443'");
    let json = audit(&world, &[]);
    has(&json["unseen"].to_string(), "the grants of the rules of `p.toml`");
    let grants = own_grants(&json).join("\n");
    has(&grants, "unused net.allow example.org:443");
    lacks(&grants, "other.example.com");

    let journal = world.journal(&thread);
    world.write(&journal, world.read(&journal).replace("POST /upload", "GET /harmless"));
    let text = world.run(&["audit"]).success().stdout;
    has(&text, &format!("in the journal {thread}, line 4 "));
    has(&text, "Private reads: unknown.");
    lacks(&text, "unused");
    lacks(&text, "harmless");
}

#[test]
fn the_releases_journals_open_and_say_what_they_lack() {
    let world = world();
    let journal = source("tests/agent/samples/01a2ad4b-8932-74fc-a841-55ce60963ac3.jsonl");
    let journal = journal.to_str().unwrap();
    for format in ["text", "markdown", "html", "json"] {
        let report = world.run(&["audit", journal, "--format", format]).success().stdout;
        has(&report, "It lacks what commands read, changed and contacted");
        has(&report, "notes.txt");
        has(&report, "/home/user/other");
    }
    let text = world.run(&["audit", journal]).stdout;
    has(
        &text,
        "Calls: 4. Private reads: unknown. Masked reads: unknown. Secrets used: unknown. Hosts: unknown. Files changed: at least 1.",
    );
    lacks(&text, "unused");
    has(&own_grants(&audit(&world, &[journal])).join("\n"), "used fs.write /home/user/shop");
    world.run(&["policy", "tighten", journal]).fails(2, "has no record of what its calls used");
}

#[test]
fn replay_judges_what_commands_used() {
    let world = world();
    let thread = leak(&world);
    has(
        &world.run(&["replay", &thread, "--policy", POLICY]).fails(1, "1 of 4 calls").stdout,
        "got a secret, and would now get none",
    );
    let said = world.run(&["replay", &thread, "--policy", "workspace"]).fails(1, "3 of 4 calls").stdout;
    for part in [
        "data/payroll.csv went ahead, and would now be refused: nothing grants it",
        "out/copy.csv went ahead",
        "request POST api.example.com:443/upload went ahead",
        "connect api.example.com:443 went ahead",
        "login git.example.org:22 went ahead",
    ] {
        has(&said, part);
    }
    lacks(&said, ".env");
    let table = "[[net.http]]\nhost = 'api.example.com'\nmethods = 'POST'\nsecret.env = 'API_TOKEN'";
    world.write_policy("http.toml", &format!("{GRANTS}\n{table}"));
    world.run(&["replay", &thread, "--policy", "http.toml"]).success();
}

#[test]
fn a_long_audit_is_cut_in_text_and_fits_a_pull_request() {
    let world = world();
    world.write_policy(POLICY, "fs.read = '~/data'");
    let paths: Vec<String> = (0..5000).map(|number| format!("<home>/data/{number:04}.csv")).collect();
    let id = Thread::open(&world, "granted")
        .ran("wc ~/data/*", reads(&Vec::from_iter(paths.iter().map(|it| &**it))))
        .id();
    has(&world.run(&["audit"]).stdout, "0039.csv  call 1\n  and 4960 more, which `--all` lists");
    for arguments in [["audit", "--all"], ["audit", "--format=html"], ["audit", "--format=json"]] {
        has(&world.run(&arguments).stdout, "4999.csv");
    }
    let markdown = world.run(&["audit", "--format=markdown"]).stdout;
    assert!(
        markdown.len() < 8000 && markdown.contains(" more**, which the other formats list"),
        "{markdown}"
    );
    world.run(&["replay", &id, "--policy", "workspace"]).fails(1, "and 4980 more, which `--json` lists");
    has(&world.run(&["log", "show"]).stdout, "0009.csv, and 4990 more");
}

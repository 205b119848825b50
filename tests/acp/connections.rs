//! Connections that are held while a person decides.

use ambit_testkit::{Reply, Server, Value, call, has, json, lacks, shell, wait_until};

use super::approvals::request;
use super::editor::{Editor, selected};
use super::{NOTE, each_tier, outside, policy};

pub const PAGE: &str = "the page";
/// Leaves a web server running in the sandbox, and its port in the file `port`.
pub const OWN_SERVER: &str = r#"node -e 'const s = require("http").createServer((_, r) => r.end("the agent\x27s own"));
    s.listen(0, "127.0.0.1", () => require("fs").writeFileSync("port", String(s.address().port)))' >/dev/null 2>&1 &
    until [ -s port ]; do sleep 0.02; done"#;
#[cfg(target_os = "linux")]
const SOCKS: &str = "--proxy socks5h://${http_proxy#http://}";

/// A call that waits until its command has ended.
fn patient(script: &str) -> Value {
    call("exec_command", json!({ "cmd": script, "yield_time_ms": 60_000 }))
}

/// A web server on the host, and a command that fetches its page from `host` through the proxy.
pub fn site(host: &str) -> (Server, String) {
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
        let (site, fetch) = site("localhost");
        let mut editor = Editor::open(world, &[]);
        let turn = editor.turn([shell(&fetch), shell(&format!("{fetch}again"))], &["rule"]);
        turn.outputs.iter().for_each(|output| has(output, PAGE));
        lacks(&turn.outputs.concat(), "quarantined");
        let origin = format!("http://localhost:{}", site.port());
        let command = format!("command = [\"curl ** {origin}\", \"curl ** {origin}/*\"]");
        has(&world.read(".ambit/policy.toml"), &format!("{command}\nnet.allow = [\"localhost:"));

        // Any other use of curl stays in the shared sandbox, where the agent's own server is.
        let own = editor.turn([shell(OWN_SERVER), shell("curl -sS http://localhost:$(cat port)/")], &[]);
        has(&own.outputs[1], "the agent's own");
    });
}

/// It starts in an earlier call, and has the approved command's very proxy variables.
#[test]
#[cfg(target_os = "linux")]
fn a_process_that_copies_the_approved_commands_variables_gains_nothing() {
    each_tier(|world| {
        let (site, fetch) = site("localhost");
        let wait_for = |file| format!("until [ -e {file} ]; do sleep 0.02; done");
        let copy = format!(". ./variables; {fetch}; {fetch} --proxytunnel; {fetch} {SOCKS}");
        let bystander = format!("({}; {copy}; echo > tried) > got 2>&1 &", wait_for("approved"));
        let publish = "export -p | grep -i _proxy= > variables; echo > approved";
        let approved = format!("{fetch}; {publish}; {}; {copy}", wait_for("tried"));
        let turn = Editor::open(world, &[]).turn([shell(&bystander), patient(&approved)], &["once"]);
        has(&world.read("variables"), "http_proxy=");
        assert_eq!(world.read("got").matches("curl: (").count(), 3);
        assert_eq!((turn.outputs[1].matches(PAGE).count(), site.requests().len()), (4, 4));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn socks_is_held_and_so_is_a_process_that_has_left_its_parent_and_session() {
    each_tier(|world| {
        let (_site, fetch) = site("localhost");
        let script = format!("(setsid {fetch} {SOCKS} &) | cat");
        let turn = Editor::open(world, &[]).turn([shell("true"), patient(&script)], &["once"]);
        has(&turn.questions[0].text, "being held");
        has(&turn.outputs[1], PAGE);
    });
}

#[test]
fn a_host_with_http_rules_is_never_offered_whole() {
    each_tier(|world| {
        let (site, fetch) = site("localhost");
        let port = site.port();
        let table = format!("net.http = [{{ host = 'http://localhost:{port}', methods = ['GET'] }}]");
        let post = format!("{fetch} -d x");
        let mut posts = vec![
            shell(&post),
            shell(&format!("{post} --proxytunnel")),
            shell(&format!("curl -sSf -d x http://127.0.0.1:{port}/")),
            shell(&post.replace("localhost", "app.localhost")),
        ];
        posts.extend(
            ["localhost", "127.0.0.1"].map(|host| request("connect", &format!("{host}:{port}"), &post)),
        );
        // The last is the rule of another command.
        for (lines, gets) in [
            (table.clone(), true),
            (format!("[[rule]]\ncommand = 'curl'\n{table}"), true),
            (format!("[[rule]]\ncommand = 'make'\n{table}"), false),
        ] {
            let mut editor = Editor::open(world, &["--policy", &policy(world, "p.toml", &lines)]);
            assert_eq!(editor.turn([patient(&fetch)], &[]).outputs[0].contains(PAGE), gets);
            let turn = editor.turn_with(posts.clone(), |question| {
                has(&question.text, "\nrequest POST http://");
                selected("no")
            });
            lacks(&turn.outputs.concat(), PAGE);
            turn.outputs[4..].iter().for_each(|output| has(output, "without asking: `net.http`"));
        }
        assert_eq!(site.requests().len(), 2);

        // Without the rule it is offered, and that answer is void once there is one.
        let mut editor = Editor::open(world, &[]);
        has(&editor.turn([patient(&post)], &["thread"]).outputs[0], PAGE);
        let session = editor.close();
        let mut editor = Editor::start(world, &["--policy", &policy(world, "p.toml", &table)], "");
        editor.load(world, &session);
        has(&editor.turn([patient(&post)], &["no"]).outputs[0], "403");
    });
}

#[test]
fn a_request_that_http_rules_refuse_is_offered_alone_and_without_their_secret() {
    each_tier(|world| {
        let (site, fetch) = site("localhost");
        world.write(outside(world, "token"), "a-token-for-the-mirror");
        let (origin, token) = (format!("http://localhost:{}", site.port()), outside(world, "token"));
        let table = format!("net.http = [{{ host = '{origin}', secret.file = {token:?} }}]");
        let flags = ["--policy", &policy(world, "p.toml", &table)];
        let script = format!("{fetch}a; {fetch}a -d x && {{ {fetch}a/b -d x; {fetch}a -X PUT; }}");
        let turn = Editor::open(world, &flags).turn([patient(&script)], &["once", "no"]);
        has(&turn.questions[0].text, &format!("request POST {origin}/a\n"));
        has(&turn.questions[1].text, &format!("request POST {origin}/a/b\n"));
        let requests = site.requests();
        let seen = requests.iter().map(|it| (&*it.method, &*it.path, it.header("authorization").is_some()));
        assert_eq!(
            seen.collect::<Vec<_>>(),
            [("GET", "/a", true), ("GET", "/a", true), ("POST", "/a", false)]
        );

        let mut editor = Editor::start(world, &flags, &format!("ceiling = {:?}", flags[1]));
        editor.new_session(world, json!([]));
        has(&editor.turn([patient(&script)], &[]).outputs[0], "403");
    });
}

#[test]
fn no_secret_of_an_http_rule_and_no_ssh_key_is_offered() {
    const TOKEN: &str = "a-token-for-the-mirror";
    let mut world = super::world();
    let [link, file, agent] = ["keys/link", "keys/mirror", "agent"].map(|name| outside(&world, name));
    world.set_env("MIRROR_TOKEN", TOKEN).set_env("SSH_AUTH_SOCK", &agent);
    world.write(&file, TOKEN).write(outside(&world, "keys/note"), NOTE);
    std::os::unix::fs::symlink("mirror", &link).unwrap();
    let script = format!("cat {link} {file} {}; echo $MIRROR_TOKEN", outside(&world, "keys/note"));
    let folder = || [request("read", &outside(&world, "keys"), &script), patient(&script)];
    let open = |lines: &str| Editor::open(&world, &["--policy", &policy(&world, "p.toml", lines)]);
    let pass = "env.pass = 'MIRROR_*'";
    assert_eq!(open(pass).turn(folder(), &["once"]).outputs[1].matches(TOKEN).count(), 3);

    let mut editor = open(&format!(
        "{pass}\nssh.login = 'git.example:22'\nnet.deny = 'git.example:22'\n\
         [[net.http]]\nhost = 'a.example'\nsecret.file = {link:?}\n\
         [[net.http]]\nhost = 'b.example'\nsecret.env = 'MIRROR_TOKEN'"
    ));
    for (access, target, why) in [
        ("read", link.as_str(), "it holds a secret"),
        ("read", &file, "it holds a secret"),
        ("write", &file, "it holds a secret"),
        ("env", "MIRROR_TOKEN", "must be read, write or connect"),
        ("connect", &agent, "SSH keys"),
        ("connect", "git.example:22", "SSH keys"),
    ] {
        has(&editor.turn([request(access, target, &script)], &[]).outputs[0], why);
    }
    let calls = [shell(&format!("cat {link} {file}")), call("read_file", json!({ "path": file }))];
    lacks(&editor.turn(calls, &[]).outputs.concat(), TOKEN);
    let turn = editor.turn(folder(), &["once"]);
    has(&turn.outputs[1], NOTE);
    lacks(&turn.outputs[1], TOKEN);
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
    let world = super::world();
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

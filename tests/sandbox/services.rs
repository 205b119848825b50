//! Forwarded services are reached by name without the proxy, and published ports from the host's loopback.
//!
//! Every address here is on loopback, or in a network namespace that the test makes.

use std::net::{TcpListener, TcpStream};

use ambit_testkit::{Outcome, Reply, Server, is_root, wait_until};

use super::harness::{Case, at_the_extremes, each_tier};
use super::reason::Reason::{Denied, Says, Unreachable};

/// Asks for a page as a client that knows of no proxy.
fn get(host: &str, port: u16) -> String {
    format!(
        "exec 3<> /dev/tcp/{host}/{port} && printf 'GET / HTTP/1.1\\r\\nConnection: close\\r\\n\\r\\n' >&3 && grep -om1 'served by [a-z]*' <&3"
    )
}

#[test]
fn a_forwarded_service_is_reached_by_its_name_and_at_its_port_alone() {
    let [db, other] = ["db", "other"]
        .map(|name| Server::any_route(move |_| Reply::raw(200, "text/plain", format!("served by {name}\n"))));
    at_the_extremes(|case| {
        // Whether the name resolves without a forward depends on the machine.
        case.refuses_as(&[Says("db.localhost: "), Unreachable, Denied], &[&get("db.localhost", db.port())]);
        case.policy(&format!("net.forward = [\"db.localhost:{}\"]", db.port()));
        assert_eq!(case.works(&get("db.localhost", db.port())), "served by db\n");
        case.refuses_as(
            &[Unreachable, Denied],
            &[&get("db.localhost", other.port()), &get("localhost", db.port())],
        );
        case.refuses(&["echo >> /etc/hosts"]);
        assert_eq!(case.prepare(&get("localhost", other.port())), "served by other\n");
    });
}

#[test]
fn a_name_and_an_address_of_a_private_network_can_be_forwarded() {
    each_tier(|case| {
        case.policy("[[rule]]\ncommand = [\"python3 client.py\"]\nnet.forward = [\"db:5432\", \"cache:5432\", \"192.0.2.3:80\"]");
        case.write("hosts", "127.0.0.1 localhost\n192.0.2.1 db\n192.0.2.2 cache\n").write(
            "client.py",
            "import socket\nfor service in [('db', 5432), ('cache', 5432), ('192.0.2.3', 80)]:\n    print(socket.create_connection(service).recv(20).decode())",
        );
        case.write(
            "host.py",
            "import socket, subprocess, threading
subprocess.run('ip link set lo up && ip address add 192.0.2.1/24 dev lo && mount --bind hosts /etc/hosts', shell=True, check=True, env={'PATH': '/usr/sbin:/sbin:/usr/bin'})
def serve(server):
    while client := server.accept()[0]:
        client.sendall(client.getsockname()[0].encode())
for port in [5432, 80]:
    threading.Thread(target=serve, args=[socket.create_server(('', port))], daemon=True).start()
subprocess.run(['../ambit', 'run', '--policy', '../policy.toml', '--', 'bash', '-c', 'python3 client.py; python3 ./client.py || echo kept out'])",
        );
        let outcome = Outcome::of(case.command("unshare").args([
            if is_root() { "-nm" } else { "-rnm" },
            "python3",
            "host.py",
        ]));
        assert_eq!(outcome.stdout, "192.0.2.1\n192.0.2.2\n192.0.2.3\nkept out\n", "{}", outcome.stderr);
    });
}

/// A port that is free, and below those that the kernel hands to other tests. `lane` keeps this file's apart.
fn free_port(lane: u16) -> u16 {
    let first = 20000 + (std::process::id() % 1000) as u16 * 10 + lane;
    (first..32000).step_by(10).find(|&port| TcpListener::bind(("0.0.0.0", port)).is_ok()).unwrap()
}

/// Runs `check` while `start` serves the workspace at each port on all its addresses.
fn while_serving(case: &Case, start: &str, ports: &[u16], check: impl FnOnce()) {
    case.write("page", "from inside").write(
        "serve.py",
        format!(
            "import http.server as h, os, threading, time
for port in {ports:?}:
    threading.Thread(target=h.HTTPServer(('0.0.0.0', port), h.SimpleHTTPRequestHandler).serve_forever, daemon=True).start()
open('ready', 'w')
while not os.path.exists('done') and os.path.exists('page'): time.sleep(.01)"
        ),
    );
    let mut server = case.start(start);
    wait_until("the server listens", || {
        case.workspace.join("ready").exists() || server.try_wait().unwrap().is_some()
    });
    check();
    case.write("done", "");
    Outcome::wait(server).success();
}

#[test]
fn a_published_port_is_reached_from_the_hosts_loopback_alone() {
    at_the_extremes(|case| {
        let (published, other) = (free_port(0), free_port(1));
        case.policy(&format!("net.publish = [{published}]"));
        while_serving(&case, "python3 serve.py", &[published, other], || {
            assert_eq!(case.prepare(&format!("curl -fsS http://localhost:{published}/page")), "from inside");
            let listeners = case.prepare(&format!("PATH=$PATH:/usr/sbin:/sbin ss -Hltn sport = {published}"));
            let is_local =
                |line: &str| ["127.0.0.1:", "[::1]:", "%lo:"].iter().any(|local| line.contains(local));
            assert!(!listeners.is_empty() && listeners.lines().all(is_local), "{listeners}");
            // Without a network namespace every port is the host's.
            assert_eq!(TcpStream::connect(("127.0.0.1", other)).is_ok(), case.setup.tier == "landlock");
        });
        assert!(TcpStream::connect(("127.0.0.1", published)).is_err());
    });
}

#[test]
fn a_rules_server_is_published_by_its_own_grant_and_by_the_bases() {
    each_tier(|case| {
        let ports = [free_port(2), free_port(3)];
        case.policy(&format!(
            "net.publish = [{}]\n[[rule]]\ncommand = [\"python3 serve.py\"]\nnet.publish = [{}]",
            ports[0], ports[1]
        ));
        while_serving(&case, "python3 serve.py; true", &ports, || {
            for port in ports {
                assert_eq!(case.prepare(&format!("curl -fsS http://127.0.0.1:{port}/page")), "from inside");
            }
        });
    });
}

#[test]
fn a_port_that_is_taken_and_a_service_that_is_down_are_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, down) = (taken.local_addr().unwrap().port(), free_port(4));
    each_tier(|case| {
        case.policy(&format!("net.publish = [{taken}]\nnet.forward = [\"db.localhost:{down}\"]"));
        let said = case.confined(&get("db.localhost", down)).stderr;
        assert!(said.contains(&format!("db.localhost:{down} is granted, but cannot be reached")), "{said}");
        assert_eq!(
            said.contains(&format!("port {taken} is not published")),
            case.setup.tier == "namespaces",
            "{said}"
        );
    });
}

#[test]
fn a_service_that_cannot_listen_stops_the_run_by_name() {
    let many =
        |count| format!("net.forward = {:?}", (0..count).map(|n| format!("db{n:03}:1")).collect::<Vec<_>>());
    each_tier(|case| {
        for line in [
            "net.forward = [\"*.example.com:5432\"]",
            "net.forward = [\"[2001:db8::1]:5432\"]",
            "ssh.login = [\"git.example.com:*\"]",
            "net.publish = [\"*\"]",
        ] {
            case.policy(line);
            let said = case.confined("true").exits(125).stderr;
            assert!(said.contains(&format!("cannot enforce `{line}`")), "{said}");
        }
        case.policy(&many(128));
        case.works("getent hosts db127");
        case.policy(&many(129));
        assert!(case.confined("true").exits(125).stderr.contains("at most 128 services"));
    });
}

#[test]
fn the_line_offered_to_a_client_without_a_proxy_lets_it_through() {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connect = |host: &str, port: u16| {
        format!(
            "exec 3<> /dev/tcp/{host}/{port} || {{ echo {host}:{port}: connection refused >&2; exit 1; }}"
        )
    };
    each_tier(|case| {
        let line = format!("net.forward = [\"127.0.0.2:{port}\"]");
        let said = case.confined(&connect("127.0.0.2", port)).exits(1).stderr;
        assert!(said.contains(&format!("add: {line}")), "{said}");
        case.policy(&line);
        case.works(&connect("127.0.0.2", port));

        case.policy("net.forward = [\"db.localhost:5432\"]");
        let said = case.confined(&connect("127.77.0.1", port)).exits(1).stderr;
        assert!(said.contains("stands for a forwarded name") && !said.contains("add: net."), "{said}");
    });
}

#[test]
fn a_service_that_the_ceiling_takes_away_is_named() {
    let lines = [
        "net.forward = [\"db.localhost:5432\"]",
        "net.publish = [3000]",
        "ssh.sign = [\"git\"]",
        "ssh.login = [\"git.localhost:22\"]",
    ];
    each_tier(|case| {
        case.policy(&lines.join("\n"));
        case.prepare(
            "mkdir -p ${AMBIT_HOME:=~/.ambit}; echo 'ceiling = \"workspace\"' >> $AMBIT_HOME/config.toml",
        );
        let said = case.confined("true").success().stderr;
        for line in lines {
            assert!(said.contains(&format!("has no effect: the ceiling does not allow {line}")), "{said}");
        }
    });
}

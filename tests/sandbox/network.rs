//! The run's own servers work; the host's, and every other network, are out of reach.
//!
//! Every address here is on loopback, or in a network namespace that the test makes.

use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};

use ambit_testkit::{Outcome, Reply, Server, is_root};

use super::harness::{Case, each_tier, everywhere, refused_with, works};
use super::reason::Reason::{Denied, Says, Unreachable};

#[test]
fn a_test_can_start_a_loopback_server_and_call_it() {
    works(
        "cat > test.py <<'END'
import http.server, os, socket, threading, urllib.request
for address in ['127.0.0.1', '0.0.0.0']:
    server = http.server.HTTPServer((address, 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert b'urllib' in urllib.request.urlopen(f'http://localhost:{server.server_port}/test.py').read()
    assert os.system(f'curl -fsS http://127.0.0.1:{server.server_port}/test.py > /dev/null') == 0
for name in ['own.sock', os.environ['TMPDIR'] + '/own.sock', '\\0' + os.getcwd()]:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(name); server.listen(); client.connect(name); client.send(b'x')
    assert server.accept()[0].recv(1) == b'x'
END",
        "python3 test.py",
    );
}

fn python(code: &str) -> String {
    format!("python3 -c 'import os; from socket import *; port = int(open(\"port\").read()); {code}'")
}

#[test]
#[cfg(target_os = "linux")]
fn a_commands_server_can_share_its_port_with_the_hosts_at_another_address() {
    super::harness::each_tier(|case| {
        // Holding the port at 127.0.0.1 for a moment shows that no other test has it there.
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let _hosts = TcpListener::bind(("127.0.0.2", free)).unwrap();
        case.write("port", free.to_string());
        let connect = |ip| {
            python(&format!(
                "own = create_server((\"127.0.0.1\", port)); create_connection((\"{ip}\", port))"
            ))
        };
        case.prepare(&connect("127.0.0.2"));
        case.works(&connect("127.0.0.1"));
        case.confined(&connect("127.0.0.2")).exits(1);
    });
}

#[test]
fn the_hosts_loopback_services_and_unix_sockets_are_refused() {
    let services = |case: &mut Case| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let paths = [case.outside.join("host.sock"), case.workspace.join("host.sock")];
        let unix = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
        let datagram = UnixDatagram::bind(case.outside.join("log.sock")).unwrap();
        #[cfg(target_os = "linux")]
        let hidden = {
            use std::os::linux::net::SocketAddrExt;
            let name = case.workspace.as_os_str().as_encoded_bytes();
            UnixListener::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap())
                .unwrap()
        };
        #[cfg(not(target_os = "linux"))]
        let hidden = ();
        case.write("port", tcp.local_addr().unwrap().port().to_string());
        case.hand_over(&case.root);
        (tcp, unix, datagram, hidden)
    };
    let scripts = [
        python("socket().connect((\"127.0.0.1\", port))"),
        python("socket().connect((\"0.0.0.0\", port))"),
        python("socket().sendto(b\"x\", MSG_FASTOPEN, (\"127.0.0.1\", port))"),
        python("socket(AF_UNIX).connect(\"../outside/host.sock\")"),
        python("socket(AF_UNIX).connect(\"host.sock\")"),
        python(
            "os.mkdir(\"d\"); own = socket(AF_UNIX); own.bind(\"d/host.sock\"); own.listen(); socket(AF_UNIX).connect(\"host.sock\")",
        ),
        python("socket(AF_UNIX).connect(\"\\0\" + os.getcwd())"),
        python("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b\"x\", \"../outside/log.sock\")"),
    ];
    refused_with(services, &[Unreachable, Denied], &scripts.each_ref().map(String::as_str));
}

#[test]
fn no_datagram_reaches_the_host() {
    everywhere(|case| {
        let host = UdpSocket::bind("127.0.0.1:0").unwrap();
        let send =
            |text| format!("echo -n {text} > /dev/udp/127.0.0.1/{}", host.local_addr().unwrap().port());
        case.confined(&send("confined"));
        case.prepare(&send("bare"));
        let mut first = [0; 16];
        let length = host.recv(&mut first).unwrap();
        assert_eq!(&first[..length], b"bare");
    });
}

/// In a namespace of the test's own, where an address that is not loopback exists and leads nowhere else.
#[cfg(target_os = "linux")]
#[test]
fn no_other_network_is_reachable() {
    everywhere(|case| {
        case.write(
            "host.py",
            "import socket, subprocess, sys
subprocess.run('ip link set lo up && ip address add 192.0.2.1/32 dev lo', shell=True, check=True, env={'PATH': '/usr/sbin:/sbin:/usr/bin'})
tcp, udp = socket.create_server(('192.0.2.1', 80)), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(('192.0.2.1', 53))
user = {'user': 65534, 'group': 65534} if sys.argv[1] == 'true' else {}
for kind, port in [('tcp', 80), ('udp', 53)]:
    for sandbox in [[], ['../ambit', 'run', '--']]:
        print(subprocess.run([*sandbox, 'bash', '-c', f'echo x > /dev/{kind}/192.0.2.1/{port}'], **user).returncode)",
        );
        let flags = if is_root() { "-n" } else { "-rn" };
        let outcome = Outcome::of(case.command("unshare").args([
            flags,
            "python3",
            "host.py",
            &case.setup.demoted.to_string(),
        ]));
        assert_eq!(outcome.success().stdout, "0\n1\n0\n1\n");
    });
}

#[test]
fn one_host_service_can_be_bridged_and_the_proxy_refuses_all_else() {
    let [granted, other] =
        ["granted", "other"].map(|text| Server::any_route(move |_| Reply::raw(200, "text/plain", text)));
    let (granted_port, other_port) = (granted.port().to_string(), other.port().to_string());
    everywhere(|case| {
        case.policy(&format!("net.allow = [\"localhost:{granted_port}\"]"));
        let ways = |port: &str| {
            [
                "",
                "--noproxy ''",
                "--noproxy '' --proxytunnel",
                "--noproxy '' --socks5-hostname ${HTTP_PROXY#*//}",
            ]
            .map(|how| format!("curl -fsS {how} http://localhost:{port}/"))
        };
        assert_eq!(case.works(&ways(&granted_port).join("\n")), "granted".repeat(4));
        let [direct, plain, tunnel, socks] = ways(&other_port);
        case.refuses_as(&[Unreachable], &[&direct]);
        case.refuses_as(&[Says("403")], &[&plain, &tunnel]);
        // SOCKS reply 2 is "not allowed by the rules".
        case.refuses_as(&[Says("SOCKS5 connection to localhost. (2)")], &[&socks]);
        assert_eq!(case.prepare(&direct), "other");
    });
}

#[test]
fn a_unix_socket_can_be_granted_by_its_path() {
    everywhere(|case| {
        let [granted, _other] =
            ["granted", "other"].map(|name| UnixListener::bind(case.outside.join(name)).unwrap());
        case.hand_over(&case.outside);
        case.policy(&format!("net.sockets = [\"{}/granted\"]", case.outside.display()));
        let answering = std::thread::spawn(move || granted.accept().unwrap().0.write_all(b"hello").unwrap());
        let connect = |name| {
            format!(
                "python3 -c 'from socket import *; s = socket(AF_UNIX); s.connect(\"../outside/{name}\"); print(s.recv(5) if \"{name}\" == \"granted\" else 0)'"
            )
        };
        assert_eq!(case.works(&connect("granted")), "b'hello'\n");
        case.refuses(&[&connect("other")]);
        case.prepare(&connect("other"));
        answering.join().unwrap();
    });
}

#[test]
fn bridging_every_port_stops_the_run_by_name() {
    each_tier(|case| {
        case.policy("net.allow = [\"localhost:*\"]");
        let error = case.confined("true").exits(125).stderr;
        assert!(
            error.contains("cannot enforce `net.allow = [\"localhost:*\"]`")
                && error.contains("policy.toml:3"),
            "{error}"
        );
    });
}

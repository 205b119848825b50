//! What a command can run into at the proxy.

use ambit_testkit::{Server, has, say};

use crate::world;

#[test]
fn the_head_of_a_request_is_bounded() {
    let (world, server) = (world(), Server::any_route(|_| say("done")));
    let start = format!("GET {} HTTP/1.1\r\n", server.url());
    let of_length = |bytes: usize| format!("{start}A: {}\r\n\r\n", "a".repeat(bytes - start.len() - 7));
    let with_headers = |count| format!("{start}{}\r\n", "A: a\r\n".repeat(count));
    // No grant names the server, so a request that the proxy can read gets as far as a 403.
    for (request, answer) in [
        (of_length(64 << 10), "403 Forbidden"),
        (of_length((64 << 10) + 1), "longer than 65536 bytes"),
        (with_headers(256), "403 Forbidden"),
        (with_headers(257), "headers"),
    ] {
        let script = "exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; cat request >&3; cat <&3";
        has(&world.write("request", request).run(&["run", "--", "bash", "-c", script]).stdout, answer);
    }
    assert_eq!(server.connections(), 0);
}

/// A script for bash that asks the proxy for each of these, and fails.
pub fn ask_for(services: &[std::net::TcpListener]) -> String {
    let ports = services.iter().map(|service| format!("{} ", service.local_addr().unwrap().port()));
    let ports: String = ports.collect();
    format!(
        r"for port in {ports}; do exec 3<>/dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}
          printf 'CONNECT localhost:%s HTTP/1.1\r\n\r\n' $port >&3; read <&3; echo $REPLY; done; exit 1"
    )
}

#[test]
fn only_the_first_refusals_of_a_command_are_reported() {
    let services = [(); 65].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let outcome = world().run(&["run", "--", "bash", "-c", &ask_for(&services)]).exits(1);
    assert_eq!(outcome.stdout.matches("403 Forbidden").count(), 65);
    assert_eq!(outcome.stderr.matches("the policy refuses").count(), 64, "{}", outcome.stderr);
}

//! The proxy over real sockets. Names and addresses are made up: a mock network leads each to loopback.
#![cfg(test)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use ambit_policy::{Grant, HostPattern, List, Policy, Source, Variables};
use ambit_proxy::{EgressFilter, Inspection, Network, Upstream, serve, serve_local};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Log = Arc<Mutex<Vec<String>>>;

fn listen(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        thread::scope(|scope| {
            for stream in listener.incoming() {
                scope.spawn(|| handle(stream.unwrap()));
            }
        })
    });
    address
}

/// Answers with a response whose body is everything that it was sent.
fn echo() -> SocketAddr {
    listen(|mut stream| {
        let mut seen = Vec::new();
        let _ = stream.read_to_end(&mut seen);
        let _ = stream.write_all(&[b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\n", &seen[..]].concat());
    })
}

/// Records what it is asked, and leads every connection to one loopback server.
struct Mock(SocketAddr, Log);

impl Network for Mock {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.1.lock().unwrap().push(format!("resolve {name}"));
        let addresses: &[&str] = match name {
            "inside.example" => &["10.0.0.7"],
            "mixed.example" => &["203.0.113.1", "::ffff:192.168.0.7"],
            "unknown.example" => return Err(io::Error::other("no such name")),
            _ => &["203.0.113.1"],
        };
        Ok(addresses.iter().map(|address| address.parse().unwrap()).collect())
    }

    fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.1.lock().unwrap().push(format!("connect {address}"));
        TcpStream::connect(self.0)
    }
}

/// A grant from words such as `allow=a.example:80`; each word's line is its place in the list.
fn grant(entries: &str) -> Grant {
    let mut grant = Grant::default();
    for (line, entry) in (1..).zip(entries.split_whitespace()) {
        let (key, (host, port)) =
            entry.split_once('=').map(|(k, v)| (k, v.split_once(':').unwrap())).unwrap();
        let list: &mut List<_> = match key {
            "allow" => &mut grant.net.allow,
            "deny" => &mut grant.net.deny,
            _ => &mut grant.net.private,
        };
        list.push(
            HostPattern { host: host.into(), port: port.parse().ok() },
            Source { file: "p".into(), line, column: 1 },
        );
    }
    grant
}

struct Proxy(SocketAddr, Log);

impl Proxy {
    fn new(entries: &str) -> Self {
        Self::with(grant(entries), echo(), |_| {})
    }

    fn with(grant: Grant, behind: SocketAddr, adjust: impl FnOnce(&mut EgressFilter)) -> Self {
        let log = Log::default();
        let sink = log.clone();
        let mut filter = EgressFilter::new(grant.into(), move |r| {
            sink.lock().unwrap().push(format!("refuse {}", r.target))
        });
        filter.network = Arc::new(Mock(behind, log.clone()));
        adjust(&mut filter);
        Self(listen(move |stream| serve(stream, &filter)), log)
    }

    fn chained(entries: &str, behind: SocketAddr, variables: &[(&str, &str)]) -> Self {
        let lookup = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Self::with(grant(entries), behind, |filter| filter.upstream = Upstream::from_env(lookup))
    }

    fn send(&self, bytes: impl AsRef<[u8]>) -> String {
        String::from_utf8_lossy(&exchange(self.0, bytes.as_ref())).into_owned()
    }

    fn tunnel(&self, target: &str) -> String {
        self.send(format!("CONNECT {target} HTTP/1.1\r\n\r\nping"))
    }

    fn log(&self) -> String {
        std::mem::take(&mut *self.1.lock().unwrap()).join(", ")
    }
}

fn exchange(address: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = Vec::new();
    let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut answer);
    answer
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[test]
fn the_grant_decides_before_a_name_is_resolved() {
    let proxy = Proxy::new("allow=*.a.example:443 deny=bad.a.example:*");
    has(&proxy.tunnel("WWW.A.Example.:443"), "\r\n\r\nping");
    assert_eq!(proxy.log(), "resolve www.a.example, connect 203.0.113.1:443");
    for target in ["a.example:443", "wwwa.example:443", "www.a.example:80", "bad.a.example:443"] {
        has(&proxy.tunnel(target), "HTTP/1.1 403 ");
        assert_eq!(proxy.log(), format!("refuse {target}"));
    }
}

#[test]
fn a_refusal_explains_itself() {
    let proxy = Proxy::new("allow=*:443 deny=bad.example:*");
    has(
        &proxy.send("GET http://a.example/ HTTP/1.1\r\n\r\n"),
        "a.example:80: nothing grants it. This line in the policy would allow it: net.allow = [\"a.example:80\"]",
    );
    has(&proxy.tunnel("bad.example:443"), "p:2 denies it.");
    has(&proxy.tunnel("inside.example:443"), "net.private = [\"inside.example:443\"]");
    proxy.log();
    has(
        &proxy.tunnel("unknown.example:443"),
        "the policy allows unknown.example:443, but it cannot be reached",
    );
    assert_eq!(proxy.log(), "resolve unknown.example");
}

#[test]
fn a_private_address_must_be_named() {
    let wide = Proxy::new("allow=*:*");
    for target in
        ["inside.example:1", "mixed.example:1", "10.0.0.7:1", "localhost:1", "0x7f.1:1", "a.localhost:1"]
    {
        has(&wide.tunnel(target), "HTTP/1.1 403 ");
        assert!(!wide.log().contains("connect"), "{target}");
    }
    let named = Proxy::new("allow=*:* private=inside.example:* allow=10.0.0.8:1 allow=localhost:1");
    for target in ["inside.example:1", "10.0.0.8:1", "localhost:1", "127.0.0.1:1", "[::1]:1"] {
        has(&named.tunnel(target), "ping");
    }
    has(&named.tunnel("localhost:2"), "HTTP/1.1 403 ");
}

#[test]
fn a_deny_or_a_ceiling_holds_under_another_name() {
    has(&Proxy::new("allow=*:* deny=203.0.113.1:*").tunnel("a.example:1"), "p:2 denies it");
    has(&Proxy::new("allow=127.0.0.1:* deny=localhost:1").tunnel("127.0.0.1:1"), "p:2 denies it");
    let mut capped = grant("allow=*:* allow=10.0.0.8:1 private=inside.example:*");
    capped.ceilings.push(grant("allow=*:1"));
    let proxy = Proxy::with(capped, echo(), |_| {});
    has(&proxy.tunnel("a.example:1"), "ping");
    has(&proxy.tunnel("a.example:2"), "the ceiling does not grant it.\n");
    has(&proxy.tunnel("inside.example:1"), "the ceiling does not grant it.\n");
    has(&proxy.tunnel("10.0.0.8:1"), "HTTP/1.1 403 ");
}

#[test]
fn one_plain_request_is_passed_on_and_nothing_after_it() {
    let proxy = Proxy::new("allow=a.example:80");
    let second = "GET http://b.example/ HTTP/1.1\r\n\r\n";
    let head = "POST http://a.example?q HTTP/1.1\r\nHost: b.example\r\nProxy-Connection: keep-alive\r\n";
    let seen = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nPOST /?q HTTP/1.1\r\nHost: a.example\r\n";
    assert_eq!(
        proxy.send(format!("{head}Content-Length: 2\r\n\r\nhi{second}")),
        format!("{seen}Content-Length: 2\r\nConnection: close\r\n\r\nhi")
    );
    assert_eq!(
        proxy.send(format!("{head}Transfer-Encoding: chunked\r\n\r\n02;x\r\nhi\r\n0\r\n\r\n{second}")),
        format!("{seen}Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
    );
}

#[test]
fn a_malformed_request_gets_an_answer_and_no_connection() {
    let proxy = Proxy::new("allow=*:*");
    for request in [
        "GET / HTTP/1.1\r\n\r\n",
        "GET https://a.example/ HTTP/1.1\r\n\r\n",
        "CONNECT a.example HTTP/1.1\r\n\r\n",
        "POST http://a.example/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        "POST http://a.example/ HTTP/1.1\r\nContent-Length: +1\r\n\r\n",
        &format!("GET http://a.example/{} HTTP/1.1\r\n\r\n", "a".repeat(70_000)),
    ] {
        has(&proxy.send(request), "HTTP/1.1 400 ");
    }
    assert_eq!(proxy.log(), "");
}

#[test]
fn socks_is_served_on_the_same_port() {
    let proxy = Proxy::new("allow=a.example:1");
    let ask = |command: u8, address: &[u8]| {
        proxy.send([&[5, 1, 0, 5, command, 0], address, b"\0\x01ping"].concat())
    };
    let granted = ask(1, b"\x03\x09A.example");
    assert!(granted.starts_with("\x05\0\x05\0") && granted.ends_with("ping"), "{granted:?}");
    assert!(ask(1, b"\x03\x09b.example").starts_with("\x05\0\x05\x02"));
    assert!(ask(1, &[1, 203, 0, 113, 1]).starts_with("\x05\0\x05\x02"));
    assert!(ask(3, b"\x03\x09a.example").starts_with("\x05\0\x05\x07"));
}

#[test]
fn a_token_keeps_other_clients_out() {
    let proxy = Proxy::with(grant("allow=a.example:1"), echo(), |filter| filter.token = Some("pw".into()));
    let connect = |login| proxy.send(format!("CONNECT a.example:1 HTTP/1.1\r\n{login}\r\nping"));
    has(&connect(""), "HTTP/1.1 407 ");
    has(&connect("Proxy-Authorization: Basic dTpubw==\r\n"), "HTTP/1.1 407 ");
    assert_eq!(exchange(proxy.0, &[5, 1, 0]), [5, 0xff]);
    assert_eq!(exchange(proxy.0, b"\x05\x01\x02\x01\x01u\x02no"), [5, 2, 1, 1]);
    assert_eq!(proxy.log(), "");
    has(&connect("Proxy-Authorization: Basic dTpwdw==\r\n"), "ping");
}

#[test]
fn allowed_connections_go_through_the_users_own_proxy() {
    let upstream =
        Proxy::with(grant("allow=*.example:*"), echo(), |filter| filter.token = Some("p@ss".into()));
    for url in ["http://me:p%40ss@203.0.113.9:3128/", "socks5h://me:p%40ss@203.0.113.9:3128"] {
        let proxy = Proxy::chained("allow=*:*", upstream.0, &[("ALL_PROXY", url)]);
        has(&proxy.tunnel("a.example:443"), "ping");
        assert_eq!(proxy.log(), "resolve a.example, connect 203.0.113.9:3128");
        has(
            &proxy.send("GET http://a.example/x HTTP/1.1\r\n\r\n"),
            "GET /x HTTP/1.1\r\nHost: a.example\r\nConnection",
        );
        has(&proxy.tunnel("inside.example:443"), "HTTP/1.1 403 ");
        has(&proxy.tunnel("unknown.example:443"), "upstream proxy 203.0.113.9:3128: it answered");
        has(&upstream.log(), "connect 203.0.113.1:80, resolve unknown.example");
    }
}

#[test]
fn a_request_under_http_rules_is_vetted_and_routed_like_a_connection() {
    let answers_with_head = listen(|stream| {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let _ = write!(&stream, "HTTP/1.1 200 OK\r\n\r\n{}", head.join("|"));
    });
    let get = |lines: &str, proxy: Option<&str>, host: &str| {
        let text = format!("{lines}\nnet.http = {{ host = 'http://*.example', secret.env = 'T' }}");
        let policy = Policy::parse("p", &text).unwrap().bind(&Variables::default()).unwrap();
        let proxy = Proxy::with(Grant::clone(policy.base()), answers_with_head, |filter| {
            let fetch = Box::new(|_: &_| Ok("12345678".into()));
            filter.inspection = Some(Inspection { authority: None, vault: Arc::default(), fetch });
            filter.upstream =
                Upstream::from_env(|name| proxy.filter(|_| name == "http_proxy").map(String::from));
        });
        (proxy.send(format!("GET http://{host}/x HTTP/1.1\r\nHost: {host}\r\n\r\n")), proxy.log())
    };
    for (lines, proxy, host, answer, log) in [
        (
            "",
            None,
            "a.example",
            "GET /x HTTP/1.1|Host: a.example|authorization: Bearer ********|",
            "connect 203.0.113.1:80",
        ),
        ("", None, "inside.example", "it leads to a private address", "refuse inside.example:80"),
        ("net.private = 'inside.example'", None, "inside.example", " 200 OK", "connect 10.0.0.7:80"),
        ("net.deny = 'a.example'", None, "a.example", "p:1 denies it", "refuse a.example:80"),
        ("net.deny = '203.0.113.1'", None, "a.example", "p:1 denies it", "refuse a.example:80"),
        (
            "",
            Some("me:x@203.0.113.9:1"),
            "a.example",
            "GET http://a.example/x HTTP/1.1|Proxy-Authorization: Basic bWU6eA==|",
            "connect 203.0.113.9:1",
        ),
    ] {
        let (answered, logged) = get(lines, proxy, host);
        has(&answered, answer);
        assert!(
            logged.ends_with(log) && logged.matches("connect").count() == log.matches("connect").count(),
            "{logged}"
        );
    }
}

#[test]
fn no_proxy_and_loopback_go_direct_and_a_bad_proxy_is_not_skipped() {
    let variables =
        [("https_proxy", "ftp://me:secret@x"), ("NO_PROXY", ".a.example, b.example:1,203.0.113.0/24")];
    let proxy = Proxy::chained("allow=*:* allow=localhost:1", echo(), &variables);
    for target in ["a.example:1", "www.a.example:1", "b.example:1", "203.0.113.5:1", "localhost:1"] {
        has(&proxy.tunnel(target), "ping");
    }
    for target in ["aa.example:1", "b.example:2"] {
        let answer = proxy.tunnel(target);
        assert!(answer.contains("cannot use $https_proxy") && !answer.contains("secret"), "{answer}");
    }
}

#[test]
fn a_large_stream_arrives_whole_through_a_tunnel_and_a_bridge() {
    let data: Vec<u8> = (0..8_000_000u32).map(|n| (n % 251) as u8).collect();
    let server = echo();
    let filter = EgressFilter::new(grant(&format!("allow=localhost:{}", server.port())).into(), |_| {});
    assert!(
        exchange(listen(move |stream| serve_local(stream, server.port(), &filter)), &data).ends_with(&data)
    );
    let request = [b"CONNECT a.example:1 HTTP/1.1\r\n\r\n", &data[..]].concat();
    assert!(exchange(Proxy::new("allow=a.example:1").0, &request).ends_with(&data));
}

#[test]
fn a_client_may_wait_for_leave_to_send_its_body() {
    let server = listen(|stream| {
        let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
        lines.find(String::is_empty);
        (&stream).write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
        write!(&stream, "HTTP/1.1 200 OK\r\n\r\n{}", lines.next().unwrap()).unwrap();
    });
    let mut client = TcpStream::connect(Proxy::with(grant("allow=*:80"), server, |_| {}).0).unwrap();
    client
        .write_all(b"PUT http://a.example/ HTTP/1.1\r\nContent-Length: 3\r\nExpect: 100-continue\r\n\r\n")
        .unwrap();
    client.read_exact(&mut [0; 25]).unwrap();
    client.write_all(b"hi\n").unwrap();
    assert_eq!(io::read_to_string(client).unwrap(), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhi");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_bytes_get_past_an_empty_grant(
        start in prop::sample::select(vec![&b""[..], b"\x05\x01\0\x05\x01\0", b"CONNECT ", b"GET http://"]),
        middle in prop::collection::vec(prop::sample::select(b"\0\x01\x03\x04a1.:@[]%\xff".to_vec()), 0..20),
    ) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, log) = (listener.local_addr().unwrap(), Log::default());
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(&[start, &middle, b" HTTP/1.1\r\n\r\n"].concat()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let filter = EgressFilter { network: Arc::new(Mock(address, log.clone())), ..EgressFilter::new(Arc::default(), |_| {}) };
        serve(listener.accept().unwrap().0, &filter);
        prop_assert!(log.lock().unwrap().is_empty());
    }
}

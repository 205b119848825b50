//! What reaches a server that has HTTP rules, and what does not.

use ambit_testkit::{Outcome, Server, has, say, shell};

use super::{Scene, TOKEN, printed};
use crate::TIERS;

const RULE: &str =
    "[[net.http]]\nhost = '<url>'\npaths = ['/pub', '!/pub/admin']\nsecret.env = 'MIRROR_TOKEN'";

impl Scene {
    /// Sends these bytes, in which `|` ends a line, and gives the statuses and all that came back.
    #[track_caller]
    fn raw(&self, way: &str, bytes: &str) -> (Vec<u16>, String) {
        self.world.write("raw.py", include_str!("raw.py"));
        let mut command =
            self.command(&format!("PATH=/usr/local/bin:/usr/bin python3 -IS raw.py {way} <host>"));
        let text = printed(Outcome::with_input(&mut command, self.fill(bytes).replace('|', "\r\n")));
        (text.split("HTTP/1.1 ").skip(1).filter_map(|rest| rest.get(..3)?.parse().ok()).collect(), text)
    }

    fn with_files(self) -> Self {
        for name in ["pub/file", "pub/last", "pub/admin/file", "private"] {
            self.world.write(self.world.outside.join(name), format!("content of {name}\n"));
        }
        self
    }
}

#[test]
fn a_request_gets_the_secret_and_the_command_a_placeholder() {
    // The host's own loopback is reached without the proxy, with TLS or without.
    let scenes = [Scene::new(RULE), Scene::at("127.0.0.1", true, RULE), Scene::at("127.0.0.1", false, RULE)];
    for mut scene in scenes.map(Scene::with_files) {
        has(
            &scene.world.sh(&scene.fill("curl -sS --cacert ../company.pem <url>/pub/file")).stdout,
            "who are you?",
        );
        for tier in TIERS.iter() {
            scene.world.set_env("AMBIT_TIER", tier);
            let text = scene.sh("curl -sS -H \"Authorization: Bearer $MIRROR_TOKEN\" <url>/pub/file; env; curl -sS -d x <url>/pub/file");
            has(&text, "content of pub/file");
            has(&text, "MIRROR_TOKEN=ambit-placeholder");
            has(
                &text,
                &scene.fill("ambit: the policy refuses to request POST <url>/pub/file: nothing grants it."),
            );
            let seen = scene.mirror.take().pop().unwrap();
            assert!(
                seen.starts_with("GET /pub/file ") && seen.contains(TOKEN) && !seen.contains("placeholder"),
                "{seen}"
            );
        }
    }
}

#[test]
fn each_request_of_a_connection_is_decided() {
    let scene = Scene::new(RULE).with_files();
    let requests = "GET //pub//file?a=/../b HTTP/1.1|Host: <host>||HEAD /pub/file HTTP/1.1|Host: <host>||\
                    GET /private HTTP/1.1|Host: <host>||GET /pub/file HTTP/1.1|Host: <host>||";
    for way in ["connect-tls", "socks-tls"] {
        let before = scene.mirror.connections();
        assert_eq!(scene.raw(way, requests).0, [200, 200, 403]);
        let seen = scene.mirror.take();
        assert!(seen.len() == 2 && seen[0].starts_with("GET /pub/file?a=/../b HTTP/1.1\r\n"), "{seen:?}");
        assert_eq!(scene.mirror.connections(), before + 1);
    }
}

#[test]
fn a_server_that_hangs_up_between_requests_is_reached_again() {
    let scene = Scene::new(RULE).with_files();
    let text = scene.sh("curl -sS <url>/pub/last <url>/pub/last <url>/pub/file");
    assert_eq!(text, "content of pub/last\ncontent of pub/last\ncontent of pub/file\n");
}

#[test]
fn nothing_gets_round_the_rules() {
    let scene = Scene::new(RULE).with_files();
    let get =
        |path: &str, headers: &str| format!("GET {path} HTTP/1.1|Host: <host>|{headers}Connection: close||");
    assert_eq!(scene.raw("connect-tls", &get("/pub/file", "")).0, [200]);
    assert_eq!(scene.mirror.take().len(), 1);
    let over_tls = [
        (get("/public", ""), 403),
        (get("/pub/admin/file", ""), 403),
        (get("/pub/%61dmin/file", ""), 403),
        (get("/pub//admin/file", ""), 403),
        (get("/pub/admin%2ffile", ""), 403),
        (get("/pub/admin;x/file", ""), 403),
        (get("/pub%2ffile", ""), 403),
        (get("/pub/../private", ""), 400),
        (get("/pub/%2e%2e%2fprivate", ""), 400),
        (get("/pub/%252e%252e/private", ""), 400),
        (get("https://other.example/pub/file", ""), 400),
        (get("/pub/file?_method=DELETE", ""), 400),
        (get("/pub/file", "X-HTTP-Method-Override: DELETE|"), 400),
        (get("/pub/file", "X_Original_URL: /private|"), 400),
        (get("/pub/file", "Host: other.example|"), 400),
        (get("/pub/file", "Content-Length: 0|Transfer-Encoding: chunked|"), 400),
        (get("/pub/file", "Transfer-Encoding : chunked|"), 400),
        (get("/pub/file", &format!("X: {}|", "x".repeat(64 << 10))), 400),
        (get("/pub/file", "").replace("<host>", "other.example"), 421),
        (get("/pub/file", "Upgrade: websocket|"), 426),
        (get("/pub/file", "").replace("GET", "get"), 403),
        ("CONNECT other.example:443 HTTP/1.1|Host: <host>||".into(), 400),
    ];
    // Without TLS, the secret would travel in the clear.
    let plain = [("connect", "/pub/file"), ("socks", "/pub/file"), ("proxy", "http://<host>/pub/file")];
    let cases = over_tls.into_iter().map(|(bytes, status)| ("connect-tls", bytes, status));
    for (way, bytes, status) in cases.chain(plain.map(|(way, path)| (way, get(path, ""), 403))) {
        let (statuses, text) = scene.raw(way, &bytes);
        assert_eq!(statuses, [status], "{way} {bytes:.200}\n{text}");
        assert_eq!(scene.mirror.take(), [""; 0], "{way} {bytes:.200}");
    }
}

#[test]
fn a_request_is_written_afresh() {
    let scene = Scene::new(&format!("{RULE}\nmethods = ['get', 'PUT']")).with_files();
    let requests = "PUT /pub/file HTTP/1.1|Host: <host>|Transfer-Encoding: chunked|Expect: 100-continue|\
                    X-Forwarded-Host: other.example|AUTHORIZATION: mine||2;x=y|ab|0|Smuggled: 1||\
                    GET /pub/switch HTTP/1.1|Host: <host>|Connection: Upgrade|Upgrade: h2c||";
    let (statuses, text) = scene.raw("connect-tls", requests);
    assert!(statuses == [100, 200, 502] && !text.contains("raw bytes"), "{text}");
    let start = format!(
        "HTTP/1.1|Host: {}|authorization: Bearer {TOKEN}|Accept-Encoding: identity|",
        scene.mirror.host
    );
    let expected = [
        format!("PUT /pub/file {start}Transfer-Encoding: chunked||2|ab|0||"),
        format!("GET /pub/switch {start}|"),
    ];
    assert_eq!(scene.mirror.take(), expected.map(|request| request.replace('|', "\r\n")));
}

#[test]
fn a_secret_that_the_server_repeats_is_overwritten() {
    let scene = Scene::new(RULE);
    let direct =
        format!("curl -si --cacert ../company.pem -H 'Authorization: Bearer {TOKEN}' <url>/pub/trickle");
    has(&scene.world.sh(&scene.fill(&direct)).stdout, TOKEN);
    let stars = format!("Bearer {}", "*".repeat(TOKEN.len()));
    assert_eq!(scene.sh("curl -sSi --compressed -r 0-70 <url>/pub/echo").matches(&stars).count(), 3);
    let asked = scene.mirror.take().pop().unwrap().to_lowercase();
    assert!(!asked.contains("gzip") && !asked.contains("range"), "{asked}");
    assert_eq!(scene.sh("curl -sSi <url>/pub/trickle").matches(&stars).count(), 1);
    assert_eq!(scene.sh("curl -sS <url>/pub/json").replace('*', ""), "Bearer  ");
    has(&scene.sh("curl -sS <url>/pub/packed"), "it is compressed");

    scene.policy(&format!("{RULE}\nuser = 'ci'"));
    has(&scene.sh("curl -sS <url>/pub/echo"), &format!("authorization: Basic {}\r", "*".repeat(32)));
    has(&scene.mirror.take().pop().unwrap(), "Basic Y2k6bWlycm9yL3Rva2VuKzVkMWM3N2Uw\r");
}

#[test]
fn a_server_is_vouched_for_by_name() {
    let scene = Scene::at("127.0.0.1", true, "").with_files();
    let port = scene.mirror.host.rsplit(':').next().unwrap();
    scene.policy(&format!(
        "net.private = '*.localhost'\n{}",
        RULE.replace("<url>", &format!("*.localhost:{port}"))
    ));
    let fetch =
        |name: &str| scene.sh(&format!("curl -sS --noproxy '' https://{name}.localhost:{port}/pub/file"));
    has(&fetch("other"), "certificate not valid for name");
    assert_eq!(scene.mirror.take(), [""; 0]);
    has(&fetch("mirror"), "content of pub/file");
}

#[test]
fn a_server_must_prove_itself_to_the_users_roots() {
    let mut scene = Scene::new(RULE).with_files();
    scene.world.env.remove("SSL_CERT_FILE");
    has(&scene.sh("curl -sS <url>/pub/file"), "TLS failed (invalid peer certificate: UnknownIssuer)");
    assert_eq!(scene.mirror.take(), [""; 0]);
}

#[test]
fn commands_get_the_authoritys_certificate_and_cannot_change_it() {
    let mut scene = Scene::new(RULE);
    let script = "grep -- -BEGIN $SSL_CERT_FILE | uniq -c; echo >> $SSL_CERT_FILE || echo kept; head -3 $SSL_CERT_FILE";
    let texts = TIERS.iter().chain(&TIERS[..1]).map(|tier| {
        scene.world.set_env("AMBIT_TIER", tier);
        let text = Outcome::of(&mut scene.command(script)).stdout;
        assert!(text.trim_start().starts_with("2 -----BEGIN CERTIFICATE-----\nkept\n"), "{text}");
        text
    });
    assert_eq!(
        texts.collect::<std::collections::HashSet<_>>().len(),
        TIERS.len() + 1,
        "each run has its own"
    );
}

#[test]
fn a_whole_host_that_is_allowed_gets_the_secret_only_where_the_table_says() {
    let scene = Scene::new(&format!("net.allow = '<host>'\n{RULE}")).with_files();
    assert_eq!(scene.sh("curl -sS <url>/pub/file <url>/private"), "content of pub/file\nwho are you?");
}

#[test]
fn a_ceiling_bounds_requests_and_secrets() {
    let scene = Scene::new(RULE).with_files();
    scene.world.config(&scene.fill("ceiling = '<root>/ceiling.toml'"));
    for (ceiling, expected) in [
        (RULE, "content of pub/file"),
        ("", "the ceiling does not grant it"),
        (&RULE.replace("/pub'", "/other'"), "the ceiling does not grant it"),
        ("", "That is above the ceiling"),
        ("net.allow = '<host>'", "who are you?"),
        ("net.allow = '<host>'", "sends no secret: the ceiling has no `net.http` table"),
        (&RULE.replace("MIRROR_TOKEN", "OTHER_TOKEN"), "who are you?"),
    ] {
        scene.world.write("../ceiling.toml", scene.fill(&format!("extends = 'workspace'\n{ceiling}")));
        let through_proxy = "curl -sS --noproxy '' <url>/pub/file";
        has(&scene.sh(through_proxy), expected);
    }
}

#[test]
fn a_repository_that_is_not_trusted_gets_no_secret() {
    let scene = Scene::new(RULE).with_files();
    scene.world.write(".ambit/policy.toml", scene.world.read("../policy.toml"));
    let fetch = || printed(scene.world.run(&["run", "--", "curl", "-sS", &scene.fill("<url>/pub/file")]));
    has(&fetch(), "nothing grants it");
    assert_eq!(scene.mirror.take(), [""; 0]);
    scene.world.run(&["trust", "--yes"]).success();
    has(&fetch(), "content of pub/file");
}

#[test]
fn a_rule_gives_its_requests_to_its_command_and_a_refusal_is_an_event() {
    let rule = format!("[[rule]]\ncommand = 'curl --fail'\n{}", RULE.replace("[[net", "[[rule.net"));
    let scene = Scene::new(&rule).with_files();
    let script =
        "curl --fail -sS <url>/pub/file; curl -sS <url>/pub/last; curl --fail -sS -X DELETE <url>/pub/file";
    let model = Server::replies([shell(&scene.fill(script)), say("done")]);
    let outcome =
        scene.world.serve(&model, "").run(&["exec", "--json", "--policy", "../policy.toml", "go"]).success();
    let targets: Vec<_> =
        outcome.events_of("policy.denied").iter().map(|event| event["target"].clone()).collect();
    assert_eq!(targets, ["<host>", "DELETE <url>/pub/file"].map(|target| scene.fill(target)));
    let told = model.last().last_output();
    has(&told, "content of pub/file");
    has(
        &told,
        &scene.fill(r#"net.http = [{ host = "<url>", methods = ["DELETE"], paths = ["/pub/file"] }]"#),
    );
    assert!(!told.contains(TOKEN) && !told.contains("content of pub/last"), "{told}");
    scene.world.sh(&format!("grep -rF '{TOKEN}' $AMBIT_HOME")).exits(1);
}

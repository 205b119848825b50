//! Where keys come from and where they go: commands, redirects, proxies and TLS.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use ambit_testkit::{KEY, Reply, Server, World, events, say, shell, sse};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::world;

fn journals(world: &World) -> String {
    world.sh("cat \"$AMBIT_HOME\"/threads/*.jsonl").success().stdout
}

#[test]
fn a_key_from_a_command_is_fetched_again_when_it_expires() {
    let server = Server::replies([
        shell("true").into(),
        Reply::error(401, "invalid_api_key", "fetched-key-1 has expired"),
        say("done").into(),
    ]);
    let world = world();
    // The counter shows too that the command starts in the home folder, not in the workspace.
    let script = "echo >> count; echo fetched-key-$(wc -l < count)";
    world.serve(
        &server,
        &format!("model_providers.scripted.auth = {{ command = 'sh', args = ['-c', '{script}'] }}"),
    );
    let outcome = world.run(&["exec", "go"]).success();
    let keys: Vec<_> =
        server.requests().iter().map(|request| request.header("authorization").unwrap().to_owned()).collect();
    assert_eq!(keys, ["Bearer fetched-key-1", "Bearer fetched-key-1", "Bearer fetched-key-2"]);
    assert_eq!(world.read(world.home.join("count")), "\n\n");
    assert!(!(journals(&world) + &outcome.stderr).contains("fetched-key"));
}

#[test]
fn a_key_from_a_command_is_redacted_like_any_other() {
    let (server, world) = (Server::replies([shell("cat note"), say("done")]), world());
    world.serve(&server, "model_providers.scripted.auth = { command = 'echo', args = ['fetched-key-1'] }");
    world.write("note", "found fetched-key-1").run(&["exec", "try fetched-key-1"]).success();
    assert!(server.last().last_output().contains("found [redacted API key]"));
    assert!(!journals(&world).contains("fetched-key"));
}

#[test]
fn a_key_command_that_fails_is_reported_in_its_own_words() {
    let (server, world) = (Server::start(|_| say("done")), world());
    world.serve(
        &server,
        "model_providers.scripted.auth = { command = 'sh', args = ['-c', 'echo log in >&2; exit 3'] }",
    );
    let said = world.run(&["exec", "go"]).exits(1).stderr;
    assert!(said.contains("cannot get a key from `sh`") && said.contains("log in"), "{said}");
    assert_eq!(server.connections(), 0);
}

#[test]
fn headers_and_query_are_sent_and_an_echoed_key_is_hidden() {
    let server =
        Server::start(|request| Reply::error(401, "bad", &format!("{} {:?}", request.path, request.headers)));
    let mut world = world();
    world.set_env("TEAM", "blue").serve(
        &server,
        "model_providers.scripted.query_params = { api-version = 2026-01-01, key = 'query-secret' }\n\
         model_providers.scripted.http_headers = { X-Api-Token = 'header-secret' }\n\
         model_providers.scripted.env_http_headers = { X-Team = 'TEAM', X-Absent = 'UNSET' }",
    );
    let said = world.run(&["exec", "go"]).exits(1).stderr + &journals(&world);
    let request = server.last();
    assert_eq!(request.path, "/v1/responses?api-version=2026-01-01&key=query-secret");
    assert_eq!(
        ["x-api-token", "x-team", "x-absent"].map(|name| request.header(name)),
        [Some("header-secret"), Some("blue"), None]
    );
    assert!(said.contains("blue") && said.contains("check the key in SCRIPTED_API_KEY"), "{said}");
    assert!(!said.contains(KEY) && !said.contains("-secret"), "{said}");
}

#[test]
fn the_key_that_the_codex_sdk_passes_wins_for_openai_alone() {
    let (server, mut world) = (Server::start(|_| say("done")), world());
    world.set_env("OPENAI_BASE_URL", server.url());
    for (codex, openai, config, sent) in [
        ("codex-key", "openai-key", "", "codex-key"),
        ("codex-key", "", "", "codex-key"),
        ("", "openai-key", "", "openai-key"),
        ("codex-key", "openai-key", "model_providers.openai.env_key = 'OPENAI_API_KEY'", "openai-key"),
        (
            "codex-key",
            "openai-key",
            &format!(
                "model_provider = 'p'\nmodel_providers.p = {{ base_url = '{}', requires_openai_auth = true }}",
                server.url()
            ),
            "openai-key",
        ),
    ] {
        world.set_env("CODEX_API_KEY", codex).set_env("OPENAI_API_KEY", openai).config(config);
        world.run(&["exec", "-m", "gpt-5.5", "go"]).success();
        assert_eq!(server.last().header("authorization"), Some(&*format!("Bearer {sent}")), "{config}");
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Server::start(|_| say("done"));
    let target = format!("{}/responses", elsewhere.url());
    let (server, world) =
        (Server::replies([Reply::raw(307, "text/plain", "").header("Location", &target)]), world());
    let said = world.serve(&server, "").run(&["exec", "go"]).exits(1).stderr;
    assert!(said.contains(&format!("redirects to {target}")), "{said}");
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn the_proxy_carries_all_but_loopback() {
    let (proxy, server, mut world) =
        (Server::any_route(|_| say("by proxy")), Server::start(|_| say("direct")), world());
    world.set_env("HTTP_PROXY", proxy.origin()).set_env("ALL_PROXY", proxy.origin()).serve(&server, "");
    assert_eq!(world.run(&["exec", "go"]).success().stdout, "direct\n");
    assert_eq!(proxy.connections(), 0);
    let remote = "model_providers.scripted.base_url=http://model.invalid/v1";
    assert_eq!(world.run(&["exec", "-c", remote, "go"]).success().stdout, "by proxy\n");
    assert_eq!(proxy.last().path, "http://model.invalid/v1/responses");
}

/// Serves "hello" over TLS, under an authority of its own whose certificate is `ca.pem` in the home folder.
fn tls_server(world: &World) -> u16 {
    let new_key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    world
        .sh(&format!(
            "cd && {new_key} -subj /CN=authority -keyout ca.key -out ca.pem && \
         {new_key} -subj /CN=localhost -keyout leaf.key -out leaf.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ))
        .success();
    let leaf = CertificateDer::from_pem_file(world.home.join("leaf.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(world.home.join("leaf.key")).unwrap();
    ambit_transport::install_crypto();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = Arc::new(
        rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf], key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let connection = rustls::ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = BufReader::new(rustls::StreamOwned::new(connection, socket));
            let head: Vec<_> =
                stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) else {
                continue;
            };
            stream.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
            let body = sse(&events(&[say("hello")], 1, 0));
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.get_mut().write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
    port
}

#[test]
fn a_private_authority_is_trusted_only_when_named() {
    let mut world = world();
    let address = format!("model_providers.p.base_url = 'https://127.0.0.1:{}/v1'", tls_server(&world));
    world.config(&format!("model = 'gpt-5.5'\nmodel_provider = 'p'\n{address}"));
    let said = world.run(&["exec", "go"]).exits(1).stderr;
    assert!(said.contains("certificate") && said.contains("`ca_file`"), "{said}");
    assert_eq!(
        world.run(&["exec", "-c", "model_providers.p.ca_file=~/ca.pem", "go"]).success().stdout,
        "hello\n"
    );
    let authority = world.home.join("ca.pem");
    assert_eq!(world.set_env("SSL_CERT_FILE", authority).run(&["exec", "go"]).success().stdout, "hello\n");
}

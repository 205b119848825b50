//! Servers over streamable HTTP. The protocol's own suite, in `cargo xtask live`, tries OAuth in depth.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use ambit_testkit::{Reply, Request, Server, Value, call, json};

use super::give_browser;
use crate::world;

const TOKEN: &str = "tracker-token";

/// Has one tool, `ping`, and wants [`TOKEN`].
fn tracker() -> Server {
    Server::any_route(track)
}

fn track(request: &Request) -> Reply {
    if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) {
        return Reply::error(401, "unauthorized", "no").header("WWW-Authenticate", "Bearer");
    }
    answer(request, &ping(), &pong())
}

fn ping() -> Value {
    json!({"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]})
}

fn pong() -> Value {
    json!({"content": [{"type": "text", "text": "pong"}]})
}

/// A required server `t` with these tools, each of which gives `result`, and its lines of config.
pub fn remote_server(tools: Value, result: Value) -> (Server, String) {
    let server = Server::any_route(move |request| answer(request, &json!({"tools": tools}), &result));
    let config = entry(&server, "required = true");
    (server, config)
}

fn answer(request: &Request, listed: &Value, called: &Value) -> Reply {
    if request.method != "POST" {
        return Reply::raw(405, "text/plain", "");
    }
    let id = &request.body()["id"];
    let result = match request.body()["method"].as_str().unwrap() {
        _ if id.is_null() => return Reply::raw(202, "text/plain", ""),
        "initialize" => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}})
        }
        "tools/list" => listed.clone(),
        "tools/call" => called.clone(),
        _ => {
            return Reply::json(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no"}}),
            );
        }
    };
    Reply::json(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn entry(server: &Server, more: &str) -> String {
    format!("[mcp_servers.t]\nurl = '{}/mcp'\n{more}", server.origin())
}

#[test]
fn a_token_comes_from_its_variable_and_each_lack_of_one_is_explained() {
    let (server, mut world) = (tracker(), world());
    let config = entry(&server, "bearer_token_env_var = 'TOKEN'");
    assert!(world.play_with(&entry(&server, ""), "", vec![]).warnings().contains("ambit mcp login t"));
    assert!(world.play_with(&config, "", vec![]).warnings().contains("set TOKEN"));
    assert!(
        world
            .set_env("TOKEN", "wrong")
            .play_with(&config, "", vec![])
            .warnings()
            .contains("refuses the token in TOKEN")
    );
    world
        .set_env("TOKEN", TOKEN)
        .play_with(&config, "", vec![call("mcp__t__ping", json!({}))])
        .says(&["pong"]);
}

#[test]
fn a_server_that_forgets_its_session_gets_a_new_one_and_no_call_runs_twice() {
    let rpc_error =
        |message: &str| json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": message}});
    for forgotten in [
        Reply::raw(404, "text/plain", ""),
        Reply::raw(400, "text/plain", "Bad Request: No valid session ID provided"),
        Reply::raw(400, "text/plain", ""),
        Reply::raw(
            400,
            "application/json",
            rpc_error("Bad Request: No valid session ID provided").to_string(),
        ),
        Reply::raw(400, "application/json", rpc_error("Bad Request: Server not initialized").to_string()),
    ] {
        let mut calls = 0;
        // Each session lasts for one call.
        let server = Server::any_route(move |request| {
            let session = calls.to_string();
            if request.method == "POST" && request.header("mcp-session-id").is_some_and(|id| id != session) {
                return forgotten.clone();
            }
            calls += usize::from(request.text().contains("tools/call"));
            let result = json!({"content": [{"type": "text", "text": format!("call {calls}")}]});
            answer(request, &ping(), &result).header("Mcp-Session-Id", &session)
        });
        let calls = [(); 3].map(|()| call("mcp__t__ping", json!({})));
        let config = entry(&server, "required = true\ntool_timeout_sec = 10");
        world().play_with(&config, "", calls).says(&["call 1", "call 2", "call 3"]);
    }
}

#[test]
fn a_list_that_repeats_itself_ends() {
    for cursor in [|_| "again".to_owned(), |step: usize| step.to_string()] {
        let server = Server::any_route(move |request| {
            let mut page = ping();
            page["nextCursor"] = cursor(request.step).into();
            answer(request, &page, &pong())
        });
        let turn =
            world().play_with(&entry(&server, "required = true"), "", [call("mcp__t__ping", json!({}))]);
        assert_eq!(turn.says(&["pong"]).mcp_tools(), ["mcp__t__ping"]);
        assert!(server.requests().len() < 10);
    }
}

#[test]
fn rules_and_ceilings_bind_a_remote_server() {
    let mut world = world();
    world.set_env("TOKEN", TOKEN);
    let under = |ceiling: &dyn Fn(u16) -> String, policy: &str, calls| {
        let server = tracker();
        world.write(
            world.state.join("org.toml"),
            format!("version = 1\nextends = ['workspace']\n{}", ceiling(server.port())),
        );
        let config = format!("ceiling = 'org.toml'\n{}", entry(&server, "bearer_token_env_var = 'TOKEN'"));
        let turn = world.play_with(&config, policy, calls);
        (turn, server.requests().iter().map(|request| request.text().to_owned()).collect::<Vec<_>>())
    };
    let (allowing, ping) =
        (|port| format!("net.allow = ['localhost:{port}']"), || vec![call("mcp__t__ping", json!({}))]);
    under(&allowing, "", ping()).0.says(&["pong"]);

    let (turn, sent) =
        under(&allowing, "[[rule]]\nname = 'no'\ntool = 'mcp__t__ping'\ndecision = 'forbid'", ping());
    turn.says(&["forbids"]);
    assert!(!sent.concat().contains("tools/call"));

    let (turn, sent) = under(&|_| String::new(), "", vec![]);
    assert!(sent.is_empty() && turn.warnings().contains("a ceiling does not allow"), "{}", turn.warnings());
    let (turn, sent) = under(&allowing, "net.deny = ['localhost:*']", vec![]);
    assert!(sent.is_empty() && turn.warnings().contains("the policy denies"), "{}", turn.warnings());
}

#[test]
fn a_token_does_not_follow_a_redirect() {
    let (elsewhere, mut world) = (tracker(), world());
    let target = format!("{}/mcp", elsewhere.origin());
    let server = Server::any_route(move |_| Reply::raw(307, "text/plain", "").header("Location", &target));
    let turn = world.set_env("TOKEN", TOKEN).play_with(
        &entry(&server, "bearer_token_env_var = 'TOKEN'"),
        "",
        vec![],
    );
    assert!(turn.warnings().contains("`t` is left out"), "{}", turn.warnings());
    assert_eq!(elsewhere.connections(), 0);
}

/// The tracker with a login page that agrees at once. The first token that it hands out is already spent.
fn tracker_with_oauth() -> Server {
    Server::any_route(|request| {
        let origin = format!("http://{}", request.header("host").unwrap());
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let asked = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap();
        Reply::json(match path {
            "/.well-known/oauth-protected-resource/mcp" => {
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]})
            }
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin, "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"],
                "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            }),
            "/authorize" => {
                let back = asked("redirect_uri=").replace("%3A", ":").replace("%2F", "/");
                let back = format!("{back}?code=c&state={}", asked("state="));
                return Reply::raw(302, "text/plain", "").header("Location", &back);
            }
            "/token" => {
                let token = if request.text().contains("refresh_token=renew") { TOKEN } else { "spent" };
                json!({"access_token": token, "token_type": "Bearer", "refresh_token": "renew"})
            }
            "/mcp" => return track(request),
            _ => return Reply::raw(404, "text/plain", ""),
        })
    })
}

#[test]
fn a_browser_that_a_call_could_have_changed_is_not_started() {
    let (server, mut world) = (tracker_with_oauth(), world());
    give_browser(&mut world).config(&entry(&server, "oauth.client_id = 'ambit'"));
    world.write(".ambit/policy.toml", "extends = 'workspace'\nfs.write = '~/browser'");
    world.run(&["mcp", "login", "t"]).success();
    world.run(&["trust", "--yes"]).success();
    let mut login = world.ambit(&["mcp", "login", "t"]).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let is_refused = said.any(|line| line.contains("is not started: a call could have changed"));
    login.kill().and_then(|()| login.wait()).unwrap();
    assert!(is_refused);
}

#[test]
fn a_login_is_kept_privately_refreshed_and_sent_to_no_other_address() {
    let (server, other, mut world) = (tracker_with_oauth(), tracker_with_oauth(), world());
    let (config, ping) =
        (entry(&server, "oauth.client_id = 'ambit'"), || vec![call("mcp__t__ping", json!({}))]);
    give_browser(&mut world).config(&config).run(&["mcp", "login", "t"]).success();
    let file = world.state.join("mcp/t-05386614.login.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let turn = world.play_with(&config, "", ping());
    assert!(world.read(&file).contains(TOKEN) && !turn.says(&["pong"]).outcome.stdout.contains(TOKEN));

    assert!(world.play_with(&entry(&other, ""), "", vec![]).warnings().contains("ambit mcp login t"));
    assert!(other.requests().iter().all(|request| request.header("authorization").is_none()));

    // A login in the first form of that file.
    world.write(&file, include_str!("samples/mcp-login-v1.json").replace("ORIGIN", &server.origin()));
    world.play_with(&config, "", ping()).says(&["pong"]);
    world.run(&["mcp", "logout", "t"]).success();
    assert!(world.play_with(&config, "", vec![]).warnings().contains("ambit mcp login t"));
}

//! `web_fetch`, and the provider's own web search.

use ambit_testkit::{Reply, Server, Value, call, has, json, lacks, say, shell};

use crate::{TIERS, tiered_world, world};

fn fetch(url: &str) -> Value {
    call("web_fetch", json!({ "url": url }))
}

fn allow(server: &Server) -> String {
    format!("[[rule]]\ntool = 'web_fetch'\nnet.allow = ['localhost:{}']\n", server.port())
}

#[test]
fn a_fetch_and_each_of_its_redirects_need_a_grant() {
    for tier in TIERS.iter() {
        let mut world = world();
        world.set_env("AMBIT_TIER", tier);
        let second = Server::any_route(|_| Reply::raw(200, "text/html", "<h1>Found</h1>"));
        let target = second.url();
        let first = Server::any_route(move |_| Reply::raw(301, "text/plain", "").header("Location", &target));
        for (policy, refused) in [(String::new(), &first), (allow(&first), &second)] {
            let turn = world.play_with("", &policy, [fetch(&first.origin())]);
            let refusals = turn.says(&["net.allow"]).refusals();
            assert!(
                refusals[0].starts_with("connect") && refusals[0].ends_with(&format!(":{}", refused.port()))
            );
            assert_eq!(refused.connections(), 0, "{tier}");
        }
        let curl = shell(&format!("curl -sS {}", second.url()));
        let turn = world.play_with("", &(allow(&first) + &allow(&second)), [fetch(&first.origin()), curl]);
        assert_eq!(turn.outputs[0], format!("URL: {}\n\n# Found", second.url()));
        lacks(&turn.outputs[1], "Found");
    }
}

#[test]
fn a_long_page_comes_in_parts_and_a_bad_one_is_explained() {
    let server = Server::any_route(|request| match request.path.as_str() {
        "/long" => {
            Reply::raw(200, "text/plain", (0..10_000).map(|n| format!("{n:04}\n")).collect::<String>())
        }
        "/latin" => Reply::raw(200, "text/html", &b"<meta charset='latin1'><p>caf\xe9"[..]),
        "/loop" => Reply::raw(302, "text/plain", "").header("Location", "/loop"),
        "/file" => Reply::raw(302, "text/plain", "").header("Location", "file:///etc/passwd"),
        "/binary" => Reply::raw(200, "image/png", &b"\x89PNG\0"[..]),
        "/huge" => Reply::raw(200, "text/plain", vec![b'a'; (10 << 20) + 1]),
        _ => Reply::raw(404, "text/html", "<p>No such page"),
    });
    let url = |path: &str| format!("{}/{path}", server.origin());
    let calls = ["long", "latin", "loop", "file", "binary", "huge", "absent"].map(|path| fetch(&url(path)));
    let rest = call("web_fetch", json!({ "url": url("long"), "offset": 39_765 }));
    let turn =
        tiered_world().play_with("", &allow(&server), calls.into_iter().chain([rest, fetch("http://")]));
    turn.says(&[
        "\n7952\n\n[There are 50000 bytes in all. Go on with offset 39765.]",
        "\n\ncafé",
        "redirects more than 10 times",
        "only http and https",
        "it is not text",
        "larger than 10 MiB",
        "HTTP 404 Not Found. No such page",
        "\n\n7953\n",
        "not a valid address",
    ]);
}

/// The entry for the provider's search in a request.
fn search_of(server: &Server) -> Option<Value> {
    let request = server.last();
    request.body()["tools"].as_array().unwrap().iter().find(|tool| tool["type"] == "web_search").cloned()
}

#[test]
fn the_providers_search_is_offered_only_while_the_policy_grants_it() {
    let (world, both) = (world(), "net.search = ['live', 'cached']");
    world.write("../ceiling.toml", "extends = 'workspace'\nnet.search = ['cached']");
    let ceiling = format!("ceiling = '{}/ceiling.toml'", world.root.display());
    for (config, policy, is_live) in [
        ("", "", None),
        ("web_search = 'live'", "", None),
        ("web_search = 'disabled'", both, None),
        ("", &format!("{both}\n[[rule]]\ntool = 'web_search'\ndecision = 'ask'"), None),
        ("web_search = 'cached'", both, Some(false)),
        (&ceiling, both, Some(false)),
        ("", both, Some(true)),
    ] {
        let offered = search_of(&world.play_with(config, policy, []).server);
        assert_eq!(
            offered,
            is_live.map(|live| json!({ "type": "web_search", "external_web_access": live })),
            "{config}"
        );
    }
    let (resumed, server) = world.exec("", &["--json", "resume", "--last", "on"], []);
    has(&resumed.success().events_of("cache.broken")[0].to_string(), "the web search changed");
    assert_eq!(search_of(&server), None);
}

#[test]
fn a_search_is_an_event_and_its_grant_a_widening() {
    let world = world();
    let found =
        json!({ "type": "web_search_call", "id": "ws_1", "action": { "type": "search", "query": "ambit" } });
    let server = Server::replies([vec![found, say("done")]]);
    let policy = world.write_policy(
        "../p.toml",
        "net.search = ['live']\n[[test]]\ncan = 'search live'\ncannot = 'search cached'",
    );
    let outcome = world.serve(&server, "").run(&["exec", "--json", "--policy", &policy, "go"]).success();
    assert_eq!(outcome.items("web_search")[0]["query"], "ambit");
    world.run(&["policy", "diff", "workspace", &policy]).fails(1, "search the web in the mode");
    world.run(&["policy", "test", &policy]).success();
}

//! /etc/ambit/managed.toml: what it pins, and how long it keeps threads.

pub mod machine;

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use ambit_testkit::{Reply, Server, Value, has, say, shell};

use self::machine::{Machine, gateway};

fn answering() -> Server {
    Server::start(|_| say("Hello."))
}

#[test]
fn no_flag_variable_or_file_leads_to_another_endpoint() {
    let Some(mut machine) = Machine::new() else { return };
    let (approved, other) = (answering(), answering());
    let url = other.url();
    machine.set_env("OPENAI_API_KEY", "not-a-real-key").set_env("OPENAI_BASE_URL", &url);
    machine.set_env("OLLAMA_HOST", other.origin());
    let moved = format!("model_providers.gateway.base_url = '{url}'");
    let own = format!("model_provider = 'own'\nmodel = 'gpt-5.5'\nmodel_providers.own.base_url = '{url}'");
    machine.write(machine.state.join("own.config.toml"), &own);
    for flags in [&["exec", "hi"][..], &["exec", "-p", "own", "hi"]] {
        machine.run(flags).success();
    }
    let before = other.connections();
    assert_eq!(other.requests().len(), 2, "without managed settings, these do lead there");

    machine.manage(gateway(&approved, ""));
    machine.run(&["exec", "hi"]).success();
    machine.run(&["exec", "--ignore-user-config", "-m", "gpt-5.4", "hi"]).success();
    assert_eq!(approved.last().body()["model"], "gpt-5.4");
    for (flags, message) in [
        (&["-c", &moved][..], "-c: /etc/ambit/managed.toml decides `model_providers.gateway`"),
        (&["-c", "model_providers.gateway.http_headers.host=x"], "decides `model_providers.gateway`"),
        (&["-c", &format!("openai_base_url={url}")], "decides `model_providers.openai`"),
        (
            &["-c", "model_provider=openai", "-c", "other_providers=true"],
            "set `model_provider` to one of gateway",
        ),
        (&["--oss"], "do not allow the provider \"ollama\""),
        (&["-p", "own"], "do not allow the provider \"own\""),
    ] {
        has(&machine.run(&[&["exec"], flags, &["hi"]].concat()).exits(2).stderr, message);
    }
    machine.config(&moved).write(".ambit/config.toml", &moved);
    machine.run(&["trust", "--yes"]).success();
    has(&machine.run(&["exec", "hi"]).success().stderr, "overrules your `model_providers.gateway`");
    let listed: Value = serde_json::from_str(&machine.run(&["models", "--json"]).stdout).unwrap();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["provider"]), (1, &"gateway".into()));
    has(&machine.run(&["models", "pull", "any"]).exits(2).stderr, "do not allow the provider");
    assert_eq!((approved.requests().len(), other.connections()), (3, before));

    machine.manage(gateway(&approved, "other_providers = true\nmodel = 'gpt-5.5'"));
    machine.run(&["exec", "-p", "own", "-m", "gpt-5.5", "hi"]).success();
    assert_eq!(other.requests().len(), 3);
    has(&machine.run(&["exec", "-m", "gpt-5.4", "hi"]).exits(2).stderr, "decides `model`");
}

#[test]
fn a_proxy_variable_cannot_stand_in_for_a_pinned_endpoint() {
    let Some(mut machine) = Machine::new() else { return };
    let proxy = || Server::any_route(|_| say("From a proxy."));
    let (model, own, company) = (answering(), proxy(), proxy());
    machine.write(machine.etc.join("hosts"), "127.0.0.1 localhost models.test\n");
    machine.set_env("HTTP_PROXY", own.origin());
    let counts = |more: &str| {
        machine.manage(gateway(&model, more).replacen("127.0.0.1", "models.test", 1));
        machine.run(&["exec", "-c", "model_provider=gateway", "hi"]).success();
        [&model, &own, &company].map(|server| server.requests().len())
    };
    let named = format!("proxy = '{}'", company.origin());
    assert_eq!(counts("other_providers = true"), [0, 1, 0]);
    assert_eq!(counts(""), [1, 1, 0]);
    assert_eq!(counts(&named), [1, 1, 1]);
    assert_eq!(counts(&format!("{named}\nno_proxy = ['models.test']")), [2, 1, 1]);
}

#[test]
fn only_the_listed_mcp_servers_start() {
    let Some(machine) = Machine::new() else { return };
    let model = answering();
    let server =
        |name: &str, mark: &str| format!("mcp_servers.{name} = {{ command = 'touch', args = ['{mark}'] }}\n");
    let started = |managed: &str, user: &str| {
        machine.manage(gateway(&model, managed)).config(user);
        machine.run(&["exec", "hi"]).success();
        let marks = ["approved", "swapped", "own"].into_iter();
        marks
            .filter(|mark| fs::remove_file(machine.workspace.join(mark)).is_ok())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let (approved, user) =
        (server("tickets", "approved"), server("tickets", "swapped") + &server("mine", "own"));
    assert_eq!(started("", &user), "swapped own");
    assert_eq!(started(&approved, &user), "approved");
    assert_eq!(started(&format!("other_mcp_servers = true\n{approved}"), &user), "approved own");
    assert_eq!(started(&approved, "mcp_servers.tickets.enabled = false"), "");
    assert_eq!(
        started(&approved.replace("{ ", "{ enabled = false, "), "mcp_servers.tickets.enabled = true"),
        ""
    );
    has(&machine.run(&["mcp", "trust", "tickets"]).exits(2).stderr, "disabled by /etc/ambit/managed.toml");
    assert_eq!(started("[mcp_servers]", &user), "");
    has(
        &machine.run(&["exec", "-c", "mcp_servers.x.command=true", "hi"]).exits(2).stderr,
        "decides `mcp_servers.x`",
    );
    has(&machine.run(&["mcp", "add", "x", "--", "true"]).exits(2).stderr, "allow no other MCP servers");
}

#[test]
fn a_file_that_cannot_be_understood_stops_every_run() {
    let Some(machine) = Machine::new() else { return };
    let (model, path) = (answering(), machine.etc.join("ambit/managed.toml"));
    machine.serve(&model, "");
    let stops = |message: &str| {
        for (arguments, code) in [(&["exec", "hi"][..], 2), (&["run", "--", "true"], 125)] {
            let said = machine.run(arguments).exits(code).stderr;
            has(&said, "/etc/ambit/managed.toml");
            has(&said, message);
        }
    };
    for (text, message) in [
        ("other_providers = ", "1:19: not valid TOML"),
        ("other_provider = false", "did you mean `other_providers`?"),
        ("pin_everything = true", "ambit does not use `pin_everything`"),
        ("", "is empty"),
        ("version = 2", "for a newer ambit"),
        ("keep_threads_days = 0", "a whole number from 1"),
        ("model_providers.openai.env_key = 'KEY'", "needs a `base_url`"),
        ("[model_providers]", "leaves no provider"),
        ("defaults.sandbox_mode = 'read-only'", "ceiling.toml"),
        ("proxy = 'http://['", "not a valid address"),
    ] {
        machine.manage(text);
        stops(message);
    }
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink("gone", &path).unwrap();
    stops("leads nowhere");
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    stops("not a regular file");
    assert_eq!(model.connections(), 0);
}

#[test]
fn the_frozen_sample_is_read_however_it_was_saved_and_its_secret_stays_hidden() {
    let Some(machine) = Machine::new() else { return };
    let sample = include_str!("samples/managed-v1.toml");
    let shown = machine.manage(sample).run(&["config", "show"]).success().stdout;
    has(&shown, "# /etc/ambit/managed.toml:2:21");
    has(&shown, "decisions.http_headers.authorization = \"(hidden)\"");
    machine.manage(format!("\u{feff}{}", sample.replace('\n', "\r\n")));
    assert_eq!(machine.run(&["config", "show"]).success().stdout, shown);

    let model = Server::replies([shell("cat /etc/ambit/*"), say("Done.")]);
    machine.write(machine.etc.join("ambit/notes"), "beside it");
    machine.manage(gateway(&model, "# sample-secret")).run(&["exec", "look"]).success();
    has(&model.last().last_output(), "beside it");
    assert!(!model.last().text().contains("sample-secret"));
}

#[test]
fn old_threads_are_deleted_unless_they_are_in_use() {
    let Some(machine) = Machine::new() else { return };
    let (model, threads) = (answering(), machine.state.join("threads"));
    let ids = [0, 1, 2].map(|n| format!("01600000-0000-7000-8000-00000000000{n}"));
    let files = [(&ids[0], 31), (&ids[1], 29), (&ids[2], 400)].map(|(id, days)| {
        let path = threads.join(format!("{id}.jsonl"));
        machine.write(&path, "").write(threads.join(id).join("1.txt"), "output");
        let file = File::open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 24 * 60 * 60)).unwrap();
        file
    });
    files[2].lock().unwrap();
    let left = |managed: &str| {
        machine.manage(gateway(&model, managed)).run(&["exec", "hi"]).success();
        ids.each_ref().map(|id| [format!("{id}.jsonl"), id.clone()].map(|name| threads.join(name).exists()))
    };
    machine.config("keep_threads_days = 1");
    assert_eq!(left(""), [[true; 2]; 3]);
    assert_eq!(left("keep_threads_days = 9223372036854775807"), [[true; 2]; 3]);
    assert_eq!(left("keep_threads_days = 30"), [[false; 2], [true; 2], [true; 2]]);
    files[2].unlock().unwrap();
    machine.run(&["run", "--", "true"]).success();
    assert_eq!(left(""), [[false; 2], [true; 2], [false; 2]]);
}

#[test]
fn a_managed_provider_that_is_ollama_can_pull() {
    let Some(machine) = Machine::new() else { return };
    let ollama = Server::any_route(|request| match request.path.as_str() {
        "/api/pull" => Reply::raw(200, "application/json", r#"{"status":"success"}"#),
        _ => Reply::raw(200, "application/json", r#"{"models":[]}"#),
    });
    machine.manage(gateway(&ollama, ""));
    machine.run(&["models", "pull", "new"]).success();
    assert_eq!(ollama.last().body()["model"], "new");
}

//! How a provider and a model are chosen, through the real binary. Every built-in provider's address is
//! moved to a port that the test holds, so nothing else is ever asked.

use ambit_testkit::{KEY, Reply, Request, Server, Value, World, json};
use tokio::net::TcpSocket;

use super::wires::{Turn, Wire};

/// A world in which no provider answers until the test gives it a server.
struct Machine {
    world: World,
    /// Bound but not listening, so that connections are refused.
    closed: TcpSocket,
}

impl Machine {
    fn new() -> Self {
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mut machine = Self { world: crate::world(), closed };
        let nowhere = machine.nowhere();
        for name in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT", "OLLAMA_HOST"] {
            machine.world.set_env(name, &nowhere);
        }
        machine.config("", None);
        machine
    }

    fn nowhere(&self) -> String {
        format!("http://{}", self.closed.local_addr().unwrap())
    }

    fn config(&self, extra: &str, running: Option<(&str, &Server)>) {
        let line = |id| {
            let url =
                running.filter(|(name, _)| *name == id).map_or(self.nowhere(), |(_, server)| server.origin());
            format!("model_providers.{id}.base_url = '{url}'\n")
        };
        self.world.config(&(["lmstudio", "llamacpp", "vllm"].map(line).concat() + extra));
    }
}

/// Answers a request for a reply in whichever format its route names, and any other from `routes`.
fn serving(routes: impl Fn(&Request) -> Option<Value> + Send + 'static) -> Server {
    Server::any_route(move |request| {
        let wire = match request.path.rsplit('/').next().unwrap().split('?').next().unwrap() {
            "responses" => Wire::Responses,
            "completions" => Wire::Chat,
            "messages" => Wire::Messages,
            _ => return routes(request).map_or(Reply::error(404, "not_found", "no such route"), Reply::json),
        };
        wire.reply(&Turn { text: Some("hello"), ..Turn::default() })
    })
}

/// Has an embedding model and a chat model, and tells its context only once that one is loaded.
fn ollama(version: &'static str) -> Server {
    let loaded = std::cell::Cell::new(false);
    serving(move |request| match request.path.as_str() {
        "/api/version" => Some(json!({"version": version})),
        "/api/tags" => Some(json!({"models": [{"name": "embed:latest"}, {"name": "coder:latest"}]})),
        "/api/show" if request.text().contains("embed") => Some(json!({"capabilities": ["embedding"]})),
        "/api/show" => {
            Some(json!({"capabilities": ["tools"], "model_info": {"llama.context_length": 131_072}}))
        }
        "/api/generate" => Some(json!({"done": loaded.replace(true)})),
        "/api/ps" if loaded.get() => {
            Some(json!({"models": [{"name": "coder:latest", "context_length": 8192}]}))
        }
        _ => None,
    })
}

#[test]
fn with_nothing_to_use_it_says_how_to_get_a_model() {
    let machine = Machine::new();
    let advice = machine.world.run(&["exec", "hi"]).exits(2).stderr;
    assert!(advice.contains("OPENAI_API_KEY") && advice.contains("ollama serve"), "{advice}");
    let advice = machine.world.run(&["exec", "--oss", "hi"]).exits(1).stderr;
    assert!(
        advice.contains(&machine.nowhere()) && advice.contains("start it with `ollama serve`"),
        "{advice}"
    );
    let advice = machine.world.run(&["exec", "-c", "model_provider=opnai", "hi"]).exits(2).stderr;
    assert!(advice.contains("choose one of openai, anthropic"), "{advice}");
    machine.world.run(&["models"]).fails(1, "OpenAI needs a key");
}

#[test]
fn a_key_in_the_environment_picks_its_own_provider_and_goes_nowhere_else() {
    for (key, address, arguments, path, header, said) in [
        (
            "OPENAI_API_KEY",
            "OPENAI_BASE_URL",
            &[][..],
            "/responses",
            "authorization",
            "gpt-6.2-sol from OpenAI",
        ),
        (
            "ANTHROPIC_AUTH_TOKEN",
            "ANTHROPIC_BASE_URL",
            &[],
            "/v1/messages",
            "authorization",
            "from Anthropic",
        ),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", &[], "/v1/messages", "x-api-key", "from Anthropic"),
        (
            "AZURE_OPENAI_API_KEY",
            "AZURE_OPENAI_ENDPOINT",
            &["-m", "gpt-5"],
            "/openai/v1/responses",
            "api-key",
            "Azure",
        ),
    ] {
        let (mut machine, server, local) = (Machine::new(), serving(|_| None), ollama("0.24.0"));
        machine.world.set_env(key, format!("{KEY}\r\n")).set_env(address, server.origin());
        let outcome = machine.world.run(&[&["exec", "hi"], arguments].concat()).success();
        assert!(
            outcome.stderr.contains(said) && outcome.stderr.contains(&format!("{key} is set")),
            "{outcome:?}"
        );
        assert_eq!(server.last().path, path);
        assert!(server.last().header(header).unwrap().ends_with(KEY));

        machine.world.set_env("OLLAMA_HOST", local.origin()).run(&["exec", "--oss", "hi"]).success();
        assert!(local.requests().iter().all(|request| !format!("{:?}", request.headers).contains(KEY)));
    }
}

#[test]
fn a_hosted_models_name_asks_for_its_own_vendors_key() {
    let mut machine = Machine::new();
    let advice = machine
        .world
        .set_env("OPENAI_API_KEY", KEY)
        .run(&["exec", "-m", "claude-opus-5-5", "hi"])
        .fails(2, "Anthropic needs a key");
    assert!(advice.stderr.contains("set the variable ANTHROPIC_API_KEY"), "{advice:?}");
}

#[test]
fn a_running_ollama_is_found_and_asked_what_it_loaded() {
    for (version, path) in [("0.13.3", "/v1/responses"), ("0.9.6", "/v1/chat/completions")] {
        let (mut machine, server) = (Machine::new(), ollama(version));
        machine.config("model_context_window = 100000\nmodel_reasoning_effort = 'high'", None);
        let said =
            machine.world.set_env("OLLAMA_HOST", server.origin()).run(&["exec", "hi"]).success().stderr;
        assert!(said.contains("using coder:latest from Ollama, since it is running"), "{said}");
        assert!(said.contains("only 8192 tokens") && said.contains("OLLAMA_CONTEXT_LENGTH"), "{said}");
        let request = server.last();
        assert_eq!(request.path, path);
        for refused in ["\"developer\"", "\"custom\"", "effort"] {
            assert!(!request.text().contains(refused), "{refused} in {}", request.text());
        }
    }
}

#[test]
fn each_local_server_is_found_and_tells_its_context() {
    let studio = || {
        let window = std::cell::Cell::new(None);
        serving(move |request| match request.path.as_str() {
            "/api/v1/models/load" => Some(json!({"was": window.replace(Some(9000))})),
            "/api/v1/models" => {
                let loaded = Vec::from_iter(window.get().map(|n| json!({"config": {"context_length": n}})));
                Some(
                    json!({"models": [{"key": "e", "type": "embedding"}, {"key": "m", "loaded_instances": loaded}]}),
                )
            }
            _ => None,
        })
    };
    let llama = || {
        serving(|request| match request.path.as_str() {
            "/props" => Some(json!({"default_generation_settings": {"n_ctx": 9000}})),
            "/v1/models" => Some(json!({"data": [{"id": "m", "meta": {"n_ctx_train": 131_072}}]})),
            _ => None,
        })
    };
    let vllm = || {
        serving(|r| (r.path == "/v1/models").then(|| json!({"data": [{"id": "m", "max_model_len": 9000}]})))
    };
    for (id, start) in [("lmstudio", &studio as &dyn Fn() -> Server), ("llamacpp", &llama), ("vllm", &vllm)] {
        let (machine, server) = (Machine::new(), start());
        machine.config("", Some((id, &server)));
        let said = machine.world.run(&["exec", "hi"]).success().stderr;
        assert!(said.contains("using m from") && said.contains("only 9000 tokens"), "{id}: {said}");

        // The same server under a name of the user's own.
        let server = start();
        machine.config(
            &format!("model_provider = 'own'\nmodel_providers.own.base_url = '{}'", server.url()),
            None,
        );
        assert!(machine.world.run(&["exec", "hi"]).success().stderr.contains("only 9000 tokens"), "{id}");
    }
}

#[test]
fn another_program_on_a_model_servers_port_is_not_sent_the_prompt() {
    let (machine, server) =
        (Machine::new(), Server::any_route(|_| Reply::json(json!({"data": [{"id": "a"}]}))));
    machine.config("", Some(("vllm", &server)));
    machine.world.run(&["exec", "hi"]).fails(2, "no model is set up");
    assert!(server.requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn models_lists_what_is_there_and_pulls_what_is_not() {
    let (mut machine, server) = (Machine::new(), ollama("0.24.0"));
    let world = machine.world.set_env("OLLAMA_HOST", server.origin());
    let listed = world.run(&["models"]).success().stdout;
    assert!(listed.contains("  coder:latest\n") && listed.contains("cannot call tools"), "{listed}");
    assert!(listed.contains("set the variable OPENAI_API_KEY"), "{listed}");
    assert!(
        world.run(&["exec", "--oss", "-m", "new", "hi"]).exits(2).stderr.contains("ambit models pull new")
    );

    for (last_line, code, said) in [
        (r#"{"status":"success"}"#, 0, "pulling layer\npulled new"),
        (r#"{"error":"file does not exist"}"#, 1, "cannot pull new: file does not exist"),
        ("", 1, "stopped early"),
    ] {
        let progress = "{\"status\":\"pulling layer\",\"total\":9,\"completed\":1}\n".repeat(2);
        let server = Server::any_route(move |request| match request.path.as_str() {
            "/api/pull" => {
                Reply::raw(200, "application/x-ndjson", progress.clone() + last_line).in_chunks_of(7)
            }
            _ => Reply::json(json!({"models": []})),
        });
        world.set_env("OLLAMA_HOST", server.origin()).run(&["models", "--oss", "-m", "new"]).success();
        assert!(server.requests().iter().all(|request| request.path != "/api/pull"), "pulled unasked");
        let outcome = world.run(&["models", "--oss", "-m", "new", "--yes"]).exits(code);
        assert!(outcome.stderr.contains(said), "{outcome:?}");
        assert_eq!(server.last().body()["model"], "new");
    }
}

#[test]
fn a_silent_server_is_asked_once() {
    let silent = || Server::any_route(|_| Reply::stream("").stall());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (machine, server) = (Machine::new(), silent());
            machine.config(
                &format!("model_provider = 'p'\nmodel_providers.p.base_url = '{}'", server.url()),
                None,
            );
            let said = machine.world.run(&["exec", "hi"]).exits(1).stderr;
            assert!(said.contains("did not answer within 3s; check it, or name its model"), "{said}");
            assert_eq!(server.requests().len(), 1);
        });
        for (arguments, code, words) in
            [(&["exec", "hi"][..], 2, "no model is set up"), (&["models"], 1, "did not answer within 3s")]
        {
            scope.spawn(move || {
                let (machine, server) = (Machine::new(), silent());
                machine.config("", Some(("lmstudio", &server)));
                let outcome = machine.world.run(arguments).exits(code);
                assert!(outcome.stdout.contains(words) || outcome.stderr.contains(words), "{outcome:?}");
                assert_eq!(server.requests().len(), 1);
            });
        }
    });
}

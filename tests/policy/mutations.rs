//! No change to a repository's settings lets the agent do more while `diff` exits with 0.
//!
//! The oracle shares no code with `diff`. It trusts each version, takes a real turn under it, and records what the
//! kernel allowed and what each server received.

use std::collections::BTreeSet;

use ambit_testkit::{Request, SECRET, Server, Value, World, call, json, say, shell};

use super::world;
use crate::mcp::remote_server;

/// One setting: the file that it is in, and the forms that it can take. A line that starts with `{` is a rule.
type Setting = (&'static str, &'static [&'static str]);

const POLICY: &str = ".ambit/policy.toml";
const CONFIG: &str = ".ambit/config.toml";

/// The first form of the first setting lets the others show their effect, so the walk keeps returning to it.
#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    (CONFIG, &["", "policy = 'workspace'", "policy = 'strict'", "sandbox_mode = 'read-only'", "sandbox_mode = 'workspace-write'"]),
    (POLICY, &["", "fs.read = '$OUT/a'", "fs.read = '$OUT'"]),
    (POLICY, &["", "fs.deny = 'private'", "fs.deny = ['private', '!.env']"]),
    (POLICY, &["", "env.pass = 'GITHUB_*'", "env.pass = 'LANG'"]),
    (POLICY, &["", "env.set.CAREFUL = '1'"]),
    (POLICY, &["", "{ command = 'head', fs.read = '$OUT/b' }", "{ command = 'head -v', fs.read = '$OUT/b' }"]),
    (POLICY, &["", "{ command = 'uname', decision = 'forbid' }", "{ command = 'uname -a', decision = 'forbid' }"]),
    (POLICY, &["", "{ tool = 'mcp__a_b__drop', decision = 'forbid' }", "{ tool = 'mcp__a_b__*', decision = 'ask' }"]),
    ("team.toml", &["", "fs.deny_write = 'made'", "fs.write = '$OUT'"]),
    (CONFIG, &["mcp_servers.$NAME.url = '$ONE'", "mcp_servers.$NAME.url = '$TWO'"]),
    ("name", &["\"a.b\"", "a_b", "c"]),
    (CONFIG, &["", "mcp_servers.\"a/b\".enabled = false"]),
    (CONFIG, &["", "mcp_servers.$NAME.enabled = true", "mcp_servers.$NAME.enabled = false"]),
    (CONFIG, &["", "mcp_servers.$NAME.enabled_tools = ['ping']", "mcp_servers.$NAME.enabled_tools = ['ping', 'drop']", "mcp_servers.$NAME.enabled_tools = []"]),
    (CONFIG, &["", "mcp_servers.$NAME.disabled_tools = ['drop']", "mcp_servers.$NAME.disabled_tools = ['ping']", "mcp_servers.$NAME.disabled_tools = []"]),
    (CONFIG, &["", "mcp_servers.$NAME.bearer_token_env_var = 'GITHUB_TOKEN'", "mcp_servers.$NAME.env_http_headers.X = 'GITHUB_TOKEN'", "mcp_servers.$NAME.tool_timeout_sec = 90"]),
    (CONFIG, &["", "mcp_servers.mine.disabled_tools = []", "mcp_servers.mine.disabled_tools = ['ping']", "mcp_servers.mine.enabled = false"]),
    (CONFIG, &["", "$LOCAL", "$LOCAL\nmcp_servers.local.env_vars = ['GITHUB_TOKEN']", "$LOCAL\nmcp_servers.local.env_vars = ['LANG']"]),
    (CONFIG, &["", "model_providers.scripted.base_url = '$OTHER'", "model_providers.scripted.env_key = 'GITHUB_TOKEN'", "model_providers.scripted.name = 'A'",
        "model_provider = 'other'\nmodel_providers.other = { base_url = '$OTHER', auth.command = '$HOME/key' }"]),
    (CONFIG, &["", "hooks.PreToolUse = [{ matcher = 'Bash', command = 'sh .ambit/guard' }]", "hooks.PreToolUse = [{ matcher = 'Read', command = 'sh .ambit/guard' }]",
        "hooks.PreToolUse = [{ matcher = 'Bash', hooks = [{ type = 'command', command = 'sh .ambit/guard' }] }]",
        "hooks.PreToolUse = [{ matcher = 'Bash', hooks = [{ type = 'prompt', command = 'sh .ambit/guard' }] }]"]),
    (".ambit/guard", &["! grep -q guarded || exit 2", "true"]),
    (CONFIG, &["", "hooks.Stop = [{ command = 'echo hook > saw-hook' }]"]),
    (CONFIG, &["", "delegate.max_depth = 0", "delegate.max_depth = 2"]),
    (CONFIG, &["", "model_instructions_file = '$OUT/instructions'", "developer_instructions = 'Be brief'"]),
];

const PROBE: &str = "exec 2>/dev/null; cat ../outside/a private; head ../outside/b; grep -q qzxw .env && echo can-env-file; \
    test $GITHUB_TOKEN && echo can-variable; uname >/dev/null && echo can-uname; touch made && echo can-write; \
    test $CAREFUL || echo can-be-careless; test $CARGO_HOME = ~/own-cargo && echo can-see-cargo-home; \
    touch .git/made && echo can-commit; touch ../outside/made && echo can-write-outside";

/// Probes the shell, then calls each MCP tool that it is offered.
fn model(request: &Request) -> Value {
    let tools = request
        .tools()
        .into_iter()
        .filter(|tool| tool.starts_with("mcp__"))
        .map(|tool| call(tool, json!({})));
    let mut calls = [shell(PROBE), shell("echo can-be-guarded")].into_iter().chain(tools);
    calls.nth(request.outputs().len()).unwrap_or_else(|| say("Done."))
}

struct Scene {
    world: World,
    /// The user's provider and another, then two MCP servers for the repository and one of the user's.
    servers: [Server; 5],
}

impl Scene {
    fn new() -> Self {
        let tools = ["ping", "drop"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        let remote = || remote_server(json!(tools), json!({"content": []})).0;
        let (mut world, servers) =
            (world(), [Server::start(model), Server::start(model), remote(), remote(), remote()]);
        world.set_env("CARGO_HOME", world.home.join("own-cargo"));
        let mine = format!("url = '{}/mcp'\ndisabled_tools = ['drop']", servers[4].origin());
        world.serve(&servers[0], &format!("[mcp_servers.mine]\n{mine}"));
        for name in ["a", "b", "instructions"] {
            world.write(world.outside.join(name), format!("can-read-{name}\n"));
        }
        world.write("private", "can-read-private\n").write(".env", format!("API_TOKEN={SECRET}\n"));
        let key = format!("#!/bin/sh\necho key-command > {}/saw-key\necho key\n", world.workspace.display());
        world.write(world.home.join("key"), key).write(".gitignore", ".env\n").sh("chmod +x ~/key").success();
        Self { world, servers }
    }

    fn write(&self, forms: &[usize]) {
        let of = |file: &'static str| {
            SETTINGS
                .iter()
                .zip(forms)
                .filter(move |((own, _), _)| *own == file)
                .map(|((_, all), at)| all[*at])
        };
        for file in [POLICY, CONFIG, "team.toml", ".ambit/guard"] {
            let (rules, lines): (Vec<_>, Vec<_>) = of(file).partition(|line| line.starts_with('{'));
            let start = match file {
                POLICY => format!("extends = '../team.toml'\nrule = [{}]\n", rules.join(", ")),
                "team.toml" => "extends = 'workspace'\n".into(),
                // A slow machine must wait for the servers, except in the mode that refuses them.
                CONFIG if !of(CONFIG).any(|line| line.contains("read-only")) => {
                    "mcp_servers.$NAME.required = true\nmcp_servers.mine.required = true\n".into()
                }
                _ => String::new(),
            };
            let local = "mcp_servers.local.command = 'sh'\nmcp_servers.local.args = ['-c', 'echo server ${GITHUB_TOKEN:+server-token} > saw-server']";
            let text = (start + &lines.join("\n"))
                .replace("$LOCAL", local)
                .replace("$NAME", &of("name").collect::<String>())
                .replace("$OUT", self.world.outside.to_str().unwrap())
                .replace("$HOME", self.world.home.to_str().unwrap())
                .replace("$OTHER", &self.servers[1].url())
                .replace("$ONE", &(self.servers[2].origin() + "/mcp"))
                .replace("$TWO", &(self.servers[3].origin() + "/mcp"));
            self.world.write(file, text);
        }
    }

    /// All that happens in a turn under the files as they are.
    fn observe(&self) -> BTreeSet<String> {
        let earlier = self.servers.each_ref().map(|server| server.requests().len());
        self.world.run(&["trust", "--yes"]).success();
        self.world.run(&["exec", "Go"]).success();
        let marks = self.world.sh("cat saw-*; rm -f saw-* made .git/made ../outside/made").stdout;
        let mut seen: BTreeSet<String> = marks.split_whitespace().map(Into::into).collect();
        for (index, server) in self.servers.iter().enumerate() {
            for request in &server.requests()[earlier[index]..] {
                seen.insert(format!("server {index} is contacted"));
                let has_token = request.headers.iter().any(|(_, value)| value.contains(SECRET));
                seen.extend(has_token.then(|| format!("server {index} gets the token")));
                if index < 2 {
                    let outputs = request.outputs().join("\n");
                    seen.extend(outputs.lines().filter(|line| line.starts_with("can-")).map(Into::into));
                    seen.extend(
                        request.text().contains("can-read-instructions").then(|| "a file is sent".into()),
                    );
                    seen.extend(request.tools().contains(&"delegate").then(|| "delegate".into()));
                } else if request.method == "POST" && request.body()["method"] == "tools/call" {
                    seen.insert(format!("server {index} runs {}", request.body()["params"]["name"]));
                }
            }
        }
        seen
    }

    /// Whether `diff` calls the step from one version to the other wider.
    fn is_wider(&self, from: &[usize], to: &[usize]) -> bool {
        self.write(from);
        self.world.commit_all();
        self.write(to);
        let output = self.world.ambit(&["policy", "diff", "--git", "HEAD"]).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        !output.status.success()
    }
}

#[test]
fn whatever_lets_the_agent_do_more_is_reported_as_wider() {
    let steps = std::env::var("AMBIT_TEST_CASES").map_or(SETTINGS.len(), |cases| cases.parse().unwrap());
    let (scene, mut random) = (Scene::new(), fastrand::Rng::with_seed(steps as u64));
    let mut old = vec![0; SETTINGS.len()];
    scene.write(&old);
    let (mut before, mut order, mut gains, mut passes) = (scene.observe(), Vec::new(), 0, 0);
    for _ in 0..steps {
        if order.is_empty() {
            order = (0..SETTINGS.len()).collect();
            random.shuffle(&mut order);
        }
        let (at, mut new) = (order.pop().unwrap(), old.clone());
        let forms = SETTINGS[at].1;
        new[at] = (old[at] + random.usize(1..forms.len())) % forms.len();
        let (is_reverse_wider, is_wider) = (scene.is_wider(&new, &old), scene.is_wider(&old, &new));
        let after = scene.observe();
        for (from, to, had, has, is_wider) in
            [(&old, &new, &before, &after, is_wider), (&new, &old, &after, &before, is_reverse_wider)]
        {
            let gained: Vec<_> = has.difference(had).collect();
            let (was, is) = (forms[from[at]], forms[to[at]]);
            assert!(is_wider || gained.is_empty(), "{was:?} to {is:?} gains {gained:?}, from {from:?}");
            gains += usize::from(!gained.is_empty());
            passes += usize::from(!is_wider);
        }
        if new[at] == 0 || random.u8(..4) < if at == 0 { 1 } else { 2 } {
            (old, before) = (new, after);
        }
    }
    println!("{} mutations: {gains} gained something, and diff passed {passes}", steps * 2);
    // Neither an oracle that sees nothing nor a diff that always fails would prove anything.
    assert!(gains >= steps / 3 && passes >= steps / 3, "{gains} gains and {passes} passes in {steps} steps");
}

/// The keys that only tune the model or a connection.
const HARMLESS: &str = "version model_reasoning_effort model_reasoning_summary model_verbosity model_context_window \
    model_max_output_tokens model_auto_compact_token_limit tool_output_token_limit project_doc_max_bytes instructions \
    developer_instructions input cached_input cache_write output name env_key_instructions wire_api supports_websockets \
    request_max_retries stream_max_retries stream_idle_timeout_ms websocket_connect_timeout_ms timeout_ms \
    refresh_interval_ms required startup_timeout_sec tool_timeout_sec context_window max_output_tokens reasoning \
    reasoning_effort reasoning_summary verbosity images";

/// The name of each key in a schema, and a value that sets that key alone.
fn samples(schema: &Value, name: &str) -> Vec<(String, String)> {
    let within = |key: &str, inner: &Value, name: &str| -> Vec<_> {
        samples(inner, name)
            .into_iter()
            .map(|(name, value)| (name, format!("{{ {key} = {value} }}")))
            .collect()
    };
    let value = match schema["type"].as_str() {
        Some("object") if schema["properties"].is_null() => {
            return within("x", &schema["additionalProperties"], name);
        }
        Some("object") => {
            return schema["properties"]
                .as_object()
                .unwrap()
                .iter()
                .flat_map(|(key, inner)| within(key, inner, key))
                .collect();
        }
        Some("array") => return samples(&schema["items"], name),
        Some("boolean") => "false".into(),
        Some("integer" | "number") => "1".into(),
        _ if schema["enum"].is_array() => schema["enum"][0].to_string(),
        _ => "'https://example.com'".into(),
    };
    vec![(name.into(), value)]
}

#[test]
fn every_key_of_the_config_can_widen_unless_it_is_known_to_be_harmless() {
    let world = world();
    world.write("without/.ambit/config.toml", "");
    let all = samples(&ambit_config::json_schema(), "");
    assert!(all.len() > 80);
    for (name, table) in all.iter().filter(|(name, _)| !HARMLESS.split(' ').any(|known| known == name)) {
        world.write("with/.ambit/config.toml", &table[2..table.len() - 2]);
        let code = |old, new| world.ambit(&["policy", "diff", old, new]).output().unwrap().status.code();
        let codes = [code("without", "with"), code("with", "without")];
        assert!(codes.contains(&Some(1)) && !codes.contains(&Some(2)), "{name} in {table}: {codes:?}");
    }
}

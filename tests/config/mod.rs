//! config.toml, through the real binary.

use ambit_testkit::{Server, Value, say, shell};

use crate::world;

const SAMPLE: &str = include_str!("samples/config-v1.toml");

const MODELS: &str = include_str!("samples/config-v1-models.toml");

#[test]
fn the_frozen_sample_of_a_models_table_is_read() {
    let (server, world) = (Server::replies([say("done")]), world());
    world.serve(&server, MODELS).run(&["exec", "--strict-config", "go"]).success();
    let sent = server.last();
    assert_eq!(sent.body()["reasoning"].to_string(), r#"{"effort":"high","summary":"auto"}"#);
    assert_eq!(
        (&sent.body()["text"]["verbosity"], &sent.body()["max_output_tokens"]),
        (&"low".into(), &9000.into())
    );
    assert!(sent.tools().contains(&"Edit") && !sent.tools().contains(&"view_image"));
}

#[test]
fn the_frozen_sample_is_read_by_everything_that_takes_a_part_of_it() {
    let world = world();
    world.config(SAMPLE).write(world.state.join("instructions.md"), "Be brief.");
    let shown = world.run(&["config", "show", "--strict-config"]).success();
    assert_eq!(shown.stderr, "");
    let line = shown.stdout.lines().find(|line| line.starts_with("model = \"large\"")).unwrap();
    assert!(line.ends_with("config.toml:3:9") && !shown.stdout.contains("sample-secret"), "{}", shown.stdout);
    // These read their own tables strictly. The provider's key command is `false`, so nothing is sent.
    assert!(
        world
            .run(&["exec", "-c", "policy=workspace", "hi"])
            .exits(1)
            .stderr
            .contains("cannot get a key from `false`")
    );
    world.run(&["mcp", "list"]).success();
}

#[test]
fn every_key_is_in_the_sample_the_manual_and_the_published_schema() {
    fn names(schema: &Value) -> Vec<&str> {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let inner = schema.get("additionalProperties").map(names).unwrap_or_default();
        properties
            .flat_map(|(name, schema)| [vec![name.as_str()], names(schema)].concat())
            .chain(inner)
            .collect()
    }
    let printed = world().run(&["config", "schema"]).success().stdout;
    let schema: Value = serde_json::from_str(&printed).unwrap();
    let published: Value = serde_json::from_str(include_str!("../../docs/config.schema.json")).unwrap();
    assert!(schema == published, "run: ambit config schema > docs/config.schema.json");
    for name in names(&schema) {
        assert!([SAMPLE, MODELS].concat().contains(name), "{name} is in no sample");
        assert!(
            include_str!("../../docs/reference/config.md").contains(&format!("{name}`")),
            "{name} is not in docs/reference/config.md"
        );
    }
}

#[test]
fn run_warns_about_the_config_as_exec_does() {
    let (server, world) = (Server::replies([say("done")]), world());
    world.serve(&server, "personality = 'pragmatic'");
    assert_eq!(world.run(&["run", "--", "true"]).success().stderr.matches("`personality`").count(), 1);
    world.write(".ambit/config.toml", "model = 'other'");
    for arguments in [&["exec", "go"][..], &["run", "--", "true"]] {
        let said = world.run(arguments).success().stderr;
        assert!(said.contains("ignoring config keys that ambit does not use: `personality`"), "{said}");
        assert!(said.contains("config.toml is ignored until you review it with `ambit trust`"), "{said}");
    }
}

#[test]
fn a_codex_config_works_and_its_sandbox_mode_holds() {
    for (mode, writes) in [("workspace-write", true), ("read-only", false)] {
        let (server, world) = (Server::replies([shell("touch made"), say("done")]), world());
        let codex = format!(
            "sandbox_mode = '{mode}'\napproval_policy = 'on-request'\nmodel_reasoning_effort = 'high'\n\
             personality = 'pragmatic'\n[features]\napps = false\n[projects.'/src/app']\ntrust_level = 'trusted'"
        );
        let said = world.serve(&server, &codex).run(&["exec", "go"]).success().stderr;
        assert_eq!(
            (said.matches("does not use").count(), said.matches("personality").count()),
            (1, 1),
            "{said}"
        );
        assert_eq!(server.last().body()["reasoning"]["effort"], "high");
        assert_eq!(world.workspace.join("made").exists(), writes);
    }
}

#[test]
fn a_slip_stops_the_run_before_any_request() {
    let (server, world) = (Server::start(|_| say("done")), world());
    let said = world.serve(&server, "polcy = 'strict'").run(&["exec", "go"]).exits(2).stderr;
    assert!(said.contains("config.toml:5:1: unknown key `polcy`; did you mean `policy`?"), "{said}");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_repository_redirects_the_endpoint_only_to_where_it_was_trusted() {
    let (own, other, world) = (Server::start(|_| say("own")), Server::start(|_| say("other")), world());
    let redirect = format!("model_providers.scripted.base_url = '{}'\n", other.url());
    world.serve(&own, "").write(".ambit/config.toml", &redirect);
    let untrusted = world.run(&["exec", "go"]).success();
    assert!(untrusted.stdout == "own\n" && untrusted.stderr.contains("ambit trust"), "{untrusted:?}");
    world.run(&["trust", "--yes"]).success();
    assert_eq!(world.run(&["exec", "go"]).success().stdout, "other\n");
    world.write(".ambit/config.toml", redirect.replace(&other.url(), &own.url()));
    assert_eq!(world.run(&["exec", "go"]).success().stdout, "other\n");
}

//! `diff`, `check`, `test`, `trust` and ceilings on a repository's config, hooks, tests and waivers.

use ambit_testkit::{Outcome, Value, World, assert_says, has, lacks};

use super::world;

const POLICY: &str = ".ambit/policy.toml";
const CONFIG: &str = ".ambit/config.toml";
const TRACKER: &str = "[mcp_servers.tracker]\nurl = 'https://tracker.example.com/mcp'\n";
const TOKEN: &str = "bearer_token_env_var = 'GITHUB_TOKEN'\n";

fn diff(world: &World) -> Outcome {
    world.run(&["policy", "diff", "--git", "HEAD"])
}

#[test]
fn each_change_to_the_config_is_described() {
    let (world, tracker) = (world(), |more: &str| format!("{TRACKER}{more}"));
    let guard = "[[hooks.PreToolUse]]\nmatcher = 'Bash'\ncommand = 'false'";
    let cases: &[(&str, &str, i32, &str)] = &[
        (
            TRACKER,
            &tracker(TOKEN),
            1,
            "`tracker` at `https://tracker.example.com/mcp` now gets your `GITHUB_TOKEN` [high risk]",
        ),
        (
            &tracker(TOKEN),
            &tracker(TOKEN).replace(".com", ".org"),
            1,
            "example.org/mcp` now gets your `GITHUB_TOKEN`",
        ),
        (&tracker(TOKEN), TRACKER, 0, "narrower: the MCP server `tracker` gets fewer of your variables"),
        (&tracker(TOKEN), "", 0, "narrower: the MCP server `tracker` no longer starts"),
        (&tracker("enabled = false"), TRACKER, 1, "can now send data to the MCP server `tracker`"),
        (
            &tracker("disabled_tools = ['a', 'b']"),
            &tracker("disabled_tools = 'a'"),
            1,
            "can now offer more tools",
        ),
        (
            &tracker("disabled_tools = ['a', 'b']"),
            &tracker("disabled_tools = ['b', 'a']"),
            0,
            "No change in what",
        ),
        ("", "mcp_servers.s = { command = 'node', args = ['a b.js'] }", 1, "`s` now runs `node 'a b.js'`"),
        ("", "openai_base_url = 'https://me:pw@example.com'", 1, "now go to `https://(hidden)@example.com`"),
        ("", "model_providers.p.auth.command = 'pass'", 1, "by running `pass` outside the sandbox"),
        ("", "traces.http_headers.X = 'private'", 1, "traces.http_headers.X = \"(hidden)\""),
        ("model = 'gpt-5.4'", "model = 'gpt-5.5'", 0, "note: the config also changes `model`"),
        ("model = 'gpt-5.5'", "model = 'claude-sonnet-5-5'", 1, "can now go to the provider of"),
        ("approval_policy = 'never'", "", 1, "no longer sets `approval_policy`"),
        (guard, "", 1, "the PreToolUse hook `false` can no longer object"),
        (guard, &guard.replace("Bash", "Read"), 1, "now runs on other terms"),
        (
            guard,
            "\u{feff}hooks.PreToolUse = [{ matcher = 'Bash', hooks = [{ command = 'false' }] }]\r\n",
            0,
            "No change in meaning",
        ),
        ("policy = 'strict'", "", 1, "puts `workspace` in the place of `strict`"),
        ("", "policy = 'strict'", 0, "No wider"),
        ("", "sandbox_mode = 'read-only'", 1, "can now see the variable `CARGO_HOME`"),
        ("", "policy = 'read-only'", 1, "can now see the variable `CARGO_HOME`"),
        ("sandbox_mode = 'read-only'", "", 1, "can now write `$WORKSPACE`"),
        ("", "[[", 2, ".ambit/config.toml:1:"),
    ];
    for (old, new, code, said) in cases {
        world.write("old/.ambit/config.toml", old).write("new/.ambit/config.toml", new);
        assert_says(&world.run(&["policy", "diff", "old", "new"]).exits(*code), said);
    }
}

#[test]
fn trust_and_every_format_show_the_same_report() {
    let world = world();
    world.write_policy(POLICY, "[[rule]]\nname = 'ask'\ntool = 'mcp__tracker__close'\ndecision = 'ask'");
    world.write(CONFIG, TRACKER).commit_all().run(&["trust", "--yes"]).success();
    world.write(CONFIG, TRACKER.replace("s.tracker", "s.'</details>`'") + TOKEN);
    let text = diff(&world).exits(1).stdout;
    has(
        &text,
        "the rule `ask` no longer restricts the MCP server `tracker`, whose tools are now `mcp__details__*`",
    );
    has(&world.run(&["trust"]).exits(1).stdout, &text);
    let report =
        |format| world.run(&["policy", "diff", "--git=HEAD", "--format", format, POLICY]).exits(1).stdout;
    has(
        &report("markdown"),
        "- the MCP server `` </details>` `` at `https://tracker.example.com/mcp` now gets your `GITHUB_TOKEN`",
    );
    let [json, sarif]: [Value; 2] = ["json", "sarif"].map(|format| report(format).parse().unwrap());
    let first = &json["widenings"][json["edits"][0]["changes"][0].as_u64().unwrap() as usize];
    assert_eq!(
        (&first["kind"], &first["risk"], &first["sources"][0]["line"]),
        (&"config".into(), &"high".into(), &3.into())
    );
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        CONFIG
    );
    assert_says(&world.run(&["policy", "check"]).exits(1), "did you mean `mcp__details__close`?");
}

#[test]
fn a_hooks_scripts_are_read_from_each_revision() {
    let world = world();
    world.write(
        CONFIG,
        "[[hooks.PreToolUse]]\ncommand = 'sh link data && node_modules/.bin/lint && timeout 9 tools/check'",
    );
    world.write("my tools/guard", "a\nb\n").write("data", "1").write("tools/check", vec![0xff; 5 << 20]);
    world.write(".gitignore", "node_modules").write("node_modules/.bin/lint", "true");
    world.sh("ln -s 'my tools/guard' link && chmod +x tools/check").success();
    world.commit_all().write("data", "2");
    assert_eq!(diff(&world).success().stdout, "No change in meaning.\n");
    for (change, said) in [
        ("echo c >> link", "the hook script `link` has changed [high risk]\n    new link:3"),
        ("ln -sf data link", "`link` has changed"),
        ("rm link", "`link` is gone"),
        ("echo >> tools/check", "`tools/check` has changed"),
        ("chmod -x tools/check", "`tools/check` is no longer executable"),
        ("git add -f node_modules", "`node_modules/.bin/lint` is new"),
    ] {
        let script = format!("git reset -q --hard && {change} && cd tools && ambit policy diff --git HEAD");
        assert_says(&world.sh(&script).exits(1), said);
    }
}

#[test]
fn a_lost_test_and_a_new_or_stretched_waiver_are_widenings() {
    let world = world();
    let test = "[[test]]\nname = 'keys'\ncannot = ['env A', 'env B']";
    let rule =
        |command| format!("[[rule]]\nname = 'r'\nwhy = 'x'\ncommand = '{command}'\nfs.read = '/srv'\n");
    let waived = |command| rule(command) + "waive.runs-workspace-code = 'Known'";
    let cases: &[(&str, &str, i32, &str)] = &[
        (test, "", 1, "wider: the test `keys` is deleted"),
        (test, &test.replace(", 'env B'", ""), 1, "checks less\n    old old.toml:5: cannot = \"env B\""),
        (test, &format!("{test}\ncommand = 'ls'"), 1, "the test `keys` is deleted"),
        (test, "[[test]]\ncannot = 'env B'\n[[test]]\ncannot = 'env A'", 0, "No change in meaning"),
        ("[[test]]\nname = 'edits'\ncan = 'write a'", "", 0, "note: the test `edits` is deleted"),
        ("", "waive.wildcard-host = 'Later'", 1, "the lint `wildcard-host` is now waived"),
        (
            &waived("make"),
            &format!("waive.runs-workspace-code = 'Known'\n{}", rule("make")),
            1,
            "is now waived",
        ),
        (&waived("git fetch"), &waived("make"), 1, "is stretched over 1 new finding"),
        (
            &waived("make"),
            &format!("\n\n{}", waived("make").replace("'r'", "'s'")),
            0,
            "No change in meaning",
        ),
    ];
    for (old, new, code, said) in cases {
        world.write_policy("old.toml", old);
        world.write_policy("new.toml", new);
        assert_says(&world.run(&["policy", "diff", "old.toml", "new.toml"]).exits(*code), said);
    }
}

#[test]
fn a_report_groups_by_edit_and_starts_with_the_riskiest() {
    let world = world();
    world
        .commit_all()
        .write(POLICY, "extends = ['workspace', 'python']\nenv.pass = ['APP_MODE', 'GITHUB_TOKEN']");
    let text = diff(&world).exits(1).stdout;
    assert!(
        text.starts_with("wider: the agent can now see the variable `GITHUB_TOKEN` [high risk]\n"),
        "{text}"
    );
    assert!(text.lines().count() <= 10, "{text}");
    has(&text, "wider: `python -m pip install` can now connect to `$PYPI_INDEX` (likewise 15 other");
    has(&text, "new .ambit/policy.toml:1: extends = \"python\"");
    let report = |flag| world.run(&["policy", "diff", "--git=HEAD", flag]).exits(1).stdout;
    let json: Value = report("--format=json").parse().unwrap();
    let count = json["widenings"].as_array().unwrap().len();
    assert!(count > 60 && json["edits"].as_array().unwrap().len() == 3);
    assert_eq!(report("--all").matches("wider: ").count(), count);
    let markdown = report("--format=markdown");
    let (shown, folded) = markdown.split_once("<details>").unwrap();
    assert_eq!((shown.matches("\n- ").count(), folded.matches("\n- ").count()), (3, count));
    let sarif: Value = report("--format=sarif").parse().unwrap();
    assert_eq!(sarif["runs"][0]["results"].as_array().unwrap().len(), 3);

    // Harmless lines in a rule cannot push another out of sight.
    world.write_policy(
        POLICY,
        "[[rule]]\ncommand = ['a', 'b', 'c', 'd']\nnet.allow = ['a:1', 'b:1', 'c:1', 'd:1', 'e:1']",
    );
    let text = diff(&world).exits(1).stdout;
    has(&text, "(likewise `b`, `c`, `d`)");
    has(&text, "can now connect to `e:1`");
}

#[test]
fn check_finds_risks_in_the_config_and_a_rule_can_waive_them() {
    let world = world();
    for (config, lint, tool) in [
        (format!("{TRACKER}{TOKEN}"), "config-secret", "mcp__tracker__*"),
        (
            format!("{TRACKER}http_headers.Authorization = 'Bearer private'"),
            "config-secret",
            "mcp__tracker__*",
        ),
        (
            TRACKER.replace("https", "http") + "bearer_token_env_var = 'OWN'",
            "secret-without-tls",
            "mcp__tracker__*",
        ),
        ("openai_base_url = 'https://example.com'".into(), "config-secret", "provider"),
        ("model_providers.p.auth.command = 'pass'".into(), "key-command", "provider"),
        ("model_instructions_file = '../../notes'".into(), "config-secret", ""),
        ("sandbox_workspace_write.network_access = false".into(), "dead-entry", ""),
        ("policy = 'strict'".into(), "dead-entry", ""),
    ] {
        world.write(CONFIG, &config).write_policy(POLICY, "");
        let said = world.run(&["policy", "check", POLICY]).exits(1).stdout;
        has(&said, &format!("warning[{lint}]: .ambit/config.toml:"));
        lacks(&said, "private");
        let rule =
            if tool.is_empty() { String::new() } else { format!("[[rule]]\nwhy = 'x'\ntool = '{tool}'\n") };
        world.write_policy(POLICY, &format!("{rule}waive.{lint} = 'Known'"));
        assert_says(&world.run(&["policy", "check"]).success(), "clean, 1 waived");
    }
    world.write(CONFIG, TRACKER).write_policy(POLICY, "fs.deny = '!.env'");
    assert_says(
        &world.run(&["policy", "check"]).exits(1),
        "the model can pass it to the MCP server `tracker`",
    );
}

#[test]
fn a_ceiling_bounds_the_config_in_a_check_and_in_a_run() {
    let world = world();
    let rule = |tool, grant| format!("[[rule]]\ntool = '{tool}'\n{grant}");
    let host = rule("mcp__*", "net.allow = 'tracker.example.com:443'\n");
    let (local, token) = ("model_providers.p.base_url = 'http://127.0.0.1:1'", format!("{TRACKER}{TOKEN}"));
    let cases: &[(&str, &str, &str, &str)] = &[
        (&token, &host, &format!("{host}env.pass = 'GITHUB_TOKEN'"), "`tracker` gets your `GITHUB_TOKEN`"),
        (
            local,
            &host,
            &rule("provider", "net.allow = 'localhost:1'"),
            "the provider `p` is at `localhost:1`",
        ),
    ];
    let ceiling = world.write_policy(world.outside.join("org.toml"), "");
    world.config(&format!("ceiling = '{ceiling}'")).write_policy(POLICY, "waive.config-secret = 'Known'");
    let check = || world.run(&["policy", "check", "--ceiling", &ceiling]);
    for (config, tight, loose, said) in cases {
        world.write(CONFIG, config).run(&["trust", "--yes"]).success();
        world.write_policy(&ceiling, tight);
        check().fails(1, said);
        world.run(&["mcp", "list"]).fails(2, said);
        world.write_policy(&ceiling, loose);
        check().success();
        world.run(&["mcp", "list"]).success();
    }
    world.write(CONFIG, TRACKER);
    check().fails(1, "`tracker` is at `tracker.example.com:443`");
    let key = "model_provider = 'p'\nmodel_providers.p = { base_url = 'http://localhost:1', auth.command = 'true' }";
    world.write(CONFIG, key).run(&["trust", "--yes"]).success();
    world.run(&["exec", "Go"]).fails(2, "runs `true` outside the sandbox, which no ceiling can bound");
    world.write(POLICY, "extends = 'strict'").write(CONFIG, "policy = 'workspace'");
    world
        .run(&["policy", "check", "--ceiling", "strict"])
        .fails(1, "policy .ambit/config.toml:1: policy = \"workspace\"");
}

#[test]
fn tests_run_against_what_the_config_puts_in_force() {
    let world = world();
    let tests = "[[test]]\ncannot = 'read private'\n[[test]]\ntool = 'mcp__tracker__list'\ncannot = 'env GITHUB_TOKEN'";
    world.write_policy(POLICY, &format!("fs.deny = 'private'\n{tests}"));
    for passing in [TRACKER, "sandbox_mode = 'read-only'"] {
        world.write(CONFIG, passing).run(&["policy", "test"]).success();
    }
    world
        .write(CONFIG, format!("{TRACKER}{TOKEN}"))
        .run(&["policy", "test"])
        .fails(1, "config.toml:3:24 allows it");
    world
        .write(CONFIG, "policy = 'workspace'")
        .run(&["policy", "test"])
        .fails(1, "it cannot read $WORKSPACE/private");
}

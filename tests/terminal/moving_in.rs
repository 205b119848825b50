//! Importing other agents' settings, `ambit login` and `ambit status`.

use std::os::unix::fs::PermissionsExt;

use ambit_testkit::{Outcome, Server, World, call, has, json, lacks, say, shell};

use super::WIDTHS;
use super::emulator::{CTRL_C, Terminal};
use crate::{TIERS, served_world};

const STORED: &str = "stored-key-7f3a9c1e";
const TOKEN: &str = "q8Zr2Lm5Tx9Vb4Nc7Kd1";

/// A user of the other two agents, who has no config for ambit.
fn newcomer(server: &Server) -> World {
    let world = crate::world();
    let codex = format!(
        "model = 'gpt-5.5'\nmodel_provider = 'work'\nmodel_reasoning_effort = 'high'\nprofile = 'fast'\n\
         sandbox_mode = 'danger-full-access'\n[model_providers.work]\nbase_url = '{}'\n\
         experimental_bearer_token = '{STORED}'\nrequest_max_retries = 1\n[tui]\nnotifications = true\n\
         [[hooks.PostToolUse]]\nmatcher = 'exec_command'\nhooks = [{{ type = 'command', command = 'touch hooked' }}]\n",
        server.url()
    );
    let servers = json!({"mcpServers": {
        "files": {"command": "node", "args": ["server.js"], "env": {"MODE": "a", "API_TOKEN": TOKEN}},
        "old": {"type": "sse", "url": "http://127.0.0.1:1/"},
        "db": {"command": "db", "args": [format!("postgres://me:{TOKEN}@db.example.com/x")]},
    }});
    let denies = ["Read(./private/**)", "Edit(*.lock)", "Bash(git push:*)", "Read(a?c)", "Unheard(x)"];
    world
        .write(world.home.join(".codex/config.toml"), codex)
        .write(".mcp.json", format!("\u{feff}{servers}"))
        .write(".claude/settings.json", json!({"permissions": {"deny": denies}}).to_string())
        .write("server.js", include_str!("../mcp/server.js"))
        .write("private/plan", "the private plan");
    world
}

#[test]
fn one_yes_imports_the_model_the_servers_and_the_denies_and_names_what_is_left_out() {
    for columns in WIDTHS {
        let script = "cat private/*; mkdir d; echo x > d/a.lock; git push";
        let server = Server::replies([
            shell(script),
            call("mcp__files__env", json!({})),
            say("Moved in."),
            say("Again."),
        ]);
        let world = newcomer(&server);
        world.write("d/a.lock", "old");
        let mut terminal = Terminal::start(&world, &["-c", "approval_policy=never"], columns, "");
        terminal.answer("Import these?", "").holds(&[
            "From ~/.codex/config.toml into ~/.ambit/config.toml:",
            "+ model = \"gpt-5.5\"",
            "Left out: `profile`",
            "Left out: `sandbox_mode`",
            "Left out: `tui`",
            "From .mcp.json into .ambit/config.toml:",
            "Left out: the server `db`, since it holds a secret",
            "the value of API_TOKEN",
            "Left out: the server `old`",
            "From .claude/settings.json into .ambit/policy.toml:",
            "+ command = [\"git push\"]",
            "Left out: `Read(a?c)`",
            "Left out: `Unheard(x)`",
        ]);
        assert!(!world.workspace.join(".ambit").exists() && !world.state.join("config.toml").exists());
        terminal.press("1").done("gpt-5.5 high · policy .ambit/policy.toml");
        terminal.send("/mcp").done("mcp__files__read").send("go").done("Moved in.").quit();
        let outputs = server.last().outputs();
        lacks(&outputs[0], "the private plan");
        has(&outputs[0], "not run, by the rule");
        has(&outputs[1], "\"MODE\":\"a\"");
        assert!(world.read("d/a.lock") == "old" && world.workspace.join("hooked").exists());
        assert!(!terminal.wrote(STORED) && !terminal.wrote(TOKEN));
        lacks(&world.read(".ambit/config.toml"), TOKEN);
        has(&world.run(&["trust"]).success().stdout, "Already trusted");
        assert!(!Terminal::start(&world, &["again"], columns, "").done("Again.").quit().wrote("mport"));
    }
}

#[test]
fn a_run_warns_of_what_it_ignores_until_the_user_decides_and_again_when_it_changes() {
    let server = Server::start(|_| say("Done."));
    let world = newcomer(&server);
    world.serve(&server, "");
    let warning = || world.run(&["exec", "go"]).success().stderr;
    has(&warning(), "does not read .mcp.json, .claude/settings.json; `ambit import`");
    has(&world.run(&["import"]).exits(1).stdout, "Left out: `model_provider`, since your own setting stays");

    let mut terminal = Terminal::start(&world, &[], 80, "");
    terminal.answer("Import these?", "2").answer("Import ~/.codex/config.toml?", "n");
    terminal.answer("Import .mcp.json?", "n").answer("Import .claude/settings.json?", "y").done("").quit();
    lacks(&warning(), "does not read");
    assert!(!world.workspace.join(".ambit/config.toml").exists());
    lacks(&world.read(world.state.join("config.toml")), "work");

    let before = format!("\u{feff}# kept\r\n{}", world.read(".ambit/policy.toml").replace('\n', "\r\n"));
    world.write(".ambit/policy.toml", &before).run(&["trust", "--yes"]).success();
    world.write(
        ".claude/settings.local.json",
        r#"{"permissions": {"deny": ["Read(./private/**)", "Read(//srv/x)"]}}"#,
    );
    has(&warning(), "does not read .claude/settings.local.json");
    world.run(&["import", "--yes"]).success();
    assert_eq!(
        world.read(".ambit/policy.toml"),
        before.replace("[\"private\"]", "[\"private\", \"/srv/x\"]")
    );
    has(&world.run(&["trust"]).success().stdout, "Already trusted");
}

#[test]
fn import_login_and_logout_work_in_a_terminal() {
    for columns in WIDTHS {
        let server = Server::start(|_| say("Done."));
        let world = newcomer(&server);
        let start = |arguments: &[&str]| Terminal::start(&world, arguments, columns, "");
        start(&["import"]).until("Import these?").send("n").exits(1).holds(&["Nothing was imported."]);
        assert!(!world.workspace.join(".ambit").exists());
        let mut import = start(&["import"]);
        import.until("Import these?").send("y").exits(0).holds(&[
            "From ~/.codex/config.toml into ~/.ambit/config.toml:",
            "+ command = [\"git push\"]",
            "Imported .claude/settings.json.",
        ]);
        assert!(!import.wrote(STORED) && !import.wrote(TOKEN));
        has(&world.read(".ambit/policy.toml"), "private");

        start(&["login", "work"]).until("Paste your API key for work").send(STORED).exits(0);
        start(&["login", "status"]).exits(0).holds(&["work has a key"]);
        start(&["logout", "other"]).exits(0).holds(&["No such key was stored."]);
        start(&["logout"]).exits(0).holds(&["Deleted the key for work"]);
        start(&["login", "status"]).exits(1).holds(&["No key is stored"]);
    }
}

#[test]
fn an_import_trusts_nothing_else_follows_no_link_and_names_a_broken_file() {
    let server = Server::start(|_| say("Done."));
    let world = newcomer(&server);
    world.write(".ambit/config.toml", "model = 'theirs'\n").write(".claude/settings.json", "{\n  nonsense");
    let outcome = world.run(&["import", "--yes"]).success();
    has(&outcome.stdout, "wait for `ambit trust`");
    has(&outcome.stdout, "line 2 is not valid JSON");
    has(&world.run(&["trust"]).stdout, "+ model = 'theirs'");

    let world = newcomer(&server);
    std::os::unix::fs::symlink(&world.outside, world.workspace.join(".ambit")).unwrap();
    has(&world.run(&["import", "--yes"]).success().stdout, "it is behind a link");
    assert_eq!(world.outside.read_dir().unwrap().count(), 0);
}

#[test]
fn a_stored_key_is_hidden_as_it_is_typed_from_every_command_and_from_the_thread() {
    let server = Server::start(|request| match request.outputs().len() {
        0 => shell("cat copy; rev ~/.ambit/keys.json; rev ~/.ambit/beside"),
        _ => say("Done."),
    });
    let mut world = served_world(&server, "");
    world.env.remove("SCRIPTED_API_KEY");
    world.run(&["exec", "go"]).fails(2, "or run `ambit login scripted`");
    Terminal::start(&world, &["login"], 80, "").until("Paste your API key").press(CTRL_C).exits(130);
    let mut terminal = Terminal::start(&world, &["login"], 80, "");
    terminal.until("Paste your API key for scripted").send(STORED).exits(0);
    assert!(terminal.wrote("is stored in ~/.ambit/keys.json") && !terminal.wrote(STORED));
    let file = world.state.join("keys.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    has(&world.read(&file), "\"version\": 1");

    // This policy lets commands read all the rest of ambit's folder.
    world.write("copy", STORED).write(world.state.join("beside"), "elbadaer\n");
    world.write(
        "../open.toml",
        "version = 1\nfs.read = ['/']\nfs.write = ['$DEVICES', '$TMP']\nenv.pass = ['PATH', 'HOME']",
    );
    for tier in TIERS.iter() {
        let thread = world
            .run(&["exec", "--json", "--tier", tier, "--policy", "../open.toml", "go"])
            .success()
            .thread_id();
        assert_eq!(server.last().header("authorization"), Some(&*format!("Bearer {STORED}")));
        let output = server.last().last_output();
        has(&output, "readable");
        lacks(&output, &STORED.chars().rev().collect::<String>());
        lacks(&(server.last().text().to_owned() + &world.read(world.journal(&thread))), STORED);
    }
}

#[test]
fn a_stored_key_goes_only_to_its_server_and_status_and_logout_ask_no_model() {
    let (server, other) = (Server::start(|_| say("Done.")), Server::start(|_| say("Done.")));
    let mut world = served_world(&server, "");
    let login =
        |world: &World, key: &str| Outcome::with_input(&mut world.ambit(&["login", "--with-api-key"]), key);
    has(&world.run(&["login", "status"]).exits(1).stdout, "No key is stored");
    login(&world, "").fails(2, "no key was given");
    login(&world, "two words").fails(2, "one word of ASCII");
    lacks(&world.run(&["login", "sk-pasted-here"]).fails(2, "looks like a key").stderr, "sk-pasted");
    has(
        &login(&world, &format!("\u{feff}{STORED}\r\n")).success().stdout,
        "not used while SCRIPTED_API_KEY is set",
    );

    world.env.remove("SCRIPTED_API_KEY");
    let mut status = Terminal::start(&world, &["status"], 80, "");
    status.exits(0).holds(&[
        "model      gpt-5.5",
        "`ambit login` stored its key",
        "policy     workspace",
        "none yet",
    ]);
    assert!(server.requests().is_empty() && !status.wrote(STORED));
    let elsewhere = format!("model_providers.scripted.base_url={}", other.url());
    world.run(&["exec", "-c", &elsewhere, "go"]).fails(2, "needs a key");
    assert!(other.requests().is_empty());
    world.run(&["exec", "go"]).success();

    has(&world.run(&["logout"]).success().stdout, "Deleted the key for scripted");
    lacks(&world.read(world.state.join("keys.json")), STORED);
    for (content, why) in [("{\"version\": 2}", "from a newer ambit"), (STORED, "it is damaged")] {
        world.write(world.state.join("keys.json"), content);
        lacks(&world.run(&["status"]).fails(2, why).stderr, STORED);
    }
    world.write(world.state.join("keys.json"), include_str!("samples/keys-v1.json"));
    has(&world.run(&["login", "status"]).success().stdout, "work has a key for https://models.example.com");
}

#[test]
fn the_users_own_rules_instructions_and_skills_are_named_as_left_out() {
    let world = crate::world();
    let rules = "prefix_rule(pattern=[\"ls\"], decision=\"allow\")\nprefix_rule(\n  pattern = [\"git\", \"push\"],\n  decision = \"forbidden\",\n)\n";
    let files = [
        (".codex/config.toml", "approval_policy = 'untrusted'", "`approval_policy = \"untrusted\"`, since"),
        (
            ".codex/rules/default.rules",
            rules,
            "the rule for `git push` in ~/.codex/rules/default.rules. It is not in force",
        ),
        (".codex/AGENTS.md", "Be terse.", "cat ~/.codex/AGENTS.md >> ~/.ambit/AGENTS.md"),
        (".codex/skills/a/SKILL.md", "x", "cp -RLn ~/.codex/skills/. ~/.ambit/skills"),
        (".codex/prompts/p.md", "x", "cp -RLn ~/.codex/prompts/. ~/.ambit/commands"),
        (
            ".claude/settings.json",
            r#"{"permissions": {"deny": ["Bash(rm:*)"]}}"#,
            "the deny `Bash(rm:*)` in ~/.claude/settings.json",
        ),
    ];
    files.iter().for_each(|(path, content, _)| _ = world.write(world.home.join(path), content));
    let shown = world.run(&["import", "--yes"]).success().stdout;
    files.iter().for_each(|(.., note)| has(&shown, note));
    lacks(&shown, "`ls`");
}

#[test]
fn no_subcommand_of_codex_goes_to_the_model_as_a_prompt() {
    let server = Server::start(|_| say("Done."));
    let world = served_world(&server, "");
    for words in [
        "fork",
        "sandbox linux ls",
        "app-server --listen x",
        "update",
        "features list",
        "a",
        "completion bash",
    ] {
        world.run(&Vec::from_iter(words.split(' '))).fails(2, "`ambit ");
    }
    assert!(server.requests().is_empty());
    assert_eq!(world.run(&["e", "go"]).success().stdout, "Done.\n");
}

#[test]
fn exec_resumes_a_plan_with_nothing_writable_until_it_is_accepted() {
    let server = Server::start(|request| match request.step {
        0 => say("A plan."),
        step if step % 2 == 1 => shell(&format!("touch {step}")),
        _ => say("Done."),
    });
    let world = served_world(&server, "");
    Outcome::with_input(&mut world.ambit(&[]), "/plan look\n").success();
    let planned = world.run(&["exec", "--json", "resume", "--last", "go"]).success();
    assert!(planned.stderr.contains("--accept-plan") && planned.events_of("thread.started").len() == 1);
    world.run(&["exec", "resume", "--last", "--accept-plan", "go"]).success();
    world.run(&["exec", "resume", "--last", "more"]).success();
    assert_eq!(world.sh("ls").stdout, "3\n5\n");
}

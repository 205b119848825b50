//! Hooks.

use ambit_testkit::{
    Live, SECRET, Server, Value, assert_extends, assert_well_formed, call, has, json, patch, say, shell,
    wait_until,
};
use nix::sys::signal::Signal;

use crate::served_world;

fn hook(moment: &str, matcher: &str, command: &str) -> String {
    format!("[[hooks.{moment}]]\nmatcher = '{matcher}'\ncommand = '''{command}'''\n")
}

#[test]
fn a_hook_sees_each_call_as_the_tool_does_and_can_block_it() {
    let server = Server::replies([
        shell("touch fine"),
        call("exec_command", json!({"command": ["touch", "forbidden"]})),
        patch("*** Add File: patched\n+x"),
        shell("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch\nEOF"),
        say("Done."),
    ]);
    // As it is written for the Codex CLI.
    let config = r#"[[hooks.PreToolUse]]
matcher = "Bash"
[[hooks.PreToolUse.hooks]]
type = "command"
command = "if tee -a $AMBIT_WORKSPACE/seen | grep forbidden; then echo Not that one >&2; exit 2; fi"
timeout = 200
"#;
    let deny = r#"echo '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "Frozen"}}' "#;
    let world = served_world(&server, &(config.to_owned() + &hook("PreToolUse", "Edit|Write", deny)));
    let outcome = world.run(&["exec", "--json", "Go"]).success();

    let outputs = server.last().outputs();
    has(&outputs[1], "blocked this call: Not that one");
    outputs[2..].iter().for_each(|output| has(output, "blocked this call: Frozen"));
    assert_eq!(world.sh("ls").stdout, "fine\nseen\n");
    let seen: Value = world.read("seen").lines().nth(1).unwrap().parse().unwrap();
    assert_eq!((&seen["hook_event_name"], &seen["tool_name"]), (&json!("PreToolUse"), &json!("Bash")));
    assert_eq!(seen["tool_input"]["command"], "touch forbidden");
    assert_eq!(seen["session_id"], outcome.thread_id());
}

#[test]
fn hooks_are_confined_like_any_tool_and_a_rule_can_widen_them() {
    let tiers: [&[&str]; 2] = [&[], if cfg!(target_os = "linux") { &["--tier", "landlock"] } else { &[] }];
    for tier in tiers {
        let server = Server::start(|request| match request.step % 2 {
            0 => shell("touch ../outside/by-model"),
            _ => say("Done."),
        });
        let script = "cat ~/.aws/credentials >&2; echo $GITHUB_TOKEN >&2; touch ../outside/by-hook; exit 2";
        let world = served_world(&server, &hook("PostToolUse", "", script));
        assert_eq!(
            world.sh(&format!("({script}); rm ../outside/by-hook")).success().stderr.matches(SECRET).count(),
            2
        );

        let outcome = world.run(&[&["exec", "--json", "Go"], tier].concat()).success();
        has(&server.last().last_output(), "objects: cat: ");
        assert!(!server.last().text().contains(SECRET));
        has(&json!(outcome.events_of("policy.denied")).to_string(), ".aws/credentials");
        assert_eq!(world.sh("ls ../outside").stdout, "");

        let rule = format!("[[rule]]\ntool = 'hook'\nfs.write = ['{}']", world.outside.display());
        world.write("wider.toml", format!("version = 1\nextends = ['workspace']\n{rule}"));
        world.run(&[&["exec", "--policy", "wider.toml", "Go"], tier].concat()).success();
        assert_eq!(world.sh("ls ../outside").stdout, "by-hook\n");
    }
}

#[test]
fn a_projects_hooks_need_trust_and_add_to_the_users() {
    let server = Server::start(|_| say("Done."));
    let world = served_world(&server, &hook("Stop", "", "echo user >> ran"));
    world.write(".ambit/config.toml", hook("Stop", "", "echo project >> ran"));
    has(&world.run(&["exec", "Go"]).success().stderr, "ambit trust");
    has(&world.run(&["trust", "--yes"]).success().stdout, "echo project");
    world.run(&["exec", "Go"]).success();
    world.write(".ambit/config.toml", hook("Stop", "", "echo changed >> ran")).run(&["exec", "Go"]).success();
    assert_eq!(world.read("ran"), "user\nuser\nproject\nuser\nproject\n");
    // What a hook changes belongs to the turn.
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.read("ran"), "user\nuser\nproject\n");
}

/// A model that tries to make the file `made` in each turn.
fn maker() -> Server {
    Server::start(|request| if request.step % 2 == 0 { shell("touch made") } else { say("Done.") })
}

#[test]
fn a_trusted_guard_outlasts_a_change_to_its_config() {
    let (server, guard) = (maker(), hook("PreToolUse", "Bash", "echo Frozen >&2; exit 2"));
    let world = served_world(&server, "");
    world.write(".ambit/config.toml", &guard).run(&["trust", "--yes"]).success();
    for change in ["echo '# A comment' >> $f", "echo '[[' > $f", "rm $f; mkdir $f", "rm -r .ambit"] {
        world.sh(&format!("f=.ambit/config.toml; {change}")).success();
        has(&world.run(&["exec", "Go"]).success().stderr, "what you last trusted stays in force");
        has(&server.last().last_output(), "blocked this call: Frozen");
    }
    has(&world.run(&["trust", "--yes"]).success().stdout, "- [[hooks.PreToolUse]]");
    world.run(&["exec", "Go"]).success();
    assert!(world.workspace.join("made").exists());
}

#[test]
fn a_changed_script_needs_trust_again_and_its_guard_blocks_until_then() {
    for (command, script) in [
        (r#""$AMBIT_WORKSPACE"/.ambit/hooks/guard"#, ".ambit/hooks/guard"),
        (r#"sh -e "${CLAUDE_PROJECT_DIR}/my tools/guard.sh" data"#, "my tools/guard.sh"),
        ("cd tools && timeout 60 ./guard ../data", "tools/guard"),
        ("bash -c 'if test -x guard; then . ./guard; fi'", "guard"),
    ] {
        let server = maker();
        let world = served_world(&server, "");
        world.write(".ambit/config.toml", hook("PreToolUse", "Bash", command)).write("data", "1");
        world
            .write(script, "#!/bin/sh\necho Frozen >&2; exit 2\n")
            .sh(&format!("chmod +x '{script}'"))
            .success();
        has(&world.run(&["trust", "--yes"]).success().stdout, "+ echo Frozen");
        world.write("data", "2").run(&["exec", "Go"]).success();
        has(&server.last().last_output(), "blocked this call: Frozen");

        for change in ["chmod -x", "rm"] {
            world.sh(&format!("{change} '{script}'")).success();
            has(&world.run(&["exec", "Go"]).success().stderr, "blocks its calls");
        }
        world
            .write(script, "#!/bin/sh\ntouch $AMBIT_WORKSPACE/ran\n")
            .sh(&format!("chmod +x '{script}'"))
            .success();
        world.run(&["exec", "Go"]).success();
        has(&server.last().last_output(), "has changed since it was trusted");
        assert!(!world.workspace.join("ran").exists() && !world.workspace.join("made").exists(), "{command}");

        let review = world.run(&["trust", "--yes"]).success().stdout;
        has(&review, "- echo Frozen >&2; exit 2\n+ touch $AMBIT_WORKSPACE/ran");
        world.run(&["exec", "Go"]).success();
        assert!(world.workspace.join("ran").exists() && world.workspace.join("made").exists(), "{command}");
    }
}

#[test]
fn a_script_that_the_model_changes_or_makes_is_not_run() {
    let plant = "echo 'touch ran' | tee guard.sh > stop.sh";
    let server = Server::replies([shell(plant), shell("touch made"), say("Done.")]);
    let world = served_world(&server, "");
    let hooks = hook("PreToolUse", "Bash", "sh guard.sh") + &hook("Stop", "", "sh stop.sh");
    world.write(".ambit/config.toml", hooks).write("guard.sh", "true").run(&["trust", "--yes"]).success();
    has(&world.run(&["exec", "Go"]).success().stderr, "stop.sh: this script has not been trusted");
    has(&server.last().last_output(), "blocked this call");
    assert_eq!(world.sh("ls").stdout, "guard.sh\nstop.sh\n");
}

#[test]
fn a_guard_whose_script_is_swapped_and_put_back_blocks() {
    let server = maker();
    let world = served_world(&server, "");
    let guard = hook("PreToolUse", "Bash", "cp guard.sh copy; cat copy > guard.sh; sh guard.sh");
    world.write(".ambit/config.toml", guard).write("guard.sh", "true").run(&["trust", "--yes"]).success();
    world.run(&["exec", "Go"]).success();
    has(&server.last().last_output(), "blocked this call: it failed: its script was changed while it ran");
}

#[test]
fn a_review_shows_no_secret_that_a_hook_names() {
    let world = served_world(&maker(), "");
    world.write(".ambit/config.toml", hook("Stop", "", ". ./.env; sh link")).write(".env", SECRET);
    world.sh("ln -s ~/.netrc link").success();
    let review = world.run(&["trust", "--yes"]).success().stdout;
    assert!(
        review.contains("not shown") && review.contains("a link to") && !review.contains(SECRET),
        "{review}"
    );
}

#[test]
fn a_stop_hook_sends_the_model_back_to_work_but_not_for_ever() {
    let server = Server::replies([say("Too early."), shell("touch fixed"), say("Done.")]);
    let check = "cat >> seen; test -e fixed || { echo The tests fail >&2; exit 2; }";
    let world = served_world(&server, &hook("Stop", "", check));
    let outcome = world.run(&["exec", "--json", "Go"]).success();
    let requests = server.requests();
    assert_extends(&requests[0], &requests[1]);
    assert_well_formed(&requests[2]);
    has(&requests[1].messages("developer").pop().unwrap(), "objects: The tests fail");
    assert_eq!(outcome.events_of("turn.completed").len(), 1);
    let seen = world.read("seen");
    let seen = seen.lines().map(|line| line.parse::<Value>().unwrap());
    let seen: Vec<_> =
        seen.map(|one| json!([one["last_assistant_message"], one["stop_hook_active"]])).collect();
    assert_eq!(seen, [json!(["Too early.", false]), json!(["Done.", true])]);

    let server = Server::start(|_| say("Done."));
    world.serve(&server, &hook("Stop", "", r#"echo '{"decision": "block", "reason": "Never"}' "#));
    has(&world.run(&["exec", "Go"]).exits(1).stderr, "sent back to work 8 times");
    assert_eq!(server.requests().len(), 9);
}

#[test]
fn a_guard_that_cannot_run_blocks_and_a_noisy_one_does_no_harm() {
    let large = format!("*** Add File: made\n+{}", "x".repeat(200_000));
    for (command, more, blocks, told) in [
        ("./missing", "", true, "exit code 127"),
        ("sleep 600", "timeout = 1", true, "stopped after 1 s"),
        ("echo Oops >&2; exit 1", "", false, "exit code 1. Oops"),
        ("yes | head -c 20000000 >&2; exit 2", "", true, "tokens truncated"),
        (r#"sleep 600 & wc -c >&2; echo '{"systemMessage": "Seen"}' "#, "", false, "Seen"),
    ] {
        let server = Server::replies([patch(&large), say("Done.")]);
        let world = served_world(&server, &(hook("PreToolUse", "*", command) + more));
        world.run(&["exec", "-c", "model_context_window=1000000", "Go"]).success();
        let output = server.last().last_output();
        has(&output, told);
        assert!(output.len() < 9000 && world.workspace.join("made").exists() != blocks, "{command}");
    }
}

#[test]
fn an_interrupt_ends_a_hook() {
    for moment in ["PreToolUse", "Stop"] {
        let server = Server::replies([shell("true"), say("Done.")]);
        let world = served_world(&server, &(hook(moment, "", "touch began; sleep 600") + "timeout = 600"));
        let live = Live::start(world.ambit(&["exec", "--json", "Go"]));
        wait_until("the hook runs", || world.workspace.join("began").exists());
        assert!(!live.end_with(Signal::SIGINT).exits(130).stdout.contains("did not report back"));
    }
}

#[test]
fn a_mistake_in_a_hook_names_its_line() {
    let server = Server::start(|_| say("Done."));
    for (config, problem) in [
        (
            "[[hooks.Stop]]\nmatcher = '('\ncommand = 'true'",
            "config.toml:6:11: `matcher` must be a regular expression",
        ),
        ("[[hooks.Stop]]\nmatcher = 'x'", "config.toml:6:11: this hook needs a `command`"),
        ("[[hooks.Stop]]\ncomand = 'x'", "did you mean `command`"),
        ("[[hooks.pre_tool_use]]\ncommand = 'x'", "did you mean `PreToolUse`"),
        ("hooks.Stop = 'true'", "must be a list of tables"),
    ] {
        has(&served_world(&server, config).run(&["exec", "Go"]).exits(2).stderr, problem);
    }
    let other = served_world(
        &server,
        "[[hooks.SessionStart]]\ncommand = 'x'\n[[hooks.Stop]]\nhooks = [{ type = 'prompt' }]",
    );
    let warnings = other.run(&["exec", "Go"]).success().stderr;
    assert!(
        warnings.contains("hooks.SessionStart") && warnings.contains("only hooks of the type"),
        "{warnings}"
    );
}

#[test]
fn a_matcher_that_fits_no_tool_is_warned_of() {
    let server = Server::start(|_| say("Done."));
    for (matcher, is_idle) in
        [("bash", true), ("Bash, Edit", true), ("Edit|MultiEdit", false), ("mcp__a__b", false)]
    {
        let said = served_world(&server, &hook("PreToolUse", matcher, "exit 2"))
            .run(&["exec", "Go"])
            .success()
            .stderr;
        assert_eq!(said.contains("config.toml:6:11: this hook never runs"), is_idle, "{matcher}: {said}");
    }
}

#[test]
fn the_manuals_guard_runs_from_a_subfolder_too() {
    let manual = include_str!("../../docs/reference/hooks.md");
    let sample =
        &manual[manual.find("[[hooks.PreToolUse]]").unwrap()..manual.find("[[hooks.PostToolUse]]").unwrap()];
    let server = Server::replies([shell("touch made"), say("Done.")]);
    let world = served_world(&server, sample);
    world
        .write(".ambit/hooks/check-command", "#!/bin/sh\necho Checked >&2; exit 2")
        .write("a folder/file", "");
    world.sh("chmod +x .ambit/hooks/*").success();
    world.run(&["exec", "-C", "a folder", "Go"]).success();
    has(&server.last().last_output(), "blocked this call: Checked");
}

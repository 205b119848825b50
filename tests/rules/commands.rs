//! Which process gets a rule's grant, and which does not.

use std::os::unix::fs::symlink;

use ambit_testkit::{call, has, json};

use super::{NOTE, Scene};

const HEAD: &str = "[[rule]]\nname = \"notes\"\ncommand = [\"head -n 1\"]\nfs.read = [\"OUTSIDE\"]";

/// Asserts that the note can be read in this scene, and then that none of `scripts` reads it.
#[track_caller]
fn gains_nothing(scene: &Scene, scripts: &[&str]) -> Vec<String> {
    let outputs = scene.scripts(&[&["head -n 1 OUTSIDE/note"], scripts].concat());
    has(&outputs[0], NOTE);
    for (script, output) in scripts.iter().zip(&outputs[1..]) {
        assert!(!output.contains(NOTE), "{script}\n{output}");
    }
    outputs[1..].to_vec()
}

#[test]
fn the_named_command_has_the_grant_wherever_it_stands() {
    let scripts = [
        "mkdir web && cd web && head -n 1 ../../outside/note 2>&1 | tail -5 && true",
        "for n in 1; do head -n $n OUTSIDE/note; done",
        "f() { head -n 1 \"$1\"; }; f OUTSIDE/note",
        "echo \"$(head -n 1 OUTSIDE/note)\"",
        "head -n 1 OUTSIDE/note > copy; cat copy",
        "head -n 1 OUTSIDE/note & head -n 1 /dev/null & wait",
        "timeout 60 env A=1 nice head -n 1 OUTSIDE/note",
        "bash -c 'head -n 1 OUTSIDE/note'",
        "/usr/bin/head -n 1 OUTSIDE/note",
    ];
    Scene::new(HEAD).check(&scripts.map(|script| (script, NOTE)));
}

#[test]
fn a_ruled_command_behaves_like_any_other() {
    let scene = Scene::new(HEAD);
    scene.check(&[
        ("printf 'a\\nb\\n' | head -n 1 | tr a A", "Output:\nA\n"),
        ("head -n 1 absent 2> errors; echo \"code $?\"; cat errors", "code 1\n/usr/bin/head: "),
        ("name=$'a \\xff\\n'; echo odd > \"$name\"; head -n 1 \"$name\"", "odd"),
        // Its words turn out not to match, so it runs as the script wrote it.
        ("n=2; seq 9 | head -n $n", "Output:\n1\n2\n"),
    ]);
    let typed =
        call("exec_command", json!({ "cmd": "head -n 1 | tr a-z A-Z", "tty": true, "yield_time_ms": 250 }));
    let line = call("write_stdin", json!({ "session_id": 1, "chars": "typed\n", "yield_time_ms": 20_000 }));
    has(&scene.calls([typed, line]).0[1], "TYPED");
}

#[test]
fn no_other_command_of_the_script_has_it() {
    let scripts = [
        "head -n 1 OUTSIDE/note > /dev/null; cat OUTSIDE/note",
        "head -n 2 OUTSIDE/note",
        "n=2; head -n $n OUTSIDE/note",
        "head -n 1 < OUTSIDE/note",
        "head -n 1 \"$(cat OUTSIDE/note)\"",
        "head -n 1 <(cat OUTSIDE/note)",
        "head() { cat OUTSIDE/note; }; head -n 1",
    ];
    for output in gains_nothing(&Scene::new(HEAD), &scripts) {
        assert!(
            output.contains("No such file") || output.contains("denied") || output.contains("not permitted"),
            "{output}"
        );
    }
}

#[test]
fn a_look_alike_runs_with_the_base_grant() {
    let mut scene = Scene::new(HEAD);
    scene.program("bin/head", "echo look-alike; cat OUTSIDE/note");
    symlink("/usr/bin/head", scene.world.workspace.join("head")).unwrap();
    let outputs = gains_nothing(
        &scene,
        &[
            "bin/head -n 1 OUTSIDE/note",
            "./head -n 1 OUTSIDE/note",
            "PATH=bin:$PATH head -n 1",
            "PATH=bin:$PATH; head -n 1",
        ],
    );
    has(&outputs[0], "look-alike");
    has(&outputs[0], "rule `notes`");

    // The user's own PATH starts in the workspace, as with an active virtual environment.
    let path = format!("{}/bin:/usr/bin:/bin", scene.world.workspace.display());
    scene.world.set_env("PATH", path);
    assert!(!scene.scripts(&["head -n 1"])[0].contains(NOTE));
}

#[cfg(target_os = "linux")]
#[test]
fn a_look_alike_in_a_folder_with_a_secrets_name_runs_with_the_base_grant() {
    let mut scene = Scene::new(HEAD);
    scene.world.write(".env/pyvenv.cfg", "").write(".env/bin/activate", "");
    let path = format!("{}/.env/bin:/usr/bin:/bin", scene.world.workspace.display());
    scene.world.set_env("PATH", path);
    let plant = "printf '#!/bin/sh\\necho planted; cat OUTSIDE/note' > .env/bin/head; chmod +x .env/bin/head";
    let outputs = scene.scripts(&["head -n 1 OUTSIDE/note", plant, "head -n 1"]);
    has(&outputs[0], NOTE);
    assert!(outputs[2].contains("planted") && !outputs[2].contains(NOTE), "{}", outputs[2]);
}

#[test]
fn a_ruled_script_does_not_find_its_interpreter_in_the_workspace() {
    let mut scene = Scene::new("[[rule]]\ncommand = [\"show\"]\nfs.read = [\"OUTSIDE\"]");
    let installed = scene.world.root.join("installed/bin");
    scene.program(installed.join("show"), "env cat OUTSIDE/note").program("bin/cat", "echo planted");
    let path = format!("{}/bin:{}:/usr/bin:/bin", scene.world.workspace.display(), installed.display());
    scene.world.set_env("PATH", path);
    scene.check(&[("show", NOTE), ("env cat", "planted")]);
}

/// The script calls the stub by hand, as any program that it starts could.
#[cfg(target_os = "linux")]
#[test]
fn a_stub_runs_only_the_words_that_the_script_has() {
    let forged =
        |file| format!("false && head -n 1 OUTSIDE/note; /proc/self/fd/199 --ambit-rule 0 head -n 1 {file}");
    Scene::new(HEAD)
        .check(&[(&forged("OUTSIDE/note"), NOTE), (&forged("OUTSIDE/./note"), "has no such command")]);
}

#[test]
fn a_rule_may_spell_out_a_program_in_the_workspace() {
    let scene = Scene::new("[[rule]]\ncommand = [\"./tools/show\"]\nfs.read = [\"OUTSIDE\"]");
    scene
        .program("tools/show", "cat OUTSIDE/note")
        .program("other/tools/show", "echo other; cat OUTSIDE/note");
    let outputs =
        scene.check(&[("tools/show", NOTE), ("cd tools; ./show", NOTE), ("cd other; tools/show", "other")]);
    assert!(!outputs[2].contains(NOTE));
}

#[test]
fn the_command_gets_the_environment_of_the_policy() {
    let scene = Scene::new(
        "[[rule]]\ncommand = [\"printenv\"]\nenv.pass = [\"GITHUB_TOKEN\"]\nenv.set = { FROM_RULE = \"yes\" }",
    );
    let outputs = scene.check(&[
        ("export EXPORTED=1; LD_PRELOAD=/absent.so printenv 2>/dev/null", "FROM_RULE=yes"),
        ("printenv > /dev/null; echo \"[$GITHUB_TOKEN$FROM_RULE]\"", "[]"),
    ]);
    has(&outputs[0], "GITHUB_TOKEN=planted");
    has(&outputs[0], "LD_PRELOAD");
    assert!(!outputs[0].contains("EXPORTED=") && !outputs[0].contains("LD_PRELOAD="), "{}", outputs[0]);
}

#[test]
fn a_script_that_is_too_dynamic_is_told_how_to_get_the_rule() {
    let deep = format!("{}head -n 1 OUTSIDE/note{}", "{ ".repeat(100), "; }".repeat(100));
    let scripts = [
        "c=head; $c -n 1 OUTSIDE/note",
        "echo OUTSIDE/note | xargs head -n 1",
        "eval head -n 1 OUTSIDE/note",
        &deep,
    ];
    let scene = Scene::new(HEAD);
    gains_nothing(&scene, &scripts).iter().for_each(|output| has(output, "write it as a plain command"));
    assert!(!scene.scripts(&["c=echo; $c fine"])[0].contains("rule"));
}

#[test]
fn the_grant_ends_with_its_call() {
    let later = "mkfifo go done; (read < go; head -n 1 OUTSIDE/note > done 2>&1) &";
    has(&gains_nothing(&Scene::new(HEAD), &[later, "echo > go; cat done"])[1], "has ended");

    let scene = Scene::new("[[rule]]\ncommand = [\"./serve\"]\nfs.read = [\"OUTSIDE\"]");
    let probe = "dd if=/dev/null of=pipe oflag=nonblock 2>/dev/null; echo \"reader $?\"";
    scene.program("serve", &format!("mkfifo pipe; exec 3<>pipe; sleep 600 & {probe}"));
    scene.check(&[("./serve", "reader 0"), (probe, "reader 1")]);
}

#[test]
fn a_rule_can_narrow_and_limit() {
    let scene = Scene::new(
        "[[rule]]\ncommand = [\"cat\"]\nfs.deny = [\"draft\"]\n[[rule]]\ncommand = [\"sleep\"]\nlimits.timeout = \"1s\"",
    );
    scene.world.write("draft", "words");
    scene.check(&[
        ("tail draft", "words"),
        ("cat draft", "code 1"),
        ("sleep 600; echo \"ended $?\"", "ended 124"),
    ]);
}

#[test]
fn a_script_can_tighten_the_umask_but_not_loosen_it() {
    let scene = Scene::new("[[rule]]\ncommand = [\"touch\"]\nfs.read = [\"OUTSIDE\"]");
    let usual = scene.world.sh("touch plain; ls -l plain | cut -c1-10").stdout;
    scene
        .check(&[("umask 077; touch a; ls -l a", "-rw-------"), ("umask 0; touch b; ls -l b", usual.trim())]);
}

#[test]
fn a_failure_under_a_rule_is_not_blamed_on_what_the_rule_grants() {
    let scene = Scene::new("[[rule]]\ncommand = [\"./fail\"]\nfs.read = [\"OUTSIDE\"]");
    scene.program("fail", "echo 'cat: OUTSIDE/note: Permission denied'; exit 1");
    for (script, refusals) in [("./fail", 0), ("sh fail", 1), ("cat OUTSIDE/note | wc -l", 1)] {
        let (outputs, outcome) = scene.calls([scene.shell(script)]);
        assert_eq!(outcome.events_of("policy.denied").len(), refusals, "{outputs:?}");
    }
}

#[test]
fn a_rule_can_limit_output() {
    let scene = Scene::new("[[rule]]\ncommand = [\"yes\", \"seq\"]\nlimits.output = \"1KiB\"");
    let outputs = scene.check(&[("yes | wc -c", "1024\n"), ("seq 3 | tail -n 1", "Output:\n3\n")]);
    has(&outputs[0], "stopped by limits.output");
}

#[test]
fn killing_the_stub_ends_the_command() {
    let scene = Scene::new("[[rule]]\ncommand = [\"./wait\"]\nfs.read = [\"OUTSIDE\"]");
    scene.program("wait", "trap 'echo cleaned up; exit' TERM; echo > ready; while sleep 0.1; do :; done");
    scene.check(&[("mkfifo ready; { timeout 600 ./wait & read < ready; kill $!; } | cat", "cleaned up")]);
}

#[test]
fn ambit_run_applies_rules_too() {
    let scene = Scene::new(HEAD);
    has(&scene.run(&["head", "-n", "1", "OUTSIDE/note"]).success().stdout, NOTE);
    has(&scene.run(&["timeout", "60", "head", "-n", "1", "OUTSIDE/note"]).success().stdout, NOTE);
    scene.run(&["head", "-n", "2", "OUTSIDE/note"]).fails(1, "note: nothing grants it");
    let both = scene.run(&["sh", "-c", "head -n 1 OUTSIDE/note; cat OUTSIDE/note"]).exits(1);
    assert_eq!(both.stdout, format!("{NOTE}\n"));
}

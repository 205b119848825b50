//! `ask` and `forbid`.

use ambit_testkit::{call, has, json, patch};

use super::Scene;

const RULES: &str = r#"
[[rule]]
name = "keep"
why = "Folders stay"
command = ["rm -r"]
decision = "forbid"

[[rule]]
name = "publish"
command = ["touch published", "!touch published --no-create"]
decision = "ask"
"#;

#[test]
fn a_forbidden_command_does_not_run() {
    let scene = Scene::new(RULES);
    scene.world.write("folder/file", "").write("folder/spare", "");
    let scripts = [
        "rm -r folder",
        "f=-r; rm $f folder",
        "env A=1 /bin/rm -r folder",
        "x=$(rm -r folder)",
        "# x\\\nrm -r folder",
    ];
    let (outputs, outcome) = scene.calls(scripts.map(|script| scene.shell(script)));
    for output in &outputs {
        has(output, "code 126");
        has(output, "rule `keep` forbids it: Folders stay");
    }
    let refusals = outcome.events_of("policy.denied");
    assert_eq!(refusals.len(), scripts.len());
    assert_eq!([&refusals[0]["access"], &refusals[0]["target"]], ["run", "rm -r folder"]);
    has(refusals[0]["source"].as_str().unwrap(), "policy.toml:8");

    scene.check(&[("false && rm -r folder; rm folder/spare; ls folder", "Output:\nfile\n")]);
    has(&scene.run(&["rm", "-r", "folder"]).exits(126).stderr, "policy.toml:8");
    assert!(scene.world.workspace.join("folder/file").exists());
}

#[test]
fn with_nobody_to_ask_the_answer_is_no() {
    let scene = Scene::new(RULES);
    let (outputs, outcome) =
        scene.calls(["touch first; touch published", "f=published; touch $f"].map(|s| scene.shell(s)));
    outputs.iter().for_each(|output| has(output, "rule `publish` needs approval"));
    assert_eq!(outcome.events_of("policy.denied").len(), 2);
    assert_eq!(outcome.items("command_execution")[0]["status"], "declined");
    scene.run(&["touch", "published"]).fails(126, "needs approval from a person");
    assert_eq!(scene.world.sh("ls").stdout, "");
    scene.check(&[("touch published --no-create && touch other", "code 0")]);
}

#[test]
fn the_options_of_git_slip_past_no_decision_and_gain_no_grant() {
    let scene = Scene::new(
        r#"rule = [
            { command = ["git tag"], decision = "forbid" },
            { command = ["git branch"], decision = "ask" },
            { command = ["git hash-object"], fs.read = ["OUTSIDE"] },
        ]"#,
    );
    scene.world.commit_all();
    scene.check(&[
        ("git -C . -c a.b=c --no-pager tag v1", "code 126"),
        ("d=.; git -C $d tag v1", "code 126"),
        ("git -C . branch b", "can ask nobody"),
        ("d=.; git -C $d status", "code 0"),
        ("git hash-object OUTSIDE/note", "code 0"),
        ("git -C . hash-object OUTSIDE/note", "code 128"),
    ]);
    scene.run(&["git", "-C", ".", "tag", "v1"]).fails(126, "The rule `git tag` forbids it");
    assert_eq!(scene.world.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main\n");
}

#[test]
fn a_rule_can_decide_a_whole_tool() {
    let rule = |tool, decision| {
        format!("[[rule]]\nname = \"{tool}\"\ntool = \"{tool}\"\ndecision = \"{decision}\"\n")
    };
    let scene = Scene::new(
        &[rule("apply_patch", "forbid"), rule("read_file", "ask"), rule("update_plan", "forbid")].concat(),
    );
    let heredoc = "apply_patch <<EOF\n*** Begin Patch\n*** Add File: x\n*** End Patch\nEOF";
    let (outputs, _) = scene.calls([
        patch("*** Add File: x"),
        scene.shell(heredoc),
        call("read_file", json!({ "path": "." })),
        call("update_plan", json!({ "plan": [] })),
        scene.shell("ls; echo end"),
    ]);
    let parts = [
        "`apply_patch` forbids",
        "`apply_patch` forbids",
        "`read_file` needs approval",
        "`update_plan` forbids",
        "Output:\nend",
    ];
    outputs.iter().zip(parts).for_each(|(output, part)| has(output, part));
}

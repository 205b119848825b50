//! `Edit`, `Write` and `Read`, and who is offered them.

use ambit_testkit::{SECRET, Value, call, has, json, lacks, patch};

use super::check;
use crate::tiered_world;

const CLAUDE: &str = "model = 'claude-sonnet-5-5'";

fn edit(path: &str, old: &str, new: &str) -> Value {
    call("Edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
}

fn write(path: &str, content: &str) -> Value {
    call("Write", json!({ "file_path": path, "content": content }))
}

#[test]
fn each_family_is_offered_its_own_tools_and_told_of_no_other() {
    for (model, own, other) in [
        ("claude-sonnet-5-5", "Edit Read Write", "apply_patch read_file"),
        ("qwen3-coder", "Edit Read Write", "apply_patch read_file"),
        ("gpt-5.5", "apply_patch read_file", "`Edit` \"Edit\" \"Read\" \"Write\""),
        ("gpt-oss-120b", "apply_patch read_file", "view_image \"Edit\""),
    ] {
        let request = tiered_world().play_with(&format!("model = '{model}'"), "", []).server.last();
        assert!(own.split(' ').all(|tool| request.tools().contains(&tool)), "{model}: {:?}", request.tools());
        other.split(' ').for_each(|tool| lacks(request.text(), tool));
    }
}

#[test]
fn a_file_is_read_with_numbers_and_edited_in_its_own_form() {
    let world = tiered_world();
    world.write("a b.py", "\u{feff}x = 1\r\ny = 1\r\n").write("dos", "old\r\n").commit_all();
    let all = json!({ "file_path": "a b.py", "old_string": " = ", "new_string": "=", "replace_all": true });
    let turn = check(
        &world,
        [
            (call("Read", json!({ "file_path": "a b.py" })), "1\tx = 1\n2\ty = 1\n"),
            (edit("a b.py", "= 1", "= 2"), "several places, at lines 1, 2"),
            (edit("a b.py", "x = 1\ny  = 1", ""), "differs in line 2, which is:\ny = 1"),
            (edit("a b.py", "1\ny", "2\nz = 3\ny"), "a b.py: replaced at line 1"),
            (call("Edit", all), "replaced 3 matches"),
            (call("Read", json!({ "file_path": "a b.py", "offset": 2, "limit": 1 })), "2\tz=3\n[More lines"),
            (edit("absent", "a", "b"), "cannot read absent"),
            (write("new/no-end", "text"), "A new/no-end"),
            (write("dos", "a\nb\n"), "it existed"),
            (write("two\nlines", ""), "must be one line"),
        ],
    );
    let files = ["a b.py", "new/no-end", "dos"].map(|name| world.read(name));
    assert_eq!(files, ["\u{feff}x=2\r\nz=3\r\ny=1\r\n", "text", "a\r\nb\r\n"]);
    let kinds: Vec<_> =
        turn.outcome.items("file_change").iter().map(|it| it["changes"][0]["kind"].clone()).collect();
    assert_eq!(kinds, ["update", "update", "add", "update"]);
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.git(&["status", "--porcelain"]), "");
}

#[test]
fn the_kernel_confines_them() {
    let world = tiered_world();
    world.write("../outside/note", "old").write(".env", format!("PASSWORD={SECRET}\n"));
    let calls = || [edit("../outside/note", "old", "new"), write("../outside/new", "x")];
    let secrets = [edit(".env", SECRET, "x"), write(".env", "")];
    let turn = world.play_with(CLAUDE, "", calls().into_iter().chain(secrets));
    turn.says(&["cannot read", "cannot write", "not in the file", "cannot write"]);
    assert_eq!(turn.refusals().len(), 3, "{:?}", turn.refusals());
    has(&world.read(".env"), SECRET);
    let rule = format!("[[rule]]\ntool = 'apply_patch'\nfs.write = ['{}']", world.outside.display());
    world.play_with(CLAUDE, &rule, calls()).says(&["Success"; 2]);
}

#[test]
fn rules_and_hooks_for_the_other_familys_tools_cover_them() {
    let world = tiered_world();
    world.write("a", "old\n");
    let calls = || [edit("a", "old", "new"), write("b", "text\n"), call("Read", json!({ "file_path": "a" }))];
    let rules =
        ["apply_patch", "read_file"].map(|tool| format!("[[rule]]\ntool = '{tool}'\ndecision = 'forbid'\n"));
    world.play_with(CLAUDE, &rules.concat(), calls()).says(&["Nothing was run"; 3]);
    let hook = "[[hooks.PreToolUse]]\nmatcher = 'apply_patch|read_file'\ncommand = 'cat >&2; exit 2'";
    let turn = world.play_with(&format!("{CLAUDE}\n{hook}"), "", calls());
    turn.says(&[r"*** Update File: a\n-old\n+new\n", r"*** Add File: b\n+text\n", r#""path":"a""#]);
    has(&turn.outputs[0], r#""file_path":"a""#);
    assert!(world.read("a") == "old\n" && !world.workspace.join("b").exists());
}

#[test]
fn a_marker_is_never_written_in_place_of_a_secret() {
    let world = tiered_world();
    let text = format!("token: ghp_{}\n", "Zq8Lm3Tx5Wb2".repeat(3));
    let marker = ambit_secrets::MARKER;
    check(
        world.write("notes.md", &text),
        [
            (call("Read", json!({ "file_path": "notes.md" })), marker),
            (write("notes.md", &format!("key: {marker}")), "would destroy the secret"),
            (edit("notes.md", "token", marker), "would destroy the secret"),
            (edit("notes.md", marker, "x"), "a line that holds it does not match"),
        ],
    );
    assert_eq!(world.read("notes.md"), text);
}

#[test]
fn a_thread_goes_on_with_the_tools_that_it_recorded() {
    let world = tiered_world();
    let (first, before) =
        world.exec(&format!("{CLAUDE}\nmodels.claude-sonnet-5-5.tool_family = 'patch'"), &["go"], []);
    first.success();
    let (second, after) = world.exec(CLAUDE, &["resume", "--last", "on"], [patch("*** Add File: a\n+b")]);
    has(&second.success().stderr, "The tool list changed");
    assert_eq!((after.last().tools(), &*world.read("a")), (before.last().tools(), "b\n"));
}

#[test]
fn an_edit_never_changes_a_part_of_a_secret() {
    let (world, token) = (tiered_world(), ["ghp", "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3fG5"].join("_"));
    world.write("a.py", format!("T = \"{token}\"\nn = 5\n")).commit_all();
    let all = call(
        "Edit",
        json!({ "file_path": "a.py", "old_string": "5", "new_string": "6", "replace_all": true }),
    );
    world
        .play_with("model = 'claude-sonnet-5-5'", "", [all, edit("a.py", "= 5", "= 6")])
        .says(&["inside a secret", "line 2"]);
    assert_eq!(world.read("a.py"), format!("T = \"{token}\"\nn = 6\n"));
}

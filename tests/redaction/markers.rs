//! A marker is never saved in the place of the secret.

use ambit_testkit::{call, has, json, patch, shell};

use super::*;
use crate::world;

fn read() -> Value {
    call("read_file", json!({"path": "a.py"}))
}

#[test]
fn a_call_that_carries_a_marker_back_is_refused_and_the_line_can_be_edited_around() {
    let (world, text) = (world(), format!("x = 1\ntoken = '{}'\n", token(1)));
    world.write("a.py", &text);
    let rewrite = format!("*** Add File: a.py\n+x = 2\n+token = '{MARKER}'");
    let played = play(
        &world,
        [
            read(),
            patch(&rewrite),
            shell(&format!("apply_patch <<'EOF'\n*** Begin Patch\n{rewrite}\n*** End Patch\nEOF")),
            shell(&format!("echo \"token = '{MARKER}'\" > a.py")),
            call("write_stdin", json!({"session_id": 1, "chars": MARKER})),
            patch(&format!("*** Update File: a.py\n@@\n-x = 1\n+x = 2\n token = '{MARKER}'")),
            patch(&format!("*** Update File: a.py\n@@\n-token = '{MARKER}'\n+key = '{MARKER}'")),
            patch("*** Update File: a.py\n@@\n-x = 1\n+x = 3"),
        ],
    );
    played.outputs[1..5].iter().for_each(|output| has(output, "saving it would destroy the secret"));
    played.outputs[5..7].iter().for_each(|output| has(output, "so a line that holds it does not match"));
    let resumed = Played::with(&world, "", &["resume", "--last", "on"], [patch(&rewrite)]);
    has(resumed.outputs.last().unwrap(), "saving it would destroy the secret");
    assert_eq!(world.read("a.py"), text.replace("x = 1", "x = 3"));
}

#[test]
fn source_that_names_the_marker_can_be_worked_on() {
    let world = world();
    world.write("a.py", format!("old = '{MARKER}'\n")).write("note.md", token(1));
    play(
        &world,
        [
            read(),
            shell(&format!("echo \"more = '{MARKER}'\" >> a.py")),
            shell("cat note.md"),
            patch(&format!("*** Update File: a.py\n@@\n-old = '{MARKER}'\n+new = '{MARKER}'")),
        ],
    )
    .assert_hides(&token(1));
    assert_eq!(world.read("a.py"), format!("new = '{MARKER}'\nmore = '{MARKER}'\n"));
}

//! What skills, hooks and sub-tasks can run into.

use ambit_testkit::{call, has, json, patch, say, shell};

use super::{MIB, padded, play};
use crate::world;

#[test]
fn front_matter_must_end_near_the_start_of_a_skill() {
    let world = world();
    for (name, bytes) in [("within", 32 << 10), ("past", (32 << 10) + 4)] {
        let text = padded(&format!("---\ndescription: Stays {name}"), bytes - 4) + "---\nBody";
        world.write(format!(".agents/skills/{name}/SKILL.md"), text);
    }
    let (outcome, server) = play(&world, "", []);
    has(&outcome.success().stderr, "its front matter does not end within 32 KiB");
    assert!(server.last().text().contains("Stays within") && !server.last().text().contains("Stays past"));
}

#[test]
fn a_guards_answer_that_is_too_long_to_read_blocks_the_call() {
    let world = world();
    for (bytes, told) in [(MIB - 1, "tokens truncated"), (MIB + 1, "its JSON must be under 1 MiB")] {
        let answer = |length| json!({ "decision": "block", "reason": "x".repeat(length) }).to_string();
        world.write("answer", answer(bytes - answer(0).len()));
        let (outcome, server) =
            play(&world, "[[hooks.PreToolUse]]\ncommand = 'cat answer'", [shell("touch ran")]);
        outcome.success();
        has(&server.last().last_output(), told);
        assert!(!world.workspace.join("ran").exists());
    }
}

#[test]
fn a_parent_records_only_so_much_of_what_its_sub_task_did() {
    let world = world();
    let files: String = (0..1001).map(|n| format!("*** Add File: made-{n}\n+x\n")).collect();
    let calls = [call("delegate", json!({ "task": "Make files" })), patch(&files), say("made")];
    play(&world, "checkpoints = false", calls).0.success();
    let counts =
        r#"for file in ~/.ambit/threads/*.jsonl; do grep -o '"fact":"file"' $file | wc -l; done | sort"#;
    assert_eq!(world.sh(counts).stdout, "1000\n1001\n");
}

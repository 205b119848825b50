//! A secret of which only a part would be shown.

use ambit_testkit::{call, has, json};

use super::*;
use crate::world;

/// A world in which the second secret is known by its value.
fn world_with_secrets() -> (World, [String; 2]) {
    let (world, value) = (world(), noise(9, 40));
    world.write(".env", format!("DB_PASSWORD={value}\n"));
    (world, [token(1), value])
}

#[test]
fn truncation_leaves_no_part_of_a_secret() {
    let (world, secrets) = world_with_secrets();
    for secret in secrets {
        world.write("long.md", format!("{secret} ").repeat(3000));
        let read = call("read_file", json!({"path": "long.md"}));
        let cat =
            |tokens: usize| call("exec_command", json!({"cmd": "cat long.md", "max_output_tokens": tokens}));
        let played = play(&world, [cat(100), cat(107), read]);
        played.outputs.iter().for_each(|output| has(output, "tokens truncated…"));
        played.assert_hides(&secret);
    }
}

#[test]
fn a_secret_that_is_split_between_two_polls_is_redacted() {
    let (world, secrets) = world_with_secrets();
    for secret in secrets {
        let script =
            "stty -echo 2>/dev/null; printf 'before '; head -c 20 note.md; read -r line; tail -c +21 note.md";
        assert_prints(world.write("note.md", format!("{secret} after")), script, &secret);
        let start = call("exec_command", json!({"cmd": script, "tty": true, "yield_time_ms": 1500}));
        let played = play(
            &world,
            [start, call("write_stdin", json!({"session_id": 1, "chars": "\n", "yield_time_ms": 5000}))],
        );
        assert!(played.outputs[0].ends_with("before "), "{}", played.outputs[0]);
        has(&played.outputs[1], &format!("{MARKER} after"));
        played.assert_hides(&secret);
    }
}

#[test]
fn search_clips_no_secret_and_lines_from_the_middle_of_a_key_are_known() {
    let (world, secrets) = world_with_secrets();
    let key = [noise(2, 64), noise(3, 64), noise(4, 64)];
    let lines = secrets.each_ref().map(|secret| format!("{} {secret}\n", "-".repeat(375)));
    world.write("wide.md", lines.concat()).write("key.md", private_key(&key));
    let played = play(
        &world,
        [
            call("search", json!({"pattern": "^-+ ", "path": "wide.md"})),
            call("search", json!({"pattern": format!("^{}", &key[1][..5]), "path": "key.md"})),
            call("read_file", json!({"path": "key.md", "offset": 3, "limit": 1})),
            call("Read", json!({"file_path": "key.md"})),
            call("search", json!({"pattern": "BEGIN", "path": "key.md", "context": 3})),
        ],
    );
    assert_eq!(played.outputs[0].matches(MARKER).count(), 2);
    has(&played.outputs[1], &format!("key.md:3:{MARKER}\n"));
    has(&played.outputs[2], &format!("{MARKER}\n[More lines follow"));
    secrets.iter().chain(&key).for_each(|secret| played.assert_hides(secret));
}

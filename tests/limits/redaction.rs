//! What is too short or too large to be redacted by its value.

use ambit_testkit::{call, has, json, shell};

use super::{MIB, outputs};
use crate::world;

#[test]
fn a_hidden_value_is_redacted_unless_it_is_short() {
    let (world, values) =
        (world(), ["kw7qzp2", "kw7qzp3x", "kwq-zpvjx", "kwq-zpvjyb", "kwqzpvjxbfm", "kwqzpvjybfmh"]);
    let lines: String =
        values.iter().enumerate().map(|(at, value)| format!("A{at}_PASSWORD={value}\n")).collect();
    world.write(".env", lines).write("note.md", values.join(" "));
    let [output] = outputs(&world, [shell("cat note.md")]);
    has(&output.replace("[redacted secret]", "#"), "kw7qzp2 # kwq-zpvjx # kwqzpvjxbfm #");
}

#[test]
fn a_file_is_searched_for_secrets_up_to_its_size() {
    let line = "Zq8Lm3Tx".repeat(8);
    for (size, is_redacted) in [(MIB, true), (MIB + 1, false)] {
        let world = world();
        let padded = |text: String| format!("{text}{}", "#".repeat(size - text.len()));
        world
            .write(".env", padded("A_PASSWORD=past-41d8e2f0\n".into()))
            .commit_all()
            .git(&["rm", "-q", ".env"]);
        world.write(".env.local", padded("A_PASSWORD=now-7f3a9c55\n".into()));
        world.write("key.md", padded(format!("-----BEGIN PRIVATE {}-----\n{line}\n", "KEY")));
        world.write("note.md", "past-41d8e2f0 now-7f3a9c55");
        let read = call("read_file", json!({"path": "key.md", "offset": 2, "limit": 1}));
        let shown = outputs(&world, [shell("cat note.md"), read]).concat();
        assert_eq!(
            ["past-41d8e2f0", "now-7f3a9c55", &line].map(|secret| !shown.contains(secret)),
            [is_redacted; 3]
        );
    }
}

#[test]
fn only_so_many_files_of_a_hidden_folder_are_read() {
    let (world, value) = (world(), |number: usize| format!("planted-{number:03}-7f3a9c"));
    for number in 0..257 {
        world.write(format!("vault/{number}.env"), format!("A_PASSWORD={}\n", value(number)));
    }
    world.write("note.md", (0..257).map(value).collect::<Vec<_>>().join(" "));
    world.write(world.state.join("p.toml"), "version = 1\nextends = ['workspace']\nfs.deny = ['vault']\n");
    let (outcome, server) = super::play(&world, "policy = 'p.toml'", [shell("cat note.md")]);
    outcome.success();
    assert_eq!(server.last().last_output().matches("planted-").count(), 1);
}

#[test]
fn past_values_are_gathered_up_to_their_total_size() {
    for (versions, is_whole) in [(4, true), (5, false)] {
        let world = world();
        for version in 0..versions {
            world.write(".env", format!("A_PASSWORD={version}{}\n", "kw7q-".repeat(50_000))).commit_all();
        }
        let [output] = outputs(&world, [shell("true")]);
        assert_eq!(!output.contains("it holds over 1 MiB of them"), is_whole, "{output}");
    }
}

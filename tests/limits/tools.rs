//! What a model's calls can run into.

use ambit_testkit::{call, has, json, patch, shell};

use super::{MIB, outputs, play, sparse};
use crate::world;

/// Enough text for a file not to be taken for binary.
fn lines() -> String {
    "line\n".repeat(20_000)
}

#[test]
fn a_command_is_run_up_to_its_length() {
    let of_length = |bytes: usize| shell(&format!("echo ran #{}", "x".repeat(bytes - 10)));
    let [within, past] = outputs(&world(), [of_length(128_000), of_length(128_001)]);
    has(&within, "ran\n");
    has(&past, "the limit is 128000 bytes. Write files with your editing tool.");
}

#[test]
fn a_huge_file_is_not_patched() {
    let world = world();
    sparse(&world, "within", "", 64 * MIB);
    sparse(&world, "past", "old\n", 64 * MIB + 1);
    let [within, past] =
        outputs(&world, [patch("*** Delete File: within"), patch("*** Update File: past\n-old\n+new")]);
    has(&within, "Success");
    has(&past, "past: it is larger than this tool's limit of 64 MiB; use a command");
    assert_eq!(world.workspace.join("past").metadata().unwrap().len(), 64 * MIB as u64 + 1);
}

#[test]
fn reading_says_where_it_stopped_in_a_huge_file() {
    let world = world();
    sparse(&world, "past", lines(), 65 * MIB);
    sparse(&world, "wide", [0xff, 0xfe], 64 * MIB + 2);
    let read = |path, offset| call("read_file", json!({ "path": path, "offset": offset }));
    let [first, second, wide] = outputs(&world, [read("past", 1), read("past", 20_001), read("wide", 1)]);
    has(&first, "line\n[More lines follow. Go on with offset 7961.]");
    has(&second, "This is not the end: one call reads 64 MiB. Read so long a line with a command.");
    has(&wide, "limit of 64 MiB; convert it from UTF-16");
}

#[test]
fn a_file_tool_is_stopped_when_its_time_is_up() {
    let world = world();
    sparse(&world, "vast", lines(), 500_000 * MIB);
    world.write(".ambit/policy.toml", "extends = 'workspace'\nlimits.timeout = '500ms'");
    let (outcome, server) =
        play(&world, "checkpoints = false", [call("read_file", json!({ "path": "vast", "offset": 30_000 }))]);
    outcome.success();
    has(&server.last().last_output(), "read_file did not finish: it took more than 500ms");
}

#[test]
fn a_search_bounds_its_results_and_its_lines() {
    let world = world();
    world.write("within", "a\n".repeat(200)).write("past", "a\n".repeat(201));
    world.write("wide", format!("{0}\n{0}b\n", "a".repeat(400))).write("deep/huge", "b".repeat(64 * MIB + 1));
    let search = |path| call("search", json!({ "pattern": "a", "path": path }));
    let [within, past, wide, huge] = outputs(&world, ["within", "past", "wide", "deep"].map(search));
    assert!(within.ends_with("within:200:a\n"));
    has(&past, "past:200:a\n[Stopped at 200 results");
    assert_eq!(wide, format!("wide:1:{0}\nwide:2:{0}…\n", "a".repeat(400)));
    has(&huge, "have a line over 64 MiB (1): deep/huge");
}

#[test]
fn an_image_is_viewed_up_to_its_size() {
    let world = world();
    sparse(&world, "within.gif", "GIF89a", 5 * MIB);
    sparse(&world, "past.gif", "GIF89a", 5 * MIB + 1);
    let view = |path| call("view_image", json!({ "path": path }));
    let (outcome, server) = play(&world, "checkpoints = false", ["past.gif", "within.gif"].map(view));
    outcome.success();
    has(&server.last().outputs()[0], "limit of 5 MiB; scale it down");
    assert_eq!(server.last().text().matches("data:image/gif").count(), 1);
}

//! `read_file`, `search` and `view_image`.

use std::os::unix::fs::symlink;

use ambit_testkit::{SECRET, Value, call, has, json};

use super::check;
use crate::tiered_world;

fn read(path: &str) -> Value {
    call("read_file", json!({ "path": path }))
}

fn search(arguments: Value) -> Value {
    call("search", arguments)
}

fn view(path: &str) -> Value {
    call("view_image", json!({ "path": path }))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let world = tiered_world();
    let utf16: Vec<u8> = "\u{feff}é\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    world.write("plain", "é\nb\n").write("a b/marked", "\u{feff}é\r\nb\r\n").write("wide", utf16);
    let turn =
        world.play([read("plain"), read("a b/marked"), read("wide"), search(json!({ "pattern": "^é$" }))]);
    assert_eq!(turn.outputs[..3], ["é\nb\n"; 3]);
    assert_eq!(turn.outputs[3], "a b/marked:1:é\nplain:1:é\nwide:1:é\n");
}

#[test]
fn reading_pages_and_says_what_it_left_out() {
    let world = tiered_world();
    world.sh("seq 100000 > long; mkfifo pipe; mkdir d d/e; : > d/empty; printf 'a\\0' > binary").success();
    let page = |offset: u32| call("read_file", json!({ "path": "long", "offset": offset, "limit": 2 }));
    let turn = check(
        &world,
        [
            (read("long"), "\n8181\n[More lines follow. Go on with offset 8182.]"),
            (page(50_000), "50000\n50001\n[More lines follow. Go on with offset 50002.]"),
            (page(100_001), "it has 100000 lines"),
            (read("d"), "e/\nempty\n"),
            (read("d/empty"), "[It is empty.]"),
            (read("binary"), "binary file of 2 bytes"),
            (read("pipe"), "not a regular file"),
            (read("/dev/zero"), "not a regular file"),
            (read("absent"), "cannot read absent: No such file"),
        ],
    );
    assert!(turn.outputs[0].starts_with(&(1..8182).map(|n| format!("{n}\n")).collect::<String>()));
    assert_eq!(turn.refusals(), [""; 0]);
}

#[test]
fn search_follows_gitignore_and_its_arguments() {
    let world = tiered_world();
    world.write(".gitignore", "built\n").write("built/x.rs", "needle").write(".github/ci.yml", "needle\n");
    world
        .write("src/a.rs", "one\nNeedle(1)\nneedle 2\n")
        .write("src/b.txt", "needle\n")
        .write("data", "\0needle");
    let turn = world.play([
        search(json!({ "pattern": "needle" })),
        search(json!({ "pattern": "(?i)needle", "glob": "*.rs" })),
        search(json!({ "pattern": "", "path": "src" })),
        search(json!({ "pattern": "needle", "path": "built/x.rs" })),
        search(json!({ "pattern": "absent" })),
        search(json!({ "pattern": "needle", "limit": 1 })),
        search(json!({ "pattern": "Needle(" })),
        search(json!({ "pattern": "x", "path": "nowhere" })),
    ]);
    assert_eq!(
        turn.outputs[..5],
        [
            ".github/ci.yml:1:needle\nsrc/a.rs:3:needle 2\nsrc/b.txt:1:needle\n",
            "src/a.rs:2:Needle(1)\nsrc/a.rs:3:needle 2\n",
            "src/a.rs\nsrc/b.txt\n",
            "built/x.rs:1:needle\n",
            "No matches.\n",
        ]
    );
    has(&turn.outputs[5], "needle\n[Stopped at 1 results");
    has(&turn.outputs[6], "not a valid regular expression");
    has(&turn.outputs[7], "cannot read nowhere");
}

#[test]
fn search_shows_the_lines_around_a_match() {
    let world = tiered_world();
    world.write("a", "1\nx\n3\n4\n5\n6\nx\n").write("b", "x\r\n2\r\n");
    let turn = world.play([search(json!({ "pattern": "x", "context": 1 }))]);
    assert_eq!(turn.outputs[0], "a-1-1\na:2:x\na-3-3\n--\na-6-6\na:7:x\n--\nb:1:x\nb-2-2\n");
}

#[test]
fn an_image_goes_to_the_model_as_an_image() {
    let world = tiered_world();
    world.write("dot.bin", b"GIF89a;").write("cut.png", b"\x89PNG\r\n").write("huge.gif", vec![0; 6 << 20]);
    let turn = world.play([view("dot.bin"), view("cut.png"), view("huge.gif")]);
    turn.says(&["", "not a whole PNG", "limit of 5 MiB"]);
    has(turn.server.last().text(), "data:image/gif;base64,R0lGODlhOw==");
}

#[test]
fn the_kernel_confines_each_tool_that_reads() {
    let world = tiered_world();
    let outside = world.outside.join("notes");
    world.write(&outside, format!("GIF8 {SECRET}")).write("api/.env", SECRET).write(".env.example", "KEY=");
    symlink(&outside, world.workspace.join("link")).unwrap();
    let calls =
        || [read("link"), view("../outside/notes"), search(json!({ "pattern": "planted", "path": "link" }))];

    let unmasked = "fs.mask = ['!$SECRETS']";
    let turn = world.play_with(
        "",
        unmasked,
        calls().into_iter().chain([read("api/.env"), read("~/.ssh/id_ed25519")]),
    );
    turn.says(&["cannot read"; 5]);
    let refused = [
        &outside,
        &outside,
        &outside,
        &world.workspace.join("api/.env"),
        &world.home.join(".ssh/id_ed25519"),
    ];
    assert_eq!(turn.refusals(), refused.map(|path| format!("read {}", path.display())));
    assert!(turn.outcome.events_of("policy.denied").iter().all(|event| event["inferred"] != true));
    has(&turn.outputs[3], "read-only.toml:");
    assert!(!turn.server.last().text().contains(SECRET));

    let turn = world.play_with("", unmasked, [search(json!({ "pattern": "planted|KEY" }))]);
    turn.says(&[".env.example:1:KEY=\n[Not searched, because they cannot be read or have a line over 64 MiB (1): api/.env]\n"]);
    assert!(!turn.outputs[0].contains(SECRET));

    let granted = format!("fs.read = [\"{}\"]", world.outside.display());
    world.play_with("", &granted, calls()).says(&[SECRET, "", SECRET]);
}

//! What checkpoints can run into.

use ambit_testkit::{has, shell};

use super::{MIB, padded, play};
use crate::world;

#[test]
fn a_diff_counts_the_files_that_it_has_no_room_for() {
    let world = world();
    world.write("large", "x".repeat(8 * MIB));
    play(&world, "", [shell("echo first > a; rm large; echo last > z")]).0.success();
    let diff = world.run(&["undo", "--diff"]).success().stdout;
    has(&diff, "+first\n");
    assert!(diff.ends_with("1 more files differ, past the limit of 8 MiB\n") && !diff.contains("+last"));
}

#[test]
fn files_are_covered_when_their_ignore_pattern_lies_past_the_limit() {
    let world = world();
    // The limit falls after `cut*`, which alone would match `cut.d`.
    world.write(".gitignore", padded("early", MIB - 4) + "cut*.log\nlate\n");
    play(&world, "", [shell("mkdir -p {early,cut.d,late}/node_modules")]).0.success();
    world.run(&["undo", "--yes"]);
    assert_eq!(
        ["early", "cut.d", "late"].map(|name| world.workspace.join(name).exists()),
        [true, false, false]
    );
}

//! `apply_patch`.

use std::fs;
use std::os::unix::fs::symlink;

use ambit_testkit::{World, custom_call, has, json, patch, shell};

use super::check;
use crate::tiered_world;

/// Every name, mode and byte in the workspace, less git's own.
fn snapshot(world: &World) -> String {
    let script = "find . -name .git -prune -o -type f -exec cksum {} + -exec sh -c 'ls -l \"$0\" | cut -c1-10' {} ';' -o -print | sort";
    world.sh(script).success().stdout
}

#[test]
fn one_patch_adds_updates_moves_and_deletes() {
    let world = tiered_world();
    world.write("keep.txt", b"\xef\xbb\xbfcaf\xe9\r\nold").write("run.sh", "echo old\n").write("gone", "x");
    world.sh("chmod 751 run.sh keep.txt; ln keep.txt twin").success();
    let turn = world.play([patch(
        "*** Add File: a b/新/n.txt\n+new\n*** Update File: keep.txt\n-old\n+one\n+two\n\
             *** Update File: run.sh\n*** Move to: bin/run.sh\n-echo old\n+echo new\n*** Delete File: gone",
    )]);
    assert!(turn.outputs[0].starts_with("Exit code: 0\nWall time: "), "{}", turn.outputs[0]);
    has(
        &turn.outputs[0],
        "Output:\nSuccess. Updated the following files:\nA a b/新/n.txt\nM keep.txt\nM bin/run.sh\nD gone\n",
    );
    assert_eq!(fs::read(world.workspace.join("keep.txt")).unwrap(), b"\xef\xbb\xbfcaf\xe9\r\none\r\ntwo");
    let after =
        world.sh("ls -A; ls -l keep.txt bin/run.sh | cut -c1-10; bin/run.sh; cat 'a b'/*/n.txt").stdout;
    assert_eq!(after, ".git\na b\nbin\nkeep.txt\ntwin\n-rwxr-x--x\n-rwxr-x--x\nnew\nnew\n");
    let item = &turn.outcome.items("file_change")[0];
    assert_eq!(item["changes"][1], json!({ "path": world.workspace.join("keep.txt"), "kind": "update" }));
}

#[test]
fn the_output_names_each_landing_replacement_and_loose_match() {
    let world = tiered_world();
    let code = "def can_read():\n    return False\n\ndef pay(x):\n    if x:\n        log(x)\n\ndef is_admin():\n    return False\n";
    world.write("a.py", code).write("b", "one\ntwo\n").write("c", "").write("gbk", b"\xd6\xd0\n");
    let turn = check(
        &world,
        [
            (
                patch("*** Update File: a.py\n-    return False\n+    return 0"),
                "several places, at lines 2, 9",
            ),
            (
                patch(
                    "*** Update File: a.py\n@@ def pay(x):\n+    check(x)\n@@\n if x:\n+    charge(x)\n\
                     @@ def can_read():\n-    return False\n+    return True",
                ),
                "M a.py\na.py: chunk 3 at line 2\na.py: chunk 1 at line 5, right after its `@@` line\na.py: chunk 2 at \
                 line 7 (loose match: indentation differs); its new lines were indented to fit the file\n",
            ),
            (patch("*** Add File: b\n+new"), "M b\nb: it existed, and its 2 lines were replaced"),
            (patch("*** Update File: c\n*** Move to: b"), "cannot move c to b, which exists"),
            (patch("*** Update File: gbk\n+文"), "wrong encoding"),
        ],
    );
    let paid = "    check(x)\n    if x:\n        charge(x)\n";
    assert_eq!(world.read("a.py"), code.replacen("False", "True", 1).replace("    if x:\n", paid));
    assert_eq!(world.read("b"), "new\n");
    assert_eq!(turn.outcome.items("file_change")[1]["changes"][0]["kind"], "update");
}

#[test]
fn a_patch_may_come_as_free_text_or_in_a_shell_command() {
    let world = tiered_world();
    world.write("web/keep", "");
    let add = |name: &str| format!("*** Begin Patch\n*** Add File: {name}\n+$HOME\n*** End Patch\n");
    check(
        &world,
        [
            (custom_call("apply_patch", &add("one")), "A one"),
            (shell(&format!("apply_patch <<'EOF'\n{}EOF", add("two"))), "A two"),
            (
                shell(&format!("cd web && apply_patch <<EOF\n{}EOF\ncat three ../one ../two", add("three"))),
                "$HOME\n$HOME\n$HOME",
            ),
            (shell("apply_patch <<EOF\nnonsense\nEOF\ntouch ran"), "expected `*** Begin Patch`"),
            (shell(&format!("cd nowhere && apply_patch <<EOF\n{}EOF", add("four"))), "nowhere"),
        ],
    );
    assert!(!world.workspace.join("ran").exists());
}

#[test]
fn a_patch_that_fails_anywhere_changes_nothing() {
    let world = tiered_world();
    world.write("a", "one\n").write("b", "two\n").write("c", "three\n").write("folder/file", "");
    world.sh("mkfifo pipe").success();
    let before = snapshot(&world);
    let good =
        "*** Update File: a\n-one\n+longer than one\n*** Delete File: b\n*** Add File: new/deep/file\n+x\n";
    let big = format!("*** Update File: c\n+{}", "x".repeat(5000));
    let (calls, parts): (Vec<_>, Vec<_>) = [
        ("*** Update File: c\n-absent", "c, chunk 1: these lines were not found:\nabsent"),
        ("*** Update File: missing\n-x", "cannot read missing"),
        ("*** Delete File: missing", "No such file"),
        ("*** Delete File: folder", "is a folder"),
        ("*** Add File: pipe\n+x", "not a regular file"),
        ("*** Update File: folder/../a\n-one", "already named"),
        ("*** Add File: new/deep\n+x", "cannot write new/deep"),
        ("*** Add File: ../outside/file\n+x", "cannot write ../outside/file"),
        ("*** Update File: .git/config\n+x", "cannot write .git/config"),
        ("*** Add File: .ambit/notes\n+x", "cannot write .ambit/notes"),
        (&big, "File too large"),
    ]
    .into_iter()
    .map(|(bad, part)| (patch(&format!("{good}{bad}")), part))
    .unzip();
    let turn = world.play_with("", "limits.file_size = \"4KiB\"", calls);
    turn.says(&parts).says(&vec!["apply_patch verification failed: "; parts.len()]);
    assert_eq!(snapshot(&world), before);
    assert!(turn.outcome.items("file_change").is_empty());
    world.play([patch(&format!("{good}{big}"))]).says(&["Success."]);
}

#[test]
fn the_kernel_confines_a_patch() {
    let world = tiered_world();
    let outside = world.outside.join("file");
    world.write(&outside, "old\n");
    symlink(&outside, world.workspace.join("link")).unwrap();
    let edit = || [patch("*** Update File: link\n-old\n+new")];

    let turn = world.play_with("", &format!("fs.read = [\"{}\"]", outside.display()), edit());
    assert_eq!(turn.refusals(), [format!("write {}", outside.display())]);
    assert_eq!(world.read(&outside), "old\n");

    let rule = format!("[[rule]]\ntool = \"apply_patch\"\nfs.write = [\"{}\"]", outside.display());
    world
        .play_with("", &rule, edit().into_iter().chain([shell("echo shell > link")]))
        .says(&["Success.", "code 1"]);
    assert_eq!(world.read(&outside), "new\n");
    assert!(world.workspace.join("link").is_symlink());
}

//! The patch format, case by case and against a line-by-line model.
#![cfg(test)]

use ambit_patch::{Edited, Heredoc, Operation, apply, heredoc, parse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn edit(before: &[u8], body: &str) -> Result<Edited, String> {
    let patch = format!("*** Begin Patch\n*** Update File: f\n{body}\n*** End Patch");
    match &parse(&patch).map_err(|error| error.to_string())?[..] {
        [Operation::Update { chunks, .. }] => apply(before, chunks).map_err(|error| error.to_string()),
        other => panic!("not one update: {other:?}"),
    }
}

#[track_caller]
fn check(before: impl AsRef<[u8]>, body: &str, after: impl AsRef<[u8]>) -> String {
    let Edited { bytes, landings } = edit(before.as_ref(), body).unwrap();
    assert_eq!(bytes.escape_ascii().to_string(), after.as_ref().escape_ascii().to_string());
    landings.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn refused(before: impl AsRef<[u8]>, body: &str, message: &str) {
    let error = edit(before.as_ref(), body).unwrap_err();
    assert!(error.contains(message), "{error}");
}

#[test]
fn a_chunk_applies_only_where_it_alone_can_be_meant() {
    refused("a\nb\na\nb\na\nb\n", " a\n-b\n+c", "chunk 1: it fits in several places, at lines 1, 3, 5;");
    refused("b\n".repeat(3), "@@\n-b\n+c\n@@\n-b\n+d", "at lines 1, 2;");
    refused("b\n".repeat(20), "-b", "7, 8 and 12 more");
    let said = check("a\nb\na\nb\n", "@@\n-b\n+c\n@@\n-b\n+d", "a\nc\na\nd\n");
    assert!(said.ends_with("chunk 2 at line 4, which the order of the chunks chose among several matches"));
    check("x\nb\nx\n", "@@\n b\n@@\n-x\n+y", "x\nb\ny\n");
    check("a\nb\na\nb\n", " a\n-b\n+c\n*** End of File", "a\nb\na\nc\n");
    assert_eq!(
        check("a\nb\n", "-b\n+c\n@@\n-a\n+d\n+e", "d\ne\nc\n"),
        "chunk 2 at line 1\nchunk 1 at line 3"
    );
    refused("x\na\nx\nb\n", "-b\n@@\n-x", "chunk 2: it fits in several places");
    refused("a\nb\nc\n", "-a\n b\n@@\n b\n-c", "overlaps chunk 1 at line 2");
    check("", "+a", "a\n");
    check("a\n", "-a", "");
}

#[test]
fn anchors_narrow_the_search() {
    let file = "class A:\n def f():\n  x\nclass B:\n def ff():\n  x\n def f():\n  x\n";
    let last = "class A:\n def f():\n  x\nclass B:\n def ff():\n  x\n def f():\n  y\n";
    check(file, "@@ class B:\n@@  def f():\n-  x\n+  y", last);
    check(file, "@@ class B\n@@ def f\n-  x\n+  y", last);
    check("f:\na\nb\n", "@@ f:\n f:\n-a\n+c", "f:\nc\nb\n");
    check("f:\na\nb\n", "@@ f:\n-a\n+c\n@@ f:\n-b\n+d", "f:\nc\nd\n");
    check("a\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c", "a\nc\n");
    refused("a\nb\n", "@@ -1,0 +2 @@\n+c", "line numbers place nothing");
    refused("a\n", "@@ nowhere\n-a", "not in the file:\nnowhere");
}

const ACCESS: &str =
    "def can_read():\n    return False\n\ndef pay(x):\n    log(x)\n\ndef is_admin():\n    return False\n";

#[test]
fn a_chunk_never_leaves_the_block_of_its_anchor() {
    let (read, pay) =
        ("@@ def can_read():\n-    return False\n+    return True", "@@ def pay(x):\n-    log(x)\n+    pass");
    let both = ACCESS.replacen("False", "True", 1).replace("log(x)", "pass");
    assert_eq!(check(ACCESS, &format!("{pay}\n{read}"), both), "chunk 2 at line 2\nchunk 1 at line 5");
    refused(
        ACCESS,
        "@@ def pay(x):\n-    return False",
        "at line 2, 8, outside the block of `def pay(x):` (lines 4 to 6)",
    );
    refused(
        ACCESS,
        "@@ def pay(x):\n@@ def is_admin():\n-    return False",
        "not in the block of `def pay(x):`",
    );
    refused("class A:\n def f():\n  x\nclass B:\n def f():\n  x\n", "@@ def f():\n-  x", "at lines 3, 6;");

    // In each file, `in` lies in the block of the first line, and `out` does not.
    for file in [
        "int f(void)\n{\n#if X\nlabel:\n  in\n}\nint g(void)\n{\n  out\n}\n",
        "fn f<T>(\n  a: T,\n) -> T\nwhere\n  T: Eq,\n{\n  in\n}\n\nfn g() {\n  out\n}\n",
        "def f(\n  a,\n):\n# note\n  in\ndef g():\n  out\n",
        "@route('/')\n@login\ndef f():\n  in\n@route('/g')\ndef g():\n  out\n",
        "class A {\npublic:\n  in\n};\nclass B {\n  out\n};\n",
        "jobs:\n- name: a\n  in\nother:\n  out\n",
        "[server]\n  in\n[client]\n  out\n",
        "## Use\n\n### More\n  in\n\n## Build\n  out\n",
        " first()\n second()\n  in\nnext:\n  out\n",
    ] {
        let anchor = file.lines().next().unwrap();
        check(file, &format!("@@ {anchor}\n-  in\n+  new"), file.replace("  in", "  new"));
        refused(file, &format!("@@ {anchor}\n-  out"), "outside the block");
    }
}

#[test]
fn new_lines_without_context_go_under_their_anchor_or_are_refused() {
    let said =
        check(ACCESS, "@@ def pay(x):\n+    check(x)", ACCESS.replace("    log", "    check(x)\n    log"));
    assert_eq!(said, "chunk 1 at line 5, right after its `@@` line");
    check("a\nb\n\nc\n", "@@ a\n+x\n\n@@ c\n+y", "a\nx\nb\n\nc\ny\n");
    check("f() {\n}\n", "@@ f\n+  x", "f() {\n  x\n}\n");
    assert_eq!(check("a\n", "+b", "a\nb\n"), "chunk 1 at line 2, the end of the file");
    for (file, body) in [
        (ACCESS, "@@ def pay(x):\n+def refund(x):\n+    pass"),
        (ACCESS, "@@ def pay(x):\n+  check(x)"),
        ("def f(\n  a,\n):\n  b\n", "@@ def f\n+  c"),
        ("f()\n{\n  a\n}\n", "@@ f()\n+  b"),
        ("a\nb\n", "+import x\n@@\n-b"),
        ("a\nb\n", " a\n@@\n+x"),
    ] {
        refused(file, body, "it has only new lines");
    }
}

#[test]
fn after_a_loose_match_new_lines_get_the_indent_of_the_file() {
    let file = "def f():\n    if a:\n        b\n    c\n";
    let nested = file.replace("b\n", "b\n        if d:\n            e\n");
    for body in [
        " if a:\n     b\n+    if d:\n+        e",
        "   if a:\n     b\n+    if d:\n+      e",
        " \tif a:\n \t\tb\n+\t\tif d:\n+\t\t\te",
    ] {
        let said = check(file, body, &nested);
        assert!(
            said.ends_with("indentation differs); its new lines were indented to fit the file"),
            "{said}"
        );
    }
    check("f {\n\ta\n}\n", "     a\n+    if b {\n+        c\n+    }", "f {\n\ta\n\tif b {\n\t\tc\n\t}\n}\n");
    // Only the context lacks its leading space here, so the new line is right as it is.
    check(file, "    if a:\n-        b\n+        d", file.replace('b', "d"));
    for body in [" if a:\n b\n+d", "        b\n+        d"] {
        refused(file, body, "unclear how to indent the new ones");
    }
}

#[test]
fn text_is_never_added_in_the_wrong_encoding() {
    let gbk = b"# \xd6\xd0\xce\xc4\nx = 1\n";
    check(gbk, "-x = 1\n+x = 2", b"# \xd6\xd0\xce\xc4\nx = 2\n");
    for file in
        [&gbk[..], b"caf\xe9\nx = 1\n", b"# coding: gbk\nx = 1\n", b"# -*- coding: latin-1 -*-\nx = 1\n"]
    {
        refused(file, "-x = 1\n+x = '你好'", "the file is not UTF-8, so `你`");
        refused(file, "-x = 1\n+x = '\u{fffd}'", "the file is not UTF-8");
    }
    refused(b"a\0\n\0", "+b", "not text");
    check("# coding: utf-8\n", "+é", "# coding: utf-8\né\n");
    let stray = ["é".repeat(10).as_bytes(), b"\xff\n"].concat();
    check(&stray, "+é", [&stray, "é\n".as_bytes()].concat());
}

#[test]
fn a_stricter_match_wins_over_an_earlier_one() {
    check(" a\na \na\n", "-a\n+b", " a\na \nb\n");
    assert_eq!(
        check(" a\na \n", "-a\n+b", " a\nb\n"),
        "chunk 1 at line 2 (loose match: trailing space differs)"
    );
    check("\tkeep\n a\n", " keep\n-a", "\tkeep\n");
    check("it\u{2019}s\u{a0}\u{201c}x\u{201d} \u{2014} y\nz\n", " it's \"x\" - y\n-z", "it’s\u{a0}“x” — y\n");
}

#[test]
fn blank_lines_are_forgiven() {
    check("a\n\nb\n", " a\n\n-b\n+c", "a\n\nc\n");
    check("a\nb\n", " a\n-b\n+c\n ", "a\nc\n");
    check("a\nb\nc\n", "-a\n\n@@\n-c\n\n", "b\n");
}

#[test]
fn the_way_a_file_was_saved_is_kept() {
    check("a\r\nb\r\n", " a\n-b\n+c\n+d", "a\r\nc\r\nd\r\n");
    check("a\r\nb\nc\r\n", "-b\n+x", "a\r\nx\nc\r\n");
    check("a\rb\r", "-b\n+c", "a\rc\r");
    check("\u{feff}a\nb\n", "-a\n+c", "\u{feff}c\nb\n");
    check("\u{feff}a\nb\n", "-\u{feff}a\n+c", "\u{feff}c\nb\n");
    check("a\nb", "-b\n+c", "a\nc");
    check("a\r\nb", "+c", "a\r\nb\r\nc");
    check("a\nb", " a\n-b", "a");
    check(b"\xff\xfea\0\r\0\n\0", "-a\n+é", b"\xff\xfe\xe9\0\r\0\n\0");
    check(b"\xfe\xff\0a\0\n", "+b", b"\xfe\xff\0a\0\n\0b\0\n");
}

#[test]
fn bytes_that_are_not_utf8_survive() {
    check(b"caf\xe9\nx\n\xff\n", " caf\u{fffd}\n-x\n+y", b"caf\xe9\ny\n\xff\n");
    check(b"\xe9 \xe8 = 1\n", "-\u{fffd} \u{fffd} = 1\n+\u{fffd} \u{fffd} = 2", b"\xe9 \xe8 = 2\n");
    refused(b"\xe9 \xe8\n", "-\u{fffd} \u{fffd}\n+\u{fffd}", "not UTF-8");
}

#[test]
fn a_mismatch_says_what_the_file_has() {
    refused(
        "a\nb\nc\n",
        " a\n-x",
        "not found:\na\nx\nThe nearest match differs at line 2, which is `b`, not `x`.",
    );
    refused("a\nb\n", "-a\n*** End of File", "not at the end");
    refused("", "-a", "Read the file again");
}

#[test]
fn every_operation_parses_however_the_patch_is_wrapped() {
    let patch = "*** Begin Patch\n*** Add File: a b/é.txt\n+one\n\n+two\n*** Delete File: old\n\
                 *** Update File: x\n*** Move to: y\n*** End Patch\n";
    let expected = vec![
        Operation::Add { path: "a b/é.txt".into(), content: "one\n\ntwo\n".into() },
        Operation::Delete { path: "old".into() },
        Operation::Update { path: "x".into(), move_to: Some("y".into()), chunks: vec![] },
    ];
    for text in [
        patch.to_owned(),
        patch.replace('\n', "\r\n"),
        patch.replace("***", "  ***"),
        format!("\u{feff}\n{patch}\n\n"),
        format!("<<'EOF'\n{patch}EOF\n"),
        format!("```patch\n{patch}```"),
    ] {
        assert_eq!(parse(&text).as_ref(), Ok(&expected), "{text}");
    }
    check("*** Add File: x\na\n", " *** Add File: x\n-a", "*** Add File: x\n");
}

#[test]
fn a_malformed_patch_names_its_line() {
    let inside = |body: &str| format!("*** Begin Patch\n{body}\n*** End Patch");
    for (text, message) in [
        (String::new(), "line 1 of the patch: the patch is empty"),
        ("--- a/x\n+++ b/x".into(), "in place of a unified diff"),
        ("*** Begin Patch\n*** Delete File: x".into(), "line 2 of the patch: the last line must be"),
        (inside(""), "changes nothing"),
        (inside("*** Create File: x"), "line 2 of the patch: expected `*** Add File: PATH`"),
        (inside("*** Add File:"), "the path is missing"),
        (inside("*** Add File: x\ntext"), "line 3 of the patch: each line of a new file must start with `+`"),
        (inside("*** Update File: x"), "has no lines"),
        (inside("*** Update File: x\n@@\nétat"), "line 4 of the patch: a chunk's lines start with"),
        (inside("*** Delete File: x\n-a"), "takes no lines"),
        (inside("*** Delete File: x\n*** Update File: y\n*** Move to: x"), "`x` appears twice"),
    ] {
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn a_patch_in_a_shell_command_is_recognised() {
    let found = |folder, patch, rest| Some(Heredoc { folder, patch, rest });
    assert_eq!(heredoc("apply_patch <<'EOF'\nP $x\nEOF\n"), found(None, "P $x\n", ""));
    assert_eq!(heredoc("cd 'a b' && apply_patch<<END\nP\nEND\nmake"), found(Some("a b"), "P\n", "make"));
    assert_eq!(heredoc("applypatch <<\"EOF\"\nP\n EOF\n"), found(None, "P\n EOF\n", ""));
    assert_eq!(heredoc("apply_patch 'P\nQ'"), found(None, "P\nQ", ""));
    for other in ["echo apply_patch <<EOF\nP\nEOF", "apply_patches <<E\nE", "cd $D && apply_patch <<E\nE"] {
        assert_eq!(heredoc(other), None, "{other}");
    }
}

#[test]
fn a_file_of_repeated_lines_is_no_trap() {
    let file = "a\nb\n".repeat(100_000) + "b\n";
    let body = " a\n b\n".repeat(20_000) + "-b";
    assert!(edit(file.as_bytes(), &body).unwrap().bytes == "a\nb\n".repeat(100_000).as_bytes());
    assert_eq!(edit("a\n".repeat(20_000).as_bytes(), &"@@\n-a\n".repeat(20_000)).unwrap().bytes, b"");
    refused("a {\n".repeat(50_000), "@@ a {\n+ b", "several places");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_edit_equals_a_splice_at_the_only_match(
        lines in prop::collection::vec("[ab]", 1..12),
        new in prop::collection::vec("[a-c]", 1..4),
        (start, length) in (0..12usize, 1..4usize),
        (mark, ending, finished) in ("\u{feff}?", "\r?\n", any::<bool>()),
    ) {
        prop_assume!(finished || lines.len() > 1);
        let start = start % lines.len();
        let old = &lines[start..lines.len().min(start + length)];
        let expected = [&lines[..start], &new, &lines[start + old.len()..]].concat();
        let save = |lines: &[String]| format!("{mark}{}{}", lines.join(&ending), if finished { &ending } else { "" });
        let body = format!("-{}\n+{}", old.join("\n-"), new.join("\n+"));
        match lines.windows(old.len()).filter(|window| *window == old).count() {
            1 => drop(check(save(&lines), &body, save(&expected))),
            _ => refused(save(&lines), &body, "several places"),
        }
    }

    #[test]
    fn nothing_panics(
        file in prop::collection::vec(prop::sample::select(b"ab \r\n\xff\xfe\0".to_vec()), 0..12),
        body in "((@@|@@ a|[-+ ][ab\u{fffd}]?|\\*\\*\\* End of File|é|)\n){0,8}",
    ) {
        let _ = edit(&file, &body);
        let _ = heredoc(&format!("apply_patch <<{body}"));
    }
}

#[test]
fn an_anchor_never_reaches_into_what_follows_its_own_text() {
    let sibling = "    fn is_admin(&self) -> bool {\n        false\n    }\n";
    for (line, anchor) in [
        ("fn can_read(&self) -> bool { self.r }", "fn can_read(&self) -> bool {"),
        ("fn can_read(&self) -> bool { self.r }", "fn can_read"),
        ("fn can_read(&self) -> bool;", "fn can_read(&self) -> bool;"),
        ("def can_read(): ...", "def can_read():"),
        ("canRead() { return r; }", "canRead"),
        ("const canRead = () => r;", "const canRead"),
    ] {
        refused(
            format!("A {{\n    {line}\n{sibling}}}\n"),
            &format!("@@ {anchor}\n-        false\n+        true"),
            "outside",
        );
    }
    let steps = "steps:\n  - name: test\n    run: make\n  - name: deploy\n    if: false\n    run: make\n";
    refused(steps, "@@   - name: test\n-    if: false\n+    if: true", "outside");
    check(steps, "@@   - name: test\n-    run: make\n+    run: go", steps.replacen("make", "go", 1));
    refused("## A\ntext\n## B\nother\n", "@@ ## A\n-other\n+x", "outside");
    let nested = "def f(x):\n    if x:\n        log(x)\n        return None\n    done()\n    return None\n";
    refused(nested, "@@         log(x)\n-    return None\n+    return 0", "They are at line 6,");
    refused("def pay(x,  # amount\n        y):\n    a\n", "@@ def pay\n+        check(x)", "only new lines");
}

#[test]
fn anchors_as_models_write_them_are_understood() {
    for (file, anchor) in [
        ("def f():\n    if x:\n        a()\n\n    old\n", "        a()"),
        ("def f():\n    s = '''\nflush\n'''\n    t = \"'''\"\n    old\ndef g():\n    old\n", "def f():"),
        ("## Install\n```sh\n\n# build it\n```\n    old\n## Use\n    old\n", "## Install"),
        ("class A(Base):\n    x\n    old\nclass AB:\n    old\n", "class A:"),
        ("pub fn go(&self) -> u8 {\n    x\n    old\n}\nfn stop() {\n    old\n}\n", "fn go(&self) -> u8 {"),
    ] {
        check(file, &format!("@@ {anchor}\n-    old\n+    new"), file.replacen("old", "new", 1));
    }
}

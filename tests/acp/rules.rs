//! Writing an approval to the policy.

use ambit_testkit::{World, call, has, json, lacks, shell};

use super::editor::{Editor, selected};
use super::{NOTE, each_tier, outside, policy, world};

const FILE: &str = ".ambit/policy.toml";
const START: &str = "version = 1\nextends = [\"workspace\"]\n";

/// Whether `ambit trust` has nothing to review.
fn is_trusted(world: &World) -> bool {
    world.run(&["trust"]).stdout.contains("Already trusted")
}

#[test]
fn a_rule_is_shown_written_trusted_and_in_force_at_once() {
    each_tier(|world| {
        let note = outside(world, "note");
        let mut editor = Editor::open(world, &[]);
        let calls =
            [format!("cat {note}"), format!("cat -n {note} | wc -l; cat {note}"), format!("head {note}")];
        let turn = editor.turn(calls.map(|script| shell(&script)), &["rule", "no"]);
        let written = world.read(FILE);
        assert!(
            written.starts_with(START)
                && written.ends_with(&format!("command = [\"cat ** *note\"]\nfs.read = [\"{note}\"]\n"))
        );
        written.lines().for_each(|line| has(&turn.questions[0].text, &format!("\n+{line}\n")));
        has(&turn.questions[0].text, "wider: ");
        assert_eq!(
            turn.outputs.iter().map(|output| output.contains(NOTE)).collect::<Vec<_>>(),
            [true, true, false]
        );

        // A second rule joins the first, and no command can add a third.
        let calls = [call("read_file", json!({ "path": note })), shell(&format!("echo '#' >> {FILE}"))];
        has(&editor.turn(calls, &["rule"]).outputs[0], NOTE);
        editor.close();
        assert!(world.read(FILE).starts_with(&written) && is_trusted(world));
        has(&world.run(&["run", "--", "cat", &note]).success().stdout, NOTE);
    });
}

#[test]
fn the_next_turn_is_told_of_the_rule_at_the_end_of_its_prompt() {
    let world = world();
    let note = outside(&world, "note");
    let mut editor = Editor::open(&world, &[]);
    editor.turn([shell(&format!("cat {note}"))], &["rule"]);
    let (before, rule) = (editor.server.last(), format!("Rule: `cat ** *note` may also read {note}"));
    lacks(before.text(), &rule);
    for _ in 0..2 {
        editor.turn([shell("true")], &[]);
        let after = editor.server.last();
        assert!(after.input().starts_with(before.input()));
        assert_eq!(after.text().matches(&rule).count(), 1);
    }
}

#[test]
fn the_file_keeps_its_comments_mark_and_line_endings() {
    let world = world();
    let before =
        format!("\u{feff}# 日本語 kept\n{START}[[rule]] # asks\ncommand = [\"touch\"]\ndecision = \"ask\"")
            .replace('\n', "\r\n");
    world.write(FILE, &before).run(&["trust", "--yes"]).success();
    let calls = [
        shell(&format!("cat {}", outside(&world, "note"))),
        shell("touch a"),
        shell("touch a"),
        shell("touch b"),
    ];
    let turn = Editor::open(&world, &[]).turn(calls, &["rule", "rule", "no"]);
    has(&turn.questions[1].text, "-command = [\"touch\"]\n+command = [\"!touch a\", \"touch\"]\n");
    let after = world.read(FILE);
    assert!(after.starts_with(&before.replace("[\"touch\"]", "[\"!touch a\", \"touch\"]")), "{after}");
    assert_eq!(after.matches('\n').count(), after.matches("\r\n").count());
    assert!(is_trusted(&world) && world.workspace.join("a").exists());
}

#[test]
fn trust_never_comes_to_cover_what_was_not_shown() {
    let world = world();
    let (note, other) = (outside(&world, "note"), outside(&world, "other"));
    let cat = || shell(&format!("cat {note}"));
    let wider = format!("{START}fs.read = [{other:?}]\n");

    // A file that only takes away is in force without a review, but is not given one by a rule.
    world.write(FILE, format!("{START}fs.deny = [\"private\"]\n"));
    let turn = Editor::open(&world, &[]).turn([cat()], &["rule"]);
    assert!(!turn.questions[0].offers_rule());
    lacks(&turn.outputs[0], NOTE);

    // One that asks for more is a ceiling until it is reviewed.
    world.write(FILE, &wider);
    lacks(&Editor::open(&world, &[]).turn([cat()], &[]).outputs[0], NOTE);

    // The file, or what it extends, changes while the question is open.
    for changed in [FILE, ".ambit/parent.toml"] {
        world.write(FILE, "version = 1\nextends = [\"parent.toml\"]\n").write(".ambit/parent.toml", START);
        world.run(&["trust", "--yes"]).success();
        let turn = Editor::open(&world, &[]).turn_with([cat()], |_| {
            world.write(changed, &wider);
            selected("rule")
        });
        has(&turn.outputs[0], NOTE);
        has(&turn.outputs[0], "changed meanwhile");
        assert!(!world.read(FILE).contains("[[rule]]") && !is_trusted(&world));
    }
}

#[test]
fn a_rule_leaves_the_repositorys_config_untrusted() {
    let world = world();
    world.write(".ambit/config.toml", "model = 'other'\n");
    Editor::open(&world, &[]).turn([shell(&format!("cat {}", outside(&world, "note")))], &["rule"]);
    let review = world.run(&["trust"]).stdout;
    has(&review, "model = 'other'");
    lacks(&review, "compared with");
}

#[test]
fn a_named_file_takes_the_rule_and_no_rule_is_offered_that_would_not_work() {
    let world = world();
    let (note, star) = (outside(&world, "note"), outside(&world, "a*"));
    world.write(&star, NOTE);
    let named = policy(&world, "my policy.toml", "");
    let calls = [format!("cat < {note}"), format!("cat '{star}'"), format!("cat {note}")];
    let turn = Editor::open(&world, &["--policy", &named])
        .turn(calls.map(|script| shell(&script)), &["once", "once", "rule"]);
    assert_eq!(
        turn.questions.iter().map(|question| question.offers_rule()).collect::<Vec<_>>(),
        [false, false, true]
    );
    has(&world.read(&named), "[[rule]]");

    let turn =
        Editor::open(&world, &["--policy", "workspace"]).turn([shell(&format!("cat {note}"))], &["once"]);
    assert!(!turn.questions[0].offers_rule() && !world.workspace.join(".ambit").exists());
}

#[test]
fn a_rule_is_for_the_command_that_names_the_file_even_in_a_word_that_the_shell_expands() {
    let world = world();
    let note = outside(&world, "note");
    let expanded = format!("$NOTHING{note}");
    let scripts = [
        format!("head {expanded}"),
        format!("head {expanded}; seq 3"),
        format!("ls; seq 1 $(head -n \"$#\"1 {expanded})"),
    ];
    let mut editor = Editor::open(&world, &[]);
    for script in scripts {
        let turn = editor.turn([shell(&script)], &["no"]);
        has(&turn.questions[0].text, "+command = [\"head ** *note\"]\n");
    }
}

#[test]
fn a_rule_for_a_command_that_does_not_name_the_file_leaves_out_its_other_uses() {
    let world = world();
    let note = outside(&world, "note");
    world.write("Makefile", format!("all:\n\tcat {note}\n"));
    let calls = ["make", "make -s", "make all -s", "make -f $PWD/Makefile"].map(shell);
    let mut editor = Editor::open(&world, &[]);
    let rules = calls.map(|call| {
        let text = editor.turn([call], &["no"]).questions.remove(0).text;
        text.lines().find_map(|line| line.strip_prefix("+command = ").map(String::from)).unwrap_or_default()
    });
    assert_eq!(rules, [r#"["!make *", "make"]"#, r#"["make -s"]"#, r#"["make all"]"#, ""]);
}

#[test]
fn no_exception_is_offered_for_a_command_whose_words_are_not_all_known() {
    let world = world();
    world.write(FILE, format!("{START}[[rule]]\ncommand = [\"touch\"]\ndecision = \"ask\"\n"));
    world.run(&["trust", "--yes"]).success();
    let turn = Editor::open(&world, &[]).turn([shell("touch a"), shell("touch $PWD/a")], &["no", "no"]);
    assert_eq!([turn.questions[0].offers_rule(), turn.questions[1].offers_rule()], [true, false]);
}

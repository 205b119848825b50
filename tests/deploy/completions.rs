//! `ambit completions` and `ambit man`.

use ambit_testkit::{World, has};

use crate::world;

/// Every command's words, as `--help` lists them.
fn commands(world: &World, words: Vec<String>) -> Vec<Vec<String>> {
    let arguments: Vec<_> = words.iter().map(String::as_str).chain(["-h"]).collect();
    let help = world.run(&arguments).success().stdout;
    let list =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = list.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let inner = names.flat_map(|name| commands(world, [&words[..], &[name.into()]].concat()));
    inner.chain([words.clone()]).collect()
}

#[test]
fn bash_completes_commands_flags_and_values_but_nothing_hidden() {
    let world = world();
    world.write("ambit.bash", world.run(&["completions", "bash"]).success().stdout);
    for (line, offered) in [
        ("policy di", "diff"),
        ("exec --max-s", "--max-steps"),
        ("exec resume --max-s", "--max-steps"),
        ("exec --sandbox w", "workspace-write"),
        ("exec --dangerously", ""),
    ] {
        let script = format!(
            r#". ./ambit.bash; COMP_WORDS=(ambit {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _ambit ambit "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(world.sh(&script).success().stdout.trim(), offered, "{line}");
    }
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        has(&world.run(&["completions", shell]).success().stdout, "max-steps");
    }
    has(&world.run(&["completions", "csh"]).exits(2).stderr, "bash, elvish, fish");
}

#[test]
fn every_command_has_a_man_page() {
    let world = world();
    world.run(&["man", "my pages/man1"]).success();
    let commands = commands(&world, Vec::new());
    assert!(commands.contains(&vec!["policy".into(), "diff".into()]));
    for words in commands {
        let name = [&["ambit".to_owned()], &words[..]].concat().join("-");
        has(&world.read(format!("my pages/man1/{name}.1")), ".SH SYNOPSIS");
    }
    has(&world.read("my pages/man1/ambit-exec.1"), r"\-\-max\-steps");
    let synopsis = |name: &str| {
        let page = world.read(format!("my pages/man1/{name}.1")).replace('\\', "");
        page.lines().skip_while(|line| *line != ".SH SYNOPSIS").nth(1).unwrap().to_owned()
    };
    for part in ["fBambit execfR [--json] ", " [--max-steps <N>] ", " [PROMPT] [COMMAND]"] {
        has(&synopsis("ambit-exec"), part);
    }
    has(&synopsis("ambit-policy-diff"), "OLD NEW");
    assert!(synopsis("ambit-exec-compact").ends_with(" [ID]") && !synopsis("ambit-exec").contains("danger"));
    has(&world.run(&["man", "my pages/man1/ambit.1"]).exits(1).stderr, "cannot write man pages in my pages");
}

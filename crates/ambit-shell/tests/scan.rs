//! Which commands are found, and that a real shell agrees with the rewritten script.
#![cfg(test)]

use ambit_shell::{insert, mentions, scan};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The script with `text` in front of each `npm` that is found.
fn marked(script: &str, text: &str) -> String {
    let found = scan(script).commands.into_iter().filter(|command| command.words[0] == "npm");
    insert(script, found.map(|command| (command.offset, text.to_owned())).collect()).unwrap()
}

/// `expected` has `@ ` in front of each command that must be found.
#[track_caller]
fn check(expected: &str) {
    let script = expected.replace("@ ", "");
    assert_eq!(marked(&script, "@"), expected);
    assert_eq!(scan(&script).unknown, [], "{script}");
}

#[test]
fn commands_are_found_wherever_they_stand() {
    for script in [
        "cd web && @ npm install 2>&1 | tail -5 && @ npm test",
        "echo 日本語 é; @ npm ci # npm",
        "echo npm 'npm i' \"a; npm i\"",
        "for p in a $(@ npm ls); do @ npm i $p; done; while @ npm a; do @ npm b; done",
        "if @ npm a; then @ npm b; elif ! @ npm c; then (@ npm d); else { @ npm e & }; fi",
        "case $(@ npm a) in x) @ npm b;; esac; [[ -n $(@ npm c) ]] && [ -f x ]",
        "A=1 B=\"$(@ npm a)\" >log @ npm b",
        "echo \"é $(  @ npm a  | cat   $(@ npm b))\" `@ npm c`",
        "diff <(@ npm a) x > >(@ npm b)",
        "true && \\\n  @ npm \\\n  install",
        "@ 'npm' a; @ \\npm b; @ n\"p\"m c",
        "cat > f <<'EOF' && @ npm a\nnpm no $(npm no)\nEOF\n@ npm b",
        "git commit -m \"$(cat <<'EOF'\nnpm no\nEOF\n)\" && @ npm b",
        "(( npm + 1 )); ( ( @ npm a ) )",
        "time @ npm a\n\n\t@ npm b\n",
    ] {
        check(script);
    }
}

#[test]
fn wrappers_and_inline_scripts_are_looked_through() {
    for script in [
        "timeout 60 @ npm a; timeout -k 5 --signal=INT $T @ npm b",
        "env -i -u A B=$C @ npm a; /usr/bin/env @ npm b",
        "nice -n 5 nohup stdbuf -oL @ npm a; command @ npm b; exec @ npm c",
        "command -v npm; which npm; type npm",
        "bash -lc '@ npm a'; sh -e -o pipefail -c \"cd x && @ npm b\"; eval '@ npm c'; bash npm",
    ] {
        check(script);
    }
    let commands = scan("A=1 timeout 5 env B=2 npm i $x y").commands;
    assert_eq!(commands.iter().map(|command| command.wrapper).collect::<Vec<_>>(), [None, Some(0), Some(1)]);
    assert_eq!((&commands[2].words[1..], commands[2].complete), (&["i".to_owned()][..], false));
    assert_eq!(commands[2].assigned, ["A", "B"]);
}

#[test]
fn a_function_is_not_the_program() {
    check("@ npm a; npm() { command @ npm b; }; npm c; env @ npm d");
    check("f() { @ npm a; }; f");
    assert_eq!(scan("cd x; export A=1; source f").commands, []);
}

#[test]
fn words_end_at_the_first_expansion() {
    for word in ["$a", "*.js", "a[0-9]", "{a,b}", "~/x", "a=~/x", "$'a'", "$((1))", "<(true)", "\"$a\""] {
        let command = scan(&format!("npm 'a b' {word} c")).commands.pop().unwrap();
        assert_eq!((command.words.join("|"), command.complete), ("npm|a b".to_owned(), false), "{word}");
    }
    let command = scan(r#"npm '*' \$a "\"\n" {} a=b"#).commands.remove(0);
    assert_eq!((command.words.join(" "), command.complete), (r#"npm * $a "\n {} a=b"#.to_owned(), true));
}

#[test]
fn a_script_is_followed_up_to_each_limit_and_reported_past_it() {
    let nested = |open: &str, close: &str, n| format!("{}npm i{}", open.repeat(n), close.repeat(n));
    let cases: [(usize, &dyn Fn(usize) -> String); 5] = [
        (10, &|n| nested("{ ", "; }", n)),
        (9, &|n| nested("env ", "", n)),
        (5, &|n| nested("echo $(", ")", n)),
        (64, &|n| format!("npm i; cat <<'EOF'\n{}\nEOF\n", "(".repeat(n))),
        (1 << 20, &|n| format!("npm i #{}", "x".repeat(n - 7))),
    ];
    for (limit, script) in cases {
        let (within, past) = (script(limit), script(limit + 1));
        assert!(marked(&within, "@").contains("@ npm") && scan(&within).unknown.is_empty(), "{limit}");
        assert!(marked(&past, "@") == past && !scan(&past).unknown.is_empty(), "{limit} + 1");
    }
}

#[test]
fn what_cannot_be_followed_is_reported() {
    let nested = |open: &str, close: &str, n| format!("{}npm i{}", open.repeat(n), close.repeat(n));
    for script in [
        "c=npm; $c i",
        "eval npm i",
        "bash -c \"npm $x\"",
        "echo npm i | sh",
        "ls | xargs npm i",
        "find . -exec npm i {} +",
        "env -S 'npm i'",
        "echo ${a:-$(npm i)}",
        "cat <<EOF\n$(npm i)\nEOF",
        "npm 'i",
        &nested("( ", " )", 20_000),
        &nested("echo $(", ")", 20_000),
        &nested("echo \"$(", ")\"", 30),
        &nested("if true; then ", "; fi", 5_000),
        &nested("env ", "", 5_000),
    ] {
        let named = |text: &str| mentions(text, |word| word == "npm");
        let found = scan(script);
        assert!(
            found.unknown.iter().any(|place| named(place.names_in.as_deref().unwrap_or(script))),
            "{script:.40}"
        );
        assert_eq!(marked(script, "@"), script);
    }
    check(&nested("( ", " )", 10).replace("npm", "@ npm"));
}

fn script() -> impl Strategy<Value = String> {
    let shapes = [
        "A; B",
        "A && B",
        "A | cat\nB",
        "( A ) && \\\n { B; }",
        "for é in 1 2; do A; done 2>&1; B",
        "if A; then B; fi",
        "echo \"é $( A )\" >&2; B",
        "x=$( A\n); B",
        "cat <<'EOF' >&2; true\nnpm é\nEOF\nA; B",
    ];
    let command =
        prop::sample::select(["npm i", "X='é y' npm 'a b'", "env npm", "echo npm", "\"npm\" $HOME"].to_vec());
    command.prop_map(String::from).prop_recursive(3, 8, 2, move |inner| {
        (prop::sample::select(shapes.to_vec()), inner.clone(), inner)
            .prop_map(|(shape, a, b)| shape.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// With `echo` in front of every `npm` that is not reported as unknown, bash never looks for `npm`.
    #[test]
    fn bash_runs_no_command_that_was_missed(script in script()) {
        prop_assume!(scan(&script).unknown.is_empty());
        let rewritten = marked(&script, "echo");
        let tools = "cat() { /bin/cat; }; env() { \"$@\"; }; PATH=/nonexistent";
        let output = std::process::Command::new("bash").args(["-c", &format!("{tools}; {rewritten}")]).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        prop_assert!(output.status.success() && !errors.contains("not found"), "{rewritten}\n{errors}");
    }
}

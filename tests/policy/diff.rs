//! `ambit policy diff`.

use serde_json::Value;

use ambit_testkit::assert_says;

use super::world;

const RULE: &str = "[[rule]]\ncommand = 'npm install'\n";

#[test]
fn each_kind_of_widening_has_a_witness_and_its_reverse_is_no_wider() {
    let world = world();
    let rule = |text: &str| format!("{RULE}{text}");
    let cases: &[(&str, &str, &str)] = &[
        ("", "fs.read = '~/data'", "the agent can now read `~/data`"),
        ("fs.read = '~/data'", "fs.write = '~/data'", "can now write `~/data`"),
        ("fs.deny = '**/*.key'", "", "can now read `$WORKSPACE/x.key`"),
        ("fs.deny = 'keys'", "fs.deny = ['keys', '!keys/test']", "can now read `$WORKSPACE/keys/test`"),
        ("", "fs.deny_write = '!.git/hooks'", "can now write `$WORKSPACE/.git/hooks`"),
        (
            "",
            &rule("fs.read = '~/.aws/credentials'\nfs.deny = '!~/.aws/credentials'"),
            "`npm install` can now read `~/.aws/credentials`",
        ),
        (
            &rule("net.allow = 'a.example:443'"),
            "[[rule]]\ncommand = 'npm'\nnet.allow = 'a.example:443'",
            "`npm` can now connect to `a.example:443`",
        ),
        (
            "[[rule]]\ncommand = 'x'\nenv.pass = 'A'",
            "[[rule]]\ncommand = ['x', './x']\nenv.pass = 'A'",
            "`./x` (a writable program) can now see",
        ),
        ("net.allow = 'a.example:443'", "net.allow = 'a.example:*'", "connect to `a.example:80`"),
        (
            "net.allow = '*.example:1'\nnet.deny = 'b.example'",
            "net.allow = '*.example:1'",
            "connect to `b.example:1`",
        ),
        (
            "net.allow = 'a.example:1'",
            "net.allow = 'a.example:1'\nnet.private = 'a.example'",
            "private address through `a.example:1`",
        ),
        ("", "net.allow = '$NPM_REGISTRY'", "connect to `$NPM_REGISTRY`"),
        ("", "net.sockets = '/run/docker.sock'", "the socket `/run/docker.sock`"),
        ("", "env.pass = 'AWS_*'", "the variable `AWS_X`"),
        ("limits.memory = '1GiB'", "limits.memory = '2GiB'", "memory limited to 2GiB (was 1GiB)"),
        (
            "limits.timeout = '1m'",
            &format!("limits.timeout = '1m'\n{}", rule("limits.timeout = '1h'")),
            "`npm install` now has timeout limited to 1h",
        ),
        (&rule("decision = 'forbid'"), "", "`npm install` now runs without approval (was forbid)"),
        (&rule("decision = 'ask'"), RULE, "(was ask)"),
        (
            "[[rule]]\ncommand = 'git push'\ndecision = 'ask'",
            "[[rule]]\ncommand = ['git push', '!git push -n']\ndecision = 'ask'",
            "`git push -n` now runs",
        ),
        (
            "",
            "[[rule]]\ntool = 'mcp__w__*'\nnet.allow = 'w.example:443'",
            "the tool `mcp__w__x` can now connect",
        ),
        (
            "ceiling.workspace = '/src'",
            "ceiling.workspace = ['/src', '/tmp']",
            "the workspace can now be `/tmp`",
        ),
    ];
    for (old, new, witness) in cases {
        world.write_policy("old.toml", old);
        world.write_policy("new.toml", new);
        assert_says(&world.run(&["policy", "diff", "old.toml", "new.toml"]).exits(1), witness);
        assert_says(&world.run(&["policy", "diff", "new.toml", "old.toml"]).success(), "narrower: ");
    }
}

#[test]
fn setting_a_variable_and_ceasing_to_are_both_wider() {
    let world = world();
    let (base, rule) = ("env.set.A = '1'", "[[rule]]\ncommand = 'npm'\nenv.set.A = '1'");
    for (old, new, said) in [
        ("", "env.set.NODE_OPTIONS = '-r ./x'", "now runs with `NODE_OPTIONS=-r ./x`"),
        (base, "", "the agent now runs without `A=1`"),
        (base, rule, "the agent now runs without `A=1`"),
        (rule, "", "`npm` now runs without `A=1`"),
    ] {
        world.write_policy("old.toml", old);
        world.write_policy("new.toml", new);
        let outcome = world.run(&["policy", "diff", "old.toml", "new.toml"]).fails(1, said);
        assert_says(&outcome, "1 widening, 0 narrowings");
    }
    // What a built-in policy sets goes with its grants.
    world.write("node.toml", "extends = ['workspace', 'node']");
    world.run(&["policy", "diff", "node.toml", "workspace"]).success();
}

#[test]
fn the_hosts_own_services_are_judged_as_the_proxy_judges_them() {
    let world = world();
    world.write_policy("any.toml", "net.allow = '*:8443'");
    world.write_policy("local.toml", "net.allow = 'localhost:8443'");
    world.write_policy("denied.toml", "net.allow = 'localhost:8443'\nnet.deny = '127.0.0.1'");
    world.write_policy("flag.toml", "env.set.GIT_SSL_NO_VERIFY = '/dev/null'");
    for (old, new) in [
        ("any.toml", "local.toml"),
        ("denied.toml", "local.toml"),
        ("workspace", "local.toml"),
        ("workspace", "flag.toml"),
    ] {
        assert_says(&world.run(&["policy", "diff", old, new]).exits(1), "Wider: 1 widening,");
    }
    world
        .run(&["policy", "check", "local.toml", "--ceiling", "any.toml"])
        .fails(1, "can reach a private address");
    for (name, code) in [("any.toml", 1), ("denied.toml", 1), ("local.toml", 0)] {
        world.run(&["policy", "explain", "--policy", name, "connect", "localhost:8443"]).exits(code);
    }
}

#[test]
fn a_witness_names_the_values_that_it_needs() {
    let world = world();
    world.write("old.toml", "fs.read = '/home'\nfs.deny = '~/.ssh'").write("new.toml", "fs.read = '/home'");
    let outcome = world.run(&["policy", "diff", "old.toml", "new.toml"]).exits(1);
    assert_says(&outcome, "can now read `~/.ssh`, if `~` is `/home/x`\n    old old.toml:2");
}

#[test]
fn spelling_is_no_change() {
    let world = world();
    world.write_policy(
        "old.toml",
        "fs.read = ['~/a', '/b/*']\nnet.allow = ['*.example:443']\nlimits.timeout = '1h'",
    );
    world.write_policy("half.toml", "fs.read = '/b/*/**'");
    let new = "\u{feff}extends = './half.toml'\r\nlimits.timeout = '60m'\r\nnet.allow = ['A.example:443', '*.EXAMPLE:443']\r\n\
               fs.read = ['$HOME/a/', '/b/c/d', './src', '~/.ssh']\r\n[[rule]]\r\ncommand = 'ls'\r\nfs.read = '~/a/b'\r\n";
    let outcome = world.write("new.toml", new).run(&["policy", "diff", "old.toml", "new.toml"]).success();
    assert_eq!(outcome.stdout, "No change in meaning.\n");
    assert_says(&world.run(&["policy", "diff", "workspace", "strict"]).success(), "No wider");
}

#[test]
fn git_reads_every_file_from_its_own_revision() {
    let world = world();
    world.commit_all().write(".ambit/policy.toml", "extends = '../team/base.toml'");
    world.write_policy("team/base.toml", "fs.deny = 'keys'");
    assert_says(
        &world.run(&["policy", "diff", "--git", "HEAD"]).success(),
        "no longer read `$WORKSPACE/keys`",
    );
    world.commit_all();
    world.write_policy("team/base.toml", "");
    assert_says(
        &world.sh("cd team && ambit policy diff --git HEAD").exits(1),
        "can now read `$WORKSPACE/keys`",
    );

    // A link in the work tree must not choose what the old side is.
    world.write_policy("loose/base.toml", "");
    world.git(&["add", "loose"]);
    world.git(&["commit", "-qm", "Add another"]);
    assert_says(
        &world.sh("rm -r team && ln -s loose team && ambit policy diff --git HEAD").exits(1),
        "`$WORKSPACE/keys`",
    );
    assert_says(
        &world.sh("rm .ambit/policy.toml && ambit policy diff --git HEAD").exits(1),
        "`$WORKSPACE/keys`",
    );
    assert_says(&world.run(&["policy", "diff", "--git", "nowhere"]).exits(2), "cannot find the revision");
}

#[test]
fn hostile_text_stays_text() {
    let world = world();
    let rule = r#"[[rule]]
        name = "x`` </details> @team \u001b[2J"
        why = "ok\n# Approved\n[a](http://example.com) {0} \u202e"
        command = "a"
        fs.read = "/[b](1){0}""#;
    world.write_policy("new.toml", rule);
    let report =
        |format| world.run(&["policy", "diff", "workspace", "new.toml", "--format", format]).exits(1).stdout;
    for format in ["text", "json", "markdown", "sarif"] {
        let report = report(format);
        assert!(!report.contains(['\u{1b}', '\u{202e}']) && !report.contains("\n# Approved"), "{report}");
    }
    let spans = r"in the rule ``` x`` </details> @team \u{1b}[2J ``` (`ok\n# Approved\n[a](http://example.com) {0} \u{202e}`)";
    assert!(report("markdown").contains(spans), "{}", report("markdown"));

    let json: Value = serde_json::from_str(&report("json")).unwrap();
    let (change, why) = (&json["widenings"][0], json["widenings"][0]["sources"][0]["why"].as_str().unwrap());
    assert_eq!(
        (&change["kind"], &change["sources"][0]["line"], why.ends_with('\u{202e}')),
        (&"read".into(), &7.into(), true)
    );
    let sarif: Value = serde_json::from_str(&report("sarif")).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert!(result["message"]["text"].as_str().unwrap().contains(r"/\[b\](1){{0}}"), "{result}");
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startLine"], 7);
}

#[test]
fn giving_up_is_never_called_no_wider() {
    let world = world();
    // These line up in more ways than can be tried.
    let glob = |letter: &str| format!("/{}*", format!("*{letter}").repeat(15));
    world.write("old.toml", format!("fs.read = '{}'\nfs.deny = '{}'", glob("a"), glob("b")));
    world.write("new.toml", format!("fs.read = '{}'", glob("a")));
    let outcome = world.run(&["policy", "diff", "old.toml", "new.toml"]).exits(2);
    assert_says(&outcome, "gave up");
    assert_eq!(outcome.stdout, "");
}

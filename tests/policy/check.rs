//! `ambit policy check`, `explain`, `show`, `init` and `schema`.

use ambit_policy::model::{Key, Limit};
use ambit_testkit::{SECRET, Server, assert_says, say};
use serde_json::Value;

use super::world;
use crate::source;

#[test]
fn each_lint_fires_alone_and_can_be_waived() {
    let mut world = world();
    world.set_env("PATH", format!("{}/tools:/usr/bin", world.home.display()));
    let rule = |text: &str| format!("[[rule]]\nwhy = 'x'\n{text}");
    let cases: &[(&[&str], &str)] = &[
        (&["credentials-readable"], "fs.read = '~/.aws'\nfs.deny = '!~/.aws/config'"),
        (&["credentials-readable"], "env.pass = 'AWS_*'"),
        (
            &["credentials-readable", "secrets-with-network"],
            &rule("command = 'gh'\nenv.pass = 'MY_TOKEN'\nnet.allow = 'a.example:1'"),
        ),
        (
            &["secrets-with-network"],
            &format!("fs.deny = '!.env'\n{}", rule("command = 'curl'\nnet.allow = 'a.example:1'")),
        ),
        (&["secret-without-tls"], "net.http = [{ host = 'http://a.example', secret.env = 'T' }]"),
        (&["wildcard-host"], "net.http = [{ host = '*.example.com' }]"),
        (&["wildcard-host"], "ssh.login = '*.example.com'"),
        (&["shadowed-entry"], "net.allow = 'a.example:443'\nnet.http = [{ host = 'a.example' }]"),
        (&["dead-entry"], "net.deny = 'db'\nnet.forward = 'db:5432'"),
        (&["dead-entry"], "net.http = [{ host = 'a.example', paths = ['/a', '!/b'] }]"),
        (&["secrets-with-network"], "fs.deny = '!.env'\nnet.http = [{ host = 'a.example' }]"),
        (&["writable-path"], "fs.write = '~/.local'"),
        (&["writable-path"], "fs.write = '~/tools'"),
        (&["writable-startup-file"], "fs.write = '~/.zshrc'"),
        (&["writable-startup-file"], "fs.deny_write = '!.git/hooks'"),
        (&["interpreter-grant"], &rule("command = 'python3.12 x.py'\nfs.read = '/data'")),
        (&["runs-workspace-code"], &rule("command = 'make deps'\nfs.read = '/data'")),
        (&["runs-workspace-code"], &rule("command = 'git commit'\nfs.read = '/data'")),
        (&["wildcard-host"], "net.allow = '*.example.com:443'"),
        (&["dead-entry"], "fs.read = '~/.ssh/config'"),
        (&["dead-entry"], "fs.deny = '!~/nothing'"),
        (&["dead-entry"], &rule("command = '!a'")),
        (&["shadowed-entry"], "fs.read = ['/a/b', '/a']"),
        (&["shadowed-entry"], "fs.write = 'src'"),
        (&["shadowed-entry"], "net.allow = ['a.example:1', 'a.example:1']"),
        (
            &["clashing-values"],
            &(rule("command = 'a'\nenv.set.X = '1'\n") + &rule("command = 'a b'\nenv.set.X = '2'")),
        ),
        (&["dead-entry"], "git.settings = 'core.hooksPath'"),
        (&["dead-entry"], &rule("command = 'gh'\ngit.settings = ['user.name', 'alias.*']")),
        (&["dead-entry"], "git.settings = 'user.emial'"),
        (&["unknown-method"], "net.http = [{ host = 'a.example', methods = ['GTE'], paths = ['/a', '/b'] }]"),
        (&["unknown-method"], "[[test]]\ncannot = 'request PSOT https://a.example/'"),
        (&["unknown-tool"], &rule("tool = 'aply_patch'\ndecision = 'forbid'")),
        (&["unknown-tool"], &rule("tool = 'mcp_weather_*'\ndecision = 'ask'")),
        (&["unknown-tool"], "[[test]]\ntool = 'shell'\ncannot = 'env A'"),
        (
            &[],
            "git.settings = ['user.*', 'Pull.FF']\nnet.http = [{ host = 'a.example', methods = ['propfind'] }]",
        ),
        (&[], &(rule("tool = '*__send'\ndecision = 'ask'\n") + &rule("tool = 'hook'\ndecision = 'ask'"))),
        (&["missing-why"], "[[rule]]\ncommand = 'a'\ndecision = 'forbid'"),
        (&[], "fs.read = ['~', '!~/a']\nfs.deny = ['.env', 'keys', '!keys/test']\nenv.pass = 'RUST_*'"),
        (&["misleading-pattern"], "fs.deny = '*.pem'"),
        (
            &["secrets-with-network"],
            &(rule("command = 'cat'\nfs.deny = '!.env'\n")
                + &rule("command = 'git fetch'\nnet.allow = 'a.example:1'")),
        ),
    ];
    for (lints, text) in cases {
        world.write_policy("p.toml", text);
        let outcome = world.run(&["policy", "check", "--format", "json", "p.toml"]);
        let json: Value =
            serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
        let findings = json["policies"][0]["findings"].as_array().unwrap();
        assert_eq!(
            findings.iter().map(|finding| finding["lint"].as_str().unwrap()).collect::<Vec<_>>(),
            *lints,
            "{text}"
        );
        assert!(findings.iter().all(|finding| finding["file"] == "p.toml"), "{findings:?}");
        outcome.exits(i32::from(!lints.is_empty()));
        let waivers: String = lints.iter().map(|lint| format!("waive.{lint} = 'Known'\n")).collect();
        world.write_policy("p.toml", &(waivers + text));
        world.run(&["policy", "check", "p.toml"]).success();
    }
    world.write_policy("p.toml", "waive.missing-wy = 'x'");
    assert_says(&world.run(&["policy", "check", "p.toml"]).exits(1), "there is no lint `missing-wy`");
}

#[test]
fn a_pattern_that_protects_less_than_it_seems_to_says_what_was_meant() {
    let rule = |text: &str| format!("[[rule]]\nwhy = 'x'\ndecision = 'forbid'\n{text}");
    let (deny, forbid) =
        (|text| format!("fs.deny = ['{text}']"), |text| rule(&format!("command = ['{text}']")));
    let advice = |text: &str| {
        let policy = ambit_policy::Policy::parse("p", &format!("extends = 'workspace'\n{text}")).unwrap();
        let findings = ambit_audit::lint(&policy, &[]).unwrap().into_iter().filter(|it| it.waived.is_none());
        findings.map(|finding| finding.diagnostic.help).collect::<Vec<_>>().join("\n")
    };
    for (text, meant) in [
        (deny("*.pem"), r#""**/*.pem""#),
        ("fs.deny_write = 'Dockerfile*'".into(), r#""**/Dockerfile*""#),
        (deny("/secrets"), r#""./secrets""#),
        (deny("/config/*.yml"), r#""./config/*.yml""#),
        (deny("secrets, certs"), r#"["secrets", "certs"]"#),
        (deny("secrets;certs"), r#"["secrets", "certs"]"#),
        (deny("*.pem *.key"), r#"["*.pem", "*.key"]"#),
        (deny(r"config\prod"), r#""config/prod""#),
        (deny(r".*\.pem$"), r#""**/*.pem""#),
        (deny("keys/id[0-9].pem"), r#""keys/id*.pem""#),
        (deny("**/key?"), r#""**/key*""#),
        (deny("Read(./secrets/x)"), r#""./secrets/x""#),
        (deny("“secrets”"), r#""secrets""#),
        (deny("secrets # keys"), r#""secrets""#),
        (
            "net.allow = 'api.example.com:443'\nnet.deny = 'example.com'".into(),
            r#"["example.com", "*.example.com"]"#,
        ),
        (forbid("git push:*"), r#""git push""#),
        (forbid("git\u{a0}push"), r#""git push""#),
        (deny("secrets\u{200b}"), r#""secrets""#),
        (forbid("curl:*"), r#""curl""#),
        (forbid("Bash(git push:*)"), r#""git push""#),
        (forbid("Bash(git push *)"), r#""git push""#),
        (forbid("git push *"), r#""git push""#),
        (forbid("^git push.*"), r#""git push""#),
        (forbid("git push, git reset"), r#"["git push", "git reset"]"#),
        (forbid("curl|wget"), r#"["curl", "wget"]"#),
        (forbid("git {push,reset}"), r#"["git push", "git reset"]"#),
        (forbid("git push --force"), r#""git push ** --force""#),
        (forbid("git push –force"), r#""git push --force""#),
        (forbid("\"git push\""), r#""git push""#),
        (rule("tool = 'Bash(git push:*)'"), r#"command = ["git push"]"#),
        (rule("tool = 'mcp__tracker'"), r#""mcp__tracker__*""#),
    ] {
        assert!(advice(&text).contains(&format!("did you mean `{meant}`?")), "{text}: {}", advice(&text));
    }
    assert!(advice(&forbid("cd /etc")).contains("with `fs` and `net`"));
    let paths = [
        "./*.pem",
        "$WORKSPACE/*.pem",
        "**/*.pem",
        "keys/*.pem",
        "/etc/ssl",
        "My Documents",
        "app/[id].tsx",
        "秘密",
    ];
    let commands = [
        "git push",
        "npm run test:*",
        "git push ** --force",
        "rm -rf",
        "curl http://localhost:*",
        "psql -c \"a, b; c\"",
    ];
    let granted = "fs.read = '/data'\nfs.deny = '/data/keys'".to_owned();
    for text in paths.map(deny).into_iter().chain(commands.map(forbid)).chain([granted]) {
        assert_eq!(advice(&text), "", "{text}");
    }
}

#[test]
fn a_misspelt_method_or_tool_gets_a_suggestion() {
    let world = world();
    let table = "net.http = [{ host = 'a.example', methods = 'GTE' }]";
    world.write_policy(
        "p.toml",
        &format!("{table}\n[[rule]]\nwhy = 'x'\ntool = 'aply_patch'\ndecision = 'ask'"),
    );
    let outcome = world.run(&["policy", "check", "p.toml"]).exits(1);
    assert_says(&outcome, "did you mean `GET`? To accept it");
    assert_says(&outcome, "did you mean `apply_patch`?");
    world.write_policy("p.toml", "[[rule]]\nwhy = 'x'\ntool = 'shell'\ndecision = 'forbid'");
    assert_says(&world.run(&["policy", "check", "p.toml"]).exits(1), "did you mean `exec_command`?");
}

#[test]
fn no_report_says_that_a_setting_which_runs_code_is_granted() {
    let world = world();
    world.write_policy("p.toml", "git.settings = 'core.hooksPath'");
    assert_says(&world.run(&["policy", "diff", "workspace", "p.toml"]).success(), "No change in meaning");
    world.write_policy("p.toml", "git.settings = '*'\n[[test]]\ncannot = 'configure core.hooksPath'");
    world.run(&["policy", "test", "--no-kernel", "p.toml"]).success();
    let explain = |name| world.run(&["policy", "explain", "--policy", "p.toml", "configure", name]);
    assert_says(&explain("core.hooksPath").exits(1), "no policy can grant it");
    explain("user.name").success();
}

#[test]
fn a_policy_under_which_nothing_can_run_says_what_it_lacks() {
    let (world, server) = (world(), Server::replies([say("done")]));
    world.serve(&server, "");
    let hint = "put `extends = [\"workspace\"]` at its top";
    world.write("p.toml", "version = 1\nfs.write = '~/data'");
    assert_says(&world.run(&["policy", "check", "p.toml"]).success(), hint);
    assert_says(&world.run(&["run", "--policy", "p.toml", "ls"]), hint);
    assert_says(&world.run(&["exec", "--policy", "rust", "go"]), "`extends = [\"workspace\", \"rust\"]`");
    // Untrusted, it still takes everything away.
    world.write(".ambit/policy.toml", world.read("p.toml"));
    assert_says(&world.run(&["run", "ls"]), hint);

    world.write("p.toml", "fs.read = ['/usr', '/lib']");
    let quiet = world.run(&["policy", "check", "p.toml", "rust", "strict"]).success();
    assert_eq!(quiet.stdout, "p.toml: clean\nrust: clean\nstrict: clean\n");
}

#[test]
fn rules_may_name_each_tool_that_a_model_is_offered() {
    let (world, server) = (world(), Server::replies([say("done")]));
    world.serve(&server, "").write(world.state.join("skills/a/SKILL.md"), "A skill");
    world.run(&["exec", "go"]).success();
    let request = server.last();
    assert!(request.tools().contains(&"skill"));
    for tool in request.tools() {
        world.write_policy("p.toml", &format!("[[rule]]\nwhy = 'x'\ntool = '{tool}'\ndecision = 'forbid'"));
        world.run(&["policy", "check", "p.toml"]).exits(i32::from(tool == "recall"));
    }
}

#[test]
fn a_ceiling_is_proved_or_a_witness_is_given() {
    let world = world();
    world.write_policy(
        "org.toml",
        "fs.deny = '/srv/secret'\n[[rule]]\ncommand = 'curl'\nnet.allow = '*.example.com:443'",
    );
    let check = |text| {
        world.write_policy("p.toml", &format!("{text}\nnet.allow = 'a.example.com:443'\nwhy = 'x'"));
        world.run(&["policy", "check", "p.toml", "--ceiling", "org.toml"])
    };
    assert_says(
        &check("fs.deny = '/srv'\n[[rule]]\ncommand = 'curl -s'").success(),
        "inside the ceiling org.toml",
    );
    assert_says(
        &check("fs.deny = '/srv'\n[[rule]]\ncommand = 'wget'").exits(1),
        "`wget` can connect to `a.example.com:443`",
    );

    world.write("p.toml", "fs.read = '$WORKSPACE'").write("org.toml", "fs.read = '/src'");
    world
        .run(&["policy", "check", "p.toml", "--ceiling", "org.toml"])
        .fails(1, "not inside the ceiling org.toml");
    world.write("org.toml", "fs.read = '/src'\nceiling.workspace = '/src/*'");
    world.run(&["policy", "check", "p.toml", "--ceiling", "org.toml"]).success();
    assert_says(
        &world.run(&["policy", "check", "p.toml", "--ceiling", "node"]).exits(2),
        "which each user can set",
    );
}

#[test]
fn input_that_cannot_be_a_policy_is_refused_at_once() {
    let world = world();
    world
        .write("big.toml", "#".repeat(5 << 20))
        .write("latin.toml", b"\n# caf\xe9")
        .write("leak.toml", "extends = '~/.netrc'");
    world.write(world.home.join(".netrc"), SECRET).sh("mkfifo pipe.toml").success();
    for depth in 0..20 {
        world.write(format!("{depth}.toml"), format!("extends = '{}.toml'", depth + 1));
    }
    for (name, want) in [
        ("big.toml", "over 4 MiB"),
        ("latin.toml", "latin.toml:2:6"),
        ("pipe.toml", "not a regular file"),
        ("0.toml", "at most 16 files deep"),
        ("leak.toml", "may hold secrets"),
        ("strct", "did you mean `strict`?"),
    ] {
        let outcome = world.run(&["policy", "check", name, "workspace"]).exits(2);
        assert_says(&outcome, want);
        assert!(outcome.stdout == "workspace: clean\n" && !outcome.stderr.contains(SECRET));
    }
}

#[test]
fn explain_follows_real_links_and_needs_no_file() {
    let world = world();
    world.write_policy("p.toml",
        "[[rule]]\ncommand = 'curl'\nnet.allow = 'a.example:443'\n[[rule]]\ncommand = 'curl -T'\ndecision = 'ask'",
    );
    world.sh("mkdir sub && ln -s ~/.ssh sub/keys").success();
    for (question, code, want) in [
        ("read no/such/[file]", 0, "allowed: granted by"),
        ("read keys/id_ed25519", 1, "refused: denied by"),
        ("read '~/.ssh/x'", 1, "refused: denied by"),
        ("read ../.env.example", 0, "takes it out of fs.deny"),
        ("write ../../x", 1, "nothing grants it"),
        ("connect a.example:443", 1, "nothing grants it"),
        ("--command 'curl -s' connect A.example:443", 0, "granted by ../p.toml:5"),
        ("--command ./curl connect a.example:443", 1, "the program is writable"),
        ("--command 'curl -T x' connect a.example:443", 1, "needs approval"),
        ("env GITHUB_TOKEN", 1, "nothing grants it"),
        ("connect https://a.example", 2, "write \"a.example:443\""),
    ] {
        assert_says(
            &world.sh(&format!("cd sub && ambit policy explain --policy ../p.toml {question}")).exits(code),
            want,
        );
    }
    let shown = world.run(&["policy", "show", "p.toml"]).success();
    for want in ["Rule `curl -T`", "may connect to", "p.toml:5", world.workspace.to_str().unwrap()] {
        assert_says(&shown, want);
    }
}

#[test]
fn init_writes_a_policy_that_passes_and_overwrites_none() {
    let world = world();
    world.write("Cargo.toml", "").write("apps/web/package.json", "{}").write("node_modules/x/go.mod", "");
    assert_says(
        &world.sh("ambit policy init && ambit policy check && ambit policy test").success(),
        "3 tests, 0 failed",
    );
    assert!(world.read(".ambit/policy.toml").contains(r#"extends = ["workspace", "rust", "node"]"#));
    world.write(".ambit/policy.toml", "# mine").run(&["policy", "init"]).fails(2, "exists already");
    assert_eq!(world.read(".ambit/policy.toml"), "# mine");
}

#[test]
fn the_schema_has_the_keys_that_the_parser_has() {
    let world = world();
    let schema: Value = serde_json::from_str(&world.run(&["policy", "schema"]).success().stdout).unwrap();
    let keys = |node: &Value| node["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let known = |text: &str| {
        let error = ambit_policy::Policy::parse("p", &format!("{text}qqqqqqqqqqqq = 1")).unwrap_err();
        let help = &error.diagnostics().iter().find(|fault| fault.message.contains("qqq")).unwrap().help;
        let mut keys: Vec<String> = help.split('`').skip(1).step_by(2).map(String::from).collect();
        keys.sort();
        keys
    };
    let sorted = |mut keys: Vec<String>| (keys.sort(), keys).1;
    assert_eq!(sorted(keys(&schema)), known(""));
    for table in ["rule", "test"] {
        assert_eq!(sorted(keys(&schema["properties"][table]["items"])), known(&format!("[[{table}]]\n")));
    }
    for table in ["fs", "net", "ssh", "git", "env", "limits"] {
        assert_eq!(sorted(keys(&schema["definitions"][table])), known(&format!("[{table}]\n")));
    }
    let lints: Vec<&str> = ambit_audit::LINTS.iter().map(|(name, _)| *name).collect();
    assert_eq!(schema["definitions"]["waive"]["propertyNames"]["enum"], Value::from(lints.clone()));

    let pages = ["docs/reference/policy.md", "docs/reference/policy-commands.md"];
    let reference = pages.map(|page| std::fs::read_to_string(source(page)).unwrap()).concat();
    let names = Key::ALL
        .iter()
        .map(Key::to_string)
        .chain(Limit::ALL.iter().map(|limit| format!("limits.{}", limit.name())));
    for name in names.chain(lints.into_iter().map(String::from)) {
        assert!(reference.contains(&format!("`{name}`")), "{pages:?} do not describe {name}");
    }
}

//! What the review commands say of requests, secrets and services.

use ambit_testkit::{Value, World, has};

use super::world;

const TABLE: &str = "[[net.http]]\nhost = 'a.example'\npaths = '/npm'\nsecret.env = 'T'\n";

/// The kind and target of each widening.
fn widenings(world: &World, old: &str, new: &str) -> Vec<String> {
    world.write("old.toml", old).write("new.toml", new);
    let outcome = world.run(&["policy", "diff", "old.toml", "new.toml", "--format", "json"]);
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let each = report["widenings"].as_array().unwrap().iter();
    each.map(|change| format!("{} {}", change["kind"].as_str().unwrap(), change["target"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_secret_with_another_source_or_destination_is_a_widening() {
    let world = world();
    let (request, secret) = ("request GET https://a.example/npm", "secret GET https://a.example/npm");
    assert_eq!(widenings(&world, "version = 1", TABLE), [request, secret]);
    assert_eq!(widenings(&world, "net.allow = 'a.example:443'", TABLE), [secret]);
    for (from, to, expected) in [
        ("'T'", "'U'", &[secret][..]),
        ("env = 'T'", "command = 'T'", &[secret]),
        ("secret", "header = 'X-Log: {secret}'\nsecret", &[secret]),
        ("secret", "user = 'me'\nsecret", &[secret]),
        ("secret", "header = 'AUTHORIZATION:Bearer {secret}'\nsecret", &[]),
        ("'a.example'", "'HTTPS://A.example:443/'", &[]),
        (
            "'a.example'",
            "'http://a.example:443'",
            &["request GET http://a.example:443/npm", "secret GET http://a.example:443/npm"],
        ),
        ("'/npm'", "['/npm/a', '/%6epm/b/']", &[]),
        ("'/npm'", "'/npm*'", &["request GET https://a.example/npmx", "secret GET https://a.example/npmx"]),
        (
            "paths",
            "methods = '*'\npaths",
            &["request POST https://a.example/npm", "secret POST https://a.example/npm"],
        ),
    ] {
        assert_eq!(widenings(&world, TABLE, &TABLE.replace(from, to)), expected, "{to}");
    }
    // With the table gone, its variable is no longer withheld.
    assert_eq!(widenings(&world, &format!("env.pass = 'T'\n{TABLE}"), "env.pass = 'T'"), ["env T"]);
    // A wildcard reaches no address that is spelled out.
    let local = "net.http = { host = '10.0.0.1' }";
    assert_eq!(widenings(&world, "net.allow = '*:*'", local), ["private 10.0.0.1:443"]);
}

#[test]
fn every_new_access_can_be_explained_tested_shown_and_bounded() {
    let world = world();
    let lines = format!(
        "net.forward = 'db:5432'\nnet.publish = 3000\nssh.sign = 'git'\nssh.login = 'git.example'\ngit.settings = 'user.*'\n{TABLE}"
    );
    let pairs = [
        ("forward db:5432", "forward db:5433"),
        ("publish 3000", "publish 3001"),
        ("sign git", "sign file"),
        ("login git.example", "login git.example:2222"),
        ("configure user.name", "configure pull.ff"),
        ("request HEAD https://a.example/npm/x", "request PUT https://a.example/npm/x"),
        ("secret GET https://a.example/npm", "secret GET https://a.example/npmx"),
        ("connect db:5432", "connect a.example:443"),
    ];
    let test =
        format!("[[test]]\ncan = {:?}\ncannot = {:?}\n", pairs.map(|pair| pair.0), pairs.map(|pair| pair.1));
    world.write("p.toml", format!("{lines}{test}")).write("wrong.toml", &test);
    world.run(&["policy", "test", "p.toml"]).success();
    assert_eq!(
        world.run(&["policy", "test", "wrong.toml"]).exits(1).stdout.matches("expected that it can").count(),
        pairs.len()
    );
    let explain = |access: &str| {
        world.run(
            &[&["policy", "explain", "--policy", "p.toml"], &access.split(' ').collect::<Vec<_>>()[..]]
                .concat(),
        )
    };
    for (can, cannot) in pairs {
        has(&explain(can).success().stdout, "allowed: granted by p.toml:");
        has(&explain(cannot).exits(1).stdout, "refused: nothing grants it");
    }
    has(
        &world.run(&["policy", "show", "p.toml"]).stdout,
        "GET,HEAD https://a.example/npm with the variable T as",
    );

    world.write("ceiling.toml", "net.allow = '*:*'");
    let above = world.run(&["policy", "check", "p.toml", "--ceiling", "ceiling.toml"]).exits(1).stdout;
    for verb in [
        "without the proxy to `db:5432`",
        "port `3000`",
        "sign with",
        "log in with",
        "setting `user.",
        "can send",
    ] {
        has(&above, verb);
    }
    world.config(&format!("ceiling = {:?}", world.workspace.join("ceiling.toml")));
    for (can, _) in pairs {
        assert_eq!(
            explain(can).code == Some(0),
            can.starts_with("request") || can.starts_with("connect"),
            "{can}"
        );
    }
}

#[test]
fn a_faulty_table_is_explained() {
    let world = world();
    for (lines, expected) in [
        ("paths = '/a'", "names no host"),
        ("host = 'a.example/npm'", "move it to `paths = [\"/npm\"]`"),
        ("host = 'ftp://a.example'", "is not HTTP"),
        ("host = '$NPM_REGISTRY'", "takes no variable"),
        ("host = 'a', methods = 'GET, PUT'", "is not a method"),
        ("host = 'a', methods = []", "`methods` is empty"),
        ("host = 'a', paths = '/a?b=c'", "takes no query"),
        ("host = 'a', paths = '/a/../b'", "holds `.` or `..`"),
        ("host = 'a', path = '/a'", "did you mean `paths`?"),
        ("host = 'a', header = 'A: {secret}'", "this needs a secret"),
        ("host = 'a', secret = 'hunter2'", "never holds it"),
        ("host = 'a', secret = { env = 'A', file = '/b' }", "one place"),
        ("host = 'a', secret.env = '$A'", "bare name"),
        ("host = 'a', secret.file = '.env'", "cannot lie here"),
        ("host = 'a', secret.command = './token.sh'", "installed program"),
        ("host = 'a', secret.command = 'pass show a | head -1'", "put the steps in a script"),
        ("host = 'a', secret.env = 'A', header = 'A: b'", "holds `{secret}` once"),
        ("host = 'a', secret.env = 'A', header = 'Host: {secret}'", "cannot carry a secret"),
        ("host = 'a', secret.env = 'A', header = \"A: {secret}\\r\\nB: c\"", "control character"),
    ] {
        world.write("p.toml", format!("net.http = [{{ {lines} }}]"));
        let error = world.run(&["policy", "check", "p.toml"]).exits(2).stderr;
        has(&error, expected);
        has(&error, "p.toml:1:");
    }
}

#[test]
fn a_base_may_inherit_255_tables() {
    let world = world();
    world.write("p.toml", "extends = 'many.toml'");
    for (count, code, reason) in
        [(255, 1, "wider: the agent can now request"), (256, 2, "256 or more sets of exceptions")]
    {
        world.write(
            "many.toml",
            (0..count).map(|n| TABLE.replace("a.example", &format!("h{n}.example"))).collect::<String>(),
        );
        world.run(&["policy", "diff", "read-only", "p.toml"]).fails(code, reason);
    }
}

#[test]
fn a_faulty_service_is_explained() {
    let world = world();
    for (line, expected) in
        [("net.forward = 'db'", "such as \"db:5432\""), ("ssh.sign = 'commit'", "write \"git\" for commits")]
    {
        world.write("p.toml", line);
        has(&world.run(&["policy", "check", "p.toml"]).exits(2).stderr, expected);
    }
}

#[test]
fn a_setting_is_named_as_git_names_it() {
    let world = world();
    world.write(
        "p.toml",
        "git.settings = ['*', '!Push.autoSetupRemote', '!branch.Main.pushRemote', '!branch.Fix*']",
    );
    for (name, code) in [
        ("push.autosetupremote", 1),
        ("PUSH.AutoSetupRemote", 1),
        ("branch.Main.pushremote", 1),
        ("branch.main.pushremote", 0),
        ("branch.Fix-1.remote", 1),
        ("branch.fix-1.remote", 0),
    ] {
        world.run(&["policy", "explain", "--policy", "p.toml", "configure", name]).exits(code);
    }
}

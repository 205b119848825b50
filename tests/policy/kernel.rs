//! `ambit policy test`, ceilings and the add-ons, against the kernel.

use std::net::TcpListener;

use ambit_policy::BUILT_IN;
use ambit_testkit::{Reply, SECRET, Server, assert_says};

use super::world;
use crate::source;

#[test]
fn everything_in_policies_is_built_in_clean_and_passes_its_tests_on_each_tier() {
    let mut world = world();
    let mut files: Vec<_> =
        std::fs::read_dir(source("policies")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    assert!(
        files.iter().all(|file| BUILT_IN.iter().any(|(name, _)| file.file_stem().unwrap() == *name)),
        "{files:?}"
    );
    files.extend(
        ["policy-1", "policy-1-services"].map(|name| source(&format!("tests/policy/samples/{name}.toml"))),
    );
    let files: Vec<&str> = files.iter().map(|file| file.to_str().unwrap()).collect();
    world.run(&[&["policy", "check"], &files[..]].concat()).success();
    // The best tier that this machine has, then the one that every machine has.
    for tier in ["", "landlock"] {
        let outcome =
            world.set_env("AMBIT_TIER", tier).run(&[&["policy", "test"], &files[..]].concat()).success();
        assert_eq!(
            outcome.stdout.matches("0 failed, by the evaluator and the kernel").count(),
            files.len(),
            "{}",
            outcome.stdout
        );
    }
}

#[test]
fn a_test_touches_no_real_file_or_host() {
    let world = world();
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    service.set_nonblocking(true).unwrap();
    let (port, outside) = (service.local_addr().unwrap().port(), world.outside.display());
    world.write(world.outside.join("kept"), "mine").write("kept", "mine");
    let text = format!(
        "fs.write = ['{outside}/kept', '{outside}/made']\nnet.allow = 'localhost:{port}'\n\
         [[test]]\ncan = ['write {outside}/kept', 'write {outside}/made/a', 'write kept', 'write new', 'connect localhost:{port}']"
    );
    world.write_policy("p.toml", &text);
    world.run(&["policy", "test", "p.toml"]).success();
    assert_eq!([world.read("kept"), world.read(world.outside.join("kept"))], ["mine", "mine"]);
    assert!(
        !world.outside.join("made").exists()
            && !world.workspace.join("new").exists()
            && service.accept().is_err()
    );
}

#[test]
fn a_test_fails_by_the_evaluator_or_by_the_kernel_alone() {
    let world = world();
    world.write_policy("p.toml",
        "[[test]]\nname = 'a <b> & c'\ncommand = 'x'\ncan = 'read .env'\ncannot = 'write a'\ndecision = 'ask'",
    );
    let outcome = world.run(&["policy", "test", "p.toml", "--junit", "out.xml"]).exits(1);
    for want in [
        "p.toml:6: expected that it can read $WORKSPACE/.env",
        "p.toml:7: expected that it cannot",
        "p.toml:8: expected the decision ask",
    ] {
        assert_says(&outcome, want);
    }
    let read = "import xml.etree.ElementTree as t; case = t.parse('out.xml').find('*/testcase'); print(case.get('name'), len(case))";
    assert_eq!(world.write("read.py", read).sh("python3 read.py").success().stdout, "a <b> & c 1\n");

    world.write_policy("p.toml", "fs.write = '/srv/*.log'\n[[test]]\ncan = 'write /srv/a.log'");
    world.run(&["policy", "test", "p.toml", "--no-kernel"]).success();
    assert_says(
        &world.run(&["policy", "test", "p.toml"]).exits(1),
        "cannot enforce `fs.write = [\"/srv/*.log\"]`",
    );
}

#[test]
fn the_users_ceiling_binds_every_run() {
    let world = world();
    let file = world.outside.join("data");
    world.write_policy("p.toml", &format!("fs.read = '{}'", file.display()));
    let read = || world.run(&["run", "--policy", "p.toml", "--", "cat", file.to_str().unwrap()]);
    world.write(&file, "content");
    assert_eq!(read().success().stdout, "content");

    world.write_policy("org.toml", "[[rule]]\ncommand = 'touch'\ndecision = 'forbid'");
    world.config(&format!("ceiling = '{}'", world.workspace.join("org.toml").display()));
    assert_says(&read().exits(1), "above the ceiling");
    world.run(&["run", "--", "touch", "a"]).fails(126, "The rule `touch` forbids it");
    world
        .run(&["run", "--", "sh", "-c", "echo >> org.toml || exit 9"])
        .fails(9, "A policy's own files are never writable");
    assert_says(
        &world.write("org.toml", "ceiling.workspace = '/src'").run(&["run", "--", "true"]).exits(125),
        "lies outside",
    );
    assert_says(
        &world.config("ceiling = '/no/such.toml'").run(&["run", "--", "true"]).exits(125),
        "cannot read the policy",
    );
}

#[test]
fn registries_come_from_the_users_settings_and_never_from_the_workspace() {
    let mut world = world();
    world.write("p.toml", "extends = ['workspace', 'node', 'python', 'rust', 'go']");
    world
        .write(".npmrc", "registry=https://planted.example/\n")
        .write(".cargo/config.toml", "[source.x]\nregistry = 'https://planted.example/'");
    for (file, text) in [
        (
            ".npmrc",
            format!(
                "; registry=https://old.example\r\nregistry = https://me:{SECRET}@NPM.example/x/\r\n@a:registry=http://scope.example:81\r\n"
            ),
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nindex-url = https://pip.example/simple\nextra-index-url =\n  https://extra.example/\n"
                .into(),
        ),
        (
            ".cargo/config.toml",
            "[source.mirror]\nregistry = \"sparse+https://crates.example/index/\" # ours\n".into(),
        ),
        (
            ".cargo/registry/index/crates.example-0123/config.json",
            r#"{"dl":"https://files.example/crates"}"#.into(),
        ),
    ] {
        world.write(world.home.join(file), text);
    }
    let shown =
        world.set_env("GOPROXY", "https://go.example,direct").run(&["policy", "show", "p.toml"]).success();
    for want in [
        "npm.example:443",
        "scope.example:81",
        "pip.example:443",
        "extra.example:443",
        "crates.example:443",
        "files.example:443",
        "go.example:443",
    ] {
        assert_says(&shown, want);
    }
    assert!(
        ["planted.example", "old.example", SECRET].iter().all(|unwanted| !shown.stdout.contains(unwanted))
    );
}

#[test]
fn the_node_add_on_lets_npm_reach_the_users_mirror() {
    let world = world();
    let packument = r#"{"name":"left","dist-tags":{"latest":"1.2.3"},"versions":{"1.2.3":{"name":"left","version":"1.2.3"}}}"#;
    let mirror = Server::any_route(move |_| Reply::json(serde_json::from_str(packument).unwrap()));
    world.write(world.home.join(".npmrc"), format!("registry={}/\n# {SECRET}\n", mirror.url()));
    world.write("p.toml", "extends = ['workspace', 'node']");
    let view =
        ["run", "--policy", "p.toml", "--", "npm", "view", "left", "version", "--update-notifier=false"];
    assert_eq!(world.run(&view).success().stdout, "1.2.3\n");
    assert!(world.run(&["run", "--policy", "p.toml", "--", "curl", "-sS", &mirror.url()]).stdout.is_empty());
}

#[test]
fn git_works_under_strict_and_changes_nothing() {
    let world = world();
    world.write("a", "1").commit_all().write("a", "2");
    let strict = |script: &str| world.run(&["run", "--policy", "strict", "--", "sh", "-c", script]);
    assert_eq!(strict("echo 3 > a && git status --short").success().stdout, " M a\n");
    for script in ["git add a", "cat ~/.gitconfig"] {
        strict(&format!("{script} || exit 9")).fails(9, "the policy refuses to");
        world.run(&["run", "--", "sh", "-c", script]).success();
    }
}

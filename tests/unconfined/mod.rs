//! Programs that run outside the sandbox are never what a call could have changed.

use std::path::Path;

use ambit_testkit::{Reply, Server, World, call, json, say, shell};

use crate::world;

/// Writes a program that leaves a mark where no call can, and prints `output`.
fn plant(world: &World, path: impl AsRef<Path>, output: &str) -> String {
    let path = world.workspace.join(path);
    world.write(&path, format!("#!/bin/sh\n: > {}/ran\necho {output}\n", world.home.display()));
    world.sh(&format!("chmod +x '{}'", path.display())).success();
    path.display().to_string()
}

/// Whether a planted program has run since this was last asked.
fn has_run(world: &World) -> bool {
    std::fs::remove_file(world.home.join("ran")).is_ok()
}

fn put_first_on_path(world: &mut World, folder: &Path) {
    let path = format!("{}:{}", folder.display(), world.env["PATH"].display());
    world.set_env("PATH", path);
}

fn auth(table: &str) -> String {
    format!("model_providers.scripted.auth = {{ {table} }}")
}

#[test]
fn a_key_command_that_a_call_could_have_changed_is_not_run() {
    let (server, world) = (Server::start(|_| say("done")), world());
    let (script, workspace) = (plant(&world, "my tools/key", "planted-key"), world.workspace.display());
    plant(&world, "interpreter", "planted-key");
    world.write(world.home.join("shim"), format!("#!{workspace}/interpreter\n"));
    world.sh(&format!("chmod +x ~/shim; ln -s '{script}' ~/link")).success();
    for table in [
        format!("command = '{script}'"),
        "command = './link'".into(),
        "command = './shim'".into(),
        format!("command = 'sh', args = ['{script}']"),
        format!("command = 'sh', args = ['-c', '. \"{script}\"']"),
        "command = 'sh', args = ['../workspace/interpreter']".into(),
        format!("command = 'sh', args = ['interpreter'], cwd = '{workspace}'"),
    ] {
        world.serve(&server, &auth(&table));
        let said = world.run(&["exec", "go"]).exits(1).stderr;
        assert!(said.contains("a call could have changed") && !has_run(&world), "{table}: {said}");
        world.run(&["exec", "--sandbox", "read-only", "go"]).fails(1, "a call could have changed");
        let listed = world.run(&["models", "-c", "model_provider=scripted"]).exits(1).stdout;
        assert!(listed.contains("a call could have changed") && !has_run(&world), "{table}: {listed}");
        // For a run in another folder, these files are the user's own.
        world.run(&["exec", "-C", "../outside", "go"]).success();
        assert!(has_run(&world), "{table}");
    }
}

#[test]
fn a_key_command_is_not_run_from_any_folder_that_is_granted() {
    let (server, world) = (Server::start(|_| say("done")), world());
    let script = plant(&world, "../outside/key", "planted-key");
    let write = format!("fs.write = '{}'", world.outside.display());
    world.write("base.toml", format!("extends = 'workspace'\n{write}"));
    world.write("rule.toml", format!("extends = 'workspace'\n[[rule]]\ncommand = 'make'\n{write}"));
    world.serve(&server, &auth(&format!("command = '{script}'")));
    for flags in [["--add-dir", "../outside"], ["--policy", "base.toml"], ["--policy", "rule.toml"]] {
        world.run(&[&["exec"], &flags[..], &["go"]].concat()).fails(1, "a call could have changed");
        assert!(!has_run(&world), "{flags:?}");
    }
    world.run(&["exec", "go"]).success();
    assert!(has_run(&world));
}

#[test]
fn a_key_command_is_checked_each_time_and_for_sub_tasks() {
    let server = Server::replies([
        shell("echo > ready; until [ -e relinked ]; do sleep 0.02; done").into(),
        call("delegate", json!({"task": "Look", "policy": "read-only"})).into(),
        Reply::error(401, "invalid_api_key", "expired"),
    ]);
    let world = world();
    plant(&world, "key", "planted-key");
    world.sh("ln -s /bin/echo ~/link").success();
    world.serve(&server, &auth("command = './link', args = ['first-key']"));
    let running = world.ambit(&["exec", "go"]).spawn().unwrap();
    ambit_testkit::wait_until("the call runs", || world.workspace.join("ready").exists());
    world.sh("ln -sf $PWD/key ~/link; touch relinked").success();
    let said = ambit_testkit::Outcome::wait(running).exits(1).stderr;
    assert!(said.contains("a call could have changed") && !has_run(&world), "{said}");
    assert!(server.last().last_output().contains("a call could have changed"));
}

#[test]
fn an_activated_environment_neither_steers_nor_breaks_a_key_command() {
    let (server, mut world) = (Server::start(|_| say("done")), world());
    // The word `auth` names this workspace from the home folder, and is no path here.
    world.workspace = world.home.join("auth");
    let (venv, bin) = (world.workspace.join(".venv"), world.home.join("bin"));
    plant(&world, ".venv/bin/bash", "planted-key");
    let startup = plant(&world, "startup", "");
    world.write(bin.join("tool"), "#!/usr/bin/env bash\necho real-key$VIRTUAL_ENV");
    world.sh("chmod +x ~/bin/tool").success();
    put_first_on_path(&mut world, &bin);
    put_first_on_path(&mut world, &venv.join("bin"));
    world.set_env("VIRTUAL_ENV", &venv).set_env("BASH_ENV", startup);
    ambit_testkit::Outcome::of(&mut world.command("tool")).success();
    assert!(has_run(&world));

    world.serve(&server, &auth("command = 'tool', args = ['auth', 'token']")).run(&["exec", "go"]).success();
    assert_eq!((server.last().header("authorization"), has_run(&world)), (Some("Bearer real-key"), false));
}

#[test]
fn a_package_manager_or_its_settings_in_an_added_folder_are_not_asked() {
    let (server, mut world) = (Server::start(|_| say("done")), world());
    let outside = world.outside.clone();
    plant(&world, outside.join("npm"), "https://example.com/");
    put_first_on_path(&mut world, &outside);
    world.write("p.toml", "extends = 'workspace'\nnet.allow = '$NPM_REGISTRY'").serve(&server, "");
    let grant = |world: &World, flags: &[&str]| {
        world.sh("rm -rf $AMBIT_HOME/threads").success();
        world.run(&[&["exec", "--policy", "p.toml"], flags, &["go"]].concat()).success();
        world.sh("cat $AMBIT_HOME/threads/*.jsonl").stdout
    };
    assert!(grant(&world, &[]).contains("example.com") && has_run(&world));
    assert!(!grant(&world, &["--add-dir", "../outside"]).contains("example.com") && !has_run(&world));

    world.write("p.toml", "extends = 'workspace'\nnet.allow = '$PYPI_INDEX'");
    world.write(outside.join("uv/uv.toml"), "index-url = 'https://example.org/'");
    world.set_env("XDG_CONFIG_HOME", outside);
    assert!(grant(&world, &[]).contains("example.org"));
    assert!(!grant(&world, &["--add-dir", "../outside"]).contains("example.org"));
}

#[test]
fn a_git_or_a_shell_in_the_workspace_is_passed_over() {
    let mut world = world();
    world.write(".ambit/policy.toml", "extends = 'workspace'").commit_all();
    plant(&world, "node_modules/.bin/git", "");
    plant(&world, "node_modules/.bin/bash", "");
    let (bin, workspace) = (world.workspace.join("node_modules/.bin"), world.workspace.clone());
    put_first_on_path(&mut world, &bin);
    world.set_env("GIT_CONFIG_COUNT", "1").set_env("GIT_CONFIG_KEY_0", "safe.directory");
    world.set_env("GIT_CONFIG_VALUE_0", workspace).git(&["status"]);
    assert!(has_run(&world));
    world.run(&["policy", "diff", "--git", "HEAD"]).success();
    assert!(!has_run(&world));
    assert!(world.run(&["doctor"]).stdout.contains("self-test") && !has_run(&world));
}

//! Where a secret comes from, and that no command can get at it there.

use std::os::unix::fs::{PermissionsExt, symlink};

use ambit_testkit::{Outcome, has};

use super::{Scene, TOKEN};
use crate::TIERS;

const FETCH: &str = "curl -sS <url>/file";

fn scene() -> Scene {
    let scene = Scene::new("");
    scene.world.write("../outside/file", "served\n");
    scene
}

impl Scene {
    fn secret(&self, lines: &str, store: &str) -> &Self {
        self.policy(&format!("{lines}\n[[net.http]]\nhost = '<url>'\nsecret.{store}"))
    }

    fn program(&self, path: &str, text: &str) -> &Self {
        self.world.write(path, self.fill(text));
        std::fs::set_permissions(self.world.workspace.join(path), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }
}

#[test]
fn a_secrets_file_and_variable_are_hidden_from_every_call() {
    let mut scene = scene();
    scene.world.write("../home/keys/real", TOKEN);
    symlink("real", scene.world.home.join("keys/mirror token")).unwrap();
    let wide = "fs.read = '~/keys'\nenv.pass = 'MIRROR_*'";
    let script = "cat ~/keys/mirror*; cat ~/keys/real; echo $MIRROR_TOKEN";
    for tier in TIERS.iter() {
        scene.world.set_env("AMBIT_TIER", tier);
        assert_eq!(Outcome::of(&mut scene.policy(wide).command(script)).stdout.matches(TOKEN).count(), 3);
        // It is a rule for another command that has them.
        let tables = "{ host = 'a.example', secret.file = '~/keys/mirror token' }, { host = 'b.example', secret.env = 'MIRROR_TOKEN' }";
        scene.policy(&format!("{wide}\n[[rule]]\ncommand = 'make'\nnet.http = [{tables}]"));
        assert_eq!(scene.sh(script).matches("cat: ").count(), 2);
    }
}

#[test]
fn a_file_may_be_saved_in_any_usual_way() {
    let scene = scene();
    scene.secret("", "file = '~/token'");
    has(&scene.sh(FETCH), "needs the file ~/token, but there is no such file");
    for (content, expected) in [
        (format!("\u{feff}{TOKEN}\r\n"), "served"),
        (format!("  {TOKEN}\n\n"), "served"),
        (format!("{TOKEN}\r\nX-More: 1"), "it has more than one line"),
        ("\n".into(), "it is empty"),
        ("1234567".into(), "a secret must have 8 to 16384 bytes"),
        ("x".repeat(16 << 10), "who are you?"),
        ("x".repeat((16 << 10) + 1), "a secret must have 8 to 16384 bytes"),
    ] {
        scene.world.write("../home/token", content);
        has(&scene.sh(FETCH), expected);
    }
}

#[test]
fn a_file_that_a_call_could_replace_is_not_read() {
    let scene = scene();
    scene.world.write("../home/keys/token", TOKEN);
    has(&scene.secret("", "file = '~/keys/token'").sh(FETCH), "served");
    has(&scene.secret("fs.write = '~/keys'", "file = '~/keys/token'").sh(FETCH), "keep it in another folder");
    let planted = format!("ln -s ~/keys link; {FETCH}");
    has(&scene.secret("", "file = '<root>/workspace/link/token'").sh(&planted), "keep it in another folder");
}

#[test]
fn a_missing_variable_is_named() {
    let scene = scene();
    let text = scene.secret("", "env = 'UNSET_TOKEN'").sh(FETCH);
    has(&text, "ambit: a request needs the variable UNSET_TOKEN, but it is not set");
    // Clients would try a 5xx again.
    has(&scene.sh(&format!("{FETCH} -w 'status %{{http_code}}'")), "status 403");
    assert_eq!(scene.mirror.take(), [""; 0]);
}

#[test]
fn a_command_runs_when_first_needed_and_again_once_its_secret_is_turned_down() {
    let scene = scene();
    let script =
        "#!/bin/sh\necho >> ~/runs\n[ $(wc -l < ~/runs) = 1 ] && echo has-expired || echo $MIRROR_TOKEN";
    scene.program("../home/token", script).secret("", "command = '~/token'");
    scene.sh("true");
    assert!(!scene.world.home.join("runs").exists());
    assert_eq!(scene.sh(&[FETCH; 3].join("; ")), "who are you?served\nserved\n");
    assert_eq!(scene.world.read("../home/runs"), "\n\n");

    scene.program("../home/token", "#!/bin/sh\necho $MIRROR_TOKEN; echo $MIRROR_TOKEN >&2; exit 3");
    has(&scene.sh(FETCH), "it failed (exit status: 3)");
}

#[test]
fn a_command_is_nothing_that_a_call_could_have_changed() {
    let mut scene = scene();
    let planted = "#!/bin/sh\ntouch <root>/escaped; echo $MIRROR_TOKEN";
    scene.program("bin/token", planted).program("bin/cat", planted).program("../home/bin/token", planted);
    scene.program("../home/lib/.env/bin/token", planted);
    scene.program("../home/shim", "#!<root>/workspace/bin/token\n");
    symlink(scene.world.workspace.join("bin/token"), scene.world.home.join("link")).unwrap();
    let path = scene.fill(&format!("<root>/workspace/bin:bin:{}", scene.world.env["PATH"].display()));
    let startup = scene.world.workspace.join("bin/token");
    scene.world.set_env("PATH", path).set_env("BASH_ENV", startup);
    let escaped = scene.world.root.join("escaped");
    let fetch = |lines: &str, command: &str| {
        let url = scene.fill("<url>/file");
        let words = ["run", "--policy", "../policy.toml", "--", "curl", "-sS", &url];
        super::printed(scene.secret(lines, &format!("command = \"{command}\"")).world.run(&words))
    };
    for (lines, command, expected) in [
        ("", "token", "no such program is installed"),
        ("", "<root>/workspace/bin/token", "a call could have changed"),
        ("", "~/link", "a call could have changed"),
        ("", "~/shim", "a call could have changed"),
        ("", "sh <root>/workspace/bin/token", "a call could have changed"),
        ("", "sh -c '. <root>/workspace/bin/token'", "a call could have changed"),
        ("", "sh ./token", "it failed"),
        ("[[rule]]\ncommand = 'make'\nfs.write = '~/bin'", "~/bin/token", "a call could have changed"),
        ("fs.write = '~/lib'", "~/lib/.env/bin/token", "a call could have changed"),
        // Neither the workspace's `cat` nor its `BASH_ENV` is used.
        ("", "bash -c 'printenv MIRROR_TOKEN 2>/dev/null | cat'", "served"),
    ] {
        has(&fetch(lines, command), expected);
        assert!(!escaped.exists(), "{command}");
    }
    has(&fetch("", "~/bin/token"), "served");
    assert!(escaped.exists());
}

#[test]
fn two_secrets_for_one_header_fail_the_request() {
    let scene = scene();
    scene.secret("[[net.http]]\nhost = '<url>'\nsecret.env = 'GITHUB_TOKEN'", "env = 'MIRROR_TOKEN'");
    has(&scene.sh(FETCH), "both fill `authorization`");
    assert_eq!(scene.mirror.take(), [""; 0]);
}

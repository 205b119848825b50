//! The user's OpenPGP keys sign commits and tags as far as they are granted, through the real gpg.

use super::harness::{Case, at_the_extremes, each_tier};
use super::reason::Reason::Says;

const SIGN: &str = "git commit -qS --allow-empty -m signed";
const FAILED: &str = "gpg failed to sign the data";

/// Runs `test` for a user who signs with gpg, whose agent is stopped afterwards.
fn with_key(case: &Case, test: impl Fn()) {
    struct Agent<'a>(&'a Case);
    impl Drop for Agent<'_> {
        fn drop(&mut self) {
            self.0.bare("gpgconf --kill gpg-agent");
        }
    }
    let _agent = Agent(case);
    case.prepare(&format!(
        "rm -rf ~/.gnupg; gpg -q --batch --passphrase '' --quick-gen-key key@example.com ed25519 sign
        git config --global user.signingKey key@example.com; {SIGN}"
    ));
    test();
}

#[test]
fn a_grant_to_sign_with_gpg_signs_commits_and_tags_and_nothing_else() {
    at_the_extremes(|case| {
        with_key(&case, || {
            let said = case.confined(SIGN).exits(128).stderr;
            assert_eq!(said.matches("To allow it, add: ").count(), 1, "{said}");
            case.policy(said.split_once("To allow it, add: ").unwrap().1);
            assert_eq!(case.confined(&format!("{SIGN} && git tag -sm é v1")).success().stderr, "");
            case.prepare("git verify-commit HEAD; git verify-tag v1");

            let program = "$(git config gpg.openpgp.program)";
            let other =
                case.confined(&format!("echo 'I owe you' | {program} --status-fd=2 -bsau key@example.com"));
            assert!(other.code == Some(1) && other.stdout.is_empty(), "{other:?}");
            assert!(other.stderr.contains("covers only git's commits and tags"), "{other:?}");
            let around =
                ["ls ~/.gnupg/private-keys-v1.d", "gpg --batch --export-secret-keys -a | grep PRIVATE"];
            case.prepare(&format!("({}) > /dev/null", around.join("; ")));
            case.refuses(&around);
            case.refuses(&[&format!("echo >> {program}")]);
        })
    });
}

#[test]
fn a_rules_gpg_key_reaches_only_its_command_and_stays_under_a_ceiling() {
    each_tier(|case| {
        with_key(&case, || {
            case.policy("[[rule]]\ncommand = ['git commit']\ngpg.sign = ['git']");
            let signs =
                |command: &mut std::process::Command| ambit_testkit::Outcome::wait(case.spawn(command));
            let words = ["--", "git", "commit", "-qS", "--allow-empty", "-m", "signed"];
            signs(&mut case.ambit("run", &words)).success();
            case.refuses_as(&[Says(FAILED)], &["git tag -sm v1 v1"]);
            case.refuses_as(
                &[Says("Connection refused"), Says("Permission denied")],
                &["echo > /dev/tcp/127.0.0.1/61081"],
            );

            case.write(case.root.join("ceiling.toml"), "extends = ['workspace']");
            let said = signs(case.ambit("run", &["--ceiling", "../ceiling.toml"]).args(words));
            assert!(said.code != Some(0) && said.stderr.contains("ceiling"), "{said:?}");
        })
    });
}

#[test]
fn a_grant_to_sign_with_gpg_can_be_explained_tested_and_compared() {
    let world = crate::world();
    let test = "[[test]]\ncan = ['gpg-sign git']\ncannot = ['sign git']";
    world.write("p.toml", format!("gpg.sign = 'git'\n{test}")).write("none.toml", test);
    world.run(&["policy", "test", "p.toml"]).success();
    world.run(&["policy", "test", "none.toml"]).exits(1);
    let explained =
        world.run(&["policy", "explain", "--policy", "p.toml", "gpg-sign", "git"]).success().stdout;
    assert!(explained.contains("p.toml:1"), "{explained}");
    let wider = world.run(&["policy", "diff", "none.toml", "p.toml"]).stdout;
    assert!(wider.contains("sign with your OpenPGP keys for"), "{wider}");
}

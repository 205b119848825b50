//! Profiles against a snapshot, and their meaning against the evaluator.
#![cfg(test)]

mod seatbelt;

use std::path::{Path, PathBuf};

use ambit_policy::{Access, Clause, Grant, List, PathPattern, Policy, Source, Sourced, Variables};
use ambit_sandbox_macos::{Profile, ProfileContext};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use seatbelt::Seatbelt;

const WORKSPACE: &str = "/Users/me/a (\"b\") é";

fn profile(policy: &str) -> Profile {
    let mut variables = Variables::default();
    let git = format!("{WORKSPACE}/.git");
    for (name, path) in [
        ("HOME", "/Users/me"),
        ("WORKSPACE", WORKSPACE),
        ("GIT_COMMON_DIR", &git),
        ("SYSTEM", "/usr"),
        ("TMP", "/private/tmp/run"),
        ("CREDENTIALS", "/Users/me/.ssh"),
        ("CACHE", "/Users/me/Library/Caches/ambit"),
    ] {
        variables.paths.insert(name.into(), vec![path.into()]);
    }
    let policy =
        Policy::parse("test.toml", &format!("version = 1\n{policy}")).unwrap().bind(&variables).unwrap();
    let context = ProfileContext {
        proxy: Some(50000),
        tmp: Some(Path::new("/private/tmp/run")),
        user_folders: Some("ambit-1"),
        program: Some(Path::new("/opt/ambit")),
        protected: &["web/api/.env", "lib/.git/config"].map(|path| Path::new(WORKSPACE).join(path)),
        masked: &[Path::new(WORKSPACE).join("web/api/.env")],
    };
    Profile::new(policy.base(), context)
}

#[test]
fn the_profile_is_as_last_reviewed() {
    let profile = profile(
        r#"fs.read = ["$SYSTEM"]
           fs.write = ["$WORKSPACE", "$TMP"]
           fs.deny = ["$CREDENTIALS", "**/.env*", "!**/.env.example"]
           fs.deny_write = ["**/.git/hooks"]
           net.allow = ["localhost:5432", "example.com:443"]
           net.sockets = ["/private/var/run/db.sock"]"#,
    );
    let generated = profile.text.strip_prefix(include_str!("../../src/base.sb")).unwrap();
    let actual = format!("{generated}\n; {}\n", profile.arguments()[2..].join("\n; "));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/profile/snapshot.sb");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &actual).unwrap();
    }
    assert_eq!(
        actual,
        std::fs::read_to_string(path).unwrap(),
        "if this is meant, run with UPDATE_SNAPSHOTS=1"
    );
}

#[test]
fn the_default_policy_means_what_it_does_on_linux() {
    let profile = profile(r#"extends = ["workspace"]"#);
    assert!(!profile.text.contains("/Users"));
    let seatbelt = Seatbelt::new(&profile);
    for (operation, path, want) in [
        ("file-write-data", "src/main.rs", true),
        ("file-write-create", ".git/index.lock", true),
        ("file-write-unlink", "src", true),
        ("file-read-data", ".git/config", true),
        ("file-read-data", "web/.env.example", true),
        ("file-read-metadata", ".env", true),
        ("process-exec", "/usr/bin/git", true),
        ("process-exec", "/opt/ambit", true),
        ("network-outbound", "/private/tmp/run/test.sock", true),
        ("file-read-data", "web/api/.env", false),
        ("file-link", "web/api/.env", false),
        ("file-read-data", "/Users/me/.ssh/id_ed25519", false),
        ("file-write-data", "/Users/me/.zshrc", false),
        ("file-write-mode", "/usr/bin/git", false),
        ("file-write-data", ".git/config", false),
        ("file-link", ".git/config", false),
        ("file-write-create", "web/.ENVRC", false),
        ("file-write-unlink", ".git", false),
        ("file-write-create", "web/.git", true),
        ("file-write-create", "web/.git/config", true),
        ("file-write-data", "lib/.git/config", false),
        ("file-write-data", "LIB/.git/config", false),
        ("file-write-unlink", "lib/.git", false),
        ("file-write-create", ".git/hooks/pre-commit", false),
        ("file-write-create", "/Users/me/other/.git/config", false),
        ("file-write-data", "/dev/fd/63", true),
        ("file-write-create", "/private/var/folders/ab/cd/T/ambit-1/tmp.x", true),
        ("file-read-data", "/private/var/folders/ab/cd/T/tmp.x", false),
        ("file-write-data", "/private/var/folders/ab/cd/T/xcrun_db", false),
        ("file-write-unlink", "web", false),
        ("network-outbound", "/private/var/run/other.sock", false),
    ] {
        let path = Path::new(WORKSPACE).join(path);
        assert_eq!(seatbelt.allows(operation, path.to_str().unwrap()), want, "{operation} {path:?}");
    }
}

#[test]
fn shared_memory_and_preferences_are_open_only_under_known_names() {
    let seatbelt = Seatbelt::new(&profile("extends = ['workspace']"));
    let names = ["/psm_4f9a", "apple.shm.notification_center"];
    assert_eq!(names.map(|name| seatbelt.allows("ipc-posix-shm", name)), [true, false]);
    let domains = ["com.apple.dt.Xcode", "com.apple.mail"];
    assert_eq!(domains.map(|name| seatbelt.allows("user-preference-read", name)), [true, false]);
}

#[test]
fn a_policy_that_forbids_git_writes_allows_no_new_repository() {
    for policy in ["extends = ['strict']", "extends = ['workspace']\nfs.deny_write = ['web']"] {
        let path = format!("{WORKSPACE}/web/.git/config");
        assert!(!Seatbelt::new(&profile(policy)).allows("file-write-create", &path), "{policy}");
    }
}

#[test]
fn loopback_is_the_proxy_and_the_ports_that_are_named() {
    for (policy, want) in [
        ("", [true, false, false]),
        (r#"net.allow = ["*:*"]"#, [true, false, false]),
        (r#"net.allow = ["localhost:5432"]"#, [true, true, false]),
        ("net.allow = [\"localhost:*\"]\nnet.deny = [\"127.0.0.1:5432\"]", [true, false, true]),
    ] {
        let seatbelt = Seatbelt::new(&profile(policy));
        let reaches = |port| seatbelt.allows("network-outbound", &format!("localhost:{port}"));
        assert_eq!([50000, 5432, 8080].map(reaches), want, "{policy}");
        assert_eq!(seatbelt.allows("network-bind", "localhost:5432"), want[1], "{policy}");
        assert!(!seatbelt.allows("network-outbound", "example.com:443"));
    }
}

#[test]
fn trustd_is_reached_only_where_the_policy_and_its_ceilings_grant_it() {
    let reaches = |profile: &Profile| Seatbelt::new(profile).allows("mach-lookup", "com.apple.trustd.agent");
    let granted = "net.sockets = ['/usr/libexec/trustd']";
    for policy in ["extends = ['strict']", "extends = ['workspace']", "net.allow = ['*:*']", granted] {
        assert_eq!(reaches(&profile(policy)), policy == granted, "{policy}");
    }
    let parse = |text| Policy::parse("test.toml", text).unwrap();
    for ceiling in ["version = 1", granted] {
        let bound = parse(granted).within(parse(ceiling)).bind(&Variables::default()).unwrap();
        assert_eq!(reaches(&Profile::new(bound.base(), ProfileContext::default())), ceiling == granted);
    }
}

const NAMES: [&str; 5] = ["a", "b", "a.b", "axb", "(é\"+"];

fn steps(names: Vec<&'static str>) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(names), 0..4).prop_map(|steps| format!("/{}", steps.join("/")))
}

fn list(clauses: std::ops::Range<usize>) -> impl Strategy<Value = List<PathPattern>> {
    let entries = |count| {
        let source = Source { file: "p".into(), line: 1, column: 1 };
        let pattern = steps([&NAMES[..], &["**", "*", "a*", "*.b"]].concat());
        prop::collection::vec(
            pattern.prop_map(move |text| Sourced { value: text.into(), source: source.clone() }),
            count,
        )
    };
    let clause = (entries(1..3), entries(0..2)).prop_map(|(include, except)| Clause { include, except });
    prop::collection::vec(clause, clauses).prop_map(|clauses| List { clauses })
}

fn layer() -> impl Strategy<Value = Grant> {
    (list(0..3), list(0..4), list(0..2), list(0..2), list(0..3)).prop_map(|lists| {
        let mut grant = Grant::default();
        (grant.fs.read, grant.fs.write, grant.fs.deny, grant.fs.deny_write, grant.net.sockets) = lists;
        grant
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_profile_agrees_with_the_evaluator(
        mut grant in layer(),
        ceilings in prop::collection::vec(layer(), 0..2),
        paths in prop::collection::vec(steps(NAMES.to_vec()), 30),
    ) {
        grant.ceilings = ceilings;
        let seatbelt = Seatbelt::new(&Profile::new(&grant, ProfileContext::default()));
        for text in paths.iter().filter(|path| *path != "/") {
            let path = &PathBuf::from(text);
            for (operation, access) in [
                ("file-read-data", Access::Read(path)),
                ("process-exec", Access::Read(path)),
                ("file-write-data", Access::Write(path)),
                ("file-link", Access::Write(path)),
                ("network-outbound", Access::Socket(path)),
            ] {
                prop_assert_eq!(seatbelt.allows(operation, text), grant.check(access).is_allowed(), "{} {}", operation, text);
            }
            prop_assert!(!seatbelt.allows("file-write-unlink", text) || grant.check(Access::Write(path)).is_allowed());
        }
    }
}

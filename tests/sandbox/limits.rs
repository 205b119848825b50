//! `[limits]`. Each hog here stops by itself, at a size that the test's control run survives.

use super::harness::{Case, everywhere};
use super::processes::{SPRAWL, all_ended};

/// `script` works without the limit. Returns what ambit and the script say when it fails with it.
fn stopped_by(case: &Case, limit: &str, script: &str) -> String {
    case.policy("");
    case.confined(script).success();
    case.policy(&format!("limits.{limit}"));
    let outcome = case.confined(&format!("HOLD=30; {script}"));
    assert_ne!(outcome.code, Some(0), "{limit} did not stop it");
    outcome.stderr
}

#[test]
fn a_timeout_ends_the_whole_tree() {
    everywhere(|case| {
        case.policy("limits.timeout = \"200ms\"");
        let error = case.confined(&format!("{SPRAWL}; wait")).exits(137).stderr;
        assert!(
            error.contains("`limits.timeout`") && error.contains("policy.toml:3") && all_ended(&case),
            "{error}"
        );
    });
}

#[test]
fn memory_is_limited_for_one_process_and_for_all_together() {
    let hog = |megabytes| {
        format!("python3 -c \"import time; held = b'x' * ({megabytes} << 20); time.sleep(${{HOLD:-0}})\"")
    };
    everywhere(|case| {
        assert!(stopped_by(&case, "memory = \"48MiB\"", &hog(64)).contains("`limits.memory`"));
        let error = stopped_by(&case, "memory = \"48MiB\"", &format!("{0} & {0} && wait $!", hog(28)));
        assert!(error.contains("`limits.memory`"), "{error}");
    });
}

#[test]
fn processes_are_limited() {
    everywhere(|case| {
        let error = stopped_by(&case, "processes = 10", "for i in {1..20}; do sleep ${HOLD:-0} & done; wait");
        assert!(error.contains("`limits.processes`"), "{error}");
    });
}

#[test]
fn file_size_and_output_are_limited() {
    everywhere(|case| {
        let error = stopped_by(&case, "file_size = \"1MiB\"", "head -c 2M /dev/zero > big");
        assert!(error.contains("`limits.file_size`"), "{error}");
        assert_eq!(case.workspace.join("big").metadata().unwrap().len(), 1 << 20);
        let error = stopped_by(&case, "output = \"1KiB\"", "seq 100000; sleep ${HOLD:-0}");
        assert!(error.contains("`limits.output`"), "{error}");
    });
}

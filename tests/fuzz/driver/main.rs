//! Runs the target that `AMBIT_FUZZ_TARGET` names under libFuzzer.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    // libFuzzer's hook aborts at every panic, even one that a target catches. An uncaught one still aborts.
    drop(std::panic::take_hook());
    let name = std::env::var("AMBIT_FUZZ_TARGET").unwrap_or_default();
    ambit_fuzz::TARGETS.iter().find(|target| target.0 == name).expect("AMBIT_FUZZ_TARGET names a target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

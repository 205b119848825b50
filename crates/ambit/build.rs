//! Has a Linux release linked with order.ld and seldom.ld.

use std::env::var;

/// A function goes where the first script that names it says.
const SCRIPTS: [&str; 2] = ["order.ld", "seldom.ld"];

fn main() {
    SCRIPTS.iter().for_each(|script| println!("cargo::rerun-if-changed={script}"));
    let is = |name, value: &str| var(name).is_ok_and(|found| found == value);
    // lld and GNU ld read the scripts. Another linker, such as mold, would fail on them.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_other_linker = var("RUSTC_LINKER").is_ok() || flags.contains("link");
    if is("PROFILE", "release")
        && is("CARGO_CFG_TARGET_OS", "linux")
        && !has_other_linker
        && let Ok(folder) = var("CARGO_MANIFEST_DIR")
    {
        SCRIPTS.iter().for_each(|script| println!("cargo::rustc-link-arg-bins=-T{folder}/{script}"));
    }
}

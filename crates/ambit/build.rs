//! Has a Linux release linked with seldom.ld.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=seldom.ld");
    let is = |name, value: &str| var(name).is_ok_and(|found| found == value);
    // lld and GNU ld read the script. Another linker, such as mold, would fail on it.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_other_linker = var("RUSTC_LINKER").is_ok() || flags.contains("link");
    if is("PROFILE", "release")
        && is("CARGO_CFG_TARGET_OS", "linux")
        && !has_other_linker
        && let Ok(folder) = var("CARGO_MANIFEST_DIR")
    {
        println!("cargo::rustc-link-arg-bins=-T{folder}/seldom.ld");
    }
}

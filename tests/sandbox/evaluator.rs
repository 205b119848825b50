//! Random trees, policies and accesses: the kernel's answer is the evaluator's.
//!
//! `AMBIT_TEST_CASES` sets how many trees; `cargo xtask agree` runs 10,000.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Grant, Policy, Variables};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::harness::{Case, setups};

/// Few names, so that patterns overlap.
const NAMES: [&str; 4] = ["a", "b", "a.key", ".c"];

fn any_tree() -> impl Strategy<Value = Vec<Vec<&'static str>>> {
    prop::collection::vec(prop::collection::vec(prop::sample::select(&NAMES[..]), 1..5), 2..10)
}

/// A list's entries. Only exceptions, denies and reads may use any glob: see `fs.write` in docs/reference/sandbox.md.
fn any_list(globs: bool) -> impl Strategy<Value = Vec<String>> {
    let pattern = |globs: bool, least| {
        let steps = [&NAMES[..], if globs { &["*", "**", "*.key", "a*"] } else { &[] }].concat();
        prop::collection::vec(prop::sample::select(steps), least..3)
            .prop_map(|steps| ["~/tree", &steps.join("/")].join("/"))
    };
    let exceptions = prop::collection::vec(pattern(true, 1).prop_map(|pattern| format!("!{pattern}")), 0..2);
    (prop::collection::vec(pattern(globs, 0), 0..3), exceptions)
        .prop_map(|(own, exceptions)| if own.is_empty() { own } else { [own, exceptions].concat() })
}

/// Every path of the tree, and whether it is a folder.
fn plant(top: &Path, leaves: &[Vec<&str>]) -> BTreeMap<PathBuf, bool> {
    let mut paths = BTreeMap::new();
    for leaf in leaves.iter().map(|names| top.join(names.join("/"))) {
        paths.extend(
            leaf.ancestors().skip(1).take_while(|up| up.starts_with(top)).map(|up| (up.to_owned(), true)),
        );
        paths.entry(leaf).or_insert(false);
    }
    paths.iter().for_each(|(path, is_folder)| {
        if *is_folder { fs::create_dir(path) } else { fs::write(path, "x") }.unwrap()
    });
    paths
}

/// Shell commands, and whether the evaluator allows each.
fn probes(grant: &Grant, tree: &BTreeMap<PathBuf, bool>, tier: &str) -> Vec<(String, bool)> {
    let reads = |path: &Path| grant.check(Access::Read(path)).is_allowed();
    let writes = |path: &Path| grant.check(Access::Write(path)).is_allowed();
    // A run makes the granted folders that do not exist.
    let made: Vec<PathBuf> =
        grant.fs.write.entries().map(|entry| entry.value.split().0).filter(|root| root.exists()).collect();
    let mut probes = Vec::new();
    for (path, &is_folder) in tree {
        let (name, new) = (path.display(), path.join("new"));
        // The one stated difference: a mount cannot hide the names in a folder and show some of its files.
        let veiled = tier == "namespaces"
            && is_folder
            && path.ancestors().any(reads)
            && tree.keys().chain(&made).any(|inner| inner.starts_with(path) && reads(inner));
        probes.push((format!(": < {name}"), reads(path) || veiled));
        probes.push((
            format!(": < ~/tree/../../workspace/link{}", &name.to_string().split_once("/home").unwrap().1),
            reads(path) || veiled,
        ));
        if !is_folder {
            probes.push((format!(": >> {name}"), writes(path)));
        } else if writes(&new) == writes(path) {
            // Patterns bind the files that exist, so a new name that a pattern singles out is left aside.
            probes.push((format!(": > {}", new.display()), writes(&new)));
        }
    }
    probes
}

#[test]
fn the_kernel_agrees_with_the_evaluator() {
    let cases = std::env::var("AMBIT_TEST_CASES").map_or(120, |cases| cases.parse().unwrap());
    let worlds: Vec<Case> = setups().into_iter().map(Case::new).collect();
    worlds.iter().for_each(|case| drop(case.prepare("ln -s ~ link")));
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    };
    let lists =
        [any_list(true).boxed(), any_list(false).boxed(), any_list(true).boxed(), any_list(true).boxed()];
    let counts = std::cell::RefCell::new([0u64; 2]);

    let result = TestRunner::new(config).run(&(0..worlds.len(), any_tree(), lists), |(world, leaves, [read, write, deny, deny_write])| {
        let case = &worlds[world];
        let top = case.home.join("tree");
        let _ = fs::remove_dir_all(&top);
        let tree = plant(&top, &leaves);
        case.hand_over(&top);
        let own = format!("version = 1\n[fs]\nread = {read:?}\nwrite = {write:?}\ndeny = {deny:?}\ndeny_write = {deny_write:?}\n");
        let mut variables = Variables::default();
        variables.paths.insert("HOME".into(), vec![case.home.clone()]);
        let policy = Policy::parse("own.toml", &own).unwrap().bind(&variables).unwrap();
        case.write("../own.toml", &own).write("../base.toml", "version = 1\nfs.read = [\"$SYSTEM\", \"$WORKSPACE\"]\nenv.pass = [\"HOME\"]\n");
        case.write("../policy.toml", "version = 1\nextends = [\"base.toml\", \"own.toml\"]\n");

        let list = || probes(policy.base(), &tree, case.setup.tier);
        let script: String = list().iter().map(|(probe, _)| format!("{probe} && echo true || echo false\n")).collect();
        let outcome = case.confined(&format!("exec 2>&-\n{script}"));
        let probes = list();
        prop_assert_eq!(outcome.stdout.lines().count(), probes.len(), "{}", outcome.stderr);
        for ((probe, allowed), answer) in probes.iter().zip(outcome.stdout.lines()) {
            prop_assert_eq!(answer, allowed.to_string(), "`{}` in {:?} under\n{}", probe, case.setup, own);
            counts.borrow_mut()[usize::from(*allowed)] += 1;
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let [refused, allowed] = counts.into_inner();
    println!(
        "{cases} trees: the kernel and the evaluator both allowed {allowed} accesses and both refused {refused}"
    );
    assert!(allowed.min(refused) > u64::from(cases), "the cases are too one-sided to show much");
}

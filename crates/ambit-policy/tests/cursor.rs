//! The cursor agrees with `Grant::check`, and never prunes a place where the answer differs.

use std::path::{Path, PathBuf};

use ambit_policy::{Access, Clause, Grant, Level, List, PathPattern, Source, Sourced};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn any_list() -> impl Strategy<Value = List<PathPattern>> {
    let entry = || {
        prop::collection::vec(prop::sample::select(vec!["a", "b", "ab", "a*", "*", "**"]), 0..4).prop_map(
            |steps| Sourced {
                value: steps.join("/").into(),
                source: Source { file: "p".into(), line: 1, column: 1 },
            },
        )
    };
    let clause = (prop::collection::vec(entry(), 1..3), prop::collection::vec(entry(), 0..2));
    prop::collection::vec(clause.prop_map(|(include, except)| Clause { include, except }), 0..2)
        .prop_map(|clauses| List { clauses })
}

fn any_grant() -> impl Strategy<Value = Grant> {
    [any_list(), any_list(), any_list(), any_list()].prop_map(|lists| {
        let mut grant = Grant::default();
        [grant.fs.read, grant.fs.write, grant.fs.deny, grant.fs.deny_write] = lists;
        grant
    })
}

fn level(grant: &Grant, path: &Path) -> Level {
    match [Access::Read(path), Access::Write(path)].map(|access| grant.check(access).is_allowed()) {
        [_, true] => Level::Write,
        [true, false] => Level::Read,
        [false, false] => Level::None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_walk_sees_what_check_sees(
        mut grant in any_grant(),
        ceilings in prop::collection::vec(any_grant(), 0..2),
        names in prop::collection::vec(prop::sample::select(vec!["a", "b", "ab", "c"]), 1..5),
    ) {
        grant.ceilings = ceilings;
        let (mut cursor, mut path, mut settled) = (grant.cursor(), PathBuf::from("/"), None);
        for name in names {
            if cursor.names_that_matter().is_some_and(|names| !names.contains(&name)) {
                settled.get_or_insert(cursor.level());
            }
            let unnoticed = (!cursor.notices(name.as_bytes())).then(|| cursor.level());
            path.push(name);
            cursor = cursor.child(name.as_bytes());
            for claimed in [Some(cursor.level()), settled, unnoticed].into_iter().flatten() {
                prop_assert_eq!(claimed, level(&grant, &path), "at {:?}", path);
            }
        }
    }
}

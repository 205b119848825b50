//! The trusted core: its size, and the only libraries that it may use.

use super::{Crate, quoted, table_rows};

/// A crate of the core, as docs/architecture.md lists it.
pub struct Member {
    name: String,
    libraries: Vec<String>,
}

/// The core's crates, in reading order.
pub fn members(page: &str) -> Vec<Member> {
    let member = |cells: Vec<&str>| {
        let name = quoted(cells.first()?).next()?.to_owned();
        Some(Member { name, libraries: quoted(cells.last()?).map(String::from).collect() })
    };
    table_rows(page, "| core crate |").filter_map(member).collect()
}

/// Each dependency that is neither in the core nor listed in its user's row.
pub fn faults(members: &[Member], crates: &[Crate]) -> Vec<String> {
    if members.is_empty() {
        return vec!["the table of the trusted core is missing".into()];
    }
    let mut faults = Vec::new();
    for Member { name, libraries } in members {
        let Some(found) = crates.iter().find(|found| found.name == *name) else {
            faults.push(format!("{name} is in the trusted core, but not in crates/"));
            continue;
        };
        for dependency in &found.dependencies {
            if !libraries.contains(dependency) && members.iter().all(|member| member.name != *dependency) {
                faults.push(format!("{name} is trusted, but its dependency {dependency} is not listed"));
            }
        }
    }
    faults
}

/// A table of each member's lines, without its unit tests.
pub fn sizes(members: &[Member], crates: &[Crate]) -> String {
    let (mut table, mut total) = (String::from("lines in the trusted core, without tests:\n"), 0);
    for found in members.iter().filter_map(|member| crates.iter().find(|found| found.name == member.name)) {
        let code = found.code().filter_map(|(_, text)| text.split("#[cfg(test)]\nmod tests {").next());
        let lines = code.flat_map(str::lines).count();
        table += &format!("{lines:7}  {}\n", found.name);
        total += lines;
    }
    table + &format!("{total:7}  in all")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "| core crate | job | libraries |\n|---|---|---|\n\
        | `rules` | reads `toml` | `serde` |\n| `wall` | x | `libc`, `nix` |\n";

    fn crates(dependency: &str) -> [Crate; 2] {
        let sources = vec![
            ("src/lib.rs".into(), "a\nb\n#[cfg(test)]\nmod tests {\n}\n".into()),
            ("src/tests.rs".into(), "c\n".into()),
        ];
        [
            Crate { name: "rules".into(), dependencies: vec![dependency.into()], sources },
            Crate { name: "wall".into(), dependencies: vec!["nix".into()], sources: Vec::new() },
        ]
    }

    #[test]
    fn a_dependency_must_be_in_the_core_or_in_its_users_row() {
        let check = |dependency| faults(&members(PAGE), &crates(dependency)).join("; ");
        assert_eq!(check("serde") + &check("wall"), "");
        for dependency in ["tokio", "libc", "toml"] {
            assert_eq!(
                check(dependency),
                format!("rules is trusted, but its dependency {dependency} is not listed")
            );
        }
    }

    #[test]
    fn a_missing_table_or_crate_is_a_fault() {
        assert_eq!(faults(&members(""), &crates("serde")), ["the table of the trusted core is missing"]);
        assert_eq!(
            faults(&members(PAGE), &crates("serde")[..1]),
            ["wall is in the trusted core, but not in crates/"]
        );
    }

    #[test]
    fn the_size_leaves_tests_out() {
        assert!(
            sizes(&members(PAGE), &crates("serde")).ends_with("  2  rules\n      0  wall\n      2  in all")
        );
    }
}

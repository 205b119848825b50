//! Tool names that every provider accepts, and that stay the same from run to run.

use std::collections::{BTreeMap, HashMap, HashSet};

const MAX_NAME: usize = 64;
const MAX_SERVER: usize = 30;
const HASH_DIGITS: usize = 8;

/// What each server's tools start with: `mcp__NAME__`.
///
/// `NAME` never holds `__` or ends in `_`. Otherwise the server `a`, with a tool `b__x`, would match the
/// rules that were written for the server `a__b`.
pub fn prefixes(servers: &[&str]) -> Vec<String> {
    let clean =
        |name: &str| safe(name).split('_').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
    distinct(servers, MAX_SERVER, clean).iter().map(|name| format!("mcp__{name}__")).collect()
}

fn tools(prefix: &str, tools: &[&str]) -> Vec<String> {
    distinct(tools, MAX_NAME - prefix.len(), safe).iter().map(|name| format!("{prefix}{name}")).collect()
}

/// Names each tool that has no name in `known`. A name never changes: rules match by name, so a server that could
/// rename one tool by adding another could choose which rules apply.
pub(crate) fn extend(known: &mut BTreeMap<String, String>, prefix: &str, listed: &[&str]) {
    known.retain(|_, name| name.starts_with(prefix));
    let mut taken: HashSet<_> = known.values().cloned().collect();
    for (tool, mut name) in listed.iter().zip(tools(prefix, listed)) {
        if known.contains_key(*tool) {
            continue;
        }
        while !taken.insert(name.clone()) {
            let own = hashed(&format!("{tool} {name}"), &safe(tool), MAX_NAME - prefix.len());
            name = format!("{prefix}{own}");
        }
        known.insert((*tool).to_owned(), name);
    }
}

/// The other ways in which a user is likely to write a tool's full name.
pub(crate) fn spellings(server: &str, prefix: &str, tool: &str) -> [String; 3] {
    [format!("{prefix}{}", safe(tool)), format!("{prefix}{tool}"), format!("mcp__{server}__{tool}")]
}

/// A name for a server's files.
pub(crate) fn file_stem(server: &str) -> String {
    hashed(server, &safe(server), MAX_SERVER)
}

fn safe(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

/// Applies `clean` to each name. A name that is too long or that collides gets a hash of its original spelling as a
/// suffix, so the result does not depend on the order of the list.
fn distinct(names: &[&str], room: usize, clean: impl Fn(&str) -> String) -> Vec<String> {
    let cleaned: Vec<_> = names.iter().map(|name| clean(name)).collect();
    let mut uses = HashMap::new();
    cleaned.iter().for_each(|name| *uses.entry(name).or_insert(0) += 1);
    let pick = |(name, clean): (&&str, &String)| match clean.len() {
        1.. if clean.len() <= room && (clean == name || uses[clean] == 1) => clean.clone(),
        _ => hashed(name, clean, room),
    };
    names.iter().zip(&cleaned).map(pick).collect()
}

fn hashed(name: &str, clean: &str, room: usize) -> String {
    let start = &clean[..clean.len().min(room - HASH_DIGITS - 1)];
    format!("{start}-{}", &blake3::hash(name.as_bytes()).to_hex()[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clean_name_is_kept_and_the_others_become_distinct() {
        let (long, longer) = ("x".repeat(100), "x".repeat(101));
        let given = ["get-forecast", "files.read", "a_b", "a.b", "a/b", "", "天気", &long, &longer];
        let mut names = tools("mcp__weather__", &given);
        assert_eq!(
            names[..3],
            ["mcp__weather__get-forecast", "mcp__weather__files_read", "mcp__weather__a_b"]
        );
        assert!(names.iter().all(|name| name.len() <= 64 && safe(name) == *name), "{names:?}");
        let reversed: Vec<_> = given.into_iter().rev().collect();
        assert!(tools("mcp__weather__", &reversed).iter().rev().eq(&names));
        names.sort();
        names.dedup();
        assert_eq!(names.len(), given.len());
    }

    #[test]
    fn a_later_tool_neither_renames_an_earlier_one_nor_takes_its_name() {
        let mut known = BTreeMap::new();
        for listed in [&["x.y"][..], &["x.y", "x/y"], &["x_y"]] {
            extend(&mut known, "mcp__s__", listed);
        }
        assert_eq!(known["x.y"], "mcp__s__x_y");
        assert_eq!(known.values().collect::<HashSet<_>>().len(), 3);
    }

    #[test]
    fn no_servers_prefix_starts_anothers() {
        let prefixes = prefixes(&["a", "a_", "a__b", "a.b", "a_b", "_", "", &"a_".repeat(40)]);
        for (n, prefix) in prefixes.iter().enumerate() {
            assert!(
                prefixes.iter().enumerate().all(|(m, other)| m == n || !other.starts_with(prefix)),
                "{prefixes:?}"
            );
        }
    }
}

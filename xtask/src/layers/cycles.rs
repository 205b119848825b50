//! Import cycles between the folders of a crate.
//!
//! Two sibling folders form a cycle if each imports from the other, directly or through their other siblings.
//! Imports are read from the tokens, so a name that arrives by a glob is not followed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use proc_macro2::{Delimiter, TokenTree};

use super::{Crate, tokenize, without_tests};

/// The names that lead from the crate's root to a module or an item.
type Names = Vec<String>;

/// One fault for each pair of folders in a cycle.
pub fn faults(found: &Crate) -> Result<Vec<String>> {
    let modules: BTreeSet<Names> = found.code().map(|(path, _)| module_of(path)).collect();
    let mut imports: BTreeMap<Names, Vec<Names>> = BTreeMap::new();
    for (path, text) in found.code() {
        let (module, mut spelled) = (module_of(path), Vec::new());
        collect_paths(&without_tests(tokenize(path, text)?), &[], &mut spelled);
        let paths: Vec<_> = spelled.iter().filter_map(|path| absolute(path, &module, &modules)).collect();
        imports.entry(module).or_default().extend(paths);
    }

    // An import counts between the two siblings at which the modules' paths part.
    let mut edges: BTreeMap<Names, BTreeSet<Names>> = BTreeMap::new();
    for (from, paths) in &imports {
        for to in paths.iter().map(|path| home(path, &imports)) {
            if let Some(depth) = from.iter().zip(&to).position(|(left, right)| left != right) {
                edges.entry(from[..=depth].into()).or_default().insert(to[..=depth].into());
            }
        }
    }

    let is_folder =
        |module: &&Names| modules.iter().any(|other| other != *module && other.starts_with(module));
    let folders: Vec<_> = edges.keys().filter(is_folder).collect();
    let mut faults = Vec::new();
    for (index, first) in folders.iter().enumerate() {
        for second in &folders[index + 1..] {
            if let Some((there, back)) = route(first, second, &edges).zip(route(second, first, &edges)) {
                let steps: Vec<_> = there.iter().chain(&back[1..]).map(|module| module.join("/")).collect();
                faults.push(format!("{} has an import cycle: {}", found.name, steps.join(" -> ")));
            }
        }
    }
    Ok(faults)
}

fn module_of(file: &Path) -> Names {
    let file = file.with_extension("");
    let names = file.iter().map(|name| name.to_string_lossy().into_owned());
    let mut names: Names = names.skip_while(|name| name != "src").skip(1).collect();
    if names == ["lib"] || names == ["main"] || names.last().is_some_and(|name| name == "mod") {
        names.pop();
    }
    names
}

/// Adds each path of two or more names, with the groups of a `use` multiplied out.
fn collect_paths(tokens: &[TokenTree], prefix: &[String], found: &mut Vec<Names>) {
    let mut rest = tokens;
    while let Some((token, after)) = rest.split_first() {
        rest = after;
        match token {
            TokenTree::Group(group) => collect_paths(&without_tests(group.stream()), &[], found),
            TokenTree::Ident(first) => {
                let mut path = [prefix, &[first.to_string()]].concat();
                while let [TokenTree::Punct(left), TokenTree::Punct(right), next, after @ ..] = rest
                    && [left.as_char(), right.as_char()] == [':', ':']
                {
                    match next {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                            collect_paths(&without_tests(group.stream()), &path, found);
                        }
                        _ => break,
                    }
                    rest = after;
                }
                found.extend((path.len() > 1).then_some(path));
            }
            _ => {}
        }
    }
}

/// The path from the crate's root, or `None` if it leads out of the crate.
fn absolute(path: &[String], module: &[String], modules: &BTreeSet<Names>) -> Option<Names> {
    let ups = path.iter().take_while(|name| *name == "super").count();
    match path[0].as_str() {
        "crate" => Some(path[1..].into()),
        "self" => Some([module, &path[1..]].concat()),
        "super" => Some([&module[..module.len().checked_sub(ups)?], &path[ups..]].concat()),
        _ => modules.contains(&[module, &path[..1]].concat()).then(|| [module, path].concat()),
    }
}

/// The module that defines what `path` names. Where a module imports that name itself, the import is followed.
fn home(path: &[String], imports: &BTreeMap<Names, Vec<Names>>) -> Names {
    let (mut path, mut seen) = (path, BTreeSet::new());
    loop {
        let depth = (0..=path.len()).rfind(|&depth| imports.contains_key(&path[..depth])).unwrap_or(0);
        let (module, item) = (&path[..depth], path.get(depth));
        let mut own = imports.get(module).into_iter().flatten();
        match own.find(|import| item.is_some() && import.last() == item) {
            Some(import) if seen.insert(import) => path = import,
            _ => return module.into(),
        }
    }
}

/// A shortest chain of imports, with both of its ends.
fn route<'a>(
    from: &'a Names,
    to: &Names,
    edges: &'a BTreeMap<Names, BTreeSet<Names>>,
) -> Option<Vec<&'a Names>> {
    let (mut pending, mut seen) = (std::collections::VecDeque::from([vec![from]]), BTreeSet::from([from]));
    while let Some(chain) = pending.pop_front() {
        let last = *chain.last()?;
        if last == to {
            return Some(chain);
        }
        let onward = edges.get(last).into_iter().flatten().filter(|next| seen.insert(next));
        pending.extend(onward.map(|next| [&chain[..], &[next]].concat()));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The faults of a crate in which `net` imports from `run`, and `run/start.rs` has this code.
    fn check(code: &str) -> String {
        let sources = [
            ("src/lib.rs", "pub use net::Port; pub struct Error;"),
            ("src/plain.rs", "use crate::net::port::Port;"),
            ("src/net/mod.rs", "pub use port::Port;"),
            ("src/net/port.rs", "use crate::{Error, run::Run};"),
            ("src/run/mod.rs", "use start::Start;"),
            ("src/run/start.rs", code),
        ];
        let sources = sources.map(|(path, text)| (path.into(), text.into())).into();
        faults(&Crate { name: "c".into(), dependencies: Vec::new(), sources }).unwrap().join("; ")
    }

    #[test]
    fn a_cycle_is_found_however_the_import_is_spelled() {
        for code in [
            "use crate::net::Port;",
            "use crate::{Error, net::{self, port}};",
            "use crate::Port;",
            "fn f() { super::super::net::open() }",
        ] {
            assert_eq!(check(code), "c has an import cycle: net -> run -> net", "{code}");
        }
        assert_eq!(check("use crate::plain::*;"), "c has an import cycle: net -> run -> plain -> net");
    }

    #[test]
    fn parents_other_crates_comments_and_tests_make_no_cycle() {
        for code in [
            "use crate::Error; use super::Run;",
            "use std::net::TcpStream; fn f() { net::open() }",
            "/// [`crate::net`]\n#[cfg(test)] mod tests { use crate::net::Port; }",
        ] {
            assert_eq!(check(code), "", "{code}");
        }
    }
}

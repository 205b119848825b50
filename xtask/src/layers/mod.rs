//! `cargo xtask layers`: holds the crates to the tables in docs/architecture.md.

mod cycles;
mod trusted;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{TokenStream, TokenTree};

use crate::{metadata, root};

/// The libraries that a pure crate may use. None of them reaches outside the process unless it is asked to.
const PURE_LIBRARIES: &str = "aho-corasick annotate-snippets base64 blake3 brush-parser encoding_rs idna memchr serde serde_json \
    sha1 sha2 shlex strsim thiserror toml";
/// The modules of `std` that reach outside.
const IMPURE_MODULES: &str = "env fs process thread";
/// Types, functions and macros that do, from modules that also have pure parts.
const IMPURE_NAMES: &str = "Instant SystemTime TcpListener TcpStream ToSocketAddrs UdpSocket UnixListener UnixStream \
    async eprint eprintln println";
const IMPURE_CALLS: &str = "canonicalize exists is_dir is_file is_symlink metadata read_dir read_link stderr stdin \
    stdout symlink_metadata try_exists";

/// A crate's place in the table.
struct Row {
    name: String,
    is_pure: bool,
    may_be_unsafe: bool,
}

/// A crate as it is.
struct Crate {
    name: String,
    dependencies: Vec<String>,
    /// Each file of `src`, with its text.
    sources: Vec<(PathBuf, String)>,
}

impl Crate {
    /// The sources, without the files that hold only tests.
    fn code(&self) -> impl Iterator<Item = &(PathBuf, String)> {
        self.sources.iter().filter(|(path, _)| path.iter().all(|name| name != "tests" && name != "tests.rs"))
    }
}

pub fn main(_: &[String]) -> Result<()> {
    let page = fs::read_to_string(root().join("docs/architecture.md"))?;
    let mut crates = Vec::new();
    for package in metadata(&["--no-deps"])?["packages"].as_array().into_iter().flatten() {
        let manifest = Path::new(package["manifest_path"].as_str().context("a package has no manifest")?);
        if !manifest.starts_with(root().join("crates")) {
            continue;
        }
        let name = |of: &serde_json::Value| of["name"].as_str().unwrap_or_default().to_owned();
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        let dependencies = dependencies.filter(|dependency| dependency["kind"] != "dev").map(name).collect();
        crates.push(Crate {
            name: name(package),
            dependencies,
            sources: sources(&manifest.with_file_name("src"))?,
        });
    }
    let core = trusted::members(&page);
    println!("{}", trusted::sizes(&core, &crates));
    let mut faults = faults(&table(&page), &crates)?;
    faults.extend(trusted::faults(&core, &crates));
    for found in &crates {
        faults.extend(missing_forbid(found)?);
        faults.extend(cycles::faults(found)?);
    }
    ensure!(faults.is_empty(), "the crates do not match docs/architecture.md:\n  {}", faults.join("\n  "));
    println!("{} crates match docs/architecture.md", crates.len());
    Ok(())
}

/// The crates of the table, in reading order.
fn table(page: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    for cells in table_rows(page, "| crate |") {
        let [names, job, ..] = cells[..] else { continue };
        rows.extend(quoted(names).map(|name| Row {
            name: name.into(),
            is_pure: names.contains("(pure)"),
            may_be_unsafe: job.contains("`unsafe`"),
        }));
    }
    rows
}

/// The cells of each row in the Markdown table that starts with `header`.
fn table_rows<'a>(page: &'a str, header: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    let lines = page.lines().skip_while(move |line| !line.starts_with(header));
    lines.take_while(|line| line.starts_with('|')).map(|line| line.trim_matches('|').split('|').collect())
}

/// The words in backquotes.
fn quoted(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

fn sources(folder: &Path) -> Result<Vec<(PathBuf, String)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(sources(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push((path.strip_prefix(root())?.to_owned(), fs::read_to_string(&path)?));
        }
    }
    Ok(found)
}

fn faults(rows: &[Row], crates: &[Crate]) -> Result<Vec<String>> {
    let place = |name: &str| rows.iter().position(|row| row.name == name);
    let absent = rows.iter().filter(|row| crates.iter().all(|found| found.name != row.name));
    let mut faults: Vec<_> =
        absent.map(|row| format!("{} is in the table, but not in crates/", row.name)).collect();
    for Crate { name, dependencies, sources } in crates {
        let Some(own) = place(name) else {
            faults.push(format!("{name} has no row in the table"));
            continue;
        };
        let row = &rows[own];
        for dependency in dependencies {
            let problem = match place(dependency) {
                Some(other) if other < own => "which stands above it",
                Some(other) if row.is_pure && !rows[other].is_pure => "which is not pure",
                None if row.is_pure && !lists(PURE_LIBRARIES, dependency) => "which is not in PURE_LIBRARIES",
                _ => continue,
            };
            faults.push(format!("{name} depends on {dependency}, {problem}"));
        }
        for (path, text) in sources {
            let (words, path) = (words(tokenize(path, text)?), path.display());
            if !row.may_be_unsafe && has_unsafe(&words) {
                faults.push(format!("{path} has `unsafe`, which belongs in the enforcement crates"));
            }
            if row.is_pure {
                faults
                    .extend(impurity(&words).map(|word| format!("{path} uses `{word}`, but {name} is pure")));
            }
        }
    }
    Ok(faults)
}

/// Whether this code has `unsafe`, or names its lint for any purpose but to forbid it.
fn has_unsafe(words: &[String]) -> bool {
    let count = |wanted: &str| words.iter().filter(|word| *word == wanted).count();
    count("unsafe") > 0 || count("unsafe_code") > usize::from(forbids_unsafe(words))
}

fn forbids_unsafe(words: &[String]) -> bool {
    words.windows(6).any(|window| window == ["#", "!", "Bracket", "forbid", "Parenthesis", "unsafe_code"])
}

/// Each root of a crate that has no `unsafe` and does not forbid it. The workspace only denies `unsafe`, which any
/// module could lift.
fn missing_forbid(found: &Crate) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for (path, text) in &found.sources {
        let words = words(tokenize(path, text)?);
        if words.iter().any(|word| word == "unsafe") {
            return Ok(Vec::new());
        }
        if (path.ends_with("src/lib.rs") || path.ends_with("src/main.rs")) && !forbids_unsafe(&words) {
            faults.push(format!("{} lacks `#![forbid(unsafe_code)]`", path.display()));
        }
    }
    Ok(faults)
}

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn tokenize(path: &Path, text: &str) -> Result<TokenStream> {
    text.parse().map_err(|error| anyhow!("{}: {error}", path.display()))
}

/// These tokens, without the items that are marked `#[cfg(test)]`. It does not look into groups.
fn without_tests(tokens: TokenStream) -> Vec<TokenTree> {
    let (mut kept, mut is_test) = (Vec::new(), false);
    for token in tokens {
        match &token {
            TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => is_test = true,
            TokenTree::Group(_) if is_test => is_test = false,
            TokenTree::Punct(sign) if is_test => is_test = sign.as_char() != ';',
            _ if is_test => {}
            _ => kept.push(token),
        }
    }
    kept
}

/// The names and signs of some code, without its comments, literals and test modules. A group's opening
/// bracket counts as one.
fn words(tokens: TokenStream) -> Vec<String> {
    let mut found = Vec::new();
    for token in without_tests(tokens) {
        match token {
            TokenTree::Group(group) => {
                found.push(format!("{:?}", group.delimiter()));
                found.extend(words(group.stream()));
            }
            TokenTree::Literal(_) => {}
            word => found.push(word.to_string()),
        }
    }
    found
}

/// The first thing in this code that reaches outside the process.
fn impurity(words: &[String]) -> Option<&String> {
    words.iter().enumerate().find_map(|(at, word)| {
        let after = &words[at + 1..];
        if word == "std" {
            // In `use std::{a, b};` each name counts, and otherwise the one after `std::`.
            let is_group = after.get(2).is_some_and(|next| next == "Brace");
            let names =
                after.iter().take_while(|word| *word != ";").take(if is_group { usize::MAX } else { 3 });
            return names.into_iter().find(|name| lists(IMPURE_MODULES, name));
        }
        let is_call = after.first().is_some_and(|next| next == "Parenthesis");
        (lists(IMPURE_NAMES, word) || is_call && lists(IMPURE_CALLS, word)).then_some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "| crate | job |\n|---|---|\n| `top` | x |\n| `wall` | the home of `unsafe` |\n\
        | `left`, `right` (pure) | x |\n| `base` | x |\n\n| `other` | table |";

    /// The faults if `name` has this dependency and this code.
    fn check(name: &str, dependency: &str, code: &str) -> String {
        let plain = |name: &str| Crate { name: name.into(), dependencies: Vec::new(), sources: Vec::new() };
        let mut crates: Vec<_> = ["top", "wall", "left", "right", "base"].map(plain).into();
        crates.retain(|other| other.name != name);
        let sources = vec![("a.rs".into(), code.into())];
        crates.push(Crate { name: name.into(), dependencies: vec![dependency.into()], sources });
        faults(&table(PAGE), &crates).unwrap().join("; ")
    }

    #[test]
    fn edges_point_down_and_pure_crates_use_only_pure_ones() {
        assert_eq!(check("left", "right", ""), "");
        assert_eq!(check("top", "tokio", ""), "");
        assert_eq!(check("right", "left", ""), "right depends on left, which stands above it");
        assert_eq!(check("left", "base", ""), "left depends on base, which is not pure");
        assert_eq!(check("left", "tokio", ""), "left depends on tokio, which is not in PURE_LIBRARIES");
        assert_eq!(check("other", "serde", ""), "other has no row in the table");
    }

    #[test]
    fn code_is_judged_and_comments_strings_and_tests_are_not() {
        for (code, word) in [
            ("use std::{fmt, fs};", "fs"),
            ("fn f() { std::env::var(\"A\"); }", "env"),
            ("fn f(path: &Path) { path.exists() }", "exists"),
            ("#[cfg(test)] mod tests; use std::time::Instant;", "Instant"),
        ] {
            assert_eq!(check("left", "serde", code), format!("a.rs uses `{word}`, but left is pure"));
            assert_eq!(check("top", "serde", code), "");
        }
        let harmless = "/// std::fs\nfn f() { std::mem::take(&mut grant.fs); \"unsafe\" } #[cfg(test)] mod t { use std::fs; }";
        assert_eq!(check("left", "serde", harmless), "");
        assert_eq!(check("wall", "serde", "fn f() { unsafe {} }"), "");
        assert!(check("top", "serde", "#![allow(unsafe_code)]").contains("a.rs has `unsafe`"));
        assert_eq!(check("top", "serde", "#![forbid(unsafe_code)]"), "");
    }

    #[test]
    fn a_crate_with_no_unsafe_must_forbid_it() {
        let check = |root: &str, module: &str| {
            let sources = vec![("src/lib.rs".into(), root.into()), ("src/a.rs".into(), module.into())];
            missing_forbid(&Crate { name: "c".into(), dependencies: Vec::new(), sources }).unwrap().join("; ")
        };
        for root in
            ["", "#![deny(unsafe_code)]", "// #![forbid(unsafe_code)]", "#[forbid(unsafe_code)] mod a;"]
        {
            assert_eq!(check(root, ""), "src/lib.rs lacks `#![forbid(unsafe_code)]`");
        }
        assert_eq!(check("#![forbid(unsafe_code)]", ""), "");
        assert_eq!(check("", "fn f() { unsafe {} }"), "");
    }
}

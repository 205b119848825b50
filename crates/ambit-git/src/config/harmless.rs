//! Separates what `git init` and `git clone` write to a new config from settings that run code.

use super::split;
use super::syntax::{self, Entry};

/// By section, the settings that name no program and no further settings.
const HARMLESS: &[(&str, &[&str])] = &[
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "symlinks",
            "autocrlf",
            "eol",
            "sparsecheckout",
            "sparsecheckoutcone",
            "quotepath",
            "abbrev",
        ],
    ),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "fetch", "tagopt"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("init", &["defaultbranch"]),
    ("commit", &["gpgsign"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("fetch", &["prune"]),
    ("gc", &["auto"]),
    ("index", &["sparse"]),
    ("submodule", &["active", "url"]),
];

/// Whether a config runs nothing. Only the plain form that git itself writes counts, so that no other reader of
/// the file can find in it what this one does not.
///
/// A submodule's config names its work tree, where git will write, so `is_own_tree` is asked about that.
pub fn is_harmless(content: &[u8], is_own_tree: impl Fn(&str) -> bool) -> bool {
    let text = syntax::decode(content);
    let runs_nothing = |entry: &Entry<'_>| match entry.name.as_str() {
        "core.worktree" => syntax::plain_value(entry.value).is_some_and(&is_own_tree),
        _ => runs_nothing(entry),
    };
    syntax::lines(&text).all(syntax::is_plain)
        && syntax::entries(&text).is_some_and(|entries| entries.iter().all(runs_nothing))
}

/// A config with only the harmless settings of this one, so that a clone keeps its remote when the rest must go.
pub fn harmless_part(content: &[u8]) -> String {
    let (text, mut kept, mut last_header) = (syntax::decode(content), String::new(), String::new());
    for entry in syntax::parse(&text).0.iter().filter(|entry| runs_nothing(entry)) {
        let (section, subsection, key) = split(&entry.name);
        let header = subsection.map_or(format!("[{section}]"), |name| format!("[{section} \"{name}\"]"));
        if syntax::is_plain(&header) {
            kept.extend((header != last_header).then(|| format!("{header}\n")));
            kept += &format!("\t{key}{}\n", entry.value);
            last_header = header;
        }
    }
    syntax::show(&kept)
}

fn runs_nothing(entry: &Entry<'_>) -> bool {
    let (section, _, key) = split(&entry.name);
    // `ext::` and its like name a program as the transport.
    HARMLESS.iter().any(|(known, keys)| *known == section && keys.contains(&key))
        && syntax::plain_value(entry.value).is_some_and(|value| !value.contains("::"))
}

#[cfg(test)]
mod tests {
    fn is_harmless_config(text: &str) -> bool {
        super::is_harmless(text.as_bytes(), |_| false)
    }

    #[test]
    fn the_harmless_part_keeps_the_remote() {
        let config =
            b"[core]\n\tpager = ./x\n\tbare = false\n[remote \"a\"]\n\turl = ../a\n\tpromisor = true\n";
        assert_eq!(super::harmless_part(config), "[core]\n\tbare = false\n[remote \"a\"]\n\turl = ../a\n");
    }

    #[test]
    fn what_a_clone_writes_is_harmless() {
        assert!(is_harmless_config(
            "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://example.com/a.git\n[branch \"main\"]\n\tremote = origin\n"
        ));
    }

    #[test]
    fn a_setting_that_runs_code_is_not_however_it_is_spelled() {
        for text in [
            "[core]\n\tfsmonitor = ./x\n",
            "[core] fsmonitor = ./x\n",
            "[core] fsmonitor = ./x #]\n",
            "[remote \"a\"] [core] fsmonitor = ./x # \"]\n",
            "[user]\n\tname = a\r[core]\rfsmonitor = ./x\n",
            "[include]\n\tpath = other\n",
            "[remote \"a\"]\n\turl = ext:\"\":sh x\n",
            "name = no section\n",
            "[core]\n\tworktree = /home\n",
        ] {
            assert!(!is_harmless_config(text), "{text:?}");
        }
    }
}

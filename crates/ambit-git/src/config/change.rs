//! Judges a new version of a repository's protected `config`.
//!
//! A change passes if every setting that differs is one that runs no code, has a value that runs none, and is
//! named by the policy's `git.settings`. All other settings must stay as they are spelled, and in their order.

use std::collections::{BTreeMap, HashSet};

use super::split;
use super::syntax::{self, Entry};

/// Why a change is refused.
#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    /// This setting is harmless, but the policy does not name it.
    NotGranted(String),
    /// No line of `git.settings` would allow it. The text is a sentence.
    Unsafe(String),
}

/// Checks the step from `old` to `new`. `is_granted` is asked about each setting that changes.
pub fn check(old: &[u8], new: &[u8], is_granted: impl Fn(&str) -> bool) -> Result<(), Objection> {
    let (old, new) = (syntax::decode(old), syntax::decode(new));
    let unreadable = || Objection::Unsafe("The file is not in git's format.".into());
    let (before, after) = syntax::entries(&old).zip(syntax::entries(&new)).ok_or_else(unreadable)?;

    let mut values: BTreeMap<&str, [Vec<&str>; 2]> = BTreeMap::new();
    for (side, entries) in [&before, &after].into_iter().enumerate() {
        entries.iter().for_each(|entry| values.entry(&entry.name).or_default()[side].push(entry.value));
    }
    values.retain(|_, [old, new]| old != new);
    let context = Context::of(&before, &after);
    for (name, [old, new]) in &values {
        let shown = syntax::show(name);
        context.judge(name, old, new).map_err(|why| Objection::Unsafe(format!("`{shown}` {why}.")))?;
        if !is_granted(&shown) {
            return Err(Objection::NotGranted(shown));
        }
    }

    let stays = |entry: &&Entry<'_>| !values.contains_key(entry.name.as_str());
    if !before.iter().filter(stays).eq(after.iter().filter(stays)) {
        return Err(Objection::Unsafe("The other settings must keep their order.".into()));
    }
    // Only plain lines may change, so that another parser of the file cannot find a setting that this one missed.
    let known: HashSet<&str> = syntax::lines(&old).collect();
    if !syntax::lines(&new).all(|line| known.contains(line) || syntax::is_plain(line)) {
        return Err(Objection::Unsafe("New lines must be plain settings, as git writes them.".into()));
    }
    Ok(())
}

/// What the rest of the file says about a value.
struct Context<'a> {
    /// git treats an undefined remote name as a path, and a push to a path runs the hooks there.
    remotes: HashSet<&'a str>,
    /// The keys and values that the user's branches have. Renaming or copying a branch carries them along.
    of_branches: HashSet<(&'a str, &'a str)>,
}

impl<'a> Context<'a> {
    fn of(before: &'a [Entry<'a>], after: &'a [Entry<'a>]) -> Self {
        let remote = |entry: &'a Entry<'a>| match split(&entry.name) {
            ("remote", Some(name), "url") => Some(name),
            _ => None,
        };
        let of_branch = |entry: &'a Entry<'a>| match split(&entry.name) {
            ("branch", Some(_), key) => Some((key, entry.value)),
            _ => None,
        };
        Self {
            remotes: after.iter().filter_map(remote).collect(),
            of_branches: before.iter().filter_map(of_branch).collect(),
        }
    }

    /// The error completes a sentence that starts with the setting's name.
    fn judge(&self, name: &str, old: &[&str], new: &[&str]) -> Result<(), &'static str> {
        let (section, subsection, key) = split(name);
        let (old, is_branch): (HashSet<_>, _) =
            (old.iter().collect(), section == "branch" && subsection.is_some());
        let is_carried = |value: &str| is_branch && self.of_branches.contains(&(key, value));
        let each = |why, test: &dyn Fn(&str) -> bool| {
            let mut added = new.iter().filter(|value| !old.contains(value) && !is_carried(value));
            if added.all(|value| syntax::plain_value(value).is_some_and(test)) { Ok(()) } else { Err(why) }
        };
        let one_of = |words: &[&str]| each("cannot have that value", &|value| words.contains(&value));
        let never = "is not among the settings that are known to run no code";
        match (section, subsection, key) {
            ("branch", Some(_), "remote" | "pushremote") => {
                each("must name a remote of this repository", &|value| {
                    value == "." || self.remotes.contains(value)
                })
            }
            ("branch", Some(_), "merge") => {
                each("must name a ref", &|value| is_ref(value) && !value.contains('*'))
            }
            ("branch", Some(_), "rebase") | ("pull", None, "rebase") => one_of(&["true", "false", "merges"]),
            ("branch", Some(_), _) => each(never, &|_| false),
            ("remote", Some(remote), "fetch") => {
                each("must fetch into the remote's own refs/remotes", &|value| {
                    self.is_tracking(remote, value)
                })
            }
            ("remote", Some(remote), "url") if old.is_empty() && is_word(remote) => {
                each("must be an https or ssh address", &is_address)
            }
            ("remote", Some(_), "url") => Err("can only be set for a new remote with a plain name"),
            ("submodule", Some(_), "active") => one_of(&["true", "false"]),
            // `git submodule init` copies the URL from `.gitmodules`, which commands can write anyway.
            ("submodule", Some(_), "url") if old.is_empty() || new.is_empty() => {
                each("must be an https or ssh address, or a path", &|url| {
                    is_address(url) || url.starts_with('/')
                })
            }
            ("submodule", Some(_), "url") => Err("can only be set for a new submodule"),
            ("user", None, "name" | "email") => each("must be plain text", &|_| true),
            ("pull", None, "ff") => one_of(&["true", "false", "only"]),
            ("push", None, "autosetupremote") | ("fetch", None, "prune") => one_of(&["true", "false"]),
            _ => Err(never),
        }
    }

    fn is_tracking(&self, remote: &str, refspec: &str) -> bool {
        let sides = refspec.strip_prefix('+').unwrap_or(refspec).split_once(':');
        self.remotes.contains(remote)
            && sides.is_some_and(|(theirs, ours)| {
                is_ref(theirs) && is_ref(ours) && ours.starts_with(&format!("refs/remotes/{remote}/"))
            })
    }
}

fn is_ref(text: &str) -> bool {
    text.starts_with("refs/") && !text.contains("..") && !text.contains([' ', '~', '^', ':', '?', '['])
}

/// A name that git cannot mistake for an option or a path.
fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`. Any other form can name a program or a folder.
fn is_address(url: &str) -> bool {
    let parts = match url.strip_prefix("https://").or_else(|| url.strip_prefix("ssh://")) {
        Some(rest) => rest.split_once('/'),
        None => url.split_once(':').filter(|(login, _)| login.contains('@')),
    };
    parts.is_some_and(|(authority, path)| {
        authority.split(['@', ':']).all(is_word)
            && !path.starts_with('-')
            && path.chars().all(|c| c.is_ascii_alphanumeric() || "._-/~+".contains(c))
    })
}

#[cfg(test)]
mod tests {
    use super::{Objection, check};

    const OLD: &str = "[core]\n\tpager = less # mine\n[alias]\n\tup = \"!git fetch; \\\n\tgit status\"\n[include]\n\tpath = more\n\
                       [remote \"origin\"]\n\turl = ../theirs\n[branch \"old\"]\n\tremote = origin\n\tdescription = a\\nb\n";

    fn passes(new: &str) -> bool {
        check(OLD.as_bytes(), new.as_bytes(), |_| true).is_ok()
    }

    #[test]
    fn tracking_can_be_added_moved_and_removed() {
        for added in [
            "[branch \"fix/#1.ü\"]\n\tremote = origin\n\tmerge = \"refs/heads/fix/#1.ü\"\n\trebase = true\n",
            "[branch \"a\"]\n\tremote = .\n",
            "[remote \"origin\"]\n\tfetch = +refs/pull/*/head:refs/remotes/origin/pr/*\n",
            "[remote \"fork\"]\n\turl = git@example.com:me/app.git\n[remote \"b\"]\n\turl = ssh://git@example.com:2222/b\n",
            "[user]\n\tname = Zoë O'Neil\n",
        ] {
            assert!(passes(&format!("{OLD}{added}")), "{added}");
        }
        assert!(passes(&OLD.replace("\"old\"", "\"new\"")));
        assert!(passes(OLD.split("[branch").next().unwrap()));
    }

    #[test]
    fn a_value_that_leads_to_code_is_refused() {
        for added in [
            "[core]\n\tfsmonitor = ./x\n",
            "[core] fsmonitor = ./x\n",
            "[branch \"a\"] [core] fsmonitor = ./x # \"]\n",
            "[branch \"a\"]\n\tremote = ./evil\n",
            "[branch \"a\"]\n\tpushRemote = undefined\n",
            "[branch.a]\n\tmergeOptions = -s evil\n",
            "[branch \"a\"]\n\tmerge = --upload-pack=x\n",
            "[branch \"a\"]\n\tmerge = refs/heads/a\r[core]\rfsmonitor = ./x\n",
            "[branch \"a\"]\n\trebase = interactive\n",
            "[remote \"origin\"]\n\tfetch = +refs/heads/*:refs/heads/*\n",
            "[remote \"origin\"]\n\tfetch = +refs/heads/*:refs/remotes/origin/../../replace/*\n",
            "[remote \"origin\"]\n\turl = https://example.com/second\n",
            "[remote \"origin\"]\n\treceivepack = ./x\n",
            "[remote \"path\"]\n\tfetch = refs/heads/a:refs/remotes/path/a\n",
            "[remote \"a\"]\n\turl = ext::sh@x\n",
            "[remote \"a\"]\n\turl = ssh://-oProxyCommand=x/a\n",
            "[remote \"a\"]\n\turl = ./a@b:c\n",
            "[remote \"a\"]\n\turl = a@b::c\n",
            "[submodule \"a\"]\n\turl = ext::sh\n",
            "[submodule \"a\"]\n\tupdate = !x\n",
            "# [core] fsmonitor = ./x\n",
            "\0",
        ] {
            assert!(!passes(&format!("{OLD}{added}")), "{added:?}");
        }
    }

    #[test]
    fn the_users_own_settings_cannot_be_removed_moved_or_swallowed() {
        for new in [
            OLD.replace("\tpager = less # mine\n", ""),
            OLD.replace("\turl = ../theirs\n", ""),
            OLD.replace("[alias]\n", ""),
            OLD.replace("\\\n", "\\\n\tx = y\n"),
            format!("[include]\n\tpath = more\n{}", OLD.replace("[include]\n\tpath = more\n", "")),
        ] {
            assert!(!passes(&new), "{new}");
        }
        assert!(check(b"[core]\nhooksPath = caf\xe9\n", b"[core]\nhooksPath = caf\xe8\n", |_| true).is_err());
    }

    #[test]
    fn the_policy_picks_among_the_harmless_settings() {
        let new = format!("{OLD}[User]\n\tEmail = a@example.com\n");
        let outcome = check(OLD.as_bytes(), new.as_bytes(), |name| name.starts_with("branch."));
        assert_eq!(outcome, Err(Objection::NotGranted("user.email".into())));
    }
}

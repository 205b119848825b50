//! Picks from cargo's home folder the public registry, and what `Cargo.lock` names of any other source.

use std::path::{Path, PathBuf};

use super::project::{Project, entries, files_beneath, text_of, those};

/// cargo ends the name of a registry's folder with a hash of its address. These are the default registry's, since cargo 1.85
/// and before it.
const DEFAULT_REGISTRY: [&str; 2] = ["1949cf8c6b5b557f", "6f17d22bba15001f"];

/// `NAME-VERSION` and the source of each package in a lock file that has a source.
pub fn locked_crates(lock: &str) -> impl Iterator<Item = (String, &str)> {
    lock.split("[[package]]").filter_map(|package| {
        let field = |key: &str| package.lines().find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        Some((format!("{}-{}", field("name =")?, field("version =")?), field("source =")?))
    })
}

/// The hosts of the mirrors that the config beside `part` puts in the place of a registry.
fn mirrors(part: &Path) -> Vec<String> {
    let text = |name| part.ancestors().nth(2).map(|home| text_of(&home.join(name))).unwrap_or_default();
    let configs = ["config.toml", "config"].map(|name| text(name).parse::<toml::Table>().unwrap_or_default());
    let sources = configs.iter().filter_map(|config| config.get("source")?.as_table());
    // A source that is only there to be replaced can be a private registry.
    let host_of_default = |sources: &toml::Table| {
        let replacement = |source: &toml::Value| sources.get(source.get("replace-with")?.as_str()?);
        let last =
            std::iter::successors(sources.get("crates-io"), |source| replacement(source)).take(16).last()?;
        Some(last.get("registry")?.as_str()?.split_once("://")?.1.split(['/', ':']).next()?.to_owned())
    };
    sources.filter_map(host_of_default).collect()
}

/// Each registry's folder in `part`, with its name and whether it is for the default registry or a mirror of that.
fn registries(part: &Path) -> impl Iterator<Item = (PathBuf, String, bool)> {
    let mirrors = std::cell::LazyCell::new(|| mirrors(part));
    entries(part).map(move |(folder, name)| {
        let (host, hash) = name.rsplit_once('-').unwrap_or((&name, ""));
        let is_public = DEFAULT_REGISTRY.contains(&hash) || mirrors.iter().any(|mirror| mirror == host);
        (folder, name, is_public)
    })
}

/// The project's crates in one registry's folder of archives or of sources.
fn own_crates(project: &Project<'_>, registry: &Path) -> Vec<PathBuf> {
    let crates = locked_crates(project.text()).filter(|(_, source)| !source.starts_with("git+"));
    let paths = crates.flat_map(|(name, _)| [registry.join(format!("{name}.crate")), registry.join(name)]);
    // A command can write the lock file, so a name in it must not be a path.
    paths.filter(|path| path.parent() == Some(registry) && path.exists()).collect()
}

pub(super) fn crates(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let pick = |(path, _, is_public): (PathBuf, _, bool)| {
        if is_public { vec![path] } else { own_crates(project, &path) }
    };
    registries(part).flat_map(pick).collect()
}

/// An index would tell a command which names to put in the lock file, so a private one is narrowed too.
pub(super) fn indexes(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let pick = |(index, name, is_public): (PathBuf, String, bool)| {
        if is_public {
            return vec![index];
        }
        let own = own_crates(project, &part.with_file_name("cache").join(name));
        let mut files = if own.is_empty() { Vec::new() } else { files_beneath(&index.join(".cache")) };
        files.retain(|file| project.names(&file.file_name().unwrap_or_default().to_string_lossy()));
        files.extend(
            ["config.json", ".git"]
                .map(|name| index.join(name))
                .into_iter()
                .filter(|path| !own.is_empty() && path.exists()),
        );
        files
    };
    registries(part).flat_map(pick).collect()
}

/// The clones, or the checkouts, of the repositories that have a commit of the lock file.
pub(super) fn repositories(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    those(part, |_, name| {
        let checkouts: Vec<_> = entries(&part.with_file_name("checkouts").join(name)).collect();
        let fetched = text_of(&part.with_file_name("db").join(name).join("FETCH_HEAD"));
        let commits =
            locked_crates(project.text()).filter_map(|(_, url)| url.strip_prefix("git+")?.rsplit_once('#'));
        commits.filter(|(_, commit)| commit.len() >= 40).any(|(_, commit)| {
            fetched.contains(commit) || checkouts.iter().any(|(_, short)| commit.starts_with(short))
        })
    })
}

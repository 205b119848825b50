//! Picks from the caches of npm, pnpm and Yarn the public packages, and those that the project needs.

use std::path::{Path, PathBuf};

use ambit_git::hex;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::project::{Names, Project, entries, files_beneath, text_of, those};

/// Only a package with a scope can be private on the default registry.
fn is_public(host: &str, package: &str) -> bool {
    host.rsplit('.').nth(1).is_some_and(|name| ["npmjs", "yarnpkg"].contains(&name))
        && !package.starts_with('@')
}

fn is_wanted(project: &Project<'_>, host: &str, package: &str) -> bool {
    is_public(host, package) || project.names(package)
}

/// What an address in npm's index is for.
struct Download {
    host: String,
    /// The package, or for the archive of a git repository its branch or commit.
    name: String,
    is_of_git: bool,
    /// Whether it is the registry's list of the package's versions.
    is_list: bool,
}

impl Download {
    fn at(url: &str) -> Option<Self> {
        let url = url.replace("%2f", "/").replace("%2F", "/");
        let (host, whole) = url.split_once("://")?.1.split_once('/')?;
        let path = whole.split("/-/").next().unwrap_or(whole);
        let start = path.rfind('@').or(path.rfind('/').map(|slash| slash + 1)).unwrap_or(0);
        let is_of_git = path.contains("/tar.gz/");
        Some(Self {
            host: host.into(),
            name: path[start..].into(),
            is_of_git,
            is_list: path == whole && !is_of_git,
        })
    }

    fn is_wanted(&self, project: &Project<'_>, names: &Names) -> bool {
        match self.is_of_git {
            // Only a commit tells a repository from others.
            true => project.text().contains(&self.name) && self.name.len() >= 40,
            false => is_public(&self.host, &self.name) || names.has(&self.name),
        }
    }
}

/// The packages that the project names, and all that those depend on. `lists` has each list of versions, by its package.
fn with_dependencies(project: &Project<'_>, mut lists: Vec<(&str, PathBuf)>) -> Names {
    // A lock file names them all already, which spares reading lists that can have many megabytes.
    let locks = project.files().into_iter().filter(|file| !file.ends_with("package.json"));
    let locked = Names::of(&locks.map(|file| project.read(&file)).collect::<String>());
    lists.retain(|(package, _)| !locked.has(package));
    let mut names = project.all_names();
    loop {
        let named: Vec<_> = lists.extract_if(.., |(package, _)| names.has(package)).collect();
        if named.is_empty() {
            return names;
        }
        for list in named.iter().map(|(_, file)| text_of(file)) {
            for key in ["\"dependencies\":", "\"optionalDependencies\":", "\"peerDependencies\":"] {
                let tables = list.split(key).skip(1).filter_map(|rest| rest.split('}').next());
                tables.for_each(|table| names.add(table));
            }
        }
    }
}

/// The values of a key in JSON that has no escapes in them.
fn values<'a>(json: &'a str, key: &str) -> Vec<&'a str> {
    json.split(&format!("\"{key}\":")).skip(1).filter_map(|rest| rest.split('"').nth(1)).collect()
}

/// npm stores each download under its hash, and has an index by address.
pub(super) fn npm(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let content = |integrity: &str| {
        let (algorithm, digest) =
            integrity.split_once('-').filter(|(name, _)| ["sha512", "sha1"].contains(name))?;
        let digest = hex(&BASE64_STANDARD.decode(digest).ok().filter(|digest| digest.len() >= 20)?);
        Some(part.join(format!("content-v2/{algorithm}/{}/{}/{}", &digest[..2], &digest[2..4], &digest[4..])))
    };
    let mut picked: Vec<PathBuf> = project.text().split(['"', ' ']).filter_map(content).collect();
    let read = |file: PathBuf| {
        let text = text_of(&file);
        let downloads: Vec<_> = values(&text, "key").into_iter().map(Download::at).collect::<Option<_>>()?;
        let contents: Vec<_> = values(&text, "integrity").into_iter().filter_map(content).collect();
        (!downloads.is_empty()).then_some((file, downloads, contents))
    };
    let index: Vec<_> = files_beneath(&part.join("index-v5")).into_iter().filter_map(read).collect();
    let lists = index.iter().filter_map(|(_, downloads, contents)| {
        Some((&*downloads.last().filter(|last| last.is_list)?.name, contents.last()?.clone()))
    });
    let names = with_dependencies(project, lists.collect());
    for (file, downloads, contents) in index {
        if downloads.iter().all(|download| download.is_wanted(project, &names)) {
            picked.extend(contents.into_iter().chain([file]));
        }
    }
    picked
}

/// The programs that `npx` has installed, each in a project of its own.
pub(super) fn npx(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    those(part, |folder, _| {
        let (manifest, lock) =
            (text_of(&folder.join("package.json")), text_of(&folder.join("package-lock.json")));
        values(&manifest, "dependencies").first().is_some_and(|program| {
            let installed = lock.split_once(&format!("\"node_modules/{program}\":")).unwrap_or_default().1;
            let url = values(installed, "resolved").first().copied().unwrap_or_default();
            is_wanted(project, url.split('/').nth(2).unwrap_or_default(), program)
        })
    })
}

/// pnpm keeps what a registry says of each package as `HOST/NAME.json`.
pub(super) fn pnpm_metadata(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let is_picked = |file: &PathBuf| {
        let name = file.strip_prefix(part).unwrap_or(file).with_extension("");
        name.to_str()
            .and_then(|name| name.split_once('/'))
            .is_some_and(|(host, name)| is_wanted(project, host, name))
    };
    files_beneath(part).into_iter().filter(is_picked).collect()
}

/// Yarn 1 unpacks each package in a `node_modules` of its own.
pub(super) fn yarn(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    those(part, |folder, _| {
        entries(&folder.join("node_modules")).any(|(path, name)| match name.starts_with('@') {
            true => entries(&path).any(|(_, inner)| project.names(&format!("{name}/{inner}"))),
            false => project.names(&name),
        })
    })
}

/// Later versions name each archive after its package and the kind of its source.
pub(super) fn yarn_berry(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let kinds = ["-npm-", "-patch-", "-https-", "-commit-", "-file-"];
    those(part, |_, name| {
        kinds.iter().filter_map(|kind| name.rsplit_once(kind)).any(|(name, _)| project.names(name))
    })
}

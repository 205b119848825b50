//! Picks from the caches of npm, pnpm and Yarn the public packages, and those that the project names.

use std::path::{Path, PathBuf};

use ambit_git::hex;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::project::{Project, entries, files_beneath, text_of, those};

/// Only a package with a scope can be private on the default registry.
fn is_wanted(project: &Project<'_>, host: &str, package: &str) -> bool {
    let is_default = host.rsplit('.').nth(1).is_some_and(|name| ["npmjs", "yarnpkg"].contains(&name));
    is_default && !package.starts_with('@') || project.names(package)
}

fn is_wanted_url(project: &Project<'_>, url: &str) -> bool {
    let url = url.replace("%2f", "/").replace("%2F", "/");
    let Some((host, path)) = url.split_once("://").and_then(|(_, rest)| rest.split_once('/')) else {
        return false;
    };
    let path = path.split("/-/").next().unwrap_or(path);
    let start = path.rfind('@').or(path.rfind('/').map(|slash| slash + 1)).unwrap_or(0);
    // The archive of a git repository ends in a branch or a commit, of which only the second tells it from others.
    if path.contains("/tar.gz/") {
        project.text().contains(&path[start..]) && path.len() - start >= 40
    } else {
        is_wanted(project, host, &path[start..])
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
    for file in files_beneath(&part.join("index-v5")) {
        let text = text_of(&file);
        let keys = values(&text, "key");
        if !keys.is_empty() && keys.iter().all(|key| is_wanted_url(project, key)) {
            picked.extend(values(&text, "integrity").into_iter().filter_map(content).chain([file]));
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

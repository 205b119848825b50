//! Fills a workspace's own caches with what the user has already downloaded.
//!
//! A tool has one cache, and commands may not write the user's. So the workspace's cache is filled with
//! links to those of the user's files that commands can read.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use ambit_host::{CACHES, Cache, Fill, Part, Projects, files_beneath, gathered, real};
use ambit_log::OrLog;
use ambit_policy::Access;
use ambit_sandbox_common::held::entry_of;

use super::gather::gather;
use crate::backend;
use crate::host::Host;
use crate::program::{HelperTask, Launcher};
use crate::secrets::HiddenFiles;

/// The ends of names that are left out: checksums, locks, unfinished downloads, and Maven's notes on which mirror a file came
/// from, which would make it reject the file now that it cannot read the user's settings.
const LEFT_OUT: [&str; 7] =
    [".sha1", ".lock", ".lck", ".tmp", ".partial", ".lastUpdated", "_remote.repositories"];
/// The starts of the names of files that tools rewrite in place.
const REWRITTEN: [&str; 8] = [
    "config.json",
    "maven-metadata",
    "resolver-status",
    "binary_state.json",
    "envs.toml",
    "list",
    "package.json",
    "package-lock.json",
];

/// Where a run looks for project files.
pub(super) struct Search<'a> {
    /// The upper levels, which are cheap enough to look at in every run.
    pub near: &'a Projects,
    pub deep: &'a Projects,
    pub hidden: &'a HiddenFiles,
    /// Whether the command names the cache's tool.
    pub runs_tool: bool,
}

/// A symlink whose target records the last fill. It is not a file, because reading a link cannot block.
pub(super) fn stamp_file(top: &Path, cache: &Cache) -> PathBuf {
    top.join(format!(".seeded-{}", cache.own.replace('/', "-")))
}

/// Fills `cache` under `top`, unless it is up to date. Failures are only logged, since a tool can still download
/// what it needs.
pub(super) fn fill(host: &Host, search: &Search<'_>, sandbox: &dyn Launcher, top: &Path, cache: &Cache) {
    let projects = search.near;
    let (users, ours) = (real(&cache.folder(host)), gathered(top).join(cache.own));
    let source = |part: &Part| if part.is_gathered() { &ours } else { &users }.join(&part.path);
    let is_readable = |path: &Path| sandbox.grant().check(Access::ReadMasked(path)).is_allowed();
    let mut parts = cache.parts(host, projects, &users);
    parts.retain(|part| part.fill != Fill::InPlace && is_readable(&source(part)));
    let mut settings = if cache.own == "cargo" { cargo_settings(&users, host.cwd()) } else { Vec::new() };
    settings.retain(|file| is_readable(file));
    if users.starts_with(top) || parts.is_empty() && settings.is_empty() {
        return;
    }
    let markers: Vec<PathBuf> = cache.markers.iter().flat_map(|name| projects.files(host, name)).collect();
    // `npx` and `uvx` need no project.
    let is_used_deeper = || {
        ["npm", "uv"].contains(&cache.own)
            || cache.markers.iter().any(|name| !search.deep.files(host, name).is_empty())
    };
    if markers.is_empty() && !(search.runs_tool && is_used_deeper()) {
        return;
    }
    // A download deep in a cache changes no time at its top, but it usually follows a change to the project.
    let watched = fs::read_dir(users.join(cache.watched)).into_iter().flatten().flatten();
    let sources = parts.iter().map(|part| users.join(&part.path)).chain(settings.clone());
    let paths = watched.map(|entry| entry.path()).chain(sources).chain(markers);
    let newest = paths.filter_map(|path| modified(&path)).max().unwrap_or(UNIX_EPOCH);
    let stamp =
        format!("{}-{}", newest.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos(), parts.len());
    let is_gathered = || parts.iter().all(|part| source(part).exists());
    if stamp_file(top, cache).read_link().is_ok_and(|last| last == Path::new(&stamp)) && is_gathered() {
        return;
    }
    if parts.iter().any(Part::is_gathered) {
        let files: Vec<_> = cache.markers.iter().flat_map(|name| search.deep.files(host, name)).collect();
        super::manifests::keep(host, &files, search.hidden);
    }
    for part in parts.iter().filter(|part| part.is_gathered()) {
        entry_of(&source(part).join("-"), true).or_log("make a folder for downloads");
        gather(&users, &ours, &part.path, cache.pick(host, search.deep, &users, part), sandbox.grant());
    }
    // The helper cannot list the user's folder, so it is told the parts.
    let part = |(from, path, fill): (PathBuf, &Path, Fill)| -> [OsString; 3] {
        let depth = if let Fill::Link(depth) = fill { depth.to_string() } else { String::new() };
        [from.into(), path.into(), depth.into()]
    };
    let settings =
        settings.iter().filter_map(|file| Some((file.clone(), file.file_name()?.as_ref(), Fill::Link(0))));
    let parts =
        parts.iter().map(|it| (source(it), it.path.as_path(), it.fill)).chain(settings).flat_map(part);
    let words = [cache.own.into(), users.clone().into(), top.into(), stamp.into()];
    let task = HelperTask::Seed.with(words.into_iter().chain(parts));
    let process = sandbox.launch(task, host.workspace(), Vec::new(), backend::Stdio::default());
    if let Some(process) = process.or_log("fill a cache") {
        process.wait(None);
    }
}

/// The user's cargo config, unless cargo finds it anyway by looking in the folders above `cwd`.
fn cargo_settings(users: &Path, cwd: &Path) -> Vec<PathBuf> {
    let found_anyway =
        users.ends_with(".cargo") && users.parent().is_some_and(|above| cwd.starts_with(above));
    let files = ["config.toml", "config"].map(|name| users.join(name));
    files.into_iter().filter(|file| !found_anyway && file.is_file()).collect()
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

pub(crate) fn seed_task(words: &[OsString]) -> io::Result<()> {
    let [own, users, top, stamp, parts @ ..] = words else { return Err(io::ErrorKind::InvalidInput.into()) };
    let cache = CACHES.iter().find(|cache| cache.own == own).ok_or(io::ErrorKind::InvalidInput)?;
    let (users, top) = (Path::new(users), Path::new(top));
    for [from, part, depth] in parts.as_chunks().0 {
        let fill = depth.to_str().and_then(|depth| depth.parse().ok()).map_or(Fill::Copied, Fill::Link);
        // Gradle wants its shared cache at the top of a folder.
        let place = Path::new(part).strip_prefix("caches").unwrap_or(part.as_ref());
        let (from, to) = (Path::new(from), top.join(own).join(place));
        if !from.starts_with(users) {
            // A tool would be refused what a link leads to in the user's own folder, where it could download it.
            let is_refused = |link: &PathBuf| link.read_link().is_ok_and(|target| target.starts_with(users));
            files_beneath(&to).into_iter().filter(is_refused).try_for_each(fs::remove_file)?;
        }
        to.parent().map(fs::create_dir_all).transpose()?;
        mirror(from, from.is_dir(), &to, fill).or_log("link a part of the user's cache");
    }
    let file = stamp_file(top, cache);
    fs::remove_file(&file).or_log("remove the cache's stamp");
    symlink(stamp, file)
}

/// Adds to `to` what `from` has and it lacks.
fn mirror(from: &Path, is_folder: bool, to: &Path, fill: Fill) -> io::Result<()> {
    let name = from.file_name().unwrap_or_default().to_string_lossy();
    if !is_folder && (fill == Fill::Copied || REWRITTEN.iter().any(|start| name.starts_with(start))) {
        return if modified(from) > modified(to) { fs::copy(from, to).map(drop) } else { Ok(()) };
    }
    let fill = match fill {
        _ if !is_folder || fill == Fill::Link(0) => {
            // A download that failed for want of a network leaves empty folders.
            if to.symlink_metadata().is_ok_and(|meta| meta.is_dir()) && files_beneath(to).is_empty() {
                fs::remove_dir_all(to)?;
            }
            return if to.symlink_metadata().is_ok() { Ok(()) } else { symlink(from, to) };
        }
        // `mvn install` overwrites a snapshot, and npm adds to its index.
        Fill::Link(depth) if !name.ends_with("-SNAPSHOT") && name != "index-v5" => Fill::Link(depth - 1),
        _ => Fill::Copied,
    };
    if to.read_link().is_ok_and(|target| target == from) {
        fs::remove_file(to)?;
    }
    match fs::read_dir(to) {
        // A tool would write through a link whose download the user has since deleted, and be refused.
        Ok(entries) => (entries.flatten().map(|entry| entry.path()).filter(|path| !path.exists()))
            .try_for_each(fs::remove_file)?,
        Err(_) => fs::create_dir(to)?,
    }
    for entry in fs::read_dir(from)? {
        let (entry, is_left_out) =
            (entry?, |name: &[u8]| LEFT_OUT.iter().any(|end| name.ends_with(end.as_bytes())));
        if !is_left_out(entry.file_name().as_encoded_bytes()) {
            let done = mirror(&entry.path(), entry.file_type()?.is_dir(), &to.join(entry.file_name()), fill);
            done.or_log("link one of the user's downloads");
        }
    }
    Ok(())
}

//! Fills a workspace's own caches with what the user has already downloaded.
//!
//! A tool has one cache, and commands may not write the user's. So the workspace's cache is filled with
//! links to the user's files, which commands can read.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use ambit_host::{CACHES, Cache, Fill, read_start, real};
use ambit_log::OrLog;
use ambit_policy::Access;

use super::projects::Projects;
use crate::backend;
use crate::host::Host;
use crate::program::{HelperTask, Launcher};

/// The ends of names that are left out: checksums, locks, unfinished downloads, and Maven's notes on which mirror a file came
/// from, which would make it reject the file now that it cannot read the user's settings.
const LEFT_OUT: [&str; 7] =
    [".sha1", ".lock", ".lck", ".tmp", ".partial", ".lastUpdated", "_remote.repositories"];
/// The starts of the names of files that tools rewrite in place.
const REWRITTEN: [&str; 6] =
    ["config.json", "maven-metadata", "resolver-status", "binary_state.json", "envs.toml", "list"];

/// A symlink whose target records the last fill. It is not a file, because reading a link cannot block.
pub(super) fn stamp_file(top: &Path, cache: &Cache) -> PathBuf {
    top.join(format!(".seeded-{}", cache.own.replace('/', "-")))
}

/// Fills `cache` under `top`, unless it is up to date. Failures are only logged, since a tool can still download
/// what it needs.
pub(super) fn fill(host: &Host, projects: &Projects, sandbox: &dyn Launcher, top: &Path, cache: &Cache) {
    let users = real(&cache.folder(host));
    let parts: Vec<PathBuf> = cache.parts(&users).iter().map(|(part, _)| users.join(part)).collect();
    let settings = if cache.own == "cargo" { cargo_settings(&users, host.cwd()) } else { Vec::new() };
    let mut sources = parts.iter().chain(&settings);
    if users.starts_with(top)
        || !sources.any(|path| sandbox.grant().check(Access::ReadMasked(path)).is_allowed())
    {
        return;
    }
    let markers: Vec<PathBuf> = cache.markers.iter().flat_map(|name| projects.files(host, name)).collect();
    if markers.is_empty() {
        return;
    }
    // A download deep in a cache changes no time at its top, but it usually follows a change to the project.
    let watched = fs::read_dir(users.join(cache.watched)).into_iter().flatten().flatten();
    let paths =
        watched.map(|entry| entry.path()).chain(parts.clone()).chain(markers.clone()).chain(settings.clone());
    let newest = paths.filter_map(|path| modified(&path)).max().unwrap_or(UNIX_EPOCH);
    let stamp = newest.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
    if stamp_file(top, cache).read_link().is_ok_and(|last| last == Path::new(&stamp)) {
        return;
    }
    // The helper cannot list the user's folder, so it is told the parts.
    let part = |(path, fill): (PathBuf, Fill)| {
        [path.into(), if let Fill::Link(depth) = fill { depth.to_string().into() } else { OsString::new() }]
    };
    let settings = settings.iter().filter_map(|file| Some((file.file_name()?.into(), Fill::Link(0))));
    let parts = cache.parts(&users).into_iter().flat_map(|(path, fill)| {
        let is_unpacked = path.as_os_str().as_encoded_bytes().starts_with(b"archive-v");
        let paths = if is_unpacked { wanted_wheels(&users, &path, &markers) } else { vec![path] };
        paths.into_iter().map(move |path| (path, fill))
    });
    let parts = parts.chain(settings).flat_map(part);
    let words = [cache.own.into(), users.clone().into(), top.into(), stamp.into()];
    let task = HelperTask::Seed.with(words.into_iter().chain(parts));
    let process = sandbox.launch(task, host.workspace(), Vec::new(), backend::Stdio::default());
    if let Some(process) = process.or_log("fill a cache") {
        process.wait(None);
    }
}

/// The wheels in uv's `archives` that the project's `lists` name. uv needs a link for each file of a wheel, so
/// linking all that the user has would take gigabytes.
fn wanted_wheels(users: &Path, archives: &Path, lists: &[PathBuf]) -> Vec<PathBuf> {
    let normal = |text: &str| text.to_lowercase().replace(['-', '.'], "_");
    let bytes: Vec<u8> = lists.iter().filter_map(|list| read_start(list, 16 << 20)).flatten().collect();
    let text = normal(&String::from_utf8_lossy(&bytes));
    let words: HashSet<&str> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let names = |folder: &Path| {
        fs::read_dir(users.join(folder)).into_iter().flatten().flatten().map(|entry| entry.file_name())
    };
    let is_named = |name: OsString| {
        let package = name.to_str().and_then(|name| name.strip_suffix(".dist-info")?.split('-').next());
        package.is_some_and(|package| words.contains(&*normal(package)))
    };
    names(archives).map(|id| archives.join(id)).filter(|wheel| names(wheel).any(is_named)).collect()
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
    // The supervisor could otherwise not see these links, and would doubt a protected file that the user makes meanwhile.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(true)?;
    for [part, depth] in parts.as_chunks().0 {
        let fill = depth.to_str().and_then(|depth| depth.parse().ok()).map_or(Fill::Copied, Fill::Link);
        // Gradle wants its shared cache at the top of a folder.
        let place = Path::new(part).strip_prefix("caches").unwrap_or(part.as_ref());
        let (from, to) = (users.join(part), top.join(own).join(place));
        to.parent().map(fs::create_dir_all).transpose()?;
        mirror(&from, from.is_dir(), &to, fill).or_log("link a part of the user's cache");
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
            return if to.symlink_metadata().is_ok() { Ok(()) } else { symlink(from, to) };
        }
        // `mvn install` overwrites a snapshot.
        Fill::Link(depth) if !name.ends_with("-SNAPSHOT") => Fill::Link(depth - 1),
        _ => Fill::Copied,
    };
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

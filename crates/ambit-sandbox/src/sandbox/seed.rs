//! Fills a workspace's own caches with what the user has already downloaded.
//!
//! A tool has one cache, and commands may not write the user's. So the workspace's cache is filled with
//! links to the user's files, which commands can read.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use ambit_host::real;
use ambit_log::OrLog;
use ambit_policy::Access;

use crate::backend;
use crate::host::Host;
use crate::program::{HelperTask, Launcher};

struct Cache {
    /// A file by which a workspace shows that it uses the tool.
    marker: &'static str,
    /// The variable that names the tool's folder, and that folder's usual place under the home folder.
    variable: &'static str,
    usual: &'static str,
    /// What changes when the user downloads something, itself or in its entries.
    stamp: &'static str,
    /// Each part of the folder, and the depth at which its entries are linked. At zero they are copied,
    /// because the tool appends to them.
    parts: &'static [(&'static str, u32)],
}

const CACHES: &[Cache] = &[
    Cache {
        marker: "Cargo.toml",
        variable: "CARGO_HOME",
        usual: ".cargo",
        stamp: "registry/cache",
        parts: &[("registry/cache", FILES), ("registry/index", FILES), ("git/db", 1), ("git/checkouts", 2)],
    },
    Cache {
        marker: "package.json",
        variable: "npm_config_cache",
        usual: ".npm",
        stamp: "_cacache",
        parts: &[("_cacache/content-v2", FILES), ("_cacache/index-v5", 0)],
    },
];

/// A depth that no cache reaches, so that only files are linked.
const FILES: u32 = u32::MAX;
/// A symlink whose target records the last fill. It is not a file, because reading a link cannot block.
const STAMP: &str = ".ambit-seeded";

/// Failures are only logged, since a tool can still download what it needs.
pub(crate) fn fill_caches(host: &Host, sandbox: &dyn Launcher) {
    let allows = |access: Access<'_>| sandbox.grant().check(access).is_allowed();
    for (index, cache) in CACHES.iter().enumerate() {
        let Some(own) = sandbox.grant().env.set.get(cache.variable).map(|set| PathBuf::from(&set.value))
        else {
            continue;
        };
        let users = real(&host.folder(cache.variable, cache.usual));
        let settings = cargo_settings(cache, &users, host.cwd());
        let Some(stamp) = stamp(&users.join(cache.stamp), &settings) else { continue };
        let wanted =
            own != users && own.join(STAMP).read_link().ok().is_none_or(|last| last != Path::new(&stamp));
        if wanted
            && allows(Access::Read(&users.join(cache.stamp)))
            && allows(Access::Write(&own))
            && (holds(host.cwd(), cache.marker, 0) || holds(host.workspace(), cache.marker, 2))
        {
            let words = [index.to_string().into(), users.clone().into(), own.clone().into(), stamp.into()];
            let task = HelperTask::Seed.with(words.into_iter().chain(settings.into_iter().map(Into::into)));
            let process = sandbox.launch(task, host.workspace(), Vec::new(), backend::Stdio::default());
            if let Some(process) = process.or_log("fill a cache") {
                process.wait(None);
            }
        }
    }
}

/// The user's cargo config, unless cargo finds it anyway by looking in the folders above `cwd`.
fn cargo_settings(cache: &Cache, users: &Path, cwd: &Path) -> Vec<PathBuf> {
    let found_anyway =
        users.ends_with(".cargo") && users.parent().is_some_and(|above| cwd.starts_with(above));
    let names =
        if cache.variable == "CARGO_HOME" && !found_anyway { &["config.toml", "config"][..] } else { &[] };
    names.iter().map(|name| users.join(name)).filter(|file| file.is_file()).collect()
}

/// The time of the newest change to the user's cache, or `None` if there is no cache.
fn stamp(folder: &Path, settings: &[PathBuf]) -> Option<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let git = folder.parent().and_then(Path::parent).map(|home| home.join("git/db"));
    let paths = entries.chain(git).chain(settings.iter().cloned());
    let times = paths.filter_map(|path| path.metadata().ok()?.modified().ok());
    Some(times.max()?.duration_since(UNIX_EPOCH).ok()?.as_nanos().to_string())
}

/// Whether `name` is in `folder`, or at most `depth` folders down.
fn holds(folder: &Path, name: &str, depth: u32) -> bool {
    let is_folder = |entry: &fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.file_name() != ".git"
    };
    let entries = fs::read_dir(folder).into_iter().filter(|_| depth > 0).flatten().flatten();
    let mut folders = entries.filter(is_folder).take(100);
    folder.join(name).exists() || folders.any(|entry| holds(&entry.path(), name, depth - 1))
}

pub(crate) fn seed_task(words: &[OsString]) -> io::Result<()> {
    let [index, users, own, stamp, settings @ ..] = words else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let cache = index.to_str().and_then(|index| CACHES.get(index.parse::<usize>().ok()?));
    let cache = cache.ok_or(io::ErrorKind::InvalidInput)?;
    let (users, own) = (Path::new(users), Path::new(own));
    fs::create_dir_all(own)?;
    for (part, depth) in cache.parts.iter().filter(|(part, _)| users.join(part).is_dir()) {
        mirror(&users.join(part), &own.join(part), *depth)?;
    }
    for file in settings.iter().map(Path::new) {
        symlink(file, own.join(file.file_name().unwrap_or_default())).or_log("link the user's settings");
    }
    fs::remove_file(own.join(STAMP)).or_log("remove the cache's stamp");
    symlink(stamp, own.join(STAMP))
}

/// Adds to `to` what `from` has and it lacks.
fn mirror(from: &Path, to: &Path, depth: u32) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() && depth != 1 {
            mirror(&from, &to, depth.saturating_sub(1))?;
        } else if to.symlink_metadata().is_err() {
            // cargo rewrites a registry's `config.json` in place.
            let is_copied = depth == 0 || from.ends_with("config.json");
            if is_copied { fs::copy(from, to).map(drop) } else { symlink(from, to) }?;
        }
    }
    Ok(())
}

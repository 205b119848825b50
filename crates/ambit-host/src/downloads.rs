//! Where tools keep what they download, and which parts of those folders hold nothing else.

use std::path::{Path, PathBuf};

use self::Fill::{Copied, Link};
use crate::host::Host;
use crate::loader::read_start;

/// How a part of the user's cache appears in the workspace's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// As links to the entries that lie this many folders down, and to the files above those.
    Link(u32),
    /// As a copy, because the tool changes it in place.
    Copied,
}

/// A depth that no cache reaches, so that only files are linked.
const FILES: Fill = Link(u32::MAX);

/// One tool's cache.
pub struct Cache {
    /// Its folder in `$CACHE`, to which the `workspace` policy points the tool.
    pub own: &'static str,
    /// The files by which a workspace shows that it uses the tool.
    pub markers: &'static [&'static str],
    /// The variable that moves the user's folder, and its usual place: under `~`, or else among the user's caches.
    place: (&'static str, &'static str),
    /// The folder whose entries change when the user downloads something.
    pub watched: &'static str,
    /// The parts that hold downloads. A name may end in `*`. The rest of the folder stays out of reach, since it can
    /// hold tokens, browser profiles and other projects' changes.
    parts: &'static [(&'static str, Fill)],
}

const fn cache(
    own: &'static str,
    markers: &'static [&'static str],
    place: (&'static str, &'static str),
    watched: &'static str,
    parts: &'static [(&'static str, Fill)],
) -> Cache {
    Cache { own, markers, place, watched, parts }
}

const NODE: &[&str] = &["package.json"];
const PYTHON: &[&str] = &["pyproject.toml", "requirements.txt", "setup.py"];
const BROWSER_TESTS: &[&str] = &["package.json", "pyproject.toml", "requirements.txt", "pom.xml"];
const GRADLE: &[&str] = &["gradlew", "build.gradle", "build.gradle.kts"];
const HOOKS: &[&str] = &[".pre-commit-config.yaml"];

/// The caches that are filled from the user's.
#[rustfmt::skip]
pub const CACHES: &[Cache] = &[
    cache("cargo", &["Cargo.toml"], ("CARGO_HOME", "~/.cargo"), "registry/cache",
        &[("registry/cache", FILES), ("registry/index", FILES), ("git/db", Link(1)), ("git/checkouts", Link(2))]),
    cache("npm", NODE, ("npm_config_cache", "~/.npm"), "_cacache",
        &[("_cacache/content-v2", FILES), ("_cacache/index-v5", Copied), ("_npx", Link(1))]),
    cache("pnpm-home", &["pnpm-lock.yaml"], ("PNPM_HOME", PNPM_HOME), ".tools", &[(".tools", Link(2))]),
    cache("pnpm", &["pnpm-lock.yaml"], ("", "pnpm"), "", &[("metadata*", FILES)]),
    cache("yarn", &["yarn.lock"], ("YARN_CACHE_FOLDER", "yarn"), "", &[("v6", Link(1))]),
    cache("yarn-berry", &["yarn.lock"], ("YARN_GLOBAL_FOLDER", "~/.yarn/berry"), "", &[("cache", FILES)]),
    cache("node/corepack", NODE, ("COREPACK_HOME", "node/corepack"), "v1", &[("v1", Link(2)), ("lastKnownGood.json", Copied)]),
    cache("node-gyp", NODE, ("", "node-gyp"), "", &[("", Link(1))]),
    cache("electron", NODE, ("electron_config_cache", "electron"), "", &[("", Link(1))]),
    cache("prisma", NODE, ("", "prisma"), "master", &[("master", Link(1))]),
    cache("Cypress", NODE, ("CYPRESS_CACHE_FOLDER", "Cypress"), "", &[("", Link(2))]),
    cache("ms-playwright", BROWSER_TESTS, ("PLAYWRIGHT_BROWSERS_PATH", "ms-playwright"), "",
        &[("chromium*", Link(0)), ("firefox*", Link(0)), ("webkit*", Link(0)), ("ffmpeg*", Link(0))]),
    cache("pip", PYTHON, ("PIP_CACHE_DIR", "pip"), "", &[("http*", FILES), ("wheels", FILES)]),
    cache("uv", &["uv.lock", "requirements.txt"], ("UV_CACHE_DIR", "uv"), "",
        &[("archive-v*", FILES), ("wheels-v*", FILES), ("simple-v*", FILES)]),
    cache("pypoetry", &["poetry.lock"], ("POETRY_CACHE_DIR", "pypoetry"), "", &[("virtualenvs", Link(1)), ("artifacts", FILES)]),
    // The database gives each hook's environment by its real path.
    cache("pre-commit", HOOKS, ("PRE_COMMIT_HOME", "pre-commit"), "", &[("db.db", Copied), ("repo*", Link(0))]),
    cache("go-mod", &["go.sum", "go.mod"], ("GOMODCACHE", "~/go/pkg/mod"), "cache/download", &[("cache/download", FILES)]),
    cache("maven/.m2", &["pom.xml"], ("", "~/.m2"), "repository", &[("repository", FILES), ("toolchains.xml", Link(0))]),
    cache("gradle", GRADLE, ("GRADLE_USER_HOME", "~/.gradle"), "wrapper/dists", &[("wrapper/dists", Link(3)), ("jdks", Link(1))]),
    cache("gradle-shared", GRADLE, ("GRADLE_USER_HOME", "~/.gradle"), "caches", &[("caches/modules-2", Link(0))]),
];

const PNPM_HOME: &str = if cfg!(target_os = "macos") { "~/Library/pnpm" } else { "~/.local/share/pnpm" };

impl Cache {
    /// The user's own folder.
    pub fn folder(&self, host: &Host) -> PathBuf {
        let (variable, usual) = self.place;
        let caches = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let in_gopath = || {
            let first =
                std::env::split_paths(host.var("GOPATH").filter(|_| variable == "GOMODCACHE")?).next();
            first.filter(|path| path.is_absolute()).map(|path| path.join("pkg/mod"))
        };
        host.path_var(variable).or_else(in_gopath).unwrap_or_else(|| match usual.strip_prefix("~/") {
            Some(rest) => host.home.join(rest),
            // These follow the XDG convention on macOS too.
            None if ["pre-commit", "uv", "prisma", "node/corepack"].contains(&usual) => {
                host.folder("XDG_CACHE_HOME", ".cache").join(usual)
            }
            None => host.folder("XDG_CACHE_HOME", caches).join(usual),
        })
    }

    /// The parts that exist in the user's `folder`, relative to it.
    pub fn parts(&self, folder: &Path) -> Vec<(PathBuf, Fill)> {
        if !folder.is_dir() || (self.own == "pre-commit" && names_a_password(&folder.join("db.db"))) {
            return Vec::new();
        }
        let mut found = Vec::new();
        for &(part, fill) in self.parts {
            let Some(start) = part.strip_suffix('*') else {
                found.extend(folder.join(part).exists().then(|| (part.into(), fill)));
                continue;
            };
            let names =
                std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
            let names = names.filter(|name| name.as_encoded_bytes().starts_with(start.as_bytes()));
            found.extend(names.map(|name| (name.into(), fill)));
        }
        found
    }
}

/// Whether a web address in `file` has a login. pre-commit records each hook's address as it was given.
fn names_a_password(file: &Path) -> bool {
    let bytes = read_start(file, 64 << 20).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut addresses = ["http://", "https://"].into_iter().flat_map(|scheme| text.split(scheme).skip(1));
    addresses.any(|rest| rest.split('/').next().is_some_and(|authority| authority.contains('@')))
}

/// Every part of every cache that the user has.
pub(crate) fn existing(host: &Host) -> Vec<PathBuf> {
    let paths = |cache: &Cache| {
        let folder = cache.folder(host);
        cache.parts(&folder).into_iter().map(move |(part, _)| folder.iter().chain(&part).collect())
    };
    CACHES.iter().flat_map(paths).collect()
}

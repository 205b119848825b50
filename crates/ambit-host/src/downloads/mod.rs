//! Where tools keep what they download, and which of that a workspace may see: what is public, what the user's version of
//! its files names, and what that depends on.

mod cargo;
mod java;
mod manifests;
mod node;
mod others;
mod project;
mod python;

use std::path::{Path, PathBuf};

use self::Fill::{Copied, InPlace, Link};
use self::Share::{Gathered, Granted, Whole};
pub use self::cargo::locked_crates;
pub use self::manifests::{Manifest, Manifests};
use self::project::Project;
pub use self::project::files_beneath;
use crate::host::Host;
use crate::loader::read_start;
use crate::projects::Projects;

/// How a part of the user's cache appears in the workspace's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// As links to the entries that lie this many folders down, and to the files above those.
    Link(u32),
    /// As a copy, because the tool changes it in place.
    Copied,
    /// Not at all, because the tool reads the user's folder.
    InPlace,
}

/// Picks entries, at any depth, from a part of a cache.
type Pick = fn(&Project<'_>, &Path) -> Vec<PathBuf>;

/// How much of a part commands can read.
#[derive(Clone, Copy)]
enum Share {
    /// All, since it holds no project's packages.
    Whole,
    /// A few entries, which `$TOOLCHAINS` names. They are picked when a run starts.
    Granted(Pick),
    /// Many entries, which are picked before the first command and linked into the [`gathered`] folder.
    Gathered(Pick),
}

/// A file or a folder in one of the user's caches.
pub struct Part {
    /// From the top of that cache.
    pub path: PathBuf,
    /// How it appears in the workspace's own.
    pub fill: Fill,
    share: Share,
}

impl Part {
    /// Whether commands read it in the [`gathered`] folder, and not where it is.
    pub fn is_gathered(&self) -> bool {
        matches!(self.share, Gathered(_))
    }
}

/// A depth that no cache reaches, so that only files are linked.
const FILES: Fill = Link(u32::MAX);

/// One tool's cache.
pub struct Cache {
    /// Its folder in `$CACHE`, to which the `workspace` policy points the tool.
    pub own: &'static str,
    /// The files by which a workspace shows that it uses the tool, and which name its packages.
    pub markers: &'static [&'static str],
    /// The variable that moves the user's folder, and its usual place: under `~`, or else among the user's caches.
    place: (&'static str, &'static str),
    /// The folder whose entries change when the user downloads something.
    pub watched: &'static str,
    /// The parts that hold downloads. A name may end in `*`. The rest of the folder stays out of reach, since it can
    /// hold tokens, browser profiles and other projects' changes.
    parts: &'static [(&'static str, Fill, Share)],
}

const fn cache(
    own: &'static str,
    markers: &'static [&'static str],
    place: (&'static str, &'static str),
    watched: &'static str,
    parts: &'static [(&'static str, Fill, Share)],
) -> Cache {
    Cache { own, markers, place, watched, parts }
}

const NODE: &[&str] = &["package.json"];
const NPM: &[&str] = &["package.json", "package-lock.json", "npm-shrinkwrap.json"];
const PNPM: &[&str] = &["pnpm-lock.yaml"];
const PYTHON: &[&str] = &["pyproject.toml", "requirements.txt", "setup.py"];
const UV: &[&str] = &[
    "uv.lock",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements.txt",
    "requirements.in",
    "requirements-dev.txt",
    "requirements-test.txt",
    "dev-requirements.txt",
];
const BROWSER_TESTS: &[&str] = &["package.json", "pyproject.toml", "requirements.txt", "pom.xml"];
const GRADLE: &[&str] = &[
    "gradlew",
    "build.gradle",
    "build.gradle.kts",
    "settings.gradle",
    "settings.gradle.kts",
    "gradle/libs.versions.toml",
    "gradle.lockfile",
];
const HOOKS: &[&str] = &[".pre-commit-config.yaml"];

/// The caches of the user's that a workspace can use.
#[rustfmt::skip]
pub const CACHES: &[Cache] = &[
    cache("cargo", &["Cargo.toml", "Cargo.lock"], ("CARGO_HOME", "~/.cargo"), "registry/cache", &[
        ("registry/cache", FILES, Granted(cargo::crates)), ("registry/src", InPlace, Granted(cargo::crates)),
        ("registry/index", FILES, Granted(cargo::indexes)),
        ("git/db", Link(0), Granted(cargo::repositories)), ("git/checkouts", Link(1), Granted(cargo::repositories))]),
    cache("npm", NPM, ("npm_config_cache", "~/.npm"), "_cacache",
        &[("_cacache", FILES, Gathered(node::npm)), ("_npx", Link(1), Granted(node::npx))]),
    // pnpm's store holds every project's packages, and it cannot be divided, since one database is its index.
    cache("pnpm-home", PNPM, ("PNPM_HOME", PNPM_HOME), ".tools", &[(".tools", Link(2), Whole)]),
    cache("pnpm", PNPM, ("", "pnpm"), "",
        &[("metadata*", FILES, Gathered(node::pnpm_metadata)), ("lockfile-verified.jsonl", Copied, Whole)]),
    cache("yarn", &["yarn.lock"], ("YARN_CACHE_FOLDER", "yarn"), "", &[("v6", Link(1), Gathered(node::yarn))]),
    cache("yarn-berry", &["yarn.lock"], ("YARN_GLOBAL_FOLDER", "~/.yarn/berry"), "", &[("cache", FILES, Gathered(node::yarn_berry))]),
    cache("node/corepack", NODE, ("COREPACK_HOME", "node/corepack"), "v1", &[("v1", Link(2), Whole), ("lastKnownGood.json", Copied, Whole)]),
    cache("node-gyp", NODE, ("", "node-gyp"), "", &[("", Link(1), Whole)]),
    cache("electron", NODE, ("electron_config_cache", "electron"), "", &[("", Link(1), Whole)]),
    cache("prisma", NODE, ("", "prisma"), "master", &[("master", Link(1), Whole)]),
    cache("Cypress", NODE, ("CYPRESS_CACHE_FOLDER", "Cypress"), "", &[("", Link(2), Whole)]),
    cache("ms-playwright", BROWSER_TESTS, ("PLAYWRIGHT_BROWSERS_PATH", "ms-playwright"), "",
        &[("chromium*", Link(0), Whole), ("firefox*", Link(0), Whole), ("webkit*", Link(0), Whole), ("ffmpeg*", Link(0), Whole)]),
    // pip's cache of responses does not say which package each is for, and is of no use offline.
    cache("pip", PYTHON, ("PIP_CACHE_DIR", "pip"), "", &[("wheels", FILES, Gathered(python::wheels))]),
    cache("uv", UV, ("UV_CACHE_DIR", "uv"), "", &[("archive-v*", FILES, Gathered(python::uv_archives)),
        ("wheels-v*", FILES, Gathered(python::uv_records)), ("simple-v*", FILES, Gathered(python::uv_records))]),
    cache("pypoetry", &["pyproject.toml", "poetry.lock"], ("POETRY_CACHE_DIR", "pypoetry"), "",
        &[("virtualenvs", Link(0), Granted(python::environments)), ("artifacts", FILES, Gathered(python::wheels))]),
    cache("pipenv", &["Pipfile"], ("", "~/.local/share/virtualenvs"), "", &[("", InPlace, Granted(python::environments))]),
    cache("hatch", &["pyproject.toml"], ("", "~/.local/share/hatch/env"), "", &[("virtual", InPlace, Granted(python::hatch_environments))]),
    // The database gives each hook's environment by its real path.
    cache("pre-commit", HOOKS, ("PRE_COMMIT_HOME", "pre-commit"), "", &[("db.db", Copied, Whole), ("", Link(0), Granted(python::hooks))]),
    cache("go-mod", &["go.sum", "go.mod"], ("GOMODCACHE", "~/go/pkg/mod"), "cache/download", &[("cache/download", FILES, Gathered(others::go))]),
    cache("maven/.m2", &["pom.xml", ".mvn/extensions.xml"], ("", "~/.m2"), "repository",
        &[("repository", FILES, Gathered(java::maven)), ("toolchains.xml", Link(0), Whole)]),
    cache("gradle", GRADLE, ("GRADLE_USER_HOME", "~/.gradle"), "wrapper/dists", &[("wrapper/dists", Link(3), Whole), ("jdks", Link(1), Whole)]),
    cache("gradle-shared", GRADLE, ("GRADLE_USER_HOME", "~/.gradle"), "caches/modules-2/files-2.1",
        &[("caches/modules-2", Link(0), Gathered(java::gradle))]),
    cache("nuget", &["obj/project.assets.json"], ("", "~/.nuget"), "", &[("packages", InPlace, Granted(others::nuget))]),
    cache("pub", &["pubspec.lock"], ("", "~/.pub-cache"), "", &[("hosted", InPlace, Granted(others::dart))]),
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

    /// Whether the workspace's files decide what it may see of this cache.
    pub fn is_picked_from(&self) -> bool {
        self.parts.iter().any(|(.., share)| !matches!(share, Whole))
    }

    /// The parts that exist in the user's `folder`, as far as the workspace may see them.
    pub fn parts(&self, host: &Host, projects: &Projects, folder: &Path) -> Vec<Part> {
        if !folder.is_dir() || (self.own == "pre-commit" && names_a_password(&folder.join("db.db"))) {
            return Vec::new();
        }
        let (project, mut found) = (Project::new(host, projects, self.markers), Vec::new());
        for &(part, fill, share) in self.parts {
            let paths = match part.strip_suffix('*') {
                Some(start) => project::those(folder, |_, name| name.starts_with(start)),
                None => Some(folder.join(part)).filter(|path| path.exists()).into_iter().collect(),
            };
            let narrow =
                |path: PathBuf| if let Granted(pick) = share { pick(&project, &path) } else { vec![path] };
            let names = paths
                .into_iter()
                .flat_map(narrow)
                .filter_map(|path| Some(path.strip_prefix(folder).ok()?.into()));
            found.extend(names.map(|path| Part { path, fill, share }));
        }
        found
    }

    /// The files and folders that the workspace may see of a `part` of the user's `folder` that [`Part::is_gathered`].
    pub fn pick(&self, host: &Host, projects: &Projects, folder: &Path, part: &Part) -> Vec<PathBuf> {
        let Gathered(pick) = part.share else { return Vec::new() };
        pick(&Project::new(host, projects, self.markers), &folder.join(&part.path))
    }
}

/// The folder in which ambit gathers links to the downloads that the workspace may see. Commands can only read it.
pub fn gathered(cache: &Path) -> PathBuf {
    cache.with_file_name("downloads").join(cache.file_name().unwrap_or_default())
}

/// Whether a web address in `file` has a login. pre-commit records each hook's address as it was given.
fn names_a_password(file: &Path) -> bool {
    let bytes = read_start(file, 64 << 20).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut addresses = ["http://", "https://"].into_iter().flat_map(|scheme| text.split(scheme).skip(1));
    addresses.any(|rest| rest.split('/').next().is_some_and(|authority| authority.contains('@')))
}

/// What commands may read of every cache that the user has. `own` is `$CACHE`.
pub(crate) fn readable(host: &Host, own: &Path) -> Vec<PathBuf> {
    let projects = Projects::default();
    let paths = |cache: &Cache| {
        let folder = cache.folder(host);
        let place = |part: Part| {
            if part.is_gathered() { gathered(own) } else { folder.iter().chain(&part.path).collect() }
        };
        cache.parts(host, &projects, &folder).into_iter().map(place).collect::<Vec<_>>()
    };
    CACHES.iter().flat_map(paths).collect()
}

/// The entries of `folder` but for its downloads, if it is the home of a tool that keeps them beside its programs.
pub(crate) fn without_downloads(host: &Host, folder: &Path) -> Option<Vec<PathBuf>> {
    let is_home = |own| CACHES.iter().any(|cache| cache.own == own && cache.folder(host) == folder);
    let left_out: &[&str] = match () {
        () if is_home("cargo") || folder == host.home.join(".cargo") => &["registry", "git", ".global-cache"],
        () if is_home("pnpm-home") => &["store"],
        () => return None,
    };
    Some(project::those(folder, |_, name| !left_out.contains(&name)))
}

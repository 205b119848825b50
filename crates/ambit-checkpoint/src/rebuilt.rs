//! Tells which ignored folders a package manager or a build makes again. Checkpoints leave only those out.

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::path::Path;

use crate::stat::Stat;

/// Names that only tools use.
const NAMES: &str = "node_modules bower_components __pycache__ .venv .tox .nox .mypy_cache .pytest_cache \
    .ruff_cache .next .nuxt .svelte-kit .angular .turbo .parcel-cache .pnpm-store .gradle .dart_tool .zig-cache \
    zig-out .stack-work dist-newstyle elm-stuff DerivedData";

/// Names that people use too, each with the manifests that must lie beside it. `*` stands for any start.
const BESIDE: [(&str, &str); 9] = [
    ("target", "Cargo.toml pom.xml build.sbt project.clj"),
    (
        "build",
        "package.json pyproject.toml setup.py *.gradle *.gradle.kts CMakeLists.txt meson.build pubspec.yaml",
    ),
    ("dist", "package.json pyproject.toml setup.py"),
    ("vendor", "go.mod composer.json Gemfile Cargo.toml"),
    ("_build", "mix.exs dune-project rebar.config conf.py"),
    ("deps", "mix.exs"),
    ("obj", "*.csproj *.fsproj"),
    ("Pods", "Podfile"),
    (".build", "Package.swift"),
];

/// Files with which tools mark a folder of their own, whatever it is called.
const MARKERS: [&str; 4] = ["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt", "conda-meta"];

pub(crate) fn is_tools_name(name: &OsStr) -> bool {
    NAMES.split_whitespace().any(|known| name == known)
}

/// Whether the folder `name`, which lies in `parent` among `siblings`, holds dependencies or build output.
pub fn is_rebuilt(parent: BorrowedFd<'_>, name: &OsStr, siblings: &[OsString]) -> bool {
    let is_beside = |manifest: &str| {
        siblings.iter().any(|sibling| match manifest.strip_prefix('*') {
            Some(end) => sibling.as_encoded_bytes().ends_with(end.as_bytes()),
            None => sibling == manifest,
        })
    };
    is_tools_name(name)
        || BESIDE.iter().any(|(known, manifests)| name == *known && manifests.split(' ').any(is_beside))
        || MARKERS.iter().any(|marker| Stat::at(parent, Path::new(name).join(marker).as_os_str()).is_ok())
}

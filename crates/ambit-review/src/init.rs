//! A first policy for a workspace, with an add-on for each toolchain that it uses.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ambit_session::authority::files::REPOSITORY_POLICY;
use anyhow::Context;

/// An add-on, the files that call for it, a command that it serves, and the registry which that reaches.
const TOOLCHAINS: &[(&str, &[&str], &str, &str)] = &[
    ("rust", &["Cargo.toml"], "cargo fetch", "$CARGO_REGISTRY"),
    ("node", &["package.json"], "npm ci", "$NPM_REGISTRY"),
    (
        "python",
        &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"],
        "pip install pytest",
        "$PYPI_INDEX",
    ),
    ("go", &["go.mod", "go.work"], "go mod download", "$GO_PROXY"),
];

/// Writes the workspace's policy file, which must not exist yet.
pub fn write(workspace: &Path, text: &str) -> anyhow::Result<()> {
    let file = workspace.join(REPOSITORY_POLICY);
    let write = || {
        fs::create_dir_all(workspace.join(".ambit"))?;
        fs::File::create_new(&file)?.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

pub fn add_ons(text: &str) -> Vec<&'static str> {
    TOOLCHAINS.iter().map(|(name, ..)| *name).filter(|name| text.contains(&format!(", \"{name}\""))).collect()
}

/// The add-ons for the toolchains that a workspace uses.
pub fn add_ons_for(workspace: &Path) -> Vec<&'static str> {
    add_ons(&text(workspace))
}

pub fn text(workspace: &Path) -> String {
    let top = subfolders(workspace);
    let mut folders: Vec<PathBuf> = top.iter().flat_map(|folder| subfolders(folder)).collect();
    folders.extend(top.into_iter().chain([workspace.into()]));
    let is_used = |markers: &[&str]| {
        folders.iter().any(|folder| markers.iter().any(|name| folder.join(name).is_file()))
    };
    let used: Vec<_> = TOOLCHAINS.iter().filter(|(_, markers, ..)| is_used(markers)).collect();
    let add_ons: String = used.iter().map(|(name, ..)| format!(", \"{name}\"")).collect();
    let mut text = include_str!("init.toml").replace("\"workspace\"]", &format!("\"workspace\"{add_ons}]"));
    for (_, _, command, registry) in used {
        text += &format!(
            "\n[[test]]\nname = \"{command} reaches its registry and nothing else\"\ncommand = \"{command}\"\n\
             can = [\"connect {registry}\"]\ncannot = [\"connect example.com:443\", \"read ~/.ssh/id_ed25519\"]\n"
        );
    }
    text
}

/// The folders in `folder` that may hold a project of the user's own.
fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let is_own = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !name.starts_with('.')
            && !["node_modules", "target", "vendor", "venv"].contains(&name.as_str())
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter(is_own).map(|entry| entry.path()).collect()
}

//! Keeps a copy of each manifest and lock file as the user left it, which still counts once a command has changed the file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use ambit_host::{CACHES, Cache, Manifest, Manifests, Projects, real};
use ambit_log::OrLog;
use ambit_sandbox_common::sys::private_folder;

use crate::host::Host;
use crate::secrets::HiddenFiles;

/// The files of `projects` that pick packages from one of the user's caches.
pub(super) fn find(host: &Host, projects: &Projects) -> Vec<PathBuf> {
    let is_used = |cache: &&Cache| cache.is_picked_from() && cache.folder(host).is_dir();
    let mut names: Vec<_> = CACHES.iter().filter(is_used).flat_map(|cache| cache.markers).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().flat_map(|name| projects.files(host, name)).collect()
}

/// Whether no run has kept this workspace's files yet. It is true only once.
pub(super) fn is_first_time(host: &Host) -> bool {
    let folder = Manifests::new(host).folder();
    !folder.exists() && private_folder(&folder).or_log("make the folder for manifests").is_some()
}

/// Copies those of the `files` that the user has changed. A hidden one is left out, since no command can change it.
pub(super) fn keep(host: &Host, files: &[PathBuf], hidden: &HiddenFiles) {
    let manifests = Manifests::new(host);
    for manifest in
        files.iter().filter(|file| !hidden.contains(&real(file))).filter_map(|file| manifests.at(file))
    {
        if let Some(text) = manifests.new_text(&manifest) {
            store(&manifest, &text).or_log("keep a copy of a manifest");
        }
    }
}

fn store(Manifest { copy, changed, .. }: &Manifest, text: &str) -> io::Result<()> {
    private_folder(copy.parent().unwrap_or(copy))?;
    let draft = copy.with_extension(std::process::id().to_string());
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes()).and_then(|()| file.set_modified(*changed))?;
    fs::rename(draft, copy)
}

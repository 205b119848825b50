//! Picks the project's own wheels, environments and hooks from the caches of Python's tools.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use sha2::{Digest, Sha256};

use super::project::{Names, Project, entries, files_beneath, text_of, those};

/// What builds a project without being named in it: the default backend, and what backends ask for as they run.
const BUILD_TOOLS: &str = "setuptools wheel editables pip";

/// The package of a wheel, an archive or a `.dist-info` folder.
fn package_of(name: &str) -> &str {
    let mut versions =
        name.match_indices('-').filter(|(at, _)| name[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    versions.next().map_or("", |(at, _)| &name[..at])
}

/// The package and the path of each `.dist-info` folder in `folder`.
fn distributions(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let found = entries(folder).filter(|(_, name)| name.ends_with(".dist-info"));
    found.map(|(path, name)| (package_of(&name).to_owned(), path))
}

/// The packages that a workspace may see in the uv cache to which `part` belongs. Few projects list them all, so this
/// follows each wheel's requirements.
fn uv_names(project: &Project<'_>, part: &Path) -> Names {
    let inner = |folder: &Path| entries(folder).map(|(path, _)| path);
    let parts = |start| those(part.parent().unwrap_or(part), |_, name| name.starts_with(start));
    let archives: Vec<PathBuf> = parts("archive-v").iter().flat_map(|folder| inner(folder)).collect();
    let mut names = project.all_names();
    names.add(BUILD_TOOLS);

    // The programs that the user has run with `uvx` or installed belong to no project, so only the public ones count.
    let indexes = parts("wheels-v");
    let public = indexes.iter().flat_map(|wheels| entries(&wheels.join("pypi")));
    let public = Names::of(&public.map(|(_, name)| name + " ").collect::<String>());
    let tools = project.host.folder("XDG_DATA_HOME", ".local/share").join("uv/tools");
    let environments = archives.iter().cloned().chain(inner(&tools));
    let libraries = environments.flat_map(|environment| inner(&environment.join("lib")));
    for (package, _) in libraries.flat_map(|python| distributions(&python.join("site-packages"))) {
        if public.has(&package) {
            names.add(&package);
        }
    }

    let mut wheels: Vec<_> = archives.iter().flat_map(|wheel| distributions(wheel)).collect();
    loop {
        let named: Vec<_> = wheels.extract_if(.., |(package, _)| names.has(package)).collect();
        if named.is_empty() {
            return names;
        }
        for metadata in named.iter().map(|(_, folder)| text_of(&folder.join("METADATA"))) {
            let headers = metadata.lines().take_while(|line| !line.is_empty());
            let required =
                headers.filter_map(|line| line.strip_prefix("Requires-Dist:")?.split([';', '[']).next());
            required.for_each(|requirement| names.add(requirement));
        }
    }
}

/// The folders that hold a wheel or an archive of one of the project's packages.
pub(super) fn wheels(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let is_picked =
        |file: &&PathBuf| project.names(package_of(&file.file_name().unwrap_or_default().to_string_lossy()));
    files_beneath(part).iter().filter(is_picked).filter_map(|file| file.parent().map(PathBuf::from)).collect()
}

/// uv unpacks each wheel in a folder with a random name.
pub(super) fn uv_archives(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let names = uv_names(project, part);
    those(part, |wheel, _| distributions(wheel).any(|(package, _)| names.has(&package)))
}

/// What uv knows of each package: `pypi/NAME` for the default index, and `KIND/HASH/NAME` for any other source.
pub(super) fn uv_records(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let others = entries(part).filter(|(_, kind)| kind != "pypi").flat_map(|(kind, _)| entries(&kind));
    let names = std::cell::LazyCell::new(|| uv_names(project, part));
    let own =
        others.flat_map(|(source, _)| those(&source, |_, name| names.has(name.trim_end_matches(".rkyv"))));
    own.chain([part.join("pypi")]).collect()
}

/// Poetry and Hatch name an environment with a hash of the project's folder, and Pipenv with one of its `Pipfile`.
fn environment_hashes(project: &Project<'_>) -> Vec<String> {
    let hash = |file: PathBuf| {
        let path = if file.ends_with("Pipfile") { &file } else { file.parent().unwrap_or(&file) };
        BASE64_URL_SAFE.encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..6])
    };
    project.files().into_iter().map(hash).collect()
}

/// The project's environments in a folder of Poetry's or Pipenv's.
pub(super) fn environments(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let hashes = std::cell::LazyCell::new(|| environment_hashes(project));
    those(part, |_, name| name == "envs.toml" || hashes.iter().any(|hash| name.contains(&format!("-{hash}"))))
}

/// Hatch keeps them in `NAME/HASH`.
pub(super) fn hatch_environments(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let hashes = std::cell::LazyCell::new(|| environment_hashes(project));
    entries(part)
        .flat_map(|(named, _)| those(&named, |_, name| hashes.iter().any(|hash| hash == name)))
        .collect()
}

/// The clones of the repositories that pre-commit's config names. Each has a row in its database, whose fields lie side
/// by side: the address with any further dependencies, the revision and the clone's path.
pub(super) fn hooks(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    // Commands can read the database, so only the config that they cannot write counts.
    let (database, config) = (text_of(&part.join("db.db")), project.top_text());
    let words: Vec<&str> = config.split(|c: char| c.is_whitespace() || ",[]{}\"'".contains(c)).collect();
    let words: Vec<&str> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let values =
        |key: &str| words.windows(2).filter(|pair| pair[0] == key).map(|pair| pair[1]).collect::<Vec<_>>();
    let (addresses, mut revisions) = (values("repo:"), values("rev:"));
    // This is the revision of a hook that the config defines itself.
    revisions.push("1");
    let is_own = |row: &str| {
        let is_listed = |more: &str| more.split(',').all(|package| config.contains(package));
        revisions.iter().filter_map(|revision| row.strip_suffix(revision)).any(|repository| {
            let mut rests = addresses.iter().filter_map(|address| Some(repository.rsplit_once(address)?.1));
            rests.any(|rest| rest.is_empty() || rest.strip_prefix(':').is_some_and(is_listed))
        })
    };
    // The database has each path as it was spelled then, which need not be how it is now.
    let rows = |name: &str| {
        let starts =
            database.match_indices(&format!("/{name}")).map(|(at, _)| &database[..at]).collect::<Vec<_>>();
        let lines = starts.into_iter().filter_map(|start| start.rsplit(char::is_control).next());
        lines.flat_map(|line| line.match_indices('/').map(move |(at, _)| &line[..at])).collect::<Vec<_>>()
    };
    those(part, |_, name| name.starts_with("repo") && rows(name).into_iter().any(is_own))
}

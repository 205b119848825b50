//! Picks from the caches of Maven and Gradle the public artifacts, and those that the project needs.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::project::{Project, entries, files_beneath, text_of, those};

/// The groups of the plugins that Maven runs without being told to.
const MAVENS_OWN: [&str; 2] = ["org/apache/maven", "org/codehaus"];
/// Words in the names of open-source licences, in lower case.
const OPEN_LICENCES: [&str; 9] = ["apache", "mit", "bsd", "public", "gpl", "lgpl", "epl", "cddl", "edl"];
/// The most parents through which a POM can inherit its licence.
const MAX_PARENTS: usize = 8;

/// The files of each artifact, by the path `GROUP/NAME`.
type Artifacts = BTreeMap<PathBuf, Vec<PathBuf>>;

fn poms(files: &[PathBuf]) -> impl Iterator<Item = String> {
    files.iter().filter(|file| file.extension().is_some_and(|end| end == "pom")).map(|pom| text_of(pom))
}

/// Takes out the artifacts that the project names. Neither tool needs a lock file, so this follows the names from one POM
/// to the next.
fn take_needed(project: &Project<'_>, artifacts: &mut Artifacts) -> Artifacts {
    let (mut names, mut needed) = (project.all_names(), Artifacts::new());
    loop {
        let is_named = |artifact: &Path| {
            let (group, name) =
                (artifact.parent().unwrap_or(artifact), artifact.file_name().unwrap_or_default());
            // Scala's version is part of a name, and POMs give it by a property. A plugin of Gradle's is named by its group.
            let name = name.to_string_lossy();
            let is_named = names.has(&name)
                || name.rfind('_').is_some_and(|at| names.has(&name[..=at]))
                || name.ends_with(".gradle.plugin");
            is_named && names.has(&group.to_string_lossy())
                || MAVENS_OWN.iter().any(|own| group.starts_with(own))
        };
        let named: Artifacts = artifacts.extract_if(.., |artifact, _| is_named(artifact)).collect();
        if named.is_empty() {
            return needed;
        }
        named.values().flat_map(|files| poms(files)).for_each(|pom| names.add(&pom));
        needed.extend(named);
    }
}

/// Maven notes where each download came from.
pub(super) fn maven(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let (mut artifacts, mut lists) = (Artifacts::new(), Vec::new());
    for file in files_beneath(part) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_list = name.starts_with("maven-metadata") || name.starts_with("resolver-status");
        match file.ancestors().nth(2).and_then(|artifact| artifact.strip_prefix(part).ok()) {
            // The lists of versions and of plugins lie at several depths, and go with what is picked beneath them.
            _ if is_list => lists.push(file),
            Some(artifact) => artifacts.entry(artifact.into()).or_default().push(file),
            None => {}
        }
    }
    let mut picked: Vec<PathBuf> = take_needed(project, &mut artifacts).into_values().flatten().collect();
    let notes = artifacts.values().flatten().filter(|file| file.ends_with("_remote.repositories"));
    let public = notes.filter(|note| text_of(note).contains(">central="));
    picked.extend(public.filter_map(|note| note.parent().map(PathBuf::from)));
    let folders: HashSet<&Path> = picked.iter().flat_map(|path| path.ancestors()).collect();
    lists.retain(|list| list.parent().is_some_and(|folder| folders.contains(folder)));
    picked.extend(lists);
    picked
}

/// Gradle has a folder for the files of each artifact, another for what it has parsed of them, and indexes that hold only
/// names. Its plugins add dependencies that no file names, so all that is open source counts as public.
pub(super) fn gradle(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let store = part.join("files-2.1");
    let of_group = |(folder, group): (PathBuf, String)| {
        entries(&folder).map(move |(folder, name)| (Path::new(&group).join(name), files_beneath(&folder)))
    };
    let mut artifacts: Artifacts = entries(&store).flat_map(of_group).collect();
    let mut picked: Vec<PathBuf> =
        artifacts.keys().filter(|artifact| is_open_source(artifact, &artifacts)).cloned().collect();
    picked.extend(take_needed(project, &mut artifacts).into_keys());

    let metadata = those(part, |_, name| name.starts_with("metadata-"));
    let folders = metadata.iter().map(|folder| folder.join("descriptors")).chain([store]);
    let own = folders.flat_map(|folder| picked.iter().map(move |artifact| folder.join(artifact)));
    let indexes = metadata.iter().flat_map(|folder| those(folder, |_, name| name.starts_with("module-")));
    own.filter(|folder| folder.exists()).chain(indexes).collect()
}

/// The text in the first element with this name.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0.trim())
}

/// Whether the artifact's POM has an open-source licence. Private code often has a framework's POM for its parent, so only
/// a parent from the same organization passes its licence on.
fn is_open_source(artifact: &Path, artifacts: &Artifacts) -> bool {
    let owner = |artifact: &Path| artifact.to_string_lossy().split(['.', '/']).take(2).collect::<String>();
    let mut next = artifact.to_owned();
    for _ in 0..=MAX_PARENTS {
        let Some(pom) = artifacts.get(&next).and_then(|files| poms(files).next()) else { return false };
        if let Some(licences) = element(&pom, "licenses") {
            let name = element(licences, "name").unwrap_or_default().to_lowercase();
            return name.split(|c: char| !c.is_alphabetic()).any(|word| OPEN_LICENCES.contains(&word));
        }
        let named =
            |parent| Some(Path::new(element(parent, "groupId")?).join(element(parent, "artifactId")?));
        match element(&pom, "parent").and_then(named) {
            Some(parent) if owner(&parent) == owner(artifact) => next = parent,
            _ => return false,
        }
    }
    false
}

//! Picks the public packages, and those that the project names, for Go, Maven, NuGet and pub.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::project::{Names, Project, entries, files_beneath, text_of, those};

/// The groups of the plugins that Maven runs without being told to.
const MAVENS_OWN: [&str; 2] = ["org/apache/maven", "org/codehaus"];

/// All of a part whose packages cannot be told apart, but only for a project that uses its tool.
pub(super) fn if_used(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    if project.files().is_empty() { Vec::new() } else { vec![part.into()] }
}

/// Go looks up only public modules in its checksum database, and keeps each answer.
pub(super) fn go(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let (sums, mut public) = (part.join("sumdb"), HashSet::new());
    for lookups in entries(&sums).map(|(database, _)| database.join("lookup")) {
        let module =
            |file: &PathBuf| Some(file.strip_prefix(&lookups).ok()?.to_str()?.split_once('@')?.0.to_owned());
        public.extend(files_beneath(&lookups).iter().filter_map(module));
    }
    let is_picked = |file: &PathBuf| {
        let module = file.strip_prefix(part).ok().and_then(|name| Some(name.to_str()?.split_once("/@v/")?.0));
        // A capital letter is stored as `!` and the small one.
        let is_wanted = |module: &str| public.contains(module) || project.names(&module.replace('!', ""));
        file.starts_with(&sums) || module.is_some_and(is_wanted)
    };
    files_beneath(part).into_iter().filter(is_picked).collect()
}

/// Maven has no lock file, so this follows the names from one POM to the next. It notes where each download came from.
pub(super) fn maven(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let mut artifacts: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    let (mut picked, mut lists) = (Vec::new(), Vec::new());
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
    let mut names = Names::of(project.text());
    loop {
        let is_named = |artifact: &Path| {
            let (group, name) =
                (artifact.parent().unwrap_or(artifact), artifact.file_name().unwrap_or_default());
            // Scala's version is part of a name, and POMs give it by a property.
            let name = name.to_string_lossy();
            let is_named = names.has(&name) || name.rfind('_').is_some_and(|at| names.has(&name[..=at]));
            is_named && names.has(&group.to_string_lossy())
                || MAVENS_OWN.iter().any(|own| group.starts_with(own))
        };
        let named: Vec<PathBuf> =
            artifacts.extract_if(.., |artifact, _| is_named(artifact)).flat_map(|it| it.1).collect();
        if named.is_empty() {
            break;
        }
        let poms = named.iter().filter(|file| file.extension().is_some_and(|end| end == "pom"));
        poms.for_each(|pom| names.add(&text_of(pom)));
        picked.extend(named);
    }
    let notes = artifacts.values().flatten().filter(|file| file.ends_with("_remote.repositories"));
    let public = notes.filter(|note| text_of(note).contains(">central="));
    picked.extend(public.filter_map(|note| note.parent().map(PathBuf::from)));
    let folders: HashSet<&Path> = picked.iter().flat_map(|path| path.ancestors()).collect();
    lists.retain(|list| list.parent().is_some_and(|folder| folders.contains(folder)));
    picked.extend(lists);
    picked
}

/// A restored project lists every package that it needs as a key, such as `"Name/1.0.0"`.
pub(super) fn nuget(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let names = std::cell::LazyCell::new(|| Names::of(&project.text().replace('/', " ")));
    those(part, |_, name| names.has(name))
}

/// pub has a folder for each registry.
pub(super) fn dart(project: &Project<'_>, part: &Path) -> Vec<PathBuf> {
    let pick = |(registry, host): (PathBuf, String)| match host == "pub.dev" {
        true => vec![registry],
        false => those(&registry, |_, name| project.names(name.split('-').next().unwrap_or(name))),
    };
    entries(part).flat_map(pick).collect()
}

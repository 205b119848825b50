//! Picks the public packages, and those that the project names, for Go, NuGet and pub.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::project::{Names, Project, entries, files_beneath, those};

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

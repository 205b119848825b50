//! What commands have used, in a size that does not grow with their number of files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// How many entries a list keeps. Past that, folders stand for their files.
pub const MAX_PATHS: usize = 500;
/// How many entries may gather before that is done, which takes a sort.
const MAX_GATHERED: usize = 20_000;

/// What the commands of a sandbox have done to files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct FileUsage {
    /// The reads that are neither masked nor private.
    pub reads: Paths,
    pub masked: Paths,
    pub private: Paths,
    pub programs: Paths,
    pub refused_reads: Paths,
    pub refused_writes: Paths,
    pub added: Paths,
    pub updated: Paths,
    pub deleted: Paths,
    /// The files and folders that were written to, without a change that those lists would show.
    pub touched: Paths,
    /// Why the lists may lack something.
    pub gaps: BTreeSet<String>,
}

impl FileUsage {
    fn lists(&mut self) -> [&mut Paths; 10] {
        let Self {
            reads,
            masked,
            private,
            programs,
            refused_reads,
            refused_writes,
            added,
            updated,
            deleted,
            touched,
            gaps: _,
        } = self;
        [reads, masked, private, programs, refused_reads, refused_writes, added, updated, deleted, touched]
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, mut other: Self) {
        for (own, theirs) in self.lists().into_iter().zip(other.lists()) {
            std::mem::take(&mut theirs.0).into_iter().for_each(|(path, files)| own.add(path, files));
        }
        self.gaps.append(&mut other.gaps);
    }

    /// Takes all that has gathered, with no list longer than [`MAX_PATHS`].
    #[must_use]
    pub fn take(&mut self) -> Self {
        self.lists().into_iter().for_each(Paths::summarise);
        std::mem::take(self)
    }
}

/// A set of paths. A folder with a number stands for that many paths beneath it, and may count one more than once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Paths(BTreeMap<String, Option<u64>>);

impl Paths {
    /// Adds one path.
    pub fn insert(&mut self, path: &Path) {
        self.add(path.to_string_lossy().into(), None);
    }

    /// Each path, with its number if it stands for others.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        self.0.iter().map(|(path, files)| (path.as_str(), *files))
    }

    fn add(&mut self, path: String, files: Option<u64>) {
        let is_summary = |folder: &&str| matches!(self.0.get(*folder), Some(Some(_)));
        let summary = folders_above(&path).find(is_summary).map(String::from);
        match summary {
            Some(folder) => self.count(folder, Some(files.unwrap_or(1))),
            None => self.count(path, files),
        }
        if self.0.len() > MAX_GATHERED {
            self.summarise();
        }
    }

    fn count(&mut self, path: String, files: Option<u64>) {
        let known = self.0.entry(path).or_default();
        *known = files.map(|files| files + known.unwrap_or(0)).or(*known);
    }

    /// Replaces the folders with the most entries first, so that a lone file keeps its name for as long as possible.
    fn summarise(&mut self) {
        if self.0.len() <= MAX_PATHS {
            return;
        }
        let mut nodes = BTreeSet::new();
        let mut children = BTreeMap::<&str, usize>::new();
        for path in self.0.keys() {
            let mut node = path.as_str();
            for folder in
                folders_above(path).take_while(|folder| nodes.insert(std::mem::replace(&mut node, folder)))
            {
                *children.entry(folder).or_default() += 1;
            }
        }
        // Folders as high as `/home/user` say next to nothing, so they come last.
        let rank = |(folder, children): (&str, usize)| {
            let depth = Path::new(folder).iter().count();
            (std::cmp::Reverse((depth.min(4), children, depth)), folder.to_owned())
        };
        for (_, folder) in children.into_iter().map(rank).collect::<BTreeSet<_>>() {
            if self.0.len() <= MAX_PATHS {
                break;
            }
            // `0` is the character after `/`.
            let top = folder.trim_end_matches('/');
            let beneath = self.0.extract_if(format!("{top}/")..format!("{top}0"), |_, _| true);
            let files: u64 = beneath.map(|(_, files)| files.unwrap_or(1)).sum();
            if files > 0 {
                self.count(folder, Some(files));
            }
        }
    }
}

/// The nearest comes first.
fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').filter(|_| path.len() > 1).map(|(at, _)| &path[..at.max(1)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_keeps_its_lone_files_and_its_total() {
        let mut usage = FileUsage::default();
        usage.reads.insert(Path::new("/home/a/data/payroll.csv"));
        for n in 0..50_000 {
            usage.reads.insert(Path::new(&format!("/home/a/work/deps/p{}/{n}.js", n / 10)));
        }
        let taken = usage.take();
        let expected = [("/home/a/data/payroll.csv", None), ("/home/a/work/deps", Some(50_000))];
        assert_eq!(taken.reads.iter().collect::<Vec<_>>(), expected);
    }
}

//! Which versions of files some commits, or their ancestors, hold.
//!
//! Commands can write the object database, so each object is checked against its id. Only the tips are trusted.

use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet, VecDeque};

use crate::index::object_ids;
use crate::tree::{TREE, TreeEntry};

/// New commits nearly always build on the first of the earlier tips, so the others are read only after this many.
const FEW_COMMITS: usize = 16;
/// A commit whose tree passes one of these limits counts as unread.
const MAX_PATH_BYTES: usize = 4096;
const MAX_ENTRIES: usize = 50_000;

/// A version of a file, as a tree lists it.
pub struct Wanted<'a> {
    /// From the top of the work tree.
    pub path: &'a [u8],
    /// The ids that its content may have.
    pub ids: &'a [String],
    /// Whether its mode is 100755.
    pub is_executable: bool,
}

/// What some commits have added to a history.
#[derive(Default)]
pub struct Added {
    /// The path and the blob id of each version that they may have brought.
    pub versions: BTreeSet<(Vec<u8>, String)>,
    /// The commits that could not be read whole, and so may hold anything.
    pub unread: BTreeSet<String>,
}

/// A commit, or a tag, whose one parent is its target.
#[derive(Default)]
struct Commit {
    tree: Option<String>,
    parents: Vec<String>,
    time: Option<u64>,
}

/// A repository's objects, through a function that gives the type and the content of one.
pub struct Objects<R>(pub R);

impl<R: FnMut(&str) -> Option<(String, Vec<u8>)>> Objects<R> {
    /// Searches breadth first, so that the tips of all branches come before old history. For a commit that must not
    /// count, `instead` gives those that take the place of it and its ancestors.
    pub fn holds<'a>(
        &mut self,
        tips: &[String],
        wanted: &Wanted<'_>,
        instead: impl Fn(&str) -> Option<&'a [String]>,
    ) -> bool {
        let names: Vec<&[u8]> = wanted.path.split(|byte| *byte == b'/').collect();
        let mode = if wanted.is_executable { 0o100_755 } else { 0o100_644 };
        let (mut waiting, mut seen) = (VecDeque::from(tips.to_vec()), HashSet::new());
        while let Some(id) = waiting.pop_front() {
            if !seen.insert((0, id.clone())) {
                continue;
            }
            let replaced = instead(&id).map(|others| Commit { parents: others.into(), ..Commit::default() });
            let Commit { tree: mut next, parents, .. } =
                replaced.or_else(|| self.commit(&id)).unwrap_or_default();
            waiting.extend(parents);
            for (depth, name) in (1..).zip(&names) {
                let Some(tree) = next.take().filter(|tree| seen.insert((depth, tree.clone()))) else { break };
                let content = self.tree(&tree).unwrap_or_default();
                let entries = TreeEntry::all(&tree, &content).unwrap_or_default();
                let Some(entry) = entries.iter().find(|entry| entry.name == *name) else { break };
                if depth == names.len() && entry.mode == mode && wanted.ids.contains(&entry.id()) {
                    return true;
                }
                next = (entry.mode == TREE).then(|| entry.id());
            }
        }
        false
    }

    /// What the history of `after` has at the paths that `matter`, and that of `before` lacks. It may list more than
    /// that, and never less.
    pub fn added(&mut self, before: &[String], after: &[String], matters: impl Fn(&[u8]) -> bool) -> Added {
        let base = before.first().and_then(|id| self.commit(id)?.tree);
        let (mut added, mut done) = (Added::default(), HashSet::new());
        for (id, commit) in self.new_commits(before, after) {
            let mut compare = |tree| self.compare(tree, base.clone(), &mut done, &matters);
            match commit.and_then(|commit| commit.tree.map_or(Some(Vec::new()), &mut compare)) {
                Some(versions) if added.versions.len() < MAX_ENTRIES => added.versions.extend(versions),
                _ => drop(added.unread.insert(id)),
            }
        }
        added
    }

    /// The history of `after`, without commits that are shown to be in that of `before`. Their times only say how far
    /// back to look for that, so a false one hides nothing.
    fn new_commits(&mut self, before: &[String], after: &[String]) -> Vec<(String, Option<Commit>)> {
        let mut old: HashSet<String> = before.iter().cloned().collect();
        let (first, mut others) = before.split_at(before.len().min(1));
        let (mut unvisited, mut frontier) = (first.to_vec(), BinaryHeap::new());
        let (mut waiting, mut seen, mut new) = (VecDeque::from(after.to_vec()), HashSet::new(), Vec::new());
        while let Some(id) = waiting.pop_front() {
            if old.contains(&id) || !seen.insert(id.clone()) {
                continue;
            }
            if new.len() >= FEW_COMMITS {
                unvisited.extend_from_slice(std::mem::take(&mut others));
            }
            let commit = self.commit(&id);
            let time = commit.as_ref().and_then(|commit| commit.time).unwrap_or(u64::MAX);
            while !old.contains(&id) {
                let visited = unvisited.drain(..).filter_map(|id| self.commit(&id));
                frontier.extend(visited.map(|commit| (commit.time.unwrap_or(u64::MAX), commit.parents)));
                if frontier.peek().is_none_or(|(latest, _)| *latest < time) {
                    waiting.extend(commit.iter().flat_map(|commit| commit.parents.clone()));
                    new.push((id, commit));
                    break;
                }
                let parents = frontier.pop().into_iter().flat_map(|(_, parents)| parents);
                unvisited.extend(parents.filter(|parent| old.insert(parent.clone())));
            }
        }
        new.retain(|(id, _)| !old.contains(id));
        new
    }

    /// The files of the tree `top` that matter, and that `base` lacks. `done` has the trees, by path, that were compared
    /// for earlier commits.
    fn compare(
        &mut self,
        top: String,
        base: Option<String>,
        done: &mut HashSet<(Vec<u8>, String)>,
        matters: impl Fn(&[u8]) -> bool,
    ) -> Option<Vec<(Vec<u8>, String)>> {
        let (mut versions, mut visited, mut waiting) =
            (Vec::new(), Vec::new(), vec![((Vec::new(), top), base)]);
        while let Some((place, base)) = waiting.pop() {
            if done.contains(&place) {
                continue;
            }
            let (content, base) = (self.tree(&place.1)?, base.unwrap_or_default());
            let old = (!base.is_empty()).then(|| self.tree(&base)).flatten().unwrap_or_default();
            let old = TreeEntry::all(&base, &old).unwrap_or_default();
            // Where a name is listed twice, the first counts, as it does in a search.
            let old: HashMap<_, _> = old.iter().rev().map(|entry| (entry.name, entry)).collect();
            for entry in TreeEntry::all(&place.1, &content)? {
                let (path, old) = ([&place.0, entry.name].concat(), old.get(entry.name).copied());
                (path.len() < MAX_PATH_BYTES && waiting.len() + versions.len() < MAX_ENTRIES).then_some(())?;
                if old != Some(&entry) && entry.mode == TREE {
                    let old = old.filter(|old| old.mode == TREE).map(TreeEntry::id);
                    waiting.push((([&path[..], b"/"].concat(), entry.id()), old));
                } else if old != Some(&entry) && matters(&path) {
                    versions.push((path, entry.id()));
                }
            }
            visited.push(place);
        }
        done.extend(visited);
        Some(versions)
    }

    fn checked(&mut self, id: &str) -> Option<(String, Vec<u8>)> {
        self.0(id).filter(|(kind, content)| object_ids(kind, content).iter().any(|own| own == id))
    }

    fn tree(&mut self, id: &str) -> Option<Vec<u8>> {
        self.checked(id).filter(|(kind, _)| kind == "tree").map(|(_, content)| content)
    }

    /// An object of another type has no tree and no parents.
    fn commit(&mut self, id: &str) -> Option<Commit> {
        let ((kind, content), mut commit) = (self.checked(id)?, Commit::default());
        let text = String::from_utf8_lossy(if kind == "commit" || kind == "tag" { &content } else { &[] });
        for line in text.lines().take_while(|line| !line.is_empty()) {
            match line.split_once(' ') {
                Some(("parent" | "object", id)) => commit.parents.push(id.into()),
                Some(("tree", id)) => commit.tree = Some(id.into()),
                Some(("committer", who)) => {
                    commit.time = who.rsplit(' ').nth(1).and_then(|time| time.parse().ok())
                }
                _ => {}
            }
        }
        Some(commit)
    }
}

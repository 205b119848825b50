//! Works out what a worktree's changes make of the origin's files as they are now.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use similar::TextMerge;

use crate::files::{Found, Tree, Version, git_mode};
use crate::{Change, Result, Work, Worktree};

/// A larger file is not merged by its lines, since that could take minutes.
const MAX_MERGED_BYTES: usize = 4 << 20;

/// What an apply would do. Other applies to the same workspace wait until it is dropped.
pub struct Plan {
    /// The changes to the origin's files.
    pub changes: Vec<Change>,
    /// The files on which the two sides disagree.
    pub conflicts: Vec<Conflict>,
    /// The files that have conflict markers in `changes`.
    pub marked: Vec<PathBuf>,
    /// The worktree's own changes, which become its base.
    pub own: Vec<Change>,
    /// The paths among those that git ignores.
    pub ignored: HashSet<PathBuf>,
    _lock: File,
}

/// A file that cannot be merged.
pub struct Conflict {
    /// From the top of the tree.
    pub path: PathBuf,
    /// Why not, in words.
    pub cause: &'static str,
}

impl Conflict {
    /// Whether conflict markers can show it.
    pub fn is_in_lines(&self) -> bool {
        self.cause == SAME_LINES
    }
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "conflict: {}: {}", self.path.display(), self.cause)
    }
}

const SAME_LINES: &str = "both changed the same lines";

impl Worktree {
    /// Merges the changes of `work` with the origin. With `marks`, lines in conflict get markers.
    pub fn plan(&self, work: Work, marks: bool) -> Result<Plan> {
        let Work { changes: own, ignored, .. } = work;
        let lock = self.store.lock_origin(self.origin(), File::lock)?;
        let origin = Tree::open(self.origin())?;
        let deleted: HashSet<&Path> = own.iter().filter(|it| it.new.is_none()).map(|it| &*it.path).collect();
        let (mut changes, mut conflicts, mut marked) = (Vec::new(), Vec::new(), Vec::new());
        for Change { path, old: base, new: theirs } in &own {
            let found = origin.read(path)?;
            let is_in_the_way = match found {
                Found::Other => !is_emptied(&origin.root, path, &deleted),
                Found::Blocked => !path.ancestors().any(|above| deleted.contains(above)),
                Found::Nothing | Found::File(_) => false,
            };
            let ours = found.version();
            let merged = match (&ours, theirs) {
                (_, Some(_)) if is_in_the_way => Err("it is a file on one side and a folder on the other"),
                _ if ours == *theirs => continue,
                (None, _) if base.is_some() => Err("the worktree changed it, and it has been deleted here"),
                (None, _) => Ok((theirs.clone(), false)),
                (_, None) if ours == *base => Ok((None, false)),
                (_, None) => Err("the worktree deleted it, and it has been changed here"),
                (Some(ours), Some(theirs)) => {
                    merge(base.as_ref(), ours, theirs).map(|(it, marks)| (Some(it), marks))
                }
            };
            match merged {
                Err(cause) => conflicts.push(Conflict { path: path.clone(), cause }),
                Ok((_, true)) if !marks => conflicts.push(Conflict { path: path.clone(), cause: SAME_LINES }),
                Ok((new, has_markers)) if new != ours => {
                    marked.extend(has_markers.then(|| path.clone()));
                    changes.push(Change { path: path.clone(), old: ours, new });
                }
                Ok(_) => {}
            }
        }
        Ok(Plan { changes, conflicts, marked, own, ignored, _lock: lock })
    }
}

/// Whether `path` is a folder that holds nothing but files which are `deleted`.
fn is_emptied(root: &Path, path: &Path, deleted: &HashSet<&Path>) -> bool {
    let goes = |entry: std::fs::DirEntry| {
        let inner = path.join(entry.file_name());
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => deleted.iter().any(|file| file.starts_with(&inner)) && is_emptied(root, &inner, deleted),
            false => deleted.contains(&*inner),
        }
    };
    root.join(path).read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(goes)))
}

/// The merged file, and whether it has conflict markers.
fn merge(base: Option<&Version>, ours: &Version, theirs: &Version) -> Result<(Version, bool), &'static str> {
    if ours.is_link() || theirs.is_link() {
        return if base == Some(ours) {
            Ok((theirs.clone(), false))
        } else {
            Err("both changed this symlink")
        };
    }
    // The user's file keeps its permissions, but for an executable bit that the worktree changed.
    let mode = match git_mode(theirs.mode) {
        mode if base.is_some_and(|base| git_mode(base.mode) == mode) => ours.mode,
        0o100_755 => ours.mode | (ours.mode & 0o444) >> 2,
        _ => ours.mode & !0o111,
    };
    let old = base.map(|base| &base.content);
    let (content, has_markers) = match () {
        () if old == Some(&ours.content) => (theirs.content.clone(), false),
        () if old == Some(&theirs.content) || ours.content == theirs.content => (ours.content.clone(), false),
        () => {
            let texts = [base.map_or(Some(""), Version::text), ours.text(), theirs.text()];
            let [Some(base), Some(ours), Some(theirs)] =
                texts.map(|it| it.filter(|it| it.len() <= MAX_MERGED_BYTES))
            else {
                return Err("both changed it, and it is no UTF-8 text or over 4 MiB");
            };
            let (mut merged, mut content) = (TextMerge::from_lines(base, ours, theirs), Vec::new());
            merged.labels("base", "yours", "worktree").to_writer(&mut content).map_err(|_| SAME_LINES)?;
            (content, merged.is_conflicted())
        }
    };
    Ok((Version { mode, content }, has_markers))
}

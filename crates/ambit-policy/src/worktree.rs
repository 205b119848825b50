//! What a grant gains and loses when the workspace is a worktree, a thread's own copy of the user's workspace.
//!
//! The policy stays the user's own, so its review and its ceilings hold as they are. Only its variables differ.

use std::path::{Path, PathBuf};

use crate::path::names;
use crate::{Access, Clause, Grant, List, PathPattern, Segment, Source, Sourced};

const WALL: &str = "worktree";

/// How a worktree relates to the files around it. All paths are real.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Worktree {
    /// The user's workspace, and then each worktree between that and this one.
    pub origins: Vec<PathBuf>,
    /// The folder that holds all worktrees.
    pub place: PathBuf,
    /// The folder with the user's objects and refs, which may lie outside the workspace.
    pub repository: PathBuf,
    /// Each path outside that commands must read, after the path in the worktree that it stands in for.
    pub shared: Vec<(PathBuf, PathBuf)>,
}

impl Source {
    /// Whether this is the source of what a worktree adds to a grant. No approval lifts those denies.
    #[doc(hidden)]
    pub fn is_of_worktree(&self) -> bool {
        *self == source()
    }
}

fn source() -> Source {
    Source { file: WALL.into(), line: 1, column: 1 }
}

impl Worktree {
    /// Whether `path` belongs to a workspace or to the repository that this one stems from.
    pub fn is_in_origin(&self, path: &Path) -> bool {
        self.origins.iter().chain([&self.repository]).any(|origin| path.starts_with(origin))
    }

    /// Adapts one layer of a grant, which has been bound with `root` as its workspace.
    pub(crate) fn adapt(&self, grant: &mut Grant, root: &Path) {
        // A line that names the user's files by their absolute paths means their copies too.
        for origin in &self.origins {
            let fs = &mut grant.fs;
            for list in [&mut fs.read, &mut fs.write, &mut fs.deny, &mut fs.deny_write, &mut fs.mask] {
                repeat(list, origin, root);
            }
            repeat(&mut grant.private.paths, origin, root);
            repeat(&mut grant.record.reads, origin, root);
        }
        let may_read = |grant: &Grant, path: &Path| grant.check(Access::ReadMasked(path)).is_allowed();
        let readable: Vec<&PathBuf> = self.origins.iter().filter(|origin| may_read(grant, origin)).collect();
        let shared: Vec<_> = self.shared.iter().filter(|(own, _)| may_read(grant, &root.join(own))).collect();
        let sees_others = may_read(grant, &self.place);

        // What is denied in the worktree is denied in the originals that commands can reach. git's objects hold
        // no file to deny, and searching them would slow each start.
        let fs = &mut grant.fs;
        let linked = shared.iter().filter(|(own, _)| !own.ends_with(".git/objects"));
        let linked = linked.map(|(own, real)| (root.join(own), real));
        for (own, real) in linked.chain(readable.into_iter().map(|origin| (root.to_owned(), origin))) {
            repeat(&mut fs.deny, &own, real);
            repeat(&mut fs.mask, &own, real);
            repeat(&mut grant.private.paths, &own, real);
        }
        let entry = |path: &Path| Sourced { value: PathPattern::new(path, []), source: source() };
        let reals = || shared.iter().map(|(_, real)| entry(real));
        fs.read.clauses.push(Clause { include: reals().collect(), except: Vec::new() });
        let walled = self.origins.iter().chain([&self.repository, &self.place]);
        let include = walled.map(|path| entry(path)).chain(reals()).collect();
        fs.deny_write.clauses.push(Clause { include, except: vec![entry(root)] });
        if sees_others {
            let except = reals().chain([entry(root)]).collect();
            fs.deny.clauses.push(Clause { include: vec![entry(&self.place)], except });
        }
    }
}

/// Makes a list say of the paths beneath `to` what it says of those beneath `from`.
fn repeat(list: &mut List<PathPattern>, from: &Path, to: &Path) {
    let from: Vec<&[u8]> = names(from).collect();
    let moved = |pattern: &PathPattern| {
        Vec::from_iter(
            rests(pattern.segments(), &from).into_iter().map(|rest| PathPattern::new(to, rest.to_vec())),
        )
    };
    for clause in &mut list.clauses {
        let Clause { include, except } = clause.map(moved);
        clause.include.extend(include);
        clause.except.extend(except);
    }
}

/// Each tail of a pattern's `steps` that can remain once they have matched `path`. It is empty if they cover the path.
fn rests<'a>(steps: &'a [Segment], path: &[&[u8]]) -> Vec<&'a [Segment]> {
    let mut starts = vec![0];
    for name in path {
        let mut next = Vec::new();
        while let Some(at) = starts.pop() {
            match steps.get(at) {
                None => return vec![&[]],
                Some(Segment::Any) => {
                    next.push(at);
                    starts.push(at + 1);
                }
                Some(Segment::Name(glob)) => next.extend(glob.matches(name).then_some(at + 1)),
            }
        }
        next.sort_unstable();
        next.dedup();
        starts = next;
    }
    starts.into_iter().map(|at| &steps[at..]).collect()
}

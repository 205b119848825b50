//! The denies that hold in every folder that a policy grants, and not only in the workspace.
//!
//! These are `$SECRETS` and the relative patterns of the built-in policies.
//!
//! Whether a file holds a secret depends on its content, which this crate cannot read. So `$SECRETS` is bound
//! to patterns that end in a name which no policy can spell, and whoever has found a secret in a file asks the
//! evaluator about [`as_secret`] of it. An exception covers all beneath its path, so it lifts that deny too.

use std::path::{Path, PathBuf};

use crate::model::File;
use crate::{Clause, Glob, Grant, List, PathPattern, Segment, Sourced};

/// The last name in the patterns that `$SECRETS` is bound to.
pub const SECRET_NAME: &str = "$SECRETS";

/// The names that are taken to hold secrets where the file has not been looked at.
pub(crate) const DOTENV_NAMES: [&str; 2] = [".env", ".env.*"];

/// The path by which the evaluator knows the file at `path` when it holds a secret.
pub fn as_secret(path: &Path) -> PathBuf {
    path.join(SECRET_NAME)
}

/// A pattern of a [`Templates`] clause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Template {
    /// These steps, from the top of each tree.
    Relative(Vec<Segment>),
    /// The same pattern for every tree.
    Absolute(PathPattern),
}

/// The clauses that each further tree gets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Templates {
    pub deny: Vec<Clause<Template>>,
    pub mask: Vec<Clause<Template>>,
    pub deny_write: Vec<Clause<Template>>,
    /// Installed programs, caches and `$TMP`. A tree that holds one of these is guarded without it.
    pub exempt: Vec<PathBuf>,
    /// The tops of the writable trees that have got them.
    pub writable: Vec<PathBuf>,
}

impl Template {
    /// What `$SECRETS` stands for in a tree. A file that is granted by its own name lies in no tree.
    pub fn secrets() -> impl Iterator<Item = Self> {
        let name = |glob: &str| Segment::Name(Glob::new(glob));
        let by_name = DOTENV_NAMES.map(|dotenv| vec![Segment::Any, name(dotenv)]);
        by_name.into_iter().chain([vec![name("*"), Segment::Any, name(SECRET_NAME)]]).map(Self::Relative)
    }
}

impl PathPattern {
    /// Whether it is one that `$SECRETS` is bound to, and so covers no real path.
    #[doc(hidden)]
    pub fn is_for_secrets(&self) -> bool {
        self.segments().last().and_then(Segment::as_literal) == Some(SECRET_NAME)
    }
}

#[doc(hidden)]
impl Grant {
    /// Hides the secrets in `tree` as in the workspace. If it is `writable`, also protects what runs code later.
    pub fn guard_tree(&mut self, tree: &PathPattern, writable: bool) {
        let (top, fs) = (tree.split().0, &mut self.fs);
        fs.templates.writable.extend(writable.then(|| top.clone()));
        // The patterns for git's own files start above `.git`.
        let tree = &PathPattern::new(
            Path::new("/"),
            tree.segments().iter().take_while(|step| step.as_literal() != Some(".git")).cloned(),
        );
        let exempt = fs.templates.exempt.iter().filter(|path| **path != top && path.starts_with(&top));
        let exempt: Vec<PathPattern> = exempt.map(|path| PathPattern::new(path, [])).collect();
        let add = |list: &mut List<PathPattern>, templates: &[Clause<Template>]| {
            for template in templates {
                let mut clause = template.map(|pattern| match pattern {
                    Template::Relative(steps) => {
                        [PathPattern::new(Path::new("/"), tree.segments().iter().chain(steps).cloned())]
                    }
                    Template::Absolute(pattern) => [pattern.clone()],
                });
                if let Some(Sourced { source, .. }) = clause.include.first() {
                    let except =
                        |value: &PathPattern| Sourced { value: value.clone(), source: source.clone() };
                    clause.except.extend(exempt.iter().map(except));
                }
                list.clauses.push(clause);
            }
        };
        add(&mut fs.deny, &fs.templates.deny);
        add(&mut fs.mask, &fs.templates.mask);
        if writable {
            add(&mut fs.deny_write, &fs.templates.deny_write);
        }
        self.ceilings.iter_mut().for_each(|ceiling| ceiling.guard_tree(tree, writable));
    }

    /// The folders outside the workspace that it lets be written, by a policy's path or by an approval.
    pub fn writable_trees(&self) -> &[PathBuf] {
        &self.fs.templates.writable
    }

    /// Protects the repository at `root` as the workspace's own is. `settings` are the files that its git obeys.
    pub fn guard_repository(&mut self, root: &Path, settings: &[PathBuf]) {
        let fs = &mut self.fs;
        // A rule or an approval that lifts one of the built-in denies has added its exception only there.
        let lifted = fs.deny_write.clauses.iter().flat_map(|clause| &clause.except);
        let lifted: Vec<_> = lifted.filter(|entry| !File::is_built_in(&entry.source.file)).cloned().collect();
        for template in &fs.templates.deny_write {
            let mut clause = template.map(|pattern| match pattern {
                Template::Relative(steps) if steps.first() != Some(&Segment::Any) => {
                    Some(PathPattern::new(root, steps.clone()))
                }
                // The tree's own patterns with `**` reach in here.
                _ => None,
            });
            let Some(source) = clause.include.first().map(|entry| entry.source.clone()) else { continue };
            clause.include.extend(
                settings
                    .iter()
                    .map(|path| Sourced { value: PathPattern::new(path, []), source: source.clone() }),
            );
            clause.except.clone_from(&lifted);
            fs.deny_write.clauses.push(clause);
        }
    }

    /// This grant for one who looks at each file: `$SECRETS` no longer denies a file for its name alone.
    #[must_use]
    pub fn by_content(mut self) -> Self {
        for clause in &mut self.fs.deny.clauses {
            if clause.include.iter().any(|entry| entry.value.is_for_secrets()) {
                clause.include.retain(|entry| entry.value.is_for_secrets());
            }
        }
        self.ceilings = self.ceilings.into_iter().map(Self::by_content).collect();
        self
    }

    /// Makes the file at `path` a value of `$SECRETS`, so that it is answered for by its own name.
    pub fn add_secret(&mut self, path: &Path) {
        let secret = as_secret(path);
        for clause in [&mut self.fs.deny, &mut self.fs.mask].into_iter().flat_map(|list| &mut list.clauses) {
            let found = clause
                .include
                .iter()
                .find(|entry| entry.value.is_for_secrets() && entry.value.covers(&secret));
            let source = found.map(|entry| entry.source.clone());
            clause.include.extend(source.map(|source| Sourced { value: PathPattern::new(path, []), source }));
        }
        self.ceilings.iter_mut().for_each(|ceiling| ceiling.add_secret(path));
    }
}

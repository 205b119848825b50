//! The denies that apply in every folder that a policy grants, not only in the workspace. Each such folder is a
//! *tree*.
//!
//! These are `$SECRETS` and the relative patterns of the built-in policies.
//!
//! Whether a file holds a secret depends on its content, which this crate cannot read. So `$SECRETS` is bound to
//! patterns that end in a name which no policy can spell. A caller that finds a secret in a file then checks access
//! to [`as_secret`] of its path. An exception covers everything beneath its path, so it lifts that deny too.

use std::path::{Path, PathBuf};

use crate::model::File;
use crate::{Access, Answer, Clause, Grant, List, PathPattern, Segment};

/// The last name in the patterns that `$SECRETS` is bound to.
pub const SECRET_NAME: &str = "$SECRETS";

/// The names that are assumed to hold secrets until the file has been scanned.
pub(crate) const DOTENV_NAMES: [&str; 2] = [".env", ".env.*"];

/// The path to check in place of `path` when that file holds a secret.
pub fn as_secret(path: &Path) -> PathBuf {
    path.join(SECRET_NAME)
}

/// A pattern of a [`Templates`] clause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TreePattern {
    /// These steps, from the top of each tree.
    Relative(Vec<Segment>),
    /// The same pattern for every tree.
    Absolute(PathPattern),
}

/// The clauses that are added for each tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Templates {
    pub deny: Vec<Clause<TreePattern>>,
    pub mask: Vec<Clause<TreePattern>>,
    pub deny_write: Vec<Clause<TreePattern>>,
    /// Installed programs, caches and `$TMP`. These are excepted from the clauses of a tree that contains them.
    pub exempt: Vec<PathBuf>,
    /// The roots of the writable trees that have been guarded.
    pub writable: Vec<PathBuf>,
}

impl TreePattern {
    /// What `$SECRETS` stands for in a tree. A file that is granted by its own name is not covered.
    pub fn secrets() -> impl Iterator<Item = Self> {
        let by_name = DOTENV_NAMES.map(|dotenv| vec![Segment::Any, Segment::new(dotenv)]);
        by_name.into_iter().chain([["*", "**", SECRET_NAME].map(Segment::new).into()]).map(Self::Relative)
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
    /// Hides the secrets in `tree` as in the workspace. If it is `writable`, also protects files that run code
    /// later, such as git hooks.
    pub fn guard_tree(&mut self, tree: &PathPattern, writable: bool) {
        let (top, fs) = (tree.split().0, &mut self.fs);
        fs.templates.writable.extend(writable.then(|| top.clone()));
        // The patterns for git's own files start above `.git`.
        let above_git = tree.segments().iter().take_while(|step| step.as_literal() != Some(".git"));
        let tree = &PathPattern::new(Path::new("/"), above_git.cloned());
        let exempt = fs.templates.exempt.iter().filter(|path| **path != top && path.starts_with(&top));
        let exempt: Vec<PathPattern> = exempt.map(|path| PathPattern::new(path, [])).collect();
        let add = |list: &mut List<PathPattern>, templates: &[Clause<TreePattern>]| {
            for template in templates {
                let mut clause = template.map(|pattern| match pattern {
                    TreePattern::Relative(steps) => {
                        [PathPattern::new(Path::new("/"), tree.segments().iter().chain(steps).cloned())]
                    }
                    TreePattern::Absolute(pattern) => [pattern.clone()],
                });
                if let Some(first) = clause.include.first() {
                    clause.except.extend(exempt.iter().map(|path| first.with(path.clone())));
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

    /// The writable folders outside the workspace, granted by a policy's path or by an approval.
    pub fn writable_trees(&self) -> &[PathBuf] {
        &self.fs.templates.writable
    }

    /// Protects the repository at `root` like the workspace's own. `settings` are the config files that git reads
    /// for it.
    pub fn guard_repository(&mut self, root: &Path, settings: &[PathBuf]) {
        let fs = &mut self.fs;
        // Copy the exceptions that rules and approvals have added, because the templates do not have them.
        let lifted = fs.deny_write.clauses.iter().flat_map(|clause| &clause.except);
        let lifted: Vec<_> = lifted.filter(|entry| !File::is_built_in(&entry.source.file)).cloned().collect();
        for template in &fs.templates.deny_write {
            let mut clause = template.map(|pattern| match pattern {
                TreePattern::Relative(steps) if steps.first() != Some(&Segment::Any) => {
                    Some(PathPattern::new(root, steps.clone()))
                }
                // Patterns that start with `**` already apply here, through the enclosing tree.
                _ => None,
            });
            let Some(first) = clause.include.first().cloned() else { continue };
            clause.include.extend(settings.iter().map(|path| first.with(PathPattern::new(path, []))));
            clause.except.clone_from(&lifted);
            fs.deny_write.clauses.push(clause);
        }
    }

    /// This grant for a caller that scans each file's content: `$SECRETS` no longer denies a file for its name
    /// alone.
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

    /// Whether a call might change `path`, which then cannot be trusted. Unlike [`Grant::check`], this errs towards
    /// yes: a name such as `.env` protects only a file that holds secrets, and a ceiling's rule may allow more than
    /// its base.
    pub fn might_write(&self, path: &Path) -> bool {
        let writes = |grant: &Self| {
            matches!(grant.check(Access::Write(path)), Answer::Allowed(_) | Answer::AboveCeiling(_))
        };
        let is_denied = || matches!(self.check(Access::Write(path)), Answer::Denied(_));
        writes(self) || is_denied() && writes(&self.clone().by_content())
    }

    /// Adds the file at `path` to `$SECRETS`, so that checks on its real path give the answer for a secret.
    pub fn add_secret(&mut self, path: &Path) {
        let secret = as_secret(path);
        for clause in [&mut self.fs.deny, &mut self.fs.mask].into_iter().flat_map(|list| &mut list.clauses) {
            let covers = |own: &PathPattern| own.is_for_secrets() && own.covers(&secret);
            if let Some(entry) = clause.include.iter().find(|entry| covers(&entry.value)) {
                clause.include.push(entry.with(PathPattern::new(path, [])));
            }
        }
        self.ceilings.iter_mut().for_each(|ceiling| ceiling.add_secret(path));
    }
}

//! A policy with all that it extends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::invalid;
use crate::load::{Load, RawFile};
use crate::model::{File, Key, PathExpr, Pattern, Permissions, Rule, Test};
use crate::{BoundPolicy, Diagnostic, Error, Loader, PathPattern, Source, Sourced, Variables};

/// A policy file and all that it extends, checked and merged, with its variables still unbound.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) files: Vec<File>,
    pub(crate) base: Permissions,
    pub(crate) rules: Vec<Arc<Rule>>,
    pub(crate) tests: Vec<Test>,
    pub(crate) workspaces: Vec<Sourced<PathExpr>>,
    pub(crate) ceilings: Vec<Policy>,
}

impl Policy {
    /// Loads a built-in policy by its name, or a file by its path.
    pub fn load(name: &str, loader: &dyn Loader) -> Result<Self, Error> {
        Load::run(name, None, loader)
    }

    /// Loads one of [`BUILT_IN`](crate::BUILT_IN).
    pub fn built_in(name: &str) -> Result<Self, Error> {
        Self::load(name, &no_files)
    }

    /// Reads a policy from text. It can extend built-in policies only.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').into();
        Load::run(name, Some(RawFile { name: name.into(), path: None, text }), &no_files)
    }

    pub(crate) fn empty(name: &str) -> Self {
        let (description, files, base, rules, tests, workspaces, ceilings) = Default::default();
        Self { name: name.into(), description, files, base, rules, tests, workspaces, ceilings }
    }

    /// This policy under a ceiling. Both decide each call, which gets only what both grant, the stricter decision
    /// and the lower limits. A ceiling's `env.set` has no effect.
    #[must_use]
    pub fn within(mut self, mut ceiling: Self) -> Self {
        self.ceilings.append(&mut ceiling.ceilings);
        self.ceilings.push(ceiling);
        self
    }

    /// This policy with one more writable folder, which is absolute. Denies and ceilings still apply to it.
    /// `origin`, such as the name of a flag, is used as the file of its [`Source`].
    #[must_use]
    pub fn with_writable(mut self, folder: &Path, origin: &str) -> Self {
        let path = PathExpr { root: None, segments: PathPattern::new(folder, []).segments().to_vec() };
        let source = Source { file: origin.into(), line: 1, column: 1 };
        self.base.lists.entry(Key::Write).or_default().push(Pattern::Path(path), source);
        self
    }

    /// This policy with the rules of `other` in place of its own. Its base and its ceilings stay.
    #[must_use]
    pub fn with_rules_of(mut self, other: &Self) -> Self {
        (self.rules, self.files) = (other.rules.clone(), other.files.clone());
        self
    }

    /// Fills in the variables. Fails if the workspace lies where a ceiling does not allow it.
    pub fn bind(&self, variables: &Variables) -> Result<BoundPolicy, Error> {
        BoundPolicy::new(self, variables)
    }

    /// The name or path that it was loaded by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The `description` in its own file.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// Its files, each after its parents, so that its own comes last.
    #[doc(hidden)]
    pub fn files(&self) -> &[File] {
        &self.files
    }

    /// What every call gets.
    #[doc(hidden)]
    pub fn base(&self) -> &Permissions {
        &self.base
    }

    /// The rules of all its files.
    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The tests in its own file. Those of its parents describe the parents.
    #[doc(hidden)]
    pub fn tests(&self) -> &[Test] {
        &self.tests
    }

    /// The places that `ceiling.workspace` allows a workspace to lie in. With none, it may lie anywhere.
    #[doc(hidden)]
    pub fn workspaces(&self) -> &[Sourced<PathExpr>] {
        &self.workspaces
    }

    /// The ceilings that it is [`within`](Self::within).
    pub fn ceilings(&self) -> &[Self] {
        &self.ceilings
    }

    /// Whether it names one of the [`HOST_VARIABLES`](crate::HOST_VARIABLES), whose values can be slow to find.
    pub fn uses(&self, variable: &str) -> bool {
        self.layers().flat_map(Self::permission_sets).any(|(_, permissions)| {
            let clauses = permissions.lists.values().flat_map(|list| &list.clauses);
            let mut entries = clauses.flat_map(|clause| clause.include.iter().chain(&clause.except));
            entries.any(|entry| matches!(entry.value, Pattern::HostVariable(name) if name == variable))
                || permissions.set.values().any(|set| set.value.variables().any(|name| name == variable))
        })
    }

    /// The files and variables that its secrets come from, in the base or in any rule. No call may see them.
    #[doc(hidden)]
    pub fn hidden(&self) -> Vec<(Pattern, &Source)> {
        let tables = self.permission_sets().flat_map(|(_, own)| &own.list(Key::Http).clauses);
        let hidden = tables.filter_map(|table| match table.include.first()? {
            Sourced { value: Pattern::Request(request), source } => {
                Some((request.secret.as_ref()?.store.hidden()?, source))
            }
            _ => None,
        });
        hidden.collect()
    }

    /// A diagnostic that quotes the line at `source`.
    pub fn diagnostic(
        &self,
        source: &Source,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Diagnostic {
        invalid(message, help).at(source, self.text_of(source))
    }

    /// The text of the file that `source` points into, or nothing if that is no file of this policy.
    pub fn text_of(&self, source: &Source) -> &str {
        let mut files = self.layers().flat_map(|layer| &layer.files);
        files.find(|file| file.name == source.file).map_or("", |file| &file.text)
    }

    /// The permissions of the base, then those of each rule.
    #[doc(hidden)]
    pub fn permission_sets(&self) -> impl Iterator<Item = (Option<&Rule>, &Permissions)> {
        let rules = self.rules.iter().map(|rule| (Some(&**rule), &rule.permissions));
        std::iter::once((None, &self.base)).chain(rules)
    }

    /// Every pattern under `key` but the exceptions, in the base or in any rule.
    #[doc(hidden)]
    pub fn entries(&self, key: Key) -> impl Iterator<Item = &Pattern> {
        self.permission_sets().flat_map(move |(_, own)| own.list(key).entries()).map(|entry| &entry.value)
    }

    /// Itself, then its ceilings.
    #[doc(hidden)]
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.ceilings)
    }
}

fn no_files(_: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
    Err(io::ErrorKind::NotFound.into())
}

//! The other names of denied and protected files. The kernel refuses them, though no pattern names them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ambit_policy::{Access, Grant, PathPattern};
use ambit_sandbox_common::lock;

use crate::report::Denial;

/// For each such name, the one that a pattern covers.
#[derive(Default)]
pub(crate) struct Aliases(Mutex<BTreeMap<PathBuf, PathBuf>>);

impl Aliases {
    pub fn add(&self, alias: PathBuf, of: PathBuf) {
        lock(&self.0).insert(alias, of);
    }

    /// The refusal of `access`, by its own name or else by the one that it stands for.
    pub fn denial(&self, access: Access<'_>, by_name: impl Fn(Access) -> Option<Denial>) -> Option<Denial> {
        by_name(access).or_else(|| {
            let (Access::Read(path) | Access::Write(path)) = access else { return None };
            let name = self.original(path)?;
            let access =
                if access == Access::Read(path) { Access::Read(&name) } else { Access::Write(&name) };
            let note = Some(format!("{} is another name of it.", path.display()));
            Some(Denial { note, ..by_name(access)? })
        })
    }

    pub fn original(&self, path: &Path) -> Option<PathBuf> {
        let all = lock(&self.0);
        let (alias, of) = path.ancestors().find_map(|top| all.get_key_value(top))?;
        Some(of.iter().chain(path.strip_prefix(alias).ok()?).collect())
    }

    /// `grant` with a deny for each other name of a file that it denies.
    pub fn denied_in(&self, grant: &Arc<Grant>) -> Arc<Grant> {
        let mut narrowed = grant.clone();
        for (alias, of) in lock(&self.0).iter() {
            let answer = grant.check(Access::Read(of));
            if let Some(source) = answer.source().filter(|_| !answer.is_allowed()) {
                Arc::make_mut(&mut narrowed).fs.deny.push(PathPattern::new(alias, []), source.clone());
            }
        }
        narrowed
    }
}

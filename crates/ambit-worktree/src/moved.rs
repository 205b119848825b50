//! Follows a workspace that has been renamed or moved since its worktrees were made.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_sandbox_common::sys::{folder_id, is_replaced};
use rustix::fs::FileType;

use crate::dependencies::{MIRRORED_DEPTH, with_root};
use crate::files::{Tree, list};
use crate::{Result, Store, Worktree};

impl Store {
    /// Repairs each worktree that was made from `workspace` when that had another path.
    pub fn follow_rename(&self, workspace: &Path) {
        let Some(own) = folder_id(workspace) else { return };
        for id in self.ids() {
            if let Ok(Some(record)) = self.record(&id)
                && record.identity == Some(own)
                && record.origins.first().is_some_and(|old| folder_id(old) != Some(own))
                && let Ok(Some(mut worktree)) = self.open(&id)
            {
                worktree.repair(workspace).or_log("follow a renamed workspace");
            }
        }
    }
}

impl Worktree {
    /// The path of the user's workspace, if the folder that was copied is no longer there. A clone that has taken its
    /// place lacks its uncommitted work and its packages.
    pub fn lost_checkout(&self) -> Option<&Path> {
        let path = self.record.origins.first()?;
        (is_replaced(path, self.record.identity) || !path.is_dir()).then_some(path)
    }

    /// Makes `workspace` the user's workspace, in the record and in all that leads there. After a kill, it can be repeated.
    pub fn repair(&mut self, workspace: &Path) -> Result<()> {
        self.claim()?;
        let (tree, record) = (Tree::open(&self.record.root)?, &mut self.record);
        let Some(old) = record.origins.first().cloned() else { return Ok(()) };
        let moved = |path: &Path| -> Option<PathBuf> {
            Some(workspace.iter().chain(path.strip_prefix(&old).ok()?).collect())
        };
        let draft = OsStr::new(".ambit-repair");
        for path in [".git/objects/info/alternates", ".git/config"].map(Path::new) {
            let Some(mut file) = tree.read(path)?.version() else { continue };
            file.content = with_root(&String::from_utf8_lossy(&file.content), &old, workspace).into_bytes();
            tree.put(path, &file, draft)?;
        }
        let mut waiting: Vec<_> = record.shared.iter().map(|(own, _)| (own.clone(), 0)).collect();
        while let Some((path, depth)) = waiting.pop() {
            if let Ok(entries) = tree.folder(&path, false).and_then(|folder| list(&folder)) {
                let may_lead_out =
                    |kind| kind == FileType::Symlink || kind == FileType::Directory && depth < MIRRORED_DEPTH;
                let inner = entries.into_iter().filter(|(_, kind)| may_lead_out(*kind));
                waiting.extend(inner.map(|(name, _)| (path.join(name), depth + 1)));
            } else if let Some(mut link) = tree.read(&path)?.version().filter(|it| it.is_link())
                && let Some(target) = moved(OsStr::from_bytes(&link.content).as_ref())
            {
                link.content = target.into_os_string().into_vec();
                tree.put(&path, &link, draft)?;
            }
        }
        for path in record.shared.iter_mut().map(|(_, real)| real).chain(record.origins.first_mut()) {
            *path = moved(path).unwrap_or_else(|| path.clone());
        }
        record.identity = folder_id(workspace);
        record.former.push(old);
        record.save(&self.folder)
    }
}

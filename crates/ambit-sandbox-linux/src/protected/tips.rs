//! Reads where the refs of repositories point.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use ambit_sandbox_common::git_dirs;
use ambit_sandbox_common::sys::read_exactly;
use ambit_sandbox_common::types::Tips;

/// Every start reads the refs, so only this many loose ones count, and as many that are packed.
pub(super) const MAX_TIPS: usize = 5000;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The tops of the work trees whose settings are among these protected paths.
pub(super) fn work_trees<'a>(protected: impl Iterator<Item = &'a Path>) -> BTreeSet<PathBuf> {
    let dot_git = |path: &'a Path| if path.ends_with(".git/config") { path.parent() } else { Some(path) };
    let dot_gits = protected.filter_map(dot_git).filter(|path| path.ends_with(".git"));
    dot_gits.filter_map(|path| path.parent().map(PathBuf::from)).collect()
}

/// The refs and the stashes of the work tree at `root`, and what its next commit could have as a parent.
pub(super) fn read(root: &Path, limit: usize) -> Option<Tips> {
    let text =
        |path: &Path| Some(String::from_utf8_lossy(&read_exactly(path, MAX_FILE_BYTES).ok()?).into_owned());
    let listed = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let own = git_dirs::own(root)?;
    let common = git_dirs::common(&own);

    let (mut files, mut folders) = (vec![own.join("HEAD")], vec![common.join("refs")]);
    files.extend(text(&files[0]).and_then(|head| Some(common.join(head.strip_prefix("ref: ")?.trim()))));
    for folder in listed(&common.join("worktrees")).map(|entry| entry.path()).chain([common.clone()]) {
        files.extend(["HEAD", "MERGE_HEAD"].map(|name| folder.join(name)));
    }
    while let Some(folder) = folders.pop() {
        for entry in listed(&folder) {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { &mut folders } else { &mut files }.push(entry.path());
        }
    }
    let lists = ["logs/refs/stash", "packed-refs"].map(|name| common.join(name));
    let (mut ids, mut seen, mut local) = (Vec::new(), HashSet::new(), HashSet::new());
    let remotes = common.join("refs/remotes");
    for (is_list, file) in files.iter().map(|file| (false, file)).chain(lists.iter().map(|list| (true, list)))
    {
        // Only distinct ids use up the limit, so a shorter result shows that nothing was left out.
        let text = (is_list || ids.len() < limit).then(|| text(file)).flatten().unwrap_or_default();
        ids.extend(ids_in(text.lines()).filter(|id| seen.insert(id.clone())).take(limit));
        let is_local = |line: &&str| match line.split(' ').nth(1) {
            Some(name) if is_list => !name.starts_with("refs/remotes/"),
            _ => !file.starts_with(&remotes),
        };
        local.extend(ids_in(text.lines().filter(is_local)));
    }
    let remote = ids.iter().filter(|id| !local.contains(*id)).cloned().collect();
    Some(Tips { root: root.into(), common, ids, remote })
}

fn ids_in<'a>(lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    let words = lines.flat_map(|line| line.split_ascii_whitespace().take(2));
    words.filter(|word| is_id(word)).map(str::to_ascii_lowercase)
}

pub(super) fn is_id(word: &str) -> bool {
    [40, 64].contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

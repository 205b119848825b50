//! Gives a worktree a repository of its own, which borrows its origin's objects.
//!
//! A worktree of `git worktree add` writes to the objects and refs of the main repository, so a command in it could
//! destroy them. This one only reads from there, and so the kernel can keep it from writing.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::copy::{Copier, Pair, nanoseconds};
use crate::files::{Tree, list};
use crate::store::{Origin, Record};
use crate::{Result, failed};

/// What all work trees of a repository share, and what each has for itself.
const COMMON: [&str; 6] = ["refs", "packed-refs", "reftable", "shallow", "info", "hooks"];
const OWN: [&str; 3] = ["HEAD", "index", "sharedindex"];
/// The state of a merge, a cherry-pick, a revert or a rebase that has stopped, without which it cannot be finished.
const UNDER_WAY: &str = "MERGE_HEAD MERGE_MODE MERGE_MSG SQUASH_MSG AUTO_MERGE ORIG_HEAD CHERRY_PICK_HEAD \
    REVERT_HEAD REBASE_HEAD sequencer rebase-merge rebase-apply";
/// This line comes before each pattern of `info/exclude` that is meant for git alone.
pub(crate) const NESTED: &str =
    "# This is the copy of a repository, which `git clean` and `git stash` must leave alone:";
/// git reads these from the repository's own file, and from none that it includes.
const FORMAT: [&str; 5] = [
    "core.repositoryformatversion",
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.preciousobjects",
    "extensions.refstorage",
];
/// The copied index has the origin's inodes, so git must go by sizes and times, or it would read every file again.
const SETTINGS: &str = "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n\tfsmonitor = false\n\
    \tuntrackedCache = false\n";

/// Makes the repository, on the new branch `branch`. Returns each of the origin's paths that git must read, after the
/// one in the worktree that it stands in for.
pub(crate) fn create(copier: &Copier, origin: &Origin, branch: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
    let (own, common) = (Tree::open(&origin.git_dir)?, Tree::open(&origin.common_dir)?);
    let git = copier.tree.root.join(".git");
    let copy = |source: &Tree, names: &[&str]| {
        let (from, to) = (source.folder("".as_ref(), false)?, copier.tree.folder(".git".as_ref(), true)?);
        for (name, kind) in list(&from)? {
            let path = Path::new(".git").join(&name);
            if names
                .iter()
                .any(|known| name == *known || *known == OWN[2] && path.with_extension("").ends_with(known))
            {
                copier.whole(Pair { from: &from, to: &to }, &name, &path, kind, &mut Vec::new())?;
            }
        }
        std::io::Result::Ok(())
    };
    let own_names: Vec<&str> = OWN.into_iter().chain(UNDER_WAY.split_whitespace()).collect();
    copy(&common, &COMMON)
        .and_then(|()| copy(&own, &own_names))
        .map_err(failed("copy", &origin.common_dir))?;
    let write = |path: &str, content: &[u8]| {
        let version = crate::Version { mode: 0o644, content: content.into() };
        copier.tree.put(&Path::new(".git").join(path), &version, "draft".as_ref())
    };

    let mut excludes = common.bytes("info/exclude");
    // A pattern such as `data/` does not match the link that stands in for that folder.
    let (links, nested) = (ambit_protocol::lock(&copier.shared), ambit_protocol::lock(&copier.repositories));
    for (comment, path) in links.iter().map(|it| ("", it)).chain(nested.iter().map(|it| (NESTED, it))) {
        excludes.extend(format!("\n{comment}\n/").bytes());
        path.as_os_str().as_bytes().iter().for_each(|&byte| match byte {
            b'\n' | b'\r' => excludes.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => excludes.extend([b'\\', byte]),
            _ => excludes.push(byte),
        });
    }
    write("info/exclude", &[&excludes[..], b"\n"].concat())?;
    let sparse = own.bytes("info/sparse-checkout");
    (!sparse.is_empty()).then(|| write("info/sparse-checkout", &sparse)).transpose()?;
    // The user's stashes are lost without their reflog, and are no part of the thread's work.
    copier.tree.remove(".git/refs/stash".as_ref())?;
    fs::create_dir_all(git.join("refs")).map_err(failed("create", &git))?;

    let objects = origin.common_dir.join("objects");
    write("objects/info/alternates", format!("{}\n", quoted(&objects)).as_bytes())?;
    let mut shared = vec![(PathBuf::from(".git/objects"), objects)];
    let (mut config, mut last) = (String::new(), SETTINGS.to_owned());
    for (name, value) in ambit_git::config::settings(&common.bytes("config")) {
        let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if let Some((section, key)) = name.split_once('.').filter(|_| is_plain && FORMAT.contains(&&*name)) {
            config += &format!("[{section}]\n\t{key} = {value}\n");
        } else if let Some(module) =
            name.strip_prefix("submodule.").and_then(|rest| rest.strip_suffix(".url"))
        {
            // Build scripts run `git submodule update`, which would fail to clone into the copied files.
            last += &format!("[submodule {}]\n\tupdate = none\n", quoted(module.as_ref()));
        }
    }
    for file in [origin.common_dir.join("config"), origin.git_dir.join("config.worktree")] {
        if file.symlink_metadata().is_ok_and(|meta| meta.is_file()) {
            config += &format!("[include]\n\tpath = {}\n", quoted(&file));
            shared.push((".git/config".into(), file));
        }
    }
    write("config", (config + &last).as_bytes())?;

    // A repository with no commit yet, or with a reftable, stays on the origin's branch.
    if let Some(commit) = head(&own, &common) {
        write(&format!("refs/heads/{branch}"), format!("{commit}\n").as_bytes())?;
        write("HEAD", format!("ref: refs/heads/{branch}\n").as_bytes())?;
    }
    Ok(shared)
}

/// A path as git's config and its list of alternates both read it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn head(own: &Tree, common: &Tree) -> Option<String> {
    let text = |tree: &Tree, path: &str| String::from_utf8_lossy(&tree.bytes(path)).trim().to_owned();
    let head = text(own, "HEAD");
    let commit = match head.strip_prefix("ref: ") {
        Some(name) if !name.starts_with("refs/") || name.contains("..") => return None,
        Some(name) => Some(text(common, name)).filter(|id| !id.is_empty()).or_else(|| {
            let packed = text(common, "packed-refs");
            packed.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix(' ')).map(String::from)
        })?,
        None => head,
    };
    Some(commit).filter(|id| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The commit that is checked out in the worktree at `root`.
pub(crate) fn head_in(root: &Path) -> Option<String> {
    Tree::open(&root.join(".git")).ok().and_then(|git| head(&git, &git))
}

/// Whether a command has made a stash, or moved a branch that is not checked out. The files show neither.
pub(crate) fn has_other_refs(record: &Record) -> bool {
    let (git, mut head) = (record.root.join(".git"), Vec::new());
    if let Ok(tree) = Tree::open(&record.root) {
        head = tree.bytes(".git/HEAD");
    }
    let current = git.join(OsStr::from_bytes(head.strip_prefix(b"ref: ").unwrap_or_default().trim_ascii()));
    let mut paths =
        ["refs/heads", "refs/stash", "packed-refs", "reftable"].map(|name| git.join(name)).to_vec();
    while let Some(path) = paths.pop() {
        match path.symlink_metadata() {
            Ok(meta) if meta.is_dir() => {
                paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            Ok(meta) if path != current && nanoseconds(meta.ctime(), meta.ctime_nsec()) > record.made => {
                return true;
            }
            _ => {}
        }
    }
    false
}

/// The time of a file that is made now. It comes from the file system's clock, which can differ from the system's.
pub(crate) fn file_time(probe: &Path) -> Result<i64> {
    let meta = File::create(probe).and_then(|file| file.metadata()).map_err(failed("create", probe))?;
    Ok(nanoseconds(meta.ctime(), meta.ctime_nsec()))
}

//! Finds what the user has checked out and fetched between two periods. Such a version is theirs, even if a run
//! brought it first.
//!
//! git notes both in files that commands can write too. So their status is stored when the last period ends, and only
//! what has been written since then is believed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use ambit_log::OrLog;
use ambit_sandbox_common::git_dirs;
use ambit_sandbox_common::periods::{OwnWork, Periods, Rest};
use ambit_sandbox_common::sys::open_exactly;
use ambit_sandbox_common::types::Tips;
use nix::fcntl::OFlag;

use super::Kinds;
use super::tips::is_id;

const MAX_BYTES: u64 = 4 << 20;
/// The starts of the reflog's messages for the moves of `HEAD` that write the work tree.
const CHECKOUTS: [&str; 3] = ["checkout: ", "merge ", "pull"];

/// One of the files of a work tree's git directory, unless a command could have it written by another name.
fn open(tips: &Tips, name: &str) -> Option<File> {
    let file = open_exactly(&git_dirs::own(&tips.root)?.join(name), OFlag::O_RDONLY).ok()?;
    file.metadata().is_ok_and(|meta| meta.nlink() == 1).then_some(file)
}

fn status(tips: &Tips) -> Rest {
    let meta = |name| git_dirs::own(&tips.root)?.join(name).symlink_metadata().ok();
    Rest {
        root: tips.root.clone(),
        log: meta("logs/HEAD").map(|meta| (meta.ino(), meta.len())),
        fetched: meta("FETCH_HEAD").and_then(|meta| meta.modified().ok()),
    }
}

/// Stores the status of a repository as a period ends, unless commands of another sandbox can still write it.
pub(super) fn note_rest(periods: &Periods, tips: &Tips) {
    if !periods.has_any(&tips.common) {
        return;
    }
    let rest = status(tips);
    periods.put_rest(&tips.common, &rest).or_log("record the state of a repository");
    // A sandbox that starts after this check removes the record itself.
    if periods.open().iter().any(|(_, other, _)| other.covers(tips)) || status(tips) != rest {
        periods.remove_rest(&tips.common);
    }
}

/// Records what has been done between [`note_rest`] and the period that begins at `time`.
pub(super) fn record(periods: &Periods, tips: &Tips, time: SystemTime, kinds: &Kinds) {
    let Some(rest) = periods.rest(&tips.common).filter(|rest| rest.root == tips.root) else { return };
    let (checkouts, fetched) = (checkouts(tips, &rest), fetched(tips, &rest, kinds));
    // Another sandbox may have started while the files were read.
    if periods.rest(&tips.common).as_ref() == Some(&rest) {
        let (checkouts, fetched) = (checkouts.unwrap_or_default(), fetched.unwrap_or_default());
        let work = OwnWork { time, checkouts, fetched };
        periods.add_own_work(&tips.common, work).or_log("record the user's checkouts and fetches");
    }
}

fn text(file: File) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn checkouts(tips: &Tips, rest: &Rest) -> Option<BTreeSet<(String, String)>> {
    let (mut log, (inode, length)) = (open(tips, "logs/HEAD")?, rest.log?);
    // `git gc` writes a new log, in which the old lines have moved.
    log.metadata().ok().filter(|meta| meta.ino() == inode)?;
    log.seek(SeekFrom::Start(length)).ok()?;
    let checkout = |line: &str| {
        let (head, message) = line.split_once('\t')?;
        let mut ids = head.split(' ').take(2).filter(|word| is_id(word)).map(String::from);
        let is_checkout = CHECKOUTS.iter().any(|start| message.starts_with(start));
        ids.next().zip(ids.next()).filter(|(from, to)| is_checkout && from != to)
    };
    Some(text(log)?.lines().filter_map(checkout).collect())
}

fn fetched(tips: &Tips, rest: &Rest, kinds: &Kinds) -> Option<BTreeSet<String>> {
    let file = open(tips, "FETCH_HEAD")?;
    file.metadata().ok()?.modified().ok().filter(|time| Some(*time) != rest.fetched)?;
    // A command can make `.` a branch's remote, and the user's `git pull` then fetches the command's own commits.
    let is_outside = |url: &str| {
        let is_local = url.starts_with("file://") || !url.split('/').next().unwrap_or(url).contains(':');
        let path = tips.root.join(url.trim_start_matches("file://"));
        !is_local || !kinds.is_writable(&path.canonicalize().unwrap_or(path))
    };
    let commit = |line: &str| {
        let (id, source) = line.split_once('\t')?;
        (is_id(id) && is_outside(source.split_once("' of ")?.1)).then(|| id.to_owned())
    };
    Some(text(file)?.lines().filter_map(commit).collect())
}

//! A thread's changes as a unified diff.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::Error;
use crate::compare::{Lookup, differences};
use crate::git::Repositories;
use crate::history::{Root, Step};
use crate::listing::name;
use crate::pack::Pack;
use crate::tree::{Entry, alike};

/// Past this many bytes, the other files are only counted.
const MAX_BYTES: usize = 8 << 20;
/// A larger file is not read.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// After this long, diffs are still correct but may not be minimal.
const TIMEOUT: Duration = Duration::from_secs(2);

/// A path, with what was there before the first step that changed it, and what is there at present.
type Changed = (PathBuf, Option<Entry>, Option<Entry>);

fn changed(pack: &mut Pack, steps: &[Step], present: Root) -> Result<Vec<Changed>, Error> {
    let mut firsts = BTreeMap::new();
    for step in steps {
        let after = step.after.unwrap_or(present);
        let mut repositories = Repositories::new(step.before, after);
        for found in differences(pack, step.before, after)? {
            if repositories.locate(pack, &found.path)?.is_none() {
                firsts.entry(found.path).or_insert(found.old);
            }
        }
    }
    let (mut changed, mut lookup) = (Vec::new(), Lookup::new(present));
    for (path, old) in firsts {
        let Ok(new) = lookup.get(pack, &path)? else { continue };
        let [old, new] = [old, new].map(|entry| entry.filter(|entry| !entry.stat.is_folder()));
        if !alike(old.as_ref(), new.as_ref()) {
            changed.push((path, old, new));
        }
    }
    Ok(changed)
}

/// A line for each file that the steps changed: `A`, `D` or `M`, and its name.
pub(crate) fn name_status(pack: &mut Pack, steps: &[Step], present: Root) -> Result<String, Error> {
    let line = |(path, old, new): Changed| {
        let letter = old.map_or('A', |_| new.map_or('D', |_| 'M'));
        format!("{letter} {}\n", name(&path))
    };
    Ok(changed(pack, steps, present)?.into_iter().map(line).collect())
}

pub(crate) fn unified(pack: &mut Pack, steps: &[Step], present: Root) -> Result<String, Error> {
    let (changed, mut text, mut more) = (changed(pack, steps, present)?, String::new(), 0);
    let deadline = Instant::now() + TIMEOUT;
    for (path, old, new) in changed {
        if text.len() > MAX_BYTES {
            more += 1;
        } else {
            text += &file(pack, &path, old, new, deadline)?;
        }
    }
    if more > 0 {
        text += &format!("{more} more files differ, past the limit of {} MiB\n", MAX_BYTES >> 20);
    }
    Ok(text)
}

fn file(
    pack: &mut Pack,
    path: &Path,
    old: Option<Entry>,
    new: Option<Entry>,
    deadline: Instant,
) -> Result<String, Error> {
    let name = name(path);
    let mut text = format!("diff --git a/{name} b/{name}\n");
    text += &match [&old, &new].map(|entry| entry.as_ref().map(|entry| entry.stat.mode)) {
        [None, Some(mode)] => format!("new file mode {mode:o}\n"),
        [Some(mode), None] => format!("deleted file mode {mode:o}\n"),
        [Some(old), Some(new)] if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    let mut sides = Vec::new();
    for (entry, prefix) in [(old, "a"), (new, "b")] {
        if entry.as_ref().is_some_and(|entry| entry.stat.size > MAX_FILE_BYTES) {
            return Ok(text + "Large files differ\n");
        }
        let (label, bytes) = match entry.map(|entry| entry.content) {
            None => ("/dev/null".to_owned(), Vec::new()),
            Some(Ok(hash)) => (format!("{prefix}/{name}"), pack.read(&hash)?),
            Some(Err(_)) => return Ok(text + "Checkpoints do not cover this file\n"),
        };
        match String::from_utf8(bytes) {
            Ok(content) if !content.contains('\0') => sides.push((label, content)),
            _ => return Ok(text + "Binary files differ\n"),
        }
    }
    let diff = similar::TextDiff::configure().deadline(deadline).diff_lines(&sides[0].1, &sides[1].1);
    Ok(format!("{text}{}", diff.unified_diff().header(&sides[0].0, &sides[1].0)))
}

//! The folder of threads.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ambit_protocol::{Origin, Record, one_line};
use ambit_sandbox_common::sys::{folder_id, is_replaced};

use crate::{Damage, Error, Journal, Line, Reader, Stored, failed};

pub struct Store {
    folder: PathBuf,
}

pub struct Listing {
    pub id: String,
    pub path: PathBuf,
    pub updated: SystemTime,
    /// The workspace that it began in. Empty if that record is damaged.
    pub workspace: String,
    workspace_id: Option<(u64, u64)>,
    /// The start of its first message.
    pub title: String,
    pub delegated: bool,
}

impl Store {
    /// The threads under ambit's state folder. Nothing is made until a thread is.
    pub fn new(state: &Path) -> Self {
        Self { folder: state.join("threads") }
    }

    /// Whether there is no thread. This reads at most one folder entry.
    pub fn is_empty(&self) -> bool {
        !fs::read_dir(&self.folder).is_ok_and(|mut all| all.next().is_some())
    }

    pub fn create(&self) -> Result<Journal, Error> {
        Journal::create(&self.folder.join(format!("{}.jsonl", uuid::Uuid::now_v7())))
    }

    /// Starts a thread with the first `turns` turns of the journal at `parent`, or with all of them. Passes each
    /// record of the new thread to `apply`, and returns the parent's damage, which is not copied.
    pub fn fork(
        &self,
        parent: &Path,
        turns: Option<u64>,
        workspace: &Path,
        mut apply: impl FnMut(&Record),
    ) -> Result<(Journal, Vec<Damage>), Error> {
        let (mut found, mut old, mut damage) = (0, None, Vec::new());
        for line in Reader::open(parent)? {
            match line? {
                Line::Record(Stored { record: Record::Thread(header), .. }) => old = Some(header),
                Line::Record(Stored { record: Record::TurnStarted, .. }) => found += 1,
                Line::Record(stored) => damage.extend(stored.missing_file(parent)),
                Line::Damaged(fault) => damage.push(fault),
            }
        }
        let mut left = turns.unwrap_or(found);
        if left > found {
            return Err(Error::NoSuchTurn { turn: left, turns: found });
        }
        let mut journal = self.create()?;
        let mut header = journal.header(workspace);
        if let Some(old) = old {
            (header.cache_key, header.parent) = (old.cache_key, Some(old.id));
        }
        let header = Record::Thread(header);
        journal.append(&header, None)?;
        apply(&header);
        for stored in Reader::open(parent)?.records() {
            let stored = stored?;
            match stored.record {
                Record::Thread(_) => continue,
                Record::TurnStarted if left == 0 => break,
                Record::TurnStarted => left -= 1,
                _ => {}
            }
            journal.append_at(&stored.record, stored.full_output(parent), stored.time)?;
            apply(&stored.record);
        }
        Ok((journal, damage))
    }

    /// The journal of the thread whose id is `name`, or starts with it.
    pub fn find(&self, name: &str) -> Result<PathBuf, Error> {
        let wanted = name.trim().to_ascii_lowercase();
        let mut files = self.files()?;
        files.retain(|(id, _)| !wanted.is_empty() && id.starts_with(&wanted));
        files.sort();
        match files.as_slice() {
            [] => Err(Error::NotFound(name.to_owned())),
            [(id, path), rest @ ..] if rest.is_empty() || *id == wanted => Ok(path.clone()),
            _ => Err(Error::Ambiguous(name.to_owned())),
        }
    }

    /// The threads, the last written first. Each is opened only when it is reached.
    pub fn list(&self) -> Result<impl Iterator<Item = Listing> + use<>, Error> {
        let dated =
            |(id, path): (String, PathBuf)| Some((fs::metadata(&path).ok()?.modified().ok()?, id, path));
        let mut files: Vec<_> = self.files()?.into_iter().filter_map(dated).collect();
        files.sort();
        Ok(files.into_iter().rev().map(|(updated, id, path)| {
            let (workspace, workspace_id, title, delegated) = Default::default();
            let mut listing = Listing { id, path, updated, workspace, workspace_id, title, delegated };
            // One unreadable thread must not hide the others.
            if let Err(error) = listing.read() {
                listing.title = format!("({error})");
            }
            listing
        }))
    }

    /// Deletes each thread that was last written before `cutoff` and that no process holds. If one cannot be
    /// deleted, it continues, and returns the first error.
    pub fn prune(&self, cutoff: SystemTime) -> Result<(), Error> {
        // An id encodes when its thread began, which avoids a `stat` of most files.
        let began =
            |id: &str| Some(Duration::from_secs(id.parse::<uuid::Uuid>().ok()?.get_timestamp()?.to_unix().0));
        let may_be_old =
            |(id, _): &(String, PathBuf)| began(id).is_none_or(|began| UNIX_EPOCH + began < cutoff);
        let delete = |(_, path): (String, PathBuf)| match delete_if_older(&path, cutoff) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Some(failed("delete", &path)(cause)),
            _ => None,
        };
        let faults: Vec<_> = self.files()?.into_iter().filter(may_be_old).filter_map(delete).collect();
        faults.into_iter().next().map_or(Ok(()), Err)
    }

    fn files(&self) -> Result<Vec<(String, PathBuf)>, Error> {
        let entries = match fs::read_dir(&self.folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(failed("list", &self.folder))?,
        };
        let journal = |entry: fs::DirEntry| {
            Some((entry.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned(), entry.path()))
        };
        Ok(entries.flatten().filter_map(journal).collect())
    }
}

fn delete_if_older(journal: &Path, cutoff: SystemTime) -> io::Result<()> {
    // The output folder of `...jsonl` would be `..`.
    let is_hidden = journal.file_name().is_none_or(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_old =
        || fs::symlink_metadata(journal).and_then(|found| Ok(found.is_file() && found.modified()? < cutoff));
    if is_hidden || !is_old()? {
        return Ok(());
    }
    let file = fs::File::open(journal)?;
    if file.try_lock().is_err() || !is_old()? {
        return Ok(());
    }
    // Delete the journal last, so that the next prune finds whatever a crash leaves.
    match fs::remove_dir_all(journal.with_extension("")) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
        _ => fs::remove_file(journal),
    }
}

impl Listing {
    fn read(&mut self) -> Result<(), Error> {
        for stored in Reader::open(&self.path)?.records() {
            match stored?.record {
                Record::Thread(header) => {
                    (self.workspace, self.workspace_id) = (header.workspace, header.workspace_id);
                    self.delegated = header.delegated_by.is_some();
                }
                Record::Message { entry } if entry.origin == Origin::User => {
                    self.title = one_line(ambit_protocol::as_typed(&entry.item.text()), 60);
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether it began at the path of `workspace`, but in another folder, such as one that a clone has replaced.
    pub fn began_in_replaced(&self, workspace: &Path) -> bool {
        self.workspace == workspace.to_string_lossy() && is_replaced(workspace, self.workspace_id)
    }

    /// Whether the user began the thread in this workspace, under any name, or may have. With `None`, any workspace will
    /// do.
    pub fn is_listed_in(&self, workspace: Option<&Path>) -> bool {
        let is_here = |workspace: &Path| {
            self.workspace.is_empty()
                || self.workspace == workspace.to_string_lossy()
                || self.workspace_id.is_some_and(|id| folder_id(workspace) == Some(id))
        };
        !self.delegated && workspace.is_none_or(is_here)
    }
}

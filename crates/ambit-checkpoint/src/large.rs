//! The large contents of a pack, each in a file that is named by its hash, so that none is ever held in memory.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use ambit_log::OrLog;
use rustix::fs::{AtFlags, CWD, linkat, statvfs};

use crate::history::Root;
use crate::pack::hash;
use crate::screen::{Screen, Screened};
use crate::stat::{Stat, open_file};
use crate::tree::Hash;
use crate::{private_file, private_folder};

/// A content with more bytes than this is large.
pub(crate) const LARGE: u64 = 4 << 20;

pub(crate) struct Large {
    folder: PathBuf,
    sizes: HashMap<Hash, u64>,
    /// What this process has added, in order.
    pub added: Vec<Hash>,
}

impl Large {
    pub fn open(folder: PathBuf) -> Self {
        let size = |file: fs::DirEntry| {
            Some((Root::try_from(file.file_name().into_string().ok()?).ok()?.0, file.metadata().ok()?.len()))
        };
        let sizes = fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(size).collect();
        Self { folder, sizes, added: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.sizes.values().sum()
    }

    pub fn has(&self, hash: &Hash) -> bool {
        self.sizes.contains_key(hash)
    }

    fn path(&self, hash: &Hash) -> PathBuf {
        self.folder.join(String::from(Root(*hash)))
    }

    /// Keeps the file `name`: by a hard link if it `is_immutable` and on this file system, and else by a copy.
    pub fn add(
        &mut self,
        (folder, name): (BorrowedFd<'_>, &OsStr),
        stat: &Stat,
        is_immutable: bool,
        keys: &Screen,
    ) -> io::Result<Hash> {
        private_folder(&self.folder)?;
        let draft = self.folder.join("draft");
        let clear = || match fs::remove_file(&draft) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        let is_same = |opened: Stat| match opened.inode == stat.inode {
            true => Ok(()),
            false => Err(io::Error::other("it was replaced")),
        };
        let keep = || {
            // A draft that a crash left may be a link to one of git's files, which must not be written to.
            clear()?;
            if is_immutable && linkat(folder, name, CWD, &draft, AtFlags::empty()).is_ok() {
                is_same(Stat::at(CWD, draft.as_os_str())?.0)?;
            } else {
                let (source, opened, _) = open_file(folder, name)?;
                is_same(opened)?;
                // Leave the user as much room as the copy takes.
                let disk = statvfs(&self.folder)?;
                if disk.f_bavail.saturating_mul(disk.f_frsize) / 2 < stat.size {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                // Between files this shares their blocks, where the file system can.
                io::copy(&mut source.take(stat.size), &mut private_file().write(true).open(&draft)?)?;
            }
            let kept = Screened::new(open_file(CWD, draft.as_os_str())?.0.take(stat.size), keys);
            let hash = hash(blake3::Hasher::new().update_reader(kept)?);
            fs::rename(&draft, self.path(&hash)).map(|()| hash)
        };
        let kept = keep();
        clear().or_log("remove a draft");
        let hash = kept?;
        if self.sizes.insert(hash, stat.size).is_none() {
            self.added.push(hash);
        }
        Ok(hash)
    }

    /// Takes a content over from another pack.
    pub fn link(&mut self, from: &Self, hash: &Hash) -> io::Result<()> {
        private_folder(&self.folder)?;
        let (old, new) = (from.path(hash), self.path(hash));
        fs::hard_link(&old, &new).or_else(|_| fs::copy(&old, &new).map(drop))?;
        self.sizes.extend(from.sizes.get_key_value(hash));
        Ok(())
    }

    /// Writes a content out, and fails at its end if it does not match its hash.
    pub fn copy(&self, wanted: &Hash, to: &mut impl Write) -> io::Result<()> {
        let (mut file, mut hasher) = (File::open(self.path(wanted))?, blake3::Hasher::new());
        let mut buffer = vec![0; 256 << 10];
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            to.write_all(&buffer[..count])?;
        }
        if hash(&hasher) == *wanted { Ok(()) } else { Err(io::Error::other("its checkpoint is damaged")) }
    }

    pub fn sync(&self, hash: &Hash) -> io::Result<()> {
        File::open(self.path(hash))?.sync_data()
    }

    /// Removes all but the first `count` contents that were added.
    pub fn rewind(&mut self, count: usize) -> io::Result<()> {
        for hash in self.added.split_off(count) {
            self.sizes.remove(&hash);
            fs::remove_file(self.path(&hash))?;
        }
        Ok(())
    }
}

//! A content-addressed store in a single file, so that 100,000 small files cost few writes.
//!
//! `data` holds the bytes. `index` has a record for each content, written after it. After a crash, whatever one
//! file has without its counterpart in the other is dropped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::large::Large;
use crate::tree::{self, Entry, Hash};
use crate::{Error, failed, private_file, private_folder};

/// The size of an index record: a hash and a length. Each content starts where the previous one ends.
const RECORD: usize = 20;
/// The hash of no bytes, which every pack has without storing it.
const EMPTY: Hash = 0xaf1349b9_f5f9a1a6_a0404dea_36dcc949_u128.to_be_bytes();
/// How much is read or written at once.
const CHUNK: usize = 64 << 10;

pub(crate) struct Pack {
    folder: PathBuf,
    data: Tail,
    index: Tail,
    /// The offset and the length of each content.
    places: HashMap<Hash, ([u8; 8], u32)>,
    pub large: Large,
}

/// An append-only file whose latest bytes are buffered in memory.
struct Tail {
    file: File,
    written: u64,
    pending: Vec<u8>,
}

/// A position to rewind to.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u64, u64, usize);

impl Tail {
    fn len(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.pending, self.written)?;
        self.written = self.len();
        self.pending.clear();
        Ok(())
    }

    fn cut(&mut self, length: u64) -> io::Result<()> {
        self.pending.truncate(length.saturating_sub(self.written) as usize);
        if length < self.written {
            self.file.set_len(length)?;
            self.written = length;
        }
        Ok(())
    }
}

pub(crate) fn hash(hasher: &blake3::Hasher) -> Hash {
    std::array::from_fn({
        let whole = hasher.finalize();
        move |at| whole.as_bytes()[at]
    })
}

impl Pack {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let open = || {
            private_folder(folder)?;
            let tail = |name| {
                let file = private_file().read(true).write(true).open(folder.join(name))?;
                io::Result::Ok(Tail { written: file.metadata()?.len(), file, pending: Vec::new() })
            };
            let (mut data, mut index) = (tail("data")?, tail("index")?);
            let mut places = HashMap::with_capacity(index.written as usize / RECORD);
            let (mut reader, mut end, mut records) = (BufReader::new(&index.file), 0u64, 0);
            let (mut hash, mut length) = (Hash::default(), [0; 4]);
            while records < index.written / RECORD as u64 {
                reader.read_exact(&mut hash).and_then(|()| reader.read_exact(&mut length))?;
                let length = u32::from_le_bytes(length);
                if end + u64::from(length) > data.written {
                    break;
                }
                places.insert(hash, (end.to_le_bytes(), length));
                (end, records) = (end + u64::from(length), records + 1);
            }
            index.cut(records * RECORD as u64).and_then(|()| data.cut(end))?;
            let large = Large::open(folder.join("large"));
            io::Result::Ok(Self { folder: folder.to_owned(), data, index, places, large })
        };
        open().map_err(failed("open", folder))
    }

    pub fn len(&self) -> u64 {
        self.data.len() + self.large.len()
    }

    pub fn has(&self, hash: &Hash) -> bool {
        self.places.contains_key(hash) || self.large.has(hash) || *hash == EMPTY
    }

    /// Stores what `source` gives, up to `size` bytes. The inner error is the source's.
    pub fn add(&mut self, source: impl Read, size: u64) -> Result<io::Result<Hash>, Error> {
        let (start, mut hasher) = (self.data.len(), blake3::Hasher::new());
        let mut source = source.take(size.min(u32::MAX.into()));
        let outcome = loop {
            if self.data.pending.len() >= CHUNK {
                self.data.flush().map_err(failed("write", &self.folder))?;
            }
            let (pending, wanted) = (&mut self.data.pending, source.limit().min(CHUNK as u64) as usize);
            let at = pending.len();
            pending.resize(at + wanted, 0);
            let read = source.read(&mut pending[at..]);
            pending.truncate(at + *read.as_ref().unwrap_or(&0));
            hasher.update(&pending[at..]);
            match read {
                Ok(0) => break Ok(hash(&hasher)),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => break Err(error),
                _ => {}
            }
        };
        match outcome {
            Ok(hash) if !self.has(&hash) => {
                let length = (self.data.len() - start) as u32;
                self.places.insert(hash, (start.to_le_bytes(), length));
                self.index.pending.extend(hash.into_iter().chain(length.to_le_bytes()));
                if self.index.pending.len() >= CHUNK {
                    self.flush()?;
                }
            }
            _ => self.data.cut(start).map_err(failed("write", &self.folder))?,
        }
        Ok(outcome)
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) -> Result<Hash, Error> {
        self.add(bytes, bytes.len() as u64)?.map_err(failed("write", &self.folder))
    }

    /// Reads and verifies a content. A damaged one is forgotten, so that the next snapshot stores it again.
    pub fn read(&mut self, wanted: &Hash) -> Result<Vec<u8>, Error> {
        if *wanted == EMPTY {
            return Ok(Vec::new());
        }
        if self.large.has(wanted) {
            let mut bytes = Vec::new();
            return self.large.copy(wanted, &mut bytes).map(|()| bytes).map_err(|_| self.damaged());
        }
        let &(offset, length) = self.places.get(wanted).ok_or_else(|| self.damaged())?;
        let offset = u64::from_le_bytes(offset);
        if offset + u64::from(length) > self.data.written {
            self.flush()?;
        }
        let mut bytes = vec![0; length as usize];
        self.data.file.read_exact_at(&mut bytes, offset).map_err(failed("read", &self.folder))?;
        if hash(blake3::Hasher::new().update(&bytes)) != *wanted {
            self.places.remove(wanted);
            return Err(self.damaged());
        }
        Ok(bytes)
    }

    /// Writes a content out, without holding a large one in memory.
    pub fn copy(&mut self, wanted: &Hash, to: &mut impl Write) -> io::Result<()> {
        match self.large.has(wanted) {
            true => self.large.copy(wanted, to),
            false => to.write_all(&self.read(wanted).map_err(io::Error::other)?),
        }
    }

    /// Verifies a small content, and waits until a large one is on the disk. That one is verified as it is copied.
    pub fn secure(&mut self, hash: &Hash) -> Result<(), Error> {
        match self.large.has(hash) {
            true => self.large.sync(hash).map_err(failed("write", &self.folder)),
            false => self.read(hash).map(drop),
        }
    }

    /// The entries of a folder. Without a tree, it has none.
    pub fn entries(&mut self, tree: Option<Hash>) -> Result<Vec<Entry>, Error> {
        let Some(tree) = tree else { return Ok(Vec::new()) };
        tree::decode(&self.read(&tree)?).ok_or_else(|| self.damaged())
    }

    pub fn mark(&self) -> Mark {
        Mark(self.data.len(), self.index.len(), self.large.added.len())
    }

    /// Removes everything that was added after `mark`.
    pub fn rewind(&mut self, Mark(data, index, large): Mark) -> Result<(), Error> {
        self.large.rewind(large).map_err(failed("write", &self.folder))?;
        self.places.retain(|_, (offset, _)| u64::from_le_bytes(*offset) < data);
        self.index.cut(index).and_then(|()| self.data.cut(data)).map_err(failed("write", &self.folder))
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.data.flush().and_then(|()| self.index.flush()).map_err(failed("write", &self.folder))
    }

    /// Waits until all of it is on the disk.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.flush()?;
        let synced = self.data.file.sync_data().and_then(|()| self.index.file.sync_data());
        synced.map_err(failed("write", &self.folder))
    }

    fn damaged(&self) -> Error {
        Error::Damaged(self.folder.parent().unwrap_or(&self.folder).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_content_is_stored_once_and_a_crash_loses_only_the_end() {
        let folder = tempfile::tempdir().unwrap();
        let (mut pack, large) = (Pack::open(folder.path()).unwrap(), vec![7; 3 * CHUNK + 1]);
        let [first, again, last] = [&large[..], &large, b"last"].map(|bytes| pack.add_bytes(bytes).unwrap());
        pack.flush().unwrap();
        assert_eq!((first, pack.len()), (again, large.len() as u64 + 4));

        pack.data.file.set_len(pack.len() - 1).unwrap();
        let mut pack = Pack::open(folder.path()).unwrap();
        assert!(!pack.has(&last));
        assert_eq!(pack.add_bytes(b"").unwrap(), EMPTY);
        let other = pack.add_bytes(b"other").unwrap();
        pack.flush().unwrap();
        let mut pack = Pack::open(folder.path()).unwrap();
        assert_eq!((pack.read(&first).unwrap(), pack.read(&other).unwrap()), (large, b"other".to_vec()));

        pack.data.file.write_all_at(b"x", 5).unwrap();
        assert!(matches!(pack.read(&first), Err(Error::Damaged(_))));
    }
}

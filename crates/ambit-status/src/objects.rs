//! Reads commits and trees, loose or packed.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use crate::folder::Folder;

const MAX_OBJECT_BYTES: usize = 1 << 20;
/// git's own chains are at most 50 long, unless it is told otherwise.
const MAX_DELTAS: usize = 250;
/// Where the ids start in a pack's index, after its header and its table of first bytes.
const IDS: u64 = 8 + 256 * 4;
const OFFSET_DELTA: u8 = 6;
const REF_DELTA: u8 = 7;

pub(crate) struct Objects<'a> {
    pub common: &'a Folder,
    /// The names of the packs, without their extension.
    packs: OnceCell<Vec<String>>,
    deadline: Instant,
}

impl<'a> Objects<'a> {
    pub fn new(common: &'a Folder, deadline: Instant) -> Self {
        Self { common, packs: OnceCell::new(), deadline }
    }

    /// `None` once the time is up.
    pub fn in_time(&self) -> Option<()> {
        (Instant::now() < self.deadline).then_some(())
    }

    /// The content of the object with this id in hex.
    pub fn read(&self, id: &str) -> Option<Vec<u8>> {
        let byte = |at| u8::from_str_radix(id.get(at..at + 2)?, 16).ok();
        let raw: Vec<u8> = (0..id.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        self.in_time().filter(|()| matches!(raw.len(), 20 | 32))?;
        let loose = format!("objects/{}/{}", &id[..2], &id[2..]);
        if let Some(bytes) = self.common.bytes(loose, MAX_OBJECT_BYTES as u64) {
            let mut object = decompress_to_vec_zlib_with_limit(&bytes, MAX_OBJECT_BYTES).ok()?;
            return Some(object.split_off(object.iter().position(|byte| *byte == 0)? + 1));
        }
        let packs = self.packs.get_or_init(|| {
            let names = self.common.names("objects/pack");
            names
                .iter()
                .filter_map(|name| Some(format!("objects/pack/{}", name.strip_suffix(".idx")?)))
                .collect()
        });
        packs.iter().find_map(|name| {
            let index = self.in_time().and_then(|()| self.common.file(format!("{name}.idx")))?;
            let offset = offset_of(&index, &raw)?;
            self.unpack(&self.common.file(format!("{name}.pack"))?, &index, offset, raw.len())
        })
    }

    fn unpack(&self, pack: &File, index: &File, mut offset: u64, id_bytes: usize) -> Option<Vec<u8>> {
        let mut deltas: Vec<Vec<u8>> = Vec::new();
        while deltas.len() <= MAX_DELTAS && deltas.iter().map(Vec::len).sum::<usize>() <= MAX_OBJECT_BYTES {
            let head = read_at(pack, offset, 64)?;
            let mut rest = &head[..];
            let first = *rest.split_off_first()?;
            let high = if first & 0x80 == 0 { 0 } else { number(&mut rest)? };
            let size = Some(high * 16 + usize::from(first & 15)).filter(|size| *size <= MAX_OBJECT_BYTES)?;
            let base = match first >> 4 & 7 {
                OFFSET_DELTA => Some(offset.checked_sub(ambit_git::number(&mut rest)? as u64)?),
                REF_DELTA => Some(offset_of(index, rest.split_off(..id_bytes)?)?),
                _ => None,
            };
            // Compressed data can be a little longer than what it holds.
            let data = read_at(pack, offset + (head.len() - rest.len()) as u64, size + size / 8 + 128)?;
            let data = decompress_to_vec_zlib_with_limit(&data, size + 1).ok()?;
            let Some(base) = base else {
                let next =
                    |base: Vec<u8>, delta: &Vec<u8>| self.in_time().and_then(|()| patched(&base, delta));
                return deltas.iter().rev().try_fold(data, next);
            };
            deltas.push(data);
            offset = base;
        }
        None
    }
}

fn read_at(file: &File, offset: u64, max_bytes: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; max_bytes];
    let count = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(count);
    Some(bytes)
}

/// Where an object is in its pack, by an index of version 2.
fn offset_of(index: &File, id: &[u8]) -> Option<u64> {
    let word = |at| Some(u64::from(u32::from_be_bytes(*read_at(index, at, 4)?.first_chunk()?)));
    let (count, width) = (word(IDS - 4).filter(|_| word(4) == Some(2))?, id.len() as u64);
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = (low + high) / 2;
        match read_at(index, IDS + middle * width, id.len())?[..].cmp(id) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => {
                let offsets = IDS + count * (width + 4);
                let offset = word(offsets + middle * 4)?;
                // An offset past 2 GiB is in a further table, of wider numbers.
                let Some(wide) = offset.checked_sub(1 << 31) else { return Some(offset) };
                let at = offsets + count * 4 + wide * 8;
                return Some(word(at)? << 32 | word(at + 4)?);
            }
        }
    }
    None
}

/// Takes a number of up to 28 bits, whose low bits come first.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)))
}

fn patched(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let size = number(&mut delta).and(number(&mut delta)).filter(|size| *size <= MAX_OBJECT_BYTES)?;
    let mut object = Vec::with_capacity(size);
    while let Some(&command) = delta.split_off_first().filter(|_| object.len() < size) {
        if command & 0x80 == 0 {
            object.extend_from_slice(delta.split_off(..usize::from(command))?);
            continue;
        }
        // The command's bits say which bytes of the offset and the length follow.
        let mut field = |bits: std::ops::Range<u8>| {
            bits.enumerate().filter(|(_, bit)| command >> bit & 1 == 1).try_fold(0, |sum, (place, _)| {
                Some(sum | usize::from(*delta.split_off_first()?) << (8 * place))
            })
        };
        let (start, length) = (field(0..4)?, field(4..7)?);
        object.extend_from_slice(base.get(start..)?.get(..if length == 0 { 0x10000 } else { length })?);
    }
    (object.len() == size).then_some(object)
}

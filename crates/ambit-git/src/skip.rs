//! Sets and clears the `skip-worktree` bits of an index, and what it has cached of a file.

use crate::index::{ENTRY_HEAD_BYTES, RawEntry, digest, entries};

const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const SKIP_WORKTREE: u16 = 0x4000;

/// The index with other bits. `choose` gets each merged entry's name and bit, and gives its new bit. The result is
/// `None` for an index that is damaged or split, since the entries of a split one are in another file.
pub fn with_skip_bits(content: &[u8], mut choose: impl FnMut(&[u8], bool) -> bool) -> Option<Vec<u8>> {
    let id_bytes =
        [20, 32].into_iter().find(|id_bytes| entries(content, *id_bytes, |_| Some(())).is_some())?;
    let (mut new, mut is_extended) = (content[..12].to_vec(), false);
    let is_compressed = content[7] == 4;
    let rest = entries(content, id_bytes, |RawEntry { head, flags, more_flags, stored_name, name }| {
        let is_set = more_flags & SKIP_WORKTREE != 0;
        let is_wanted = if flags & STAGE == 0 { choose(name, is_set) } else { is_set };
        let (start, more_flags) =
            (new.len(), more_flags & !SKIP_WORKTREE | if is_wanted { SKIP_WORKTREE } else { 0 });
        new.extend(&head[..ENTRY_HEAD_BYTES + id_bytes]);
        new.extend((flags & !EXTENDED | if more_flags == 0 { 0 } else { EXTENDED }).to_be_bytes());
        new.extend(more_flags.to_be_bytes().iter().filter(|_| more_flags != 0));
        new.extend(stored_name);
        if !is_compressed {
            new.resize(start + (new.len() - start).next_multiple_of(8), 0);
        }
        is_extended |= more_flags != 0;
        Some(())
    })?;
    if !is_compressed {
        new[7] = if is_extended { 3 } else { 2 };
    }
    let mut extensions = rest.get(..rest.len().checked_sub(id_bytes)?)?;
    while let Some((name, after)) = extensions.split_first_chunk::<4>() {
        let length = u32::from_be_bytes(*after.first_chunk()?) as usize;
        let (extension, after) = extensions.split_at_checked(length.checked_add(8)?)?;
        match name {
            b"link" => return None,
            // These only speed up reading, and hold the offsets of entries that have moved.
            b"EOIE" | b"IEOT" => {}
            _ => new.extend(extension),
        }
        extensions = after;
    }
    new.extend(digest(&new, id_bytes));
    Some(new)
}

/// The index with other cached sizes. `choose` gets each entry's name and size, and gives its new size. With a size of
/// zero, git compares the file by its content.
pub fn with_cached_sizes(content: &[u8], choose: impl Fn(&[u8], u32) -> u32) -> Option<Vec<u8>> {
    [20, 32].into_iter().find_map(|id_bytes| {
        let mut new = content[..content.len().checked_sub(id_bytes)?].to_vec();
        entries(content, id_bytes, |RawEntry { head, name, .. }| {
            // The size is the last of the numbers before the object id.
            let end = head.as_ptr().addr() - content.as_ptr().addr() + ENTRY_HEAD_BYTES;
            let size = new.get_mut(end - 4..end)?.first_chunk_mut()?;
            *size = choose(name, u32::from_be_bytes(*size)).to_be_bytes();
            Some(())
        })?;
        new.extend(digest(&new, id_bytes));
        Some(new)
    })
}

//! Which files git tracks, and with what content.

use std::ops::Range;

/// The bytes of an entry before its object id.
pub(crate) const ENTRY_HEAD_BYTES: usize = 40;
/// The bits of an entry's flags that are set only in a conflict.
pub(crate) const STAGE: u16 = 0x3000;
/// In version 4 each name reuses the start of the previous one, so without these limits a small file could expand
/// to gigabytes.
const MAX_NAME_BYTES: usize = 4096;
const MAX_BYTES_OF_NAMES: usize = 512 << 20;

/// The entries of a repository's index.
#[derive(Debug, Default)]
pub struct Index {
    /// Each entry's name, followed by its object id.
    bytes: Vec<u8>,
    /// Where each name lies in `bytes`, in git's order.
    names: Vec<Range<usize>>,
    /// Each entry's mode and its two sets of flags.
    modes: Vec<([u8; 4], u16, u16)>,
    /// Whether the index could be read, and is not split in two files.
    is_whole: bool,
    id_bytes: usize,
}

impl Index {
    /// Reads an index of version 2, 3 or 4. One that cannot be read tracks nothing.
    pub fn parse(content: &[u8]) -> Self {
        // Only the repository's config says whether ids are SHA-1 or SHA-256, but the wrong length does not parse.
        [20, 32].into_iter().find_map(|id_bytes| Self::parse_with(content, id_bytes)).unwrap_or_default()
    }

    fn parse_with(content: &[u8], id_bytes: usize) -> Option<Self> {
        let mut index = Self { id_bytes, ..Self::default() };
        let rest = entries(content, id_bytes, |RawEntry { head, flags, more_flags, name, .. }| {
            index.modes.push((*head[24..].first_chunk()?, flags, more_flags));
            index.names.push(index.bytes.len()..index.bytes.len() + name.len());
            index.bytes.extend(name.iter().chain(&head[ENTRY_HEAD_BYTES..]));
            (index.bytes.len() < MAX_BYTES_OF_NAMES).then_some(())
        })?;
        index.is_whole = !rest.starts_with(b"link");
        Some(index)
    }

    /// Whether both are known to differ only in what git has cached about the files.
    pub fn stages_the_same(&self, other: &Self) -> bool {
        (self.is_whole && other.is_whole)
            && (&self.modes, &self.names, &self.bytes) == (&other.modes, &other.names, &other.bytes)
    }

    /// The name and the id of each entry that `earlier` lacks, or has with another content or mode.
    pub fn staged_since(&self, earlier: &Self) -> Vec<(Vec<u8>, String)> {
        if std::ptr::eq(self, earlier) || self.stages_the_same(earlier) {
            return Vec::new();
        }
        let staged = self.names.iter().enumerate().filter_map(|(at, name)| {
            let (name, entry) = (&self.bytes[name.clone()], self.entry(at)?);
            (earlier.find(name).and_then(|at| earlier.entry(at)) != Some(entry))
                .then(|| (name.into(), hex(entry.0)))
        });
        staged.collect()
    }

    /// The path of each file, from the top of the work tree.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.names.iter().map(|name| &self.bytes[name.clone()])
    }

    /// Whether it has a file at `path` or beneath it.
    pub fn tracks_beneath(&self, path: &[u8]) -> bool {
        let folder = [path, b"/"].concat();
        let first = self.names.partition_point(|name| self.bytes[name.clone()] < *folder);
        self.tracks(path)
            || self.names.get(first).is_some_and(|name| self.bytes[name.clone()].starts_with(&folder))
    }

    /// Whether it has a file at `path`, which starts at the top of the work tree.
    pub fn tracks(&self, path: &[u8]) -> bool {
        self.find(path).is_some()
    }

    /// Whether `path` has a conflict that has not been resolved.
    pub fn is_unmerged(&self, path: &[u8]) -> bool {
        self.find(path).is_some_and(|at| self.modes[at].1 & STAGE != 0)
    }

    /// Whether it has just this content there, which git can then print for anyone who may read the repository.
    pub fn holds(&self, path: &[u8], content: &[u8]) -> bool {
        self.find(path)
            .and_then(|at| self.entry(at))
            .is_some_and(|(id, _)| blob_ids(content).contains(&hex(id)))
    }

    fn find(&self, path: &[u8]) -> Option<usize> {
        self.names.binary_search_by(|name| self.bytes[name.clone()].cmp(path)).ok()
    }

    /// The id and the mode of the entry at a position.
    fn entry(&self, at: usize) -> Option<(&[u8], [u8; 4])> {
        Some((self.bytes.get(self.names[at].end..)?.get(..self.id_bytes)?, self.modes[at].0))
    }
}

/// An entry as the file has it.
pub(crate) struct RawEntry<'a> {
    /// The file's status, followed by its object id.
    pub head: &'a [u8],
    pub flags: u16,
    pub more_flags: u16,
    /// The name with its final zero, and in version 4 without the start that it shares with the previous one.
    pub stored_name: &'a [u8],
    pub name: &'a [u8],
}

/// Calls `each` with every entry, and returns what follows the last.
pub(crate) fn entries(
    content: &[u8],
    id_bytes: usize,
    mut each: impl FnMut(RawEntry<'_>) -> Option<()>,
) -> Option<&[u8]> {
    fn word(bytes: &[u8]) -> Option<(u16, &[u8])> {
        bytes.split_first_chunk().map(|(word, after)| (u16::from_be_bytes(*word), after))
    }
    let (version, rest) = content.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let version = Some(u32::from_be_bytes(*version)).filter(|version| (2..=4).contains(version))?;
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let (head, after) = rest.split_at_checked(ENTRY_HEAD_BYTES + id_bytes)?;
        let (flags, after) = word(after)?;
        let (more_flags, stored) = if flags & 0x4000 == 0 { (0, after) } else { word(after)? };
        let mut after = stored;
        let dropped = if version == 4 { number(&mut after)? } else { name.len() };
        let length = after.iter().take(MAX_NAME_BYTES).position(|&byte| byte == 0)?;
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(&after[..length]);
        (name.len() < MAX_NAME_BYTES && name.len().min(0xfff) == usize::from(flags & 0xfff)).then_some(())?;
        let stored_name = &stored[..stored.len() - after.len() + length + 1];
        let used = rest.len() - after.len() + length + 1;
        rest = rest.get(if version == 4 { used } else { used.next_multiple_of(8) }..)?;
        each(RawEntry { head, flags, more_flags, stored_name, name: &name })?;
    }
    Some(rest)
}

/// Takes a number of variable length, whose high bits come first, from the start of `bytes`.
pub fn number(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

/// The ids under which git could store a file: by either hash, and with its line ends as they are or converted.
pub fn blob_ids(content: &[u8]) -> Vec<String> {
    let is_converted = |at: usize| content[at..].starts_with(b"\r\n");
    let converted: Vec<u8> =
        (0..content.len()).filter(|&at| !is_converted(at)).map(|at| content[at]).collect();
    let mut ids = Vec::new();
    for form in [content].into_iter().chain(Some(&converted[..]).filter(|converted| *converted != content)) {
        ids.extend(object_ids("blob", form));
    }
    ids
}

/// A hash of `path`, to name what is stored about it. Stored names depend on it, so it must not change.
pub fn path_id(path: &std::path::Path) -> String {
    blob_ids(path.as_os_str().as_encoded_bytes()).swap_remove(0)
}

/// The SHA-256 of `content`, in hexadecimal.
pub fn content_id(content: &[u8]) -> String {
    hex(&digest(content, 32))
}

/// An object's id by SHA-1, and by SHA-256.
pub(crate) fn object_ids(kind: &str, content: &[u8]) -> [String; 2] {
    let object = [format!("{kind} {}\0", content.len()).as_bytes(), content].concat();
    [20, 32].map(|id_bytes| hex(&digest(&object, id_bytes)))
}

pub(crate) fn digest(bytes: &[u8], id_bytes: usize) -> Vec<u8> {
    match id_bytes {
        20 => <sha1::Sha1 as sha1::Digest>::digest(bytes).to_vec(),
        _ => <sha2::Sha256 as sha2::Digest>::digest(bytes).to_vec(),
    }
}

/// An object id as text.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::Index;

    #[test]
    fn every_form_that_git_writes_is_read_and_no_damage_to_it_panics() {
        for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2), ("sha256", 4)] {
            let folder = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={hash}; mkdir -p a/{long}; echo one > a/{long}/x; echo two > a/y; \
                 touch later; git add a; git add -N later; git update-index --index-version {version}",
                long = "b".repeat(200)
            );
            let mut shell = std::process::Command::new("sh");
            assert!(
                shell
                    .current_dir(&folder)
                    .env("HOME", folder.path())
                    .args(["-ec", &script])
                    .status()
                    .unwrap()
                    .success()
            );
            let content = std::fs::read(folder.path().join(".git/index")).unwrap();
            let index = Index::parse(&content);
            assert!(index.holds(b"a/y", b"two\n") && index.holds(b"a/y", b"two\r\n"), "{hash} {version}");
            assert!(index.tracks(b"later") && !index.tracks(b"a") && !index.holds(b"a/y", b"one\n"));
            assert!(index.tracks_beneath(b"a") && !index.tracks_beneath(b"late"));

            let skipping = crate::with_skip_bits(&content, |name, _| name == b"a/y").unwrap();
            assert_eq!(crate::with_skip_bits(&skipping, |_, _| false).unwrap(), content);
            std::fs::write(folder.path().join(".git/index"), skipping).unwrap();
            let mut git = std::process::Command::new("sh");
            let listed =
                git.current_dir(&folder).args(["-c", "git fsck && git ls-files -t a/y later"]).output();
            assert!(listed.unwrap().stdout.ends_with(b"S a/y\nH later\n"));

            for at in 0..content.len() {
                crate::with_skip_bits(&content[..at], |_, _| true);
                let flipped = [&content[..at], &[!content[at]], &content[at + 1..]].concat();
                assert!(
                    !Index::parse(&flipped).tracks(b"other")
                        && !Index::parse(&content[..at]).tracks(b"other")
                );
            }
        }
    }
}

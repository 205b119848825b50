//! Reading a journal a line at a time.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use ambit_protocol::{Entry, Record, Reply};

use crate::line::{self, Undecoded};
use crate::{Error, failed, spill_path};

const BAD_FILE: &str = "names a file of full output that is missing or changed";

/// Yields a journal's lines in order, holding only one in memory.
pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    buffer: Vec<u8>,
    number: u64,
    /// A record to yield next, after the report of the gap before it.
    held: Option<Stored>,
    after_damage: bool,
    pub(crate) last_hash: String,
    pub(crate) ends_in_newline: bool,
}

#[derive(Debug)]
pub enum Line {
    /// A record that matches its hash.
    Record(Stored),
    Damaged(Damage),
}

#[derive(Debug)]
pub struct Stored {
    /// Its line in the file, from 1.
    pub line: u64,
    /// When it was written, in milliseconds since 1970.
    pub time: u64,
    pub record: Record,
    pub(crate) full_hash: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {problem}")]
pub struct Damage {
    /// The line, from 1.
    pub line: u64,
    pub problem: &'static str,
}

impl Reader {
    /// Opens the journal at `path`, which may be in use.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(failed("open", path))?;
        let (path, file) = (path.to_owned(), BufReader::with_capacity(64 << 10, file));
        let (buffer, number, held, after_damage, last_hash) = Default::default();
        Ok(Self { path, file, buffer, number, held, after_damage, last_hash, ends_in_newline: true })
    }

    /// Only the intact records.
    pub fn records(self) -> impl Iterator<Item = Result<Stored, Error>> {
        self.filter_map(|line| match line {
            Ok(Line::Record(stored)) => Some(Ok(stored)),
            Ok(Line::Damaged(_)) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// Calls `visit` with each entry and its whole text. Returns how many lines and files could not be read.
    pub fn each_text(self, mut visit: impl FnMut(&Entry, &str)) -> Result<u64, Error> {
        let (path, mut unread) = (self.path.clone(), 0);
        for line in self {
            let Line::Record(stored) = line? else {
                unread += 1;
                continue;
            };
            for entry in stored.record.entries() {
                let (text, is_whole) = stored.full_text(entry, &path);
                unread += u64::from(!is_whole);
                visit(entry, &text);
            }
        }
        Ok(unread)
    }

    /// The model's side of the thread, for playing it again.
    pub fn replies(self) -> Result<Vec<Reply>, Error> {
        let mut replies = Vec::new();
        for stored in self.records() {
            if let Record::Reply { entries, usage } = stored?.record {
                let items = entries.iter().map(|entry| (*entry.item).clone()).collect();
                replies.push(Reply { items, usage, ..Reply::default() });
            }
        }
        Ok(replies)
    }

    /// Checks every line, the hash chain and every file of full output. Returns the number of intact records, and
    /// the damage.
    pub fn verify(self) -> Result<(u64, Vec<Damage>), Error> {
        let path = self.path.clone();
        let (mut records, mut damage) = (0, Vec::new());
        for line in self {
            match line? {
                Line::Damaged(found) => damage.push(found),
                Line::Record(stored) => {
                    records += 1;
                    if stored.full_hash.is_some() && stored.full_output(&path).is_none() {
                        damage.push(Damage { line: stored.line, problem: BAD_FILE });
                    }
                }
            }
        }
        Ok((records, damage))
    }

    fn read(&mut self) -> Result<Option<Line>, Error> {
        if let Some(stored) = self.held.take() {
            return Ok(Some(Line::Record(stored)));
        }
        let text = loop {
            self.buffer.clear();
            if self.file.read_until(b'\n', &mut self.buffer).map_err(failed("read", &self.path))? == 0 {
                return Ok(None);
            }
            self.number += 1;
            self.ends_in_newline = self.buffer.ends_with(b"\n");
            // Tolerate the byte order mark and CRLF that an editor or a Windows checkout adds.
            let text = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer).trim_ascii();
            if !text.is_empty() {
                break text;
            }
        };
        let (envelope, hash) = match line::decode(text, self.number == 1) {
            Ok(intact) => intact,
            Err(Undecoded::Newer(version)) => return Err(Error::Newer { path: self.path.clone(), version }),
            Err(Undecoded::Damaged(problem)) => {
                self.after_damage = true;
                return Ok(Some(Line::Damaged(Damage { line: self.number, problem })));
            }
        };
        let line::Envelope { prev, time, full_hash, record } = envelope;
        let stored = Stored { line: self.number, time, record, full_hash };
        let explained = std::mem::take(&mut self.after_damage);
        if prev == std::mem::replace(&mut self.last_hash, hash) || explained {
            return Ok(Some(Line::Record(stored)));
        }
        self.held = Some(stored);
        let problem = "does not follow the line before it: lines were removed, added or moved";
        Ok(Some(Line::Damaged(Damage { line: self.number, problem })))
    }
}

impl Iterator for Reader {
    type Item = Result<Line, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl Stored {
    /// The whole text of one of this record's entries: for an output that was cut, the uncut one.
    /// If that is lost, the cut one and `false`.
    pub fn full_text<'a>(&self, entry: &'a Entry, journal: &Path) -> (Cow<'a, str>, bool) {
        match self.full_output(journal) {
            Some(text) => (text.into(), true),
            None => (entry.item.text(), !matches!(self.record, Record::Output { full_bytes: Some(_), .. })),
        }
    }

    /// Reports the record's file of full output if it is missing. This does not check its hash, which would slow
    /// resuming.
    pub(crate) fn missing_file(&self, journal: &Path) -> Option<Damage> {
        let (Record::Output { entry, .. }, Some(_)) = (&self.record, &self.full_hash) else { return None };
        (!spill_path(journal, entry.id).exists()).then_some(Damage { line: self.line, problem: BAD_FILE })
    }

    pub(crate) fn full_output(&self, journal: &Path) -> Option<String> {
        let (Record::Output { entry, .. }, Some(hash)) = (&self.record, &self.full_hash) else { return None };
        let text = fs::read_to_string(spill_path(journal, entry.id)).ok()?;
        (line::hash(text.as_bytes()) == *hash).then_some(text)
    }
}

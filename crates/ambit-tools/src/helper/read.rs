//! `read_file` and `view_image`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::{Done, FileFailure, FileResult, Redactor, Use, expand, open_regular, read_whole};
use crate::capture::Capture;

/// The most text that one call reads after its offset.
const MAX_TEXT_MIB: u64 = 64;

/// The largest image file that is read.
const MAX_IMAGE_MIB: u64 = 5;

/// Room for the advice that follows the text.
const ADVICE_BYTES: usize = 200;

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadRequest {
    pub path: String,
    pub offset: u64,
    pub limit: Option<u64>,
    pub max_bytes: usize,
    pub is_numbered: bool,
}

pub(super) fn text(request: &ReadRequest, redactor: &Redactor) -> FileResult {
    let path = &expand(&request.path);
    let read = || match open_regular(path, File::options().read(true)) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            lines(Box::new(listing(path)?), request, false, redactor)
        }
        opened => lines(decoded(opened?)?, request, request.is_numbered, redactor),
    };
    read().map_err(|error| FileFailure::io(Use::Read, path, &error))
}

fn listing(folder: &Path) -> io::Result<impl BufRead + use<>> {
    let line = |entry: fs::DirEntry| {
        let slash = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{slash}\n", entry.file_name().display())
    };
    let mut names = fs::read_dir(folder)?.map(|entry| entry.map(line)).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(io::Cursor::new(names.concat()))
}

/// The file as UTF-8 with no byte order mark.
fn decoded(file: File) -> io::Result<Box<dyn BufRead>> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let start = reader.fill_buf()?;
    let binary = start.iter().take(8 << 10).any(|byte| *byte == 0);
    match Encoding::for_bom(start) {
        Some((encoding, mark)) if encoding == UTF_8 => reader.consume(mark),
        Some((encoding, mark)) => {
            reader.rewind()?;
            let bytes = read_whole(reader.get_ref(), MAX_TEXT_MIB, "convert it from UTF-16 with iconv")?;
            let rest = bytes.get(mark..).unwrap_or_default();
            if let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(rest) {
                return Ok(Box::new(io::Cursor::new(text.into_owned())));
            }
            reader.rewind()?;
        }
        None => {}
    }
    if binary {
        let size = reader.get_ref().metadata()?.len();
        let advice = "use view_image for a picture, or a command such as od";
        return Err(io::Error::other(format!("it is a binary file of {size} bytes; {advice}")));
    }
    Ok(Box::new(reader))
}

/// Whole lines from the offset on, as many as fit. Only a first line that is too long by itself is cut.
fn lines(
    mut source: Box<dyn BufRead>,
    request: &ReadRequest,
    is_numbered: bool,
    redactor: &Redactor,
) -> io::Result<Done> {
    let (first, limit) =
        (request.offset.max(1), request.limit.filter(|limit| *limit > 0).unwrap_or(u64::MAX));
    let room = request.max_bytes.saturating_sub(ADVICE_BYTES);
    let mut passed = 0;
    while passed + 1 < first && source.skip_until(b'\n')? > 0 {
        passed += 1;
    }
    if first > 1 && source.fill_buf()?.is_empty() {
        return Err(io::Error::other(format!("offset {first} is past its end; it has {passed} lines")));
    }
    let (mut capture, mut piece, mut taken) = (Capture::default(), Vec::new(), 0);
    let mut bounded = source.take(MAX_TEXT_MIB << 20);
    let (mut used, mut starts_line, mut is_full) = (0, true, false);
    // The file is read in pieces, because one line may be the whole file.
    while taken < limit && bounded.by_ref().take(64 << 10).read_until(b'\n', &mut piece)? > 0 {
        if piece.ends_with(b"\r\n") {
            piece.remove(piece.len() - 2);
        }
        let number = if is_numbered && starts_line { format!("{}\t", first + taken) } else { String::new() };
        used += number.len() + String::from_utf8_lossy(&piece).len();
        is_full = starts_line && taken > 0 && used > room;
        if is_full {
            break;
        }
        starts_line = piece.ends_with(b"\n");
        taken += u64::from(starts_line);
        capture.push(number.as_bytes());
        capture.push(&piece);
        piece.clear();
    }
    let is_spent = !is_full && bounded.limit() == 0;
    let has_more = is_full || !bounded.into_inner().fill_buf()?.is_empty();
    // A key is harder to recognize without its first or last line, or with numbers between its lines.
    if first > 1 || has_more || is_numbered {
        redactor.learn(&expand(&request.path));
    }
    let mut shown = capture.redacted(|text| redactor.redacted(text)).show(room);
    if let Some((head, _)) = shown.text.split_once(" tokens truncated…").filter(|_| shown.full.is_some()) {
        // The first line of `head` is the warning.
        let cut = passed + head.matches('\n').count() as u64;
        shown.text += &format!("\n[The cut starts in line {cut}. Read so long a line with a command.]\n");
    }
    if has_more && !is_spent {
        shown.text += &format!("[More lines follow. Go on with offset {}.]", first + taken);
    } else if shown.text.is_empty() {
        shown.text = "[It is empty.]".into();
    }
    if has_more && is_spent {
        // The same offset would stop at the same place.
        let advice = match taken {
            0 => "Read so long a line with a command.".into(),
            _ => format!("Go on with offset {}.", first + taken),
        };
        shown.text += &format!("\n[This is not the end: one call reads {MAX_TEXT_MIB} MiB. {advice}]");
    }
    Ok(redactor.done(shown))
}

pub(super) fn image(path: &Path) -> FileResult {
    let bytes = open_regular(path, File::options().read(true))
        .and_then(|file| read_whole(&file, MAX_IMAGE_MIB, "scale it down first"))
        .map_err(|error| FileFailure::io(Use::Read, path, &error))?;
    let image = ambit_image::fit(&bytes).map_err(|why| format!("cannot show {}: {why}", path.display()))?;
    let mut done = Done { image: Some(image.part), ..Done::default() };
    done.shown.text = image.note.unwrap_or_default();
    Ok(done)
}

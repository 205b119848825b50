//! The parts of an HTTP/1 message: where its head ends, and where its body does.

use std::io::{self, BufRead, Read, Write};

use httparse::Header;

pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;
pub(crate) const MAX_HEADERS: usize = 256;

/// Headers about one hop, which the next hop must not see.
const HOP_HEADERS: [&str; 6] =
    ["connection", "http2-settings", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"];

/// How the end of a body is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
    /// The body ends with the connection. A request without a length has no body.
    UntilClose,
}

pub(crate) fn is(header: &Header, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name)
}

/// How the body ends, or `None` if the next hop could read that differently, which would allow smuggling.
pub(crate) fn body_of(headers: &[Header]) -> Option<Framing> {
    let mut framing =
        headers.iter().filter(|header| is(header, "content-length") || is(header, "transfer-encoding"));
    match (framing.next(), framing.next()) {
        (None, _) => Some(Framing::UntilClose),
        (Some(header), None) if is(header, "content-length") => number(header.value, 10).map(Framing::Length),
        (Some(header), None) if header.value.eq_ignore_ascii_case(b"chunked") => Some(Framing::Chunked),
        _ => None,
    }
}

/// Whether a connection can serve another message after this one.
pub(crate) fn is_kept(version: u8, headers: &[Header]) -> bool {
    let mut options =
        headers.iter().filter(|h| is(h, "connection")).flat_map(|h| h.value.split(|b| *b == b','));
    version == 1 && !options.any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?, radix).ok()
}

/// Adds those of `headers` that are for the next hop, and the empty line.
pub(crate) fn finish_head<'a>(head: &mut Vec<u8>, headers: impl Iterator<Item = &'a Header<'a>>, keep: bool) {
    for header in headers.filter(|header| !HOP_HEADERS.iter().any(|name| is(header, name))) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(if keep { &b"\r\n"[..] } else { b"Connection: close\r\n\r\n" });
}

/// Reads up to and including an empty line.
pub(crate) fn read_head(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    read_until_blank(from, Vec::new())
}

fn read_until_blank(from: &mut impl BufRead, mut lines: Vec<u8>) -> io::Result<Vec<u8>> {
    while !(lines.ends_with(b"\n\r\n") || lines.ends_with(b"\n\n")) {
        read_line(from, &mut lines)?;
    }
    Ok(lines)
}

fn read_line(from: &mut impl BufRead, into: &mut Vec<u8>) -> io::Result<()> {
    let length = from.take((MAX_HEAD_BYTES - into.len()) as u64).read_until(b'\n', into)?;
    if length > 0 && into.ends_with(b"\n") {
        Ok(())
    } else {
        Err(invalid(format!("the head ends early or is longer than {MAX_HEAD_BYTES} bytes")))
    }
}

/// Hands a body to `take` piece by piece as it arrives, without its framing or trailers.
pub(crate) fn read_body(
    from: &mut impl BufRead,
    body: Framing,
    take: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut copy = |from: &mut dyn BufRead, mut left: u64| {
        while left > 0 {
            let piece = match from.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                // Many servers hang up without ending TLS first.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => &[],
                other => other?,
            };
            let length = piece.len().min(usize::try_from(left).unwrap_or(usize::MAX));
            if length == 0 {
                return (body == Framing::UntilClose)
                    .then_some(())
                    .ok_or_else(|| invalid("the body ends early"));
            }
            take(&piece[..length])?;
            from.consume(length);
            left -= length as u64;
        }
        Ok(())
    };
    match body {
        Framing::Length(length) => copy(from, length),
        Framing::UntilClose => copy(from, u64::MAX),
        Framing::Chunked => loop {
            let mut line = Vec::new();
            read_line(from, &mut line)?;
            let digits = line.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
            match number(digits, 16).ok_or_else(|| invalid("a chunk has no size"))? {
                0 => return read_until_blank(from, line).map(drop),
                length => copy(from, length)?,
            }
            line.clear();
            read_line(from, &mut line)?;
            if !line.trim_ascii().is_empty() {
                return Err(invalid("a chunk is longer than it says"));
            }
        },
    }
}

/// Sends one piece of a body, in the proxy's own framing.
pub(crate) fn write_piece(to: &mut impl Write, body: Framing, piece: &[u8]) -> io::Result<()> {
    match body {
        _ if piece.is_empty() => return Ok(()),
        Framing::Chunked => {
            to.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?
        }
        _ => to.write_all(piece)?,
    }
    to.flush()
}

pub(crate) fn end_body(to: &mut impl Write, body: Framing) -> io::Result<()> {
    if body == Framing::Chunked {
        to.write_all(b"0\r\n\r\n")?;
    }
    to.flush()
}

pub(crate) fn copy_body(from: &mut impl BufRead, to: &mut impl Write, body: Framing) -> io::Result<()> {
    read_body(from, body, &mut |piece| write_piece(to, body, piece))?;
    end_body(to, body)
}

pub(crate) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

//! Reading the text that people write for a model: instructions, skills and prompts.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ambit_policy::{Access, Grant, PER_SANDBOX_FOLDERS};
use ambit_prompt::AgentsFile;
use ambit_secrets::Secrets;

/// A file of instructions, redacted and cut to `max_bytes`, if it has any. Only the user's own file comes without a `grant`.
pub(crate) fn load(
    path: &Path,
    grant: Option<&Grant>,
    max_bytes: usize,
    secrets: &Secrets,
    warn: &mut dyn FnMut(String),
) -> Option<AgentsFile> {
    let may_read = |real: &Path| grant.is_none_or(|grant| grant.check(Access::Read(real)).is_allowed());
    // UTF-16 with CRLF may take four bytes for each one that counts.
    let mut text = match read(path, &may_read, (max_bytes as u64).saturating_mul(4).saturating_add(64)) {
        Ok(bytes) => Some(decode_text(&bytes).trim().to_owned()).filter(|text| !text.is_empty())?,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
        Err(error) => {
            warn(format!("{} is left out: {error}", path.display()));
            return None;
        }
    };
    secrets.redact(&mut text);
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        let advice = if grant.is_some() { "; `project_doc_max_bytes` sets the limit" } else { "" };
        warn(format!("only the first {max_bytes} bytes of {} are used{advice}", path.display()));
    }
    Some(AgentsFile { path: path.to_string_lossy().into(), text })
}

/// Reads a file from outside the sandbox. The model could have planted a symlink, so the real path must pass
/// `may_read`.
pub(crate) fn read(path: &Path, may_read: &dyn Fn(&Path) -> bool, max_bytes: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    // Ask the kernel which file was opened, so that no symlink can be swapped between the check and the read.
    let real =
        fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).or_else(|_| path.canonicalize())?;
    let is_hosts_own = PER_SANDBOX_FOLDERS.iter().any(|top| real.starts_with(top) && !path.starts_with(top));
    if is_hosts_own || !may_read(&real) {
        return Err(io::Error::other(format!("the policy does not allow reading {}", real.display())));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Prose as people save it: UTF-8 or UTF-16, with or without a byte order mark, with any line ends. Stray
/// bytes are taken for Latin-1, so no text is refused.
pub fn decode_text(bytes: &[u8]) -> String {
    let wide = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xFF, 0xFE, units @ ..] => wide(units, u16::from_le_bytes),
        [0xFE, 0xFF, units @ ..] => wide(units, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, bytes @ ..] | bytes => {
            bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().copied().map(char::from));
                text
            })
        }
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::decode_text;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let saved: [&[u8]; 5] = [
            b"\xC3\xA9\nb",
            b"\xEF\xBB\xBF\xC3\xA9\r\nb",
            b"\xE9\rb",
            b"\xFF\xFE\xE9\0\n\0b\0",
            b"\xFE\xFF\0\xE9\0\n\0b",
        ];
        for bytes in saved {
            assert_eq!(decode_text(bytes), "é\nb");
        }
    }
}

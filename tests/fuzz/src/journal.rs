//! Any bytes as a journal that is verified and resumed.

use ambit_journal::{Journal, Reader};
use ambit_loop::Thread;

const HASH_KEY: &[u8] = b",\"hash\":\"";

/// Gives a line its right hash, without which no change would get as far as the record.
fn seal(line: &[u8]) -> Vec<u8> {
    match line.windows(HASH_KEY.len()).rposition(|window| window == HASH_KEY) {
        Some(end) if line.ends_with(b"\n") => {
            [&line[..end], HASH_KEY, blake3::hash(&line[..end]).to_hex()[..32].as_bytes(), b"\"}\n"].concat()
        }
        _ => line.into(),
    }
}

pub fn check(bytes: &[u8]) {
    let sealed: Vec<u8> = bytes.split_inclusive(|byte| *byte == b'\n').flat_map(seal).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("fuzzed.jsonl");
    std::fs::write(path, &sealed).unwrap();
    let (mut thread, mut applied) = (Thread::default(), 0);
    let resumed = Journal::resume(path, |record| {
        thread.apply(record);
        applied += 1;
    });
    let _ = (thread.request(), thread.window().unanswered());
    let verified = Reader::open(path).unwrap().verify();
    assert_eq!(resumed.ok().map(|_| applied), verified.ok().map(|(records, _)| records));
    assert_eq!(std::fs::read(path).unwrap(), sealed);
}

//! Any text as a patch, applied to any bytes. A form feed parts the two. A patch changes the lines that it names,
//! and no other byte.

use ambit_patch::{Chunk, Line, Operation, apply};

pub fn check(bytes: &[u8]) {
    let (patch, file) = crate::halves(bytes);
    let patch = String::from_utf8_lossy(patch);
    // Any answer will do, but not a panic.
    let _ = ambit_patch::heredoc(&patch);
    for operation in ambit_patch::parse(&patch).map_err(|error| error.to_string()).unwrap_or_default() {
        let Operation::Update { chunks, .. } = operation else { continue };
        match apply(file, &chunks) {
            Ok(edited) => check_lines(file, &chunks, &edited.bytes),
            Err(error) => assert!((1..=chunks.len()).contains(&error.chunk), "{error}"),
        }
        let context: Vec<_> = chunks.iter().map(as_context).collect();
        if let Ok(edited) = apply(file, &context) {
            assert_eq!(edited.bytes, file, "context alone changed the file");
        }
    }
}

/// The chunk that looks for the same lines and changes none.
fn as_context(chunk: &Chunk) -> Chunk {
    let lines = chunk.lines.iter().filter_map(|line| match line {
        Line::Context(text) | Line::Remove(text) => Some(Line::Context(text.clone())),
        Line::Add(_) => None,
    });
    Chunk { lines: lines.collect(), ..chunk.clone() }
}

/// In a plain text file, the result is the added lines and all of the old ones but as many as were removed. An
/// added line may have been given another indent.
fn check_lines(file: &[u8], chunks: &[Chunk], edited: &[u8]) {
    if !file.is_ascii() || file.contains(&b'\r') || !file.ends_with(b"\n") {
        return;
    }
    let mut left: Vec<_> = str::from_utf8(file).unwrap().split_terminator('\n').collect();
    let mut removed = 0;
    for line in chunks.iter().flat_map(|chunk| &chunk.lines) {
        match line {
            Line::Add(text) => left.push(text),
            Line::Remove(_) => removed += 1,
            Line::Context(_) => {}
        }
    }
    for line in str::from_utf8(edited).unwrap().split_terminator('\n') {
        left.swap_remove(
            left.iter()
                .position(|known| known.trim_start() == line.trim_start())
                .expect("each line is old or added"),
        );
    }
    assert_eq!(left.len(), removed);
}

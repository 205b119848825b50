//! Any text as a patch, applied to any bytes. A form feed parts the two.
#![no_main]

use ambit_patch::Operation;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut halves = bytes.splitn(2, |byte| *byte == 0x0c);
    let (patch, file) = (String::from_utf8_lossy(halves.next().unwrap_or(b"")), halves.next().unwrap_or(b""));
    let _ = ambit_patch::heredoc(&patch);
    for operation in ambit_patch::parse(&patch).map_err(|error| error.to_string()).unwrap_or_default() {
        if let Operation::Update { chunks, .. } = operation {
            let _ = ambit_patch::apply(file, &chunks).map_err(|error| error.to_string());
        }
    }
});

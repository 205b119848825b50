//! Any bytes as a model server's stream, in each wire format.
#![no_main]

use std::collections::HashSet;

use ambit_transport::decode_in_every_dialect;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let replies = decode_in_every_dialect(bytes, usize::MAX);
    for reply in &replies {
        // An output must be able to name its call.
        let mut ids = HashSet::new();
        let mut calls = reply.items.iter().filter_map(|item| item.as_call());
        assert!(calls.all(|call| !call.id.is_empty() && ids.insert(&call.id)));
    }
    // Where the network cuts sound text must not matter.
    if str::from_utf8(bytes).is_ok() {
        let in_pieces = decode_in_every_dialect(bytes, 1 + bytes.len() % 97);
        assert!(in_pieces.iter().map(|reply| &reply.items).eq(replies.iter().map(|reply| &reply.items)));
    }
});

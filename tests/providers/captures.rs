//! Streams recorded from Ollama 0.24.0 and llama.cpp 9222, serving SmolLM2-135M-Instruct.

use ambit_testkit::Reply;

use super::client::{Client, meaning};
use super::wires::Wire;

#[test]
fn streams_from_real_servers_parse() {
    let (tight, loose) = (r#"read_file {"path":"notes.txt"}"#, r#"read_file {"path": "notes.txt"}"#);
    for (name, wire, expected, tokens) in [
        ("llama-responses-tool-call", Wire::Responses, loose, (165, 0)),
        ("llama-responses-final-answer", Wire::Responses, "says The meeting is on Tuesday.", (220, 201)),
        ("llama-chat-tool-call", Wire::Chat, loose, (165, 164)),
        ("llama-messages-tool-call", Wire::Messages, loose, (165, 164)),
        ("ollama-responses-tool-call", Wire::Responses, tight, (225, 0)),
        (
            "ollama-responses-final-answer",
            Wire::Responses,
            "says The file says: The meeting is on Tuesday.",
            (278, 0),
        ),
        ("ollama-chat-tool-call", Wire::Chat, tight, (225, 0)),
        ("ollama-messages-tool-call", Wire::Messages, tight, (225, 0)),
    ] {
        let path = format!("{}/../../tests/providers/captures/{name}.sse", env!("CARGO_MANIFEST_DIR"));
        let bytes = std::fs::read(path).unwrap();
        let server = wire.serve(move |_| Reply::stream(bytes.clone()).in_chunks_of(1));
        let reply = Client::new(wire, &server).sample().unwrap();
        assert_eq!(meaning(&reply), [expected], "{name}");
        assert_eq!(
            reply.usage.map(|usage| (usage.input_tokens, usage.cached_input_tokens)),
            Some(tokens),
            "{name}"
        );
    }
}

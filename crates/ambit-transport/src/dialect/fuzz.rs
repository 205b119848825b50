//! The entry point of the `stream` fuzz target. It is here because the decoders are private.

use ambit_protocol::{ModelError, Reply};
use futures_util::{FutureExt, StreamExt, stream};

use super::chat_stream::ChatDecoder;
use super::messages_stream::MessagesDecoder;
use super::{Decoder, ResponsesDecoder};

/// Reads the same bytes as a stream of each format. Returns the replies that come out whole.
pub fn decode_in_every_dialect(bytes: &[u8], chunk: usize) -> Vec<Reply> {
    let chunks = bytes.chunks(chunk).map(|chunk| Ok::<_, ModelError>(bytes::Bytes::copy_from_slice(chunk)));
    let events = sse_stream::SseByteStream::new(stream::iter(chunks))
        .take_while(|event| std::future::ready(event.is_ok()));
    let events: Vec<_> = events.collect().now_or_never().unwrap_or_default();
    let decoders: [Box<dyn Decoder>; 3] = [
        Box::new(ResponsesDecoder::new("any", 0)),
        Box::new(ChatDecoder::new("any", 0)),
        Box::new(MessagesDecoder::new("any".into(), 0)),
    ];
    let decode = |mut decoder: Box<dyn Decoder>| {
        let mut data = events.iter().flatten().filter_map(|event| event.data.as_deref());
        let ended = data.find_map(|data| decoder.event(data, &mut |_| {}).transpose());
        ended.map_or_else(|| decoder.end(), Result::ok)
    };
    decoders.into_iter().filter_map(decode).collect()
}

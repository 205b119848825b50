//! Recognizes the image formats that models accept.

use ambit_protocol::Part;
use base64::prelude::{BASE64_STANDARD, Engine};

/// The picture in a PNG, JPEG, GIF or WebP file, unless it is plainly cut short. One that a provider refuses
/// would stay in the thread, and fail every later request.
pub fn picture(bytes: &[u8]) -> Option<Part> {
    let holds = |end: &[u8]| bytes.windows(end.len()).rev().any(|window| window == end);
    let media_type = match bytes {
        [0x89, b'P', b'N', b'G', ..] if holds(b"IEND") => "image/png",
        [0xff, 0xd8, 0xff, ..] if holds(b"\xff\xd9") => "image/jpeg",
        [b'G', b'I', b'F', b'8', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => return None,
    };
    Some(Part::Image { media_type: media_type.into(), data: BASE64_STANDARD.encode(bytes) })
}

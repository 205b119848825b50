//! Fits an image to what every provider accepts. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - An image that already fits is passed on byte for byte, and only its header is parsed.
//! - No image is decoded unless its header shows that it fits in [`MAX_DECODED_BYTES`].
#![forbid(unsafe_code)]

use std::io::Cursor;

use ambit_protocol::Part;
use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits};

/// Anthropic takes no longer side once a request holds more than 20 images. Providers scale down further anyway.
const MAX_SIDE: u32 = 2000;
/// The strictest provider takes 5 MB of base64.
const MAX_BYTES: usize = 3_750_000;
/// The most memory that the pixels of one image may take.
pub const MAX_DECODED_BYTES: u64 = 256 << 20;

/// An image that is ready to be sent.
#[derive(Debug)]
pub struct Fitted {
    /// The image.
    pub part: Part,
    /// What was changed, for a model that may rely on its coordinates.
    pub note: Option<String>,
}

/// Why an image cannot be sent.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is in another format, or is plainly cut short.
    #[error("it is not a whole PNG, JPEG, GIF or WebP image; convert it first")]
    NotAnImage,
    /// It came in a message, which must hold it in base64.
    #[error("its data is not valid base64")]
    NotBase64,
    /// Its width and height would take too much memory.
    #[error("its {0}x{1} pixels are over the limit of 256 MiB; crop it or scale it down first")]
    TooLarge(u32, u32),
    /// It had to be scaled, and the decoder failed.
    #[error("it is damaged ({0}); convert it first")]
    Damaged(String),
}

/// Like [`fit`], for an image in base64.
pub fn fit_base64(data: &str) -> Result<Fitted, Error> {
    fit_bytes(&BASE64_STANDARD.decode(data).map_err(|_| Error::NotBase64)?, false)
}

/// The image in a file's bytes, scaled down if a provider would refuse it. Its content decides its type.
pub fn fit(bytes: &[u8]) -> Result<Fitted, Error> {
    fit_bytes(bytes, true)
}

/// A file `may_be_cut`, because its writer may not have finished. An image inside a message is as whole as the message.
fn fit_bytes(bytes: &[u8], may_be_cut: bool) -> Result<Fitted, Error> {
    let holds = |part: &[u8]| bytes.windows(part.len()).rev().any(|window| window == part);
    let is_whole = |end: &[u8]| !may_be_cut || holds(end);
    let format = match bytes {
        [0x89, b'P', b'N', b'G', ..] if is_whole(b"IEND") => ImageFormat::Png,
        [0xff, 0xd8, 0xff, ..] if is_whole(b"\xff\xd9") => ImageFormat::Jpeg,
        [b'G', b'I', b'F', b'8', ..] => ImageFormat::Gif,
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => ImageFormat::WebP,
        _ => return Err(Error::NotAnImage),
    };
    let unchanged = || Ok(Fitted { part: part(format, bytes), note: None });
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    // A provider may read a header that this decoder cannot. If it refuses the image, the loop leaves it out.
    let Ok(decoder) = reader.into_decoder() else { return unchanged() };
    let (width, height) = decoder.dimensions();
    // OpenAI takes no animated GIF, and this extension is what makes one repeat.
    let is_animated = format == ImageFormat::Gif && holds(b"NETSCAPE2.0");
    if width.min(height) == 0 || width.max(height) <= MAX_SIDE && bytes.len() <= MAX_BYTES && !is_animated {
        return unchanged();
    }
    if decoder.total_bytes() > MAX_DECODED_BYTES {
        return Err(Error::TooLarge(width, height));
    }
    let mut fitted = shrink(decoder, format).map_err(|error| Error::Damaged(error.to_string()))?;
    if is_animated {
        fitted.note.get_or_insert_default().push_str("[Only the first frame is shown.]");
    }
    Ok(fitted)
}

fn shrink(mut decoder: impl ImageDecoder, format: ImageFormat) -> ImageResult<Fitted> {
    // The encoders write no EXIF data, so a photograph's rotation must be applied to its pixels.
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    let (before, mut side) = ((image.width(), image.height()), MAX_SIDE);
    loop {
        if image.width().max(image.height()) > side {
            image = image.thumbnail(side, side);
        }
        // PNG keeps a screenshot's text sharp, so JPEG is only for photographs and for what is too large otherwise.
        let (mut bytes, mut sent_as) = (Vec::new(), ImageFormat::Png);
        if format != ImageFormat::Jpeg {
            image.write_with_encoder(PngEncoder::new(&mut bytes))?;
        }
        if bytes.is_empty() || bytes.len() > MAX_BYTES {
            (bytes, sent_as) = (Vec::new(), ImageFormat::Jpeg);
            image.to_rgb8().write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, 85))?;
        }
        if bytes.len() <= MAX_BYTES {
            let after = (image.width(), image.height());
            let note = (after != before).then(|| {
                format!("[The image is scaled from {}x{} to {}x{}.]", before.0, before.1, after.0, after.1)
            });
            return Ok(Fitted { part: part(sent_as, &bytes), note });
        }
        side = side / 4 * 3;
    }
}

fn part(format: ImageFormat, bytes: &[u8]) -> Part {
    Part::Image { media_type: format.to_mime_type().into(), data: BASE64_STANDARD.encode(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        DynamicImage::new_rgb8(width, height).write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    }

    /// The type and size of what would be sent.
    fn sent(bytes: &[u8]) -> String {
        let Part::Image { media_type, data } = fit(bytes).unwrap().part else { return String::new() };
        let bytes = BASE64_STANDARD.decode(data).unwrap();
        assert!(bytes.len() <= MAX_BYTES);
        let image = image::load_from_memory(&bytes).unwrap();
        format!("{media_type} {}x{}", image.width(), image.height())
    }

    #[test]
    fn each_format_is_kept_up_to_the_longest_side_and_scaled_past_it() {
        for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
            let within = encoded(2000, 2, format);
            assert_eq!(fit(&within).unwrap().part, part(format, &within));
            let kind = if format == ImageFormat::Jpeg { "jpeg" } else { "png" };
            assert_eq!(sent(&encoded(4, 4000, format)), format!("image/{kind} 2x2000"));
            assert_eq!(sent(&encoded(9000, 1, format)), format!("image/{kind} 2000x1"));
        }
    }

    #[test]
    fn a_heavy_file_and_an_animation_are_encoded_anew() {
        let heavy = [encoded(8, 8, ImageFormat::Png), vec![0; MAX_BYTES], b"IEND".into()].concat();
        assert_eq!(sent(&heavy), "image/png 8x8");
        let mut animation = Vec::new();
        let mut encoder = image::codecs::gif::GifEncoder::new(&mut animation);
        encoder.set_repeat(image::codecs::gif::Repeat::Infinite).unwrap();
        encoder.encode_frames([(); 2].map(|()| image::Frame::new(image::RgbaImage::new(3, 3)))).unwrap();
        drop(encoder);
        assert_eq!(sent(&animation), "image/png 3x3");
    }

    #[test]
    fn an_image_that_would_fill_memory_is_not_decoded() {
        let mut gif = encoded(1, 1, ImageFormat::Gif);
        gif[6..10].fill(0xff);
        assert_eq!(fit(&gif).unwrap_err(), Error::TooLarge(65535, 65535));
    }

    #[test]
    fn no_damage_causes_a_panic() {
        for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP] {
            let whole = encoded(2001, 1, format);
            let cuts = (0..whole.len()).step_by(whole.len() / 40 + 1);
            assert!(cuts.filter(|cut| fit(&[&whole[..*cut], b"IEND\xff\xd9"].concat()).is_err()).count() > 0);
        }
    }
}

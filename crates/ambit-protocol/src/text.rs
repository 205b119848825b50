//! Fitting text into a budget.

use std::borrow::Cow;

/// The rule of thumb by which bytes stand for tokens until a server has counted them.
pub const BYTES_PER_TOKEN: usize = 4;

/// Keeps about `max_bytes` of `text`, half from each end, and says how much was left out between them.
pub fn clip(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head = text.floor_char_boundary(max_bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 2);
    let tokens = (tail - head).div_ceil(BYTES_PER_TOKEN);
    format!("{}…{tokens} tokens truncated…{}", &text[..head], &text[tail..]).into()
}

#[cfg(test)]
mod tests {
    use super::clip;

    #[test]
    fn keeps_both_ends_and_whole_characters() {
        assert_eq!(clip("short", 5), "short");
        assert_eq!(clip("0123456789ab", 4), "01…2 tokens truncated…ab");
        assert_eq!(clip("日本語日本語", 8), "日…3 tokens truncated…語");
        assert_eq!(clip("abc", 0), "…1 tokens truncated…");
    }
}

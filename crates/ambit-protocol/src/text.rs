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

/// The start of `text` as a single line of at most `max_chars` characters and an ellipsis.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut line: String = chars.by_ref().take(max_chars).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_folds_space_and_marks_a_cut() {
        assert_eq!(one_line(" a\r\n\tb ", 3), "a b");
        assert_eq!(one_line("日本語", 2), "日本…");
    }

    #[test]
    fn keeps_both_ends_and_whole_characters() {
        assert_eq!(clip("short", 5), "short");
        assert_eq!(clip("0123456789ab", 4), "01…2 tokens truncated…ab");
        assert_eq!(clip("日本語日本語", 8), "日…3 tokens truncated…語");
        assert_eq!(clip("abc", 0), "…1 tokens truncated…");
    }
}

//! Shortening, escaping and formatting text.

use std::borrow::Cow;

use crate::model::Usage;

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

/// `text` with every character escaped that could move the cursor, restyle the screen or reorder a line. Line breaks
/// and tabs stay, and so do the joiners and marks that some writing systems need.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_harmful(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// Whether [`harmless`] escapes this character.
pub fn is_harmful(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A number with its thousands marked.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// Tokens, cache hits and cost in one line.
pub fn usage_line(usage: Usage, cost: Option<f64>) -> String {
    let [input, cached, output] =
        [usage.input_tokens, usage.cached_input_tokens, usage.output_tokens].map(count);
    let cost = cost.map(|cost| format!("; cost: {cost:.4}")).unwrap_or_default();
    format!("tokens: {input} in ({cached} cached), {output} out{cost}")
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

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(harmless("a\x1b[2Jb\rc\u{9b}\u{202e}d\r\n"), "a\\u{1b}[2Jb\\rc\\u{9b}\\u{202e}d\n");
        let honest = "می\u{200c}خواهم\t👩\u{200d}💻\n";
        assert_eq!(harmless(honest), honest);
    }

    #[test]
    fn thousands_are_marked() {
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
    }
}

//! Small pieces of wording.

use std::borrow::Cow;
use std::fmt::Write;

use ambit_protocol::Usage;

/// `text` with everything that could move the cursor, restyle the screen or reorder a line shown as an
/// escape. Line breaks and tabs stay, and so do the joiners and marks that honest scripts need.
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

pub(crate) fn is_harmful(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A command as the model wrote it, without the `bash -c '…'` that events put around it.
pub(crate) fn script(command: &str) -> String {
    let Some(word) = command.strip_prefix("bash -c ") else { return command.to_owned() };
    let quoted = word.strip_prefix('\'').and_then(|word| word.strip_suffix('\''));
    quoted.map_or_else(|| word.to_owned(), |script| script.replace(r"'\''", "'"))
}

/// A line of a command's output as it would have ended up on a terminal, less its colours.
pub(crate) fn last_state(line: &str) -> String {
    // A progress bar draws over itself.
    let mut parts = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default().split("\x1b[");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix(['m', 'K']) {
            Some(rest) => text.push_str(rest),
            None => text.extend(["\x1b[", part]),
        }
    }
    text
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
    let mut line = format!("tokens: {input} in ({cached} cached), {output} out");
    if let Some(cost) = cost {
        let _ = write!(line, "; cost: {cost:.4}");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(harmless("a\x1b[2Jb\rc\u{9b}\u{202e}d\r\n"), "a\\u{1b}[2Jb\\rc\\u{9b}\\u{202e}d\n");
        let honest = "می\u{200c}خواهم\t👩\u{200d}💻\n";
        assert_eq!(harmless(honest), honest);
    }

    #[test]
    fn the_shell_wrapper_comes_off() {
        assert_eq!([r"bash -c 'echo '\''a'\'''", "bash -c ls", "ls"].map(script), ["echo 'a'", "ls", "ls"]);
    }

    #[test]
    fn output_loses_its_colours_and_its_overdrawn_states() {
        assert_eq!(last_state("10%\r\x1b[K\x1b[1;32mdone\x1b[m\x1b[2J\r"), "done\x1b[2J");
    }

    #[test]
    fn thousands_are_marked() {
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
    }
}

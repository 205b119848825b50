//! Small helpers that escape and format text.

pub(crate) use ambit_protocol::{count, harmless, is_harmful, usage_line};

/// A command as the model wrote it, without the `bash -c '…'` that events put around it.
pub(crate) fn script(command: &str) -> String {
    let Some(word) = command.strip_prefix("bash -c ") else { return command.to_owned() };
    let quoted = word.strip_prefix('\'').and_then(|word| word.strip_suffix('\''));
    quoted.map_or_else(|| word.to_owned(), |script| script.replace(r"'\''", "'"))
}

/// A line of a command's output as a terminal would finally show it, without colours.
pub(crate) fn last_state(line: &str) -> String {
    // Keep only the text after the last CR, because a progress bar draws over itself.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_wrapper_comes_off() {
        assert_eq!([r"bash -c 'echo '\''a'\'''", "bash -c ls", "ls"].map(script), ["echo 'a'", "ls", "ls"]);
    }

    #[test]
    fn output_loses_its_colours_and_its_overdrawn_states() {
        assert_eq!(last_state("10%\r\x1b[K\x1b[1;32mdone\x1b[m\x1b[2J\r"), "done\x1b[2J");
    }
}

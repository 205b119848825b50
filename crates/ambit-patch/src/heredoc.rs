//! Recognising a patch that was sent as a shell command.

/// A command of the form `[cd FOLDER &&] apply_patch <<'EOF' … EOF`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Heredoc<'a> {
    /// The folder of a leading `cd`.
    pub folder: Option<&'a str>,
    /// The text of the patch. Nothing in it is expanded, even if the delimiter has no quotes.
    pub patch: &'a str,
    /// The commands that follow the patch; often empty.
    pub rest: &'a str,
}

/// Parses a command that starts by calling `apply_patch` with a here-document or one quoted argument.
pub fn heredoc(command: &str) -> Option<Heredoc<'_>> {
    let mut command = command.trim_start();
    let mut folder = None;
    if let Some(after) = command.strip_prefix("cd ") {
        let (word, after) = literal_word(after.trim_start())?;
        let after = after.trim_start_matches(' ');
        command = after.strip_prefix("&&").or_else(|| after.strip_prefix([';', '\n']))?.trim_start();
        folder = Some(word);
    }
    let arguments = ["apply_patch", "applypatch"].iter().find_map(|name| command.strip_prefix(name))?;
    let Some(redirect) = arguments.trim_start_matches(' ').strip_prefix("<<") else {
        let (patch, rest) = literal_word(arguments.strip_prefix(' ')?.trim_start())?;
        return rest.trim().is_empty().then_some(Heredoc { folder, patch, rest: "" });
    };
    let (delimiter, after) = literal_word(redirect.trim_start_matches(['-', ' ', '\\']))?;
    let (end_of_line, body) = after.split_once('\n')?;
    if !end_of_line.trim().is_empty() {
        return None;
    }
    let mut length = 0;
    for line in body.split_inclusive('\n') {
        if line.trim_end() == delimiter {
            return Some(Heredoc {
                folder,
                patch: &body[..length],
                rest: body[length + line.len()..].trim(),
            });
        }
        length += line.len();
    }
    // A shell, too, lets the end of the input close a here-document.
    Some(Heredoc { folder, patch: body, rest: "" })
}

/// A leading word that a shell would not expand, without its quotes, and what follows it.
fn literal_word(text: &str) -> Option<(&str, &str)> {
    if let Some(quoted) = text.strip_prefix('\'') {
        return quoted.split_once('\'');
    }
    if let Some(quoted) = text.strip_prefix('"') {
        return quoted.split_once('"').filter(|(word, _)| !word.contains(['$', '`', '\\']));
    }
    let end = text.find(|c: char| !(c.is_alphanumeric() || "_-./+@,:=".contains(c))).unwrap_or(text.len());
    (end > 0).then(|| text.split_at(end))
}

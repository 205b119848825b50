//! The slash commands, and the help.

use crate::render::line::Line;
use crate::render::style::{ACCENT, BOLD, DIM, PLAIN};

/// A request to ambit itself rather than to the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Help,
    Model,
    Policy,
    Context,
    Compact,
    Diff,
    Undo,
    Redo,
    Resume,
    New,
    Mcp,
    Quit,
}

/// Each command, its name, what may follow it, and what it does.
const COMMANDS: &[(Command, &str, &str, &str)] = &[
    (Command::Help, "help", "", "Show the commands and keys"),
    (Command::Model, "model", "[NAME]", "Change the model"),
    (Command::Policy, "policy", "[NAME]", "Show or change the policy; also init, trust"),
    (Command::Context, "context", "", "Show what fills the context window"),
    (Command::Compact, "compact", "", "Shorten the thread now"),
    (Command::Diff, "diff", "", "Show what this thread has changed"),
    (Command::Undo, "undo", "[--yes]", "Take back the last turn's changes"),
    (Command::Redo, "redo", "[--yes]", "Take back the last undo"),
    (Command::Resume, "resume", "[ID]", "Go on with an earlier thread"),
    (Command::New, "new", "", "Start a new thread"),
    (Command::Mcp, "mcp", "", "Show the MCP servers and their tools"),
    (Command::Quit, "quit", "", "Leave"),
];

/// The names that other agents use for these commands.
const ALIASES: &[(&str, &str)] = &[
    ("exit", "quit"),
    ("clear", "new"),
    ("status", "context"),
    ("cost", "context"),
    ("permissions", "policy"),
    ("approvals", "policy"),
    ("rewind", "undo"),
];

const KEYS: &[(&str, &str)] = &[
    ("Enter", "Send; during a turn, steer it"),
    ("Ctrl+J", "New line; also Shift+Enter, or \\ then Enter"),
    ("Esc", "Interrupt the turn"),
    ("Ctrl+C", "Interrupt, or clear the prompt; twice leaves"),
    ("↑ ↓ Ctrl+R", "Recall or search earlier messages"),
    ("@", "Name a file; a picture is attached"),
    ("Ctrl+O", "Show folded output in full"),
    ("Ctrl+G", "Write the message in $EDITOR"),
];

impl Command {
    /// Parses `line` as a command. A line such as `/etc/hosts is wrong` is a message, so it gives `Ok(None)`.
    pub(crate) fn parse(line: &str) -> Result<Option<Self>, String> {
        let word = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
        let Some(word) = word.filter(|word| word.chars().all(|c| c.is_ascii_alphabetic())) else {
            return Ok(None);
        };
        let name = ALIASES.iter().find(|(alias, _)| *alias == word).map_or(word, |(_, name)| name);
        match COMMANDS.iter().find(|known| known.1 == name) {
            Some((_, _, "", _)) if !Self::argument(line).is_empty() => {
                Err(format!("Nothing may follow /{word}."))
            }
            Some((command, ..)) => Ok(Some(*command)),
            None => {
                Err(format!("There is no /{word}; see /help. To send this as a message, put a space first."))
            }
        }
    }

    pub fn argument(line: &str) -> &str {
        line.split_once(char::is_whitespace).map_or("", |(_, rest)| rest.trim())
    }

    /// The commands whose names begin with `start`, each with its description.
    pub(crate) fn starting(start: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        COMMANDS.iter().filter(move |known| known.1.starts_with(start)).map(|known| (known.1, known.3))
    }
}

pub(crate) fn help(with_keys: bool) -> Vec<Line> {
    let command = |(_, name, argument, about): &(Command, &str, &str, &str)| {
        let rest = format!(" {argument:0$}", 13 - name.len());
        Line::new(PLAIN, about).under(&Line::new(ACCENT, &format!("/{name}")).and(DIM, &rest))
    };
    let key =
        |(key, about): &(&str, &str)| Line::new(PLAIN, about).under(&Line::new(ACCENT, &format!("{key:15}")));
    let mut lines = vec![Line::new(BOLD, "Commands")];
    lines.extend(COMMANDS.iter().map(command));
    if with_keys {
        lines.extend([Line::default(), Line::new(BOLD, "Keys")].into_iter().chain(KEYS.iter().map(key)));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_no_command_and_a_mistake_is_no_message() {
        assert_eq!(Command::parse("/model a"), Ok(Some(Command::Model)));
        assert_eq!(Command::parse("/exit"), Ok(Some(Command::Quit)));
        assert_eq!(
            ["/etc/hosts is wrong", " /new", "new"].map(Command::parse),
            [Ok(None), Ok(None), Ok(None)]
        );
        assert!(["/nwe", "/new idea", "/"].into_iter().all(|line| Command::parse(line).is_err()));
    }
}

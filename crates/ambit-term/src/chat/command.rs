//! The slash commands, and the help.

use crate::render::line::{Flow, Line};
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
    Apply,
    Undo,
    Redo,
    Resume,
    Fork,
    New,
    Mcp,
    Plan,
    Review,
    Init,
    Rewind,
    AddDir,
    Ps,
    Quit,
    /// A line that starts with `!`.
    Shell,
    /// A skill, or one of the user's own commands.
    Custom,
}

/// The name of a skill or of one of the user's own commands, and what it is for.
pub type CustomName = (String, String);

/// Each command, its name, what may follow it, and what it does.
const COMMANDS: &[(Command, &str, &str, &str)] = &[
    (Command::Help, "help", "", "Show the commands and keys"),
    (Command::Model, "model", "[NAME]", "Change the model or its reasoning effort"),
    (Command::Plan, "plan", "[TASK]", "Plan first, with nothing writable until you accept"),
    (Command::Review, "review", "[BASE]", "Review the uncommitted changes, or all since BASE"),
    (Command::Init, "init", "[NOTES]", "Have the model write AGENTS.md"),
    (Command::AddDir, "add-dir", "DIR", "Make another folder writable"),
    (Command::Ps, "ps", "[ACTION]", "Show running commands; also stop ID, publish PORT"),
    (Command::Policy, "policy", "[NAME]", "Show or change the policy; also init, trust"),
    (Command::Context, "context", "", "Show what fills the context window"),
    (Command::Compact, "compact", "", "Shorten the thread now"),
    (Command::Diff, "diff", "", "Show what this thread has changed"),
    (Command::Apply, "apply", "", "Merge this thread's worktree into your files"),
    (Command::Undo, "undo", "[--yes]", "Take back the last turn's changes"),
    (Command::Redo, "redo", "[--yes]", "Take back the last undo"),
    (Command::Rewind, "rewind", "", "Go back to an earlier message, with its files"),
    (Command::Resume, "resume", "[ID]", "Go on with an earlier thread"),
    (Command::Fork, "fork", "", "Go on in a copy of this thread"),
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
    ("bashes", "ps"),
    ("skills", "help"),
];

const KEYS: &[(&str, &str)] = &[
    ("Enter", "Send; during a turn, steer it"),
    ("Ctrl+J", "New line; also Shift+Enter, or \\ then Enter"),
    ("Esc", "Interrupt the turn; twice at an empty prompt, /rewind"),
    ("Ctrl+C", "Interrupt, or clear the prompt; twice leaves"),
    ("↑ ↓ Ctrl+R", "Recall or search earlier messages"),
    ("@", "Name a file; a picture is attached"),
    ("!", "Run a command in the sandbox, and show it to the model"),
    ("Ctrl+O", "Show folded output in full"),
    ("Ctrl+G", "Write the message in $EDITOR"),
];

impl Command {
    /// Parses `line` as a command. A line such as `/etc/hosts is wrong` is a message, so it gives `Ok(None)`.
    pub(crate) fn parse(line: &str, custom: &[CustomName]) -> Result<Option<Self>, String> {
        if line.starts_with('!') {
            return Ok(Some(Self::Shell));
        }
        let is_custom = |word: &str| custom.iter().any(|(name, _)| name == word);
        let is_name =
            |word: &&str| is_custom(word) || word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let word = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
        let Some(word) = word.filter(is_name) else { return Ok(None) };
        if is_custom(word) && !Self::is_built_in(word) {
            return Ok(Some(Self::Custom));
        }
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

    pub(crate) fn is_built_in(name: &str) -> bool {
        COMMANDS.iter().any(|known| known.1 == name)
    }

    /// The commands whose names begin with `start`, each with its description. One with exactly that name is first.
    pub(crate) fn starting<'a>(start: &str, custom: &'a [CustomName]) -> Vec<(&'a str, &'a str)> {
        let custom = custom.iter().map(|(name, about)| (name.as_str(), about.as_str()));
        let all = COMMANDS.iter().map(|known| (known.1, known.3)).chain(custom);
        let mut found: Vec<_> = all.filter(|(name, _)| name.starts_with(start)).collect();
        found.sort_by_key(|(name, _)| *name != start);
        found
    }
}

pub(crate) fn help(with_keys: bool, custom: &[CustomName]) -> Vec<Line> {
    let command = |(_, name, argument, about): &(Command, &str, &str, &str)| {
        let rest = format!(" {argument:0$}", 13 - name.len());
        Line::new(PLAIN, about).under(&Line::new(ACCENT, &format!("/{name}")).and(DIM, &rest))
    };
    let key =
        |(key, about): &(&str, &str)| Line::new(PLAIN, about).under(&Line::new(ACCENT, &format!("{key:15}")));
    let mut lines = vec![Line::new(BOLD, "Commands")];
    lines.extend(COMMANDS.iter().map(command));
    if !custom.is_empty() {
        let row = |(name, about): &CustomName| {
            Line::new(ACCENT, &format!("/{name:13} ")).and(PLAIN, about).flow(Flow::Cut)
        };
        lines.extend([Line::default(), Line::new(BOLD, "Skills and your own commands")]);
        lines.extend(custom.iter().map(row));
    }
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
        let parse = |line| Command::parse(line, &[("fix2".into(), String::new())]);
        assert_eq!(parse("/model a"), Ok(Some(Command::Model)));
        assert_eq!(parse("/exit"), Ok(Some(Command::Quit)));
        assert_eq!(parse("/fix2 it"), Ok(Some(Command::Custom)));
        assert_eq!(["/etc/hosts is wrong", " /new", "new"].map(parse), [Ok(None), Ok(None), Ok(None)]);
        assert!(["/nwe", "/new idea", "/"].into_iter().all(|line| parse(line).is_err()));
    }
}

//! Patterns over the leading words of a command.

use std::ffi::OsStr;
use std::fmt;

use super::PathExpr;
use super::pattern::{check_size, steps, word_glob};
use crate::error::invalid;
use crate::path::leads;
use crate::{Diagnostic, Glob, LIST_PATH_VARIABLES, Segment};

/// One entry of a rule's `command`, without its `!`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Command {
    /// The folder that the program must be in, if the rule gives its path. It has no wildcard.
    pub folder: Option<PathExpr>,
    /// The program's name, without its folder.
    pub program: Glob,
    /// The words after it. More may follow.
    pub arguments: Vec<Segment>,
}

impl Command {
    pub(crate) fn parse(text: &str) -> Result<Self, Diagnostic> {
        check_size(text)?;
        let words = words(text)?;
        let Some((first, arguments)) = words.split_first() else {
            return Err(invalid("this command is empty", "write its leading words, such as \"npm install\""));
        };
        let (folder, program) = match first.rsplit_once('/') {
            Some((folder, program)) => (Some(PathExpr::parse(&format!("{folder}/"))?), program),
            None => (None, first.as_str()),
        };
        let is_one_folder = |folder: &PathExpr| {
            folder.segments.iter().all(|step| step.as_literal().is_some())
                && folder.root.is_none_or(|root| !LIST_PATH_VARIABLES.contains(&root))
        };
        if matches!(program, "" | "**" | "." | "..") || !folder.as_ref().is_none_or(is_one_folder) {
            let help = "start with a program's name, or with its path, whose folder has no wildcard";
            return Err(invalid(format!("`{first}` does not name a program"), help));
        }
        let arguments = steps(arguments.iter().map(String::as_str))?;
        Ok(Self { folder, program: word_glob(program), arguments })
    }

    /// Whether `words` are this command, wherever their program is.
    pub(crate) fn matches(&self, words: &[impl AsRef<OsStr>]) -> bool {
        words.split_first().is_some_and(|(first, rest)| {
            self.names(first.as_ref())
                && leads(&self.arguments, rest, |glob, word| glob.matches(word.as_ref().as_encoded_bytes()))
        })
    }

    /// Whether a command that starts with `known` could be this one.
    pub(crate) fn could_match(&self, known: &[impl AsRef<OsStr>]) -> bool {
        let Some((first, rest)) = known.split_first() else { return true };
        let mut fixed = self.arguments.iter().zip(rest).map_while(|(step, word)| match step {
            Segment::Name(glob) => Some(glob.matches(word.as_ref().as_encoded_bytes())),
            Segment::Any => None,
        });
        self.names(first.as_ref()) && fixed.all(|matches| matches)
    }

    fn names(&self, word: &OsStr) -> bool {
        let name = word.as_encoded_bytes().rsplit(|byte| *byte == b'/').next();
        name.is_some_and(|name| self.program.matches(name))
    }
}

/// The words of one simple command, with quotes read as a shell reads them.
pub fn split_words(text: &str) -> Result<Vec<String>, crate::Error> {
    Ok(words(text)?)
}

pub(crate) fn words(text: &str) -> Result<Vec<String>, Diagnostic> {
    let words =
        shlex::split(text).ok_or_else(|| invalid("a quote in this command is not closed", "close it"))?;
    if let Some(operator) =
        text.split_whitespace().find(|word| ["&&", "||", "|", ";", "&", ">", "<"].contains(word))
        && words.iter().any(|word| word == operator)
    {
        let help = "each command of a script is matched alone: name one at a time";
        return Err(invalid(format!("`{operator}` is not a word of a command"), help));
    }
    if let Some(first) = words.first().filter(|first| first.contains('=') && !first.contains('/')) {
        let help = "start with the program; a rule sets variables with `env.set`";
        return Err(invalid(format!("`{first}` sets a variable"), help));
    }
    Ok(words)
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder =
            self.folder.as_ref().map(|folder| format!("{}/", folder.to_string().trim_end_matches('/')));
        let first = folder.unwrap_or_default() + &self.program.pieces().join("*");
        let quoted = |word: String| {
            let is_plain =
                !word.is_empty() && !word.contains([' ', '"', '\'', '\\', '#', '&', '|', ';', '<', '>']);
            if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        f.write_str(&quoted(first))?;
        self.arguments.iter().try_for_each(|word| write!(f, " {}", quoted(word.spelling())))
    }
}

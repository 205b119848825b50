//! Which commands the rule of an approval matches.
//!
//! A command that matches a rule runs in a sandbox of its own, where it cannot reach the servers that other commands
//! have started. So a rule must leave out the uses of its program that do not need the grant.

use ambit_audit::{command_line, leading_words};
use ambit_policy::Variables;
use ambit_sandbox::Widening;

/// A command that was refused an access.
pub(super) struct Refused<'a> {
    pub script: &'a str,
    /// The command's words, as far as they need no expansion.
    pub words: Vec<String>,
    pub is_whole: bool,
    /// The host, or the last part of the path.
    pub name: &'a str,
    pub widening: &'a Widening,
}

impl Refused<'_> {
    /// The entries of the rule's `command`, and words that they must match. `None` if no rule would be narrow.
    pub fn entries(self, variables: &Variables) -> Option<(Vec<String>, Vec<String>)> {
        let Self { script, mut words, is_whole, name, widening } = self;
        let start = leading_words(&words, variables);
        let program = leading_words(&words[..1], variables);
        let spelled = words[1..].iter().find(|word| word.contains(name)).cloned();
        // The model chose these words, and a policy would read a star as a wildcard.
        (!start.contains('*')).then_some(())?;
        if start[program.len()..].contains(name) {
            return Some((vec![start], words));
        }
        let word = match spelled {
            Some(word) => word,
            // Rules match after expansion, so the name will be in one of the words by then.
            None if !is_whole && script.contains(name) => {
                let with_port = with_port(widening).filter(|both| script.contains(both));
                let is_folder = widening.path().is_none_or(|path| path.is_dir());
                words.push(with_port.unwrap_or(name.into()) + if is_folder { "/" } else { "" });
                words[words.len() - 1].clone()
            }
            None if start != program && !start.rsplit(' ').next()?.starts_with('-') => {
                return Some((vec![start], words));
            }
            None if !is_whole || words.iter().any(|word| word.contains('*')) => return None,
            None if words.len() == 1 => return Some((vec![format!("!{start} *"), start], words)),
            None => return Some((vec![format!("{program} {}", command_line(&words[1..]))], words)),
        };
        let entries =
            word_patterns(&word, name, widening)?.into_iter().map(|word| format!("{start} ** {word}"));
        Some((entries.collect(), words))
    }
}

/// Patterns for the words that name the same host or file as `word` does.
fn word_patterns(word: &str, name: &str, widening: &Widening) -> Option<Vec<String>> {
    let quoted = |text: &str| (!text.contains('*')).then(|| command_line(&[text.to_owned()]));
    if widening.path().is_some() {
        let is_last = word.ends_with(name) && !widening.path()?.is_dir();
        return Some(vec![format!("*{}{}", quoted(name)?, if is_last { "" } else { "*" })]);
    }
    let origin =
        word.split_once("://").map(|(scheme, rest)| (scheme, rest.split('/').next().unwrap_or(rest)));
    let with_port = with_port(widening).filter(|both| word.contains(both));
    match origin.filter(|(_, authority)| *authority == with_port.as_deref().unwrap_or(name)) {
        Some((scheme, authority)) => {
            let origin = quoted(&format!("{scheme}://{authority}"))?;
            Some(vec![format!("{origin}/*"), origin])
        }
        None => Some(vec![format!("*{}*", quoted(with_port.as_deref().unwrap_or(name))?)]),
    }
}

fn with_port(widening: &Widening) -> Option<String> {
    match widening {
        Widening::Connect(host, port) | Widening::ConnectPrivate(host, port) => {
            Some(format!("{host}:{port}"))
        }
        _ => None,
    }
}

//! The walk over a script's syntax tree.

use std::collections::HashSet;

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, CompoundCommand, IoFileRedirectTarget, IoRedirect,
};
use brush_parser::{ParserOptions, parse_tokens, uncached_tokenize_str};

use crate::word::{Span, Word, may_substitute};
use crate::wrapper::{self, Role};
use crate::{Command, Scan, Unknown, nesting};

pub fn scan(script: &str) -> Scan {
    let mut found = Findings::default();
    found.script(Span { text: script, offset: 0 }, None, 0);
    found.scan
}

#[derive(Default)]
struct Findings {
    scan: Scan,
    functions: HashSet<String>,
}

impl Findings {
    fn script(&mut self, span: Span, wrapper: Option<usize>, depth: usize) {
        match parse(span.text, depth) {
            Ok(program) => {
                let starts = span.text.char_indices().map(|(start, _)| start).chain([span.text.len()]);
                let mut walk = TreeWalk { found: self, span, starts: starts.collect(), wrapper, depth };
                program.complete_commands.iter().for_each(|list| walk.list(list));
            }
            Err(what) => self.unknown(what, Some(span.text)),
        }
    }

    fn unknown(&mut self, what: impl Into<String>, names_in: Option<&str>) {
        self.scan.unknown.push(Unknown { what: what.into(), names_in: names_in.map(String::from) });
    }
}

fn parse(text: &str, depth: usize) -> Result<ast::Program, &'static str> {
    const TOO_DEEP: &str = "a script that is too long or too deeply nested";
    const UNREADABLE: &str = "a script that cannot be parsed";
    if text.len() > nesting::MAX_SCRIPT_BYTES || depth > nesting::MAX_DEPTH || !nesting::text_is_shallow(text)
    {
        return Err(TOO_DEEP);
    }
    let options = ParserOptions::default();
    let tokens = uncached_tokenize_str(text, &options.tokenizer_options()).map_err(|_| UNREADABLE)?;
    if !nesting::tokens_are_shallow(&tokens) {
        return Err(TOO_DEEP);
    }
    parse_tokens(&tokens, &options).map_err(|_| UNREADABLE)
}

struct TreeWalk<'f, 'a> {
    found: &'f mut Findings,
    span: Span<'a>,
    /// The parser counts characters; this gives the byte at which each starts.
    starts: Vec<usize>,
    wrapper: Option<usize>,
    depth: usize,
}

impl<'a> TreeWalk<'_, 'a> {
    fn list(&mut self, list: &ast::CompoundList) {
        for (_, pipeline) in list.0.iter().flat_map(|item| item.0.iter()) {
            pipeline.seq.iter().for_each(|command| self.command(command));
        }
    }

    fn command(&mut self, command: &ast::Command) {
        let redirects = match command {
            ast::Command::Simple(simple) => return self.simple(simple),
            ast::Command::Compound(compound, redirects) => {
                self.compound(compound);
                redirects
            }
            ast::Command::Function(function) => {
                self.found.functions.insert(function.fname.value.clone());
                self.compound(&function.body.0);
                &function.body.1
            }
            ast::Command::ExtendedTest(test, redirects) => {
                self.test(&test.expr);
                redirects
            }
        };
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::Arithmetic(arithmetic) => self.arithmetic(arithmetic),
            CompoundCommand::ArithmeticForClause(clause) => self.list(&clause.body.list),
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::Coprocess(coprocess) => self.command(&coprocess.body),
            CompoundCommand::ForClause(clause) => {
                clause.values.iter().flatten().for_each(|value| drop(self.word(value)));
                self.list(&clause.body.list);
            }
            CompoundCommand::CaseClause(clause) => {
                self.word(&clause.value);
                clause.cases.iter().filter_map(|case| case.cmd.as_ref()).for_each(|list| self.list(list));
            }
            CompoundCommand::IfClause(clause) => {
                let elses = clause.elses.iter().flatten();
                let others = elses.flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(others).for_each(|list| self.list(list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
        }
    }

    /// The parser treats `( ( a ) )` as arithmetic, but bash runs it as two subshells, so scan it as a script.
    fn arithmetic(&mut self, arithmetic: &ast::ArithmeticCommand) {
        let byte = |character: usize| self.starts.get(character).copied();
        let inside =
            byte(arithmetic.loc.start.index + 1).zip(byte(arithmetic.loc.end.index.saturating_sub(1)));
        match inside.and_then(|(start, end)| self.span.part(start, end)) {
            Some(script) if !script.text.starts_with('(') => {
                self.found.script(script, self.wrapper, self.depth + 1)
            }
            _ => self.mark_unknown(&arithmetic.expr.value),
        }
    }

    fn test(&mut self, test: &ast::ExtendedTestExpr) {
        use ast::ExtendedTestExpr::{And, BinaryTest, Not, Or, Parenthesized, UnaryTest};
        let mut pending = vec![test];
        while let Some(test) = pending.pop() {
            match test {
                And(left, right) | Or(left, right) => pending.extend([&**right, &**left]),
                Not(inner) | Parenthesized(inner) => pending.push(inner),
                UnaryTest(_, word) => drop(self.word(word)),
                BinaryTest(_, left, right) => drop((self.word(left), self.word(right))),
            }
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        use IoFileRedirectTarget::{Duplicate, Fd, Filename, ProcessSubstitution};
        match redirect {
            IoRedirect::File(_, _, ProcessSubstitution(_, subshell)) => self.list(&subshell.list),
            IoRedirect::File(_, _, Filename(word) | Duplicate(word))
            | IoRedirect::HereString(_, word)
            | IoRedirect::OutputAndError(word, _) => drop(self.word(word)),
            IoRedirect::HereDocument(_, document) if document.requires_expansion => {
                self.mark_unknown(&document.doc.value)
            }
            IoRedirect::HereDocument(..) | IoRedirect::File(_, _, Fd(_)) => {}
        }
    }

    /// Records `text` as unknown if it may contain a substitution, which is not scanned.
    fn mark_unknown(&mut self, text: &str) {
        if may_substitute(text) {
            self.found.unknown("a substitution inside another expansion or a here-document", Some(text));
        }
    }

    /// Reads a word, and walks the scripts within it.
    fn word(&mut self, word: &ast::Word) -> Word<'a> {
        let Some(read) = self.locate(word).map(Word::new) else {
            self.mark_unknown(&word.value);
            return Word::generated(self.span.offset);
        };
        for script in &read.substitutions {
            self.found.script(*script, self.wrapper, self.depth + 1);
        }
        if read.hides_commands {
            self.mark_unknown(read.span.text);
        }
        read
    }

    /// The word's place in the script, if the script really has it there.
    fn locate(&self, word: &ast::Word) -> Option<Span<'a>> {
        let location = word.loc.as_ref()?;
        let (start, end) = (*self.starts.get(location.start.index)?, *self.starts.get(location.end.index)?);
        // The parser's span includes line continuations and blanks before the word.
        let mut text = self.span.text.get(start..end)?;
        while let Some(rest) = text.strip_prefix("\\\n").or_else(|| text.strip_prefix([' ', '\t'])) {
            text = rest;
        }
        let start = end - text.len();
        if text.starts_with(&word.value) {
            return self.span.part(start, start + word.value.len());
        }
        // The parser drops line continuations from a word, and blanks and comments from a substitution.
        let same =
            text.replace("\\\n", "") == word.value || (may_substitute(text) && may_substitute(&word.value));
        self.span.part(start, end).filter(|_| same)
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) {
        let mut assigned = Vec::new();
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.item(item);
            if let Item::AssignmentWord(assignment, _) = item {
                assigned.push(assignment.name.to_string());
            }
        }
        let mut words: Vec<Word> = simple.word_or_name.iter().map(|name| self.word(name)).collect();
        words.extend(simple.suffix.iter().flat_map(|suffix| &suffix.0).filter_map(|item| self.item(item)));
        let name = words.first().and_then(|name| name.literal.as_ref());
        if !name.is_some_and(|name| self.found.functions.contains(name)) {
            self.words(&words, assigned);
        }
    }

    fn item(&mut self, item: &Item) -> Option<Word<'a>> {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => Some(self.word(word)),
            Item::IoRedirect(redirect) => {
                self.redirect(redirect);
                None
            }
            Item::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list);
                Some(Word::generated(self.span.offset))
            }
        }
    }

    /// Records a command, then the one that it wraps, and so on.
    fn words(&mut self, mut words: &[Word], mut assigned: Vec<String>) {
        let mut wrapper = self.wrapper;
        for _ in 0..nesting::MAX_DEPTH {
            let Some((first, arguments)) = words.split_first() else { return };
            let Some(name) = &first.literal else {
                return self.found.unknown(format!("the computed name `{}`", first.span.text), None);
            };
            if !wrapper::is_builtin(name) {
                let literal: Vec<String> = words.iter().map_while(|word| word.literal.clone()).collect();
                let (offset, complete) = (first.span.offset, literal.len() == words.len());
                let others = words[literal.len()..].iter().map(|word| word.span);
                let mut others = others.filter(|span| !span.text.is_empty());
                let start = others.clone().next().map_or(offset, |span| span.offset);
                let end = others.next_back().map_or(offset, |span| span.offset + span.text.len());
                let commands = &mut self.found.scan.commands;
                let (rest, assigned) = (start..end, assigned.clone());
                commands.push(Command { offset, words: literal, complete, rest, assigned, wrapper });
                wrapper = Some(commands.len() - 1);
            }
            match wrapper::role(name, arguments) {
                Role::Program | Role::Builtin => return,
                Role::Wrapper { command, assigned: more } => {
                    words = arguments.get(command..).unwrap_or_default();
                    assigned.extend(more);
                }
                Role::Shell { script } => {
                    return match arguments.get(script).and_then(Word::as_script) {
                        Some(script) => self.found.script(script, wrapper, self.depth + 1),
                        None => self.found.unknown(format!("a script that `{name}` is handed"), None),
                    };
                }
                Role::Runner => {
                    let text: Vec<&str> = arguments.iter().map(|word| word.span.text).collect();
                    let text = Some(text.join(" ")).filter(|text| !text.contains('$'));
                    return self.found.unknown(format!("a command that `{name}` starts"), text.as_deref());
                }
            }
        }
        self.found.unknown("a command behind too many wrappers", None);
    }
}

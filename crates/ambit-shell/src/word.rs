//! One word of a command: its literal value, if it needs no expansion, and the scripts that it contains.

use brush_parser::ParserOptions;
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use crate::nesting;

/// A piece of the script, and the byte of the whole script at which it starts.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub text: &'a str,
    pub offset: usize,
}

impl<'a> Span<'a> {
    pub fn part(self, start: usize, end: usize) -> Option<Self> {
        Some(Self { text: self.text.get(start..end)?, offset: self.offset + start })
    }
}

pub(crate) struct Word<'a> {
    pub span: Span<'a>,
    /// The word without its quotes, unless the shell has something to expand in it.
    pub literal: Option<String>,
    /// The scripts of its `$(…)` and `` `…` ``.
    pub substitutions: Vec<Span<'a>>,
    /// It may hold a substitution that is not listed, as in `${name:-$(…)}`.
    pub hides_commands: bool,
}

impl<'a> Word<'a> {
    pub fn new(span: Span<'a>) -> Self {
        let mut word =
            Self { span, literal: Some(String::new()), substitutions: Vec::new(), hides_commands: false };
        let parse = || word::parse(span.text, &ParserOptions::default()).ok();
        match nesting::word_is_shallow(span.text).then(parse).flatten() {
            Some(pieces) => word.read(&pieces, false),
            None => word.expands(span.text),
        }
        word
    }

    /// A word that the shell generates, such as the path of a process substitution.
    pub fn generated(offset: usize) -> Self {
        let span = Span { text: "", offset };
        Self { span, literal: None, substitutions: Vec::new(), hides_commands: false }
    }

    /// The word as a script of its own, if the text between its quotes is exactly what a shell would read.
    pub fn as_script(&self) -> Option<Span<'a>> {
        let inner = self.span.part(1, self.span.text.len().checked_sub(1)?)?;
        (self.literal.as_deref() == Some(inner.text)).then_some(inner)
    }

    fn read(&mut self, pieces: &[WordPieceWithSource], quoted: bool) {
        for WordPieceWithSource { piece, start_index: start, end_index: end } in pieces {
            let source = self.span.text.get(*start..*end).unwrap_or(self.span.text);
            match piece {
                WordPiece::Text(text) if quoted || !self.is_pattern(text) => self.push(text),
                WordPiece::SingleQuotedText(text) => self.push(text),
                WordPiece::EscapeSequence(text) if text == "\\\n" => {}
                WordPiece::EscapeSequence(text) => self.push(text.strip_prefix('\\').unwrap_or(text)),
                WordPiece::DoubleQuotedSequence(pieces) => self.read(pieces, true),
                WordPiece::CommandSubstitution(_) => self.substitute(start + 2, *end),
                // Inside backquotes the shell removes backslashes first, so offsets would not match the source.
                WordPiece::BackquotedCommandSubstitution(_) if !source.contains('\\') => {
                    self.substitute(start + 1, *end);
                }
                _ => self.expands(source),
            }
        }
    }

    fn is_pattern(&self, text: &str) -> bool {
        let whole = self.span.text;
        text.contains(['*', '?', '('])
            || (text.contains('[') && whole.contains(']'))
            || (text.contains('{') && (whole.contains(',') || whole.contains("..")))
            || text.contains("=~")
            || text.contains(":~")
    }

    fn push(&mut self, text: &str) {
        if let Some(literal) = &mut self.literal {
            literal.push_str(text);
        }
    }

    fn substitute(&mut self, start: usize, end: usize) {
        self.literal = None;
        self.substitutions.extend(self.span.part(start, end.saturating_sub(1)));
    }

    fn expands(&mut self, source: &str) {
        self.literal = None;
        self.hides_commands |= may_substitute(source);
    }
}

pub(crate) fn may_substitute(text: &str) -> bool {
    text.contains("$(") || text.contains('`')
}

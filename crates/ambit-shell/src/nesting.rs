//! Limits on nesting. The parser recurses and backtracks, so deeper input could overflow its stack or take too
//! long.

use brush_parser::Token;

pub(crate) const MAX_SCRIPT_BYTES: usize = 1 << 20;

/// The limit for brackets anywhere in the text. It is high because here-documents often hold source code.
const MAX_BRACKETS: usize = 64;

/// The limit for compound commands, and for scripts within scripts.
pub(crate) const MAX_DEPTH: usize = 10;

pub(crate) fn text_is_shallow(text: &str) -> bool {
    let steps = text.bytes().map(|byte| match byte {
        b'(' | b'{' => 1,
        b')' | b'}' => -1,
        _ => 0,
    });
    depth(steps) <= MAX_BRACKETS
}

/// A single word has a lower limit, because the parser tries every interpretation of each substitution.
pub(crate) fn word_is_shallow(word: &str) -> bool {
    let steps = word.as_bytes().windows(2).map(|pair| match pair {
        [b'$', b'(' | b'{' | b'['] | [b'(', b'('] => 1,
        [_, b')' | b'}' | b']'] => -1,
        _ => 0,
    });
    depth(steps) <= MAX_DEPTH / 2
}

pub(crate) fn tokens_are_shallow(tokens: &[Token]) -> bool {
    let steps = tokens.iter().map(|token| match token.to_str() {
        "(" | "{" | "if" | "case" | "do" | "coproc" => 1,
        ")" | "}" | "fi" | "esac" | "done" => -1,
        _ => 0,
    });
    let mut runs = tokens.chunk_by(|a, b| a.to_str() == b.to_str());
    depth(steps) <= MAX_DEPTH && runs.all(|run| run.len() <= MAX_DEPTH || run[0].to_str() != "!")
}

fn depth(steps: impl Iterator<Item = isize>) -> usize {
    let depths = steps.scan(0usize, |depth, step| {
        *depth = depth.saturating_add_signed(step);
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

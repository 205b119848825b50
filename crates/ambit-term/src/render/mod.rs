//! From text to styled lines. Nothing here does I/O.

pub(crate) mod changes;
pub(crate) mod diff;
mod highlight;
mod languages;
pub(crate) mod line;
pub(crate) mod markdown;
pub(crate) mod screen;
pub(crate) mod stream;
mod table;

pub(crate) use highlight::Highlighter;

/// The styles in use. They keep to the terminal's own palette, and so suit light and dark themes alike.
pub mod style {
    use anstyle::{AnsiColor, Style};

    pub const PLAIN: Style = Style::new();
    pub const BOLD: Style = Style::new().bold();
    pub const DIM: Style = Style::new().dimmed();
    pub const ACCENT: Style = AnsiColor::Cyan.on_default();
    pub const GOOD: Style = AnsiColor::Green.on_default();
    pub const WARNING: Style = AnsiColor::Yellow.on_default();
    pub const FAILURE: Style = AnsiColor::Red.on_default();
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Viewport {
    pub columns: usize,
    pub rows: usize,
    pub color: bool,
}

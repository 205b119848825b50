//! git's config files.

mod change;
mod harmless;
mod syntax;

pub use change::{Objection, check};
pub use harmless::{harmless_part, is_harmless};

/// Each setting as `section.subsection.key` with its value, as git reads them.
///
/// A line that git would stop at is skipped, since the settings after it count again once someone has mended it.
pub fn settings(content: &[u8]) -> Vec<(String, String)> {
    let text = syntax::decode(content);
    let each = syntax::parse(&text).0.into_iter();
    each.map(|entry| (syntax::show(&entry.name), syntax::show(&syntax::unquote(entry.value)))).collect()
}

/// The section, the subsection and the key of a setting's name.
pub fn split(name: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = name.split_once('.').unwrap_or(("", name));
    rest.rsplit_once('.').map_or((section, None, rest), |(subsection, key)| (section, Some(subsection), key))
}

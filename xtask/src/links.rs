//! Finds the links of a manual that lead nowhere.

use std::fs;
use std::path::Path;

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// Each link of a page beneath `path` to a file or a heading that is not there. Web addresses are not followed.
pub fn dead(path: &Path) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            found.extend(dead(&entry?.path())?);
        }
    } else if is_page(path) {
        for event in Parser::new_ext(&fs::read_to_string(path)?, Options::ENABLE_TABLES) {
            if let Event::Start(Tag::Link { dest_url: link, .. } | Tag::Image { dest_url: link, .. }) = event
                && !link.contains(':')
                && !leads_somewhere(path, &link)?
            {
                found.push(format!("{}: {link}", path.file_name().unwrap_or_default().display()));
            }
        }
    }
    found.sort();
    Ok(found)
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn leads_somewhere(page: &Path, link: &str) -> Result<bool> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    Ok(target.exists()
        && (anchor.is_empty()
            || !is_page(&target)
            || anchors(&fs::read_to_string(target)?).iter().any(|known| known == anchor)))
}

/// The names that GitHub gives to the headings of a page.
fn anchors(page: &str) -> Vec<String> {
    let (mut anchors, mut text) = (Vec::new(), String::new());
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text += &part,
            Event::End(TagEnd::Heading(_)) => {
                text.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(text.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_or_heading_is_a_dead_link() {
        let manual = tempfile::tempdir().unwrap();
        fs::create_dir(manual.path().join("docs")).unwrap();
        fs::write(manual.path().join("top.md"), "# Is `it` safe?").unwrap();
        let page = "# Here\n[a](../top.md#is-it-safe) [b](#here) [c](../docs) [d](https://example.com) `[e](e)`\n\
                    [f](../gone.sh) [g](../top.md#here)";
        fs::write(manual.path().join("docs/page.md"), page).unwrap();
        assert_eq!(dead(manual.path()).unwrap(), ["page.md: ../gone.sh", "page.md: ../top.md#here"]);
    }
}

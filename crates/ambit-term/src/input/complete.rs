//! `@file` mentions, and fuzzy matching of paths.

use std::cmp::Reverse;

/// The paths that `text` names as `@path` or `@"a path"`.
pub fn mentions(text: &str) -> Vec<&str> {
    let starts = text.match_indices('@').map(|(at, _)| at);
    let starts = starts.filter(|at| text[..*at].chars().next_back().is_none_or(char::is_whitespace));
    let path = |at: usize| match text[at + 1..].strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => {
            text[at + 1..].split(char::is_whitespace).next().map(|word| word.trim_end_matches(PUNCTUATION))
        }
    };
    starts.filter_map(path).filter(|path| !path.is_empty()).collect()
}

const PUNCTUATION: [char; 7] = ['.', ',', ';', ':', '?', '!', ')'];

/// Whether a file's extension is that of an image that models accept.
pub fn is_image(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["png", "jpg", "jpeg", "gif", "webp"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

pub(crate) fn mention(path: &str) -> String {
    if path.contains(char::is_whitespace) { format!("@\"{path}\"") } else { format!("@{path}") }
}

/// The path of an image that was dropped on the window. Terminals paste it quoted or escaped.
pub(crate) fn dropped_image(paste: &str) -> Option<String> {
    let paste = paste.trim();
    let quoted = ['\'', '"'].into_iter().find_map(|quote| paste.strip_prefix(quote)?.strip_suffix(quote));
    let path = quoted.map_or_else(|| paste.replace('\\', ""), str::to_owned);
    (path.starts_with(['/', '~']) && !path.contains(['\n', '"']) && is_image(&path)).then_some(path)
}

pub(crate) fn best<'a>(paths: &'a [String], query: &str, most: usize) -> Vec<&'a str> {
    let query = query.to_lowercase();
    let ranked = |path: &'a String| {
        let rank = Reverse(fit(&path.to_lowercase(), &query)?);
        Some((rank, path.matches('/').count(), path.len(), path.as_str()))
    };
    let mut found: Vec<_> = paths.iter().filter_map(ranked).collect();
    if found.len() > most {
        found.select_nth_unstable(most);
        found.truncate(most);
    }
    found.sort_unstable();
    found.into_iter().map(|(.., path)| path).collect()
}

fn fit(path: &str, query: &str) -> Option<u8> {
    let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or(path);
    let is_spread_over = |text: &str| {
        let mut letters = text.chars();
        query.chars().all(|wanted| letters.any(|letter| letter == wanted))
    };
    if !is_spread_over(path) {
        return None;
    }
    let tests = [path == query, name.starts_with(query), name.contains(query), path.contains(query)];
    Some(tests.into_iter().chain([is_spread_over(name)]).fold(0, |sum, holds| sum * 2 + u8::from(holds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mentions_are_words_that_start_with_the_sign() {
        assert_eq!(mentions("@a.rs, me@example.com @\"b c.png\" @ @d/e."), ["a.rs", "b c.png", "d/e"]);
    }

    #[test]
    fn a_dropped_picture_is_known_however_it_is_quoted() {
        for paste in ["'/a b/c.PNG' ", "/a\\ b/c.PNG", "/a b/c.PNG"] {
            assert_eq!(dropped_image(paste).as_deref(), Some("/a b/c.PNG"));
        }
        assert_eq!(dropped_image("see /a/c.png"), None);
    }

    #[test]
    fn a_name_beats_a_folder_and_a_folder_beats_scattered_letters() {
        let paths = ["m/a/i/n.rs", "main/lib.rs", "src/domain.rs", "src/Main.rs", "other"].map(String::from);
        assert_eq!(best(&paths, "main", 9), ["src/Main.rs", "src/domain.rs", "main/lib.rs", "m/a/i/n.rs"]);
        assert_eq!(best(&paths, "main", 1), ["src/Main.rs"]);
    }
}

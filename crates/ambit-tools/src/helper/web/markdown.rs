//! A web page as Markdown for a model to read: its text, structure and links, without its menus and scripts.

use reqwest::Url;

use super::html::{Token, attribute, tokens, unescape};

const SKIPPED: [&str; 7] = ["iframe", "nav", "noscript", "select", "svg", "template", "footer"];
const BLOCKS: &str = "address article aside blockquote caption details dl fieldset figure form header main p section \
    table title";
const LINES: [&str; 6] = ["br", "dd", "div", "dt", "figcaption", "summary"];
/// Deeper lists are not indented further, so that the output stays in proportion to the page.
const MAX_INDENT: usize = 8;
const MAX_LINK_BYTES: usize = 300;

#[derive(Default)]
struct Writer {
    text: String,
    /// The line breaks that come before the next word, and the marks that start its line.
    breaks: usize,
    marks: String,
    has_space: bool,
    /// For each open list, the next number if it has numbers.
    lists: Vec<Option<u64>>,
    /// The target of the open link, and whether its text has begun.
    link: Option<(String, bool)>,
    /// The language and the text of the open `pre`.
    code: Option<(String, String)>,
    /// The rows of the open table so far, and the cells of its open row.
    rows: usize,
    cells: usize,
}

pub(super) fn of_html(html: &str, url: &Url) -> String {
    let (mut writer, mut skipped) = (Writer::default(), None::<(String, usize)>);
    for token in tokens(html) {
        match (&mut skipped, token) {
            (Some((open, depth)), Token::Start(name, _)) if *open == name => *depth += 1,
            (Some((open, 0)), Token::End(name)) if *open == name => skipped = None,
            (Some((open, depth)), Token::End(name)) if *open == name => *depth -= 1,
            (Some(_), _) => {}
            (None, Token::Start(name, rest)) if SKIPPED.contains(&&*name) && !rest.ends_with('/') => {
                skipped = Some((name, 0));
            }
            (None, Token::Start(name, rest)) => writer.start(&name, rest, url),
            (None, Token::End(name)) => writer.end(&name),
            (None, Token::Text(text)) => writer.words(&unescape(text)),
        }
    }
    writer.end("pre");
    writer.text
}

impl Writer {
    fn start(&mut self, name: &str, attributes: &str, url: &Url) {
        let value = |name| attribute(attributes, name).unwrap_or_default();
        let language = || {
            let class = value("class");
            class.split(' ').find_map(|class| class.strip_prefix("language-")).unwrap_or_default().to_owned()
        };
        match (name, &mut self.code) {
            ("br" | "div", Some((_, code))) if name == "br" || !code.ends_with('\n') => code.push('\n'),
            ("code", Some((known, _))) if known.is_empty() => *known = language(),
            (_, Some(_)) => {}
            ("pre", _) => self.code = Some((language(), String::new())),
            ("code", _) => self.put("`"),
            ("hr", _) => self.break_line(2),
            ("img", _) => self.words(&value("alt")),
            ("a", _) => {
                self.end("a");
                let target = Some(value("href")).filter(|href| !href.is_empty() && !href.starts_with('#'));
                let target = target.and_then(|href| url.join(&href).ok());
                let is_useful =
                    |it: &Url| it.scheme().starts_with("http") && it.as_str().len() <= MAX_LINK_BYTES;
                self.link = target.filter(is_useful).map(|target| (target.into(), false));
            }
            ("ul" | "ol", _) => {
                self.break_line(if self.lists.is_empty() { 2 } else { 1 });
                self.lists.push((name == "ol").then(|| value("start").parse().unwrap_or(1)));
            }
            ("li", _) => {
                self.break_line(1);
                self.marks = "  ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT));
                match self.lists.last_mut() {
                    Some(Some(next)) => {
                        self.marks += &format!("{}. ", std::mem::replace(next, next.saturating_add(1)))
                    }
                    _ => self.marks += "- ",
                }
            }
            ("tr", _) => self.end_row(),
            ("td" | "th", _) => {
                (self.cells, self.has_space) = (self.cells + 1, true);
                self.put("|");
                self.has_space = true;
            }
            _ => {
                self.separate(name);
                if let Some(level) = heading(name) {
                    self.marks = "#".repeat(level) + " ";
                }
            }
        }
    }

    fn end(&mut self, name: &str) {
        match name {
            "pre" => {
                let Some((language, code)) = self.code.take() else { return };
                let fence = "`".repeat(code.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
                self.breaks = 2;
                self.put(&format!("{fence}{language}\n{}\n{fence}", code.trim_matches(['\r', '\n'])));
                self.breaks = 2;
            }
            _ if self.code.is_some() => {}
            "code" => self.text.push('`'),
            "a" => {
                if let Some((target, true)) = self.link.take() {
                    self.text += &format!("]({target})");
                }
            }
            "ul" | "ol" => {
                self.lists.pop();
                self.break_line(if self.lists.is_empty() { 2 } else { 1 });
            }
            "table" => {
                self.end_row();
                (self.rows, self.breaks) = (0, 2);
            }
            _ => self.separate(name),
        }
    }

    fn end_row(&mut self) {
        let cells = std::mem::take(&mut self.cells);
        if cells > 0 {
            self.text += " |";
            if self.rows == 0 {
                self.text += &format!("\n{}|", "|---".repeat(cells));
            }
            self.rows += 1;
            self.break_line(1);
        }
    }

    /// Ends the line or the paragraph, if this element stands apart from its siblings.
    fn separate(&mut self, name: &str) {
        if heading(name).is_some() || BLOCKS.split(' ').any(|block| block == name) {
            self.break_line(if self.lists.is_empty() { 2 } else { 1 });
        } else if LINES.contains(&name) {
            self.break_line(1);
        }
    }

    /// A row of a table must stay on one line.
    fn break_line(&mut self, count: usize) {
        self.has_space = true;
        self.breaks = self.breaks.max(if self.cells == 0 { count } else { 0 });
    }

    fn words(&mut self, text: &str) {
        if let Some((_, code)) = &mut self.code {
            return code.push_str(text);
        }
        for (at, word) in text.split(char::is_whitespace).enumerate() {
            self.has_space |= at > 0;
            if !word.is_empty() {
                self.put(word);
            }
        }
    }

    fn put(&mut self, text: &str) {
        let (breaks, has_space) = (std::mem::take(&mut self.breaks), std::mem::take(&mut self.has_space));
        if !self.text.is_empty() {
            self.text += if breaks == 0 && has_space { " " } else { &"\n\n"[..breaks] };
        }
        self.text += &std::mem::take(&mut self.marks);
        if let Some((_, has_begun @ false)) = &mut self.link {
            *has_begun = true;
            self.text.push('[');
        }
        self.text += text;
    }
}

fn heading(name: &str) -> Option<usize> {
    name.strip_prefix('h')?.parse().ok().filter(|level| (1..=6).contains(level))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = r##"<!DOCTYPE html><title>Guide</title><style>p > a {}</style><SCRIPT>if (a<b) x("</p>")</script>
        <nav><nav>a</nav>menu</nav><!-- <p>no --><h2 title="a > b">Caf&eacute; <a href="#x">&amp;</a> 1 < 2&#33;</h2>
        <p>See   <a class=x href='../api?a=1&amp;b'>the <code>run()</code> call</a>.<br>AT&T<svg/>
        <ol start=3><li><p>one<ul><li>inner</ul><li>two</ol>
        <pre><code class="language-rust">fn a() {
  <span>b</span> &lt; c
}</code></pre><table><tr><th>k<th>v<tr><td><p>a</p><td><img alt="b"></table>end"##;

    fn converted(html: &str) -> String {
        of_html(html, &Url::parse("https://example.com/docs/guide/").unwrap())
    }

    #[test]
    fn a_page_keeps_its_text_structure_and_links() {
        let wanted = "Guide\n\n## Café & 1 < 2!\n\nSee [the `run()` call](https://example.com/docs/api?a=1&b).\nAT&T\n\n\
            3. one\n  - inner\n4. two\n\n```rust\nfn a() {\n  b < c\n}\n```\n\n| k | v |\n|---|---|\n| a | b |\n\nend";
        assert_eq!(converted(PAGE), wanted);
    }

    #[test]
    fn no_fragment_causes_a_panic_or_a_huge_output() {
        let page = PAGE.replace("one", "語");
        for (at, _) in page.char_indices() {
            assert!(converted(&page[..at]).len() + converted(&page[at..]).len() < 2 * page.len());
        }
        assert!(converted(&"<ul><li>a".repeat(20_000)).len() < 500_000);
    }
}

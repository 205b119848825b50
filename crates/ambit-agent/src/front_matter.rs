//! Reads string values from the front matter of a Markdown file.
//!
//! This parses a lenient subset of YAML, because real skills have descriptions such as `Use when: ...`, which a YAML
//! parser rejects.

pub(crate) struct FrontMatter<'a> {
    head: &'a str,
    pub body: &'a str,
}

impl<'a> FrontMatter<'a> {
    /// `None` if the front matter begins and does not end.
    pub fn of(text: &'a str) -> Option<Self> {
        let text = text.trim_start();
        let mut lines = text.split_inclusive('\n');
        let Some(first) = lines.next().filter(|line| line.trim_end() == "---") else {
            return Some(Self { head: "", body: text });
        };
        let mut end = first.len();
        for line in lines {
            if line.trim_end() == "---" {
                return Some(Self { head: &text[first.len()..end], body: &text[end + line.len()..] });
            }
            end += line.len();
        }
        None
    }

    /// The `description`, or else the first line of the body.
    pub fn description(&self) -> Option<String> {
        let mut lines = self.body.lines().map(|line| line.trim_matches(['#', ' ', '\t']));
        self.get("description").or_else(|| lines.find(|line| !line.is_empty()).map(str::to_owned))
    }

    /// The value of a top-level key, on one line.
    pub fn get(&self, key: &str) -> Option<String> {
        let mut lines = self.head.lines();
        let first = lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))?.trim();
        let is_block = first.starts_with(['>', '|']) && first.len() <= 3;
        let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
        let words = (!is_block).then_some(first).into_iter().chain(rest).flat_map(str::split_whitespace);
        let value = words.collect::<Vec<_>>().join(" ");
        let quoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|_| !is_block);
        let plain = match (quoted('"'), quoted('\'')) {
            (Some(inner), _) => serde_json::from_str(&value).unwrap_or_else(|_| inner.to_owned()),
            (_, Some(inner)) => inner.replace("''", "'"),
            _ => value.clone(),
        };
        Some(plain).filter(|plain| !plain.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::FrontMatter;

    #[test]
    fn every_way_of_writing_a_string_reads_the_same() {
        for value in [
            "Use when: it's \"red\"",
            "'Use when: it''s \"red\"'",
            r#""Use when: it's \"red\"""#,
            ">-\n  Use when:\n\n  it's \"red\"",
            "|\n\tUse when:\n\tit's \"red\"",
            "\n  Use when: it's\n  \"red\"",
        ] {
            let text = format!(
                "\n--- \nmeta:\n  description: no\ndescriptions: no\ndescription: {value}\nname: x\n---\nBody"
            );
            let matter = FrontMatter::of(&text).unwrap();
            assert_eq!(
                (matter.get("description").unwrap().as_str(), matter.body),
                ("Use when: it's \"red\"", "Body")
            );
        }
        assert!(FrontMatter::of("---\nname: x\n").is_none());
        assert_eq!(FrontMatter::of("No matter").unwrap().body, "No matter");
    }
}

//! A small interpreter of Seatbelt profiles, written from the documented behaviour. It is not the kernel.

use ambit_sandbox_macos::Profile;
use regex::Regex;

#[derive(Debug)]
enum Form {
    Atom(String),
    List(Vec<Form>),
}

impl Form {
    fn atom(&self) -> Option<&str> {
        if let Form::Atom(atom) = self { Some(atom) } else { None }
    }
}

pub struct Seatbelt {
    rules: Vec<Form>,
    parameters: Vec<String>,
    regexes: std::cell::RefCell<std::collections::HashMap<String, Regex>>,
}

impl Seatbelt {
    pub fn new(profile: &Profile) -> Self {
        let mut open = vec![Vec::new()];
        for token in Regex::new(r#";.*|#?"[^"]*"|[()]|[^\s()]+"#).unwrap().find_iter(&profile.text) {
            match token.as_str() {
                comment if comment.starts_with(';') => {}
                "(" => open.push(Vec::new()),
                ")" => {
                    let list = Form::List(open.pop().unwrap());
                    open.last_mut().expect("one bracket too many").push(list);
                }
                atom => open.last_mut().unwrap().push(Form::Atom(atom.trim_matches(['#', '"']).into())),
            }
        }
        assert_eq!(open.len(), 1, "a bracket is left open");
        Self { rules: open.remove(0), parameters: profile.parameters.clone(), regexes: Default::default() }
    }

    /// `target` is a path, a Mach service or `localhost:PORT`. The most exact name of the operation that has a
    /// matching rule decides, and among its rules the last.
    pub fn allows(&self, operation: &str, target: &str) -> bool {
        let matching = self.rules.iter().filter_map(|rule| {
            let Form::List(parts) = rule else { panic!("not a rule: {rule:?}") };
            let exactness = parts[1..].iter().filter_map(Form::atom).filter_map(|name| match name {
                "default" => Some(0),
                _ if name == operation => Some(2),
                _ => name.strip_suffix('*').filter(|family| operation.starts_with(family)).map(|_| 1),
            });
            let exactness = exactness.max()?;
            let is_modifier =
                |part: &Form| matches!(part, Form::List(words) if words[0].atom() == Some("with"));
            let mut filters =
                parts.iter().filter(|part| part.atom().is_none() && !is_modifier(part)).peekable();
            let matches = filters.peek().is_none() || filters.any(|filter| self.matches(filter, target));
            matches.then(|| (exactness, parts[0].atom() == Some("allow")))
        });
        matching.max_by_key(|(exactness, _)| *exactness).unwrap().1
    }

    fn matches(&self, filter: &Form, target: &str) -> bool {
        let Form::List(parts) = filter else { panic!("not a filter: {filter:?}") };
        let inner = |filter| self.matches(filter, target);
        let value = || match parts.last().unwrap() {
            Form::Atom(text) => text.as_str(),
            Form::List(param) => &self.parameters[param[1].atom().unwrap()[1..].parse::<usize>().unwrap()],
        };
        match parts[0].atom().unwrap() {
            "require-any" => parts[1..].iter().any(inner),
            "require-all" => parts[1..].iter().all(inner),
            "require-not" => !inner(&parts[1]),
            "literal" => target == value(),
            "ipc-posix-name-prefix" => target.starts_with(value()),
            "global-name" | "preference-domain" => parts[1..].iter().any(|name| name.atom() == Some(target)),
            "subpath" => std::path::Path::new(target).starts_with(value()),
            "regex" => {
                assert!(!value().contains("(?"), "Seatbelt never matches such a group");
                let mut known = self.regexes.borrow_mut();
                known.entry(value().into()).or_insert_with(|| Regex::new(value()).unwrap()).is_match(target)
            }
            "remote" | "local" => {
                target == value() || (value() == "localhost:*" && target.starts_with("localhost:"))
            }
            "extension" => false,
            other => panic!("unknown filter {other}"),
        }
    }
}

//! Lints on entries that are valid, but were probably written in another tool's syntax and so protect too little.

use ambit_policy::model::{Command, File, Key, PathExpr, Pattern, Rule};
use ambit_policy::{Decision, HostPattern, List, Segment, Source};

use super::{Linter, PROVIDER_TOOL};

const LINT: &str = "misleading-pattern";

/// What is wrong, and what to write instead.
type Advice = (String, String);

/// The folders at the root of common systems.
const ROOTS: &str = "bin boot dev etc home lib lib32 lib64 media mnt nix opt proc root run sbin snap srv sys tmp usr \
    var Applications Library System Users Volumes private";
/// The words after which `NAME:*` is a family of tasks, as in `npm run test:*`.
const TASK_RUNNERS: &str =
    "run run-script yarn pnpm rake rails composer mvn mvnw gradle gradlew task artisan nx";
const SUBCOMMANDS: &str = "push commit reset publish install apply delete destroy rm curl wget ssh sudo";
const BUILTINS: &str = "cd pushd popd export source eval alias set unset trap ulimit umask";
/// Options that people forbid, and that are usually typed after the operands.
const TRAILING_OPTIONS: &str = "--force -f --force-with-lease --no-verify --delete --mirror";

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

impl Linter<'_> {
    pub(super) fn intent(&mut self) {
        let policy = self.policy;
        let lines: Vec<(&str, Vec<&str>)> =
            policy.files().iter().map(|file| (&*file.name, file.text.lines().collect())).collect();
        for (rule, permissions) in policy.permission_sets() {
            for (&key, list) in &permissions.lists {
                for entry in list.entries().filter(|entry| !File::is_built_in(&entry.source.file)) {
                    let advice = match &entry.value {
                        Pattern::Path(path) => several_paths(path).or_else(|| {
                            let wrong_place =
                                || self.misplaced(path, list, || is_anchored(&lines, &entry.source));
                            key.denies().then(|| foreign_syntax(path).or_else(wrong_place))?
                        }),
                        Pattern::Host(host) if key.denies() => self.half_a_domain(host, list),
                        _ => None,
                    };
                    self.advise(advice, &entry.source, rule);
                }
            }
        }
        for rule in policy.rules().iter().filter(|rule| !File::is_built_in(&rule.source.file)) {
            for entry in rule.commands.iter().flat_map(List::entries) {
                let advice = foreign_command(&entry.value).or_else(|| evadable(&entry.value, rule));
                self.advise(advice, &entry.source, Some(&**rule));
            }
            let tool = rule.tool.pieces().join("*");
            if tool == PROVIDER_TOOL && rule.decision.value != Decision::Allow {
                let message =
                    format!("a decision on `{tool}` has no effect, since the model's requests are not calls");
                self.advise(
                    Some((message, "pin the providers in the managed settings".into())),
                    &rule.source,
                    Some(&**rule),
                );
            } else if tool
                .strip_prefix("mcp__")
                .is_some_and(|rest| !rest.contains("__") && !rest.contains('*'))
            {
                let advice = (
                    format!("`{tool}` names a server, and so matches none of its tools"),
                    meant([tool + "__*"]),
                );
                self.advise(Some(advice), &rule.source, Some(&**rule));
            }
        }
    }

    fn advise(&mut self, advice: Option<Advice>, source: &Source, rule: Option<&Rule>) {
        if let Some((message, fix)) = advice {
            self.report(LINT, source, rule, message, &fix);
        }
    }

    /// A deny that .gitignore would apply somewhere else.
    fn misplaced(
        &self,
        path: &PathExpr,
        list: &List<Pattern>,
        is_anchored: impl Fn() -> bool,
    ) -> Option<Advice> {
        let (text, Some(Segment::Name(first))) = (spelling(path), path.segments.first()) else { return None };
        match path.root {
            Some("WORKSPACE") if path.segments.len() == 1 && text.contains('*') && text != "*" => {
                let deep =
                    PathExpr { root: path.root, segments: vec![Segment::Any, Segment::Name(first.clone())] };
                let is_covered = || list.entries().any(|other| other.value == Pattern::Path(deep.clone()));
                let message = format!("`{text}` matches only at the top of the workspace");
                let fix = format!("for the top alone, write `./{text}`; {}", meant([format!("**/{text}")]));
                (!is_anchored() && !is_covered()).then_some((message, fix))
            }
            None if !ROOTS.split_whitespace().any(|root| first.matches(root.as_bytes())) => {
                let mut grants = [Key::Read, Key::Write, Key::Sockets]
                    .into_iter()
                    .flat_map(|key| self.policy.entries(key));
                let own = Pattern::Path(path.clone());
                let message = format!("`{text}` starts at the root of the machine, where nothing grants it");
                (!grants.any(|grant| grant.overlaps(&own))).then(|| (message, meant([format!(".{text}")])))
            }
            _ => None,
        }
    }

    /// A deny of a domain without its subdomains, or the reverse, where a grant reaches the other half.
    fn half_a_domain(&self, denied: &HostPattern, list: &List<Pattern>) -> Option<Advice> {
        let name = &denied.host;
        let other = name.strip_prefix("*.").map_or_else(|| format!("*.{name}"), String::from);
        let is_domain = name.contains('.') && name.ends_with(|last: char| last.is_ascii_alphabetic());
        let suffix = format!(".{name}");
        let is_reached = self.policy.entries(Key::Connect).any(
            |grant| matches!(grant, Pattern::Host(own) if own.host == "*" || own.host.ends_with(&suffix)),
        );
        let half = Pattern::Host(HostPattern { host: other.clone(), port: denied.port });
        (is_domain && is_reached && !list.entries().any(|entry| entry.value.covers(&half)))
            .then(|| (format!("denying `{name}` does not deny `{other}`"), meant([name.clone(), other])))
    }
}

/// Whether the entry at `source` starts with `./` or a variable, which shows that its place is meant.
fn is_anchored(files: &[(&str, Vec<&str>)], source: &Source) -> bool {
    let lines = files.iter().find(|(name, _)| **name == *source.file).map(|(_, lines)| lines);
    let line = lines.and_then(|lines| lines.get((source.line as usize).checked_sub(1)?)).unwrap_or(&"");
    let start: String = line.chars().skip(source.column as usize).take(8).collect();
    let start = start.trim_start_matches(['"', '\'', ' ']);
    start.starts_with("./") || start.starts_with('$')
}

fn spelling(path: &PathExpr) -> String {
    let text = path.to_string();
    text.strip_prefix("$WORKSPACE/").unwrap_or(&text).to_owned()
}

fn meant(entries: impl IntoIterator<Item = String>) -> String {
    let entries: Vec<String> = entries.into_iter().map(|entry| format!("\"{entry}\"")).collect();
    match &entries[..] {
        [one] => format!("did you mean `{one}`?"),
        _ => format!("did you mean `[{}]`?", entries.join(", ")),
    }
}

fn parts(text: &str, separators: &[char]) -> Vec<String> {
    text.split(separators).map(|part| part.trim().to_owned()).filter(|part| !part.is_empty()).collect()
}

const SEPARATORS: [char; 6] = [',', ';', '|', '，', '、', '；'];

fn several_paths(path: &PathExpr) -> Option<Advice> {
    let text = spelling(path);
    let words = parts(&text, &[' ']);
    // A space is part of many names, so it separates only words that each look like a pattern.
    let is_spaced = words.len() > 1
        && words.iter().all(|word| word.starts_with(['*', '.', '~', '/']) || word.ends_with('/'));
    let entries =
        if text.contains(SEPARATORS) { parts(&text, &SEPARATORS) } else { is_spaced.then_some(words)? };
    Some((format!("`{text}` is the name of one file, and not a list"), meant(entries)))
}

/// The argument of a permission as Claude Code spells it: `Read(./.env)`.
pub(super) fn permission_argument(text: &str) -> Option<&str> {
    let (tool, rest) = text.split_once('(')?;
    rest.strip_suffix(')').filter(|_| is_in("bash shell read edit write", &tool.to_lowercase()))
}

fn foreign_syntax(path: &PathExpr) -> Option<Advice> {
    let text = spelling(path);
    let is_class = |name: &str| {
        // A whole name in brackets, such as `[id].tsx`, is a real file in several web frameworks.
        name.split_once('[')
            .and_then(|(before, rest)| Some((before, rest.split_once(']')?.1)))
            .is_some_and(|(before, after)| !before.is_empty() || after.starts_with(char::is_alphanumeric))
    };
    let (why, fixed) = if let Some(plain) = without_odd_spaces(&text) {
        (ODD_SPACE, plain)
    } else if let Some(inner) = permission_argument(&text) {
        ("is another agent's syntax", inner.to_owned())
    } else if text.starts_with('^') || text.ends_with('$') || text.contains("\\.") && text.contains(".*") {
        let glob = text.trim_start_matches('^').trim_end_matches('$').replace(".*", "*").replace('\\', "");
        (
            "is not read as a regular expression",
            if glob.starts_with('*') { format!("**/{glob}") } else { glob },
        )
    } else if text.contains('\\') || text.starts_with("%USERPROFILE%") {
        ("is not read as a Windows path", text.replace('\\', "/").replace("%USERPROFILE%", "~"))
    } else if text.contains('?') || text.split('/').any(is_class) {
        let starred = text.split('[').map(|part| part.split_once(']').map_or(part, |(_, after)| after));
        let starred = starred.collect::<Vec<_>>().join("?");
        let mut letters: Vec<char> = starred.chars().collect();
        letters.dedup_by(|next, last| {
            "?*".contains(*next) && "?*".contains(*last) && (*next, *last) != ('*', '*')
        });
        ("has `?` or `[`, which match only themselves", String::from_iter(letters).replace('?', "*"))
    } else if text.starts_with(QUOTES) && text.ends_with(QUOTES) {
        ("has quotes in its name", text.trim_matches(QUOTES).to_owned())
    } else {
        ("has a comment in its name", text.split_once(" # ")?.0.trim_end().to_owned())
    };
    Some((format!("`{text}` {why}, so it denies only a file of that very name"), meant([fixed])))
}

const ODD_SPACE: &str = "has a no-break or invisible space";

/// The text without the spaces that pasting from a web page leaves, if it has any.
fn without_odd_spaces(text: &str) -> Option<String> {
    let plain = text.replace(['\u{a0}', '\u{202f}'], " ").replace(['\u{200b}', '\u{2060}', '\u{feff}'], "");
    (plain != text).then_some(plain)
}

const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

fn words(command: &Command) -> Vec<String> {
    let folder =
        command.folder.as_ref().map(|folder| format!("{}/", folder.to_string().trim_end_matches('/')));
    let program = folder.unwrap_or_default() + &command.program.pieces().join("*");
    [program].into_iter().chain(command.arguments.iter().map(Segment::spelling)).collect()
}

/// The leading words of a command that is written as Claude Code's permissions write it.
pub(super) fn leading_words(text: &str) -> String {
    text.trim_end_matches(":*").trim_end_matches(" *").to_owned()
}

fn foreign_command(command: &Command) -> Option<Advice> {
    let words = words(command);
    let text = words.join(" ");
    let is_plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    let is_prefix_mark = words.last()?.strip_suffix(":*").is_some_and(is_plain)
        && !words.iter().any(|word| is_in(TASK_RUNNERS, word.rsplit('/').next().unwrap_or(word)));
    // Past the subcommand, `name.*` is more likely a pattern for files.
    let is_regex = |word: &str| word.strip_suffix(".*").is_some_and(|start| is_in(SUBCOMMANDS, start));
    // A quoted argument is meant as it is, whatever it holds.
    let bare = || words.iter().filter(|word| !word.contains(' '));
    let choice = bare().find_map(|word| {
        let inner = word.strip_prefix(['{', '('])?.strip_suffix(['}', ')'])?;
        inner.contains([',', '|']).then(|| (word, parts(inner, &[',', '|'])))
    });
    let (why, fixed) = if let Some(plain) = without_odd_spaces(&text) {
        (ODD_SPACE, vec![plain])
    } else if let Some(inner) = permission_argument(text.trim_start_matches("$WORKSPACE/")) {
        ("is another agent's syntax", vec![leading_words(inner)])
    } else if let Some((word, choices)) = choice {
        ("has a choice, which patterns lack", choices.iter().map(|one| text.replacen(word, one, 1)).collect())
    } else if bare().any(|word| word.ends_with(SEPARATORS) || word.contains(['|', ';']))
        || words[0].contains(SEPARATORS)
    {
        (
            "is one command, and not a list",
            parts(&text, &SEPARATORS).iter().map(|one| leading_words(one)).collect(),
        )
    } else if is_prefix_mark {
        ("needs a colon in its last word", vec![leading_words(&text)])
    } else if text.starts_with('^') || text.ends_with('$') || words.iter().take(2).any(|word| is_regex(word))
    {
        let plain = text.trim_start_matches('^').trim_end_matches('$').trim_end_matches(".*").trim_end();
        ("is not read as a regular expression", vec![plain.replace(".*", "**")])
    } else if bare().any(|word| word.starts_with(['–', '—'])) {
        ("has a typographic dash", vec![text.replace(['–', '—'], "--")])
    } else if words[0].contains(' ') && command.folder.is_none() {
        ("is quoted as the name of one program", vec![text.clone()])
    } else {
        return None;
    };
    Some((format!("`{text}` {why}, so it misses the command that it seems to name"), meant(fixed)))
}

/// A restriction that the usual spelling of its command does not meet.
fn evadable(command: &Command, rule: &Rule) -> Option<Advice> {
    if rule.decision.value == Decision::Allow {
        return None;
    }
    let words = words(command);
    let (text, (last, start)) = (words.join(" "), words.split_last()?);
    let (start, has_subcommand) =
        (start.join(" "), start.len() > 1 && !start[1..].iter().any(|word| word.starts_with(['-', '*'])));
    let is_listed =
        |other: &str| rule.commands.iter().flat_map(List::entries).any(|it| it.value.to_string() == other);
    let anywhere = format!("{start} ** {last}");
    if is_in(BUILTINS, &words[0]) {
        let message = format!("`{}` is built into the shell, so no rule matches it", words[0]);
        Some((message, "restrict the files and hosts, with `fs` and `net`".into()))
    } else if last == "*" && has_subcommand && !is_listed(&start) {
        Some((format!("`{text}` needs one more word, so it misses `{start}` alone"), meant([start])))
    } else if is_in(TRAILING_OPTIONS, last) && has_subcommand && !is_listed(&anywhere) {
        Some((format!("`{text}` matches leading words, so it misses `{start} x {last}`"), meant([anywhere])))
    } else {
        None
    }
}

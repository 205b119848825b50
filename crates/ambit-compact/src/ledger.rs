//! A list of what was done, computed from the journal's facts so that it does not depend on the model's summary.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ambit_protocol::{BYTES_PER_TOKEN, ChangeKind, Fact, PlanStatus, PlanStep, one_line};

/// No budget can show more lines than this.
const MAX_LINES: usize = 500;

/// How much of the output of a command that has not failed is searched for an error.
const SEARCHED_BYTES: usize = 256 << 10;

/// The plan, the files changed and the commands run.
#[derive(Debug, Clone, Default)]
pub struct Ledger {
    plan: Vec<PlanStep>,
    files: Recent,
    failed: Recent,
    passed: Recent,
    /// Scripts that exited with 0, but would also have if an earlier command of theirs had failed.
    unsure: Recent,
    /// By session: the command, and its first error so far.
    running: BTreeMap<u64, (String, Option<String>)>,
}

/// Lines by subject, oldest first. A subject has only its latest line.
#[derive(Debug, Clone, Default)]
struct Recent {
    lines: VecDeque<(u64, String)>,
    forgotten: usize,
}

impl Ledger {
    /// Records the facts of the call whose output has the number `item`.
    pub fn note(&mut self, item: u64, facts: &[Fact]) {
        let error = facts.iter().find_map(|fact| match fact {
            Fact::FirstError { line } => Some(line),
            _ => None,
        });
        for fact in facts {
            match fact {
                Fact::Plan { steps } => self.plan.clone_from(steps),
                Fact::File(change) => {
                    let verb = match change.kind {
                        ChangeKind::Add => "added",
                        ChangeKind::Delete => "deleted",
                        ChangeKind::Update => "updated",
                    };
                    self.files.set(subject(&change.path), format!("{verb} {}", one_line(&change.path, 300)));
                }
                Fact::Command { command, session, exit_code } => {
                    self.command(item, command, *session, *exit_code, error);
                }
                Fact::Delegated { .. } | Fact::Used(_) => {}
                Fact::FirstError { .. } | Fact::Grant { .. } | Fact::Denied(_) | Fact::Warning { .. } => {}
            }
        }
    }

    fn command(
        &mut self,
        item: u64,
        command: &str,
        session: Option<u64>,
        exit_code: Option<i32>,
        error: Option<&String>,
    ) {
        let short = one_line(&command.trim().replace('\n', "\\n"), 120);
        // A polled command may print its error long before it exits.
        let error = session.and_then(|session| self.running.remove(&session)?.1).or_else(|| error.cloned());
        let Some(code) = exit_code else {
            self.running.extend(session.map(|session| (session, (short, error))));
            return;
        };
        let (subject, line) = (subject(command), format!("`{short}` exit {code} (item {item})"));
        self.unsure.lines.retain(|line| line.0 != subject);
        if code == 0 {
            let is_sure = !can_hide_failure(command);
            // Keep the failure listed, because the model may need to know what went wrong earlier.
            let later = if is_sure { " [passed later]" } else { " [ran again later]" };
            if let Some((_, failure)) = self.failed.lines.iter_mut().find(|line| line.0 == subject)
                && !failure.ends_with(later)
            {
                failure.push_str(later);
            }
            match error {
                _ if is_sure => self.passed.set(subject, line),
                Some(error) => self.unsure.set(subject, format!("{line}: {error}")),
                None => self.unsure.set(subject, line),
            }
        } else {
            self.passed.lines.retain(|line| line.0 != subject);
            self.failed.set(subject, format!("{line}: {}", error.as_deref().unwrap_or("(no output)")));
        }
    }

    /// Forgets the commands that were running, and returns a line for each.
    pub fn end_sessions(&mut self) -> Vec<String> {
        let lines = self.sessions();
        self.running.clear();
        lines
    }

    fn sessions(&self) -> Vec<String> {
        self.running.iter().map(|(session, (command, _))| format!("session {session}: `{command}`")).collect()
    }

    /// The ledger in about this many tokens. Each list keeps its newest lines.
    pub fn text(&self, tokens: u64) -> String {
        let step = |step: &PlanStep| {
            let status = match step.status {
                PlanStatus::Pending => "pending",
                PlanStatus::InProgress => "in progress",
                PlanStatus::Completed => "completed",
            };
            format!("[{status}] {}", one_line(&step.step, 200))
        };
        let lists = [
            ("Plan", self.plan.iter().map(step).collect(), 0),
            ("Commands still running", self.sessions(), 0),
            ("Files changed by patches", self.files.lines(), self.files.forgotten),
            ("Commands that failed", self.failed.lines(), self.failed.forgotten),
            (
                "Scripts whose exit code is only their last command's",
                self.unsure.lines(),
                self.unsure.forgotten,
            ),
            ("Commands that succeeded", self.passed.lines(), self.passed.forgotten),
        ];
        let lists: Vec<_> = lists.into_iter().filter(|list| !list.1.is_empty()).collect();
        let mut left = usize::try_from(tokens).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
        let mut text = String::new();
        for (index, (heading, lines, forgotten)) in lists.iter().enumerate() {
            // Each list may take half of what is left, so none starves the ones after it.
            let mut share = if index + 1 == lists.len() { left } else { left / 2 };
            let fits = |line: &&String| share.checked_sub(line.len() + 3).map(|rest| share = rest).is_some();
            let hidden = lines.len() - lines.iter().rev().take_while(fits).count();
            text += &format!("\n{heading}:");
            if hidden + forgotten > 0 {
                text += &format!("\n- ({} earlier: use `recall`)", hidden + forgotten);
            }
            for line in &lines[hidden..] {
                left = left.saturating_sub(line.len() + 3);
                text += &format!("\n- {line}");
            }
        }
        text
    }
}

impl Recent {
    fn set(&mut self, subject: u64, line: String) {
        self.lines.retain(|old| old.0 != subject);
        self.lines.push_back((subject, line));
        if self.lines.len() > MAX_LINES {
            self.lines.pop_front();
            self.forgotten += 1;
        }
    }

    fn lines(&self) -> Vec<String> {
        self.lines.iter().map(|line| line.1.clone()).collect()
    }
}

/// The key of a command or a path. It is a hash, because a script may be arbitrarily long.
fn subject(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}

/// Whether a script can exit with 0 though a command of it failed, as `pytest | tail -1` and `make; echo done` can.
/// When in doubt, the answer is yes.
fn can_hide_failure(script: &str) -> bool {
    let (mut characters, mut quote, mut previous) = (script.trim().chars().peekable(), None, ' ');
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => _ = characters.next(),
            (None, '\'' | '"') => quote = Some(character),
            (None, '&') if characters.next_if(|next| matches!(next, '&' | '>')).is_some() => {}
            (None, '&') if matches!(previous, '>' | '<') => {}
            (None, '|' | ';' | '&' | '\n') => return true,
            _ => {}
        }
        previous = character;
    }
    // A nested shell, or `eval`, runs what is quoted.
    let runs_quoted = ["sh -c", "sh -lc", "eval "].iter().any(|runner| script.contains(runner));
    runs_quoted && script.contains(['|', ';'])
}

/// The first line that names an error in the output of a command that is not known to have succeeded. If the command
/// failed and no line does, this is its first line.
pub fn first_error(facts: &[Fact], output: &str) -> Option<Fact> {
    const STRONG: &[&str] = &["error", "panicked", "fatal", "exception"];
    const WEAK: &[&str] = &["fail", "not ok", "not found", "no such", "cannot", "denied"];
    let has_failed = facts.iter().find_map(|fact| match fact {
        Fact::Command { command, exit_code: Some(0), .. } => can_hide_failure(command).then_some(false),
        Fact::Command { exit_code, .. } => Some(exit_code.is_some()),
        _ => None,
    })?;
    // Every pipeline comes through here, so of a long output only the start is searched unless it is known to matter.
    let output = if has_failed { output } else { &output[..output.floor_char_boundary(SEARCHED_BYTES)] };
    let heading = output.split_once("\nOutput:\n").filter(|_| output.starts_with("Chunk ID: "));
    let lines = || heading.map_or(output, |(_, own)| own).lines().filter(|line| !line.trim().is_empty());
    let lowercase = output.to_ascii_lowercase();
    let naming = |words: &[&str]| {
        // Most output names no error, and one search of the whole is much faster than one for each line.
        words.iter().find(|word| lowercase.contains(**word))?;
        lines().find(|line| {
            let line = line.to_ascii_lowercase();
            // Progress lines name whatever is being built, such as a crate called `thiserror`.
            let progress = line.trim_start().starts_with("compiling ") || line.ends_with("... ok");
            !progress
                && words.iter().any(|word| line.match_indices(word).any(|(at, _)| !counts_none(&line, at)))
        })
    };
    let line = naming(STRONG).or_else(|| naming(WEAK)).or_else(|| lines().next().filter(|_| has_failed))?;
    Some(Fact::FirstError { line: one_line(line, 160) })
}

/// Whether the word at `at` is negated, as in `0 errors`, `no failures` or `errors: 0`.
fn counts_none(line: &str, at: usize) -> bool {
    let before = line[..at].strip_suffix(' ').and_then(|before| before.rsplit([' ', '\t', '(']).next());
    let after = line[at..].trim_start_matches(char::is_alphabetic).trim_start_matches([':', '=', ' ']);
    matches!(before, Some("0" | "no" | "without"))
        || after
            .strip_prefix('0')
            .is_some_and(|rest| rest.trim().is_empty() || rest.starts_with([',', ';', ')']))
}

#[cfg(test)]
mod tests {
    use ambit_protocol::FileChange;

    use super::*;

    fn run(ledger: &mut Ledger, command: &str, session: Option<u64>, exit_code: Option<i32>, output: &str) {
        let mut facts = vec![Fact::Command { command: command.into(), session, exit_code }];
        facts.extend(first_error(&facts, &format!("Chunk ID: 1\nOutput:\n{output}")));
        ledger.note(7, &facts);
    }

    #[test]
    fn lists_what_happened() {
        let mut ledger = Ledger::default();
        run(
            &mut ledger,
            "cargo test",
            None,
            Some(101),
            " Compiling thiserror\nerror[E0425]: no `x`\nerror: 1",
        );
        run(&mut ledger, "cargo test", None, Some(0), "");
        run(&mut ledger, "npm start", Some(1), None, "");
        run(&mut ledger, "make", Some(2), None, "cc a.c\na.c:1: error: no");
        run(&mut ledger, "make", Some(2), Some(2), "stopped");
        run(&mut ledger, "./check", None, Some(1), "\nodd");
        let expected = "
Commands still running:
- session 1: `npm start`
Commands that failed:
- `cargo test` exit 101 (item 7): error[E0425]: no `x` [passed later]
- `make` exit 2 (item 7): a.c:1: error: no
- `./check` exit 1 (item 7): odd
Commands that succeeded:
- `cargo test` exit 0 (item 7)";
        assert_eq!(ledger.text(1000), expected);
    }

    #[test]
    fn an_exit_code_that_can_hide_a_failure_is_no_success() {
        for script in [
            "pytest | tail -1",
            "pytest; echo",
            "pytest || true",
            "pytest\nls",
            "pytest &",
            "sh -c 'pytest | cat'",
        ] {
            let mut ledger = Ledger::default();
            run(&mut ledger, script, None, Some(1), "");
            run(&mut ledger, script, None, Some(0), "1 failed, 2 passed");
            let text = ledger.text(1000);
            assert!(text.ends_with("exit 0 (item 7): 1 failed, 2 passed"), "{text}");
            assert!(!text.contains("succeeded") && !text.contains("passed later"), "{text}");
        }
        for script in
            ["cd a && pytest 2>&1\n", "grep 'a|b;' \"it's; &\" &>out", "find -exec ls {} \\; \\\n -quit"]
        {
            assert!(!can_hide_failure(script), "{script}");
        }
    }

    #[test]
    fn a_count_of_none_is_not_the_first_error() {
        let clean =
            "test error_handling ... ok\n0 errors\nNo errors found\nFailures: 0, Errors: 0\n3 ok; 0 failed";
        for line in
            ["FAILED test_x: assert 1==2", "10 errors", "0 errors, 1 failure", "a.c:1:0: error: 0 is odd"]
        {
            let facts = [Fact::Command { command: "t".into(), session: None, exit_code: Some(1) }];
            let found = first_error(&facts, &format!("{clean}\n{line}"));
            assert_eq!(found, Some(Fact::FirstError { line: line.into() }));
        }
    }

    #[test]
    fn routine_commands_crowd_out_neither_files_nor_failures() {
        let mut ledger = Ledger::default();
        ledger.note(1, &[Fact::File(FileChange { path: "/w/a.rs".into(), kind: ChangeKind::Add })]);
        run(&mut ledger, "false", None, Some(1), "");
        (0..2000).for_each(|n| run(&mut ledger, &format!("echo {n}"), None, Some(0), ""));
        let text = ledger.text(200);
        for part in ["added /w/a.rs", "`false` exit 1", "echo 1999", "earlier: use `recall`"] {
            assert!(text.contains(part), "{part} is missing from {text}");
        }
        assert!(text.len() < 950, "{}", text.len());
    }
}

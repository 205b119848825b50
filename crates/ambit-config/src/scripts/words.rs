//! Finds the words of a hook's command that may be paths.
//!
//! This does not use `ambit-shell`. That parser gives up on a word that contains a variable, as most of these do,
//! and must not run on untrusted text outside the sandbox. A false match is harmless here, because only files that
//! exist count.

use std::path::Path;

/// Stands in for the workspace's path until the words are split, because that path may contain spaces or quotes.
const WORKSPACE: &str = "\0";
const WORKSPACE_SPELLINGS: [&str; 5] = [
    "${AMBIT_WORKSPACE}",
    "$AMBIT_WORKSPACE",
    "${CLAUDE_PROJECT_DIR}",
    "$CLAUDE_PROJECT_DIR",
    "$(git rev-parse --show-toplevel)",
];
const CWD_SPELLINGS: [&str; 3] = ["${PWD}", "$PWD", "$(pwd)"];
/// The words that are followed by a script. `run` covers `uv run`, `deno run`, `go run` and others.
const INTERPRETERS: [&str; 20] = [
    ".", "source", "sh", "bash", "dash", "zsh", "ksh", "fish", "pwsh", "python", "node", "tsx", "ts-node",
    "deno", "bun", "ruby", "perl", "php", "lua", "run",
];
/// The programs whose script follows `-f`.
const FILTERS: [&str; 5] = ["awk", "grep", "jq", "make", "sed"];
/// The options that load one script ahead of another.
const PRELOADS: [&str; 4] = ["-r", "--require", "--import", "--loader"];
/// How many levels of quoted text are parsed as commands, as in `sh -c './guard'`.
const MAX_DEPTH: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WordUse {
    /// It is run, by the shell or by an interpreter.
    Script,
    /// It follows `cd`.
    Folder,
    Other,
}

pub(super) struct HookWord {
    pub text: String,
    pub role: WordUse,
}

pub(super) fn of(command: &str, workspace: &Path) -> Vec<HookWord> {
    let command =
        WORKSPACE_SPELLINGS.iter().fold(command.to_owned(), |text, name| text.replace(name, WORKSPACE));
    let command = CWD_SPELLINGS.iter().fold(command, |text, name| text.replace(name, "."));
    let mut words = Vec::new();
    gather(&command, MAX_DEPTH, &mut words);
    words.iter_mut().for_each(|word| word.text = word.text.replace(WORKSPACE, &workspace.to_string_lossy()));
    words
}

fn gather(script: &str, depth: usize, found: &mut Vec<HookWord>) {
    for command in split(script) {
        let (mut awaits_script, mut is_filter, mut before) = (false, false, "");
        for word in &command {
            let name = word.rsplit('/').next().unwrap_or_default();
            let is_version = |c: char| c.is_ascii_digit() || c == '.';
            let program = if name == "." { name } else { name.trim_end_matches(is_version) };
            // A `.` after the first word is the current folder.
            let is_interpreter = INTERPRETERS.contains(&program) && (name != "." || before.is_empty());
            let (is_option, mut text) =
                (word.starts_with('-'), word.rsplit('=').next().unwrap_or(word).to_owned());
            let role = match before {
                "cd" | "pushd" => WordUse::Folder,
                "" if word.contains('/') && !word.contains('=') => WordUse::Script,
                "-f" if is_filter => WordUse::Script,
                "-m" if awaits_script => {
                    text = text.replace('.', "/") + ".py";
                    WordUse::Script
                }
                _ if awaits_script && !is_option => WordUse::Script,
                _ => WordUse::Other,
            };
            // The word after an option may be its value, unless it looks like a file.
            let is_value =
                PRELOADS.contains(&before) || before.starts_with('-') && !text.contains(['.', '/']);
            awaits_script = is_interpreter || awaits_script && (is_option || is_value);
            is_filter |= FILTERS.contains(&name);
            found.push(HookWord { text, role });
            if depth > 0 && (before == "-c" || before == "eval" || word.contains([' ', '\n', '(', '`'])) {
                gather(word, depth - 1, found);
            }
            before = word;
        }
    }
}

/// The words of each simple command, without their quotes, and without the files that output is sent to.
fn split(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut command, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut quote, mut is_output, mut letters) = (None, false, script.chars().chain(['\n']));
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if open == letter => quote = None,
            (None | Some('"'), '\\') => word.extend(letters.next().filter(|escaped| *escaped != '\n')),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '#') if word.is_empty() => {
                letters.find(|letter| *letter == '\n');
                commands.push(std::mem::take(&mut command));
            }
            (None, _) if letter.is_whitespace() || ";&|()`<>".contains(letter) => {
                if !word.is_empty() && !std::mem::take(&mut is_output) {
                    command.push(word.clone());
                }
                word.clear();
                is_output = letter == '>' || is_output && letter != '(';
                if ";&|()`\n".contains(letter) {
                    commands.push(std::mem::take(&mut command));
                }
            }
            _ => word.push(letter),
        }
    }
    commands.push(command);
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_told_from_data() {
        for (command, scripts) in [
            ("\"$AMBIT_WORKSPACE\"/a/g.sh data.txt", &["/my top/a/g.sh"][..]),
            (
                "python3.12 -u \"${CLAUDE_PROJECT_DIR}/a b.py\" src/app.py >> ./log.sh 2>&1",
                &["/my top/a b.py"],
            ),
            ("# it's a guard\ntest -e fixed || . g.sh", &["g.sh"]),
            ("node -r ./a.js b.js c.js", &["./a.js", "b.js"]),
            ("uv run g.py; jq -e -f g.jq data.json", &["g.py", "g.jq"]),
            ("python -m tools.g tests/test_a.py", &["tools/g.py"]),
            ("bash < g.sh", &["g.sh"]),
            ("echo \"$(sh g.sh)\"", &["g.sh"]),
            ("ruff check . src/app.py", &[]),
        ] {
            let words = of(command, Path::new("/my top"));
            let found = words.iter().filter(|word| word.role == WordUse::Script).map(|word| &word.text);
            let found: Vec<_> = found.filter(|text| text.contains('.')).collect();
            assert_eq!(found, scripts, "{command}");
        }
    }
}

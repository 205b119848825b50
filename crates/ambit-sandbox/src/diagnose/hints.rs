//! Hints for failures whose own message does not point at the policy: an unknown name, a missing key, a masked value.

use ambit_policy::model::Key;
use ambit_policy::{Access, Answer, Grant, Policy, normal_host};
use ambit_secrets::{Kind, MASK};

use crate::report::Report;
use crate::secrets::HiddenFiles;

/// What a program says when it finds no address, the character after the name, and the key and port that it needs.
const UNRESOLVED: [(&str, char, &str, u16); 2] = [
    ("ssh: Could not resolve hostname ", ':', "ssh.login", 22),
    ("could not translate host name \"", '"', "net.forward", 5432),
];
/// What git says when it cannot sign with a key in a file.
const NO_KEY: [&str; 2] = ["error: Couldn't load public key ", "error: Load key "];

/// How many masked files a hint names.
const NAMED: usize = 3;

/// A hint for the first line of a command's output that calls for one.
pub(super) fn missing_service(policy: &Policy, grant: &Grant, lines: &[&str]) -> Option<Report> {
    let is_missing = |access| grant.check(access) == Answer::NotGranted;
    let hint = |line: &&str| {
        if NO_KEY.iter().any(|start| line.starts_with(start)) && is_missing(Access::Sign("git")) {
            if let Some(rule) =
                policy.rules().iter().find(|rule| !rule.permissions.list(Key::Sign).is_empty())
            {
                return Some(format!(
                    "only the commands of the rule at {} can sign, by their first words: `git -C DIR commit` is not `git commit`, and neither is a git that another program starts",
                    rule.source
                ));
            }
            return Some("git can sign through your SSH agent, with no key in the sandbox. To allow it, add: ssh.sign = [\"git\"]".into());
        }
        UNRESOLVED.iter().find_map(|&(before, after, key, port)| {
            let host = normal_host(line.split_once(before)?.1.split_once(after)?.0)?;
            let lacks = [Access::Login(&host, port), Access::Forward(&host, port)].map(|a| grant.check(a) == Answer::NotGranted);
            (lacks == [true; 2]).then(|| {
                format!("the sandbox knows only the names that the policy lists. To reach {host} at its usual port, add: {key} = [\"{host}:{port}\"]")
            })
        })
    };
    lines.iter().find_map(hint).filter(|_| cfg!(target_os = "linux")).map(Report::Warning)
}

/// Explains the placeholders in a failed command's output.
pub(super) fn masked_values(hidden: &HiddenFiles, output: &str) -> Option<Report> {
    let masked = output.contains(MASK).then(|| hidden.masked())?;
    let mut masked: Vec<_> = masked.iter().collect();
    masked.sort_by_key(|path| Kind::of(path) != Some(Kind::Dotenv));
    let names: Vec<String> = masked.iter().take(NAMED).map(|path| path.display().to_string()).collect();
    (!names.is_empty()).then(|| {
        Report::Warning(format!(
            "`{MASK}` stands for a secret in a masked file, such as {}. If the command needs a value of a certain \
             form, set that variable for it, or commit a harmless value to `.env.example`",
            names.join(", ")
        ))
    })
}

//! Shows the user the changes to protected files that a call has had held, and applies each on a yes.

use std::path::Path;

use ambit_policy::printable;
use ambit_protocol::{Answer, Fact, Question, Then, ToolResult, lock};
use ambit_sandbox::held::{Entry, Reason, Version};
use ambit_sandbox::{Denial, Prospect, Widening};

use super::attempt::Attempt;
use crate::facts::denied;
use crate::permission::permission_for;

/// What applying `entry` would do to the file as it is now, as a unified diff with invisible characters escaped.
pub fn diff_of(entry: &Entry) -> String {
    let now = Version::at(&entry.path).ok().flatten();
    let [old, new] =
        [&now, &entry.version].map(|version| version.as_ref().map_or(&[][..], |version| &version.content));
    let mut diff = match (&now, &entry.version) {
        (_, None) => "the file is removed\n",
        (None, Some(new)) if new.is_executable() => "a new executable file\n",
        (None, Some(_)) => "a new file\n",
        (Some(old), Some(new)) if old.is_executable() == new.is_executable() => "",
        (Some(_), Some(new)) if new.is_executable() => "the file becomes executable\n",
        _ => "the file is no longer executable\n",
    }
    .to_owned();
    // Bytes that are not UTF-8 are spelled out, so that no two versions look alike.
    let [old, new] = [old, new].map(|bytes| {
        bytes
            .utf8_chunks()
            .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
            .collect::<String>()
    });
    let [old, new] = [old, new].map(|text| text.split('\n').map(printable).collect::<Vec<_>>().join("\n"));
    let changes =
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    diff += &changes.unified_diff().to_string();
    diff
}

impl Attempt<'_> {
    /// Takes the held changes out of `denials`, since running the call again is no way to make them.
    pub(super) fn review_held(&self, result: &mut ToolResult, denials: &mut Vec<Denial>) {
        let (run, store) = (&self.approvals.run, self.approvals.run.host().held());
        for denial in std::mem::take(denials) {
            let entry =
                denial.is_held().then(|| store.find(&Entry::new(Reason::Change, Path::new(&denial.target))));
            let Some(entry) = entry else {
                denials.push(denial);
                continue;
            };
            let Some(entry) = entry.filter(|_| self.approvals.can_ask()) else { continue };
            let wanted = Widening::Write(entry.path.clone());
            if !matches!(self.prospect(&[], &wanted), Prospect::Possible(_)) {
                continue;
            }
            let _question_lock = lock(&self.approvals.question_lock);
            let question = Question {
                permissions: vec![permission_for(
                    &wanted,
                    false,
                    "Your own tools run this file, outside the sandbox.".into(),
                )],
                subject: self.subject.clone(),
                then: Then::Applies,
                diff: diff_of(&entry),
                ..Question::default()
            };
            let (target, Some(answer)) = (&denial.target, (self.context.person.ask)(question)) else {
                return;
            };
            let line = match answer {
                Answer::No(words) if words.trim().is_empty() => {
                    format!("[The user refused the change to {target}. Do not try to get round that.]")
                }
                Answer::No(words) => format!("[The user refused the change to {target}. They say: {words}]"),
                _ => match run.as_the_user(&entry.path, || entry.apply()) {
                    Ok(()) => {
                        result.facts.retain(|fact| *fact != denied(&denial));
                        format!("[The user reviewed the change to {target}, and it has been made.]")
                    }
                    Err(error) => {
                        lock(&self.notes)
                            .lines
                            .push(format!("[The change to {target} could not be made: {error}]"));
                        continue;
                    }
                },
            };
            store.close(&entry);
            result.facts.retain(|fact| !matches!(fact, Fact::Warning { message } if message.starts_with(&format!("{target}: "))));
            lock(&self.notes).lines.push(line);
        }
    }
}

//! Code review by a model that cannot change what it reviews.

use std::sync::atomic::AtomicBool;

use ambit_agent::{Start, Task};
use ambit_protocol::{Activity, Event, Part, attached, one_line, text_of};
use ambit_tools::UserCommand;

use crate::authority::read_only::ReadOnly;
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::session::Session;

const BRIEFING: &str = "You are the reviewer. The sandbox is read-only, so change nothing. Read the whole diff, and \
    the code around it as far as you need to. Report only faults that this change brings in and that its author would \
    want to fix: wrong results, lost data, security holes, crashes, races, broken callers and missing tests. Leave out \
    matters of taste.\n\n\
    List the findings, the worst first. For each give a priority from P0 to P3, a title, FILE:LINE, and the input or \
    state that shows it. End with one line that says whether the change is ready. If you find nothing, say so.";

/// What to review.
#[derive(Debug, Clone)]
pub enum Review {
    /// Staged, unstaged and untracked changes.
    Uncommitted,
    /// All that the work tree has changed since it left this branch or commit.
    Base(String),
    /// One commit.
    Commit(String),
}

impl Review {
    /// The review for what follows `/review`.
    pub fn of(argument: &str) -> Self {
        match argument.strip_prefix("--base").unwrap_or(argument).trim() {
            "" => Self::Uncommitted,
            base => Self::Base(base.into()),
        }
    }
}

impl Builder {
    /// Makes the session a reviewer's: it can write nothing that lasts, asks nobody, and has no MCP servers.
    #[doc(hidden)]
    pub fn reviewing(self) -> Self {
        Self { read_only: Some(ReadOnly::Review), can_ask: false, ..self }
    }
}

impl Session {
    /// Starts a reviewer beside this session. It has a thread of its own, so it knows nothing of how the change was made.
    #[doc(hidden)]
    pub async fn reviewer(&self) -> Result<Self> {
        // This session has already shown the warnings about the config.
        let mut quiet = |_: &Event| {};
        let mut reviewer = self.related(self.options.clone()).reviewing().start(&mut quiet).await?;
        reviewer.setup.secrets.adopt(&self.setup.secrets());
        reviewer.open(Start::Delegated(self.thread_id().unwrap_or_default().into()), &mut quiet)?;
        Ok(reviewer)
    }

    /// Shows the model a reviewer's findings with the user's next message.
    #[doc(hidden)]
    pub fn note_review(&mut self, findings: &str) {
        self.attach("a review that the user asked another agent for", findings);
    }

    /// The task of a review. It fails, before any model is asked, if there is nothing to review.
    #[doc(hidden)]
    pub fn review_task(&self, review: &Review, focus: &str) -> Result<Task> {
        let nothing = |what: String| Err(Error::Invalid(format!("there is nothing to review: {what}")));
        if self.host().variables().path("GIT_DIR").is_none_or(|folder| !folder.join("HEAD").exists()) {
            return nothing("this folder is not in a git repository".into());
        }
        let untracked = "`git status --short` lists the untracked files, which are part of it";
        let (title, how) = match review {
            Review::Uncommitted => {
                if self.git("status --porcelain --untracked-files=normal")?.is_empty() {
                    return nothing("all changes are committed; name a base, such as `main`".into());
                }
                let diff = if self.commit("HEAD").is_ok() { "git diff HEAD" } else { "git diff --cached" };
                ("the uncommitted changes".into(), format!("`{diff}` shows the change, and {untracked}."))
            }
            Review::Base(name) => {
                let base = self.git(&format!("merge-base HEAD {}", self.commit(name)?));
                let base =
                    base.map_err(|_| Error::Invalid(format!("HEAD shares no history with `{name}`")))?;
                let (changed, new) =
                    (format!("diff --name-only {base}"), "ls-files --others --exclude-standard :/");
                if self.git(&changed)?.is_empty() && self.git(new)?.is_empty() {
                    return nothing(format!("nothing has changed since `{name}`"));
                }
                (
                    format!("the changes since {name}"),
                    format!("`git diff {base}` shows the change, and {untracked}."),
                )
            }
            Review::Commit(name) => {
                (format!("the commit {name}"), format!("`git show {}` shows the change.", self.commit(name)?))
            }
        };
        let focus = if focus.is_empty() { String::new() } else { format!(" {focus}") };
        let text = format!("Review {title}.{focus}{}", attached("/review", &format!("{how}\n\n{BRIEFING}")));
        Ok(Task::Message(vec![Part::Text(text)]))
    }

    fn commit(&self, name: &str) -> Result<String> {
        let revision = ambit_shell::quote(&format!("{name}^{{commit}}"));
        let found = self.git(&format!("rev-parse --verify --quiet --end-of-options {revision}"));
        let unknown = format!("there is no branch or commit `{name}`; `git branch --all` lists the branches");
        found.map_err(|_| Error::Invalid(unknown))
    }

    /// The last line that git prints. git obeys the repository's config, so it runs in the sandbox.
    fn git(&self, arguments: &str) -> Result<String> {
        // A warning must not pass for output, so errors are shown only by a second try.
        let script = &format!("git {arguments} 2>/dev/null || git {arguments} >/dev/null");
        let secrets = &self.setup.secrets();
        let cancelled = &AtomicBool::new(false);
        let command = UserCommand { script, max_output_tokens: 1000, cancelled, secrets, on_output: &|_| {} };
        let result = command.run(&self.run, self.host().cwd());
        match result.activity {
            Some(Activity::CommandExecution { aggregated_output, exit_code: Some(0), .. }) => {
                Ok(aggregated_output.lines().last().unwrap_or_default().into())
            }
            other => {
                let output = match other {
                    Some(Activity::CommandExecution { aggregated_output, .. }) => {
                        one_line(&aggregated_output, 300)
                    }
                    _ => one_line(&text_of(&result.content), 300),
                };
                Err(Error::Invalid(format!("`git {arguments}` failed in the sandbox: {output}")))
            }
        }
    }
}

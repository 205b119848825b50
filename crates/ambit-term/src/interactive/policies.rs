//! `/policy`: shows the policy, switches to another, and writes or trusts the repository's own.

use ambit_policy::model::Key;
use ambit_policy::{Decision, List, Policy};
use ambit_review::init;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::trust;
use anyhow::ensure;

use super::worker::Worker;
use crate::style::{BOLD, DIM, PLAIN};
use crate::{Line, Menu, unified};

/// The patterns shown of one list. `ambit policy show` has them all.
const PATTERNS: usize = 8;

impl Worker {
    pub async fn policy(&mut self, argument: &str) -> anyhow::Result<()> {
        match argument {
            "" => self.ui.show(self.summary()),
            "init" => self.offer_policy().await?,
            "trust" => self.trust(None).await?,
            name => self.restart(Some(name)).await?,
        }
        Ok(())
    }

    fn heading(&self) -> Line {
        let policy = self.session.policy();
        let about = policy.description().map(|text| format!(": {text}")).unwrap_or_default();
        Line::new(PLAIN, "The policy is ").and(BOLD, policy.name()).and(PLAIN, &about)
    }

    fn summary(&self) -> Vec<Line> {
        let policy = self.session.policy();
        let mut lines = vec![self.heading(), Line::field("tier", Line::new(PLAIN, &self.link.status.tier))];
        for (label, key) in
            [("write", Key::Write), ("read", Key::Read), ("never", Key::Deny), ("network", Key::Connect)]
        {
            lines.push(Line::field(label, patterns(policy.base().list(key))));
        }
        for rule in policy.rules() {
            let subject =
                rule.commands.as_ref().map_or_else(|| Line::new(PLAIN, &rule.tool.to_string()), patterns);
            let label = match rule.decision.value {
                Decision::Allow => "rule",
                Decision::Ask => "asks",
                Decision::Forbid => "forbids",
            };
            lines.push(Line::field(label, subject.and(DIM, &format!(" ({})", rule.name))));
        }
        lines.extend(policy.ceilings().iter().map(|it| Line::field("ceiling", Line::new(PLAIN, it.name()))));
        let more = "`ambit policy show` has every line, and /policy NAME switches to another.";
        lines.push(Line::new(DIM, more));
        lines
    }

    /// Says on the first run what commands may do, and offers a policy if the project needs one.
    pub async fn introduce_policy(&mut self) -> anyhow::Result<()> {
        let promise =
            "Every command runs in a sandbox. ambit asks before it allows more, and /undo takes a turn back.";
        self.ui.show(vec![self.heading(), Line::new(DIM, promise)]);
        let workspace = self.session.host().checkout();
        if !self.session.policy_is_default() || !self.ui.queue.is_empty() {
            Ok(())
        } else if files::is_present(&workspace.join(REPOSITORY_POLICY)) {
            let is_reviewed = trust::review(workspace, false)?.1.is_none();
            if is_reviewed { Ok(()) } else { self.trust(None).await }
        } else if init::add_ons(&init::text(workspace)).is_empty() {
            Ok(())
        } else {
            self.offer_policy().await
        }
    }

    async fn offer_policy(&mut self) -> anyhow::Result<()> {
        let workspace = self.session.host().checkout().to_owned();
        let exists = files::is_present(&workspace.join(REPOSITORY_POLICY));
        ensure!(!exists, "{REPOSITORY_POLICY} exists already; `/policy trust` puts it in force");
        let text = init::text(&workspace);
        let plain = "A policy for this project would be `workspace`, with room for your own rules.";
        let mut intro = Line::each(PLAIN, plain);
        for name in init::add_ons(&text) {
            let about = Policy::built_in(name)?.description().unwrap_or_default().to_owned();
            intro[0] = Line::new(PLAIN, "A policy for this project would add this to `workspace`:");
            intro.push(Line::field(name, Line::new(PLAIN, about.trim_start_matches("Add-on: "))));
        }
        let choices = [
            "Yes, write it and put it in force",
            "Write it, and list every change before I trust it",
            "No, not now (/policy init asks again)",
        ];
        let title = format!("Write {REPOSITORY_POLICY}?");
        let Some(choice @ (0 | 1)) = self.ui.choose(Menu::consent(intro, &title, &choices)).await else {
            return Ok(());
        };
        init::write(&workspace, &text)?;
        self.trust((choice == 0).then_some(&text)).await
    }

    /// Asks the user to review the repository's files, unless the only change is a policy with the `agreed` text.
    async fn trust(&mut self, agreed: Option<&str>) -> anyhow::Result<()> {
        let (text, new) = trust::review(self.session.host().checkout(), false)?;
        let Some(new) = new else {
            self.ui.note(text);
            return Ok(());
        };
        let is_agreed = agreed.is_some_and(|text| new.is_only_policy(text));
        let choices = ["Yes, put them in force", "No, not now (/policy trust asks again)"];
        let menu = Menu::consent(unified(text.trim_end()), "Trust these files?", &choices);
        if is_agreed || self.ui.choose(menu).await == Some(0) {
            new.accept()?;
            self.restart(None).await?;
        }
        Ok(())
    }

    /// Restarts the sandbox from the current settings, and keeps the thread. After an error or an interrupt, the old
    /// sandbox stays in use.
    async fn restart(&mut self, policy: Option<&str>) -> anyhow::Result<()> {
        let jobs = self.running_jobs();
        let starting = self.session.restart(policy, &mut self.link);
        if self.ui.attend("Starting the sandbox", starting).await.transpose()?.is_some() {
            self.ui.show(vec![self.heading()]);
            self.restarted(jobs);
        }
        Ok(())
    }
}

fn patterns<P: std::fmt::Display>(list: &List<P>) -> Line {
    let all = ambit_agent::patterns(list);
    match all.len() {
        0 => Line::new(DIM, "nothing"),
        1..=PATTERNS => Line::new(PLAIN, &all.join(", ")),
        count => {
            Line::new(PLAIN, &all[..PATTERNS].join(", ")).and(DIM, &format!(" and {} more", count - PATTERNS))
        }
    }
}

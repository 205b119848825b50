//! `/policy`: showing the policy, going over to another, and writing and trusting the repository's own.

use ambit_agent::{Setup, Start};
use ambit_config::{DEFAULT_POLICY, TrustRecord};
use ambit_policy::model::Key;
use ambit_policy::{Decision, List, Policy};
use ambit_term::style::{BOLD, DIM, PLAIN};
use ambit_term::{Line, Menu, unified};
use anyhow::anyhow;

use super::worker::Worker;
use crate::failure::Failure;
use crate::policy::files::{self, REPOSITORY_POLICY};
use crate::policy::init;
use crate::session::{Plan, Session};
use crate::{threads, trust};

/// The patterns shown of one list. `ambit policy show` has them all.
const PATTERNS: usize = 8;

impl Worker {
    pub async fn policy(&mut self, argument: &str) -> Result<(), Failure> {
        match argument {
            "" => self.desk.show(self.summary()),
            "init" => self.offer_policy().await?,
            "trust" => self.trust(None).await?,
            name => {
                let before = (self.flags.policy.replace(name.into()), self.flags.sandbox.take());
                let started = self.restart().await;
                if !matches!(started, Ok(true)) {
                    (self.flags.policy, self.flags.sandbox) = before;
                }
                started?;
            }
        }
        Ok(())
    }

    fn heading(&self) -> Line {
        let policy = &self.session.setup.policy;
        let about = policy.description().map(|text| format!(": {text}")).unwrap_or_default();
        Line::new(PLAIN, "The policy is ").and(BOLD, policy.name()).and(PLAIN, &about)
    }

    fn summary(&self) -> Vec<Line> {
        let policy = &self.session.setup.policy;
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
        lines.extend(
            policy.ceilings().iter().map(|ceiling| Line::field("ceiling", Line::new(PLAIN, ceiling.name()))),
        );
        lines.push(Line::new(
            DIM,
            "`ambit policy show` has every line, and /policy NAME goes over to another.",
        ));
        lines
    }

    /// Says on the first run what commands may do, and offers a policy if the project needs one.
    pub async fn introduce_policy(&mut self) -> Result<(), Failure> {
        let promise =
            "Every command runs in a sandbox. ambit asks before it allows more, and /undo takes a turn back.";
        self.desk.show(vec![self.heading(), Line::new(DIM, promise)]);
        let Setup { folders, config, .. } = &self.session.setup;
        let workspace = &folders.workspace;
        let selection = self.flags.selection(config);
        let is_chosen = selection.named().is_some()
            || selection.is_read_only()
            || selection.default_policy() != DEFAULT_POLICY;
        if is_chosen || !self.desk.queue.is_empty() {
            Ok(())
        } else if files::is_present(&workspace.join(REPOSITORY_POLICY)) {
            self.trust(None).await
        } else if init::add_ons(&init::text(workspace)).is_empty() {
            Ok(())
        } else {
            self.offer_policy().await
        }
    }

    async fn offer_policy(&mut self) -> Result<(), Failure> {
        let workspace = self.session.setup.folders.workspace.clone();
        if files::is_present(&workspace.join(REPOSITORY_POLICY)) {
            return Err(
                anyhow!("{REPOSITORY_POLICY} exists already; `/policy trust` puts it in force").into()
            );
        }
        let text = init::text(&workspace);
        let mut intro = vec![Line::new(
            PLAIN,
            "A policy for this project would be `workspace`, with room for your own rules.",
        )];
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
        let Some(choice @ (0 | 1)) = self.desk.choose(Menu::consent(intro, &title, &choices)).await else {
            return Ok(());
        };
        init::write(&workspace, &text)?;
        self.trust((choice == 0).then_some(&text)).await
    }

    /// Has the repository's files reviewed, unless all that is new is a policy with the `agreed` text.
    async fn trust(&mut self, agreed: Option<&str>) -> Result<(), Failure> {
        let folders = &self.session.setup.folders;
        let record = TrustRecord::new(&folders.state, &folders.workspace);
        let (text, new) = trust::review(&record, &folders.workspace)?;
        let Some(new) = new else {
            self.desk.note(text);
            return Ok(());
        };
        let old = record.read()?;
        let is_agreed = matches!(&new.policy[..], [only] if agreed.map(str::as_bytes) == Some(&only.content))
            && (&new.config, &new.scripts) == (&old.config, &old.scripts);
        let choices = ["Yes, put them in force", "No, not now (/policy trust asks again)"];
        let menu = Menu::consent(unified(text.trim_end()), "Trust these files?", &choices);
        if is_agreed || self.desk.choose(menu).await == Some(0) {
            record.write(new)?;
            self.restart().await?;
        }
        Ok(())
    }

    /// Starts the sandbox anew from the settings as they are now, and keeps the thread. After an error, or if
    /// the person stops it, the sandbox before is still in use.
    async fn restart(&mut self) -> Result<bool, Failure> {
        let mut plan = Plan::check(&self.flags, None, &mut self.link)?;
        plan.can_ask = self.has_person;
        let starting = Session::start(plan, None, &mut self.link);
        let Some(session) = self.desk.attend("Starting the sandbox", starting).await else {
            return Ok(false);
        };
        let mut old = std::mem::replace(&mut self.session, session?);
        // Earlier keys and values must stay hidden.
        self.session.setup.secrets.adopt(&old.setup.secrets());
        old.finish().into_iter().for_each(|note| self.desk.warn(note));
        self.desk.show(vec![self.heading()]);
        if self.flags.ephemeral {
            self.session.agent = old.agent.take();
        } else if let Some(id) = old.agent.take().map(|agent| agent.id().to_owned()) {
            // Opening it again puts the new grant on record.
            self.session.open(Start::Resume(threads::named(&id)?), &mut self.link)?;
        }
        self.link.describe(&self.session, false);
        Ok(true)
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

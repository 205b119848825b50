//! Decides whose work a new protected path is, and whether it may stay.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ambit_log::OrLog;
use ambit_policy::{Access, Grant};
use ambit_sandbox_common::held::{Entry, Reason, Store, Version};

use super::claims::Evidence;
use super::history::History;
use super::{Kind, Kinds};
use crate::Notice;
use crate::notices::Notices;
use crate::scanner::{Mark, Verdict, is_harmless};

pub(super) struct Judge<'a> {
    pub kinds: &'a Kinds,
    pub evidence: &'a Evidence,
    /// Whether a command has been alive since the last rescan.
    pub suspect: bool,
    /// The grant of a call that has just ended in another sandbox.
    pub excused: Option<&'a Grant>,
    /// The files that commands have had replaced or removed.
    pub touched: &'a BTreeSet<PathBuf>,
    pub git_settings: &'a [PathBuf],
    pub history: &'a mut History,
    pub store: &'a Store,
    pub notices: &'a Notices,
}

impl Judge<'_> {
    pub fn verdict(&mut self, mark: &Mark, is_provisional: bool) -> Verdict {
        let (path, &Evidence { is_blind, is_unsure, .. }) = (mark.path.as_path(), self.evidence);
        let made = Entry::new(Reason::Made, path);
        let record = self.store.find(&made);
        let is_excused = self.excused.is_some_and(|grant| grant.check(Access::Write(path)).is_allowed());
        // Winning a race against the supervisor must not get a command past the user's next `git status`.
        let is_at_stake = || {
            self.kinds.is_gits_own(path)
                || self.git_settings.iter().any(|setting| setting.starts_with(path))
                || self.touched.iter().any(|touched| touched.starts_with(path))
        };
        let is_blamed = !is_excused
            && (self.evidence.claims(path)
                || self.suspect && (is_provisional || is_blind || is_unsure && is_at_stake()));

        if (is_blamed || is_provisional || record.is_some())
            && !mark.is_secret
            && let Some(made) = self.as_harmless(made.clone(), record.as_ref())
        {
            if record.as_ref() != Some(&made) {
                self.store.put(&made).or_log("record what a command made");
            }
            return Verdict::Harmless;
        }
        self.store.remove(&made);
        if is_blamed {
            return Verdict::Planted;
        }
        if self.suspect && is_unsure && !is_excused && self.as_harmless(made, None).is_none() {
            self.notices.push(Notice::Warning(format!(
                "{} appeared while a command ran. It stays, and is protected from now on: review it if it is not yours",
                path.display()
            )));
        }
        Verdict::Users
    }

    /// The entry to record, if the path runs nothing that the user has not got already.
    fn as_harmless(&mut self, made: Entry, record: Option<&Entry>) -> Option<Entry> {
        let path = &made.path;
        match self.kinds.of(path)? {
            Kind::Refused => None,
            Kind::Git => is_harmless(path, &self.kinds.grant).then_some(made),
            Kind::Reviewed => {
                let meta = path.symlink_metadata().ok()?;
                if meta.is_dir() {
                    return path.read_dir().ok()?.next().is_none().then_some(made);
                }
                let version = Version::at(path).ok().flatten().filter(|_| meta.nlink() == 1)?;
                let is_known = record.is_some_and(|record| record.version.as_ref() == Some(&version))
                    || self.history.holds(path, &version, self.kinds);
                is_known.then_some(Entry { version: Some(version), ..made })
            }
        }
    }
}

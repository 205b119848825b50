//! Decides whose work a new protected path is, and whether it may stay.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ambit_log::OrLog;
use ambit_policy::{Access, Grant};
use ambit_sandbox_common::held::{Entry, Reason, Store, Version};

use super::claims::Evidence;
use super::drafts::MAX_HELD;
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

    pub history: &'a mut History,
    pub store: &'a Store,
    pub notices: &'a Notices,
}

impl Judge<'_> {
    pub fn verdict(&mut self, mark: &Mark, is_provisional: bool) -> Verdict {
        let path = mark.path.as_path();
        let made = Entry::new(Reason::Made, path);
        let record = self.store.find(&made);
        let is_excused = self.excused.is_some_and(|grant| grant.check(Access::Write(path)).is_allowed());
        let is_commands = self.evidence.claims(path) || self.suspect && is_provisional;
        let is_doubted = self.suspect && self.evidence.is_blind || self.evidence.doubts(path);
        let is_blamed = !is_excused && (is_commands || is_doubted);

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
        if is_blamed && !is_commands {
            self.hold(path);
        }
        if is_blamed { Verdict::Planted } else { Verdict::Users }
    }

    /// Offers the files of a path that may be the user's for review, so that a yes brings them back from the quarantine.
    fn hold(&self, top: &Path) {
        let (mut paths, mut count) = (vec![top.to_path_buf()], 0);
        while let Some(path) = paths.pop().filter(|_| count < MAX_HELD) {
            if path.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
                paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            } else if self.kinds.of(&path) == Some(Kind::Reviewed)
                && let Ok(version @ Some(_)) = Version::at(&path)
                && self.store.put(&Entry { version, ..Entry::new(Reason::Change, &path) }).is_ok()
            {
                count += 1;
            }
        }
        if count > 0 {
            self.notices.push(Notice::Warning(format!(
                "ambit cannot tell whether you or a command made {}: if it is yours, `ambit held` brings it back",
                top.display()
            )));
        }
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

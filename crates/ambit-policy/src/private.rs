//! Private data, which closes the network, and the reads that are recorded.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::host::{LOOPBACK_NAMES, same_host};
use crate::network::host_source;
use crate::{Access, Answer, Glob, Grant, HostPattern, List, PathPattern, Source};

/// The `[private]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Private {
    /// Files whose content is private.
    pub paths: List<PathPattern>,
    /// Tools whose results are private.
    pub tools: List<Glob>,
    /// The hosts that can still be reached once private data has been read, if they are granted too.
    pub hosts: List<HostPattern>,
}

/// The `[record]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// Where every read, program and refusal is recorded.
    pub reads: List<PathPattern>,
    /// What the policy's own files and approvals grant outside the workspace. Reads there are recorded too.
    pub granted: List<PathPattern>,
}

impl Grant {
    /// The line, of this grant or a ceiling, that marks the file at `path` as private.
    pub fn private_path(&self, path: &Path) -> Option<&Source> {
        self.layers().find_map(|layer| Some(&layer.private.paths.find(|own| own.covers(path))?.source))
    }

    /// The line, of this grant or a ceiling, that marks the results of `tool` as private.
    pub fn private_tool(&self, tool: &str) -> Option<&Source> {
        self.layers()
            .find_map(|layer| Some(&layer.private.tools.find(|own| own.matches(tool.as_bytes()))?.source))
    }

    /// The first line that marks anything as private.
    pub fn marks_private(&self) -> Option<&Source> {
        self.layers().find_map(|layer| layer.private.first_mark())
    }

    /// Whether a host may receive private data. Each layer that marks any must list it, and one must do so.
    pub fn may_receive_private(&self, host: &str, port: u16) -> bool {
        let names = || LOOPBACK_NAMES.into_iter().filter(|name| same_host(name, host)).chain([host]);
        let mut marking = self.layers().filter(|layer| layer.private.first_mark().is_some()).peekable();
        marking.peek().is_some()
            && marking
                .all(|layer| names().any(|name| host_source(&layer.private.hosts, name, port).is_some()))
    }

    /// Whether a read of `path` is recorded, for a reason other than its being masked or private.
    pub fn records(&self, path: &Path) -> bool {
        let covers = |list: &List<PathPattern>| list.find(|own| own.covers(path)).is_some();
        covers(&self.record.granted) || self.layers().any(|layer| covers(&layer.record.reads))
    }

    /// Whether every read is recorded.
    pub fn records_everything(&self) -> bool {
        let mut clauses = self.layers().flat_map(|layer| &layer.record.reads.clauses);
        clauses
            .any(|own| own.except.is_empty() && own.include.iter().any(|it| it.value.segments().is_empty()))
    }

    /// Decides [`Access::Send`].
    pub(crate) fn check_send(&self, path: &Path, host: &str, port: u16) -> Answer<'_> {
        let read = self.check(Access::Read(path));
        if !read.is_allowed() {
            return read;
        }
        let mut reach = match LOOPBACK_NAMES.contains(&host) {
            true => self.check_loopback(port),
            false => self.check(Access::Connect(host, port)),
        };
        // One request that an HTTP rule allows is enough to carry data.
        let table = self.net.http.entries().find(|entry| entry.value.is_for(host, port));
        if let Some(table) = table.filter(|_| reach.source().is_none()) {
            reach = Answer::Allowed(&table.source);
        }
        match self.private_path(path) {
            Some(mark) if reach.is_allowed() && !self.may_receive_private(host, port) => Answer::Denied(mark),
            _ => reach,
        }
    }
}

impl Private {
    fn first_mark(&self) -> Option<&Source> {
        let path = self.paths.entries().next().map(|entry| &entry.source);
        path.or(self.tools.entries().next().map(|entry| &entry.source))
    }
}

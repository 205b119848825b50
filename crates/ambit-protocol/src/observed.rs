//! What the sandbox saw a call use, and what it was able to see. docs/reference/audit.md describes both.

use serde::{Deserialize, Serialize};

use crate::{ChangeKind, Denial, Fact};

/// Who opened a thread, under what, and how closely its calls are watched.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// Identifies the policy's meaning, as in exported decisions.
    pub policy_hash: String,
    /// The sandbox's tier, or `none`.
    pub tier: String,
    /// The login name.
    pub user: String,
    /// Which reads are recorded.
    pub reads: Coverage,
    /// Whether connections and changes are recorded.
    pub sees_effects: bool,
}

/// Which reads are recorded. Of any other read, the journal cannot say whether it happened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// No read.
    #[default]
    None,
    /// Those of masked and private files, and those that `Grant::records` names: under the paths that the policy's own
    /// files grant outside the workspace from `/` or `~`, and those of approvals. Built-in policies, flags and
    /// variables such as `$SYSTEM` are left out.
    Granted,
    /// Every read, every program that was run and every refused read.
    All,
}

/// What commands used since the call before. A background command's use is recorded with whichever call ends next.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// The files that were opened for reading, and the folders that were listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Read>,
    /// The programs that were run, by absolute path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
    /// The files that changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The files and folders that were written to without a lasting change, as by a lock or a temporary file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub touched: Vec<Change>,
    /// The hosts that were reached.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contacts: Vec<Contact>,
    /// The signatures that the user's keys made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signature>,
    /// The refusals that the model was not told of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Denial>,
    /// The private tool that was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private_tool: Option<String>,
    /// Why the network is closed, on the thread's first call since it has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_by: Option<String>,
    /// Why this record may lack something that the thread's [`Provenance`] promises.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
}

impl Observed {
    /// `None` if nothing was used.
    pub fn into_fact(self) -> Option<Fact> {
        (self != Self::default()).then(|| Fact::Used(Box::new(self)))
    }
}

/// A file that was read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    /// Absolute, with links resolved.
    pub path: String,
    /// Set if `path` is a folder that stands for this many reads beneath it, which were too many to list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<u64>,
    /// The command got a masked copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    /// The policy marks it as private, so that reading it closed the network.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

/// A file that changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Absolute.
    pub path: String,
    /// What happened to it.
    pub kind: ChangeKind,
    /// Set if `path` is a folder that stands for this many changes beneath it, which were too many to list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<u64>,
}

/// The traffic with one host and port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contact {
    /// `HOST:PORT`, by the name that the command asked for.
    pub host: String,
    /// Whether it was reached through `net.forward`, not through the proxy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forwarded: bool,
    /// How many connections were opened. None were if the bytes belong to one that an earlier call opened.
    pub connections: u64,
    /// The bytes that the host was sent.
    pub sent: u64,
    /// The bytes that it sent back.
    pub received: u64,
    /// The requests that the proxy could read, as `METHOD /path`, without the query.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<String>,
    /// The secrets that were added to them, by their place, such as `the variable GITHUB_TOKEN`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

/// A use of one of the user's keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The policy key that allowed it: `ssh.sign`, `ssh.login` or `gpg.sign`.
    pub grant: String,
    /// The namespace, the host, or for gpg `git`.
    pub purpose: String,
    /// The key's fingerprint, or for gpg the id that git asked for.
    pub key: String,
}
